"""The cases of an Array's conversions, reductions and products."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np

from vknorm._core.view import INTEGERS, Shape
from vknorm.testing._recipes import BF16, F16, F32
from vknorm.testing._reductions import result_dtype
from vknorm.testing._tensors import Same, Tensor
from vknorm.testing._trial import Trial
from vknorm.testing._trial import named_trial as _case


def conversions() -> Iterator[Trial]:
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


def _reduce(name: str, x: Tensor, axes: Shape, setup: str, quick: bool = False) -> Trial:
    label = f"{name}{''.join(map(str, axes))}"
    options: dict[str, Any] = {"name": name, "axes": axes, "dtype": result_dtype(name, x.dtype)}
    return _case("reduce", x, setup, label, quick, keepdims=False, ddof=0, **options)


def reductions() -> Iterator[Trial]:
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


def products() -> Iterator[Trial]:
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
