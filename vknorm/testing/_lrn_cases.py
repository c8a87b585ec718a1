"""The cases of local response normalization."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from vknorm._core.view import Shape
from vknorm.testing._recipes import BF16, F16, F32, lrn
from vknorm.testing._tensors import Same, Tensor
from vknorm.testing._trial import Trial


def local_response() -> Iterator[Trial]:
    # (shape, dtype, size, options, setup)
    last: dict[str, Any] = {"channel_axis": -1}
    within: dict[str, Any] = {"within_channel": True}
    kinds: tuple[tuple[Shape, str, int, dict[str, Any], str], ...] = (
        ((2, 19, 6, 6), F32, 5, {}, "default"),
        ((2, 19, 5, 7), F32, 4, {"beta": 0.5}, "gpu"),
        ((2, 19, 5, 6), F16, 4, {"window": "onnx", "beta": 1.0}, "split"),
        ((3, 19, 5, 7), F16, 5, {}, "gpu"),
        ((3, 19, 3, 3), BF16, 2, {"activation": "tanh"}, "software_split"),
        ((2, 19, 4, 8), BF16, 9, {"beta": 0.3}, "gpu+minimum"),
        ((3, 19, 3, 3), F32, 5, {}, "gpu"),
        ((3, 19, 5, 6), F32, 9, {}, "gpu"),
        ((3, 19, 5, 7), F32, 5, {}, "software"),
        ((3, 19, 3), F16, 3, {}, "gpu"),
        ((2, 19, 4, 8), F32, 1, {}, "software"),
        ((2, 5, 7, 16), F32, 5, last, "default"),
        ((3, 5, 7, 13), F32, 4, last | {"window": "onnx", "beta": 0.5}, "gpu"),
        ((2, 5, 7, 24), F16, 9, last | {"activation": ("leaky_relu", 0.2)}, "gpu"),
        ((3, 5, 7, 3), BF16, 2, last | {"beta": 1.0}, "gpu"),
        ((3, 5, 7, 11), F16, 5, last, "gpu+minimum"),
        ((3, 3, 7, 9), F32, 3, within, "default"),
        ((3, 7, 9, 3), F32, 4, last | within, "default"),
        ((2, 3, 11, 12), F16, 5, within, "gpu"),
        ((2, 9, 5, 8), F16, 3, last | within, "gpu"),
        ((3, 3, 7, 9), F16, 2, within | {"window": "onnx"}, "gpu"),
        ((3, 3, 7, 9), F32, 9, within, "default"),
        ((3, 151, 3), F32, 140, {}, "default"),
        ((3, 19, 5, 7), F16, 4, {"window": "onnx", "beta": 0.5}, "reread"),
        ((3, 5, 21), BF16, 12, last | {"beta": 0.3}, "gpu"),
    )
    for shape, dtype, size, options, setup in kinds:
        words = {"channel_axis": "last", "window": "onnx", "within_channel": "within"}
        label = "-".join(word for name, word in words.items() if name in options)
        x = Tensor(shape, dtype)
        quick = setup == "default" or label == "onnx-within"
        yield lrn(x, size, setup, label, quick=quick, **options)
        for values in ("large", "outliers", "nonfinite"):
            yield lrn(replace(x, values=values), size, setup, label, **options)
        yield lrn(replace(x, shape=(11, *shape[1:])), size, f"{setup}+small", label, **options)
    for channels in (5, 7, 8, 9, 17, 100):
        yield lrn(Tensor((2, channels, 6, 6)), 5)
        yield lrn(Tensor((3, channels, 3, 3), F16), 5, "gpu")
    yield lrn(Tensor((2, 2, 6, 6)), 5)
    yield lrn(Tensor((2, 19, 6, 6)), 5, label="in_place", out=Same("x"))
    yield lrn(Tensor((2, 19, 6, 6), F32, "huge"), 5)
    yield lrn(Tensor((2, 19, 6, 6), F32, "large"), 5, label="defaults", alpha=1e-4, k=1.0)
