"""What holds while a test runs: what it allows, its coverage, and the command that repeats it."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

from vknorm import Device
from vknorm._api.internal import Coverage, Simulation
from vknorm.testing._runner import profile_of

_Value = TypeVar("_Value")
# Those that chose the device of the running test.
pytest_flags: ContextVar[Sequence[str]] = ContextVar("pytest_flags", default=())
# The innermost `guarded` or `simulated` says whether output may stay unwritten.
allows_partial: ContextVar[bool] = ContextVar("allows_partial", default=False)
# Each of these takes in what the simulator reaches, in any thread.
coverages: list[Coverage] = []


@contextlib.contextmanager
def setting(variable: ContextVar[_Value], value: _Value) -> Iterator[None]:
    before = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(before)  # a token would not serve where a fixture ends in another context


def note_coverage(simulation: Simulation) -> None:
    for coverage in coverages:
        coverage.add(simulation)


def repeat_command(device: Device | None) -> str:
    words = ["python", *sys.orig_argv[1:]]
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        words = ["pytest", test.rpartition(" (")[0], *pytest_flags.get()]
    if device is None or pytest_flags.get():
        return shlex.join(words)
    variables = {"VKNORM_DEVICE": str(device.info.index)}
    if profile := profile_of(device):
        variables["VKNORM_PROFILE"] = profile
    # PowerShell takes a POSIX shell's quotes, but sets variables in its own way.
    form = "$env:{}='{}'; " if sys.platform == "win32" else "{}={} "
    return "".join(form.format(*item) for item in variables.items()) + shlex.join(words)
