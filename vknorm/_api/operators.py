"""Python's operators on an Array, each as one of NumPy's ufuncs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from vknorm._api import dispatch, ufuncs
from vknorm._api.promotion import HostOnly, computed, is_number
from vknorm._api.reading import Readable
from vknorm._execution.engine import Resident
from vknorm._execution.recording import recording

_Array = TypeVar("_Array", bound="Operators")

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


def _of_numbers(ufunc: np.ufunc, *numbers: Any) -> Resident:
    name = _OPERATOR_NAMES.get(ufunc.__name__, ufunc.__name__)
    return computed(getattr(operator, name), *numbers)


def _binary(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Operators, Any], Any]:
    """An operator. It skips NumPy's dispatch, to save host time."""

    def compute(self: Operators, other: Any) -> Any:
        value = other._resident if type(other) is type(self) else other  # noqa: SLF001
        operands = (value, self._resident) if reflected else (self._resident, value)
        if self._read_only and all(map(is_number, operands)):
            return self._result(_of_numbers(ufunc, *operands))
        try:
            return self._result(ufuncs.compute(ufunc, operands))
        except HostOnly:
            if getattr(other, "__array_ufunc__", True) is None:
                return NotImplemented
        given = (other, self) if reflected else (self, other)
        return dispatch.on_host(ufunc.__name__, _ON_HOST.get(ufunc, ufunc), given, {})

    return compute


def _operators(ufunc: np.ufunc) -> tuple[Callable[[Operators, Any], Any], ...]:
    """The plain, the reflected and the in-place form."""
    plain = _binary(ufunc)

    def in_place(self: Operators, other: Any) -> Any:
        if self._is_scalar:  # As with NumPy's, the name gets a new one.
            return plain(self, other)
        return self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,))

    return plain, _binary(ufunc, reflected=True), in_place


def _unary(ufunc: np.ufunc) -> Callable[[_Array], _Array]:
    def compute(self: _Array) -> _Array:
        if self._read_only and is_number(self._resident):
            return self._result(_of_numbers(ufunc, self._resident))
        return self._result(ufuncs.compute(ufunc, (self._resident,)))

    return compute


class Operators(Readable):
    """The part of `Array` that has the operators."""

    __slots__ = ()

    __array_ufunc__: Callable[..., Any]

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

    def _result(self: _Array, resident: Resident) -> _Array:
        """As in NumPy, the result of an operator is a scalar if it has no axes."""
        result = object.__new__(type(self))
        result._resident = resident
        result._read_only = not resident.view.shape
        return result
