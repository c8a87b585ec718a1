"""GroupNorm + SiLU on a Stable Diffusion tensor: the device, the error, and the time."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import vknorm
from vknorm import reference
from vknorm.testing import assert_accurate

SHAPE = (2, 320, 64, 64)
GROUPS = 32
WARM_UP_SECONDS = 0.25  # an idle GPU lowers its clock, and needs this long to raise it
TIMED_CALLS = 15

Floats = NDArray[np.float32]


def numpy_group_norm_silu(x: Floats, weight: Floats, bias: Floats) -> Floats:
    """Compute the same in float32 NumPy, in place where that saves a copy."""
    groups = x.reshape(len(x), GROUPS, -1)
    y: Floats = groups - groups.mean(-1, keepdims=True)
    y /= np.sqrt(np.square(y).mean(-1, keepdims=True) + 1e-5)
    y = y.reshape(x.shape)
    y *= weight[:, None, None]
    y += bias[:, None, None]
    y /= 1 + np.exp(-y)
    return y


def milliseconds(call: Callable[[], object]) -> float:
    """Return the median time of a call, once it is warm."""
    warm = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < warm:
        call()
    seconds = []
    for _ in range(TIMED_CALLS):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds)


def main() -> None:
    """Run the operation, check it, and time it."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(SHAPE, dtype=np.float32)
    weight = rng.uniform(0.5, 1.5, SHAPE[1]).astype(np.float32)
    bias = rng.uniform(-0.5, 0.5, SHAPE[1]).astype(np.float32)

    device = vknorm.default_device()
    print(f"device     {device.info.name} ({device.info.kind})")
    print(f"operation  group_norm + SiLU, float32 {SHAPE}, {GROUPS} groups")

    y = vknorm.group_norm(x, GROUPS, weight, bias, activation="silu")
    exact = reference.group_norm(x, GROUPS, weight, bias, activation="silu")
    assert_accurate(y, "group_norm", x, GROUPS, weight, bias, activation="silu")
    print(f"error      {np.abs(y - exact).max():.1e} at most, against the float64 reference")

    x_on_device, weight_on_device, bias_on_device = map(vknorm.asarray, (x, weight, bias))

    def on_device() -> None:
        vknorm.group_norm(x_on_device, GROUPS, weight_on_device, bias_on_device, activation="silu")
        device.synchronize()

    calls: dict[str, Callable[[], object]] = {
        "vknorm, NumPy in and out": lambda: vknorm.group_norm(
            x, GROUPS, weight, bias, activation="silu"
        ),
        "vknorm, data on the device": on_device,
        "NumPy in float32": lambda: numpy_group_norm_silu(x, weight, bias),
    }
    for label, call in calls.items():
        print(f"time       {milliseconds(call):.3g} ms: {label}")
    if device.info.kind == "cpu":
        print("note       a software driver is for tests, not for speed: NumPy may beat it")


if __name__ == "__main__":
    main()
