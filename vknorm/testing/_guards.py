"""The guards round a user's kernel: the simulator first, and the driver for what that leaves."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from vknorm._api.internal import (
    SUBGROUP_SIZES,
    Call,
    Dispatch,
    Engine,
    Finding,
    Shader,
    Simulation,
    check_same_results,
    sample_within,
    simulate,
    uses_atomics,
    watcher,
)
from vknorm._core import arguments as check
from vknorm._core.errors import UnsupportedError
from vknorm.testing._context import allows_partial, note_coverage, repeat_command, setting
from vknorm.testing._poison import driver_finding

# One run of the simulator may take so many instructions, each times the invocations that it serves.
MOST_WORK = 1 << 28
# Once the driver has shown a fault, its line is worth a longer wait.
_WORK_FOR_A_LINE = 16 * MOST_WORK

_warned: set[tuple[str, str, str]] = set()


@contextlib.contextmanager
def guarded(
    *,
    partial: bool = False,
    repeatable: bool = True,
    subgroup_sizes: Iterable[int] = SUBGROUP_SIZES,
) -> Iterator[None]:
    """Check each `Kernel` call of this thread. The innermost `guarded` wins.

    A call is first simulated on copies of its arrays, and prints what `debugPrintfEXT` says. If all
    is well, it then runs on its device as usual. A `Graph` is replayed one dispatch at a time, so
    that each of its kernels is checked on the values that it gets. `benchmark` checks nothing.

    Parameters
    ----------
    partial : bool
        Allow elements of a write-only array to stay unwritten.
    repeatable : bool
        False allows results to differ between runs and between subgroup sizes, as with atomics.
        A race still fails.
    subgroup_sizes : sequence of int
        A shader that uses subgroups is simulated at each of these. Under a profile that has some
        of them, it is simulated at just those.

    Raises
    ------
    AssertionError
        From a call with any fault that `simulated` finds, or whose results depend on the subgroup
        size or differ between runs. The arrays then stay as they were.

    Warns
    -----
    RuntimeWarning
        Once for a shader that cannot be simulated, or that takes over 2**28 instructions times
        invocations, so that only a sample of its workgroups is. Such a call is also run on the
        driver, between guards of poison.

    Notes
    -----
    An instruction counts for at least 1,024 invocations. A sample has the first workgroup, the last
    and some seeded others. A loop that runs past that much work is left to the driver, where it can
    hang if it never ends; `simulated` follows it further.

    A shader with atomics is run on the driver too, with no warning, unless `repeatable` is False.
    Such a check is three runs between different poisons. It shows stray writes, stray reads that
    change a result, unwritten output and bits that vary. A guard is as large as the largest array,
    from 64 KiB to 4 MiB, and 64 KiB before an array. Images have none, and neither do bindings
    whose `.length()` is read.

    Results of different subgroup sizes are compared in the array's dtype, so floats that are passed
    as bytes must agree exactly. Only the smallest size prints.

    Examples
    --------
    >>> import numpy as np, vknorm.testing
    >>> fill = vknorm.Kernel('''#version 450
    ... layout(local_size_x = 64) in;
    ... layout(binding = 0) writeonly buffer Y { float y[]; };
    ... void main() { y[gl_GlobalInvocationID.x] = 1; }''')
    >>> with vknorm.testing.guarded():  # doctest: +ELLIPSIS
    ...     fill(np.empty(60, np.float32), threads=60)
    Traceback (most recent call last):
    AssertionError: <source>:4: out of bounds: invocation 60 writes `y[60]`, past the end of its 60 ...
    """  # noqa: E501
    is_partial = check.flag("partial", partial)
    guard = _Guard(is_partial, check.flag("repeatable", repeatable), _sizes(subgroup_sizes))
    with setting(watcher, guard), setting(allows_partial, is_partial):
        yield


def _sizes(given: Iterable[int]) -> list[int]:
    sizes = list(given) if isinstance(given, Iterable) else [given]
    if not sizes or any(size not in SUBGROUP_SIZES for size in sizes):
        raise ValueError(f"subgroup_sizes must be some of {SUBGROUP_SIZES}; got {given!r}")
    return sorted(set(map(int, sizes)))


@dataclass(frozen=True)
class _Guard:
    partial: bool
    repeatable: bool
    subgroup_sizes: Sequence[int]

    def check(self, engine: Engine, dispatch: Dispatch, call: Call) -> None:
        __tracebackhide__ = True
        own_sizes = engine.first_target.subgroup_sizes
        sizes = [size for size in self.subgroup_sizes if size in own_sizes] or self.subgroup_sizes
        runs = _Runs(call, self.partial)
        try:
            is_complete = runs.judge(sizes, self.repeatable)
            # The simulator runs atomics in just one order, so only a driver can show another.
            if is_complete and not (self.repeatable and uses_atomics(call.shader)):
                return
            on_driver = functools.partial(
                driver_finding, engine, dispatch, call, self.partial, self.repeatable
            )
            if finding := engine.aside(on_driver):
                runs.look_for_a_line()
                raise finding
        except Finding as finding:
            shape = f"workgroups={call.grid} of {call.shader.interface.workgroup_size}"
            where = runs.description() if finding.sites else f"on {engine.hardware.name}"
            lines = [
                str(finding),
                f"  call:   {shape}, {where}",
                f"  repeat: {repeat_command(engine.owner())}",
            ]
            raise AssertionError("\n".join(lines)) from None


class _Runs:
    """The simulator's runs of one call."""

    def __init__(self, call: Call, partial: bool) -> None:
        self._call = call
        self._partial = partial
        self._size = 0  # the subgroup size of the latest run
        self._sample: list[int] | None = None
        self._is_cut_short = False  # whether some run did not get through its workgroups

    def judge(self, sizes: Sequence[int], must_agree: bool) -> bool:
        """Raise the first `Finding`. Return whether all of the call was simulated."""
        shader = self._call.shader
        try:
            if not self._call.program.uses_subgroups:
                sizes = sizes[:1]
            first = self._first_run(sizes[0])
        except UnsupportedError as error:
            _warn_once(shader, "unsupported", f"{error}. It is only checked on the driver")
            return False
        is_comparable = must_agree and self._has_ended(first)
        for size in sizes[1:]:
            other = self._run(size, MOST_WORK)
            if self._has_ended(other) and is_comparable:
                check_same_results([(sizes[0], first), (size, other)])
            self._is_cut_short |= _is_out_of_work(other)
        self._is_cut_short |= _is_out_of_work(first)
        if self._sample is None and not self._is_cut_short:
            return True
        _warn_once(shader, "sample", self._shortfall())
        return False

    def look_for_a_line(self) -> None:
        """Raise the simulator's `Finding`, if more work brings it to one."""
        if self._sample or self._is_cut_short:
            self._sample = None
            with contextlib.suppress(UnsupportedError):
                self._run(self._size, _WORK_FOR_A_LINE)

    def description(self) -> str:
        if not self._call.program.uses_subgroups:
            return "simulated"
        return f"simulated with subgroups of {self._size}, one of guarded(subgroup_sizes=...)"

    def _first_run(self, size: int) -> Simulation:
        """It settles the sample for all sizes, and is the only one to print."""
        count = math.prod(self._call.grid)
        printed: list[str] = []
        try:
            simulation = self._run(size, MOST_WORK, printed)
            if _is_out_of_work(simulation) and count > 2:
                # The sample goes by the first workgroup's work, so it leaves room for heavier ones.
                self._sample = sample_within(self._call, MOST_WORK / 2, size) or [0, count - 1]
                printed.clear()
                simulation = self._run(size, MOST_WORK, printed)
            return simulation
        finally:
            for line in printed:
                print(line)

    def _run(self, size: int, most_work: int, printed: list[str] | None = None) -> Simulation:
        self._size = size
        simulation = simulate(
            self._call,
            size,
            partial=self._partial,
            workgroups=self._sample,
            most_work=most_work,
            printed=printed,
        )
        note_coverage(simulation)
        return simulation

    def _has_ended(self, simulation: Simulation) -> bool:
        """With atomics, a sample may have stopped to wait for a workgroup that it lacks."""
        if simulation.is_complete:
            return True
        return not _is_out_of_work(simulation) and not uses_atomics(self._call.shader)

    def _shortfall(self) -> str:
        count = math.prod(self._call.grid)
        done = "its workgroups"
        if self._sample:
            done = f"{len(self._sample):,} of its {count:,} workgroups, with the first and the last"
        if self._is_cut_short:
            done = f"only the start of {done}"
        return (
            f"{self._call.shader.name} is too much work to simulate in full: the simulator ran "
            f"{done}. The rest is only checked on the driver"
        )


def _is_out_of_work(simulation: Simulation) -> bool:
    return simulation.progress.work > simulation.progress.most_work


def _warn_once(shader: Shader, topic: str, text: str) -> None:
    if (key := (shader.name, shader.digest, topic)) not in _warned:
        warnings.warn(text, RuntimeWarning, stacklevel=1)
        # This comes last, so that a warning which is made an error fails every such call.
        _warned.add(key)
