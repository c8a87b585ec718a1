"""The hard cases of each operation for any implementation, each with the trap that it sets.

Unlike the cases of `vknorm check`, they know no plan, and all those of one operation have one rank.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from vknorm._core.view import Shape
from vknorm.testing._tensors import Tensor

_NORMS = "group_norm", "instance_norm", "layer_norm"
_SOFTMAXES = "softmax", "log_softmax"
_ROWS = "layer_norm", "rms_norm", "normalize", "moments", *_SOFTMAXES, "coefficients"
_MEASURING = *_NORMS, "rms_norm", "normalize", "moments"
_LRN = "local_response_norm"
_SQUARING = *_MEASURING, _LRN

# A kind of values -> the operations that it is for, and its trap.
_VALUES: dict[str, tuple[tuple[str, ...], str]] = {
    "ramp": (_SQUARING, "means that differ along the tensor: does each group use its own data?"),
    "large_mean": ((*_NORMS, "moments"), "a large mean: is the variance E[x^2] - mean^2?"),
    "tiny": (_MEASURING, "a variance below eps: is the given eps inside the root?"),
    "zeros": (_SQUARING, "nothing but zeros: is it 0 / 0?"),
    "ones": ((*_NORMS, "moments"), "a constant group: is a variance of 0 divided by?"),
    "large": (("rms_norm", "normalize", _LRN), "squares over 65,504: is a sum in float16?"),
    "huge": (_MEASURING, "values of 1e14: does a product overflow before it is divided?"),
    "outliers": (_SQUARING, "outliers: does a running sum keep the rounding of a large term?"),
    "nonfinite": (_SQUARING, "NaN and infinity: do they spoil their own group, and no other?"),
    "scores": (_SOFTMAXES, "scores from -30 to 30: are the small shares accurate too?"),
    "rising": (_SOFTMAXES, "a maximum that keeps rising: is the sum so far scaled down with it?"),
    "low": (_SOFTMAXES, "scores near -200: does the search for the maximum start from -inf?"),
    "far": (_SOFTMAXES, "large scores: is the maximum subtracted before exp?"),
    "holes": (_SOFTMAXES, "-inf among the scores: does it give 0, and a row of nothing else NaN?"),
}  # fmt: skip
_BEYOND_FLOAT16 = "huge", "far"
# A label -> a shape of rows, one of images, and its trap.
_SIZES: dict[str, tuple[Shape, Shape, str]] = {
    "plain": ((4, 64), (2, 8, 4, 4), "none: these are ordinary values and sizes"),
    "odd": ((7, 429), (3, 6, 11, 13), "odd sizes: is the tail of each row measured and written?"),
    "single": ((5, 1), (2, 2, 1, 1), "groups of one element: is the variance divided by n - 1?"),
    "short": ((67, 3), (11, 6, 1, 3), "many short rows: do idle invocations add nothing?"),
    "long": ((2, 70001), (1, 4, 131, 257), "long rows: is their end reached? Do sums drift?"),
}  # fmt: skip
_ACTIVATIONS = "relu", "silu", "gelu", "gelu_tanh", "sigmoid", "tanh", "hardswish"


class Trap(NamedTuple):
    label: str
    question: str
    recipe: dict[str, Any]
    needs: tuple[str, ...] = ()  # the arguments that it is about


def traps(operation: str, dtype: str) -> Iterator[Trap]:
    for label, (rows, images, question) in _SIZES.items():
        x = Tensor(rows if operation in _ROWS else images, dtype)
        yield Trap(label, question, _recipe(operation, x))
    x = Tensor((6, 256) if operation in _ROWS else (2, 8, 8, 16), dtype)
    for values, (operations, question) in _VALUES.items():
        if operation in operations and not (dtype == "float16" and values in _BEYOND_FLOAT16):
            yield Trap(values, question, _recipe(operation, Tensor(x.shape, dtype, values)))
    plain = _recipe(operation, x)
    for label, question, changes in _options(operation, x):
        yield Trap(label, question, plain | changes, tuple(changes))
    if operation not in _ROWS:
        last = _recipe(operation, Tensor((2, 5, 7, 12), dtype, "ramp"), -1) | {"channel_axis": -1}
        yield Trap("nhwc", "channels last: is channel_axis heeded?", last, ("channel_axis",))


def _recipe(operation: str, x: Tensor, axis: int = 1) -> dict[str, Any]:
    each, dtype = (x.shape[axis],), x.dtype
    weight, bias = Tensor(each, dtype, "near_one"), Tensor(each, dtype)
    affine, variances = {"weight": weight, "bias": bias}, Tensor(each, dtype, "variances")
    if operation == "coefficients":
        channels = (3 * x.shape[1],)
        affine = {"weight": Tensor(channels, dtype, "near_one"), "bias": Tensor(channels, dtype)}
        return {"mean": x, "var": Tensor(x.shape, dtype, "variances"), **affine}
    others: dict[str, dict[str, Any]] = {
        "group_norm": {"num_groups": math.gcd(each[0], 2), **affine},
        "instance_norm": affine,
        "layer_norm": {"normalized_shape": each[0], **affine},
        "rms_norm": {"normalized_shape": each[0], "weight": weight},
        "batch_norm": {"mean": bias, "var": variances, **affine},
        "scale_shift": {"scale": weight, "shift": bias},
        _LRN: {"size": 5, "alpha": 2.0},
        "moments": {"axes": 1},
    }
    return {"x": x, **others.get(operation, {})}


def _options(operation: str, x: Tensor) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Those whose arguments the operation lacks are dropped like any that is not asked for."""
    other, each = Tensor(x.shape, x.dtype), Tensor(x.shape[1:2], x.dtype)
    yield "eps", "a large eps: is it the one that was given, and in its place?", {"eps": 30.0}
    yield "residual", "a residual: is it added before the statistics?", {"residual": other}
    yield "pre_bias", "a pre_bias: is it added before the statistics?", {"pre_bias": each}
    for activation in (*_ACTIVATIONS, ("leaky_relu", 0.1), ("clip", -0.5, 1)):
        name = activation if isinstance(activation, str) else activation[0]
        yield name, f"{name}: is it this form, and the last step?", {"activation": activation}
    yield "sigmoid_gate", "another gate: is its activation heeded?", {"gate_activation": "sigmoid"}
    for groups in 1, 8:
        yield f"groups{groups}", "one group, or one for each channel", {"num_groups": groups}
    yield "l1", "the 1-norm: are absolute values summed?", {"p": 1}
    yield "axis0", "the first axis: are its strides heeded?", {"axis": 0}
    yield "axes0", "the first axis: are its strides heeded?", {"axes": 0}
    yield "keepdims", "keepdims: do the reduced axes stay?", {"keepdims": True}
    even = "an even window: on which side is its extra neighbour?"
    yield "size4", even, {"size": 4}
    yield "size4_onnx", even, {"size": 4, "window": "onnx"}
    yield "size21", "a window wider than the channels: is alpha still over size?", {"size": 21}
    yield "beta", "another power", {"beta": 0.3}
    yield "k", "k: is it inside the power?", {"k": 2.5}
    yield "within", "a square window: is alpha over size^2?", {"within_channel": True}
    if operation in _SOFTMAXES:
        yield "scale", "a negative scale: is the maximum taken after it?", {"scale": -40.0}
        holes = Tensor(x.shape, x.dtype, "holes")
        yield (
            "mask",
            "a mask of -inf: does a hidden start or row give NaN only where it must?",
            {"mask": holes},
        )
