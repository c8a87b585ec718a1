"""What rows and columns share of the plan in which workgroups exchange their partials."""

import math
from dataclasses import replace

from vknorm._core.view import View
from vknorm._planning.builder import Pass
from vknorm._planning.integers import Span, ceil_div
from vknorm._planning.plan import ZEROS
from vknorm._planning.target import Target
from vknorm._planning.winners import Traits

_MIB = 1 << 20
# How far the writing runs behind the measuring, beyond one group. With 0 a workgroup writes what it
# measured, and so waits for later ones too, which must all be running.
_LAGS = 0, _MIB, 2 * _MIB, 4 * _MIB, 6 * _MIB
_MOST_HELD_PARTIALS = 128
_MOST_MEMBER_PARTIALS = 8
WORDS = 3  # of a partial


def lags(target: Target) -> tuple[int, ...]:
    """Those that tuning may choose. Without progress, the waits could outlast a watchdog."""
    return _LAGS if target.workgroups_progress else ()


def most_partials(target: Target, team: int, lag: int) -> int:
    """A workgroup may have to measure them all, and lavapipe ends loops after 65,535 turns."""
    most = 128 if target.kind == "cpu" else 2048
    if not lag:
        most = min(most, _MOST_HELD_PARTIALS)
    return min(most, team * _MOST_MEMBER_PARTIALS, target.max_workgroups // 2)


def traits(lag: int, numbers: dict[str, float]) -> Traits:
    """To tuning, holding and lagging are two methods, since neither can stand in for the other."""
    method = "exchange" if lag else "held exchange"
    return Traits(method, {**numbers, "lag": math.log2(1 + lag / _MIB) / 2})


def exchanging(
    target: Target,
    plain: Pass,
    *,
    teams: int,
    partials: int,
    units: int,
    lag: int,
    unit_bytes: int,
    in_place: bool = False,
) -> Pass:
    """Give a pass its lag and its zeros.

    Each unit is a workgroup, whose `teams` publish one partial each. A group has `partials`.
    """
    behind = 0
    if lag:
        behind = min(partials + ceil_div(lag, unit_bytes), units, target.max_workgroups // 2)
    words = WORDS + 1 if in_place else WORDS  # In place, a state follows each partial.
    zeros = View("float32", (units * teams * words,), (1,), 0, ZEROS)

    def spans(first: int, end: int) -> dict[str, Span]:
        return {**plain.spans(first, end), "zeros": (0, (end - first) * teams * words)}

    flags = {"PATIENCE": 8, "WITHHELD": True} if target.overrides.failing_waits else {}
    flags["ONE_EACH"] = partials <= plain.workgroup // teams
    return replace(
        plain,
        constants={**plain.constants, **flags},
        push={**plain.push, "lag": behind},
        operands={**plain.operands, "zeros": zeros},
        spans=spans,
        spare=behind,
    )
