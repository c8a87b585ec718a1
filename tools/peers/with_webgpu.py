"""ONNX Runtime's WebGPU provider. It has no timer, so a layer's time is the slope between a short
and a long chain, whose input stays in the cache.

Group norm is written as PyTorch exports it. The provider has no channels-last norm.
"""

from typing import Any

import numpy as np
import webgpu
from worker import Times, serve, wall_microseconds

from vknorm._bench.workloads import LRN_SIZE, Workload

DEPTH = 32


def normalized(graph: webgpu.Graph, w: Workload, x: str) -> str:
    channels = w.shape[-1 if w.trailing else 1]
    weight, bias = (np.full(channels, value, w.dtype) for value in (1.01, 0.1))
    if w.op == "lrn":
        return graph.op("LRN", x, size=LRN_SIZE)
    if w.op == "layer_norm":
        return graph.op("LayerNormalization", x, weight, bias)
    if w.op == "rms_norm":
        return graph.op("RMSNormalization", x, weight)
    if w.op == "batch_norm":
        return graph.op("BatchNormalization", x, weight, bias, bias, weight)
    if w.groups in (0, channels):
        return graph.op("InstanceNormalization", x, weight, bias)
    scale, shift = (values.reshape(-1, 1, 1) for values in (weight, bias))
    x = graph.op("Add", x, shift) if w.channel_add else x
    x = graph.op("Reshape", x, [w.shape[0], w.groups, -1])
    x = graph.op("InstanceNormalization", x, *(f(w.groups, w.dtype) for f in (np.ones, np.zeros)))
    return graph.op("Add", graph.op("Mul", graph.op("Reshape", x, w.shape), scale), shift)


def chain(w: Workload, depth: int) -> tuple[bytes, dict[str, Any]]:
    """One line of values is spread over the tensor on the device, and one comes back."""
    graph, line = webgpu.Graph(), (*[1] * (len(w.shape) - 1), w.shape[-1])
    feeds = {"x": np.random.default_rng(0).standard_normal(line).astype(w.dtype)}
    x = graph.op("Expand", "x", w.shape)
    for _ in range(depth):
        x = normalized(graph, w, x)
        if w.activation == "silu":
            x = graph.op("com.microsoft.QuickGelu", x, alpha=1.0)
        elif w.activation:
            x = graph.op(w.activation.title(), x)
    return graph.model(feeds, graph.op("Slice", x, [0] * len(line), line), w.dtype, line), feeds


def times(w: Workload) -> Times:
    if w.layout == "NHWC":
        return {}
    long, short = (
        {
            form: wall_microseconds(run, best=True, seconds=0.1, warm_up=0.15 * (depth > 1))
            for form, run in webgpu.runners(*chain(w, depth))
        }
        for depth in (DEPTH + 1, 1)
    )
    slopes = [(long[form] - short[form]) / DEPTH for form in long.keys() & short.keys()]
    slopes = [slope for slope in slopes if slope > 0]
    return {"webgpu_version": webgpu.VERSION, "webgpu": min(slopes)} if slopes else {}


if __name__ == "__main__":
    serve(times)
