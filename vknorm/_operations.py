"""The public operations. `_describe` checks their arguments."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, NDArray

from vknorm import _describe
from vknorm._array import Array
from vknorm._call import call
from vknorm._device import DeviceLike

Input: TypeAlias = ArrayLike | Array
Output: TypeAlias = NDArray[Any] | Array
Activation: TypeAlias = str | tuple[str, float] | tuple[str, float, float] | None
# A NumPy array or an Array, as `out` is, or else as x is. A union would burden every caller.
Result: TypeAlias = Any


def group_norm(
    x: Input,
    num_groups: int,
    weight: Input | None = None,
    bias: Input | None = None,
    eps: float = 1e-5,
    *,
    channel_axis: int = 1,
    residual: Input | None = None,
    pre_bias: Input | None = None,
    sum_out: Output | None = None,
    activation: Activation = None,
    out: Output | None = None,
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
    eps : float
        Added to the population variance.
    channel_axis : int
        1 for NCHW, -1 for NHWC.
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

    Examples
    --------
    >>> import vknorm
    >>> vknorm.group_norm([[1, 3, 10, 30]], 2).round(3)
    array([[-1.,  1., -1.,  1.]], dtype=float32)
    """
    arrays = x, weight, bias, residual, pre_bias, sum_out, out
    return call(_describe.group_norm, arrays, (num_groups, eps, channel_axis, activation), device)


def instance_norm(
    x: Input,
    *,
    weight: Input | None = None,
    bias: Input | None = None,
    eps: float = 1e-5,
    channel_axis: int = 1,
    residual: Input | None = None,
    pre_bias: Input | None = None,
    sum_out: Output | None = None,
    activation: Activation = None,
    out: Output | None = None,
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
    arrays = x, weight, bias, residual, pre_bias, sum_out, out
    return call(_describe.instance_norm, arrays, (eps, channel_axis, activation), device)


def layer_norm(
    x: Input,
    normalized_shape: int | Sequence[int],
    weight: Input | None = None,
    bias: Input | None = None,
    eps: float = 1e-5,
    *,
    residual: Input | None = None,
    pre_bias: Input | None = None,
    sum_out: Output | None = None,
    activation: Activation = None,
    out: Output | None = None,
    device: DeviceLike = None,
) -> Result:
    """Normalize over the trailing axes. The formula and other arguments are `group_norm`'s.

    Parameters
    ----------
    normalized_shape : int or tuple of int
        The lengths of the trailing axes.
    weight, bias, pre_bias : array_like or Array, optional
        Of `normalized_shape`, or of x's rank and broadcasting to it, such as (N, 1, D).

    Examples
    --------
    >>> import vknorm
    >>> vknorm.layer_norm([[1, 3]], 2, bias=[10, 10]).round(3)
    array([[ 9., 11.]], dtype=float32)
    """
    arrays = x, weight, bias, residual, pre_bias, sum_out, out
    return call(_describe.layer_norm, arrays, (normalized_shape, eps, activation), device)


def rms_norm(
    x: Input,
    normalized_shape: int | Sequence[int],
    weight: Input | None = None,
    eps: float | None = None,
    *,
    residual: Input | None = None,
    pre_bias: Input | None = None,
    sum_out: Output | None = None,
    activation: Activation = None,
    out: Output | None = None,
    device: DeviceLike = None,
) -> Result:
    """Compute ``s / sqrt(mean(s**2) + eps) * weight`` over the trailing axes.

    The arguments are `layer_norm`'s. `eps=None` is float32's machine epsilon, for every dtype.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.rms_norm([[1, 7]], 2).round(3)
    array([[0.2, 1.4]], dtype=float32)
    """
    arrays = x, weight, residual, pre_bias, sum_out, out
    return call(_describe.rms_norm, arrays, (normalized_shape, eps, activation), device)


def batch_norm(
    x: Input,
    mean: Input,
    var: Input,
    weight: Input | None = None,
    bias: Input | None = None,
    *,
    eps: float = 1e-5,
    channel_axis: int = 1,
    activation: Activation = None,
    out: Output | None = None,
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
    arrays = x, mean, var, weight, bias, out
    return call(_describe.batch_norm, arrays, (eps, channel_axis, activation), device)


def local_response_norm(
    x: Input,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    channel_axis: int = 1,
    window: str = "torch",
    within_channel: bool = False,
    activation: Activation = None,
    out: Output | None = None,
    device: DeviceLike = None,
) -> Result:
    """Compute ``x / (k + alpha / size * sum(x**2)) ** beta`` over a window of channels.

    Neighbours out of range count as 0. `activation`, `out` and `device` are `group_norm`'s.

    Parameters
    ----------
    size : int
        The length of the window.
    channel_axis : int
        Any axis.
    window : {"torch", "onnx"}
        For an even size, whether the extra neighbour comes before the centre or after it.
    within_channel : bool
        Sum a size x size square of NCHW or NHWC data instead, and divide alpha by size**2.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.local_response_norm([[1, 2]], 2, alpha=2, beta=1).round(3)
    array([[0.5  , 0.333]], dtype=float32)
    """
    options = size, alpha, beta, k, channel_axis, window, within_channel, activation
    return call(_describe.local_response_norm, (x, out), options, device)


def normalize(
    x: Input,
    p: float = 2,
    axis: int | Sequence[int] = 1,
    eps: float = 1e-12,
    *,
    activation: Activation = None,
    out: Output | None = None,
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
    return call(_describe.normalize, (x, out), (p, axis, eps, activation), device)


def scale_shift(
    x: Input,
    scale: Input,
    shift: Input | None = None,
    *,
    channel_axis: int = 1,
    activation: Activation = None,
    out: Output | None = None,
    device: DeviceLike = None,
) -> Result:
    """Compute ``x * scale + shift`` with per-channel values, shaped like `group_norm`'s weight.

    `channel_axis` may be any axis.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.scale_shift([[1, 2]], [10, -10], [1, 1], activation="relu")
    array([[11.,  0.]], dtype=float32)
    """
    return call(_describe.scale_shift, (x, scale, shift, out), (channel_axis, activation), device)


def moments(
    x: Input, axes: int | Sequence[int] | None, *, keepdims: bool = False, device: DeviceLike = None
) -> tuple[Result, Result]:
    """Return the mean and the population variance over `axes`, as float32 arrays of x's kind.

    `axes` and `keepdims` mean what `axis` and `keepdims` do in `numpy.var`.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.moments([[1, 3], [10, 30]], 1)
    (array([ 2., 20.], dtype=float32), array([  1., 100.], dtype=float32))
    """
    pair: tuple[Result, Result] = call(_describe.moments, (x,), (axes, keepdims), device)
    return pair


def coefficients(
    mean: Input,
    var: Input,
    weight: Input | None = None,
    bias: Input | None = None,
    eps: float = 1e-5,
    *,
    device: DeviceLike = None,
) -> tuple[Result, Result]:
    """Return ``scale = weight / sqrt(var + eps)`` and ``shift = bias - mean * scale``.

    Parameters
    ----------
    mean, var : array_like or Array
        Shape (G,) or (N, G). Each group's value serves its C / G channels.
    weight, bias : array_like or Array, optional
        Shape (C,) or (N, C), where G divides C. Without either, C is G.

    Returns
    -------
    scale, shift : ndarray or Array
        float32 of shape (C,) or (N, C) and of `mean`'s kind, for `scale_shift`.

    Examples
    --------
    >>> import vknorm
    >>> scale, shift = vknorm.coefficients([10], [4], weight=[1, 2])
    >>> scale.round(3), shift.round(3)
    (array([0.5, 1. ], dtype=float32), array([ -5., -10.], dtype=float32))
    """
    arrays = mean, var, weight, bias
    pair: tuple[Result, Result] = call(_describe.coefficients, arrays, (eps,), device)
    return pair
