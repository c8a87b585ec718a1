"""The cases of an Array's elementwise functions, gathers and scatters."""

from collections.abc import Iterator
from typing import Any

from vknorm.testing._tensors import Same, Tensor
from vknorm.testing._trial import Trial, named_trial

F32, F16, BF16 = "float32", "float16", "bfloat16"
_SHAPE = 29, 35
_OF_FLOATS = (
    "sign floor ceil trunc rint negative absolute reciprocal sqrt exp exp2 expm1 log log2 log10 "
    "log1p sin cos tanh erf expit"
)
_ORDERING = "equal not_equal less less_equal"
_ARITHMETIC = "add subtract multiply floor_divide remainder minimum maximum"
_BOOLEAN = *_ORDERING.split(), "isnan", "isinf", "isfinite", "logical_not"


def elementwise_cases() -> Iterator[Trial]:
    yield from _float_functions()
    yield from _integer_functions()
    yield from _layouts()
    yield from _indexed()


def _applied(
    function: str,
    *operands: Tensor,
    setup: str = "default",
    label: str = "",
    quick: bool = False,
    **more: Any,
) -> Trial:
    """The loop has the dtype of the last operand."""
    x, dtype = operands[0], operands[-1].dtype
    dtypes = *[dtype] * len(operands), "bool" if function in _BOOLEAN else dtype
    if function == "where":
        dtypes = "bool", *dtypes[1:]
    recipe = {
        "dtypes": dtypes,
        **dict(zip(("second", "third"), operands[1:], strict=False)),
        **more,
    }
    operation = "update" if "out" in more else "elementwise"
    label = f"{function}-{label}".strip("-")
    return named_trial(operation, x, setup, label, quick, function=function, **recipe)


def _float_functions() -> Iterator[Trial]:
    special, wide, magnitudes = (Tensor(_SHAPE, F32, v) for v in ("special", "wide", "magnitudes"))
    for function in _OF_FLOATS.split():
        yield from (_applied(function, x) for x in (special, wide, magnitudes))
    for function in f"{_ORDERING} {_ARITHMETIC} divide power".split():
        yield from (_applied(function, x, x) for x in (special, magnitudes))
    yield _applied("power", Tensor(_SHAPE, F32, "variances"), Tensor(_SHAPE, F32, "ramp"))
    yield _applied("power", Tensor(_SHAPE, F32, "near_one"), Tensor(_SHAPE, F32, "large"))
    yield from (_applied(function, special) for function in ("isnan", "isinf", "isfinite"))


def _integer_functions() -> Iterator[Trial]:
    for dtype in "int64", "int32", "uint8":
        # Those of every magnitude are seldom equal, and as counts nearly always too large.
        x, small, counts = (Tensor(_SHAPE, dtype, v) for v in ("normal", "sparse", "counts"))
        for function in f"{_ORDERING} {_ARITHMETIC} bitwise_and bitwise_or bitwise_xor".split():
            yield from (_applied(function, each, each) for each in (x, small))
        for function in "left_shift", "right_shift", "power":
            yield _applied(function, x, counts)
        for function in "negative", "absolute", "sign", "invert", "logical_not":
            yield from (_applied(function, each) for each in (x, small))
        yield _applied("where", Tensor(_SHAPE, "bool"), x, x, label=dtype)


def _layouts() -> Iterator[Trial]:
    shape = 3, 4, 5, 8
    yield _applied("add", Tensor((7, 143)), Tensor((7, 143)), quick=True)
    yield _applied("add", Tensor((9, 143)), Tensor((9, 143)), setup="default+small")
    yield _applied("subtract", Tensor(shape, F16), Tensor((3, 1, 5, 1), F16), setup="gpu")
    yield _applied("multiply", Tensor((3, 1, 5, 8), BF16), Tensor((4, 1, 8)), setup="gpu")
    yield _applied("divide", Tensor((3, 5, 7), F16, layout="sliced"), Tensor((7,), F16))
    yield _applied("add", Tensor((2, 1, 2, 1, 3)), Tensor((3, 1, 2, 1), layout="reversed"))
    yield _applied("add", Tensor((37, 7), "int8"), Tensor((37, 7), "int8"), setup="gpu")
    yield _applied("add", Tensor(_SHAPE, "bool"), Tensor(_SHAPE, "bool"))
    x = Tensor((2, 3) * 4, layout="sliced")
    yield _applied("clip", x, Tensor((2, 1) * 4), x, setup="default+minimum")
    for x, quick in (
        (Tensor((3, 68, 40)), True),
        (Tensor((136, 72), F16), False),
        (Tensor((67, 35)), True),
    ):
        turned = Tensor(x.shape, x.dtype, layout="transposed")
        yield _applied("add", x, turned, setup="gpu", quick=quick)

    x = Tensor((7, 143), F16)
    yield _applied("multiply", x, dtypes=(F16,) * 3, numbers=(0, 0.1), out=Same("x"))
    x = Tensor((7, 143), "int64", layout="sliced")
    yield _applied("add", x, dtypes=("int64",) * 3, numbers=(0, -(3 << 40)), out=Same("x"))
    x = Tensor((7, 143), "uint8", layout="sliced")
    yield _applied("invert", x, out=Same("x"))
    yield _applied("negative", Tensor((7, 143), F16), out=Tensor((7, 143), F16, layout="sliced"))
    for dtype in F16, BF16:  # The product must be rounded, though `out` could hold all of it.
        x = Tensor((7, 143), dtype)
        yield _applied("multiply", x, x, label="rounded", out=Tensor((7, 143)), quick=dtype == F16)
    recipe: dict[str, Any] = {"function": "arange", "dtypes": ("int64",) * 3, "numbers": (5, -3)}
    recipe["out"] = Tensor((999,), "int64")
    yield Trial("update-int64-999-arange-default+small", "update", recipe, "default+small")


def _indexed() -> Iterator[Trial]:
    faults = Tensor((), "uint32", "zeros")
    for table, axis, shape, setup in (
        (Tensor((40, 16)), 0, (5, 19), "gpu"),
        (Tensor((40, 7), F16), 0, (95,), "default"),
        (Tensor((3, 40), "int8"), 1, (95,), "default"),
        (Tensor((3, 40, 8), "int64"), 1, (1,), "default"),
        (Tensor((40, 64)), 0, (95,), "default+small"),
    ):
        ids = Tensor(shape, "int64" if axis else "int32", "ids")
        given: dict[str, Any] = {"ids": ids, "axis": axis, "faults": faults}
        yield named_trial("gather", table, setup, **given)
        values = Tensor((*table.shape[:axis], *shape, *table.shape[axis + 1 :]), table.dtype)
        yield named_trial("scatter", values, setup, out=table, **given)
