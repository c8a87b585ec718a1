"""The same formulas in float32 NumPy, on the host. NumPy has no erf, so GELU is the tanh form."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from worker import Times, serve

from vknorm._bench.workloads import LRN_SIZE, Arguments, Workload


def normalized(w: Workload, a: Arguments) -> NDArray[Any]:
    x: NDArray[Any] = a["x"].astype(np.float32, copy=False)
    if w.op == "lrn":
        squares = np.pad(x * x, [(0, 0), (LRN_SIZE // 2,) * 2, (0, 0), (0, 0)])
        sums = sum(squares[:, i : i + x.shape[1]] for i in range(LRN_SIZE))
        return np.asarray(x / (1 + 1e-4 / LRN_SIZE * sums) ** 0.75)

    def value(name: str) -> NDArray[Any]:
        values: NDArray[Any] = a[name].astype(np.float32)
        return values if w.trailing else values.reshape(values.shape + (1,) * (x.ndim - 2))

    if w.op == "batch_norm":
        y = (x - value("mean")) / np.sqrt(value("var") + 1e-5)
    else:
        y = x + value("pre_bias") if w.channel_add else x
        y = y if w.trailing else y.reshape(len(x), w.groups or x.shape[1], -1)
        y = y if w.op == "rms_norm" else y - y.mean(-1, keepdims=True)
        y = (y / np.sqrt(np.square(y).mean(-1, keepdims=True) + 1e-5)).reshape(x.shape)
    y *= value("weight")
    if "bias" in a:
        y += value("bias")
    return np.asarray(y)


def compute(w: Workload, arguments: Arguments) -> NDArray[Any]:
    y = normalized(w, arguments)
    if w.activation == "relu":
        np.maximum(y, 0, out=y)
    elif w.activation == "silu":
        y /= 1 + np.exp(-y)
    elif w.activation == "gelu":
        y *= 0.5 + 0.5 * np.tanh(y * (0.7978846 + 0.0356774 * y * y))
    return y.astype(w.dtype, copy=False)


def times(w: Workload) -> Times:
    arguments, taken = w.arguments(), []
    for _ in range(1 if w.nbytes > 20 << 20 else 3):
        start = time.perf_counter()
        compute(w, arguments)
        taken.append(time.perf_counter() - start)
    return {"numpy": min(taken) * 1e6}


if __name__ == "__main__":
    serve(times)
