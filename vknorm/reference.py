"""Every vknorm operation in plain float64 NumPy: the oracle for tests, never a fallback.

Each function takes the arguments of its namesake in `vknorm` and returns float64. Inputs are
widened and never rounded, `device` is ignored, and `out` and `sum_out` are NumPy arrays.
The module imports nothing from the rest of the package, so the two cannot share a mistake.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = [
    "batch_norm",
    "coefficients",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "log_softmax",
    "moments",
    "normalize",
    "rms_norm",
    "scale_shift",
    "softmax",
]

_Floats = NDArray[np.float64]
_Out = NDArray[Any] | None
_Activation = str | tuple[Any, ...] | None
_Align = Callable[[ArrayLike], _Floats]


@np.errstate(all="ignore")
def group_norm(
    x: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    channel_axis: int | tuple[int, int] = 1,
    residual: ArrayLike | None = None,
    pre_bias: ArrayLike | None = None,
    sum_out: _Out = None,
    activation: _Activation = None,
    out: _Out = None,
    device: object = None,
) -> _Floats:
    """Standardize each sample over each of `num_groups` runs of adjacent channels.

    Examples
    --------
    >>> group_norm([[1, 3, 10, 30]], 2, eps=0)
    array([[-1.,  1., -1.,  1.]])
    """
    x = _floats(x)
    align = _per_channel(x.shape, channel_axis)
    s = _sum(x, residual, pre_bias, align)
    plain, channel, packed = _unpacked(s, channel_axis)
    y = packed(_standardize(*_grouped(plain, num_groups, channel), eps).reshape(plain.shape))
    return _finish(_affine(y, weight, bias, align), activation, out, s, sum_out)


@np.errstate(all="ignore")
def instance_norm(
    x: ArrayLike,
    *,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    channel_axis: int | tuple[int, int] = 1,
    residual: ArrayLike | None = None,
    pre_bias: ArrayLike | None = None,
    sum_out: _Out = None,
    activation: _Activation = None,
    out: _Out = None,
    device: object = None,
) -> _Floats:
    """Standardize each channel of each sample on its own.

    Examples
    --------
    >>> instance_norm([[[1, 3], [30, 10]]], eps=0).tolist()
    [[[-1.0, 1.0], [1.0, -1.0]]]
    """
    x = _floats(x)
    align = _per_channel(x.shape, channel_axis)
    s = _sum(x, residual, pre_bias, align)
    plain, channel, packed = _unpacked(s, channel_axis)
    y = packed(_standardize(plain, _spatial_axes(plain.ndim, channel), eps))
    return _finish(_affine(y, weight, bias, align), activation, out, s, sum_out)


@np.errstate(all="ignore")
def layer_norm(
    x: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    residual: ArrayLike | None = None,
    pre_bias: ArrayLike | None = None,
    sum_out: _Out = None,
    activation: _Activation = None,
    out: _Out = None,
    device: object = None,
) -> _Floats:
    """Standardize over the trailing axes, whose lengths are `normalized_shape`.

    Examples
    --------
    >>> layer_norm([[1, 3]], 2, weight=[2, 2], bias=[0, 5], eps=0)
    array([[-2.,  7.]])
    """
    x = _floats(x)
    axes, align = _trailing(x.shape, normalized_shape)
    s = _sum(x, residual, pre_bias, align)
    y = _standardize(s, axes, eps)
    return _finish(_affine(y, weight, bias, align), activation, out, s, sum_out)


@np.errstate(all="ignore")
def rms_norm(
    x: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    eps: float | None = None,
    *,
    residual: ArrayLike | None = None,
    pre_bias: ArrayLike | None = None,
    gate: ArrayLike | None = None,
    sum_out: _Out = None,
    activation: _Activation = None,
    gate_activation: _Activation = "silu",
    out: _Out = None,
    device: object = None,
) -> _Floats:
    """Divide by the root mean square of the trailing axes; `eps` defaults to float32's epsilon.

    Examples
    --------
    >>> rms_norm([[1, 1]], 2, eps=3)
    array([[0.5, 0.5]])
    """
    x = _floats(x)
    axes, align = _trailing(x.shape, normalized_shape)
    s = _sum(x, residual, pre_bias, align)
    y = s / np.sqrt(_mean(s * s, axes) + (2.0**-23 if eps is None else eps))
    y = _finish(_affine(y, weight, None, align), activation, None)
    if gate is not None:
        y = y * _finish(np.broadcast_to(_floats(gate), x.shape), gate_activation, None)
    return _finish(y, None, out, s, sum_out)


@np.errstate(all="ignore")
def softmax(
    x: ArrayLike,
    axis: int | Sequence[int] = -1,
    *,
    scale: float = 1.0,
    mask: ArrayLike | None = None,
    out: _Out = None,
    device: object = None,
) -> _Floats:
    """Return ``exp(s) / sum(exp(s))`` for ``s = x * scale + mask``; false in a mask is -inf.

    Examples
    --------
    >>> softmax([[3, 3, 9]], mask=[True, True, False])
    array([[0.5, 0.5, 0. ]])
    """
    e = np.exp(_below_top(x, axis, scale, mask))
    return _finish(e / e.sum(_ints(axis), keepdims=True), None, out)


@np.errstate(all="ignore")
def log_softmax(
    x: ArrayLike,
    axis: int | Sequence[int] = -1,
    *,
    scale: float = 1.0,
    mask: ArrayLike | None = None,
    out: _Out = None,
    device: object = None,
) -> _Floats:
    """Return the logarithm of `softmax`.

    Examples
    --------
    >>> log_softmax([[0, 1000]])
    array([[-1000.,     0.]])
    """
    d = _below_top(x, axis, scale, mask)
    return _finish(d - np.log(np.exp(d).sum(_ints(axis), keepdims=True)), None, out)


@np.errstate(all="ignore")
def batch_norm(
    x: ArrayLike,
    mean: ArrayLike,
    var: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    channel_axis: int | tuple[int, int] = 1,
    activation: _Activation = None,
    out: _Out = None,
    device: object = None,
) -> _Floats:
    """Standardize each channel with a given mean and variance, as in inference.

    Examples
    --------
    >>> batch_norm([[3, 7]], mean=[1, 1], var=[4, 9], eps=0)
    array([[1., 2.]])
    """
    x = _floats(x)
    align = _per_channel(x.shape, channel_axis)
    y = (x - align(mean)) / np.sqrt(align(var) + eps)
    return _finish(_affine(y, weight, bias, align), activation, out)


@np.errstate(all="ignore")
def local_response_norm(
    x: ArrayLike,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    channel_axis: int | tuple[int, int] = 1,
    window: str = "torch",
    within_channel: bool = False,
    activation: _Activation = None,
    out: _Out = None,
    device: object = None,
) -> _Floats:
    """Divide by ``(k + alpha * m) ** beta``, where m is the mean square of a zero-padded window.

    The window is `size` channels, or with `within_channel` a `size` by `size` square of pixels.
    An even one reaches further back for ``window="torch"``, and further ahead for ``"onnx"``.

    Examples
    --------
    >>> x = np.array([[1, 2, 3, 4]])
    >>> x / local_response_norm(x, 2, alpha=2, beta=1)
    array([[ 2.,  6., 14., 26.]])
    """
    x = _floats(x)
    if size < 1 or window.lower() not in ("torch", "onnx"):
        raise ValueError(f"need size >= 1 and window 'torch' or 'onnx', got {size}, {window!r}")
    m, channel, packed = _unpacked(x * x, channel_axis)
    if within_channel and (m.ndim != 4 or channel not in (1, 3)):
        raise ValueError("within_channel needs x of rank 4 and a channel_axis of 1 or -1")
    back = size // 2 if window.lower() == "torch" else (size - 1) // 2
    for axis in _spatial_axes(4, channel) if within_channel else (channel,):
        m = _window_sum(m, axis, back, size - 1 - back) / size
    return _finish(x / (k + alpha * packed(m)) ** beta, activation, out)


@np.errstate(all="ignore")
def normalize(
    x: ArrayLike,
    p: float = 2,
    axis: int | Sequence[int] = 1,
    eps: float = 1e-12,
    *,
    activation: _Activation = None,
    out: _Out = None,
    device: object = None,
) -> _Floats:
    """Divide by the 1-norm or 2-norm along `axis`, or by `eps` where that is larger.

    Examples
    --------
    >>> normalize([[3, 4]])
    array([[0.6, 0.8]])
    """
    x = _floats(x)
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, got {p}")
    norm = (np.abs(x) ** p).sum(_ints(axis), keepdims=True) ** (1 / p)
    return _finish(x / np.maximum(norm, eps), activation, out)


@np.errstate(all="ignore")
def scale_shift(
    x: ArrayLike,
    scale: ArrayLike,
    shift: ArrayLike | None = None,
    *,
    channel_axis: int | tuple[int, int] = 1,
    activation: _Activation = None,
    out: _Out = None,
    device: object = None,
) -> _Floats:
    """Return ``x * scale + shift``, with one scale and shift for each channel.

    Examples
    --------
    >>> scale_shift([[1, 2]], [3, -3], [1, 1], activation="relu")
    array([[4., 0.]])
    """
    x = _floats(x)
    return _finish(_affine(x, scale, shift, _per_channel(x.shape, channel_axis)), activation, out)


@np.errstate(all="ignore")
def moments(
    x: ArrayLike, axes: int | Sequence[int] | None, *, keepdims: bool = False, device: object = None
) -> tuple[_Floats, _Floats]:
    """Return the mean and the population variance over `axes`.

    Examples
    --------
    >>> moments([[1, 5], [2, 2]], -1)
    (array([3., 2.]), array([4., 0.]))
    """
    x = _floats(x)
    axes = _ints(range(x.ndim) if axes is None else axes)
    mean = _mean(x, axes)
    var = _mean((x - mean) ** 2, axes)
    return (mean, var) if keepdims else (mean.squeeze(axes), var.squeeze(axes))


@np.errstate(all="ignore")
def coefficients(
    mean: ArrayLike,
    var: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    device: object = None,
) -> tuple[_Floats, _Floats]:
    """Fold each group's mean and variance, and each channel's weight and bias, into two terms.

    Examples
    --------
    >>> coefficients([6], [4], weight=[1, 2], eps=0)
    (array([0.5, 1. ]), array([-3., -6.]))
    """
    mean, var = np.broadcast_arrays(_floats(mean), _floats(var))
    w = _floats(1 if weight is None else weight)
    b = _floats(0 if bias is None else bias)
    groups = (mean.shape or (1,))[-1]
    channels = (w.shape or b.shape or (groups,))[-1]
    if channels != groups:
        if groups == 0 or channels % groups:
            raise ValueError(f"mean has {groups} groups, which do not divide {channels} channels")
        mean, var = (np.repeat(a, channels // groups, axis=-1) for a in (mean, var))
    scale = w / np.sqrt(var + eps)
    shift = b - mean * scale
    return np.broadcast_to(scale, shift.shape).copy(), np.asarray(shift)


# Shapes


def _floats(a: ArrayLike) -> _Floats:
    """Return a float64 copy, which no later write to `out` or `sum_out` can change."""
    return np.asarray(a).astype(np.float64, casting="same_kind")


def _ints(value: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(np.atleast_1d(value).tolist())


def _axis(ndim: int, channel_axis: int) -> int:
    if not -ndim <= channel_axis < ndim:
        raise ValueError(f"channel_axis {channel_axis} is out of range for rank {ndim}")
    return channel_axis % ndim


def _unpacked(
    a: _Floats, channel_axis: int | tuple[int, int]
) -> tuple[_Floats, int, Callable[[_Floats], _Floats]]:
    """Return `a` with its channels on one axis, that axis, and the way back."""
    if not isinstance(channel_axis, tuple):
        return a, _axis(a.ndim, channel_axis), lambda b: b
    outer, inner = (_axis(a.ndim, axis) for axis in channel_axis)
    at = min(outer, inner)
    split = np.moveaxis(a, (outer, inner), (at, at + 1))
    shape = (*split.shape[:at], a.shape[outer] * a.shape[inner], *split.shape[at + 2 :])

    def packed(b: _Floats) -> _Floats:
        return np.moveaxis(b.reshape(split.shape), (at, at + 1), (outer, inner))

    return split.reshape(shape), at, packed


def _spatial_axes(ndim: int, channel_axis: int) -> tuple[int, ...]:
    channel = _axis(ndim, channel_axis)
    if channel == 0:
        raise ValueError("channel_axis cannot be 0, which is the batch")
    return tuple(axis for axis in range(1, ndim) if axis != channel)


def _grouped(s: _Floats, num_groups: int, channel_axis: int) -> tuple[_Floats, tuple[int, ...]]:
    """Split the channel axis into (group, channel in it); also return the axes of one group."""
    axis = _axis(s.ndim, channel_axis)
    channels = s.shape[axis]
    if num_groups < 1 or channels % num_groups:
        raise ValueError(f"num_groups must divide the {channels} channels, got {num_groups}")
    shape = (*s.shape[:axis], num_groups, channels // num_groups, *s.shape[axis + 1 :])
    return s.reshape(shape), _spatial_axes(len(shape), axis)


def _per_channel(shape: tuple[int, ...], channel_axis: int | tuple[int, int]) -> _Align:
    """Return the function that broadcasts per-channel values to `shape`."""
    axes = [_axis(len(shape), axis) for axis in _ints(channel_axis)]
    lengths = [shape[axis] for axis in axes]

    def align(values: ArrayLike) -> _Floats:
        a = _floats(values)
        if a.ndim in (1, 2):
            if a.shape[-1] != math.prod(lengths) or (a.ndim == 2 and 0 in axes):
                raise ValueError(f"values of shape {a.shape} do not fit axis {axes[0]} of {shape}")
            own_axes = axes if a.ndim == 1 else [0, *axes]
            a = a.reshape(*a.shape[:-1], *lengths, *[1] * (len(shape) - len(own_axes)))
            a = np.moveaxis(a, range(len(own_axes)), own_axes)
        return np.broadcast_to(a, shape)

    return align


def _trailing(
    shape: tuple[int, ...], normalized_shape: int | Sequence[int]
) -> tuple[tuple[int, ...], _Align]:
    """Return the normalized axes, and the function that broadcasts their values to `shape`."""
    tail = _ints(normalized_shape)
    if not tail or shape[-len(tail) :] != tail:
        raise ValueError(f"normalized_shape {tail} is not the end of x's shape {shape}")

    def align(values: ArrayLike) -> _Floats:
        a = _floats(values)
        if a.shape != tail and a.ndim not in (0, len(shape)):
            raise ValueError(f"values need shape {tail} or rank {len(shape)}, got {a.shape}")
        return np.broadcast_to(a, shape)

    return tuple(range(-len(tail), 0)), align


# Arithmetic


def _sum(
    x: _Floats, residual: ArrayLike | None, pre_bias: ArrayLike | None, align: _Align
) -> _Floats:
    if residual is not None:
        x = x + np.broadcast_to(_floats(residual), x.shape)
    return x if pre_bias is None else x + align(pre_bias)


def _below_top(
    x: ArrayLike, axis: int | Sequence[int], scale: float, mask: ArrayLike | None
) -> _Floats:
    """Return softmax's scores less the largest of their row."""
    s = _floats(x) * scale
    if mask is not None:
        given = np.broadcast_to(mask, s.shape)
        if given.dtype.kind in "iu":
            raise TypeError(f"mask must be boolean or floating-point, got {given.dtype}")
        s = np.where(given, s, -np.inf) if given.dtype == bool else s + _floats(given)
    return np.asarray(s - s.max(_ints(axis), keepdims=True, initial=-np.inf))


def _mean(a: _Floats, axes: tuple[int, ...]) -> _Floats:
    """Return what ``np.mean`` does with ``keepdims``, without its warning about empty input."""
    return np.asarray(a.sum(axes, keepdims=True) / math.prod(a.shape[axis] for axis in axes))


def _standardize(s: _Floats, axes: tuple[int, ...], eps: float) -> _Floats:
    deviation = s - _mean(s, axes)
    return deviation / np.sqrt(_mean(deviation**2, axes) + eps)


def _window_sum(a: _Floats, axis: int, back: int, ahead: int) -> _Floats:
    """Sum each window afresh: a running sum would carry one NaN into all that follow."""
    a = a.swapaxes(0, axis)
    total = np.empty_like(a)
    for i in range(len(a)):
        total[i] = a[max(i - back, 0) : i + ahead + 1].sum(0)
    return total.swapaxes(0, axis)


def _affine(y: _Floats, weight: ArrayLike | None, bias: ArrayLike | None, align: _Align) -> _Floats:
    if weight is not None:
        y = y * align(weight)
    return y if bias is None else y + align(bias)


def _finish(
    y: _Floats, activation: _Activation, out: _Out, s: _Floats | None = None, sum_out: _Out = None
) -> _Floats:
    y = y if activation is None else _activate(y, activation)
    for name, target in (("sum_out", sum_out), ("out", out)):
        if target is not None and target.shape != y.shape:
            raise ValueError(f"{name} must have shape {y.shape}, got {target.shape}")
    if sum_out is not None:
        sum_out[...] = s
    if out is None:
        return y
    out[...] = y
    return out


# Activations


def _activate(y: _Floats, activation: str | tuple[Any, ...]) -> _Floats:
    name, *values = (activation,) if isinstance(activation, str) else activation
    match name.lower(), values:
        case "relu", []:
            return np.maximum(y, 0)
        case "silu" | "swish", []:
            return _gated(y, _sigmoid(y))
        case "gelu", []:
            return _gated(y, _erfc(-y / math.sqrt(2)) / 2)
        case "gelu_tanh", []:
            return _gated(y, (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y))) / 2)
        case "sigmoid", []:
            return _sigmoid(y)
        case "tanh", []:
            return np.tanh(y)
        case "hardswish", []:
            return _gated(y, np.clip(y + 3, 0, 6) / 6)
        case "leaky_relu", [slope]:
            return _gated(y, np.where(y < 0, slope, 1.0))
        case "clip", [low, high]:
            return np.clip(y, float(low), float(high))
    raise ValueError(f"unknown activation {activation!r}")


def _gated(y: _Floats, gate: _Floats) -> _Floats:
    """Return ``y * gate``, with the limit 0 where a closed gate meets minus infinity."""
    return np.where(gate == 0, 0.0, y * gate)


def _sigmoid(y: _Floats) -> _Floats:
    return np.asarray(1 / (1 + np.exp(-y)))


def _erfc(a: _Floats) -> _Floats:
    # NumPy has no erfc. A memoryview hands Python floats to math's without building a list.
    return np.fromiter(map(math.erfc, a.ravel().data), np.float64, a.size).reshape(a.shape)
