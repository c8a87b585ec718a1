"""The cases.

Compiling a pipeline takes a software driver far longer than running a case. So values and sizes,
which need no new pipeline, are crossed with every plan; types and options are spread out.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from vknorm._api.internal import probe
from vknorm._core.view import INTEGERS, Shape
from vknorm.testing._elementwise import elementwise_cases
from vknorm.testing._reductions import result_dtype
from vknorm.testing._tensors import Same, Tensor
from vknorm.testing._trial import Trial
from vknorm.testing._trial import named_trial as _case

F32, F16, BF16 = "float32", "float16", "bfloat16"

_COLUMN_PLANS = ("software", "software_split", "one_pass", "split", "split_merge")
_COLUMN_SETUPS = (*_COLUMN_PLANS, "one_pass+shared", "split+shared")
_GPU_PLANS = ("one_pass", "one_pass_shared", "reread", "split", "split_merge")
_ROW_PLANS = ("software", "software_split", *_GPU_PLANS)
_ROW_SETUPS = (*_ROW_PLANS, "software_split+narrow", *(f"{plan}+shared" for plan in _GPU_PLANS))
_HARD = ("large_mean", "far", "constant", "tiny", "huge", "outliers", "nonfinite")
_SOFTMAXES = "softmax", "log_softmax"
_HARD_HALVES = ("large", "constant", "nonfinite")

# Groups of 429 and of 1,748 elements, with planes that end inside a pack.
_ROWS, _COLUMNS = (3, 6, 11, 13), (2, 19, 23, 12)


def _affine(*shape: int, dtype: str = F32) -> dict[str, Any]:
    return {"weight": Tensor(shape, dtype, "near_one"), "bias": Tensor(shape, dtype)}


def _nchw(x: Tensor, setup: str, label: str = "", groups: int = 2, **more: Any) -> Trial:
    return _case("group_norm", x, setup, label, num_groups=groups, **(_affine(x.shape[1]) | more))


def _nhwc(x: Tensor, setup: str, label: str = "", groups: int = 3, **more: Any) -> Trial:
    more = _affine(x.shape[-1]) | more
    label = f"nhwc-{label}".strip("-")
    return _case("group_norm", x, setup, label, num_groups=groups, channel_axis=-1, **more)


def _layer(x: Tensor, setup: str, label: str = "", **more: Any) -> Trial:
    more = _affine(x.shape[-1], dtype=x.dtype) | more
    return _case("layer_norm", x, setup, label, normalized_shape=x.shape[-1], **more)


def _lrn(x: Tensor, size: int, setup: str = "default", label: str = "", **more: Any) -> Trial:
    """With alpha so large that a wrong window shows."""
    options: dict[str, Any] = {"size": size, "alpha": 2.0, "k": 1.5} | more
    return _case("local_response_norm", x, setup, f"size{size}-{label}".strip("-"), **options)


def _hard_values() -> Iterator[Trial]:
    for make, shape, setups in ((_nchw, _ROWS, _ROW_SETUPS), (_nhwc, _COLUMNS, _COLUMN_SETUPS)):
        for setup in setups:
            quick = not setup.startswith(("reread", "one_pass_shared"))
            yield make(Tensor(shape, F32, "ramp"), setup, quick=quick)
            for values in _HARD:
                yield make(Tensor(shape, F32, values), setup)
            yield make(Tensor(shape, F32, "ramp"), setup, "in_place", out=Same("x"))
            yield make(Tensor(shape, F32, "ramp"), setup, "eps", eps=3.0)
            yield make(Tensor(shape, F32, "levels"), setup, "no_eps", eps=0.0)
            yield make(Tensor((5, *shape[1:]), F32, "ramp"), f"{setup}+small")


def _edge_sizes() -> Iterator[Trial]:
    # Ragged rows on either side of a multiple of a round and of a segment, and very long ones
    for setup in _ROW_SETUPS:
        if not setup.startswith("one_pass"):
            for plane in (85, 86, 171, 341, 342, 1367, 11001):
                yield _nchw(Tensor((3, 6, plane), F32, "ramp"), setup)
    for setup in ("one_pass", "one_pass+shared"):  # 477 times its float32 inverse is not 1
        yield _nchw(Tensor((3, 6, 159), F32, "levels"), setup, "no_eps", eps=0.0)
    # One row more and less than a sweep; cells, tiles and slabs that end early
    for setup in _COLUMN_PLANS:
        for height in (2, 3, 84, 85, 86, 1025):
            yield _nhwc(Tensor((3, height, 12), F32, "ramp"), setup)
        for height, channels, groups in ((9, 320, 32), (5, 1284, 3), (33, 1028, 257), (3, 4120, 2)):
            if channels < 256 * groups or not setup.startswith("software"):
                yield _nhwc(Tensor((2, height, channels), F32, "ramp"), setup, groups=groups)
    # Each size of team, with a last workgroup that is not full
    for length in (1, 2, 3, 4, 31, 64, 65, 255, 768, 1025, 4096):
        yield _layer(Tensor((5, length), F32, "ramp"), "gpu")
        yield _layer(Tensor((5, length), F32, "large_mean"), "gpu")
    for length in (7, 100, 515, 4099):
        yield _layer(Tensor((37, length), F32, "ramp"), "gpu+shared")
    for length, dtype in ((1, F16), (3, BF16), (6, F16), (129, BF16), (2048, F16)):
        yield _layer(Tensor((7, length), dtype, "ramp"), "gpu")
    # Finite values only: a discrete GPU's plans leave out what software drivers need for the rest.
    for dtype in (F32, F16):
        yield _layer(Tensor((5, 768), dtype, "ramp"), "gpu+discrete")
        yield _nchw(Tensor((2, 8, 8, 13), dtype, "ramp"), "one_pass_shared+discrete")
        yield _nhwc(Tensor((2, 10, 12, 48), dtype, "ramp"), "gpu+discrete")
    for setup in ("software", "software_split", "one_pass", "split"):
        by_row = Tensor((3, 28, 300), F32, "ramp", "channels_last")
        yield _layer(by_row, setup, "by_row", weight=Tensor((3, 1, 300), F32, "near_one"))
    for setup in ("software", "gpu"):
        yield _case("rms_norm", Tensor((2, 4096), F32, "tower"), setup, normalized_shape=4096)
        yield _case("normalize", Tensor((1, 1000, 8), F32, "tower"), setup)
    for length in (1, 3, 64):
        yield _layer(Tensor((67, length), F32, "ramp"), "software")
    for setup in ("software+small", "one_pass+small", "split+minimum+small"):
        yield _layer(Tensor((67, 64), F32, "ramp"), setup)
        yield _layer(Tensor((3, 2500), F32, "ramp"), setup)  # each operand is over a binding
    yield _layer(Tensor((67, 3), F16, "ramp"), "software")
    yield _layer(Tensor((67, 3), F16, "ramp"), "split")
    # How channels fall within a pack, and packs that run across the end of a row of pixels
    for shape, dtype in (((2, 8, 4, 4), F32), ((2, 90, 3), F32), ((2, 6, 7, 7), F16)):
        yield _nchw(Tensor(shape, dtype, "ramp"), "one_pass")
    for channels, dtype in ((3, F32), (6, F16), (9, BF16), (48, F16)):
        yield _nhwc(Tensor((2, 10, 12, channels), dtype, "ramp"), "one_pass")
    yield _nhwc(Tensor((2, 30, 12, 3), F16, "ramp"), "split")
    yield _nhwc(Tensor((3, 7, 9), F16, "ramp"), "software")
    yield _nhwc(Tensor((2, 5, 768), F32, "ramp"), "software", groups=2)


def _few_bindings() -> Iterator[Trial]:
    """The lean variants, on 16-bit data."""
    rows = [f"{plan}+minimum" for plan in ("software_split", "one_pass", "split")]
    rows += ["one_pass+lean", "split+lean"]
    columns = ["software_split+minimum", "split+minimum", "split+lean"]
    for make, shape, setups in ((_nchw, _ROWS, rows), (_nhwc, _COLUMNS, columns)):
        for setup in setups:
            yield make(Tensor(shape, F16, "ramp"), setup, quick=True)
            for values in _HARD_HALVES:
                yield make(Tensor(shape, F16, values), setup)
            yield make(Tensor(shape, F16, "ramp"), setup, "in_place", out=Same("x"))
            yield make(Tensor(shape, F16, "zeros"), setup, "eps", eps=1e-12)
            small = Tensor((5, *shape[1:]), F16, "ramp")
            yield make(small, f"{setup}+small", quick=setup == "split+minimum")


def _fusions() -> Iterator[Trial]:
    """A float32 residual stream beside 16-bit data, with values for each sample."""
    layouts = (
        (_nchw, _ROWS, 6, ("software", "one_pass", "reread+shared", "split", "split+minimum")),
        (_nhwc, _COLUMNS, 12, ("software_split", "one_pass", "split", "one_pass+minimum")),
    )
    for make, shape, channels, setups in layouts:
        for setup, dtype in zip(setups, cycle((F16, BF16))):
            x, each = Tensor(shape, dtype, "ramp"), (shape[0], channels)
            fused = _affine(*each, dtype=dtype)
            fused |= {"pre_bias": Tensor(each), "activation": "silu"}
            fused |= {"residual": Tensor(shape), "sum_out": Same("residual")}
            yield make(x, setup, "fused", **fused)
            yield make(x, f"{setup}+small", "fused", **fused)
            fused["sum_out"] = Tensor(shape)
            yield make(x, setup, "fused-apart", **fused)
    for setup in ("software_split", "one_pass"):
        x, positions = Tensor((3, 5, 136), F16, "ramp"), Tensor((5, 136), F16)
        more: dict[str, Any] = {"pre_bias": Tensor((136,)), "sum_out": Tensor(x.shape, F16)}
        yield _layer(x, setup, "repeated_residual", residual=positions, **more)
    yield _nchw(Tensor(_ROWS), "split", "repeated_residual", residual=Tensor(_ROWS[1:]))
    yield _nhwc(Tensor(_COLUMNS), "one_pass", "repeated_residual", residual=Tensor(_COLUMNS[1:]))
    x = Tensor((3, 5, 136), F32, "ramp")
    yield _layer(x, "gpu", "adaptive", **_affine(3, 1, 136))
    yield _layer(x, "gpu", "no_bias", bias=None, activation="gelu")
    yield _layer(x, "gpu", "no_weight", weight=None)
    yield _nhwc(Tensor(_COLUMNS), "one_pass", "no_bias", bias=None, activation=("clip", -1, 0.5))
    yield _nhwc(Tensor(_COLUMNS), "software", "no_weight", weight=None)


def _other_norms() -> Iterator[Trial]:
    for setup, dtype in zip(_ROW_PLANS, cycle((F16, BF16, F16))):
        rms: dict[str, Any] = {"normalized_shape": 769, "weight": Tensor((769,), F32, "near_one")}
        for values in ("ramp", "large", "tiny", "zeros", "nonfinite"):
            yield _case("rms_norm", Tensor((7, 769), dtype, values), setup, **rms)
        yield _case("rms_norm", Tensor((7, 769), dtype), f"{setup}+small", **rms)
    norms = {
        (1, -1): ("one_pass", "split_merge"),
        (2, -1): ("software", "split"),
        (1, 1): ("software_split", "one_pass"),
        (2, 1): ("software", "split"),
    }
    for (p, axis), setups in norms.items():
        # A unit vector's elements are small beside the bound, so an outlier carries the norm.
        for setup in setups:
            for values in ("normal", "outliers", "huge", "zeros", "nonfinite"):
                x = Tensor((3, 45, 301) if axis < 0 else (3, 70, 20), F32, values)
                yield _case("normalize", x, setup, f"l{p}-axis{axis % 3}", p=p, axis=axis)
            x = replace(x, values="tiny")
            label = f"l{p}-axis{axis % 3}-eps"
            yield _case("normalize", x, f"{setup}+small", label, p=p, axis=axis, eps=0.5)
    for setup in ("software_split", "one_pass", "split"):
        for shape, axis in (((2, 5, 19, 23), 1), ((2, 19, 23, 8), -1)):
            for caps in ("", "+small"):
                x, affine = Tensor(shape, F32, "ramp"), _affine(shape[axis])
                yield _case("instance_norm", x, setup + caps, channel_axis=axis, **affine)


def _moments() -> Iterator[Trial]:
    for setup in ("software", "software_split", "split", "split_merge+shared"):
        for shape, axes in (((5, 429), (1,)), ((2, 437, 12), (1,)), ((5, 3, 429), (0, 2))):
            label = f"axes{''.join(map(str, axes))}"
            for values in ("ramp", *_HARD):
                yield _case("moments", Tensor(shape, F32, values), setup, label, axes=axes)
            yield _case("moments", Tensor(shape), f"{setup}+small", label, axes=axes)
        for shape in ((128, 4093), (2, 1024, 12)):
            yield _case("moments", Tensor(shape, F32, "spike"), setup, axes=1)
        # So many partials that merging takes more than one pass
        yield _case("moments", Tensor((2, 70001), F32, "ramp"), setup, axes=1)
    yield _case("moments", Tensor((9, 200), F16, "large"), "gpu", axes=1)
    yield _case("moments", Tensor((2, 40, 24), BF16, "ramp"), "gpu", axes=1)


def _given_statistics() -> Iterator[Trial]:
    layouts: tuple[tuple[Shape, int, str, str], ...] = (
        ((3, 5, 7, 9), 1, F32, "default"),
        ((3, 5, 7, 9), 1, F16, "gpu+minimum"),
        ((3, 5, 16, 20), 1, BF16, "gpu"),
        ((3, 9, 11, 16), -1, F16, "gpu"),
        ((3, 19, 11, 7), -1, F32, "split"),
        ((3, 1, 501), 1, F32, "software_split"),
        ((5, 1031), 1, F32, "gpu"),
    )
    for index, (shape, axis, dtype, setup) in enumerate(layouts):
        each = (shape[axis],)
        given = _affine(*each)
        given |= {"var": Tensor(each, F32, "variances"), "channel_axis": axis}
        for values in ("normal", "large"):
            x, mean = Tensor(shape, dtype, values), Tensor(each, F32, values)
            quick = index < 2 and values == "normal"
            yield _case("batch_norm", x, setup, quick=quick, mean=mean, **given)
        yield _case("batch_norm", x, f"{setup}+small", mean=mean, **given)
    for setup in ("gpu", "gpu+small"):
        x, scale, shift = Tensor((5, 6, 7, 11), F16), Tensor((5, 6), F16), Tensor((5, 6))
        yield _case("scale_shift", x, setup, "per_sample", scale=scale, shift=shift, out=Same("x"))

    for setup in ("default", "default+minimum", "default+small"):
        mean, var = Tensor((37, 8), F32, "offset"), Tensor((37, 8), F32, "variances")
        quick = "small" not in setup
        yield _case("coefficients", mean, setup, quick=quick, var=var, **_affine(40))
        yield _case("coefficients", mean, setup, "per_sample", var=var, **_affine(37, 40))
    yield _case("coefficients", Tensor((33,), F16), "gpu", var=Tensor((33,), BF16, "variances"))


def _activations() -> Iterator[Trial]:
    names = ("relu", "silu", "gelu", "gelu_tanh", "sigmoid", "tanh", "hardswish")
    ones = Tensor((2,), F32, "ones")
    for activation in (*names, ("leaky_relu", 0.1), ("clip", -1.5, 2)):
        label = activation if isinstance(activation, str) else activation[0]
        x = Tensor((1, 2, 512), F32, "wide")
        yield _case("scale_shift", x, "default", label, scale=ones, activation=activation)
    # Each conversion, with values beyond float16's range and NaN
    for dtype, setup in ((F16, "default"), (F16, "default+minimum"), (BF16, "default")):
        for values in ("wide", "tiny", "huge", "nonfinite"):
            x, out = Tensor((1, 2, 512), F32, values), Tensor((1, 2, 512), dtype)
            yield _case("scale_shift", x, setup, f"to_{dtype}", scale=ones, out=out)


def _local_response() -> Iterator[Trial]:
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
        yield _lrn(x, size, setup, label, quick=quick, **options)
        for values in ("large", "outliers", "nonfinite"):
            yield _lrn(replace(x, values=values), size, setup, label, **options)
        yield _lrn(replace(x, shape=(11, *shape[1:])), size, f"{setup}+small", label, **options)
    for channels in (5, 7, 8, 9, 17, 100):
        yield _lrn(Tensor((2, channels, 6, 6)), 5)
        yield _lrn(Tensor((3, channels, 3, 3), F16), 5, "gpu")
    yield _lrn(Tensor((2, 2, 6, 6)), 5)
    yield _lrn(Tensor((2, 19, 6, 6)), 5, label="in_place", out=Same("x"))
    yield _lrn(Tensor((2, 19, 6, 6), F32, "huge"), 5)
    yield _lrn(Tensor((2, 19, 6, 6), F32, "large"), 5, label="defaults", alpha=1e-4, k=1.0)


def _views() -> Iterator[Trial]:
    for dtype, setup in ((F32, "one_pass"), (F16, "one_pass+lean")):
        for layout in ("unaligned", "reversed", "transposed", "sliced"):
            view = Tensor(_ROWS, dtype, "ramp", layout)
            for caps in ("", "+small"):
                quick = (dtype, layout, caps) == (F32, "sliced", "")
                yield _nchw(view, setup + caps, quick=quick)
                yield _nchw(Tensor(_ROWS, dtype), setup + caps, f"to_{layout}", out=view)
            weight = Tensor((6,), F32, "near_one", layout)
            yield _nchw(Tensor(_ROWS, dtype), setup, f"{layout}_weight", weight=weight)
    yield _nchw(Tensor((2, 12, 19, 23), F32, "ramp", "channels_last"), "split", groups=3)
    yield _nchw(Tensor((2, 6, 3, 2, 2, 11), F32, "ramp", "sliced"), "software")
    yield _nchw(Tensor((0, 4, 3, 3)), "default")


def _conversions() -> Iterator[Trial]:
    """Each integer type on either side, in whole words and in views that share theirs."""
    shape, types = (3, 5, 23), list(INTEGERS)
    for index, (dtype, other) in enumerate(zip(types, types[3:] + types[:3], strict=True)):
        layouts = cycle(("dense", "sliced", "reversed", "unaligned", "transposed"))
        for result, layout in zip((F32, other, dtype), islice(layouts, index, None), strict=False):
            x, out = Tensor(shape, dtype), Tensor(shape, result, layout=layout)
            yield _case("assign", x, "default", f"to_{result}-{layout}", not index, out=out)
    for dtype, result, values in (
        (F32, "int64", "huge"),
        (F32, "int16", "large_mean"),
        (F16, "int8", "ramp"),
        (BF16, "bool", "sparse"),
        ("int16", F16, "normal"),
    ):
        x, out = Tensor(shape, dtype, values, "sliced"), Tensor(shape, result)
        yield _case("assign", x, "default+small", f"to_{result}", out=out)
    x = Tensor((2, 3, 2, 3, 5), "uint8", layout="sliced")
    yield _case("assign", x, "default", "to_uint8", out=Tensor(x.shape, "uint8"))


def _softmax() -> Iterator[Trial]:
    shared = ("one_pass+shared", "split_merge+shared")
    for index, setup in enumerate((*_ROW_PLANS, *shared)):
        name, other = "softmax", "log_softmax"
        if index in (1, 3, 5):
            name, other = other, name
        quick = setup.startswith(("software_split", "split_merge")) or setup in (
            "one_pass",
            shared[0],
        )
        for values in (
            "scores",
            "rising",
            "low",
            "peak",
            "large",
            "outliers",
            "holes",
            "nonfinite",
        ):
            x = Tensor((7, 429), F32, values)
            yield _case(name, x, setup, quick=quick and values == "scores")
        x = Tensor((7, 429), F32, "scores")
        yield _case(name, x, setup, "scale", scale=-0.9)
        yield _case(name, x, setup, "in_place", out=Same("x"))
        yield _case(name, x, f"{setup}+small")
        for length in () if setup.startswith("one_pass") else (341, 4095, 11001):
            yield _case(
                name, Tensor((3, length), F32, "peak" if length == 4095 else "rising"), setup
            )
        if index < 6 and index != 3:
            x = Tensor((2, 3, 5, 136), BF16 if index % 2 else F16, "ramp")
            kind = Tensor((2, 1, 5, 136), "bool" if index % 4 < 2 else F32, "holes")
            yield _case(other, x, setup, f"{kind.dtype}_mask", scale=0.125, mask=kind)
            yield _case(other, x, f"{setup}+small", f"{kind.dtype}_mask", mask=kind)
    for length in (1, 2, 3, 64, 197):
        x, mask = Tensor((2, 3, 4, length), F32, "ramp"), Tensor((2, 1, 1, length), "bool")
        yield _case("softmax", x, "gpu", "padding", mask=mask)
    x = Tensor((3, 2, 5, 8), F32, "ramp")
    yield _case("softmax", x, "gpu", "whole_rows", mask=Tensor((3, 1, 5, 1), F16, "holes"))
    for setup in ("default", "gpu"):
        yield _case("softmax", Tensor((2, 256000), F32, "scores"), setup)
        yield _case("softmax", Tensor((1, 256000), F32, "peak"), setup)


def _gates() -> Iterator[Trial]:
    activations = "silu", ("clip", -0.5, 1), "gelu", None, ("leaky_relu", 0.25)
    setups = "software", "one_pass+discrete", "reread", "split+minimum", "one_pass"
    for setup, activation, dtype in zip(setups, activations, cycle((F32, F16, BF16))):
        layout = "channels_last" if setup == "one_pass" else "dense"
        x, gate = (Tensor((3, 8, 137), dtype, values, layout) for values in ("ramp", "normal"))
        more: dict[str, Any] = {
            "normalized_shape": 137,
            "gate": gate,
            "gate_activation": activation,
        }
        if setup != "software":
            more["weight"] = Tensor((137,), F32, "near_one")
        yield _case("rms_norm", x, setup, "gate", **more)
        yield _case("rms_norm", x, f"{setup}+small", "gate", **more)


def _reduce(name: str, x: Tensor, axes: Shape, setup: str, quick: bool = False) -> Trial:
    label = f"{name}{''.join(map(str, axes))}"
    options: dict[str, Any] = {"name": name, "axes": axes, "dtype": result_dtype(name, x.dtype)}
    return _case("reduce", x, setup, label, quick, keepdims=False, ddof=0, **options)


def _reductions() -> Iterator[Trial]:
    # Ragged rows, and columns whose packs cross the ends of rows
    shapes = (5, 429), (2, 436, 3)
    for setup in ("software_split", "split", "split+shared"):
        for shape in shapes:
            yield _reduce("var", Tensor(shape, F32, "ramp"), (1,), setup, quick=True)
            for values in ("far", "constant", "spike", "nonfinite"):
                yield _reduce("var", Tensor(shape, F32, values), (1,), setup)
            yield _reduce("var", Tensor((9, *shape[1:]), F32, "ramp"), (1,), f"{setup}+small")
            for values in ("normal", "special", "sparse", "constant"):
                yield _reduce("argmin", Tensor(shape, F32, values), (1,), setup)
    for name, x, axes, setup in (
        ("sum", Tensor((7, 143), F16), (1,), "gpu"),
        ("sum", Tensor((3, 40), "int64"), (0,), "default"),
        ("mean", Tensor((3, 1500), "int64"), (1,), "split"),
        ("var", Tensor((3, 50), "int64"), (1,), "default"),
        ("mean", Tensor((9, 40), "bool"), (0,), "default"),
        ("std", Tensor((3, 4, 5, 8), BF16, "offset"), (0, 2, 3), "gpu+plain"),
        ("max", Tensor((70, 12), "int8"), (0,), "gpu"),
        ("min", Tensor((3, 5, 7), "int64", layout="sliced"), (0, 2), "default"),
        ("argmax", Tensor((5, 6, 7), F16, "sparse", "transposed"), (0, 1, 2), "gpu+minimum"),
        ("any", Tensor((2, 40), F32, "sparse"), (0,), "default"),
        ("norm1", Tensor((3, 33), "int16", layout="reversed"), (1,), "default"),
        ("norm2", Tensor((3, 33), F32, "outliers"), (0, 1), "default"),
    ):
        yield _reduce(name, x, axes, setup)
    for name, dtype in zip(cycle(("sum", "max")), ("uint8", "uint16", "int16", "uint32", "int32")):
        yield _reduce(name, Tensor((3, 50), dtype), (1,), "default")


def _products() -> Iterator[Trial]:
    """For each setup, the shapes reach another shader or another way to cut the product."""

    def case(a: Tensor, b: Tensor, setup: str, dtype: str = F32, **more: Any) -> Trial:
        shape = *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]
        label = "-".join(["by", b.dtype, "x".join(map(str, b.shape)), b.layout])
        more.setdefault("out", Tensor(shape, dtype))
        return _case("matmul", a, setup, label, other=b, dtype=dtype, **more)

    def whole(*shape: int, dtype: str = F32, layout: str = "dense") -> Tensor:
        return Tensor(shape, dtype, "whole", layout)

    for setup in ("software", "gpu"):
        for layout in ("dense", "transposed"):
            matrix = whole(580, 36, layout=layout)
            yield case(whole(1, 580), matrix, setup, quick=layout == "dense")
        yield case(whole(3, 3, 1, 64), whole(3, 1, 64, 37, dtype=BF16, layout="sliced"), setup)
        yield case(whole(1, 16387), whole(16387, 3), setup)
        yield case(whole(1, 90), whole(90, 60), f"{setup}+small")
    for rows, setup in (3, "software"), (3, "gpu"), (19, "gpu+alone"):
        a, b = (Tensor(shape, F32, "infinite_end") for shape in ((rows, 21), (21, 37)))
        yield case(a, b, setup)
    yield case(Tensor((36, 580)), Tensor((580, 20)), "software")
    yield case(Tensor((68, 36)), Tensor((36, 100)), "gpu+alone+few+minimum", quick=True)
    yield case(Tensor((132, 36)), Tensor((36, 136)), "gpu+alone+discrete")
    a, b = whole(68, 20, dtype=F16, layout="transposed"), whole(20, 72, layout="transposed")
    yield case(a, b, "gpu+alone", F16)
    a, b = whole(2, 1, 3, 33, 7, layout="reversed"), whole(3, 1, 7, 19, dtype=F16)
    yield case(a, b, "gpu+alone", BF16, out=Tensor((2, 3, 3, 33, 19), BF16, layout="every_other"))
    # The conversion to another dtype is an epilogue.
    for rows, columns, setup in (2, 12, "software"), (1, 7, "gpu"), (20, 24, "gpu+alone+minimum"):
        out = Tensor((rows, columns), F16, layout="sliced" if columns == 7 else "dense")
        yield case(whole(rows, 36), whole(36, columns), setup, out=out, quick=True)
    yield case(whole(40, 40), whole(40, 40), "gpu+small", out=Same("x"))


def _exchanges() -> Iterator[Trial]:
    """Its plans differ only in their lag, and in whether any wait succeeds."""
    plans = "exchange", "exchange_held", "exchange_failing"
    for make, shape in (_nchw, _ROWS), (_nhwc, _COLUMNS):
        for setup in (*plans, "exchange+shared"):
            yield make(
                Tensor(shape, F32, "ramp"), setup, quick=setup in ("exchange", "exchange+shared")
            )
            for values in _HARD:
                yield make(Tensor(shape, F32, values), setup)
        for setup in ("exchange+lean", "exchange_failing+minimum"):
            yield make(Tensor(shape, F16, "ramp"), setup, quick=True)
        x, each = Tensor(shape, BF16, "ramp"), Tensor((shape[0], 6 if make is _nchw else 12))
        fused: dict[str, Any] = {
            "residual": Tensor(shape),
            "sum_out": Tensor(shape),
            "pre_bias": each,
        }
        yield make(x, "exchange_held", "fused", activation="silu", **fused)
    for setup in plans:
        # At 811 there are more partials than members, and some members have no second one.
        for plane in (43, 85, 86, 811, 1367):
            yield _nchw(Tensor((3, 6, plane), F32, "ramp"), setup)
            yield _nchw(Tensor((24, 6, plane), F32, "levels"), setup, "no_eps", eps=0.0)
        # Segments that are all full, and each within a channel.
        for dtype in (F16,) if "failing" in setup else (F32, F16):
            x, each = Tensor((3, 6, 256), dtype, "ramp"), Tensor((3, 6))
            yield _nchw(x, setup, "fused", pre_bias=each)
        yield _case("softmax", Tensor((3, 3 * 811), F32, "rising"), setup)
        for height, channels, groups in ((171, 12, 3), (61, 320, 32)):
            yield _nhwc(Tensor((3, height, channels), F32, "ramp"), setup, groups=groups)
        yield _nhwc(Tensor((24, 171, 12), F32, "levels"), setup, "no_eps", eps=0.0)
        for values in ("scores", "rising", "holes", "nonfinite"):
            x = Tensor((7, 429), F32, values)
            yield _case("softmax", x, setup, quick=(setup, values) == ("exchange", "scores"))
    yield _case("log_softmax", Tensor((7, 429), F16, "ramp"), "exchange+shared", quick=True)
    yield _case("rms_norm", Tensor((7, 769), F16, "ramp"), "exchange", normalized_shape=769)
    yield _layer(Tensor((3, 200, 40), F32, "ramp", "channels_last"), "exchange", "by_row")
    for setup in (f"{plan}+few" for plan in plans):  # over several dispatches
        yield _nchw(Tensor((7, 6, 85), F32, "ramp"), setup)
        yield _nhwc(Tensor((7, 171, 12), F32, "ramp"), setup)
        yield _case("softmax", Tensor((7, 429), F32, "rising"), setup)


def _exchanges_in_place() -> Iterator[Trial]:
    """Where a wait fails, a segment is handed over to another workgroup, or taken back."""
    in_place: dict[str, Any] = {"out": Same("x")}
    for plan in ("exchange", "exchange_held", "exchange_failing"):
        yield _nchw(Tensor(_ROWS, F32, "ramp"), plan, "in_place", quick=True, **in_place)
        yield _nchw(Tensor((3, 6, 811), F32, "ramp"), plan, "in_place", **in_place)
        yield _nchw(Tensor((7, 6, 85), F32, "ramp"), f"{plan}+few", "in_place", **in_place)
    yield _nchw(Tensor((3, 6, 256), F16, "ramp"), "exchange", "in_place", **in_place)
    for setup in ("exchange", "exchange+shared", "exchange+lean", "exchange_failing+minimum"):
        yield _nchw(Tensor(_ROWS, F16, "ramp"), setup, "in_place", quick=True, **in_place)
    stream: dict[str, Any] = {"residual": Tensor(_ROWS), "sum_out": Same("residual")}
    yield _nchw(Tensor(_ROWS, BF16, "ramp"), "exchange_failing", "sum_in_place", **stream)
    for setup in ("exchange", "exchange_failing+shared"):
        x = Tensor((7, 429), F32, "scores")
        yield _case("softmax", x, setup, "in_place", quick=True, **in_place)


def _small_groups() -> Iterator[Trial]:
    """Groups that go four abreast: short rows, and the low columns of a wide table."""
    # Each length, with a tensor that ends inside a pack, and more than one workgroup
    for length, dtype in zip(range(2, 8), cycle((F32, F16, BF16))):
        x = Tensor((1031, length), dtype, "ramp")
        yield _layer(x, "gpu", "in_place", quick=length == 3, out=Same("x"))
    for values in _HARD:
        yield _layer(Tensor((131, 5), F32, values), "gpu")
    yield _layer(Tensor((1031, 5), F32, "ramp"), "gpu+small")
    yield _layer(Tensor((513, 3), F16, "ramp"), "gpu+minimum", quick=True)
    yield _layer(Tensor((131, 3), F32, "levels"), "gpu", "no_eps", eps=0.0)
    yield _case("normalize", Tensor((131, 3), F32, "tiny"), "gpu", axis=-1)
    x, mask = Tensor((131, 7), F16, "scores"), Tensor((131, 7), "bool")
    yield _case("log_softmax", x, "gpu", "short", quick=True, mask=mask)

    def by_row(
        dtype: str, values: str, width: int, setup: str, label: str = "", **more: Any
    ) -> Trial:
        x = Tensor((3, width, 70), dtype, values, "channels_last")
        return _layer(x, setup, f"by_row-{label}".strip("-"), **more)

    for values in ("ramp", *_HARD):
        yield by_row(F32, values, 36, "gpu", quick=values == "ramp")
    yield by_row(F32, "ramp", 36, "gpu", "in_place", out=Same("x"))
    yield by_row(F32, "levels", 36, "gpu", "no_eps", eps=0.0)
    yield by_row(F32, "ramp", 36, "gpu+few+minimum", quick=True)
    yield by_row(F16, "ramp", 35, "gpu", quick=True)
    for x in Tensor((131, 3), F16, "ramp"), Tensor((3, 36, 20), F16, "ramp", "channels_last"):
        stream = replace(x, dtype=F32, values="normal")
        fused: dict[str, Any] = {"residual": stream, "sum_out": Same("residual"), "gate": stream}
        yield _case("rms_norm", x, "gpu", "fused", normalized_shape=x.shape[-1], **fused)


def _softmax_of_columns() -> Iterator[Trial]:
    """Along an inner axis, by each plan."""
    setups = "software", "software_split", "gpu", "reread", "split", "split_merge+shared"
    for setup, name in zip((*setups, "exchange", "exchange_failing+shared"), cycle(_SOFTMAXES)):
        for values in ("scores", "rising", "low", "holes", "nonfinite"):
            x = Tensor((3, 171, 12) if "exchange" in setup else (3, 70, 76), F32, values)
            yield _case(name, x, setup, "axis1", quick=values == "scores", axis=1)
    x, mask = Tensor((9, 70, 20), F32, "ramp"), Tensor((70, 1), "bool")
    for setup in ("gpu+few", "split+small"):
        yield _case("softmax", x, setup, "axis1", axis=1, mask=mask, out=Same("x"))
    for setup in ("gpu", "split"):  # Single 16-bit elements
        yield _case("softmax", Tensor((3, 21, 35), F16, "scores"), setup, "axis1", True, axis=1)
    for setup in ("software", "gpu"):
        yield _case("softmax", Tensor((4100, 8), F32, "peak"), setup, "axis0", axis=0)
    yield _case("log_softmax", Tensor((2, 70, 7), F16, "scores"), "gpu", "axis1", axis=1)
    yield _case("softmax", x, "software", "axes02", axis=(0, 2))


def _gaps() -> Iterator[Trial]:
    """Views that are read and written where they lie."""
    shape = 3, 6, 5, 12
    for setup, dtype, layout in (
        ("software", F16, "cropped"),
        ("one_pass", F32, "heads"),
        ("split", F16, "cropped"),
        ("one_pass", F16, "cropped"),
        ("exchange", F16, "cropped"),
        ("reread", BF16, "every_other"),
    ):
        view = Tensor(shape, dtype, "ramp", layout)
        quick = dtype != F32 and setup in ("one_pass", "split", "exchange")  # for `short` variants
        yield _nchw(view, setup, f"to_{layout}", quick=quick, out=view)
        yield _nchw(view, f"{setup}+small", "in_place", out=Same("x"))
    view = Tensor(shape, F16, "ramp", "cropped")
    yield _nhwc(view, "split", "to_cropped", quick=True, out=view)
    yield _case("scale_shift", view, "gpu", "to_cropped", True, scale=Tensor((6,)), out=view)
    yield _case("softmax", view, "one_pass", "to_cropped", out=view)
    yield _lrn(view, 5, "gpu", "to_cropped", out=view)
    fused: dict[str, Any] = dict.fromkeys(("residual", "sum_out", "gate"), view)
    yield _case("rms_norm", Tensor(shape), "one_pass", "views", normalized_shape=12, **fused)
    # Packs that meet a gap, and an output for whose gaps no push constants are left
    view = Tensor((3, 5, 133), F32, "ramp", "sliced")
    fused = dict.fromkeys(("residual", "sum_out", "gate"), view)
    out = replace(view, layout="cropped")
    yield _case("rms_norm", view, "one_pass", "views", normalized_shape=133, out=out, **fused)
    # As many periods and gaps as a pass has room for
    yield _layer(view, "split", "to_cropped", out=out)
    yield _case("softmax", view, "one_pass", "to_cropped", out=out)


def _turns() -> Iterator[Trial]:
    """Into the other layout."""
    for shape, dtype, setup, orders in (
        ((3, 40, 6, 12), F32, "split", ("dense", "channels_last")),
        ((3, 40, 6, 12), F16, "split+minimum", ("channels_last", "dense")),
        ((3, 6, 5, 7), F16, "default", ("dense", "channels_last")),
    ):
        x, out = (Tensor(shape, dtype, "ramp", layout) for layout in orders)
        more: dict[str, Any] = {"pre_bias": Tensor(shape[:2]), "activation": "silu", "out": out}
        yield _nchw(x, setup, "turned", quick=shape[1] == 40, **more)
    yield _nchw(x, "default+small", "turned", **more)
    given: dict[str, Any] = {"mean": Tensor((6,)), "var": Tensor((6,), F32, "variances")}
    yield _case("batch_norm", x, "default", "turned", out=out, **given)
    yield _case("scale_shift", x, "default", "turned", out=out, scale=Tensor((6,)))
    yield _case("assign", x, "default", "turned", out=out)


def _packed() -> Iterator[Trial]:
    """Groups of whole packs, groups within a pack, and groups that cross packs."""

    def case(operation: str, x: Tensor, setup: str, label: str = "", **more: Any) -> Trial:
        label = f"packed-{label}".strip("-")
        return _case(operation, x, setup, label, channel_axis=(1, -1), **more)

    for shape, dtype, groups, setups in (
        ((2, 6, 35, 4), F32, 3, ("software", "one_pass", "exchange")),
        ((2, 6, 35, 4), F16, 2, ("split",)),
        ((2, 4, 5, 3), F32, 2, ("one_pass",)),
        ((2, 3, 35, 8), F16, 12, ("one_pass",)),
        ((2, 5, 301, 4), F32, 2, ("software_split", "split", "split_merge", "split+small")),
        ((2, 5, 301, 4), F32, 2, ("exchange", "exchange_failing")),
        ((3, 3, 1, 16), BF16, 2, ("gpu+minimum",)),
    ):
        x, channels = Tensor(shape, dtype, "ramp"), shape[1] * shape[-1]
        for setup in setups:
            yield case("group_norm", x, setup, f"{groups}", num_groups=groups, **_affine(channels))
    x, each = Tensor((2, 5, 7, 9, 4), F16, "ramp", "padded_planes"), Tensor((2, 20))
    yield case("group_norm", x, "split", num_groups=2, pre_bias=each, out=x, **_affine(20))
    yield case("scale_shift", x, "gpu", scale=each, shift=Tensor((20,)), out=Same("x"))
    yield case("local_response_norm", x, "gpu", size=5, alpha=2.0, quick=True)
    yield case("local_response_norm", x, "gpu", "within", size=3, alpha=2.0, within_channel=True)
    for shape, size, setup in ((2, 3, 7, 16), 8, "gpu"), ((3, 9, 7, 4), 9, "gpu+small"):
        yield case("local_response_norm", Tensor(shape), setup, size=size, alpha=2.0)
    yield case("local_response_norm", Tensor((2, 5, 7, 3)), "default", size=5, alpha=2.0)


def _rare_constants() -> Iterator[Trial]:
    for setup in ("software", "gpu", "gpu+shared"):
        yield _case("probe", Tensor(probe.SHAPE, F32, "question"), setup, quick=True)
    zeros, tiny = Tensor(_ROWS, F32, "zeros"), 1e-46
    yield _nchw(zeros, "software", "tiny_eps", eps=tiny)
    yield _nhwc(replace(zeros, shape=_COLUMNS), "one_pass", "tiny_eps", eps=tiny)
    yield _case("normalize", zeros, "one_pass", "tiny_eps", axis=-1, eps=tiny)
    faint = Tensor(_ROWS, F32, "tiny")
    yield _case("local_response_norm", faint, "default", "faint_base", size=3, alpha=2.0, k=0.0)
    given: dict[str, Any] = {"mean": Tensor((6,), F32, "zeros"), "var": Tensor((6,), F32, "zeros")}
    yield _case("batch_norm", Tensor(_ROWS), "default", "tiny_eps", eps=tiny, **given)
    # Planes of whole packs, since ragged ones hide a quotient that is one too small.
    yield _nchw(Tensor((1, 90, 1996), F32, "ramp"), "split+plain", groups=1)


def _real_sizes() -> Iterator[Trial]:
    """The planner's own choices, at sizes where sums drift or overflow."""
    for setup in ("default", "gpu"):
        yield _nchw(Tensor((1, 1, 1024, 1024), F32, "narrow"), setup, groups=1)
        yield _nchw(Tensor((1, 2, 513, 1025), F32, "constant"), setup)
        yield _nchw(Tensor((7, 27)), setup, groups=27)
        yield _nhwc(Tensor((1, 48, 48, 320), F32, "narrow"), setup, groups=32)
        yield _case("instance_norm", Tensor((1, 2, 257, 256), F16, "offset"), setup)
        yield _layer(Tensor((32, 4096), F32, "spike"), setup)
        yield _layer(Tensor((65537, 4)), setup)
        yield _layer(Tensor((64, 4096), F32, "offset"), setup)
        yield _layer(Tensor((3, 31999), F16, "offset"), setup)


@functools.cache
def all_cases() -> tuple[Trial, ...]:
    families = (
        _hard_values,
        _edge_sizes,
        _few_bindings,
        _fusions,
        _other_norms,
        _moments,
        _given_statistics,
        _activations,
        _local_response,
        _views,
        _conversions,
        _softmax,
        _gates,
        elementwise_cases,
        _reductions,
        _products,
        _exchanges,
        _exchanges_in_place,
        _small_groups,
        _softmax_of_columns,
        _gaps,
        _turns,
        _packed,
        _rare_constants,
        _real_sizes,
    )
    return tuple(case for family in families for case in family())
