"""A view that a pass reads or writes where it lies, gaps and all: shaders/common/view.glsl."""

import itertools
from collections.abc import Iterable, Mapping

from vknorm._core.view import Shape, View, coalesce
from vknorm._planning.integers import Span, gcd

# A cropped image has two levels of gaps: one after each row, and one after each plane.
_LEVELS = "INNER", "OUTER"
_PUSHED_NUMBERS = 6
# A norm's shaders have no room for the last two, which take the places of these operands' offsets.
_BORROWED = {"view_4": "residual_at", "view_5": "sum_at"}


class Gapped(View):
    """A view that differs from a dense tensor only by gaps, which come at fixed periods."""

    __slots__ = ()

    @classmethod
    def of(cls, view: View, order: Shape) -> "Gapped | None":
        runs = [(n, stride) for n, (stride,) in coalesce([view.transpose(order)])]
        if not runs or runs[-1][1] != 1:  # There is a gap after every element.
            runs.append((1, 1))
        shape, strides = zip(*runs, strict=True)
        made = cls(view.dtype, shape, strides, view.offset, view.slot)
        gaps = [gap for _, gap in made.levels()]
        return made if len(gaps) <= len(_LEVELS) and min(gaps, default=1) > 0 else None

    @classmethod
    def repeating(cls, view: View, period: int) -> "Gapped":
        """A view whose first `period` elements are dense, and then come again and again."""
        return cls(view.dtype, (view.size // period, period), (0, 1), view.offset, view.slot)

    def levels(self) -> list[tuple[int, int]]:
        """(period, gap), from the innermost."""
        runs = list(zip(self.shape, self.strides, strict=True))[::-1]
        found = []
        period = 1
        for (length, inner), (_, outer) in itertools.pairwise(runs):
            period *= length
            found.append((period, outer - length * inner))
        return found

    def place(self, index: int) -> int:
        """Where the dense tensor's element of that index lies."""
        return index + sum(index // period * gap for period, gap in self.levels())

    def places(self, indices: Span) -> Span:
        """A span that holds the places of those elements."""
        if 0 in self.strides:  # It repeats.
            return self.extent
        return self.place(indices[0]), self.place(indices[1] - 1) + 1


def grain_of(view: View) -> int:
    """The most elements that one access can move, so that it is aligned and meets no gap."""
    if not isinstance(view, Gapped):
        return 8
    return gcd(8, view.offset, *itertools.chain(*view.levels()))


def can_push(views: Iterable[View], has_residual_or_sum: bool) -> bool:
    """Whether one pass has room for the periods and gaps of all these."""
    room = _PUSHED_NUMBERS - len(_BORROWED) if has_residual_or_sum else _PUSHED_NUMBERS
    return len(_numbers(views)) <= room


def view_push(operands: Mapping[str, View]) -> dict[str, int]:
    """The periods and gaps of a pass's operands, under each name that they may have."""
    push = {f"view_{i}": number for i, (_, number) in enumerate(_numbers(operands.values()))}
    push |= {borrowed: push[name] for name, borrowed in _BORROWED.items() if name in push}
    return {f"view_{i}": 0 for i in range(_PUSHED_NUMBERS)} | push


def view_constants(operands: Mapping[str, View], pack_size: int) -> dict[str, int]:
    """How the shader reaches each view. No length or stride is among these constants."""
    numbers = _numbers(operands.values())
    constants = {}
    for name, view in operands.items():
        if not isinstance(view, Gapped):
            continue
        if grain_of(view) < pack_size:
            constants[f"{name}_GRAIN"] = grain_of(view)
        levels = view.levels()
        for level, (period, gap) in zip(_LEVELS, levels, strict=False):
            constants[f"{name}_{level}_PERIOD"] = numbers.index(("period", period))
            constants[f"{name}_{level}_GAP"] = numbers.index(("gap", gap))
        if levels and (inner_period := levels[0][0]) % pack_size:
            constants[f"{name}_PACK_GAPS"] = 1 if inner_period > pack_size else 2
    return constants


def _numbers(views: Iterable[View]) -> list[tuple[str, int]]:
    """Each period and each gap, once. Views of one shape mostly have the same periods."""
    numbers: list[tuple[str, int]] = []
    for view in views:
        for period, gap in view.levels() if isinstance(view, Gapped) else ():
            numbers += [n for n in (("period", period), ("gap", gap)) if n not in numbers]
    return numbers
