"""Host data that is *wide*: float64, or integers of 32 bits or more, which float32 cannot hold.

Rounding such data is harmless until something is subtracted from it. Times near 1.7e9 are 128 apart
in float32, so their norm would be all zeros. Where that matters, the host does the subtraction
while it converts the data, and the device gets numbers that float32 holds well.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vknorm._core.view import View
from vknorm._ops.groups import Groups, measured_groups
from vknorm._planning.normalization import Moments, Normalize, ScaleShift
from vknorm._planning.softmax import Softmax

# Gives the values of a named argument, in the shape of the problem's view of it.
Reader: TypeAlias = Callable[[str, View], NDArray[Any]]

# Rounding numbers this many times as large as the result's unit costs a tenth of the error bound.
HARMLESS_RATIO = 16
# Where the host cannot subtract, rounding may change a value by this share of a deviation.
TOLERATED_SHARE = 0.01
# Beside an x that is not wide, the host steps in only where rounding may cost this share.
NOTICEABLE_SHARE = 1e-4
_ROUNDING = 2.0**-24  # the largest relative error of a float32
DEFAULT_EPS = 1e-5  # stands in where an operation has none


@dataclass(frozen=True)
class Shifted:
    """A call with the same result, whose x is small enough for float32."""

    x: NDArray[Any]
    replaced: Mapping[str, Any]  # the arguments that are now part of x, with their neutral values
    total: NDArray[Any] | None = None  # what `sum_out` must receive
    offset: NDArray[Any] | None = None  # what the mean of `moments` must get back


def is_wide(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fiu" and not np.can_cast(dtype, np.float32)


def shifted(
    problem: object, scalars: Mapping[str, float], read: Reader, costly: Collection[str]
) -> Shifted | None:
    """Return None if rounding the data as it is does no harm.

    `costly` names the arguments beside x that are known to have a large offset.
    """
    match problem:
        case Normalize():
            return _norm(problem, scalars["eps"], read)
        case Moments():
            return _moments(problem, read)
        case ScaleShift(mean=View() as mean, var=View() as var):
            # A tiny eps is pushed as its root, and is too small to count here.
            eps = 0 if problem.tiny_eps else scalars["eps"]
            return _batch_norm(read("mean", mean), read("var", var), eps, read("x", problem.x))
        case ScaleShift(weight=View() as scale, bias=View() as shift):
            return _scale_shift(read("scale", scale), read("shift", shift), read("x", problem.x))
        case Softmax():
            return _softmax(problem, scalars["scale"], read, "mask" in costly)
    return None


def _norm(problem: Normalize, eps: float, read: Reader) -> Shifted | None:
    views = {"x": problem.x, "residual": problem.residual, "pre_bias": problem.pre_bias}
    terms = [exact(name, read(name, view)) for name, view in views.items() if view]
    centred = problem.norm == "STANDARD"
    if len(terms) == 1 and not centred:
        return None
    groups, total = measured_groups(problem), sum(terms[1:], terms[0])
    mean = groups.mean(total) if centred else 0
    sizes = [groups.mean_square(term) for term in terms]
    total_size = groups.mean_square(total) if len(terms) > 1 else sizes[0]
    if not _dwarfs(sum(sizes), total_size - mean**2 + eps):
        return None
    fused = dict.fromkeys(("residual", "pre_bias", "sum_out"))
    return Shifted(total - mean, fused, total=total.copy() if problem.sum else None)


def _moments(problem: Moments, read: Reader) -> Shifted | None:
    groups, x = measured_groups(problem), exact("x", read("x", problem.x))
    mean, size = groups.mean(x), groups.mean_square(x)
    if not _dwarfs(size, size - mean**2):
        return None
    return Shifted(x - mean, {}, offset=mean)


def _batch_norm(
    mean: NDArray[Any], var: NDArray[Any], eps: float, x: NDArray[Any]
) -> Shifted | None:
    mean, var = exact("mean", _distinct(mean)), exact("var", _distinct(var))
    if not _dwarfs(mean**2, var + eps):
        return None
    return Shifted(exact("x", x) - mean, {"mean": 0.0})


def _scale_shift(scale: NDArray[Any], shift: NDArray[Any], x: NDArray[Any]) -> Shifted | None:
    """Only a large shift can cancel a large product."""
    scale, shift = exact("scale", _distinct(scale)), exact("shift", _distinct(shift))
    if not _dwarfs(shift**2, 1):
        return None
    return Shifted(exact("x", x) * scale + shift, {"scale": 1.0, "shift": None})


def _softmax(problem: Softmax, scale: float, read: Reader, has_large_mask: bool) -> Shifted | None:
    x = exact("x", read("x", problem.x))
    if not (has_large_mask or _dwarfs(np.square(_largest_size(x) * scale), 1)):
        return None
    scores = x * scale
    if problem.mask:
        mask = read("mask", problem.mask)
        is_boolean = mask.dtype == np.bool_
        scores = np.where(mask, scores, -np.inf) if is_boolean else scores + exact("mask", mask)
    # A row whose largest score is not finite becomes NaN here, as it would on the device.
    scores = scores - scores.max(problem.axes, keepdims=True)
    return Shifted(_kept_finite(scores), {"scale": 1.0, "mask": None})


def lowered_mask(problem: Softmax, read: Reader) -> NDArray[Any]:
    """A mask with the same effect, whose largest value in each row is 0."""
    assert problem.mask
    mask = _distinct(read("mask", problem.mask))
    return _kept_finite(mask - _tops(mask, problem.axes))


def _tops(mask: NDArray[Any], axes: tuple[int, ...]) -> NDArray[Any]:
    """Each row's largest value, or 0 where that is not finite."""
    tops = mask.max(axes, keepdims=True)
    return np.where(np.isfinite(tops), tops, 0)


def _kept_finite(scores: NDArray[Any]) -> NDArray[Any]:
    """A finite score must stay finite, without a warning, however far below the largest it lies."""
    return np.where(np.isfinite(scores), np.maximum(scores, np.finfo(np.float32).min), scores)


def rounding_cost(
    name: str, problem: object, scalars: Mapping[str, float], read: Reader, var_is_on_host: bool
) -> float:
    """The share of the result's unit that rounding an argument beside x may cost.

    It reads nothing from the device, and takes a deviation that only the device knows as 1.
    """
    match name, problem:
        case "residual" | "pre_bias", Normalize() as norm:
            term, eps = read(name, getattr(norm, name)), scalars["eps"]
            if norm.norm == "STANDARD" and can_blur(_distinct(term), eps):
                term = exact(name, term)
                if differ(term, term.astype(np.float32), measured_groups(norm), eps):
                    return 1
            return _largest_size(_distinct(term)) * _ROUNDING
        case "mean", ScaleShift(mean=View() as mean, var=View() as var):
            variance = exact("var", _distinct(read("var", var))) if var_is_on_host else 1
            deviation = np.sqrt(variance + scalars["eps"])
            return _largest_size(_rounding_error(name, read(name, mean)) / deviation)
        case "shift", ScaleShift(bias=View() as shift):
            return _largest_size(_rounding_error(name, read(name, shift)))
        case "mask", Softmax(mask=View() as mask, axes=axes):
            return _largest_size(_tops(_distinct(read(name, mask)), axes)) * _ROUNDING
    return 0


def _rounding_error(name: str, array: NDArray[Any]) -> NDArray[Any]:
    values = exact(name, _distinct(array))
    error: NDArray[Any] = values - values.astype(np.float32)
    return error


def _dwarfs(squared_size: Any, squared_unit: Any) -> bool:
    """Whether some number is so large, beside the unit of its result, that rounding would show."""
    return bool(np.any(squared_size > HARMLESS_RATIO**2 * squared_unit))


def _largest_size(array: NDArray[Any]) -> float:
    """The largest absolute value that is not NaN."""
    return max(-float(np.fmin.reduce(array, axis=None)), float(np.fmax.reduce(array, axis=None)))


def _distinct(array: NDArray[Any]) -> NDArray[Any]:
    """Undo a broadcast, keeping the rank."""
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


def exact(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """The values as floats, with no digit lost."""
    if array.dtype.kind == "f" and array.dtype.itemsize >= 8:
        return array
    if array.dtype.kind in "iu" and _largest_size(array) >= 2**53:
        if np.finfo(np.longdouble).nmant < 63:
            raise ValueError(
                f"{name} has integers beyond 2**53, which no float of this platform can hold; "
                f"subtract an offset first, or pass {name}.astype(float)"
            )
        return array.astype(np.longdouble)
    return array.astype(np.float64)


def can_blur(array: NDArray[Any], eps: float, gain: float = 1) -> bool:
    """A quick test, which spares ordinary data the passes of `differ`. Errors grow by `gain`."""
    error = _largest_size(array) * _ROUNDING * gain
    return bool(error > TOLERATED_SHARE * eps**0.5)


def differ(
    should: NDArray[Any], rounded: NDArray[Any], groups: Groups, eps: float, centred: bool = True
) -> bool:
    """Whether rounding has changed some group by more than is tolerated."""
    spread = groups.variance if centred else groups.mean_square
    return bool(np.any(spread(should - rounded) > TOLERATED_SHARE**2 * (spread(should) + eps)))


def check_mean_of_coefficients(mean: NDArray[Any], var: NDArray[Any], eps: float) -> None:
    """Refuse a mean so large that the float32 shift could not cancel it."""
    with np.errstate(all="ignore"):
        deviation = np.sqrt(exact("var", var) + eps)
        error = np.abs(exact("mean", mean)) * _ROUNDING
        blurred = np.any((error > TOLERATED_SHARE * deviation) & (deviation > 0))
    if blurred:
        raise ValueError(
            f"mean is {mean.dtype}, and too large beside the deviation for a float32 shift to "
            "cancel it; pass mean and var to batch_norm, or subtract an offset from the data first"
        )
