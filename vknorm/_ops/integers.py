"""Integer Arrays in the operations that compute in floats.

Times near 1.7e9 are 128 apart in float32, so their norm would be all zeros. Where an operation
depends only on differences, the device takes those exactly, and rounds them afterwards.
`wide.py` does the same for host data.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from vknorm._core.view import INTEGERS, Shape, View, dense
from vknorm._ops.groups import Groups, measured_groups
from vknorm._ops.reducing import FORMULAS
from vknorm._planning.builder import Builder, Problem
from vknorm._planning.chains import Draft, launch
from vknorm._planning.normalization import Moments, Normalize, ScaleShift
from vknorm._planning.plain import WIDE_INTEGERS, Reduce
from vknorm._planning.softmax import Softmax
from vknorm._planning.strided import Staging, combine

_SPLITTER = 2**12 + 1  # Dekker's factor, which cuts a float32 into two parts of 12 bits


def _bits(value: float) -> int:
    """A chain takes a float32 number as its bits."""
    return int(np.float32(value).view(np.uint32))


@dataclass(frozen=True)
class Floated:
    """A problem over float32 copies of `integers`, which are its first scratch buffers."""

    integers: tuple[View, ...]
    problem: Problem

    def plan(self, builder: Builder) -> None:
        problem = self.problem
        copies = [builder.scratch("float32", view.shape, view.order) for view in self.integers]
        originals = {copy.slot: view for copy, view in zip(copies, self.integers, strict=True)}
        terms = _cancelling_terms(problem)
        exact = {view.slot for view in terms} & originals.keys()
        if not any(originals[slot].dtype in WIDE_INTEGERS for slot in exact):
            exact = set()
        for copy in copies:
            if copy.size and copy.slot not in exact:
                combine(builder, copy, originals[copy.slot])
        if not exact:
            return problem.plan(builder)

        terms = [_unconverted(builder, view, originals) for view in terms]
        match problem:
            case Normalize():
                _norm(builder, problem, terms)
            case ScaleShift(mean=View()):
                _batch_norm(builder, problem, *terms)
            case ScaleShift():
                _scale_shift(builder, problem, *terms)
            case Moments():
                _moments(builder, problem, *terms)
            case Softmax():
                _softmax(builder, problem, *terms)


def floated_scalars(scalars: dict[str, float]) -> dict[str, float]:
    """Add softmax's scale as the bits that a chain takes."""
    if "scale" not in scalars:
        return scalars
    return scalars | {"scale_bits": _bits(scalars["scale"])}


def unfloated(problem: Problem | None) -> Problem | None:
    """The operation's own problem, without the conversion of its integers."""
    return problem.problem if isinstance(problem, Floated) else problem


def _cancelling_terms(problem: Problem) -> list[View]:
    """The operands whose offset may cancel out of the result. The first is x."""
    match problem:
        case Normalize():
            terms = [view for view in (problem.x, problem.residual, problem.pre_bias) if view]
            return terms if problem.norm == "STANDARD" or len(terms) > 1 else []
        case ScaleShift(mean=View() as mean):
            return [problem.x, mean]
        case ScaleShift(bias=View() as shift):
            return [problem.x, shift]
        case Moments() | Softmax():
            return [problem.x]
    return []


def _unconverted(builder: Builder, view: View, originals: Mapping[int, View]) -> View:
    """If `view` is one of a float32 copy, the same view of the integers."""
    if view.slot not in originals:
        return view
    whole = originals[view.slot]
    if not whole.is_dense(whole.order):
        whole = Staging(builder, whole.order).gather(whole.dtype, whole)
    return view._replace(dtype=whole.dtype, offset=whole.offset + view.offset, slot=whole.slot)


def _norm(builder: Builder, problem: Normalize, terms: list[View]) -> None:
    """Add up the terms beforehand: the integers exactly, less a number near each group's mean."""
    draft, staging = Draft(problem.x.shape), Staging(builder, problem.x.order)
    add = functools.partial(draft.apply, "add")
    integers = [draft.convert(draft.load(v), "int64") for v in terms if v.dtype in INTEGERS]
    floats = [draft.convert(draft.load(v), "float32") for v in terms if v.dtype not in INTEGERS]
    total = functools.reduce(add, integers)
    shifted = rounded = draft.convert(total, "float32")
    if problem.norm == "STANDARD":
        groups = measured_groups(problem)
        least = _of_groups(builder, draft, "min", total, groups)
        above = _of_groups(builder, draft, "mean", draft.difference(total, least), groups)
        # The sum may wrap round at the very end of the range.
        origin = draft.apply("maximum", least, add(least, draft.convert(above, "int64")))
        shifted = draft.difference(total, origin)

    x = _room_for_x(builder, problem.x, terms[0])
    writes = [draft.store(x, functools.reduce(add, floats, shifted))]
    if problem.sum:
        whole = functools.reduce(add, floats, rounded)
        writes.append(draft.store(staging.temporary(problem.sum), whole))
    launch(builder, draft.needed_for(*writes))
    replace(problem, x=x, residual=None, pre_bias=None, sum=None).plan(builder)
    staging.finish()


def _batch_norm(builder: Builder, problem: ScaleShift, x: View, mean: View) -> None:
    draft = Draft(x.shape)
    values = draft.load(x), draft.load(mean)
    if x.dtype in INTEGERS and mean.dtype in INTEGERS:
        centred = draft.difference(*values)
    else:
        pairs = zip(*map(draft.in_two_floats, values), strict=True)
        centred = draft.apply("add", *(draft.apply("subtract", *pair) for pair in pairs))
    shifted = _room_for_x(builder, problem.x, x)
    launch(builder, draft.needed_for(draft.store(shifted, centred)))
    replace(problem, x=shifted, mean=_constant(builder, 0, x.shape)).plan(builder)


def _scale_shift(builder: Builder, problem: ScaleShift, x: View, shift: View) -> None:
    """Let the large parts of `x * scale` and `shift` cancel first, and then add the small ones."""
    assert problem.weight
    draft = Draft(x.shape)
    add = functools.partial(draft.apply, "add")
    scale = draft.convert(draft.load(problem.weight), "float32")
    x_high, x_low = draft.in_two_floats(draft.load(x))
    shift_high, shift_low = draft.in_two_floats(draft.load(shift))
    product, error = _exact_product(draft, x_high, scale)
    rough = add(product, shift_high)
    rest = add(add(error, draft.apply("multiply", x_low, scale)), shift_low)
    # Beside an infinite product the rest is NaN, and does not matter.
    total = draft.apply("where", draft.apply("isfinite", rest), add(rough, rest), rough)
    shifted = _room_for_x(builder, problem.x, x)
    launch(builder, draft.needed_for(draft.store(shifted, total)))
    replace(problem, x=shifted, weight=_constant(builder, 1, x.shape), bias=None).plan(builder)


def _exact_product(draft: Draft, a: int, b: int) -> tuple[int, int]:
    """The float32 product, and what its rounding took away, by Dekker's method."""
    multiply = functools.partial(draft.apply, "multiply")
    subtract = functools.partial(draft.apply, "subtract")

    def halves(value: int) -> tuple[int, int]:
        """Two parts of 12 bits, so that products of parts are exact."""
        spread = multiply(value, draft.number(_bits(_SPLITTER), "float32"))
        high = subtract(spread, subtract(spread, value))
        return high, subtract(value, high)

    product = multiply(a, b)
    error = draft.apply("negative", product)
    for parts in itertools.product(halves(a), halves(b)):
        error = draft.apply("add", error, multiply(*parts))
    return product, error


def _constant(builder: Builder, value: float, shape: Shape) -> View:
    """One float32 in scratch memory, broadcast to a shape."""
    constant, draft = builder.scratch("float32", ()), Draft(())
    draft.store(constant, draft.number(_bits(value), "float32"))
    launch(builder, draft.finish())
    return constant.broadcast(shape)


def _moments(builder: Builder, problem: Moments, x: View) -> None:
    axes = measured_groups(problem).axes
    count = math.prod(x.shape[axis] for axis in axes)
    for name, result in ("mean", problem.mean), ("var", problem.var):
        Reduce.of(FORMULAS[name], x, result, axes, count).plan(builder)


def _softmax(builder: Builder, problem: Softmax, x: View) -> None:
    """Subtract the element with the best score, which the mask and the scale's sign decide."""
    draft, groups = Draft(x.shape), Groups(problem.x, problem.axes)
    value, scale = draft.convert(draft.load(x), "int64"), draft.number("scale_bits", "float32")
    rough = draft.difference(value, draft.first_along(problem.axes, value))
    score = draft.apply("multiply", rough, scale)
    if problem.mask and problem.mask.dtype == "bool":
        hidden = draft.number(_bits(-math.inf), "float32")
        score = draft.apply("where", draft.load(problem.mask), score, hidden)
    elif problem.mask:
        score = draft.apply("add", score, draft.convert(draft.load(problem.mask), "float32"))
    is_best = draft.apply("equal", score, _of_groups(builder, draft, "max", score, groups))

    # Several elements may round to that score, and integers decide among them. Inverting reverses
    # their order, and cannot overflow as negating can.
    is_reversed = draft.apply("less", scale, draft.number(0, "float32"))
    inversion = draft.apply("negative", draft.convert(is_reversed, "int64"))
    rank = draft.apply("bitwise_xor", value, inversion)
    lowest = _of_groups(builder, draft, "min", rank, groups)
    top = _of_groups(builder, draft, "max", draft.apply("where", is_best, rank, lowest), groups)
    shifted = draft.difference(value, draft.apply("bitwise_xor", top, inversion))
    launch(builder, draft.needed_for(draft.store(problem.x, shifted)))
    problem.plan(builder)


def _room_for_x(builder: Builder, x: View, given: View) -> View:
    """An integer x has a float32 copy, which nothing has filled. Any other is the user's own."""
    return x if given.dtype in INTEGERS else builder.scratch("float32", x.shape, x.order)


def _of_groups(builder: Builder, draft: Draft, name: str, value: int, groups: Groups) -> int:
    """Reduce a step over each group, and return a step that loads the results.

    Where several cells are joined into a group, the first one stands for them all.
    """
    x, axes, dtype = groups.view, groups.axes, draft.steps[value].dtype
    order = x.order
    if groups.joined > 1:  # This makes a group's cells neighbours.
        others = (axis for axis in order if axis not in groups.channel_axes)
        order = *others, *groups.channel_axes
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    table = builder.scratch(dtype, shape, order)
    count = x.size // table.size
    Reduce(FORMULAS[name], draft.needed_for(value), table, axes, order, count).plan(builder)
    if groups.joined > 1:
        cells = dense(dtype, (table.size // groups.joined, groups.joined), slot=table.slot)
        table = builder.scratch(dtype, shape, order)
        combine(
            builder, cells._replace(slot=table.slot), cells._replace(strides=(groups.joined, 0))
        )
    return draft.load(table)
