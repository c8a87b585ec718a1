"""Runs cases on a device, and says what went wrong."""

import hashlib
import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vknorm import Device
from vknorm._api.internal import (
    PROFILES,
    Call,
    Dispatch,
    Library,
    engine_of,
    library,
    target_of,
)
from vknorm.testing._accuracy import worst_error, worst_member_error, worst_sum_error
from vknorm.testing._arena import FINITE_POISON, GUARD, NAN_POISON, Arena, Memory
from vknorm.testing._members import MEMBERS, declared
from vknorm.testing._trial import Trial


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
        return list(dict.fromkeys(dispatch.shader.name for dispatch in self.dispatches))


def run_trial(device: Device, case: Trial, shaders: Library | None = None) -> Outcome:
    """Run within `device`'s own limits. A failure is an outcome, never an exception."""
    outcome, shaders = Outcome(case), shaders or library()
    try:
        call = case.prepare(replace(engine_of(device).target, shaders=shaders))
        outcome = replace(outcome, dispatches=call.plan.dispatches)
        outcome = _judge(device, call, outcome)
    except Exception as error:
        outcome = replace(outcome, problem=f"raised {type(error).__name__}: {error}")
    if outcome.problem is None:
        return outcome

    command = ["vknorm", "check", "--device", str(device.info.index)]
    if profile := profile_of(device):
        command += ["--profile", profile]
    if shaders.edited:
        command += ["--shaders", str(shaders.edited)]
    lines = [
        f"{case.name}: {outcome.problem}",
        f"  call:   {case.call_text()}",
        *dict.fromkeys(f"  shader: {_dispatch_text(d)}" for d in outcome.dispatches),
        f"  repeat: {shlex.join([*command, case.name])}",
    ]
    return replace(outcome, explanation="\n".join(lines))


def profile_of(device: Device) -> str | None:
    """Name a profile that gives the device the limits it has, unless they are its own."""
    own, held = target_of(engine_of(device).hardware), engine_of(device).first_target
    matches = (name for name, caps in PROFILES.items() if own.capped(caps) == held)
    return None if held == own else next(matches, None)


def _dispatch_text(dispatch: Dispatch) -> str:
    constants = (f"{name}={value}" for name, value in sorted(dispatch.constants.items()))
    return " ".join([dispatch.shader.name, *constants])


def _judge(device: Device, call: Call, outcome: Outcome) -> Outcome:
    """Run twice. The first run is the plan as it is. In the second the bindings take in the guards,
    since many drivers drop a write outside a binding, and another poison shows what reads it.
    """
    operation, arguments = outcome.case.operation, outcome.case.arguments()
    arena = Arena(call)
    starts = [arena.fill(arguments, poison) for poison in (NAN_POISON, FINITE_POISON)]
    runs = [arena.run(device, starts[0], 0), arena.run(device, starts[1], GUARD)]
    stray = next(filter(None, map(arena.stray_write, starts, runs)), None)

    outputs = {name: arena.array(runs[0], view) for name, view in arena.outputs.items()}
    results = list(outputs.values())[: len(declared(operation).results)]
    if member := MEMBERS.get(operation):
        errors = [worst_member_error(results[0], member, arguments)]
    else:
        errors = [worst_error(results if results[1:] else results[0], operation, **arguments)]
    if "sum_out" in outputs:
        errors.append(worst_sum_error(outputs["sum_out"], operation, **arguments))
    worst = max(errors, key=lambda error: error.ratio)

    problems = [str(worst) if worst.ratio > 1 else None, stray, _difference(arena, starts, runs)]
    problem = "; ".join(filter(None, problems)) or None
    return replace(outcome, problem=problem, error=worst.ratio, digest=_digest(outputs))


def _difference(arena: Arena, starts: list[Memory], runs: list[Memory]) -> str | None:
    """Describe the first element whose bits the two runs disagree on."""
    for name, view in arena.outputs.items():
        bits = [arena.bits(run, view) for run in runs]
        if (differs := bits[0] != bits[1]).any():
            index = tuple(int(i) for i in np.unravel_index(differs.argmax(), view.shape))
            if [b[index] for b in bits] == [arena.bits(start, view)[index] for start in starts]:
                return f"{name}{list(index)} was never written"
            one, other = (float(arena.array(run, view)[index]) for run in runs)
            return f"{name}{list(index)} is {one:.9g} in one run and {other:.9g} in the next"
    return None


def _digest(outputs: Mapping[str, Any]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in outputs.values())).hexdigest()[:16]
