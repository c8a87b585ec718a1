"""ncnn on Vulkan. It has no timer, so a layer's time is the slope between a short and a long net.

It has no batch either, which is folded into the channels, and no channels-last layout. The
per-channel addition is left out, in its favour.
"""

import math
import tempfile
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
from worker import Times, serve, wall_microseconds

from vknorm._bench.workloads import LRN_SIZE, Workload

ACTIVATIONS = {"silu": "Swish", "relu": "ReLU", "gelu": "GELU"}


def load_net(w: Workload, depth: int, folder: Path) -> Any:
    channels = w.shape[-1] if w.trailing else w.shape[0] * w.shape[1]
    norm = {
        "group_norm": ("GroupNorm", f"0={w.shape[0] * w.groups} 1={channels} 2=0.00001 3=1"),
        "instance_norm": ("InstanceNorm", f"0={channels} 1=0.00001 2=1"),
        "layer_norm": ("LayerNorm", f"0={channels} 1=0.00001 2=1"),
        "rms_norm": ("RMSNorm", f"0={channels} 1=0.00001 2=1"),
        "batch_norm": ("BatchNorm", f"0={channels} 1=0.00001"),
        "lrn": ("LRN", f"0=0 1={LRN_SIZE} 2=0.0001 3=0.75 4=1.0"),
    }[w.op]
    layers = [norm, *([(ACTIVATIONS[w.activation], "")] if w.activation else [])] * depth
    lines = ["7767517", f"{len(layers) + 1} {len(layers) + 1}", "Input input 0 1 b0"]
    lines += [
        f"{kind} l{i} 1 1 b{i} b{i + 1} {options}" for i, (kind, options) in enumerate(layers)
    ]
    (folder / "net.param").write_text("\n".join(lines) + "\n")
    np.ones(4 * channels * depth, np.float32).tofile(folder / "net.bin")

    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = w.dtype == "float16"
    net.opt.use_fp16_arithmetic = False
    if net.load_param(str(folder / "net.param")) or net.load_model(str(folder / "net.bin")):
        raise SystemExit(f"ncnn could not load {w.name}")
    if not (net.opt.use_vulkan_compute and all(layer.support_vulkan for layer in net.layers()[1:])):
        raise SystemExit(f"ncnn would not run {w.name} on Vulkan")
    return net


def times(w: Workload) -> Times:
    if w.layout == "NHWC":
        return {}
    shape = (
        (math.prod(w.shape[:-1]), w.shape[-1])
        if w.trailing
        else (w.shape[0] * w.shape[1], *w.shape[2:])
    )
    x = np.random.default_rng(0).random(shape, np.float32)

    def net_microseconds(depth: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            net = load_net(w, depth, Path(folder))
        given = ncnn.Mat(x).clone()

        def run() -> None:
            with net.create_extractor() as extractor:
                extractor.input("b0", given)
                if extractor.extract(net.output_names()[0])[0]:
                    raise SystemExit(f"ncnn failed on {w.name}")

        return wall_microseconds(run, best=True, seconds=0.1)

    depth = 65 if w.nbytes > 20 << 20 else 257
    slope = (net_microseconds(depth) - net_microseconds(1)) / (depth - 1)
    return {"ncnn_version": ncnn.__version__, "ncnn": slope} if slope > 0 else {}


if __name__ == "__main__":
    serve(times)
