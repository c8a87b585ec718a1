"""The private operations behind an Array's elementwise functions, and their problem.

An operand that is absent is a number. The call's scalars have its bits, under the operand's name.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vknorm._core.host import numpy_dtype
from vknorm._core.view import INTEGERS, Shape, View, dense, memory_order
from vknorm._ops.declaration import AnyInput, Operation, OtherOutput, Result
from vknorm._ops.operands import broadcasts
from vknorm._planning.builder import Builder
from vknorm._planning.chains import Chain, Draft, launch
from vknorm._planning.plain import WIDE_INTEGERS

NAMES = "x", "second", "third"
_FLOAT, _LONG = struct.Struct("<f"), struct.Struct("<q")


def number_bytes(number: Any, dtype: str) -> bytes:
    """The words that a chain takes for a number. As in NumPy, it is rounded to the dtype first."""
    if dtype in INTEGERS:
        return _LONG.pack(bool(number) if dtype == "bool" else int(number))
    try:
        if dtype == "float32":
            return _FLOAT.pack(float(number))
    except OverflowError:
        pass  # NumPy warns, and gives an infinity.
    return _FLOAT.pack(float(numpy_dtype(dtype).type(float(number))))


def scalars_of(name: str, words: bytes) -> dict[str, float]:
    low, high = int.from_bytes(words[:4], "little"), int.from_bytes(words[4:], "little")
    return {name: low, f"{name}_high": high}


def wide_term(function: str, dtype: str, kinds: Sequence[Any]) -> int | None:
    """The position of a term of a sum of floats whose integers float32 would round, if any."""
    if function not in ("add", "subtract") or dtype != "float32":
        return None
    return next((at for at, kind in enumerate(kinds) if kind in WIDE_INTEGERS), None)


def _numbers(operands: tuple[View | None, ...], dtypes: tuple[str, ...], numbers: Any) -> Result:
    scalars: dict[str, float] = {}
    for name, view, dtype, number in zip(NAMES, operands, dtypes[:-1], numbers, strict=False):
        if view is None:
            scalars |= scalars_of(name, number_bytes(number, dtype))
    return scalars


def _shape_of(operands: tuple[View | None, ...]) -> Shape:
    shapes = [view.shape for view in operands if view]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ValueError(f"Arrays of shapes {listed} cannot be broadcast together") from None


def _order_of(views: Sequence[View], shape: Shape) -> Shape | None:
    """The memory order that NumPy gives the result, which decides whether `ravel` is a view."""
    if sum(length > 1 for length in shape) < 2 or not all(shape):
        return None
    # NumPy's iterator looks only at the strides, so a corner of each operand will do.
    corners = [v._replace(shape=tuple(min(n, 2) for n in v.shape)).phantom() for v in views]
    result = np.nditer([*corners, None], op_dtypes=[None] * len(views) + ["u1"]).operands[-1]
    return memory_order(result.shape, result.strides)


def _new(
    x: AnyInput = None,
    second: AnyInput = None,
    third: AnyInput = None,
    faults: OtherOutput = None,
    function: str = "add",
    dtypes: tuple[str, ...] = (),
    numbers: tuple[float, ...] = (0, 0, 0),
) -> Result:
    operands = (x, second, third)[: len(dtypes) - 1]
    shape = _shape_of(operands)
    y = dense(dtypes[-1], shape, _order_of([view for view in operands if view], shape))
    return Elementwise(function, dtypes, operands, y, faults), _numbers(operands, dtypes, numbers)


def _into(
    x: AnyInput = None,
    second: AnyInput = None,
    third: AnyInput = None,
    faults: OtherOutput = None,
    out: OtherOutput = None,
    function: str = "add",
    dtypes: tuple[str, ...] = (),
    numbers: tuple[float, ...] = (0, 0, 0),
) -> Result:
    operands = (x, second, third)[: len(dtypes) - 1]
    if not broadcasts(shape := _shape_of(operands), out.shape):
        raise ValueError(
            f"the operands must broadcast to the output's shape {out.shape}; got {shape}"
        )
    return Elementwise(function, dtypes, operands, out, faults), _numbers(operands, dtypes, numbers)


APPLY, APPLY_INTO = Operation(_new, "y"), Operation(_into)


@dataclass(frozen=True)
class Elementwise:
    """`function` is one of a chain's, or "arange", whose operands are the start and the step."""

    function: str
    dtypes: tuple[str, ...]  # that the operands are converted to, and then the result's
    operands: tuple[View | None, ...]
    y: View
    faults: View | None = None  # the word that an integer's negative power sets

    def chain(self) -> Chain:
        draft = Draft(self.y.shape)
        values = [
            draft.convert(draft.load(view), dtype) if view else draft.number(name, dtype)
            for name, view, dtype in zip(NAMES, self.operands, self.dtypes, strict=False)
        ]
        if self.function == "arange":
            start, step = values
            count = draft.convert(draft.index(dense("uint32", self.y.shape)), self.dtypes[0])
            result = draft.apply("add", start, draft.apply("multiply", count, step))
        else:
            result = draft.apply(self.function, *values)
        kinds = [view and view.dtype for view in self.operands]
        at = wide_term(self.function, self.dtypes[0], kinds)
        if at is not None and (term := self.operands[at]):
            # The other term may cancel the integer's leading digits, and leave only the rest.
            _, rest = draft.in_two_floats(draft.load(term))
            result = draft.apply(self.function if at else "add", result, rest)
        draft.store(self.y, draft.convert(result, self.dtypes[-1]))
        if self.faults:
            zero = draft.convert(draft.number(0), self.dtypes[1])
            draft.flag(self.faults, draft.apply("less", values[1], zero))
        return draft.finish()

    def plan(self, builder: Builder) -> None:
        launch(builder, self.chain())
