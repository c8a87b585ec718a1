"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Sequence

from vknorm._core import arguments as check
from vknorm._core.view import INTEGERS, View
from vknorm._ops.declaration import DeviceLike, Input, Mask, Output, Result, operation
from vknorm._ops.operands import broadcast
from vknorm._planning.softmax import Softmax


@operation()
def softmax(
    x: Input,
    axis: int | Sequence[int] = -1,
    *,
    scale: float = 1.0,
    mask: Mask | None = None,
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Compute ``exp(s) / sum(exp(s))`` along `axis`, for ``s = x * scale + mask``.

    `out` and `device` are `group_norm`'s.

    Parameters
    ----------
    axis : int or tuple of int
    mask : array_like or Array, optional
        Broadcasts to x. A float mask is added, and a boolean one keeps what is true. A row with
        nothing left is NaN. An integer mask could mean either, and is refused.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.softmax([[1, 1, 9]], mask=[True, True, False]).round(3)
    array([[0.5, 0.5, 0. ]], dtype=float32)
    """
    return _problem("SOFTMAX", x, axis, scale, mask, out)


@operation()
def log_softmax(
    x: Input,
    axis: int | Sequence[int] = -1,
    *,
    scale: float = 1.0,
    mask: Mask | None = None,
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Compute the logarithm of `softmax`, also where that itself would be too small for a float.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.log_softmax([[0, 1000]]).round(3)
    array([[-1000.,     0.]], dtype=float32)
    """
    return _problem("LOG_SOFTMAX", x, axis, scale, mask, out)


def _problem(norm: str, x: View, axis: object, scale: object, mask: View | None, y: View) -> Result:
    axes = check.axes("axis", axis, x.shape)
    if not axes:
        raise ValueError(f"axis must name at least one axis; got {axis!r}")
    if mask and mask.dtype in INTEGERS and mask.dtype != "bool":
        raise TypeError(
            "mask must be boolean, to keep what is true, or floating-point, to be added; "
            "got integers (ones and zeros? pass mask.astype(bool))"
        )
    problem = Softmax(x, y, mask and broadcast("mask", mask, x), axes, norm)
    return problem, {"scale": check.number("scale", scale, signed=True)}
