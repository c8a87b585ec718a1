"""The cases of the plans in which workgroups wait for each other's partials."""

from collections.abc import Iterator
from typing import Any

from vknorm.testing._recipes import BF16, COLUMNS, F16, F32, HARD, ROWS, layer, nchw, nhwc
from vknorm.testing._tensors import Same, Tensor
from vknorm.testing._trial import Trial
from vknorm.testing._trial import named_trial as _case


def apart() -> Iterator[Trial]:
    """Its plans differ only in their lag, and in whether any wait succeeds."""
    plans = "exchange", "exchange_held", "exchange_failing"
    for make, shape in (nchw, ROWS), (nhwc, COLUMNS):
        for setup in (*plans, "exchange+shared"):
            yield make(
                Tensor(shape, F32, "ramp"), setup, quick=setup in ("exchange", "exchange+shared")
            )
            for values in HARD:
                yield make(Tensor(shape, F32, values), setup)
        for setup in ("exchange+lean", "exchange_failing+minimum"):
            yield make(Tensor(shape, F16, "ramp"), setup, quick=True)
        x, each = Tensor(shape, BF16, "ramp"), Tensor((shape[0], 6 if make is nchw else 12))
        fused: dict[str, Any] = {
            "residual": Tensor(shape),
            "sum_out": Tensor(shape),
            "pre_bias": each,
        }
        yield make(x, "exchange_held", "fused", activation="silu", **fused)
    for setup in plans:
        # At 811 there are more partials than members, and some members have no second one.
        for plane in (43, 85, 86, 811, 1367):
            yield nchw(Tensor((3, 6, plane), F32, "ramp"), setup)
            yield nchw(Tensor((24, 6, plane), F32, "levels"), setup, "no_eps", eps=0.0)
        # Segments that are all full, and each within a channel.
        for dtype in (F16,) if "failing" in setup else (F32, F16):
            x, each = Tensor((3, 6, 256), dtype, "ramp"), Tensor((3, 6))
            yield nchw(x, setup, "fused", pre_bias=each)
        yield _case("softmax", Tensor((3, 3 * 811), F32, "rising"), setup)
        for height, channels, groups in ((171, 12, 3), (61, 320, 32)):
            yield nhwc(Tensor((3, height, channels), F32, "ramp"), setup, groups=groups)
        yield nhwc(Tensor((24, 171, 12), F32, "levels"), setup, "no_eps", eps=0.0)
        for values in ("scores", "rising", "holes", "nonfinite"):
            x = Tensor((7, 429), F32, values)
            yield _case("softmax", x, setup, quick=(setup, values) == ("exchange", "scores"))
    yield _case("log_softmax", Tensor((7, 429), F16, "ramp"), "exchange+shared", quick=True)
    yield _case("rms_norm", Tensor((7, 769), F16, "ramp"), "exchange", normalized_shape=769)
    yield layer(Tensor((3, 200, 40), F32, "ramp", "channels_last"), "exchange", "by_row")
    for setup in (f"{plan}+few" for plan in plans):  # over several dispatches
        yield nchw(Tensor((7, 6, 85), F32, "ramp"), setup)
        yield nhwc(Tensor((7, 171, 12), F32, "ramp"), setup)
        yield _case("softmax", Tensor((7, 429), F32, "rising"), setup)


def in_place() -> Iterator[Trial]:
    """Where a wait fails, a segment is handed over to another workgroup, or taken back."""
    onto_x: dict[str, Any] = {"out": Same("x")}
    for plan in ("exchange", "exchange_held", "exchange_failing"):
        yield nchw(Tensor(ROWS, F32, "ramp"), plan, "in_place", quick=True, **onto_x)
        yield nchw(Tensor((3, 6, 811), F32, "ramp"), plan, "in_place", **onto_x)
        yield nchw(Tensor((7, 6, 85), F32, "ramp"), f"{plan}+few", "in_place", **onto_x)
    yield nchw(Tensor((3, 6, 256), F16, "ramp"), "exchange", "in_place", **onto_x)
    for setup in ("exchange", "exchange+shared", "exchange+lean", "exchange_failing+minimum"):
        yield nchw(Tensor(ROWS, F16, "ramp"), setup, "in_place", quick=True, **onto_x)
    stream: dict[str, Any] = {"residual": Tensor(ROWS), "sum_out": Same("residual")}
    yield nchw(Tensor(ROWS, BF16, "ramp"), "exchange_failing", "sum_in_place", **stream)
    for setup in ("exchange", "exchange_failing+shared"):
        x = Tensor((7, 429), F32, "scores")
        yield _case("softmax", x, setup, "in_place", quick=True, **onto_x)
