"""The accuracy that vknorm promises, as a check against `vknorm.reference`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vknorm import reference
from vknorm._api.internal import HARMLESS_RATIO, OPERATIONS, is_wide
from vknorm.testing._members import Member

_Floats = NDArray[np.float64]
_Arguments = dict[str, Any]

_RELATIVE = 1e-5
_CANCELLATION = 2.4e-7  # two units in float32's last place
_FLOAT64_SHARE = 2.0**-28  # of float32's rounding, for the host and the reference together
_VARIANCE = 2e-5
_CONSTANT_GROUP = 1e-6
_GATE = 1e-6
_SCORE_SIZE, _NEGLIGIBLE = 30, 1e-30  # of softmax

# The arguments that are not rounded to float32 before they are added, if the data has more digits.
_SUBTRACTED = {
    "group_norm": {"x", "residual", "pre_bias"},
    "instance_norm": {"x", "residual", "pre_bias"},
    "layer_norm": {"x", "residual", "pre_bias"},
    "rms_norm": {"x", "residual", "pre_bias"},
    "softmax": {"x", "mask"},
    "log_softmax": {"x", "mask"},
    "batch_norm": {"x", "mean"},
    "scale_shift": {"x", "scale", "shift"},
    "moments": {"x"},
}

_CHUNK = 1 << 15  # elements compared at a time, so that the temporaries stay small


@dataclass(frozen=True)
class _Format:
    """A 16-bit floating-point format, described here because ml_dtypes is optional."""

    fraction_bits: int
    max_exponent: int

    @property
    def largest(self) -> float:
        return math.ldexp(2 - 2.0**-self.fraction_bits, self.max_exponent)

    def ulp(self, values: _Floats) -> _Floats:
        in_range = np.clip(np.abs(values), 2.0 ** (1 - self.max_exponent), self.largest)
        return np.asarray(np.ldexp(1.0, np.frexp(in_range)[1] - 1 - self.fraction_bits))


_FORMATS = {"float16": _Format(10, 15), "bfloat16": _Format(7, 127)}


@dataclass(frozen=True)
class WorstError:
    """The element whose error takes the largest share of its bound.

    Attributes
    ----------
    ratio : float
        The error over the bound: at most 1 for an accurate result, and infinite for an element
        that is finite where it must not be, or the reverse.
    index : tuple of int
        Where the element is. An empty result has the index ``()`` and the ratio 0.
    got, exact, bound : float
        The element, its float64 value, and the error that it is allowed.
    output : str
        ``"result"``, or the half of a pair: ``"mean"``, ``"var"``, ``"scale"`` or ``"shift"``.
    """

    ratio: float
    index: tuple[int, ...]
    got: float
    exact: float
    bound: float
    output: str

    def __str__(self) -> str:
        return (
            f"{self.output}{list(self.index)} is {self.got:.9g}, exact {self.exact:.9g}; "
            f"error {abs(self.got - self.exact):.3g}, bound {self.bound:.3g}"
        )


@dataclass(frozen=True)
class _Expected:
    """One output, within ``min(relative * (1 + |exact|) + absolute, at_most)`` of `exact`."""

    exact: _Floats
    absolute: ArrayLike = 0.0
    relative: float = _RELATIVE
    at_most: ArrayLike = math.inf


def assert_accurate(
    result: Any, operation: str | Callable[..., Any], /, *args: Any, **kwargs: Any
) -> None:
    """Check every element of `result` against the float64 formula and vknorm's bound.

    Parameters
    ----------
    result : array_like, or a pair for ``moments`` and ``coefficients``
        What the call returned.
    operation : str or callable
        The operation's name, such as ``"group_norm"``, or the vknorm function itself.
    *args, **kwargs
        The arguments of the call. ``out``, ``sum_out`` and ``device`` are ignored. Where the call
        overwrote an input, pass a copy made before it.

    Raises
    ------
    AssertionError
        If the shape is wrong or an element is out of bounds. The message names the worst element.

    Notes
    -----
    Inputs that are not float32, float16 or bfloat16 are rounded to float32 where the operations
    round them: data, and what is added to it or taken from it, keep all their digits. For such an
    ``x``, ``|mean|`` and its like count as at most 16 deviations below, since the host subtracts
    what is larger. The error may then be ``1e-5 * (1 + |exact|)``, plus:

    ======================================  =====================================
    group, instance, layer and batch norm   ``2.4e-7 * |mean| / sqrt(var + eps)``
    ``scale_shift``                         ``2.4e-7 * |x * scale|``
    the shift of ``coefficients``           ``2.4e-7 * |mean * scale|``
    ``rms_norm`` with a gate                ``1e-6`` times each of its two factors
    ======================================  =====================================

    Without an activation, a constant group of group, instance or layer norm must give its bias
    within 1e-6. ``moments`` must give the mean within ``1e-5 * sqrt(var) + 2.4e-7 * |mean|``, and
    the variance within ``2e-5 * var``. A 16-bit result gets one more unit in its last place, and
    may be infinite where the exact value is beyond its range.

    ``softmax`` must be within ``1e-5 * exact + 1e-30``. For scores of a size m over 30, its 1e-5
    is ``expm1(1e-5 * m / 30)``, and ``log_softmax`` gets ``1e-5 * (m / 30 - 1)`` more. m is the
    larger of ``|x * scale|`` and ``|x * scale + mask|``: the element's own or, if that is more, the
    row's mean weighted by the softmax.

    An element whose exact value is not finite must not be finite either. The other elements of a
    group or window that holds a NaN or an infinity may be anything.

    The bound assumes weights near 1, and the error grows in proportion to a larger one. vknorm
    meets it for ``|x|`` up to 1e15, and ``moments`` for deviations down to about 1e-16. A group is
    NaN if its squares overflow, from about 1e19, or if its deviation is under about 1e-28 and
    `eps` is as negligible. A device may take subnormal inputs as zero.

    Examples
    --------
    >>> x = np.array([[1, 3]], np.float32)
    >>> assert_accurate(np.array([[-1, 1]], np.float32), "layer_norm", x, 2, eps=0)
    >>> assert_accurate(np.array([[-1, 1.5]], np.float32), "layer_norm", x, 2, eps=0)
    Traceback (most recent call last):
    AssertionError: layer_norm: result[0, 1] is 1.5, exact 1; error 0.5, bound 2.05e-05
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    worst = worst_error(result, operation, *args, **kwargs)
    if worst.ratio > 1:
        raise AssertionError(f"{operation_name(operation)}: {worst}")


def worst_error(
    result: Any, operation: str | Callable[..., Any], /, *args: Any, **kwargs: Any
) -> WorstError:
    """Find the element that `assert_accurate` judges by; a wrong shape is an AssertionError."""
    name = operation_name(operation)
    outputs = OPERATIONS[name].results
    if len(outputs) == 1:
        outputs, result = ("result",), (result,)
    elif not (isinstance(result, tuple | list) and len(result) == 2):
        raise AssertionError(f"{name}: the result must be the pair ({', '.join(outputs)})")

    found = []
    with np.errstate(all="ignore"):
        arguments = _stored_arguments(name, args, kwargs)
        parts = zip(
            outputs, result, _expected(name, arguments), _spoiled(name, arguments), strict=True
        )
        for output, part, expected, spoiled in parts:
            got = np.asarray(part)
            if got.shape != expected.exact.shape:
                raise AssertionError(
                    f"{name}: {output} has shape {got.shape}, expected {expected.exact.shape}"
                )
            found.append(_worst_element(output, got, expected, spoiled))
    return max(found, key=lambda worst: worst.ratio)


def worst_sum_error(total: NDArray[Any], operation: str, /, **kwargs: Any) -> WorstError:
    """Judge what a call left in ``sum_out``."""
    exact = np.empty(total.shape)
    with np.errstate(all="ignore"):
        getattr(reference, operation)(**_stored_arguments(operation, (), kwargs), sum_out=exact)
        return _worst_element("sum_out", total, _Expected(exact), False)


def worst_member_error(result: NDArray[Any], member: Member, arguments: _Arguments) -> WorstError:
    """Judge an Array's member, beside NumPy's."""
    with np.errstate(all="ignore"):
        exact = member.formula(**arguments)
        if result.dtype.kind in "iub":  # float64 would lose the low bits
            index = tuple(map(int, np.unravel_index((result != exact).argmax(), exact.shape)))
            ratio = 0.0 if result[index] == exact[index] else math.inf
            return WorstError(ratio, index, result[index].item(), exact[index].item(), 0, "result")
        exact = exact.astype(np.float64)
        # NaN must be NaN here, and not merely infinite.
        result = np.where(np.isnan(exact) & ~np.isnan(result), result.dtype.type(0), result)
        bound = member.error(exact, **arguments)
        return _worst_element("result", result, _Expected(exact, bound, 0), False)


def operation_name(operation: str | Callable[..., Any]) -> str:
    name = operation if isinstance(operation, str) else getattr(operation, "__name__", "")
    if name not in reference.__all__:
        known = ", ".join(reference.__all__)
        raise ValueError(f"operation must be one of {known}; got {name or operation!r}")
    return name


def _stored_arguments(name: str, args: tuple[Any, ...], kwargs: _Arguments) -> _Arguments:
    """Name every argument, round the tensors as the device stores them, and drop the outputs."""
    call = inspect.signature(getattr(reference, name)).bind(*args, **kwargs)
    call.apply_defaults()
    masks = (n for n in OPERATIONS[name].masks if np.asarray(call.arguments[n]).dtype.kind in "biu")
    rounded = {*OPERATIONS[name].reads}.difference(masks)
    if any(is_wide(np.asarray(call.arguments.get(key, False)).dtype) for key in ("x", "residual")):
        rounded -= _SUBTRACTED.get(name, set())
    return {
        key: _as_array(value, key in rounded) if key in OPERATIONS[name].reads else value
        for key, value in call.arguments.items()
        if key not in OPERATIONS[name].writes
    }


def _as_array(value: ArrayLike | None, rounded: bool) -> NDArray[Any] | None:
    if value is None:
        return None
    array = np.asarray(value)
    if not rounded or array.dtype.name in _FORMATS:
        return array
    return array.astype(np.float32, casting="same_kind", copy=False)


def _expected(name: str, arguments: _Arguments) -> tuple[_Expected, ...]:
    """Return the exact value and the bound of each output."""
    if name in ("group_norm", "instance_norm", "layer_norm"):
        return (_expected_standardized(name, arguments),)
    exact = getattr(reference, name)(**arguments)
    match name:
        case "batch_norm" | "scale_shift":
            # With nothing added or applied after it, the formula is the term itself:
            # x * scale, and -mean / sqrt(var + eps) at x = 0.
            bare = {**arguments, "activation": None}
            if name == "batch_norm":
                bare.update(x=np.broadcast_to(0.0, exact.shape), weight=None, bias=None)
            else:
                bare.update(shift=None)
            size = _after_shift(np.abs(getattr(reference, name)(**bare)), 1, arguments)
            return (_Expected(exact, _CANCELLATION * size),)
        case "softmax" | "log_softmax":
            growth = _score_sizes(arguments) / _SCORE_SIZE
            if name == "log_softmax":
                return (_Expected(exact, _RELATIVE * (growth - 1)),)
            relative = np.where(growth > 1, np.expm1(np.fmin(_RELATIVE * growth, 50)), _RELATIVE)
            return (_Expected(exact, relative * exact + _NEGLIGIBLE, 0.0),)
        case "rms_norm" if arguments["gate"] is not None:
            y = getattr(reference, name)(**{**arguments, "gate": None})
            return (_Expected(exact, _GATE * (np.abs(y) + np.nan_to_num(np.abs(exact / y)))),)
        case "moments":
            mean, var = exact
            size = _after_shift(np.abs(mean), np.sqrt(var), arguments)
            return (
                _Expected(mean, _RELATIVE * np.sqrt(var) + _CANCELLATION * size, 0.0),
                _Expected(var, _VARIANCE * var, 0.0),
            )
        case "coefficients":
            scale, shift = exact
            mean = arguments["mean"].astype(np.float64)
            if mean.ndim:
                mean = np.repeat(mean, scale.shape[-1] // max(mean.shape[-1], 1), axis=-1)
            return _Expected(scale), _Expected(shift, _CANCELLATION * np.abs(mean * scale))
    return (_Expected(exact),)


def _after_shift(size: _Floats, unit: ArrayLike, arguments: _Arguments) -> _Floats:
    """How much of an offset is left for float32 to round, once the host has done its part."""
    if not is_wide(arguments["x"].dtype):
        return size
    return np.asarray(np.fmin(size, HARMLESS_RATIO * np.asarray(unit)) + size * _FLOAT64_SHARE)


def _score_sizes(arguments: _Arguments) -> _Floats:
    """How large the numbers are that each element of a softmax is rounded with; at least 30."""
    scaled, mask = arguments["x"].astype(np.float64) * arguments["scale"], arguments["mask"]
    added = 0 if mask is None or np.asarray(mask).dtype == bool else mask.astype(np.float64)
    sizes = np.nan_to_num(np.maximum(np.abs(scaled), np.abs(scaled + added)), posinf=0)
    if is_wide(arguments["x"].dtype) and mask is None:
        sizes = _after_shift(sizes, 1 + np.abs(reference.log_softmax(**arguments)), arguments)
    axes = tuple(np.atleast_1d(arguments["axis"]).tolist())
    usual = (sizes * reference.softmax(**arguments)).sum(axes, keepdims=True)
    return np.asarray(np.fmax(np.fmax(sizes, usual), _SCORE_SIZE))


def _expected_standardized(name: str, arguments: _Arguments) -> _Expected:
    """Return the bound of an operation that measures each group's mean and variance."""
    s = np.empty(arguments["x"].shape)
    exact = getattr(reference, name)(**arguments, sum_out=s)
    if exact.size == 0:
        return _Expected(exact)
    # Each element's place, arranged so that the last axis runs through one group.
    places: NDArray[np.intp] = np.arange(s.size).reshape(s.shape)
    if name == "layer_norm":
        places = places.reshape(-1, int(np.prod(arguments["normalized_shape"])))
    else:
        axes = np.atleast_1d(arguments["channel_axis"]).tolist()
        groups = arguments.get("num_groups", math.prod(s.shape[axis] for axis in axes))
        places = np.moveaxis(places, axes, range(1, len(axes) + 1)).reshape(len(s) * groups, -1)
    group_of = np.empty(s.shape, np.intp)
    np.put(group_of, places, np.arange(len(places)).repeat(places.shape[1]))
    s = s.take(places)
    del places  # as large as a float64 copy

    mean, var = s.mean(1), s.var(1)
    size = _after_shift(np.abs(mean) / np.sqrt(var + arguments["eps"]), 1, arguments)
    absolute = _CANCELLATION * size
    constant = (s.min(1) == s.max(1)) & (arguments["activation"] is None)
    at_most = np.where(constant, _CONSTANT_GROUP, math.inf)
    return _Expected(exact, absolute[group_of], at_most=at_most[group_of])


def _spoiled(name: str, arguments: _Arguments) -> tuple[ArrayLike, ...]:
    """Mark in each output what an infinite input reaches: where a NaN in its place would."""
    if OPERATIONS[name].masks:  # there -inf is an ordinary value, and the rest gives NaN
        return (False,)
    poisoned = {
        key: np.where(np.isinf(value), np.float32("nan"), value.astype(np.float32))
        for key, value in arguments.items()
        if key in OPERATIONS[name].reads and value is not None and not np.isfinite(value).all()
    }
    if not poisoned:
        return (False,) * len(OPERATIONS[name].results)
    # NaN ** 0 is 1, which would hide the window.
    beta = {"beta": 1.0} if name == "local_response_norm" else {}
    reached = getattr(reference, name)(**{**arguments, **poisoned, **beta})
    return tuple(np.isnan(part) for part in (reached if type(reached) is tuple else (reached,)))


def _worst_element(
    output: str, result: NDArray[Any], expected: _Expected, spoiled: ArrayLike
) -> WorstError:
    narrow = _FORMATS.get(result.dtype.name)
    chunks = np.nditer(
        [result, expected.exact, expected.absolute, expected.at_most, spoiled],
        flags=["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=[np.float64, np.float64, np.float64, np.float64, np.bool_],
        casting="same_kind",
        order="C",
        buffersize=_CHUNK,
    )
    worst = WorstError(0.0, (), math.nan, math.nan, math.nan, output)
    start = 0
    for got, exact, absolute, at_most, free in chunks:
        # fmax drops a term of 0 / 0, which no comparison would catch.
        bound = np.minimum(expected.relative * (1 + np.abs(exact)) + np.fmax(absolute, 0), at_most)
        if narrow:
            bound += narrow.ulp(exact)
        ratio = _ratios(got, exact, bound, free, narrow)
        i = int(ratio.argmax())
        if start == 0 or ratio[i] > worst.ratio:
            index = tuple(int(j) for j in np.unravel_index(start + i, result.shape))
            values = float(got[i]), float(exact[i]), float(bound[i])
            worst = WorstError(float(ratio[i]), index, *values, output)
        start += len(got)
    return worst


def _ratios(
    got: _Floats, exact: _Floats, bound: _Floats, spoiled: NDArray[Any], narrow: _Format | None
) -> _Floats:
    """Return each error over its bound; the special cases give 0 or infinity, never NaN."""
    ratio = np.where(got == exact, 0.0, np.abs(got - exact) / bound)
    ratio[np.isnan(ratio)] = math.inf
    if narrow:
        ratio[(np.abs(exact) > narrow.largest) & (got == np.copysign(math.inf, exact))] = 0
    ratio[np.isnan(exact) & ~np.isfinite(got)] = 0
    ratio[spoiled & (np.isfinite(exact) | ~np.isfinite(got))] = 0
    return ratio
