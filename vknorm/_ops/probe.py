"""The known-answer test of a driver: the private operation, its question and its answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vknorm._core.view import View, dense
from vknorm._ops.declaration import Input, Operation, Result
from vknorm._planning.builder import Builder, Pass

SHAPE = 256, 4
# What each column of the answer shows.
TOPICS = "constants that size arrays", "sums over a workgroup", "rounding to float16", "NaN"
_WORKGROUP, _TEAM, _PACKS = 128, 64, 5
# Just under and over a tie, both ties, the largest float16, and what overflows.
_HALVES = 1 + 1 / 2050, 1 + 1 / 2040, 1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, 1e9
_DIFFERENCES = (np.nan, 1), (1, np.nan), (np.inf, np.inf), (3, 1)


def question() -> NDArray[np.float32]:
    count = SHAPE[0]
    parts = np.arange(1, count + 1), np.resize(_HALVES, count), np.resize(_DIFFERENCES, (count, 2))
    return np.column_stack(parts).astype(np.float32)


@np.errstate(over="ignore", invalid="ignore")
def answer(x: NDArray[Any]) -> NDArray[np.uint32]:
    numbers, halves = x[:, 0], np.stack([x[:, 1], -x[:, 1]], 1).astype(np.float16)
    columns = [
        numbers + numbers % _PACKS + 1000 * _WORKGROUP,
        numbers.reshape(-1, _TEAM).sum(1).repeat(_TEAM) * (_TEAM + 1),
        halves.view(np.uint32),
        np.isnan(x[:, 2] - x[:, 3]),
    ]
    return np.column_stack(columns).astype(np.uint32)


@dataclass(frozen=True)
class Probe:
    x: View
    y: View

    def plan(self, builder: Builder) -> None:
        constants = {"PACKS": _PACKS, "CAREFUL_HALVES": builder.target.truncates_halves}
        constants |= {} if builder.target.serial else {"TEAM": _TEAM}
        quads = {n: dense("quad", SHAPE[:1], slot=v.slot) for n, v in vars(self).items()}
        spans = dict.fromkeys(quads, (0, SHAPE[0]))
        shader = builder.variant("probe", _TEAM, bindings=False)
        builder.launch(Pass(shader, constants, {}, quads, lambda *_: spans, _WORKGROUP), SHAPE[0])


def _probe(x: Input) -> Result:
    return Probe(x, dense("uint32", SHAPE)), {}


PROBE = Operation(_probe, "y")
