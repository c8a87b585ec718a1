"""Time examples/embed beside ONNX Runtime's WebGPU provider and PyTorch on the CPU.

The weights are random, in all-MiniLM-L6-v2's shapes. Each time is the median wall time from token
ids to embeddings in NumPy, and each peer's result must be ours. ONNX Runtime gets the best of its
plain and its fused attention, with and without graph capture.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

import vknorm

sys.path += [str(Path(__file__).parent / "peers"), str(Path(__file__).parents[1] / "examples")]
webgpu, worker, example = map(importlib.import_module, ("webgpu", "worker", "embed.embed"))

WIDTH, WIDE, HEADS, LAYERS, WORDS, EPS = 384, 1536, 12, 6, 30522, 1e-12
CONFIG = {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "layer_norm_eps": EPS}
PARTS = "query", "key", "value"
Arrays = dict[str, NDArray[Any]]


def random_weights() -> Arrays:
    random, tables = np.random.default_rng(0), {"word": WORDS, "position": 512, "token_type": 2}
    shapes = {f"embeddings.{kind}_embeddings.weight": (n, WIDTH) for kind, n in tables.items()}
    layers: dict[str, tuple[int, ...]] = {"embeddings.LayerNorm": (WIDTH,)}
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        layers |= {f"{layer}.attention.self.{part}": (WIDTH, WIDTH) for part in PARTS}
        layers[f"{layer}.intermediate.dense"] = WIDE, WIDTH
        for name, inputs in (f"{layer}.attention.output", WIDTH), (f"{layer}.output", WIDE):
            layers |= {f"{name}.dense": (WIDTH, inputs), f"{name}.LayerNorm": (WIDTH,)}
    every = {**shapes, **{f"{name}.weight": shape for name, shape in layers.items()}}
    every |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    return {
        name: 0.05 * random.standard_normal(shape, np.float32) + ("LayerNorm.w" in name)
        for name, shape in every.items()
    }


def layers(h: Any, dense: Any, norm: Any, attend: Any, gelu: Any) -> Any:
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        attended = attend(*(dense(f"{layer}.attention.self.{part}", h) for part in PARTS))
        name = f"{layer}.attention.output"
        h = norm(name, dense(f"{name}.dense", attended), h)
        wide = gelu(dense(f"{layer}.intermediate.dense", h))
        h = norm(f"{layer}.output", dense(f"{layer}.output.dense", wide), h)
    return h


@torch.inference_mode()
def with_torch(weights: Arrays, ids: NDArray[Any], mask: NDArray[Any]) -> Any:
    w, keep = {name: torch.from_numpy(a) for name, a in weights.items()}, torch.from_numpy(mask)

    def dense(name: str, x: Any) -> Any:
        return F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(name: str, x: Any, residual: Any) -> Any:
        pair = w[f"{name}.LayerNorm.weight"], w[f"{name}.LayerNorm.bias"]
        return F.layer_norm(x + residual, (WIDTH,), *pair, EPS)

    def attend(*parts: Any) -> Any:
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        y = F.scaled_dot_product_attention(q, k, v, keep[:, None, None])
        return y.transpose(1, 2).flatten(2)

    words = F.embedding(torch.from_numpy(ids), w["embeddings.word_embeddings.weight"])
    h = norm("embeddings", words, torch.from_numpy(places(weights, ids.shape[1])))
    h = layers(h, dense, norm, attend, F.gelu)
    return F.normalize((h * keep[..., None]).sum(1)).numpy()


def places(weights: Arrays, tokens: int) -> NDArray[Any]:
    positions, types = (
        weights[f"embeddings.{k}_embeddings.weight"] for k in ("position", "token_type")
    )
    return np.asarray(positions[:tokens] + types[0])


def onnx_model(weights: Arrays, feeds: Arrays, fused: bool) -> Any:
    g, (batch, tokens) = webgpu.Graph(), feeds["ids"].shape
    hidden = g.op("Mul", g.op("Sub", "mask", np.float32(1)), np.float32(1e9))
    hidden = g.op("Reshape", hidden, [batch, 1, 1, tokens])
    square = g.op("Expand", hidden, [batch, 1, tokens, tokens]) if fused else None

    def dense(name: str, x: str) -> Any:
        return g.op("Add", g.op("MatMul", x, weights[f"{name}.weight"].T), weights[f"{name}.bias"])

    def norm(name: str, x: str, residual: Any) -> Any:
        pair = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return g.op("LayerNormalization", g.op("Add", x, residual), *pair, epsilon=EPS)

    def attend(*parts: str) -> Any:
        if fused:
            return g.op("com.microsoft.MultiHeadAttention", *parts, "", "", square, num_heads=HEADS)
        q, k, v = (
            g.op("Transpose", g.op("Reshape", part, [batch, tokens, HEADS, -1]), perm=order)
            for part, order in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
        )
        scores = g.op("Mul", g.op("MatMul", q, k), np.float32((WIDTH // HEADS) ** -0.5))
        y = g.op("MatMul", g.op("Softmax", g.op("Add", scores, hidden)), v)
        return g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), [batch, tokens, WIDTH])

    words = g.op("Gather", weights["embeddings.word_embeddings.weight"], "ids")
    h = norm("embeddings", words, places(weights, tokens))
    h = layers(h, dense, norm, attend, functools.partial(g.op, "Gelu"))
    kept = g.op("Mul", h, g.op("Reshape", "mask", [batch, tokens, 1]))
    total = g.op("ReduceSum", kept, [1], keepdims=0)
    y = g.op("Div", total, g.op("ReduceL2", total, [1]))
    return g.model(feeds, y, "float32", (batch, WIDTH))


def peers(
    weights: Arrays, ids: NDArray[Any], mask: NDArray[Any]
) -> Iterator[tuple[str, Callable[[], Any]]]:
    feeds = {"ids": ids, "mask": mask.astype(np.float32)}
    for fused in False, True:
        for form, run in webgpu.runners(onnx_model(weights, feeds, fused), feeds):
            yield f"ONNX Runtime, WebGPU, {'fused' if fused else 'plain'} attention, {form}", run
    yield f"PyTorch, {torch.get_num_threads()} threads", lambda: with_torch(weights, ids, mask)


def main() -> None:
    weights = random_weights()
    encoder = example.Encoder(CONFIG, weights)
    print(f"{vknorm.default_device().info.name}; {webgpu.VERSION}; PyTorch {torch.__version__}")
    for batch, tokens in (1, 32), (32, 128):
        ids = np.random.default_rng(1).integers(WORDS, size=(batch, tokens), dtype=np.int32)
        mask = np.arange(tokens) < tokens - np.arange(batch)[:, None]
        ours = functools.partial(encoder, ids, mask)
        for name, run in ({"vknorm": ours} | dict(peers(weights, ids, mask))).items():
            error = np.abs(run() - ours()).max()
            time = f"{worker.wall_microseconds(run, warm_up=0.25) / 1e3:8.2f} ms"
            print(
                f"{batch:2} x {tokens:3} {time if error < 1e-3 else 'differs':>11}  {name}",
                flush=True,
            )


if __name__ == "__main__":
    main()
