"""`vknorm mutate`: plant faults in a shader one at a time, and see which a command misses."""

import argparse
import contextlib
import math
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import vknorm
from vknorm._api.internal import decoded, read
from vknorm._cli.signals import unwinding_on
from vknorm._core.files import report_file
from vknorm._core.formats import Format
from vknorm.testing._faults import Fault, faults
from vknorm.testing._mutants import Driver

FORMAT = Format("vknorm-mutate", version=1, noun="report of `vknorm mutate`")
ERROR_STATUS = 2  # since 1 says that a fault survived
_SHOWN_BYTES = 4000  # from the end of the output of a command that fails with no fault

_EXAMPLES = """examples:
  vknorm mutate shader.comp -- pytest -x tests/
  vknorm mutate shader.comp --sample 20 --seed 1 --json faults.json -- python check.py

The exit status is 0 if every fault is caught, 1 if some survive, and 2 if the command fails
with no fault or never loads that shader.

A fault is a dropped barrier or store, a comparison that is off by one, a swapped operator or a
changed constant. It goes in wherever the command compiles that text through vknorm, also as an
include or a string, but not into precompiled SPIR-V. A fault that hangs or crashes the command is
caught, and one that does not compile is not counted.

--json writes one object with format ("vknorm-mutate"), version (1), vknorm, shader, command,
sample, seed, complete and faults. Each fault has line, column, kind, old, new and an outcome:
caught, hung, crashed, survived or invalid.

Ctrl-C, SIGTERM, SIGHUP or SIGQUIT ends the command and the processes that it started. The faults
tried so far are summed up and written to --json, with complete false."""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "mutate",
        help="plant faults in a shader, and name those that your tests miss",
        usage="%(prog)s SHADER [options] -- COMMAND ...",
        description="Plant small faults in a shader, one at a time, and run a command on each. "
        "The file is never changed.",
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    add("shader", type=Path, help="GLSL that the command compiles through vknorm, or an include")
    add("--sample", type=int, metavar="N", help="try only N faults, picked at random")
    add("--seed", type=int, default=0, help="of that sample (default: 0)")
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="for one run (default: 10 more than three times the run with no fault)",
    )
    add("--json", type=Path, metavar="FILE", help="write every fault and its outcome")


def run(args: argparse.Namespace) -> int:
    text, chosen = _checked(args)
    records = []
    counts = Counter[str]()
    # The command has a session of its own, so the terminal's quit key does not reach it either.
    with unwinding_on("SIGQUIT"), contextlib.ExitStack() as stack:
        file = stack.enter_context(report_file(args.json, args.shader))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        try:
            for record in _trials(args, text, chosen, folder):
                records.append(record)
                counts[record["outcome"]] += 1
                progress = f"{len(records)}/{len(chosen)}: {counts['survived']} missed"
                if record["outcome"] == "survived":
                    print(_line(args.shader, record).ljust(len(progress)), flush=True)
                ending = "\r" if sys.stderr.isatty() else "\n"
                print(progress, end=ending, file=sys.stderr, flush=True)
        finally:
            # A run that is stopped keeps its results. The report comes first, since the terminal
            # may be gone.
            if records:
                if file:
                    file.write(_report(args, records, len(records) == len(chosen)))
                stack.close()
                print(_summary(counts, len(chosen)), flush=True)
    if counts["invalid"] == len(chosen):
        raise ValueError("no fault compiled, so nothing was tested")
    return 1 if counts["survived"] else 0


def _trials(
    args: argparse.Namespace, text: str, chosen: Sequence[Fault], folder: Path
) -> Iterator[dict[str, Any]]:
    """Run the command on each fault, and yield the fault's record with its outcome."""
    driver = Driver(folder, text)
    seconds_without_fault = _time_without_fault(args, driver)
    timeout = args.timeout or 3 * seconds_without_fault + 10
    for fault in chosen:
        outcome = driver.outcome(fault.planted_in(text), args.words, timeout, subprocess.DEVNULL)
        yield _record(text, fault) | {"outcome": outcome}


def _report(args: argparse.Namespace, records: list[dict[str, Any]], complete: bool) -> bytes:
    report = {
        "vknorm": vknorm.__version__,
        "shader": str(args.shader),
        "command": args.words,
        "sample": args.sample,
        "seed": args.seed,
        "complete": complete,
        "faults": records,
    }
    return FORMAT.encode(report)


def _checked(args: argparse.Namespace) -> tuple[str, list[Fault]]:
    if not args.words:
        raise ValueError("give the command after --, as in `vknorm mutate a.comp -- pytest -x`")
    for flag, value in {"--sample": args.sample, "--timeout": args.timeout}.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{flag} must be more than 0; got {value}")
    text = decoded(read(args.shader))
    if "\0" in text:
        raise ValueError(f"{args.shader} is not UTF-8 text; faults are planted in GLSL, not SPIR-V")
    found = faults(text)
    if not found:
        raise ValueError(f"{args.shader} has no code to plant a fault in")
    count = min(args.sample or len(found), len(found))
    return text, sorted(random.Random(args.seed).sample(found, count))


def _time_without_fault(args: argparse.Namespace, driver: Driver) -> float:
    """Check that the command passes and uses the shader, and return the seconds that it takes."""
    command = shlex.join(args.words)
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        status = driver.status_without_fault(args.words, args.timeout, log)
        if status != 0:
            length = log.seek(0, os.SEEK_END)
            log.seek(max(length - _SHOWN_BYTES, 0))
            print(decoded(log.read()), end="", file=sys.stderr)
            how = "runs out of time" if status is None else f"fails with status {status}"
            raise ValueError(f"`{command}` {how} with no fault")
    if not driver.was_loaded:
        raise ValueError(f"`{command}` never loads {args.shader} as GLSL through vknorm")
    return time.perf_counter() - start


def _record(text: str, fault: Fault) -> dict[str, Any]:
    return {
        "line": text.count("\n", 0, fault.start) + 1,
        "column": fault.start - text.rfind("\n", 0, fault.start),
        "kind": fault.kind,
        "old": " ".join(text[fault.start : fault.end].replace("\\\n", " ").split()),
        "new": fault.new,
    }


def _line(shader: Path, record: dict[str, Any]) -> str:
    change = "changed `{old}` to `{new}`" if record["new"] else "dropped `{old}`"
    return f"{shader}:{record['line']}:{record['column']}: {change.format(**record)}"


def _summary(counts: Counter[str], chosen: int) -> str:
    tried = counts.total() - counts["invalid"]
    missed = counts["survived"]
    text = f"{tried - missed} of {tried} faults caught"
    if ways := [f"{counts[way]} {way}" for way in ("hung", "crashed") if counts[way]]:
        text += f" ({', '.join(ways)})"
    text += f", {missed} missed"
    if counts["invalid"]:
        text += f"; {counts['invalid']} more did not compile"
    if counts.total() < chosen:
        text += f"; stopped with {chosen - counts.total()} not tried"
    return text
