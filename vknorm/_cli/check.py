"""`vknorm check`: test every shader variant and plan on a device, or in the simulator."""

import argparse
import contextlib
import gc
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vknorm import Device
from vknorm._api.internal import SUBGROUP_SIZES, Library, Target, compile_edited, engine_of, library
from vknorm._cli import models
from vknorm._core.files import report_file
from vknorm.testing import _report
from vknorm.testing._runner import Outcome, profile_of, run_trial
from vknorm.testing._selection import OWN_SHADERS, edited_shaders, select
from vknorm.testing._simulated_trials import Simulator
from vknorm.testing._trial import Trial

# A translated shader is very many objects and no garbage. At Python's own threshold, looking them
# over takes a third of a simulated check's time.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

_EPILOG = """\
A case is one call with seeded inputs. Its name gives the operation, the type, the shape and the
kind of values, and then the algorithm that it forces and any limits that it lowers. Without
ml_dtypes, the bfloat16 cases are left out.

the first line of a failure:
  result[...] is ..., exact ...       the element whose error is the largest share of its bound
  ... was never written               the element still holds the poison that it began with
  ... in one run and ... in the next  a race, or a read of memory that nothing wrote
  stray write at byte N of ...        a write outside the output; N counts from the buffer's start
  raised ...                          the driver refused a pipeline or was lost, or an edited
                                      shader no longer fits the code that calls it

With --simulate, a finding names its line if there are a compiler and the sources, as in a checkout
or with --shaders. --baseline calls a case "changed" if it has other bits and the same verdict;
only failing cases affect the exit status."""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "check",
        help="test every shader variant and plan on a device, or in the simulator",
        description="Run every shader variant and plan that a device supports against the float64 "
        "reference, with hard values and edge sizes; or, with --model, exactly the norms of an "
        "ONNX model. The exit status is 1 if a case fails.",
        epilog=_EPILOG,
    )
    add = parser.add_argument
    add(
        "filters",
        nargs="*",
        metavar="FILTER",
        help="run only the cases with this in their name or in a shader's; * stands for anything",
    )
    add("--device", help="an index, a kind or part of a name (default: the best GPU)")
    add("--profile", help="hold the device to a profile's limits, such as minimum")
    add(
        "--simulate",
        action="store_true",
        help="run in the simulator, which needs no driver and also finds races and stray accesses",
    )
    add(
        "--subgroup-size",
        action="append",
        type=int,
        choices=SUBGROUP_SIZES,
        metavar="N",
        help="with --simulate, only this size; may be repeated (default: each from 4 to 128)",
    )
    add("--quick", action="store_true", help="run a few cases that still reach every variant")
    add("--list", action="store_true", help="name the cases, and run nothing")
    add("--shaders", type=Path, metavar="DIR", help="compile and check an edited copy of shaders/")
    add("--json", type=Path, metavar="FILE", help="write a report")
    add("--baseline", type=Path, metavar="FILE", help="show what changed since an earlier report")
    add("-x", "--fail-fast", action="store_true", help="stop at the first failure")
    add("-v", "--verbose", action="store_true", help="name each case before it runs")
    models.add_arguments(parser)


@dataclass(frozen=True)
class _Subject:
    """What the cases run on."""

    target: Target
    profile: str | None
    described: dict[str, Any]  # as in a report
    run: Callable[[Trial], Outcome]


def _of_device(device: Device, shaders: Library) -> _Subject:
    return _Subject(
        replace(engine_of(device).target, shaders=shaders),
        profile_of(device),
        _report.of_device(device.info),
        lambda case: run_trial(device, case, shaders),
    )


def _of_simulator(args: argparse.Namespace, shaders: Library) -> _Subject:
    sizes = sorted(set(args.subgroup_size or SUBGROUP_SIZES))
    simulator = Simulator(shaders, args.profile and args.profile.lower(), sizes)
    described = _report.of_simulator(simulator.target, sizes)
    return _Subject(simulator.target, simulator.profile, described, simulator.run)


def _check_flags(args: argparse.Namespace) -> None:
    if args.list and (args.json or args.baseline):
        raise ValueError("--list runs nothing, so it cannot go with --json or --baseline")
    if args.json and args.json.is_dir():
        raise ValueError(f"--json must name a file; {args.json} is a directory")
    if args.simulate and (args.device is not None or args.model or args.dim):
        raise ValueError("--simulate opens no device, so it cannot go with --device or --model")
    if args.subgroup_size and not args.simulate:
        raise ValueError("--subgroup-size goes with --simulate")


def run(args: argparse.Namespace) -> int:
    _check_flags(args)
    baseline = _report.read_report(args.baseline) if args.baseline else None
    with contextlib.ExitStack() as stack:
        shaders = compile_edited(args.shaders) if args.shaders else library()
        if args.simulate:
            stack.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            subject, model = _of_simulator(args, shaders), None
        else:
            device = stack.enter_context(Device(args.device, profile=args.profile))
            subject, model = _of_device(device, shaders), models.read(args, device)
        target = subject.target
        left_out: Sequence[Trial] = []
        if model:
            cases = model.matching(args.filters)
        else:
            cases, left_out = select(args.filters, args.quick, target)
        if left_out:
            note = f"left out {_count(left_out)} of bfloat16, which needs `pip install ml_dtypes`"
            if not cases:
                raise ValueError(f"nothing to run: {note}")
            print(note, file=sys.stderr if args.list else sys.stdout)
        if args.list:
            print(*(case.name for case in cases), sep="\n")
            return 0

        # Opened first, so that a bad path does not cost a whole run.
        file = stack.enter_context(report_file(args.json, args.model))
        name, driver = subject.described["name"], subject.described["driver"]
        held = f", held to the profile {subject.profile}" if subject.profile else ""
        if model:
            print(model)
        print(f"checking {_count(cases)} on {name} ({driver}){held}", flush=True)
        outcomes: list[Outcome] = []
        try:
            for case in cases:
                if args.verbose:
                    print(case.name, flush=True)
                elif sys.stdout.isatty():
                    print(f"{len(outcomes)}/{len(cases)}", end="\r", flush=True)
                outcome = subject.run(case)
                if outcome.problem and model:  # its last line is the command that repeats it
                    outcome = replace(outcome, explanation=f"{outcome.explanation} {model.flags}")
                outcomes.append(outcome)
                if outcome.problem:
                    print(f"FAILED {outcome.explanation}", flush=True)
                    if args.fail_fast:
                        break
        except (KeyboardInterrupt, SystemExit):
            if outcomes:
                print(_summary(outcomes, len(cases), len(shaders.names)), flush=True)
            raise
        report = _report.make_report(
            subject.described, subject.profile, shaders.digest, outcomes, left_out
        )
        if model:
            report["model"] = model.stored()
        if file:
            file.write(_report.FORMAT.encode(report))
        summary = _summary(outcomes, len(cases), len(shaders.names))
    ran = {shader.partition(".")[0] for outcome in outcomes for shader in outcome.shaders}
    whole = len(outcomes) == len(cases) and not args.filters and not model
    never = sorted(edited_shaders(target) - ran) if whole else []
    if never:
        print(f"never ran {', '.join(never)}; {OWN_SHADERS}")
    if baseline:
        print(*_report.compare(baseline, report), sep="\n")
    print(summary)
    return 1 if any(outcome.problem for outcome in outcomes) else 0


def _summary(outcomes: Sequence[Outcome], chosen: int, variants: int) -> str:
    errors = [outcome.error for outcome in outcomes if outcome.problem is None]
    reached = {shader for outcome in outcomes for shader in outcome.shaders}
    text = f"{len(errors)} passed, {len(outcomes) - len(errors)} failed"
    if len(outcomes) < chosen:
        text += f", {chosen - len(outcomes)} not run"
    text += f"; reached {len(reached)} of {variants} shader variants"
    if len(errors) == len(outcomes):
        text += f"; the worst error is {max(errors):.2f} of its bound"
    return text


def _count(cases: Sequence[Trial]) -> str:
    return "1 case" if len(cases) == 1 else f"{len(cases)} cases"
