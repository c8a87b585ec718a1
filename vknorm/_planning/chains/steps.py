"""What a chain computes: a list of steps, each over the values of earlier ones."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from vknorm._core.view import INTEGERS, Shape, View

_COMPARISONS = "equal", "not_equal", "less", "less_equal"
_TESTS = "isnan", "isinf", "isfinite"
_ROUNDINGS = "floor", "ceil", "trunc", "rint"
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_LOGICAL = {f"logical_{name}": f"bitwise_{name}" for name in ("and", "or", "xor")}
# These have NumPy's names, or SciPy's.
FUNCTIONS = frozenset({
    *_COMPARISONS, *_TESTS, *_ROUNDINGS, *_MIRRORED, *_LOGICAL, *_LOGICAL.values(), "logical_not",
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "square", "sqrt",
    "reciprocal", "positive", "negative", "absolute", "sign", "invert", "left_shift", "right_shift",
    "minimum", "maximum", "clip", "where", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p",
    "sin", "cos", "tanh", "erf", "expit",
})  # fmt: skip
WRITES = "store", "store_largest", "flag"


class Step(NamedTuple):
    """One value for each element of the chain's shape, or one write. Its `function` may be:

    load           An element of `view`. With a row as its operand, the view has one more axis at
                   the end, which the row indexes. A row beyond that axis reads its last element.
    index          The place of that element, with nothing read.
    number         The call's scalar called `number`, or else the one with those bits.
    convert        Its operand in another dtype.
    row            What an int64 index means among a count of rows. Out of range, it is that count.
    store          Writes its operand to `view`. A second one is a row, and one beyond is skipped.
    store_largest  The same for uint32, where the largest of all that meet in an element stays.
    flag           Sets the one word of `view` to 1 if its operand is true anywhere.

    Any other is a function of shaders/chain/. Every value is rounded or wrapped to its `dtype`.
    """

    function: str
    dtype: str
    operands: tuple[int, ...] = ()  # the positions of earlier steps
    view: View | None = None
    number: str | int | None = None
    widened_from: str | None = None  # the 16-bit dtype that a fused value was to be rounded to

    @property
    def row(self) -> int | None:
        """The operand that indexes the last axis of its view, if it has one."""
        has_row = self.view and len(self.operands) > (self.function in WRITES)
        return self.operands[-1] if has_row else None


class Chain(NamedTuple):
    """All loads see memory as it was before any write. No two writes may overlap."""

    shape: Shape
    steps: tuple[Step, ...]

    @property
    def writes(self) -> list[int]:
        return [at for at, step in enumerate(self.steps) if step.function in WRITES]


class Draft:
    """Makes a chain. Each method returns the position of its step, and equal steps are shared."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.steps: list[Step] = []
        self._positions: dict[Step, int] = {}

    @classmethod
    def after(cls, chain: Chain) -> "Draft":
        """A draft that starts with the steps of `chain`, in their positions."""
        draft = cls(chain.shape)
        draft.steps = list(chain.steps)
        draft._positions = {step: at for at, step in enumerate(chain.steps)}
        return draft

    def finish(self) -> Chain:
        return Chain(self.shape, tuple(self.steps))

    def needed_for(self, *wanted: int) -> Chain:
        """The chain of those steps alone, with all that they need."""
        draft = Draft(self.shape)
        draft.include(self.finish(), wanted)
        return draft.finish()

    def add(self, step: Step) -> int:
        if step not in self._positions:
            self._positions[step] = len(self.steps)
            self.steps.append(step)
        return self._positions[step]

    def include(
        self, chain: Chain, wanted: Iterable[int], given: Mapping[int, int] | None = None
    ) -> dict[int, int]:
        """Copy those steps of another chain with all that they need, and return where they are.

        `given` has the steps of this draft that stand in for some of the other's.
        """
        moved, needed = dict(given or {}), set(wanted)
        for at in reversed(range(len(chain.steps))):
            if at in needed and at not in moved:
                needed.update(chain.steps[at].operands)
        for at in sorted(needed - moved.keys()):
            step = chain.steps[at]
            moved[at] = self.add(step._replace(operands=tuple(moved[i] for i in step.operands)))
        return moved

    def load(self, view: View, row: int | None = None) -> int:
        return self._access("load", view, (), row)

    def index(self, view: View) -> int:
        return self.add(Step("index", "uint32", (), view.broadcast(self.shape)))

    def number(self, number: str | int, dtype: str = "uint32") -> int:
        """A scalar has the bits of a float32 or of an int32. An int64 has `<name>_high` too."""
        return self.add(Step("number", dtype, number=number))

    def convert(self, value: int, dtype: str) -> int:
        is_needed = self.steps[value].dtype != dtype
        return self.add(Step("convert", dtype, (value,))) if is_needed else value

    def difference(self, a: int, b: int) -> int:
        """Subtract integers exactly, even where that would wrap round, and round to float32."""
        return self.add(
            Step("difference", "float32", tuple(self.convert(v, "int64") for v in (a, b)))
        )

    def in_two_floats(self, value: int) -> tuple[int, int]:
        """A value as a float32, and what that has rounded away."""
        high = self.convert(value, "float32")
        if self.steps[value].dtype not in INTEGERS:
            return high, self.number(0, "float32")
        rest = self.apply("subtract", self.convert(value, "int64"), self.convert(high, "int64"))
        return high, self.convert(rest, "float32")

    def first_along(self, axes: Shape, value: int) -> int:
        """What a step gives where the index along each of those axes is 0."""

        def pinned(view: View) -> View:
            strides = (0 if axis in axes else stride for axis, stride in enumerate(view.strides))
            return view._replace(strides=tuple(strides))

        steps = (step._replace(view=step.view and pinned(step.view)) for step in self.steps)
        return self.include(Chain(self.shape, tuple(steps)), [value])[value]

    def row(self, index: int, count: int, faults: View | None = None) -> int:
        """With `faults`, an index out of range sets that word."""
        length = self.number(count)
        row = self.add(Step("row", "uint32", (self.convert(index, "int64"), length)))
        if faults:
            self.flag(faults, self.apply("equal", row, length))
        return row

    def store(self, view: View, value: int, row: int | None = None, how: str = "store") -> int:
        return self._access(how, view, (self.convert(value, view.dtype),), row)

    def flag(self, word: View, condition: int) -> int:
        return self._access("flag", word, (condition,), None)

    def apply(self, function: str, *values: int) -> int:
        """One of FUNCTIONS. Its operands have one dtype, but for the condition of `where`."""
        last, dtype = values[-1], self.steps[values[-1]].dtype
        if function == "positive" or (function in _ROUNDINGS and dtype in INTEGERS):
            return last
        if function in _TESTS and dtype in INTEGERS:
            return self.apply("equal" if function == "isfinite" else "not_equal", last, last)
        if function in _MIRRORED:
            return self.apply(_MIRRORED[function], *reversed(values))
        if function in _LOGICAL:
            return self.apply(_LOGICAL[function], *(self.convert(v, "bool") for v in values))
        if function == "logical_not" or (function, dtype) == ("invert", "bool"):
            return self.apply("bitwise_xor", self.convert(last, "bool"), self.number(1, "bool"))
        if function == "square":
            return self.apply("multiply", last, last)
        if function == "clip":
            return self.apply("minimum", self.apply("maximum", *values[:2]), last)
        is_boolean = function in _COMPARISONS or function in _TESTS
        return self.add(Step(function, "bool" if is_boolean else dtype, values))

    def _access(self, function: str, view: View, values: tuple[int, ...], row: int | None) -> int:
        if row is None:
            return self.add(Step(function, view.dtype, values, view.broadcast(self.shape)))
        table = view.broadcast((*self.shape, view.shape[-1]))
        return self.add(Step(function, view.dtype, (*values, row), table))
