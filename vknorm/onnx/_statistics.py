"""Arithmetic on a value for each group, built from the operations so that it runs on the device.

Arrays here have one axis, and results are float32.
"""

import numpy as np
from numpy.typing import NDArray

import vknorm
from vknorm import Array

# The least normal float32: devices may flush what is smaller to zero.
TINY = float(np.finfo(np.float32).tiny)


def multiply_add(a: Array, b: Array | float, c: Array | float | None = None) -> Array:
    """``a * b + c``."""

    def spread(value: Array | float | None) -> Array | NDArray[np.float32] | None:
        return np.full(a.shape, value, np.float32) if isinstance(value, float) else value

    result = vknorm.empty(a.shape, device=a.device)
    vknorm.scale_shift(a[None], spread(b), spread(c), out=result[None])
    return result


def over_root(a: Array | None, b: Array, eps: float = 0.0) -> Array:
    """``a / sqrt(b + eps)``, where None is 1."""
    result: Array = vknorm.coefficients(b, b, a, eps=eps)[0]
    return result


def row_statistics(x: Array, rank: int, eps: float, centred: bool = True) -> tuple[Array, Array]:
    """The mean and the inverse deviation over the last `rank` axes, which keep a length of 1.

    For RMS norm, which is not `centred`, they are 0 and the inverse root mean square.
    """
    mean, var = vknorm.moments(x, tuple(range(-rank, 0)), keepdims=True)
    shape, mean, var = mean.shape, mean.reshape(mean.size), var.reshape(var.size)
    if not centred:
        var = multiply_add(mean, mean, var)
        mean = vknorm.asarray(np.zeros(mean.shape, np.float32), device=x.device)
    return mean.reshape(shape), over_root(None, var, eps).reshape(shape)
