"""Runs cases on a device, and says what went wrong.

Every buffer of a call, scratch included, lies between guards. Guards, outputs, scratch and the gaps
of strided views are filled with poison, and the plan runs twice:

1. as planned, with NaN for poison;
2. with a finite poison, and with each binding extended over the guard after it, because a driver
   may silently drop a write outside a binding. An exchange is replayed here, in memory that held
   other partials, and its waits may succeed.

A case passes if every element is within the accuracy bound, nothing but outputs and scratch has
changed, and both runs give the same bits. An error from the driver fails only that case. Ordinary
calls do without a driver's subgroup shaders if those fail their first test. The check has no such
fallback, so it shows those failures.
"""

import hashlib
import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from vknorm import Device
from vknorm._api.internal import (
    MOST_ZEROS,
    PROFILES,
    ZEROS,
    Dispatch,
    Engine,
    Library,
    PreparedCall,
    Target,
    engine_of,
    library,
    target_of,
)
from vknorm._core.view import View
from vknorm.testing._accuracy import WorstError, worst_error, worst_member_error, worst_sum_error
from vknorm.testing._arena import POISONS, Arena, Memory
from vknorm.testing._members import MEMBERS, declared
from vknorm.testing._trial import Trial

_GUARD = 1024  # bytes
_FAILING = "PATIENCE", "WITHHELD"  # the constants that make an exchange's waits fail
_TURNS_OF_ZEROS = 3  # after so many dispatches that take the most, the queue hands them out again


@dataclass(frozen=True)
class Outcome:
    case: Trial
    dispatches: tuple[Dispatch, ...] = ()
    problem: str | None = None  # None if it passed
    error: float = math.inf  # the worst error over its bound
    digest: str | None = None  # of the results' bits
    explanation: str = ""  # of a failure, in full

    @property
    def shaders(self) -> list[str]:
        return list(dict.fromkeys(name for d in self.dispatches for name in d.shader.variants))


def run_trial(device: Device, case: Trial, shaders: Library | None = None) -> Outcome:
    """Run within `device`'s own limits. A failure is an outcome, never an exception."""
    engine, shaders = engine_of(device), shaders or library()
    outcome = attempt(case, replace(engine.target, shaders=shaders), partial(_run_twice, engine))
    if outcome.problem is None:
        return outcome
    return explained(outcome, ["--device", str(device.info.index)], profile_of(device), shaders)


def attempt(case: Trial, target: Target, run: Callable[["Judge"], Outcome]) -> Outcome:
    """Plan a case and run it. Whatever that raises becomes the outcome's problem."""
    outcome = Outcome(case)
    try:
        call = case.prepare(target)
        outcome = replace(outcome, dispatches=call.plan.dispatches)
        return run(Judge(case, call))
    except Exception as error:
        return replace(outcome, problem=f"raised {type(error).__name__}: {error}")


def explained(
    outcome: Outcome, flags: Sequence[str], profile: str | None, shaders: Library
) -> Outcome:
    """Describe a failure in full. `flags` tell `vknorm check` where it ran."""
    command = ["vknorm", "check", *flags]
    if profile:
        command += ["--profile", profile]
    if shaders.edited:
        command += ["--shaders", str(shaders.edited)]
    case = outcome.case
    lines = [
        f"{case.name}: {outcome.problem}",
        f"  call:   {case.call_text()}",
        *dict.fromkeys(f"  shader: {_dispatch_text(d)}" for d in outcome.dispatches),
        f"  repeat: {shlex.join([*command, case.name])}",
    ]
    return replace(outcome, explanation="\n".join(lines))


def profile_of(device: Device) -> str | None:
    """Name a profile that gives the device the limits it has, unless they are its own."""
    engine = engine_of(device)
    own = target_of(engine.hardware)
    if engine.first_target == own:
        return None
    matches = (name for name, caps in PROFILES.items() if own.capped(caps) == engine.first_target)
    return next(matches, None)


def _dispatch_text(dispatch: Dispatch) -> str:
    constants = (f"{name}={value}" for name, value in sorted(dispatch.constants.items()))
    return " ".join([dispatch.shader.name, *constants])


class Judge:
    """Lays out a case's buffers between guards, and judges what runs have made of them.

    The two `starts` have the same inputs and different poisons, which shows what reads those.
    """

    def __init__(self, case: Trial, call: PreparedCall) -> None:
        self.case, self.call = case, call
        self._views = {"result" if name == "out" else name: v for name, v in call.outputs.items()}
        sizes: dict[int, int] = {}
        for view in (*call.views.values(), *self._views.values()):
            sizes.setdefault(view.slot, view.buffer_bytes)
        self.arena = Arena(sizes | dict(enumerate(call.plan.scratch, call.slots)), _GUARD)
        self._arguments = case.arguments()

        self.starts = [self.arena.poisoned(poison) for poison in POISONS[:2]]
        member = MEMBERS.get(case.operation)
        inputs = [*(call.views.keys() - call.outputs.keys()), *(member.updated if member else ())]
        for start in self.starts:
            for name in inputs:
                self.arena.array(start, call.views[name])[...] = self._arguments[name]

    def outcome(self, runs: list[Memory]) -> Outcome:
        """`runs` has what became of the first start, or of both."""
        arena, views, starts = self.arena, self._views, self.starts[: len(runs)]
        outputs = {name: arena.array(runs[0], view) for name, view in views.items()}
        worst = worst_of(self.case.operation, outputs, self._arguments)
        problems = [
            str(worst) if worst.ratio > 1 else None,
            _stray_write(arena, self.call, views, starts, runs),
            _difference(arena, views, starts, runs) if len(runs) > 1 else None,
        ]
        problem = "; ".join(filter(None, problems)) or None
        return Outcome(self.case, self.call.plan.dispatches, problem, worst.ratio, _digest(outputs))


def _run_twice(engine: Engine, judge: Judge) -> Outcome:
    """The first run is the plan as it is. In the second the bindings take in the guards."""
    arena, call, starts = judge.arena, judge.call, judge.starts
    first = arena.loaded(engine, call, reaching=lambda _: False)(starts[0])
    return judge.outcome([first, _second_run(engine, arena, call, starts[1])])


def with_patience(dispatch: Dispatch) -> Dispatch:
    """The same dispatch, without what makes an exchange's waits fail."""
    kept = {name: value for name, value in dispatch.constants.items() if name not in _FAILING}
    return replace(dispatch, constants=kept)


def _second_run(engine: Engine, arena: Arena, call: PreparedCall, start: Memory) -> Memory:
    """Run with bindings that take in the guards.

    An exchange is replayed, as a graph would be, in words that held other partials before. Its
    waits are not made to fail this time.
    """
    dispatches = call.plan.dispatches
    if not any(part.slot == ZEROS for d in dispatches for part in d.ranges):
        return arena.loaded(engine, call, reaching=lambda _: True)(start)
    replayed = tuple(
        replace(
            with_patience(d),
            ranges=tuple(r._replace(size=MOST_ZEROS) if r.slot == ZEROS else r for r in d.ranges),
        )
        for d in dispatches
    )
    plan = replace(call.plan, dispatches=replayed)
    run = arena.loaded(engine, replace(call, plan=plan), reaching=lambda _: True)
    for _ in range(_TURNS_OF_ZEROS):
        run(arena.poisoned(POISONS[2]))
    return run(start)


def worst_of(operation: str, outputs: Mapping[str, Any], arguments: dict[str, Any]) -> WorstError:
    """`outputs` has the results, and then any `sum_out`."""
    results = list(outputs.values())[: len(declared(operation).results)]
    if member := MEMBERS.get(operation):
        return worst_member_error(results[0], member, arguments)
    errors = [worst_error(results if len(results) > 1 else results[0], operation, **arguments)]
    if "sum_out" in outputs:
        errors.append(worst_sum_error(outputs["sum_out"], operation, **arguments))
    return max(errors, key=lambda error: error.ratio)


def _stray_write(
    arena: Arena,
    call: PreparedCall,
    views: Mapping[str, View],
    starts: list[Memory],
    runs: list[Memory],
) -> str | None:
    """Describe the first byte that a run changed outside its outputs and its scratch buffers."""
    for start, run in zip(starts, runs, strict=True):
        changed = start ^ run
        for view in views.values():
            arena.bits(changed, view)[...] = 0
        for index in range(len(call.plan.scratch)):
            arena.bytes(changed, call.slots + index)[...] = 0
        if found := arena.first_of(changed):
            slot, at = found
            names = (name for name, v in (*call.views.items(), *views.items()) if v.slot == slot)
            name = next(names, f"scratch buffer {slot - call.slots}")
            return f"stray write at byte {at} of {name}, which has {arena.sizes[slot]} bytes"
    return None


def _difference(
    arena: Arena, views: Mapping[str, View], starts: list[Memory], runs: list[Memory]
) -> str | None:
    """Describe the first element whose bits the two runs disagree on."""
    for name, view in views.items():
        bits = [arena.bits(run, view) for run in runs]
        differs = bits[0] != bits[1]
        if differs.any():
            index = tuple(int(i) for i in np.unravel_index(differs.argmax(), view.shape))
            if [b[index] for b in bits] == [arena.bits(start, view)[index] for start in starts]:
                return f"{name}{list(index)} was never written"
            one, other = (float(arena.array(run, view)[index]) for run in runs)
            return f"{name}{list(index)} is {one:.9g} in one run and {other:.9g} in the next"
    return None


def _digest(outputs: Mapping[str, Any]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in outputs.values())).hexdigest()[:16]
