"""The operations that measure groups of x: five norms, and `moments`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vknorm._core import arguments as check
from vknorm._core.view import Shape, View
from vknorm._ops import operands
from vknorm._ops.declaration import (
    Activation,
    DeviceLike,
    Input,
    Output,
    Result,
    Values,
    Weights,
    operation,
)
from vknorm._ops.reducing import result_and_roles, roles_of
from vknorm._planning.builder import present
from vknorm._planning.integers import gcd
from vknorm._planning.normalization import Moments, Normalize

_FLOAT32_EPSILON = 2.0**-23


@operation()
def group_norm(
    x: Input,
    num_groups: int,
    weight: Weights | None = None,
    bias: Weights | None = None,
    eps: float = 1e-5,
    *,
    channel_axis: int | tuple[int, int] = 1,
    residual: Input | None = None,
    pre_bias: Values | None = None,
    sum_out: Output = None,
    activation: Activation = None,
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Normalize each group of channels of each sample.

    With ``s = x + residual + pre_bias``, the result is
    ``activation((s - mean) / sqrt(var + eps) * weight + bias)``, in float32 with one rounding.

    Parameters
    ----------
    x : array_like or Array
        At least two axes, of which axis 0 is the batch.
    num_groups : int
        Divides the number of channels C.
    weight, bias, pre_bias : array_like or Array, optional
        Shape (C,), or (N, C) for a set per sample, or aligned with x, such as (C, 1, 1).
        A scalar serves every channel.
    eps : float
        Added to the population variance.
    channel_axis : int or (int, int)
        1 for NCHW, -1 for NHWC. A pair is for packed channels: with (1, -1), element
        ``[n, i, h, w, j]`` of an (N, C/4, H, W, 4) array is in channel ``4 * i + j``.
    residual : array_like or Array, optional
        Broadcasts to x.
    sum_out : ndarray or Array, optional
        Receives ``s``. It may be `residual` itself.
    activation : str or tuple, optional
        "relu", "silu" or "swish", "gelu", "gelu_tanh", "sigmoid", "tanh", "hardswish",
        ("leaky_relu", slope) or ("clip", low, high).
    out : ndarray or Array, optional
        Receives the result. It may be x, and may have another float dtype.
    device : Device, int or str, optional
        By default, where the Arrays live, or else `default_device()`.

    Returns
    -------
    ndarray or Array
        `out`, or a new array in x's memory order: an Array, without waiting, if x is one. float16
        and bfloat16 keep their dtype; everything else gives float32.

    Notes
    -----
    `out` may overlap any input, but not `sum_out`. ``s`` stays in float32 whatever the dtype of
    `sum_out`, so a `pre_bias` that cancels a much larger ``x + residual`` leaves that sum's
    rounding behind. With ``eps=0`` a constant group is 0 / 0, and an `eps` under 1e-33 is slower.
    A float16 result beyond 65,504 is infinite: pass a float32 `out` to keep it.

    The fused terms cost no pass of their own, unless the device has fewer than 8 storage buffers
    for a shader, or `residual` is broadcast other than along outer axes or per channel.

    Dense NCHW, NHWC and packed arrays are read and written in place. So are most slices of them,
    which are quickest if their start and their rows are multiples of 16 bytes. Other views, such
    as reversed ones, go through a copy. A NumPy result of 1 MiB or more lies in pooled memory,
    which is reused only once the last array over it is dropped.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.group_norm([[1, 3, 10, 30]], 2).round(3)
    array([[-1.,  1., -1.,  1.]], dtype=float32)
    """
    axes = operands.find_channels(x, channel_axis, batched=True)
    groups, channels = check.integer("num_groups", num_groups, 1), operands.count_channels(x, axes)
    if channels % groups:
        hint = operands.layout_hint(x, axes, lambda n: n % groups == 0)
        raise ValueError(
            f"num_groups must divide the {channels} channels on {operands.channels_text(axes)} of "
            f"x's shape {x.shape}; got {groups}{hint}"
        )
    values = present(weight=weight, bias=bias, pre_bias=pre_bias)
    views = {name: operands.per_channel(name, view, x, axes) for name, view in values.items()}
    views |= _tensors(x, residual, sum_out, out)
    split, roles, joined = _groups(x, axes, groups)
    grouped = {name: view.reshape(split) for name, view in views.items()}
    return _problem(roles, "STANDARD", eps, activation, {**grouped, "joined": joined})


def _groups(x: View, axes: Shape, groups: int) -> tuple[Shape, str, int]:
    """Split a channel axis into groups. Return the shape, the roles and `Normalize.joined`."""
    outer, *inner = axes
    roles = ["k"] + ["s"] * (len(x.shape) - 1)
    block_size = operands.count_channels(x, tuple(inner))  # 1 without channel blocks
    group_size = operands.count_channels(x, axes) // groups
    if group_size % max(block_size, 1) == 0:
        # A group is whole channel blocks, so the outer axis is split.
        axis = outer
        parts = groups, group_size // max(block_size, 1)
        joined = 1
        roles = ["c" if a in inner else role for a, role in enumerate(roles)]
    else:
        # Groups end within a block. It is cut into cells, and `joined` of those make a group.
        cell = gcd(block_size, group_size)
        axis = inner[0]
        parts = block_size // cell, cell
        joined = group_size // cell
        roles[outer] = "k"
    roles[axis] = "gc"
    return (*x.shape[:axis], *parts, *x.shape[axis + 1 :]), "".join(roles), joined


@operation()
def instance_norm(
    x: Input,
    *,
    weight: Weights | None = None,
    bias: Weights | None = None,
    eps: float = 1e-5,
    channel_axis: int | tuple[int, int] = 1,
    residual: Input | None = None,
    pre_bias: Values | None = None,
    sum_out: Output = None,
    activation: Activation = None,
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Normalize each channel of each sample: `group_norm` with one channel in a group.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.instance_norm([[[1, 3], [10, 30]]], weight=[1, 2]).round(3)
    array([[[-1.,  1.],
            [-2.,  2.]]], dtype=float32)
    """
    groups = max(
        operands.count_channels(x, operands.find_channels(x, channel_axis, batched=True)), 1
    )
    fused: dict[str, Any] = {
        "residual": residual,
        "pre_bias": pre_bias,
        "sum_out": sum_out,
        "out": out,
    }
    return group_norm(
        x, groups, weight, bias, eps, channel_axis=channel_axis, activation=activation, **fused
    )


@operation()
def layer_norm(
    x: Input,
    normalized_shape: int | Sequence[int],
    weight: Weights | None = None,
    bias: Weights | None = None,
    eps: float = 1e-5,
    *,
    residual: Input | None = None,
    pre_bias: Values | None = None,
    sum_out: Output = None,
    activation: Activation = None,
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Normalize over the trailing axes. The formula and other arguments are `group_norm`'s.

    Parameters
    ----------
    normalized_shape : int or tuple of int
        The lengths of the trailing axes.
    weight, bias, pre_bias : array_like or Array, optional
        Of `normalized_shape`, or of x's rank and broadcasting to it, such as (N, 1, D).

    Notes
    -----
    For x of shape (N, T, D), a weight of shape (N, D) is ambiguous and is refused. Parameters that
    vary along different axes, such as (N, 1, D) beside (1, T, D), are expanded first.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.layer_norm([[1, 3]], 2, bias=[10, 10]).round(3)
    array([[ 9., 11.]], dtype=float32)
    """
    roles, views = _trailing(
        "layer_norm", x, normalized_shape, weight=weight, bias=bias, pre_bias=pre_bias
    )
    return _problem(roles, "STANDARD", eps, activation, views | _tensors(x, residual, sum_out, out))


@operation()
def rms_norm(
    x: Input,
    normalized_shape: int | Sequence[int],
    weight: Weights | None = None,
    eps: float | None = None,
    *,
    residual: Input | None = None,
    pre_bias: Values | None = None,
    gate: Input | None = None,
    sum_out: Output = None,
    activation: Activation = None,
    gate_activation: Activation = "silu",
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Compute ``s / sqrt(mean(s**2) + eps) * weight`` over the trailing axes.

    The arguments are `layer_norm`'s. `eps=None` is float32's machine epsilon, for every dtype.

    Parameters
    ----------
    gate : array_like or Array, optional
        Broadcasts to x. The result is multiplied by ``gate_activation(gate)``, in the same pass.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.rms_norm([[1, 7]], 2).round(3)
    array([[0.2, 1.4]], dtype=float32)
    """
    roles, views = _trailing("rms_norm", x, normalized_shape, weight=weight, pre_bias=pre_bias)
    eps = _FLOAT32_EPSILON if eps is None else eps
    fields: dict[str, Any] = views | _tensors(x, residual, sum_out, out)
    opening = check.activation(gate_activation, "gate_activation")
    if gate:
        fields |= {"gate": operands.broadcast("gate", gate, x), "gate_activation": opening}
    return _problem(roles, "RMS", eps, activation, fields)


@operation()
def normalize(
    x: Input,
    p: float = 2,
    axis: int | Sequence[int] = 1,
    eps: float = 1e-12,
    *,
    activation: Activation = None,
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Compute ``x / max(norm(x, p), eps)`` along `axis`, for p of 1 or 2.

    `activation`, `out` and `device` are `group_norm`'s.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.normalize([[1, -3]], p=1).round(3)
    array([[ 0.25, -0.75]], dtype=float32)
    """
    if isinstance(p, bool) or p not in (1, 2):
        raise ValueError(f"p must be 1 or 2; got {p!r}")
    axes = check.axes("axis", axis, x.shape)
    if not axes:
        raise ValueError(f"axis must name at least one axis; got {axis!r}")
    return _problem(
        roles_of(axes, x), "L1" if p == 1 else "L2", eps, activation, {"x": x, "y": out}
    )


@operation("mean", "var")
def moments(
    x: Input,
    axes: int | Sequence[int] | None,
    *,
    keepdims: bool = False,
    device: DeviceLike = None,
) -> tuple[Result, Result]:
    """Return the mean and the population variance over `axes`, as arrays of x's kind.

    `axes` and `keepdims` mean what `axis` and `keepdims` do in `numpy.var`. The results are
    float32, but float64 for host data that is float64 or has integers of 32 bits or more.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.moments([[1, 3], [10, 30]], 1)
    (array([ 2., 20.]), array([  1., 100.]))
    """
    result, roles = result_and_roles(x, axes, keepdims)
    return Moments(x, result, result, roles), {}


def _problem(roles: str, norm: str, eps: Any, activation: Any, views: dict[str, Any]) -> Result:
    tiny, eps = operands.measured_eps(eps, norm)
    activation, scalars = operands.epilogue(activation, eps=eps)
    return Normalize(roles=roles, norm=norm, activation=activation, tiny_eps=tiny, **views), scalars


def _tensors(x: View, residual: View | None, total: View | None, out: View) -> dict[str, View]:
    residual = residual and operands.broadcast("residual", residual, x)
    return present(x=x, y=out, residual=residual, sum=total)


def _trailing(
    norm: str, x: View, normalized_shape: Any, **values: View | None
) -> tuple[str, dict[str, View]]:
    """Return the axes' roles, and the values broadcast to x."""
    if check.is_float_array(normalized_shape):
        raise ValueError(
            "normalized_shape must be the lengths of x's last axes; got an array of floats "
            f"(a weight? it comes third, as in {norm}(x, x.shape[-1], weight))"
        )
    normalized = check.integers("normalized_shape", normalized_shape)
    if not normalized or x.shape[-len(normalized) :] != normalized:
        raise ValueError(
            f"normalized_shape must be the last axes of x's shape {x.shape}; got {normalized}"
        )
    views = {
        n: operands.per_element(n, view, x, normalized) for n, view in present(**values).items()
    }
    return ("c" * len(normalized)).rjust(len(x.shape), "k"), views
