"""Arrays that live on a device, and the protocols through which NumPy reaches them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike, NDArray

from vknorm._api import dispatch, indexing, ufuncs
from vknorm._api.device import Device
from vknorm._api.promotion import HostOnly, computed, device_dtype, is_number
from vknorm._core import arguments as check
from vknorm._core.host import numpy_dtype, requested_dtype
from vknorm._core.parameters import ArrayParameters
from vknorm._core.view import INTEGERS, Shape, View
from vknorm._execution.calls import copy, to_host
from vknorm._execution.engine import Resident
from vknorm._execution.recording import recording

_INT = frozenset({int})
# Unlike their ufuncs, these operators take anything, such as a string.
_ON_HOST: dict[np.ufunc, Callable[..., Any]] = {np.equal: operator.eq, np.not_equal: operator.ne}
# A graph's numbers compute with each other as Python's do. `operator` lacks these ufuncs' names.
_OPERATOR_NAMES = {
    "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv",
    "remainder": "mod", "power": "pow", "bitwise_and": "and_", "bitwise_or": "or_",
    "bitwise_xor": "xor", "left_shift": "lshift", "right_shift": "rshift", "equal": "eq",
    "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
    "negative": "neg", "positive": "pos", "absolute": "abs",
}  # fmt: skip


def _of_numbers(ufunc: np.ufunc, *numbers: Any) -> Array:
    name = _OPERATOR_NAMES.get(ufunc.__name__, ufunc.__name__)
    return wrap_result(computed(getattr(operator, name), *numbers))


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Array, Any], Any]:
    """An operator. It skips NumPy's dispatch, to save host time."""

    def compute(self: Array, other: Any) -> Any:
        value = other._resident if type(other) is Array else other
        operands = (value, self._resident) if reflected else (self._resident, value)
        if self._read_only and all(map(is_number, operands)):
            return _of_numbers(ufunc, *operands)
        try:
            return wrap_result(ufuncs.compute(ufunc, operands))
        except HostOnly:
            if getattr(other, "__array_ufunc__", True) is None:
                return NotImplemented
        given = (other, self) if reflected else (self, other)
        return dispatch.on_host(ufunc.__name__, _ON_HOST.get(ufunc, ufunc), given, {})

    return compute


def _operators(ufunc: np.ufunc) -> tuple[Callable[[Array, Any], Any], ...]:
    """The plain, the reflected and the in-place form."""
    plain = _binary(ufunc)

    def in_place(self: Array, other: Any) -> Any:
        if self._is_scalar:  # As with NumPy's, the name gets a new one.
            return plain(self, other)
        return self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,))

    return plain, _binary(ufunc, reflected=True), in_place


def _unary(ufunc: np.ufunc) -> Callable[[Array], Array]:
    def compute(self: Array) -> Array:
        if self._read_only and is_number(self._resident):
            return _of_numbers(ufunc, self._resident)
        return wrap_result(ufuncs.compute(ufunc, (self._resident,)))

    return compute


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        return dispatch.call(self, function, (self, *args), kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}`, with this Array first."
    return method


class Array:
    """An array on a device. Operations on it are queued, and nothing waits until it is read.

    Make one with `vknorm.asarray` or `vknorm.empty`. An expression on Arrays gives NumPy's values,
    shape and dtype, with float32 for float64 and int64 for uint64, or it raises. Operators and the
    common functions of NumPy stay on the device; the others get a read-only copy on the host.

    Notes
    -----
    Its memory returns to the device's pool when its last view is dropped. All the Arrays of a call
    must live on one device.

    Integer arithmetic is exact, and wraps round as in NumPy. In float32, the errors are these, and
    a 16-bit result is the float32 one, rounded to nearest:

    =====================================  ======================================================
    ``+ - * %``, rounding, conversions     none beyond NumPy's; large integers keep their digits
    ``/ //``, ``reciprocal``, ``sqrt``     rarely 1 unit in the last place; 6e-7 of the result
                                           where a term is below 1e-28
    ``**``, ``exp``, ``sin`` and the rest  2e-6 of the result, for any argument
    ``a @ b`` over k terms                 ``k * 2**-23 * (abs(a) @ abs(b))``
    =====================================  ======================================================

    - A device may flush subnormal numbers to zero.
    - A scalar, such as ``v[0]``, is a copy that never changes, and ``v[0, ...]`` is a view. A
      scalar hashes by its value, and any other Array by its identity.
    - In ``a[ids] = values``, the last of repeated ids wins.
    - ``a[i]``, where i is a scalar on the device and a has more axes, waits for i. Inside `capture`
      it is a read-only copy.
    - An index out of range, or an integer's negative exponent, raises at the next wait if only the
      device can see it. It does so in each thread that has queued such work since the last wait,
      and in the first thread that waits.
    - A reduction, ``take`` or ``dot`` that gives floats refuses an integer ``out``.

    Examples
    --------
    >>> import numpy as np, vknorm
    >>> a = vknorm.asarray([[1, 2, 3], [4, 5, 6]])
    >>> a.T[1:, 0].numpy()
    array([2, 3])
    >>> float(np.where(a > 2, a**2, 0).sum())
    86.0
    """

    __slots__ = ("__weakref__", "_read_only", "_resident")

    _resident: Resident  # a storage and a view
    _read_only: bool

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make an Array with vknorm.asarray or vknorm.empty")

    @property
    def shape(self) -> Shape:
        return self._resident.view.shape

    @property
    def ndim(self) -> int:
        return len(self._resident.view.shape)

    @property
    def size(self) -> int:
        return self._view.size

    @property
    def itemsize(self) -> int:
        return self._view.itemsize

    @property
    def nbytes(self) -> int:
        return self._view.size * self._view.itemsize

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._view.dtype)

    @property
    def strides(self) -> Shape:
        """Steps in bytes, as in NumPy."""
        return tuple(stride * self._view.itemsize for stride in self._view.strides)

    @property
    def device(self) -> Device:
        device: Device = self._resident.storage.device
        return device

    def numpy(self) -> NDArray[Any]:
        """Wait for the queued work, and return a copy on the host in the same memory order."""
        return to_host(self._resident)

    def item(self, *index: Any) -> Any:
        """Wait, and return one element as a Python number."""
        return self.numpy().item(*index)

    def tolist(self) -> Any:
        """Wait, and return the elements as nested lists."""
        return self.numpy().tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an Array lives on its device, so NumPy cannot have it without a copy")
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and kwargs.keys() <= {"out"}:
            out = kwargs["out"][0] if kwargs else None
            try:
                if out is None:
                    return wrap_result(ufuncs.compute(ufunc, unwrapped(inputs)))
                if type(out) is Array:
                    ufuncs.compute(ufunc, unwrapped(inputs), writable(out))
                    return out
            except HostOnly:
                pass
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return dispatch.on_host(name, getattr(ufunc, method), inputs, kwargs)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Iterable[type],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        return dispatch.call(self, function, args, kwargs)

    def __dlpack__(self, **options: Any) -> Any:
        """For `torch.as_tensor` and its like: a copy on the host."""
        if options.get("copy") is False:
            raise BufferError(
                "an Array lives on its device, so DLPack cannot have it without a copy"
            )
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU, where that copy is

    def reshape(self, *shape: int | Shape | list[int]) -> Array:
        """Return a view in another shape or, as in NumPy, a copy where no view can have it."""
        wanted: Any = shape[0] if len(shape) == 1 and type(shape[0]) is not int else shape
        if type(wanted) is not tuple or not _INT.issuperset(map(type, wanted)):
            wanted = check.integers("shape", wanted, least=-1)
        if view := _reshaped(self._resident.view, wanted):
            return viewed(self, view)
        return self.copy().reshape(wanted)

    def flatten(self) -> Array:
        """Return a copy with one axis."""
        return self.copy().reshape(-1)

    def transpose(self, *axes: int | Sequence[int] | None) -> Array:
        """Return a view with the axes in that order; by default, reversed."""
        given: Any = axes[0] if len(axes) == 1 else axes
        if given is None or not axes:
            return self.T
        order = normalize_axis_tuple(given, self.ndim, "axes")
        if len(order) != self.ndim:
            raise ValueError(
                f"axes must name all {self.ndim} axes of shape {self.shape}; got {order}"
            )
        return viewed(self, self._view.transpose(order))

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return viewed(self, self._view.transpose(range(self.ndim)[::-1]))

    @property
    def mT(self) -> Array:
        """A view with the last two axes swapped."""
        view = self._resident.view
        if len(view.shape) < 2:
            raise ValueError(f"mT needs two axes or more; got shape {view.shape}")
        return viewed(self, view.transpose([*range(len(view.shape) - 2), -1, -2]))

    def __getitem__(self, key: Any) -> Array:
        parts = key if type(key) is tuple else (key,)
        if indexing.BASIC.issuperset(map(type, parts)):
            view = self._resident.view.select(parts)
            if view.shape:
                return viewed(self, view)
        parts = _index_parts(key, needs_view=self.ndim > 1 or type(key) is tuple)
        part, index, axis = indexing.select(self._resident, parts)
        keeps_axes = any(each is Ellipsis for each in parts)
        if index is None:
            if keeps_axes and self._is_scalar:
                return wrap(copy(part))
            if part.view.shape or keeps_axes:
                return viewed(self, part.view)
            return wrap_result(copy(part))
        picked = wrap(indexing.gather(part, index, axis))
        # NumPy gives a view for a single integer. This is a copy, where a write would be lost.
        is_single = isinstance(index, Resident) and not index.view.shape
        picked._read_only = is_single or not (picked.shape or keeps_axes)
        return picked

    def __setitem__(self, key: Any, value: Any) -> None:
        parts = _index_parts(key, needs_view=False)
        indexing.assign(indexing.select(writable(self), parts), *unwrapped([value]))

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Array:
        """Convert it on the device, keeping its memory order. float64 gives float32."""
        try:
            name = device_dtype(dtype)
        except (HostOnly, TypeError):
            name = requested_dtype(dtype)  # This raises, and names those that there are.
        return self._converted(name) if copy or name != self._view.dtype else self

    def copy(self) -> Array:
        """Return a copy in C order."""
        return wrap(copy(self._resident, order=tuple(range(self.ndim))), self._is_scalar)

    def __copy__(self) -> Array:
        return self._converted(self._view.dtype)

    def __deepcopy__(self, memo: object) -> Array:
        return self.__copy__()

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    dot = _method(np.dot)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    ravel = _method(np.ravel)
    round = _method(np.round)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    var = _method(np.var)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """As `numpy.clip`, with this Array first."""
        return np.clip(self, min, max, out=out)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    _power, __rpow__, __ipow__ = _operators(np.power)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __eq__ = _binary(np.equal)
    __ne__ = _binary(np.not_equal)
    __lt__ = _binary(np.less)
    __le__ = _binary(np.less_equal)
    __gt__ = _binary(np.greater)
    __ge__ = _binary(np.greater_equal)
    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)

    def __pow__(self, other: Any) -> Any:
        if type(other) is int and other == 2 and not self._is_scalar:  # as NumPy's operator does
            return np.square(self)
        return self._power(other)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __hash__(self) -> int:
        # Equal scalars must be one key, or `set(labels)` would keep every element.
        return hash(self.item()) if self._is_scalar and not recording() else id(self) >> 4

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._number(), ndigits)

    def __index__(self) -> int:
        if not _is_integer(self):
            raise TypeError(
                f"only an integer Array with no axes is an index; got {self.dtype} {self.shape}"
            )
        return int(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(
                "an Array with no axes has no length; another library may need an Array's .numpy()"
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __format__(self, specification: str) -> str:
        return format(self._read_only_copy(), specification) if specification else str(self)

    def __str__(self) -> str:
        return self._shown(str)

    def __repr__(self) -> str:
        return self._shown(repr)

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Array cannot be pickled; use its .numpy()")

    @property
    def _view(self) -> View:
        return self._resident.view

    @property
    def _is_scalar(self) -> bool:
        """Whether NumPy would have a scalar here, which unlike an array never changes."""
        return self._read_only and not self._resident.view.shape

    def _converted(self, dtype: str) -> Array:
        return wrap(copy(self._resident, dtype), self._is_scalar)

    def _number(self) -> Any:
        if self.size != 1:
            raise TypeError(f"only an Array of one element is a number; got shape {self.shape}")
        return self.item()

    def _read_only_copy(self) -> Any:
        """A copy on the host that refuses writes, since they would never reach the device."""
        host = self.numpy()
        host.flags.writeable = False
        return host[()] if self._is_scalar else host

    def _shown(self, spell: Callable[[object], str]) -> str:
        storage = self._resident.storage
        if is_number(self._resident):
            return "<a number that changes between replays>"
        if recording() or storage.span is None or storage.engine.session.closed:
            name = storage.engine.hardware.name
            return f"<vknorm.Array {self._view.dtype} {self.shape} on {name}>"
        return spell(self._read_only_copy())


def wrap(resident: Resident, read_only: bool = False) -> Array:
    array = object.__new__(Array)
    array._resident = resident
    array._read_only = read_only
    return array


def wrap_result(resident: Resident) -> Array:
    """As in NumPy, the result of a ufunc or a reduction is a scalar if it has no axes."""
    return wrap(resident, not resident.view.shape)


def viewed(array: Array, view: View) -> Array:
    """Another view of its memory. That of a scalar has a copy to itself, as in NumPy."""
    if array._read_only and array._is_scalar and (view.shape or is_number(array._resident)):
        return wrap_result(copy(Resident(array._resident.storage, view)))
    return wrap(Resident(array._resident.storage, view), array._read_only)


def with_own_dtype(array: Array) -> Array:
    """As `np.asarray`: a graph's number becomes a scalar, and no longer promotes as Python's do."""
    return array.copy() if is_number(array._resident) else array


def is_scalar(value: Any) -> bool:
    """Whether it is a scalar of NumPy's or of the device, which `+=` replaces and never changes."""
    return value._is_scalar if type(value) is Array else isinstance(value, np.generic)


def unwrapped(values: Iterable[Any]) -> list[Any]:
    """Each Array as the executor knows it, and all else as it is."""
    # Every call comes through here, and up to Python 3.11 a comprehension costs a frame of its own.
    result = []
    for value in values:
        result.append(value._resident if type(value) is Array else value)
    return result


def writable(array: Array, name: str = "this Array") -> Resident:
    if array._read_only:
        if array._is_scalar:
            raise TypeError(f"{name} is a scalar, which cannot be written; v[0, ...] is a view")
        raise ValueError(
            f"{name} is read-only, since it is broadcast or was picked by an index on the device"
        )
    return array._resident


def check_written(parameters: ArrayParameters, values: Sequence[Any]) -> None:
    """Refuse a read-only Array for what an operation, a kernel or a graph writes."""
    for slot in parameters.written_slots:
        if type(values[slot]) is Array:
            writable(values[slot], parameters.by_slot[slot].name)


@functools.lru_cache(1024)  # Working it out takes longer than queueing a call.
def _reshaped(view: View, wanted: Shape) -> View | None:
    check.integers("shape", wanted, least=-1)
    known = math.prod(n for n in wanted if n != -1)
    shape = tuple(view.size // max(known, 1) if n == -1 else n for n in wanted)
    if wanted.count(-1) > (1 if known else 0) or math.prod(shape) != view.size:
        raise ValueError(f"cannot reshape an Array of shape {view.shape} into {wanted}")
    return view.reshape(shape)


def _is_integer(value: Any) -> bool:
    if type(value) is not Array:
        return False
    return not value.shape and value._view.dtype in INTEGERS and value._view.dtype != "bool"


def _index_parts(key: Any, needs_view: bool) -> tuple[Any, ...]:
    """An integer on the device is read first where only its value can give NumPy's result."""
    parts = key if isinstance(key, tuple) else (key,)
    if indexing.BASIC.issuperset(map(type, parts)):
        return parts
    arrays = sum(isinstance(part, Array | np.ndarray | list) for part in parts)
    if (needs_view or arrays > 1) and not recording():
        parts = tuple(int(part) if _is_integer(part) else part for part in parts)
    return tuple(unwrapped(parts))
