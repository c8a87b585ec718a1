"""The cases of tensors that are not dense, or whose channels lie in another order."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from vknorm.testing._recipes import BF16, F16, F32, ROWS, affine, layer, lrn, nchw, nhwc
from vknorm.testing._tensors import Same, Tensor
from vknorm.testing._trial import Trial
from vknorm.testing._trial import named_trial as _case


def views() -> Iterator[Trial]:
    for dtype, setup in ((F32, "one_pass"), (F16, "one_pass+lean")):
        for layout in ("unaligned", "reversed", "transposed", "sliced"):
            view = Tensor(ROWS, dtype, "ramp", layout)
            for caps in ("", "+small"):
                quick = (dtype, layout, caps) == (F32, "sliced", "")
                yield nchw(view, setup + caps, quick=quick)
                yield nchw(Tensor(ROWS, dtype), setup + caps, f"to_{layout}", out=view)
            weight = Tensor((6,), F32, "near_one", layout)
            yield nchw(Tensor(ROWS, dtype), setup, f"{layout}_weight", weight=weight)
    yield nchw(Tensor((2, 12, 19, 23), F32, "ramp", "channels_last"), "split", groups=3)
    yield nchw(Tensor((2, 6, 3, 2, 2, 11), F32, "ramp", "sliced"), "software")
    yield nchw(Tensor((0, 4, 3, 3)), "default")


def gaps() -> Iterator[Trial]:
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
        yield nchw(view, setup, f"to_{layout}", quick=quick, out=view)
        yield nchw(view, f"{setup}+small", "in_place", out=Same("x"))
    view = Tensor(shape, F16, "ramp", "cropped")
    yield nhwc(view, "split", "to_cropped", quick=True, out=view)
    yield _case("scale_shift", view, "gpu", "to_cropped", True, scale=Tensor((6,)), out=view)
    yield _case("softmax", view, "one_pass", "to_cropped", out=view)
    yield lrn(view, 5, "gpu", "to_cropped", out=view)
    fused: dict[str, Any] = dict.fromkeys(("residual", "sum_out", "gate"), view)
    yield _case("rms_norm", Tensor(shape), "one_pass", "views", normalized_shape=12, **fused)
    # Packs that meet a gap, and an output for whose gaps no push constants are left
    view = Tensor((3, 5, 133), F32, "ramp", "sliced")
    fused = dict.fromkeys(("residual", "sum_out", "gate"), view)
    out = replace(view, layout="cropped")
    yield _case("rms_norm", view, "one_pass", "views", normalized_shape=133, out=out, **fused)
    # As many periods and gaps as a pass has room for
    yield layer(view, "split", "to_cropped", out=out)
    yield _case("softmax", view, "one_pass", "to_cropped", out=out)


def turns() -> Iterator[Trial]:
    """Into the other layout."""
    for shape, dtype, setup, orders in (
        ((3, 40, 6, 12), F32, "split", ("dense", "channels_last")),
        ((3, 40, 6, 12), F16, "split+minimum", ("channels_last", "dense")),
        ((3, 6, 5, 7), F16, "default", ("dense", "channels_last")),
    ):
        x, out = (Tensor(shape, dtype, "ramp", layout) for layout in orders)
        more: dict[str, Any] = {"pre_bias": Tensor(shape[:2]), "activation": "silu", "out": out}
        yield nchw(x, setup, "turned", quick=shape[1] == 40, **more)
    yield nchw(x, "default+small", "turned", **more)
    given: dict[str, Any] = {"mean": Tensor((6,)), "var": Tensor((6,), F32, "variances")}
    yield _case("batch_norm", x, "default", "turned", out=out, **given)
    yield _case("scale_shift", x, "default", "turned", out=out, scale=Tensor((6,)))
    yield _case("assign", x, "default", "turned", out=out)


def packed() -> Iterator[Trial]:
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
            yield case("group_norm", x, setup, f"{groups}", num_groups=groups, **affine(channels))
    x, each = Tensor((2, 5, 7, 9, 4), F16, "ramp", "padded_planes"), Tensor((2, 20))
    yield case("group_norm", x, "split", num_groups=2, pre_bias=each, out=x, **affine(20))
    yield case("scale_shift", x, "gpu", scale=each, shift=Tensor((20,)), out=Same("x"))
    yield case("local_response_norm", x, "gpu", size=5, alpha=2.0, quick=True)
    yield case("local_response_norm", x, "gpu", "within", size=3, alpha=2.0, within_channel=True)
    for shape, size, setup in ((2, 3, 7, 16), 8, "gpu"), ((3, 9, 7, 4), 9, "gpu+small"):
        yield case("local_response_norm", Tensor(shape), setup, size=size, alpha=2.0)
    yield case("local_response_norm", Tensor((2, 5, 7, 3)), "default", size=5, alpha=2.0)
