"""Show that `vknorm check` can fail: plant the faults of shader_faults.py, one at a time.

The exit status is 1 if a fault survives that has no stated reason to, or cannot be planted.
"""

import argparse
import contextlib
import faulthandler
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from shader_faults import FAULTS, Fault

import vknorm
from vknorm._api.device import engine_of
from vknorm._cli.signals import unwinding_on
from vknorm._planning.target import Target
from vknorm._shaders import mutation
from vknorm._shaders.library import Library, library, with_mutation
from vknorm.testing._mutants import Driver
from vknorm.testing._runner import Outcome, run_trial
from vknorm.testing._selection import select, shaders_of
from vknorm.testing._simulated_trials import Simulator
from vknorm.testing._trial import Trial

SHADERS = Path(__file__).resolve().parent.parent / "shaders"
SIMULATOR = "simulator"
DEVICES = ("swiftshader", "llvmpipe", SIMULATOR)
_PATIENCE = 120  # seconds for one case, after which the fault has hung the driver
_MARK = "event: "  # starts the lines of `run_cases`, among whatever a driver prints


def _source() -> Path:
    return Path(os.environ.get("VKNORM_SHADERS") or SHADERS)


def planted(fault: Fault, source: Path) -> str:
    """Return the text of its file."""
    text = (source / fault.file).read_text("utf-8")
    if (count := text.count(fault.old)) != 1:
        raise ValueError(f"{fault.old!r} occurs {count} times in {fault.file}, and must occur once")
    return text.replace(fault.old, fault.new)


def _say(event: str, text: str = "") -> None:
    print(f"\n{_MARK}{json.dumps([event, text])}", flush=True)


@contextlib.contextmanager
def _opened(selector: str) -> Iterator[tuple[Target, Callable[[Trial, Library], Outcome]]]:
    """Yield the target of a device or of the simulator, and what runs a case there."""
    if selector == SIMULATOR:
        yield Simulator(library()).target, lambda case, shaders: Simulator(shaders).run(case)
        return
    with vknorm.Device(selector) as device:
        yield engine_of(device).target, lambda case, shaders: run_trial(device, case, shaders)


def run_cases(fault: Fault, selector: str) -> int:
    """Be the command that the fault must fail: run the cases whose code it changes."""
    # The device gets the clean shaders, or a fault could make it turn its subgroups off.
    folder = Path(os.environ.pop(mutation.VARIABLE))
    clean = library()
    faulty = with_mutation(clean, _source(), folder)
    with _opened(selector) as (own, run):
        target = replace(own, shaders=clean)
        cases = select([fault.first], target=target)[0]
        if not fault.unseen:
            cases = [*cases, *select([])[0]]
        for case in dict.fromkeys(cases):
            faulthandler.dump_traceback_later(_PATIENCE, exit=True)
            shaders = shaders_of(case, target) & faulty.touched
            changed = [name for name in shaders if faulty[name].code != clean[name].code]
            if not changed:
                continue
            _say("running", case.name)
            if problem := run(case, faulty).problem:
                _say("verifying", case.name)
                if run(case, clean).problem:
                    raise ValueError(f"{case.name} fails without the fault")
                _say("caught", f"{case.name}: {problem.splitlines()[0]}")
                return 1
    return 0


def hunt(fault: Fault, selector: str) -> str | None:
    """Say how the cases catch the planted fault on one device, or return None if they do not."""
    command = [sys.executable, __file__, "--run-cases", json.dumps(asdict(fault)), selector]
    mutant = planted(fault, _source())
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        driver = Driver(Path(folder), (_source() / fault.file).read_text("utf-8"))
        outcome = driver.outcome(mutant, command, None, log)
        log.seek(0)
        lines = log.read().decode(errors="replace").splitlines()
    if outcome == "survived":
        return None
    events = [json.loads(line.removeprefix(_MARK)) for line in lines if line.startswith(_MARK)]
    event, text = events[-1] if events else ("starting", "")
    if event == "caught":
        return str(text)
    if event == "running":
        return f"{text}: the driver crashed or hung"
    raise ValueError(text if event == "error" else f"the process ended while {event} {text}")


def try_fault(fault: Fault, devices: Sequence[str]) -> tuple[str, str]:
    """Return the verdict and its evidence."""
    try:
        for device in devices:
            if evidence := hunt(fault, device):
                return "caught", f"on {device} by {evidence}"
    except ValueError as error:
        return "ERROR", str(error)
    return ("unseen", fault.unseen) if fault.unseen else ("SURVIVED", "no case fails")


def try_faults(faults: Sequence[Fault], devices: Sequence[str]) -> int:
    for device in devices:
        if device != SIMULATOR:
            vknorm.Device(device).close()
    verdicts = []
    for fault in faults:
        verdict, evidence = try_fault(fault, devices)
        verdicts.append(verdict)
        print(f"{verdict:<8} {fault.name} ({fault.file}): {evidence}", flush=True)
    caught, unseen = verdicts.count("caught"), verdicts.count("unseen")
    wrong = len(faults) - caught - unseen
    print(f"{caught} caught, {unseen} that cannot be shown here, {wrong} unexplained")
    return 1 if wrong else 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="of a fault, or of a shader file")
    parser.add_argument(
        "--device",
        action="append",
        help=f"may be repeated; each gets what survived so far (default: {', '.join(DEVICES)})",
    )
    parser.add_argument("--run-cases", nargs=2, help=argparse.SUPPRESS)  # how `hunt` starts it
    args = parser.parse_args(argv)
    if args.run_cases:
        fields, selector = args.run_cases
        try:
            return run_cases(Fault(**json.loads(fields)), selector)
        except Exception as error:
            _say("error", str(error))
            return 2
    for name in args.names:
        if not any(name in (fault.name, fault.file) for fault in FAULTS):
            parser.error(f"no fault is called {name!r}; tools/shader_faults.py lists them")
    faults = [f for f in FAULTS if not args.names or {f.name, f.file} & set(args.names)]
    try:
        # Unwinding kills the process in which a fault may have hung the driver.
        with unwinding_on("SIGTERM", "SIGHUP", "SIGQUIT"):
            return try_faults(faults, args.device or DEVICES)
    except vknorm.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
