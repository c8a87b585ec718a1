"""Kernels in the simulator, in place of a device."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from vknorm._api.internal import SUBGROUP_SIZES, Call, Coverage, Finding, simulate, simulator
from vknorm._core import arguments as check
from vknorm.testing._context import allows_partial, note_coverage, setting


class Run:
    """What the calls within one `simulated` have done so far."""

    def __init__(self, subgroup_size: int) -> None:
        self.subgroup_size = subgroup_size
        self.printed: list[str] = []
        self.coverage = Coverage()

    @property
    def uncovered(self) -> list[str]:
        return self.coverage.uncovered()

    @property
    def untaken(self) -> list[str]:
        return self.coverage.untaken()


@contextlib.contextmanager
def simulated(*, subgroup_size: int = 32, partial: bool = False) -> Iterator[Run]:
    """Run each `Kernel` call of this thread in a simulator, on NumPy arrays and with no device.

    Parameters
    ----------
    subgroup_size : int
        4, 8, 16, 32, 64 or 128.
    partial : bool
        Allow elements of a write-only array to stay unwritten. A `guarded` within decides anew.

    Yields
    ------
    run
        `run.printed` has the lines of `debugPrintfEXT`. `run.uncovered` has the source lines that
        nothing reached, and `run.untaken` the branches that nothing took, as "file:line: ...".

    Raises
    ------
    AssertionError
        From a call with a race, an access out of bounds, a barrier that only some invocations
        reach, an undefined value that reaches a buffer, an address or a branch, an element that is
        never written, or a loop that never ends. Loops may take 1,048,576 iterations in all.
        The arrays then stay as they were.
    UnsupportedError
        From a call whose shader has something that the simulator cannot interpret, and from a
        `Graph` that has kernels.

    Notes
    -----
    A finding names the file and the line, also in an include. For SPIR-V without lines it names the
    function and the instruction. No device's limits apply. A call that fails adds no coverage.

    Writing the value that is there already is no race. A read is one, even if its value goes
    unused. Where another invocation writes only a part of a word that is read, the simulator tries
    the opposite of those bits, and reports the race if anything changes. Past some millions of such
    pairs it reports it anyway.

    Undefined values also come from `pow` of a negative number and from a shift that is too wide. A
    null or misaligned buffer address is a finding too.

    Examples
    --------
    >>> import numpy as np, vknorm.testing
    >>> fill = vknorm.Kernel('''#version 450
    ... layout(local_size_x = 64) in;
    ... layout(binding = 0) writeonly buffer Y { float y[]; };
    ... void main() { y[gl_GlobalInvocationID.x] = 1; }''')
    >>> with vknorm.testing.simulated():
    ...     fill(np.empty(60, np.float32), threads=60)
    Traceback (most recent call last):
    AssertionError: <source>:4: out of bounds: invocation 60 writes `y[60]`, past the end of its 60 elements
        void main() { y[gl_GlobalInvocationID.x] = 1; }
    """  # noqa: E501
    is_partial = check.flag("partial", partial)
    if subgroup_size not in SUBGROUP_SIZES:
        raise ValueError(f"subgroup_size must be one of {SUBGROUP_SIZES}; got {subgroup_size!r}")
    run = Run(int(subgroup_size))

    def run_call(call: Call) -> Mapping[int, NDArray[Any]]:
        __tracebackhide__ = True
        try:
            simulation = simulate(
                call, run.subgroup_size, partial=allows_partial.get(), printed=run.printed
            )
        except Finding as finding:
            # The simulator's own frames would only bury the message.
            raise AssertionError(str(finding)) from None
        run.coverage.add(simulation)
        note_coverage(simulation)
        return simulation.buffers

    with setting(simulator, run_call), setting(allows_partial, is_partial):
        yield run
