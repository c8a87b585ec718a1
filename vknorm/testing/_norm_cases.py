"""The cases of the norms, of their statistics, and of what is fused with them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any

from vknorm._core.view import Shape
from vknorm.testing._recipes import (
    BF16,
    COLUMNS,
    F16,
    F32,
    GPU_PLANS,
    HARD,
    ROW_PLANS,
    ROWS,
    affine,
    layer,
    nchw,
    nhwc,
)
from vknorm.testing._tensors import Same, Tensor
from vknorm.testing._trial import Trial
from vknorm.testing._trial import named_trial as _case

_COLUMN_PLANS = ("software", "software_split", "one_pass", "split", "split_merge")
_COLUMN_SETUPS = (*_COLUMN_PLANS, "one_pass+shared", "split+shared")
_ROW_SETUPS = (*ROW_PLANS, "software_split+narrow", *(f"{plan}+shared" for plan in GPU_PLANS))
_HARD_HALVES = ("large", "constant", "nonfinite")


def hard_values() -> Iterator[Trial]:
    for make, shape, setups in ((nchw, ROWS, _ROW_SETUPS), (nhwc, COLUMNS, _COLUMN_SETUPS)):
        for setup in setups:
            quick = not setup.startswith(("reread", "one_pass_shared"))
            yield make(Tensor(shape, F32, "ramp"), setup, quick=quick)
            for values in HARD:
                yield make(Tensor(shape, F32, values), setup)
            yield make(Tensor(shape, F32, "ramp"), setup, "in_place", out=Same("x"))
            yield make(Tensor(shape, F32, "ramp"), setup, "eps", eps=3.0)
            yield make(Tensor(shape, F32, "levels"), setup, "no_eps", eps=0.0)
            yield make(Tensor((5, *shape[1:]), F32, "ramp"), f"{setup}+small")


def edge_sizes() -> Iterator[Trial]:
    # Ragged rows on either side of a multiple of a round and of a segment, and very long ones
    for setup in _ROW_SETUPS:
        if not setup.startswith("one_pass"):
            for plane in (85, 86, 171, 341, 342, 1367, 11001):
                yield nchw(Tensor((3, 6, plane), F32, "ramp"), setup)
    for setup in ("one_pass", "one_pass+shared"):  # 477 times its float32 inverse is not 1
        yield nchw(Tensor((3, 6, 159), F32, "levels"), setup, "no_eps", eps=0.0)
    # One row more and less than a sweep; cells, tiles and slabs that end early
    for setup in _COLUMN_PLANS:
        for height in (2, 3, 84, 85, 86, 1025):
            yield nhwc(Tensor((3, height, 12), F32, "ramp"), setup)
        for height, channels, groups in ((9, 320, 32), (5, 1284, 3), (33, 1028, 257), (3, 4120, 2)):
            if channels < 256 * groups or not setup.startswith("software"):
                yield nhwc(Tensor((2, height, channels), F32, "ramp"), setup, groups=groups)
    # Each size of team, with a last workgroup that is not full
    for length in (1, 2, 3, 4, 31, 64, 65, 255, 768, 1025, 4096):
        yield layer(Tensor((5, length), F32, "ramp"), "gpu")
        yield layer(Tensor((5, length), F32, "large_mean"), "gpu")
    for length in (7, 100, 515, 4099):
        yield layer(Tensor((37, length), F32, "ramp"), "gpu+shared")
    for length, dtype in ((1, F16), (3, BF16), (6, F16), (129, BF16), (2048, F16)):
        yield layer(Tensor((7, length), dtype, "ramp"), "gpu")
    # Finite values only: a discrete GPU's plans leave out what software drivers need for the rest.
    for dtype in (F32, F16):
        yield layer(Tensor((5, 768), dtype, "ramp"), "gpu+discrete")
        yield nchw(Tensor((2, 8, 8, 13), dtype, "ramp"), "one_pass_shared+discrete")
        yield nhwc(Tensor((2, 10, 12, 48), dtype, "ramp"), "gpu+discrete")
    for setup in ("software", "software_split", "one_pass", "split"):
        by_row = Tensor((3, 28, 300), F32, "ramp", "channels_last")
        yield layer(by_row, setup, "by_row", weight=Tensor((3, 1, 300), F32, "near_one"))
    for setup in ("software", "gpu"):
        yield _case("rms_norm", Tensor((2, 4096), F32, "tower"), setup, normalized_shape=4096)
        yield _case("normalize", Tensor((1, 1000, 8), F32, "tower"), setup)
    for length in (1, 3, 64):
        yield layer(Tensor((67, length), F32, "ramp"), "software")
    for setup in ("software+small", "one_pass+small", "split+minimum+small"):
        yield layer(Tensor((67, 64), F32, "ramp"), setup)
        yield layer(Tensor((3, 2500), F32, "ramp"), setup)  # each operand is over a binding
    yield layer(Tensor((67, 3), F16, "ramp"), "software")
    yield layer(Tensor((67, 3), F16, "ramp"), "split")
    # How channels fall within a pack, and packs that run across the end of a row of pixels
    for shape, dtype in (((2, 8, 4, 4), F32), ((2, 90, 3), F32), ((2, 6, 7, 7), F16)):
        yield nchw(Tensor(shape, dtype, "ramp"), "one_pass")
    for channels, dtype in ((3, F32), (6, F16), (9, BF16), (48, F16)):
        yield nhwc(Tensor((2, 10, 12, channels), dtype, "ramp"), "one_pass")
    yield nhwc(Tensor((2, 30, 12, 3), F16, "ramp"), "split")
    yield nhwc(Tensor((3, 7, 9), F16, "ramp"), "software")
    yield nhwc(Tensor((2, 5, 768), F32, "ramp"), "software", groups=2)


def few_bindings() -> Iterator[Trial]:
    """The lean variants, on 16-bit data."""
    rows = [f"{plan}+minimum" for plan in ("software_split", "one_pass", "split")]
    rows += ["one_pass+lean", "split+lean"]
    columns = ["software_split+minimum", "split+minimum", "split+lean"]
    for make, shape, setups in ((nchw, ROWS, rows), (nhwc, COLUMNS, columns)):
        for setup in setups:
            yield make(Tensor(shape, F16, "ramp"), setup, quick=True)
            for values in _HARD_HALVES:
                yield make(Tensor(shape, F16, values), setup)
            yield make(Tensor(shape, F16, "ramp"), setup, "in_place", out=Same("x"))
            yield make(Tensor(shape, F16, "zeros"), setup, "eps", eps=1e-12)
            small = Tensor((5, *shape[1:]), F16, "ramp")
            yield make(small, f"{setup}+small", quick=setup == "split+minimum")


def fusions() -> Iterator[Trial]:
    """A float32 residual stream beside 16-bit data, with values for each sample."""
    layouts = (
        (nchw, ROWS, 6, ("software", "one_pass", "reread+shared", "split", "split+minimum")),
        (nhwc, COLUMNS, 12, ("software_split", "one_pass", "split", "one_pass+minimum")),
    )
    for make, shape, channels, setups in layouts:
        for setup, dtype in zip(setups, cycle((F16, BF16))):
            x, each = Tensor(shape, dtype, "ramp"), (shape[0], channels)
            fused = affine(*each, dtype=dtype)
            fused |= {"pre_bias": Tensor(each), "activation": "silu"}
            fused |= {"residual": Tensor(shape), "sum_out": Same("residual")}
            yield make(x, setup, "fused", **fused)
            yield make(x, f"{setup}+small", "fused", **fused)
            fused["sum_out"] = Tensor(shape)
            yield make(x, setup, "fused-apart", **fused)
    for setup in ("software_split", "one_pass"):
        x, positions = Tensor((3, 5, 136), F16, "ramp"), Tensor((5, 136), F16)
        more: dict[str, Any] = {"pre_bias": Tensor((136,)), "sum_out": Tensor(x.shape, F16)}
        yield layer(x, setup, "repeated_residual", residual=positions, **more)
    yield nchw(Tensor(ROWS), "split", "repeated_residual", residual=Tensor(ROWS[1:]))
    yield nhwc(Tensor(COLUMNS), "one_pass", "repeated_residual", residual=Tensor(COLUMNS[1:]))
    x = Tensor((3, 5, 136), F32, "ramp")
    yield layer(x, "gpu", "adaptive", **affine(3, 1, 136))
    yield layer(x, "gpu", "no_bias", bias=None, activation="gelu")
    yield layer(x, "gpu", "no_weight", weight=None)
    yield nhwc(Tensor(COLUMNS), "one_pass", "no_bias", bias=None, activation=("clip", -1, 0.5))
    yield nhwc(Tensor(COLUMNS), "software", "no_weight", weight=None)


def other_norms() -> Iterator[Trial]:
    for setup, dtype in zip(ROW_PLANS, cycle((F16, BF16, F16))):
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
                x, given = Tensor(shape, F32, "ramp"), affine(shape[axis])
                yield _case("instance_norm", x, setup + caps, channel_axis=axis, **given)


def moments() -> Iterator[Trial]:
    for setup in ("software", "software_split", "split", "split_merge+shared"):
        for shape, axes in (((5, 429), (1,)), ((2, 437, 12), (1,)), ((5, 3, 429), (0, 2))):
            label = f"axes{''.join(map(str, axes))}"
            for values in ("ramp", *HARD):
                yield _case("moments", Tensor(shape, F32, values), setup, label, axes=axes)
            yield _case("moments", Tensor(shape), f"{setup}+small", label, axes=axes)
        for shape in ((128, 4093), (2, 1024, 12)):
            yield _case("moments", Tensor(shape, F32, "spike"), setup, axes=1)
        # So many partials that merging takes more than one pass
        yield _case("moments", Tensor((2, 70001), F32, "ramp"), setup, axes=1)
    yield _case("moments", Tensor((9, 200), F16, "large"), "gpu", axes=1)
    yield _case("moments", Tensor((2, 40, 24), BF16, "ramp"), "gpu", axes=1)


def given_statistics() -> Iterator[Trial]:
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
        given = affine(*each)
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
        yield _case("coefficients", mean, setup, quick=quick, var=var, **affine(40))
        yield _case("coefficients", mean, setup, "per_sample", var=var, **affine(37, 40))
    yield _case("coefficients", Tensor((33,), F16), "gpu", var=Tensor((33,), BF16, "variances"))


def activations() -> Iterator[Trial]:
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


def gates() -> Iterator[Trial]:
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


def small_groups() -> Iterator[Trial]:
    """Groups that go four abreast: short rows, and the low columns of a wide table."""
    # Each length, with a tensor that ends inside a pack, and more than one workgroup
    for length, dtype in zip(range(2, 8), cycle((F32, F16, BF16))):
        x = Tensor((1031, length), dtype, "ramp")
        yield layer(x, "gpu", "in_place", quick=length == 3, out=Same("x"))
    for values in HARD:
        yield layer(Tensor((131, 5), F32, values), "gpu")
    yield layer(Tensor((1031, 5), F32, "ramp"), "gpu+small")
    yield layer(Tensor((513, 3), F16, "ramp"), "gpu+minimum", quick=True)
    yield layer(Tensor((131, 3), F32, "levels"), "gpu", "no_eps", eps=0.0)
    yield _case("normalize", Tensor((131, 3), F32, "tiny"), "gpu", axis=-1)
    x, mask = Tensor((131, 7), F16, "scores"), Tensor((131, 7), "bool")
    yield _case("log_softmax", x, "gpu", "short", quick=True, mask=mask)

    def by_row(
        dtype: str, values: str, width: int, setup: str, label: str = "", **more: Any
    ) -> Trial:
        x = Tensor((3, width, 70), dtype, values, "channels_last")
        return layer(x, setup, f"by_row-{label}".strip("-"), **more)

    for values in ("ramp", *HARD):
        yield by_row(F32, values, 36, "gpu", quick=values == "ramp")
    yield by_row(F32, "ramp", 36, "gpu", "in_place", out=Same("x"))
    yield by_row(F32, "levels", 36, "gpu", "no_eps", eps=0.0)
    yield by_row(F32, "ramp", 36, "gpu+few+minimum", quick=True)
    yield by_row(F16, "ramp", 35, "gpu", quick=True)
    for x in Tensor((131, 3), F16, "ramp"), Tensor((3, 36, 20), F16, "ramp", "channels_last"):
        stream = replace(x, dtype=F32, values="normal")
        fused: dict[str, Any] = {"residual": stream, "sum_out": Same("residual"), "gate": stream}
        yield _case("rms_norm", x, "gpu", "fused", normalized_shape=x.shape[-1], **fused)
