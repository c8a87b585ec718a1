"""NumPy's ufuncs on the device: which loop a call takes, and how its operands get there."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vknorm._api.promotion import (
    LIMITS,
    HostOnly,
    Operand,
    as_operand,
    computed,
    device_dtype,
    kind_of,
    on_device,
    promoted,
    shape_of,
    uploaded,
)
from vknorm._core.view import INTEGERS
from vknorm._execution import elementwise, products
from vknorm._execution.engine import Engine, Resident
from vknorm._execution.numbers import Variable, variable_of
from vknorm._ops.elementwise import wide_term

# SciPy is no dependency, so its ufuncs are known by name.
_OF_SCIPY = ("erf", "expit")
# Each comparison, and the one that gives the same for swapped operands.
_MIRRORED: dict[np.ufunc, np.ufunc] = {
    np.equal: np.equal,
    np.not_equal: np.not_equal,
    np.less: np.greater,
    np.less_equal: np.greater_equal,
    np.greater: np.less,
    np.greater_equal: np.less_equal,
}
# Beside an integer, rounding a float by less than this is not worth another pass.
_NEGLIGIBLE_REST = 1e-6
# The dtypes of a loop, by the ufunc, the kinds of its operands and the dtype of `out`.
_loops: dict[tuple[Any, ...], tuple[str, ...]] = {}
# The same for the calls whose operands need no preparing, with its type for each number.
_direct_loops: dict[tuple[Any, ...], tuple[str, ...]] = {}


def compute(ufunc: np.ufunc, values: Sequence[Any], out: Resident | None = None) -> Resident:
    """Queue a call that has a Resident among `values`, or as `out`."""
    key: list[Any] = [ufunc]
    for value in values:
        if type(value) is Resident and type(value.storage) is not Variable:
            key.append(value.view.dtype)
        else:
            key.append(type(value))
    key.append(out and out.view.dtype)
    dtypes = _direct_loops.get(tuple(key))
    if dtypes is None:
        return _compute_any(ufunc, [*map(as_operand, values)], out, tuple(key))
    if ufunc is np.matmul:
        return products.matmul(values[0], values[1], dtypes[-1], out)
    return elementwise.apply(ufunc.__name__, values, dtypes, out)


def apply(
    function: str, operands: Sequence[Operand], dtypes: tuple[str, ...], out: Resident | None = None
) -> Resident:
    """Send numbers and host data to where the Residents are, and queue a loop of these dtypes."""
    engine = _engine(operands, out)
    sent = tuple(map(on_device, [engine] * len(operands), operands, dtypes))
    return elementwise.apply(function, sent, dtypes, out)


def _compute_any(
    ufunc: np.ufunc, operands: list[Operand], out: Resident | None, key: tuple[Any, ...]
) -> Resident:
    """The long way of `compute`, which notes under `key` if the next such call can do without."""
    if ufunc in _MIRRORED and not all(map(_is_array, operands)):
        if any(map(variable_of, operands)) and (result := _compare_variable(ufunc, operands, out)):
            return result
        ufunc, operands = _exact_comparison(ufunc, *operands)
    dtypes = _loop((ufunc, *map(kind_of, operands), out and out.view.dtype))
    at = wide_term(ufunc.__name__, dtypes[0], [*map(kind_of, operands)])
    if at is not None and not all(isinstance(each, Resident) for each in operands):
        return _sum_with_host_term(ufunc.__name__, operands, dtypes, out)
    if _needs_no_preparing(ufunc, key, dtypes):
        _direct_loops[key] = dtypes
    if ufunc is np.matmul:
        engine = _engine(operands, out)
        a, b = (
            each if isinstance(each, Resident) else uploaded(engine, np.asarray(each), dtypes[-1])
            for each in operands
        )
        return products.matmul(a, b, dtypes[-1], out)
    return apply(ufunc.__name__, operands, dtypes, out)


def _sum_with_host_term(
    function: str, operands: Sequence[Operand], dtypes: tuple[str, ...], out: Resident | None
) -> Resident:
    """Keep the digits of `times - start`: what float32 rounds off `start` gets a second pass."""
    at = int(isinstance(operands[0], Resident))
    term = np.asarray(operands[at], np.float64)
    with np.errstate(all="ignore"):
        rest = np.nan_to_num(term - term.astype(np.float32), posinf=0, neginf=0)
    if not (isinstance(operands[1 - at], Resident) and np.any(abs(rest) > _NEGLIGIBLE_REST)):
        return apply(function, operands, dtypes, out)
    rough = apply(function, operands, dtypes)
    return apply(function if at else "add", (rough, np.asarray(rest)), dtypes, out)


def _is_array(operand: Operand) -> bool:
    """Whether it is on the device, and is no number argument of a graph."""
    return isinstance(operand, Resident) and not variable_of(operand)


def _needs_no_preparing(ufunc: np.ufunc, key: tuple[Any, ...], dtypes: tuple[str, ...]) -> bool:
    """In a key of `compute`, an array on the device has its dtype's name, and all else its type."""
    _, *kinds, out = key
    others = [pair for pair in zip(kinds, dtypes, strict=False) if not isinstance(pair[0], str)]
    if not others:
        return True
    has_device = out is not None or len(others) < len(kinds)
    if not has_device or ufunc in _MIRRORED or ufunc is np.matmul:
        return False
    # A number for an integer loop must be checked each time.
    return all(kind in (int, float) and dtype not in INTEGERS for kind, dtype in others)


def _engine(operands: Sequence[Operand], out: Resident | None) -> Engine:
    for each in (*operands, out):
        if isinstance(each, Resident):
            return each.storage.engine
    raise HostOnly


def _loop(key: tuple[Any, ...]) -> tuple[str, ...]:
    """The dtypes of the operands and of the result. NumPy raises if it has no such loop."""
    if dtypes := _loops.get(key):
        return dtypes
    ufunc, *kinds, out = key
    name = ufunc.__name__
    is_known = name in _OF_SCIPY or ufunc is getattr(np, name, None)
    if not (ufunc is np.matmul or (is_known and name in elementwise.FUNCTIONS)):
        raise HostOnly
    loop = ufunc.resolve_dtypes((*map(promoted, kinds), out and promoted(out)))
    dtypes = tuple(map(device_dtype, loop))
    if ufunc is np.matmul and dtypes[-1] in INTEGERS:
        raise HostOnly
    _loops[key] = dtypes
    return dtypes


def _compare_variable(
    ufunc: np.ufunc, operands: Sequence[Operand], out: Resident | None
) -> Resident | None:
    """Compare integers exactly with a graph's number. Return None if they are no integers."""
    a, number = operands
    if not variable_of(number):
        ufunc, a, number = _MIRRORED[ufunc], number, a
    if kind_of(a) not in INTEGERS:
        return None
    dtypes = "int64", "int64", "bool"
    if kind_of(number) != "float":
        return apply(ufunc.__name__, (a, number), dtypes, out)
    lowest = computed(lambda value: _integers_that_meet(ufunc, value)[0], number)
    highest = computed(lambda value: _integers_that_meet(ufunc, value)[1], number)
    sides = apply("greater_equal", (a, lowest), dtypes), apply("less_equal", (a, highest), dtypes)
    if ufunc is np.not_equal:
        return compute(np.logical_not, [compute(np.logical_and, sides)], out)
    return compute(np.logical_and, sides, out)


def _integers_that_meet(ufunc: np.ufunc, number: float) -> tuple[int, int]:
    """The first and the last int64 for which the comparison with `number` holds.

    If there is none, the first is the larger. `!=` gets the range of `==`, to be negated.
    """
    low, high = LIMITS["int64"]
    if math.isnan(number):
        return high, low
    finite = min(max(number, 2.0 * low), 2.0 * high)
    floor, ceiling = math.floor(finite), math.ceil(finite)
    first, last = {
        "less": (low, ceiling - 1),
        "less_equal": (low, floor),
        "greater": (floor + 1, high),
        "greater_equal": (ceiling, high),
    }.get(ufunc.__name__, (ceiling, floor))
    first, last = max(first, low), min(last, high)
    return (first, last) if first <= last else (high, low)


def _exact_comparison(ufunc: np.ufunc, a: Operand, b: Operand) -> tuple[np.ufunc, list[Operand]]:
    """Compare integers with any one number as integers, since float32 would round them."""
    if isinstance(b, Resident):
        ufunc, a, b = _MIRRORED[ufunc], b, a
    if not isinstance(a, Resident) or kind_of(a) not in INTEGERS or shape_of(b):
        return ufunc, [a, b]
    number: Any = b.item() if isinstance(b, np.ndarray) else b
    low, high = LIMITS[a.view.dtype]
    if low <= number <= high:
        whole = math.floor(number)
        if whole == number:
            return ufunc, [a, whole]
        if ufunc in (np.less, np.less_equal):
            return np.less_equal, [a, whole]
        if ufunc in (np.greater, np.greater_equal):
            return np.greater, [a, whole]
    # No element can lie on the other side of the number, so all have the answer of the lowest.
    return np.equal if ufunc(low, number, dtype=object) else np.not_equal, [a, a]
