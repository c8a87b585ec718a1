"""Local response normalization."""

from __future__ import annotations

import math

from vknorm._core import arguments as check
from vknorm._ops.declaration import (
    Activation,
    DeviceLike,
    Input,
    Output,
    Result,
    operation,
)
from vknorm._ops.operands import SMALLEST_NORMAL, count_channels, epilogue, find_channels
from vknorm._planning.lrn import LocalResponse

# A software driver ends loops silently after 65,535 iterations.
_MOST_WINDOW_TERMS = 16384
_POWERS = {0.5: "ONE_HALF", 0.75: "THREE_QUARTERS"}
# The quick shaders need a k beside which underflow does not show, and whose power is moderate.
_LEAST_K, _MOST_POWER_EXPONENT = 2.0**-100, 64


@operation()
def local_response_norm(
    x: Input,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    channel_axis: int | tuple[int, int] = 1,
    window: str = "torch",
    within_channel: bool = False,
    activation: Activation = None,
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Compute ``x / (k + alpha / size * sum(x**2)) ** beta`` over a window of channels.

    Neighbours out of range count as 0. `activation`, `out` and `device` are `group_norm`'s.

    Parameters
    ----------
    size : int
        The length of the window.
    channel_axis : int or (int, int)
        Any axis, or the outer and the inner one of packed channels.
    window : {"torch", "onnx"}
        For an even size, whether the extra neighbour comes before the centre or after it.
    within_channel : bool
        Sum a size x size square of NCHW or NHWC data instead, and divide alpha by size**2.

    Notes
    -----
    A window may cover up to 16,384 elements. `alpha` and `k` must not be negative. A `k` under
    about 1e-30, or with ``k ** -beta`` over about 1e19, is slower.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.local_response_norm([[1, 2]], 2, alpha=2, beta=1).round(3)
    array([[0.5  , 0.333]], dtype=float32)
    """
    axes = find_channels(x, channel_axis)
    size, beta = check.integer("size", size, least=1), check.number("beta", beta, signed=True)
    alpha, k = check.number("alpha", alpha), check.number("k", k)
    if not isinstance(window, str) or window.lower() not in ("torch", "onnx"):
        raise ValueError(f"window must be 'torch' or 'onnx'; got {window!r}")
    terms = min(size, count_channels(x, axes))
    within = check.flag("within_channel", within_channel)
    if within:
        if len(x.shape) != 3 + len(axes) or axes not in ((1,), (3,), (1, 4)):
            raise ValueError(
                "within_channel needs NCHW or NHWC data: 4 axes, with channel_axis 1 or -1, or 5 "
                f"with (1, -1); got shape {x.shape} with channel_axis={channel_axis}"
            )
        axes = (2, 3) if axes[0] == 1 else (1, 2)
        terms = math.prod(min(size, x.shape[a]) for a in axes)
    if terms > _MOST_WINDOW_TERMS:
        raise ValueError(
            f"size must give a window of at most {_MOST_WINDOW_TERMS} elements; got {size}"
        )
    before = size // 2 if window.lower() == "torch" else (size - 1) // 2
    if beta == 0:  # the divisor is 1, also where its base is 0
        alpha, k = 0.0, 1.0
    whole_window = size**2 if within else size
    alpha /= whole_window
    exponents = None
    if _has_faint_base(k, alpha, beta, whole_window):
        (k, k_exponent), (alpha, alpha_exponent) = math.frexp(k), math.frexp(alpha)
        exponents = k_exponent, alpha_exponent
    name, scalars = epilogue(activation, alpha=alpha, beta=beta, k=k)
    power = _POWERS.get(beta, "ANY_POWER")
    after = size - 1 - before
    return LocalResponse(x, out, axes, within, before, after, power, name, exponents), scalars


def _has_faint_base(k: float, alpha: float, beta: float, terms: int) -> bool:
    """Whether ``(k + alpha * squares) ** -beta`` needs more range than float32 has."""
    if k < _LEAST_K * max(1, alpha * terms) or 0 < alpha < SMALLEST_NORMAL:
        return True
    return -beta * math.log2(k) > _MOST_POWER_EXPONENT
