"""The operations that apply given per-channel values."""

from __future__ import annotations

from vknorm._core.view import View
from vknorm._ops.declaration import (
    Activation,
    DeviceLike,
    Input,
    Output,
    Result,
    Weights,
    operation,
)
from vknorm._ops.operands import epilogue, find_channels, given_eps, per_channel
from vknorm._planning.builder import present
from vknorm._planning.normalization import ScaleShift


@operation()
def batch_norm(
    x: Input,
    mean: Weights,
    var: Weights,
    weight: Weights | None = None,
    bias: Weights | None = None,
    *,
    eps: float = 1e-5,
    channel_axis: int | tuple[int, int] = 1,
    activation: Activation = None,
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Compute ``(x - mean) / sqrt(var + eps) * weight + bias`` with given statistics.

    `mean` and `var` are per-channel values like `weight`, and `channel_axis` may be any axis. The
    other arguments are `group_norm`'s.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.batch_norm([[3, 30]], mean=[1, 10], var=[4, 100]).round(3)
    array([[1., 2.]], dtype=float32)
    """
    tiny, eps = given_eps(eps)
    name, scalars = epilogue(activation, eps=eps)
    roles, views = _channels(x, channel_axis, mean=mean, var=var, weight=weight, bias=bias)
    return ScaleShift(x, out, roles, name, tiny_eps=tiny, **views), scalars


@operation()
def scale_shift(
    x: Input,
    scale: Weights,
    shift: Weights | None = None,
    *,
    channel_axis: int | tuple[int, int] = 1,
    activation: Activation = None,
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Compute ``x * scale + shift`` with per-channel values, shaped like `group_norm`'s weight.

    `channel_axis` may be any axis. An integer Array keeps 48 bits until `shift` has been added.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.scale_shift([[1, 2]], [10, -10], [1, 1], activation="relu")
    array([[11.,  0.]], dtype=float32)
    """
    name, scalars = epilogue(activation, eps=0.0)
    roles, views = _channels(x, channel_axis, scale=scale, shift=shift)
    return ScaleShift(x, out, roles, name, views["scale"], views.get("shift")), scalars


def _channels(x: View, channel_axis: object, **values: View | None) -> tuple[str, dict[str, View]]:
    """Return the axes' roles, and the values broadcast to x."""
    axes = find_channels(x, channel_axis)
    views = {name: per_channel(name, view, x, axes) for name, view in present(**values).items()}
    roles = ["c" if a in axes else "s" for a in range(len(x.shape))]
    if 0 not in axes and any(view.strides[0] for view in views.values()):
        roles[0] = "k"
    return "".join(roles), views
