"""The schedules that were fastest on a device, by class of problem, and choosing by them.

A winner is only a description. What runs is the nearest legal candidate, so no table can make a
plan wrong.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

_REACH = 2  # how far a winner serves, as the sum of the differences of the coordinates


class ProblemClass(NamedTuple):
    family: str  # "rows" or "columns"
    kind: str
    coordinates: tuple[float, ...]  # binary logarithms of sizes


class Traits(NamedTuple):
    """What carries over from one shape to another."""

    method: str
    numbers: Mapping[str, float]

    def distance(self, other: "Traits") -> float:
        return sum(
            abs(value - other.numbers.get(name, value)) for name, value in self.numbers.items()
        )


class Schedule(Protocol):
    @property
    def traits(self) -> Traits: ...


Chosen = TypeVar("Chosen", bound=Schedule)


class Winners:
    """Each class has those that beat the planner's own choice, the best first."""

    def __init__(self, table: Mapping[ProblemClass, Sequence[Traits]]) -> None:
        self.table = table

    def pick(
        self, problem: ProblemClass, candidates: Callable[[], Iterable[Chosen]], own: Chosen
    ) -> Chosen:
        apart = {
            known: sum(
                abs(a - b) for a, b in zip(known.coordinates, problem.coordinates, strict=False)
            )
            for known in self.table
            if known[:2] == problem[:2]
        }
        nearest = min(apart, key=apart.__getitem__, default=None)
        for wanted in self.table[nearest] if nearest and apart[nearest] <= _REACH else ():
            if legal := [each for each in candidates() if each.traits.method == wanted.method]:
                return min(legal, key=lambda each: each.traits.distance(wanted))
        return own
