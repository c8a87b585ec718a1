"""A view that a pass reads or writes where it lies, gaps and all: shaders/common/view.glsl."""

import itertools

from vknorm._core.view import Shape, View, coalesce
from vknorm._planning.integers import gcd, reciprocal

_LEVELS = 2


class Gapped(View):
    """Its elements in C order are those of the pass's dense tensor, and lie ever further on."""

    __slots__ = ()

    @classmethod
    def of(cls, view: View, order: Shape) -> "Gapped | None":
        runs = [(n, stride) for n, (stride,) in coalesce([view.transpose(order)])]
        runs += [] if runs and runs[-1][1] == 1 else [(1, 1)]
        shape, strides = zip(*runs, strict=True)
        made = cls(view.dtype, shape, strides, view.offset, view.slot)
        gaps = [gap for _, gap in made.levels()]
        return made if len(gaps) <= _LEVELS and min(gaps, default=1) > 0 else None

    def levels(self) -> list[tuple[int, int]]:
        """(period, gap), from the innermost."""
        runs, found, period = list(zip(self.shape, self.strides, strict=True))[::-1], [], 1
        for (length, inner), (_, outer) in itertools.pairwise(runs):
            found.append((period := period * length, outer - length * inner))
        return found

    def place(self, index: int) -> int:
        return index + sum(index // period * gap for period, gap in self.levels())

    def constants(self, name: str, most_grain: int) -> dict[str, int]:
        levels = self.levels()
        found = {f"{name}_GRAIN": min(most_grain, grain_of(self))}
        for level, (period, gap) in zip(("INNER", "OUTER"), levels, strict=False):
            found.setdefault(f"{name}_PERIOD", period)
            numbers = zip(("GAP", "MULTIPLIER", "SHIFT"), (gap, *reciprocal(period)), strict=True)
            found |= {f"{name}_{level}_{what}": number for what, number in numbers}
        return found


def grain_of(view: View) -> int:
    """The widest access that is always aligned, in a view that a pass takes."""
    if not isinstance(view, Gapped):
        return 8
    return gcd(8, view.offset, *itertools.chain(*view.levels()))
