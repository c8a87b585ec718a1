"""The cases of softmax and log_softmax."""

from collections.abc import Iterator
from itertools import cycle

from vknorm.testing._recipes import BF16, F16, F32, ROW_PLANS
from vknorm.testing._tensors import Same, Tensor
from vknorm.testing._trial import Trial
from vknorm.testing._trial import named_trial as _case

_SOFTMAXES = "softmax", "log_softmax"


def of_rows() -> Iterator[Trial]:
    shared = ("one_pass+shared", "split_merge+shared")
    for index, setup in enumerate((*ROW_PLANS, *shared)):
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


def of_columns() -> Iterator[Trial]:
    """Along an inner axis, by each plan."""
    setups = "software", "software_split", "gpu", "reread", "split", "split_merge+shared"
    for setup, name in zip((*setups, "exchange", "exchange_failing+shared"), cycle(_SOFTMAXES)):
        for values in ("scores", "rising", "low", "holes", "nonfinite"):
            x = Tensor((3, 171, 12) if "exchange" in setup else (3, 70, 76), F32, values)
            quick = values == "scores" and setup not in ("software", "gpu", "reread")
            yield _case(name, x, setup, "axis1", quick, axis=1)
    for shape, setup in ((3, 5, 28), "software"), ((3, 21, 76), "gpu"):
        yield _case("softmax", Tensor(shape, F32, "scores"), setup, "axis1", True, axis=1)
    x, mask = Tensor((9, 70, 20), F32, "ramp"), Tensor((70, 1), "bool")
    for setup in ("gpu+few", "split+small"):
        yield _case("softmax", x, setup, "axis1", axis=1, mask=mask, out=Same("x"))
    for setup in ("gpu", "split"):  # Single 16-bit elements
        yield _case("softmax", Tensor((3, 21, 35), F16, "scores"), setup, "axis1", True, axis=1)
    for setup in ("software", "gpu"):
        yield _case("softmax", Tensor((4100, 8), F32, "peak"), setup, "axis0", axis=0)
    yield _case("log_softmax", Tensor((2, 70, 7), F16, "scores"), "gpu", "axis1", axis=1)
    yield _case("softmax", x, "software", "axes02", axis=(0, 2))
    # These values vary along the last axis, so only a transposed tensor has them down its columns.
    for setup, name in zip(setups, cycle(_SOFTMAXES)):
        for values in ("rising", "peak", "holes"):
            yield _case(name, Tensor((76, 70), F32, values, "transposed"), setup)
    for setup in ("software", "gpu"):
        for values in ("rising", "peak"):
            yield _case("softmax", Tensor((8, 4100), F32, values, "transposed"), setup)
