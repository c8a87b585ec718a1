"""The search for the fastest schedule of each class of problem. It knows nothing of any device.

The planner's own choice is checked against the reference, and every other against that. A winner
must gain 2%, twice. One whose workgroups wait for each other must also be right when every wait
fails, and is tried only on NVIDIA's and AMD's GPUs. A stored winner is replaced only after it has
been timed again. LRN, batch norm, arithmetic and groups abreast have one schedule each.
"""

import itertools
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import vknorm
from vknorm._api.internal import (
    OPERATIONS,
    Plan,
    ProblemClass,
    Schedule,
    Target,
    Traits,
    Winners,
    device_microseconds,
    engine_of,
    prepare_by_name,
    tuning,
)
from vknorm._bench.staged import Staged
from vknorm._bench.workloads import Workload, further_workloads, standard_workloads

_MIB = 1 << 20
# Larger tensors have the same winners. A software driver has little cache, and no time.
_LARGEST = 64 * _MIB
_LARGEST_ON_A_CPU = _MIB
_LEAST_GAIN = 1.02  # A smaller gain over the planner's own choice may be noise.
_PATIENCE = 24  # The search ends after so many schedules in a row that gain nothing.
_STEPS_PER_GAIN = 8  # A neighbour of a schedule that is 1/8 slower is tried one step later.
# Schedules are tried from the lowest rank up. These come before all that a timing can give.
_FIRST, _SOON = -math.inf, -1e9
_WARM_UP = 0.03  # seconds, after the device has waited for the compiler


@dataclass
class Found:
    """Times in microseconds; 0 if the workload was skipped."""

    reason: str = ""
    before: float = 0
    after: float = 0
    table: tuning.Table = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


class _Trying(Winners):
    """Notes the first choice that the planner has, and from then on makes it `schedule`."""

    def __init__(self) -> None:
        self.problem: ProblemClass | None = None
        self.schedule: Any = None

    def pick(self, problem: ProblemClass, candidates: Callable[[], Iterable[Any]], own: Any) -> Any:
        if self.problem is None:
            self.problem = problem
            self.own = own
            self.candidates = list(candidates())
        return self.schedule if self.schedule and problem == self.problem else own


def tunable_workloads(device: vknorm.Device, text: str = "") -> list[Workload]:
    """The benchmark's shapes of real models, and then others between them: the smallest first."""
    others = [
        Workload(f"rows-of-{length}", "layer_norm", (size // length, length), dtype)
        for size, length in itertools.product((1 << 19, 1 << 23), (32, 256, 2048, 16384))
        for dtype in ("float32", "float16")
    ]
    images = {(2, 1280, 16, 16): 32, (32, 256, 28, 28): 32, (1, 64, 256, 256): 64}  # -> groups
    others += [
        Workload(f"nhwc-{shape[2]}-in-{groups}", "group_norm", shape, dtype, "NHWC", groups, "silu")
        for shape, groups in images.items()
        for dtype in ("float32", "float16")
    ]
    fixed = "batch_norm", "local_response_norm", "add", "multiply"  # they have one schedule
    real = standard_workloads()
    table = [w for w in real + further_workloads() + others if w.is_dense]
    table = [w for w in table if w.function not in fixed]
    chosen = [w for w in table if any(text.lower() in s for s in (w.name, w.op, w.function))]
    if not chosen:
        names = ", ".join(dict.fromkeys(w.name for w in table))
        raise ValueError(f"--filter {text} matches nothing that can be tuned; there are {names}")
    most = _LARGEST_ON_A_CPU if device.info.kind == "cpu" else _LARGEST
    shrunk = {workload: _shrunk(workload, most) for workload in chosen}
    return [shrunk[w] for w in sorted(chosen, key=lambda w: (w not in real, shrunk[w].nbytes))]


def _shrunk(workload: Workload, most: int) -> Workload:
    """Halve the number of groups while that is possible, and then their size."""
    while workload.nbytes > most:
        shape, groups = list(workload.shape), workload.groups
        axes = range(len(shape)) if workload.trailing else (0, *range(2, len(shape)))
        axis = next(axis for axis in axes if shape[axis] > 1)
        if axis and workload.layout == "NCHW" and groups > 4 and groups % 2 == 0:
            axis, groups = 1, groups // 2
        shape[axis] //= 2
        workload = replace(workload, shape=tuple(shape), groups=groups)
    return workload


def tune(
    device: vknorm.Device, workloads: Sequence[Workload], deadline: float, stored: tuning.Table
) -> Iterator[tuple[int, Found]]:
    """Yield each workload's number and outcome, until `time.monotonic()` reaches the deadline.

    A winner in `stored` is only replaced after it has been timed again.
    """
    vknorm.normalize([[1.0]], device=device)  # the first use may lower the target
    engine = engine_of(device)
    hints: list[Traits] = []
    target = engine.target
    seen = set()
    setting_up = 0.0  # the seconds that the last workload took before its search began
    try:
        for number, workload in enumerate(workloads):
            start = time.monotonic()
            if start + 2 * setting_up >= deadline:
                return
            try:
                search = _Search(device, target, workload)
                problem = search.trying.problem
                if problem is None or problem in seen:
                    yield number, Found("its class is tuned already" if problem else "no choice")
                    continue
                seen.add(problem)
                former = stored.get(problem, ())
                found = search.start(len(former))
                setting_up = time.monotonic() - start
                if not found.faults:
                    latest = deadline - setting_up - search.seconds_to_decide
                    if time.monotonic() >= latest:
                        return
                    # Workloads share the time that is left evenly. But a few thorough searches are
                    # worth more than many hasty ones, so each gets several times its setting up.
                    share = max((deadline - start) / (len(workloads) - number), 4 * setting_up)
                    until = min(start + share, latest)
                    search.improve(found, until, hints, former)
                    hints += found.table.get(problem, ())[:1]
            except MemoryError as error:
                found = Found(str(error) or "the host is out of memory")
            yield number, found
    finally:
        engine.retarget(target)


def _first_of_each_method(schedules: Iterable[Schedule]) -> list[Schedule]:
    first: dict[str, Schedule] = {}
    for schedule in schedules:
        first.setdefault(schedule.traits.method, schedule)
    return list(first.values())


def _first_ranks(
    untried: dict[Schedule, Traits], own: Traits, hints: Sequence[Traits], former: Sequence[Traits]
) -> dict[Schedule, float]:
    """Rank the schedules before any is timed.

    The former winners come first. Then come, of each method, the schedule most like the planner's
    own and the one most like the latest winner of another workload.
    """

    def nearest(method: str, like: Traits) -> Schedule:
        same = (each for each, traits in untried.items() if traits.method == method)
        return min(same, key=lambda each: untried[each].distance(like))

    ranks = dict.fromkeys(untried, math.inf)
    for method in {traits.method for traits in untried.values()}:
        latest_hint = [hint for hint in hints if hint.method == method][-1:]
        for like in (own, *latest_hint):
            ranks[nearest(method, like)] = _SOON
        for winner in former:
            if winner.method == method:
                ranks[nearest(method, winner)] = _FIRST
    return ranks


class _Search:
    """The timings of one workload's schedules. Call `start`, and then `improve`."""

    def __init__(self, device: vknorm.Device, target: Target, workload: Workload) -> None:
        """`target` is the device's own, since the last search may have left the engine another."""
        self._device, self._workload = device, workload
        self._engine = engine_of(device)
        self.trying = _Trying()
        self._target = replace(target, winners=self.trying)
        self._times: dict[Schedule, float] = {}
        self._plan(None)

    def start(self, former_winners: int) -> Found:
        """Check the planner's own choice against the reference; the others must agree with it."""
        self._use(None)
        self._staged = Staged(self._workload, self._device)
        if fault := self._staged.fault():
            return Found("its result is wrong", faults=[fault])
        self._right = self._staged.result().astype("float32")
        methods = {each.traits.method for each in self.trying.candidates}
        start = time.monotonic()
        self._times[self.trying.own] = self._time(None, _WARM_UP)
        final_timings = len(methods) + former_winners + 1
        self.seconds_to_decide = final_timings * (time.monotonic() - start)
        return Found()

    def improve(
        self, found: Found, deadline: float, hints: Sequence[Traits], former: Sequence[Traits]
    ) -> None:
        """Time schedules, the neighbours of the fastest first, and put the winners in `found`."""
        own, times = self.trying.own, self._times
        untried = {each: each.traits for each in self.trying.candidates if each != own}
        ranks = _first_ranks(untried, own.traits, hints, former)
        defending = {each for each, rank in ranks.items() if rank == _FIRST}
        batch_size = min(os.cpu_count() or 1, 16)  # A batch is compiled in parallel.
        batch_seconds = 0.0
        without_gain = 0
        just_timed = [own]
        while untried and without_gain < _PATIENCE:
            start = time.monotonic()
            if start + batch_seconds / 2 >= deadline:  # Half a batch is still worth compiling.
                break
            for timed in just_timed:
                like = timed.traits
                delay = _STEPS_PER_GAIN * math.log(times[timed])
                for each, traits in untried.items():
                    if traits.method == like.method:
                        ranks[each] = min(ranks[each], delay + traits.distance(like))
            batch = sorted(untried, key=ranks.__getitem__)[:batch_size]
            self._engine.compile(filter(None, map(self._plan, batch)))
            just_timed = []
            for each in batch:
                if time.monotonic() >= deadline:
                    break
                del untried[each]
                if microseconds := self._try(each, 0 if just_timed else _WARM_UP, found.faults):
                    gained = microseconds * 1.01 < min(times.values())
                    without_gain = 0 if gained else without_gain + 1
                    times[each] = microseconds
                    just_timed.append(each)
            batch_seconds = time.monotonic() - start
        if defending & untried.keys():
            # The former winners are tried first, so nothing new has been timed either.
            found.reason = "no time to try its stored winners again, so they stay"
        else:
            self._decide(found, [each for each in times if each in defending])

    def _decide(self, found: Found, defending: Sequence[Schedule]) -> None:
        """Time the best of each method once more, beside the planner's own: luck seldom repeats.

        The former winners take part too, so that one timing's luck cannot displace them.
        """
        own, times = self.trying.own, self._times
        faster = sorted((s for s in times if times[s] < times[own]), key=times.__getitem__)
        finalists = dict.fromkeys([*defending, *_first_of_each_method(faster)])
        again = {each: self._time(each, 0) for each in (*finalists, own) if finalists}
        found.before = min(again.get(own, math.inf), times[own])
        winners = sorted(finalists, key=again.__getitem__)
        winners = [each for each in winners if again[each] * _LEAST_GAIN < found.before]
        winners = [each for each in winners if self._exchanges_rightly(each, found.faults)]
        winners = _first_of_each_method(winners)
        found.after = again[winners[0]] if winners else found.before
        found.reason = f"{(winners[0] if winners else own).traits.method}, of {len(times)} tried"
        assert self.trying.problem
        found.table = {self.trying.problem: [each.traits for each in winners]}

    def _try(self, schedule: Schedule, warm_up: float, faults: list[str]) -> float:
        """Its time, or 0 if the driver refuses it or gets it wrong."""
        self._use(schedule)
        try:
            if self._agrees(self._staged.result()):
                return self._time(schedule, warm_up)
        except vknorm.DeviceLostError:
            raise
        except vknorm.Error:
            return 0
        faults.append(f"the driver gets {schedule} wrong, so it is left out; please report this")
        return 0

    def _exchanges_rightly(self, schedule: Schedule, faults: list[str]) -> bool:
        """Run an exchange in the ways that its timing has not.

        Every wait fails, as some may on a device that is busier. A winner for rows also serves
        calls in place, which have a shader of their own.
        """
        if "exchange" not in schedule.traits.method:
            return True
        overrides = replace(self._target.overrides, failing_waits=True)
        failing = replace(self._target, overrides=overrides)
        staged = self._staged
        ways = [("the fallback", failing, staged.result)]
        assert self.trying.problem
        if self.trying.problem.family == "rows":
            ways.append(("the in-place form", self._target, staged.result_in_place))
            ways.append(("the in-place fallback", failing, staged.result_in_place))

        self.trying.schedule = schedule
        for way, target, result in ways:
            self._engine.retarget(target)
            try:
                is_right = self._agrees(result())
            except vknorm.DeviceLostError:
                raise
            except vknorm.Error:
                return False
            if not is_right:
                faults.append(
                    f"the driver gets {way} of {schedule} wrong, so it is left out; "
                    "please report this"
                )
                return False
        return True

    def _agrees(self, y: vknorm.Array) -> bool:
        """Whether each element is within twice the bound. It is worked out on the device."""
        # The bound is relative to the result down to this size, and absolute below it.
        floor = 1.0
        if self._workload.function == "softmax":
            floor = 2.0**-14 if self._workload.dtype == "float16" else 1e-25
        excess = (y - self._right) / ((abs(self._right) + floor) * (2e-5 + 2 * self._workload.unit))
        # So high a power leaves nothing of the small ones. One over 1, or NaN, shows in the sum.
        return float(vknorm.moments(abs(excess) ** 64, None)[0]) * y.size <= 1

    def _use(self, schedule: Schedule | None) -> None:
        self.trying.schedule = schedule
        self._engine.retarget(self._target)

    def _time(self, schedule: Schedule | None, warm_up: float) -> float:
        self._use(schedule)
        return device_microseconds(self._staged, self._staged.sets, warm_up)

    def _plan(self, schedule: Schedule | None) -> Plan | None:
        operation = OPERATIONS[self._workload.function]
        given = self._workload.views()
        self.trying.schedule = schedule
        try:
            return prepare_by_name(operation, given, self._target, self._engine.max_bytes).plan
        except MemoryError:
            return None
