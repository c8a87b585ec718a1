"""Arrays that live on a device, and the protocols through which NumPy reaches them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from vknorm._api import dispatch, indexing, ufuncs
from vknorm._api.operators import Operators
from vknorm._api.promotion import HostOnly, device_dtype, is_number
from vknorm._api.reading import is_integer
from vknorm._core import arguments as check
from vknorm._core.host import requested_dtype
from vknorm._core.parameters import ArrayParameters
from vknorm._core.view import Shape, View
from vknorm._execution.calls import copy
from vknorm._execution.engine import Resident
from vknorm._execution.recording import recording

_INT = frozenset({int})


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        return dispatch.call(self, function, (self, *args), kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}`, with this Array first."
    return method


class Array(Operators):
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

    __slots__ = ()

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make an Array with vknorm.asarray or vknorm.empty")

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

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Array cannot be pickled; use its .numpy()")

    def _converted(self, dtype: str) -> Array:
        return wrap(copy(self._resident, dtype), self._is_scalar)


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
            f"{name} is read-only, since it is broadcast or was picked by an index on the device; "
            "for the latter, write a[i] = a[i] + b in place of a[i] += b"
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


def _index_parts(key: Any, needs_view: bool) -> tuple[Any, ...]:
    """An integer on the device is read first where only its value can give NumPy's result."""
    parts = key if isinstance(key, tuple) else (key,)
    if indexing.BASIC.issuperset(map(type, parts)):
        return parts
    arrays = sum(isinstance(part, Array | np.ndarray | list) for part in parts)
    if (needs_view or arrays > 1) and not recording():
        parts = tuple(int(part) if is_integer(part) else part for part in parts)
    return tuple(unwrapped(parts))
