"""The private operations behind an Array's members and a driver's first use, for `vknorm check`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vknorm._api.internal import (
    APPLY,
    APPLY_INTO,
    ASSIGN,
    GATHER,
    OPERATIONS,
    PRODUCT_INTO,
    REDUCE,
    SCATTER,
    Operation,
    probe,
)
from vknorm._core.host import numpy_dtype
from vknorm.testing._reductions import reduced, reduction_error

_Array = NDArray[Any]
# NumPy has no ufunc by these names.
_FORMULAS: dict[str, Callable[..., _Array]] = {
    "erf": np.vectorize(math.erf),
    "expit": lambda a: 1 / (1 + np.exp(-a)),
}
# These may be off by this share of their result, as Array's docstring says. The others are exact.
_SERIES = "power exp exp2 expm1 log log2 log10 log1p sin cos tanh erf expit"
_APPROXIMATE = dict.fromkeys(_SERIES.split(), 2e-6)
_APPROXIMATE |= dict.fromkeys(("divide", "reciprocal", "sqrt"), 2.0**-23)
_LEAST_NORMAL = 2.0**-126


class Member(NamedTuple):
    operation: Operation
    formula: Callable[..., _Array]  # in NumPy, whose values the result must have
    error: Callable[..., Any] = lambda exact, **_: 0  # beside a 16-bit result's rounding
    updated: tuple[str, ...] = ()  # the outputs that it writes only in part


def _assigned(x: _Array, out: _Array) -> _Array:
    # The device takes integers to 16-bit floats through float32.
    return (x if out.dtype.kind in "iub" else x.astype(np.float32)).astype(out.dtype)


def _computed(
    function: str, dtypes: tuple[str, ...], numbers: tuple[float, ...] = (0, 0, 0), **arrays: Any
) -> _Array:
    given = [
        arrays.get(name, n) for name, n in zip(("x", "second", "third"), numbers, strict=False)
    ]
    *types, result = map(numpy_dtype, dtypes)
    values = [np.asarray(a).astype(dtype) for a, dtype in zip(given, types, strict=False)]
    if function == "arange":
        return np.asarray(values[0] + np.arange(arrays["out"].size, dtype=result) * values[1])
    if result.kind not in "iub":
        values = [a.astype(np.float64 if function in _APPROXIMATE else np.float32) for a in values]
    exact = (_FORMULAS.get(function) or getattr(np, function))(*values)
    out = arrays.get("out", exact)
    if "out" in arrays and out.itemsize > result.itemsize:
        exact = exact.astype(result)
    exact = np.broadcast_to(exact, out.shape)
    return np.asarray(exact if result.kind in "iub" else exact.astype(np.float32))


def _function_error(exact: _Array, function: str, x: _Array, **_: Any) -> _Array:
    size, share = np.nan_to_num(np.abs(exact), posinf=0), _APPROXIMATE.get(function, 0)
    # So small a quotient or root is the driver's own, for which Vulkan allows five times as much.
    is_tiny = np.minimum(size, np.abs(x.astype(np.float64))) < 1e-28
    shares = np.where(is_tiny & (share == 2.0**-23), 5 * share, share)
    return np.asarray(shares * size + _LEAST_NORMAL)


def _gathered(x: _Array, ids: _Array, axis: int, **_: Any) -> _Array:
    return np.take(x, ids, axis)


def _scattered(x: _Array, ids: _Array, out: _Array, axis: int, **_: Any) -> _Array:
    result = out.copy()
    key: Any = *[slice(None)] * axis, ids
    result[key] = x
    return result


def _product(x: _Array, other: _Array, **_: Any) -> _Array:
    return np.asarray(x.astype(np.float64) @ other.astype(np.float64))


def _product_error(exact: _Array, x: _Array, other: _Array, **_: Any) -> _Array:
    """The bound on a product's error, as the docstring of Array states it."""
    size = np.nan_to_num(_product(np.abs(x), np.abs(other)), posinf=0)
    are_whole = all(np.array_equal(a, np.round(a), equal_nan=True) for a in (x, other))
    return np.where(are_whole & (size <= 2**24), 0, x.shape[-1] * (2.0**-23 * size + _LEAST_NORMAL))


MEMBERS = {
    "matmul": Member(PRODUCT_INTO, _product, _product_error),
    "probe": Member(probe.PROBE, probe.answer),
    "reduce": Member(REDUCE, reduced, reduction_error),
    "assign": Member(ASSIGN, _assigned),
    "elementwise": Member(APPLY, _computed, _function_error),
    "update": Member(APPLY_INTO, _computed, _function_error),
    "gather": Member(GATHER, _gathered, updated=("faults",)),
    "scatter": Member(SCATTER, _scattered, updated=("faults", "out")),
}


def declared(name: str) -> Operation:
    return MEMBERS[name].operation if name in MEMBERS else OPERATIONS[name]
