"""Time a group norm with SiLU from NumPy to NumPy on each device, beside the same in NumPy."""

import runpy
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import vknorm

QUICKSTART = Path(__file__).parents[1] / "examples" / "quickstart.py"


def main() -> None:
    random = np.random.default_rng(0)
    x, weight, bias = (random.standard_normal(n, np.float32) for n in ((2, 320, 64, 64), 320, 320))

    def formula() -> object:
        groups = x.reshape(2, 32, -1)
        mean, var = groups.mean(-1, keepdims=True), groups.var(-1, keepdims=True)
        y = ((groups - mean) / np.sqrt(var + 1e-5)).reshape(x.shape)
        y = y * weight[:, None, None] + bias[:, None, None]
        return y / (1 + np.exp(-y))

    in_place = runpy.run_path(str(QUICKSTART))["numpy_group_norm_silu"]
    calls: dict[str, Callable[[], object]] = {
        "NumPy, the formula": formula,
        "NumPy, in place": partial(in_place, x, weight, bias),
    }
    for info in vknorm.devices():
        calls[info.name] = partial(
            vknorm.group_norm, x, 32, weight, bias, activation="silu", device=info.index
        )
    # Taking turns spreads the machine's moods evenly.
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(101):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    for name, taken in times.items():
        print(f"{statistics.median(taken) * 1e3:6.1f} ms  {name}")


if __name__ == "__main__":
    main()
