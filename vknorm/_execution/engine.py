"""The executor: it plans, loads and runs calls on one opening of a device, and caches them."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vknorm._core.errors import DeviceLostError, Error, OutOfMemoryError
from vknorm._core.view import View
from vknorm._execution.preparation import PreparedCall, Signature, prepare
from vknorm._ops.declaration import Operation
from vknorm._planning.plan import MOST_ZEROS, ZEROS, Plan
from vknorm._planning.target import Target
from vknorm._runtime.hardware import Hardware
from vknorm._runtime.session import Session, in_session
from vknorm._runtime.stream import Program
from vknorm._runtime.transfer import Download, Upload
from vknorm._shaders.addresses import PUSH

_MOST_CACHED = 1024
_Result = TypeVar("_Result")

# The `Recording` of each thread that is inside `capture`.
recordings: dict[int, Any] = {}


class Storage:
    """Memory on a device, which returns to the pool with its last view. It keeps its Device open.

    Without a loan it only stands for a value that a graph will compute.
    """

    __slots__ = ("_loan", "device", "engine", "span")

    def __init__(self, engine: Engine, loan: Any = None) -> None:
        self.engine = engine
        self.device = engine.owner()
        self._loan = loan
        self.span = None if loan is None else loan.item.span


class Resident(NamedTuple):
    """An array on a device."""

    storage: Storage
    view: View


@dataclass(slots=True)
class Job:
    """A call that is ready to run on any buffers."""

    call: PreparedCall
    program: Program
    push: bytes
    kernel_push_offset: int = 0  # where in `push` the block of a user's shader lies
    scalar_places: Sequence[tuple[str, int]] = ()  # where the scalars of linked shaders lie in it
    latest: tuple[dict[str, bytes], Job] | None = None  # the last such scalars, and their job


class Engine:
    """`vet` runs before the first of our own shaders, and may lower the target or raise."""

    def __init__(
        self,
        owner: Any,
        hardware: Hardware,
        target: Target,
        unprofiled_target: Target,
        staged: bool,
        vet: Callable[[Engine], None],
    ) -> None:
        self.owner: Callable[[], Any] = weakref.ref(owner)
        self.session = Session(hardware, target.submission_bytes, staged)
        self.hardware = hardware
        self.max_bytes = hardware.max_tensor_bytes
        self.staged = staged
        self.target = self.first_target = target
        self.unprofiled_target = unprofiled_target
        self.jobs: dict[Hashable, Job] = {}  # by signature
        self.plans: dict[Hashable, Plan] = {}  # by problem, so whatever the scalars
        self._vet: Callable[[Engine], None] | None = vet
        self._uncounted: Counter[str] = Counter()

    def retarget(self, target: Target) -> None:
        """Plan for other limits from now on."""
        self.target = target
        self.jobs = {}
        self.plans = {}

    def job(self, operation: Operation, signatures: list[Any], options: tuple[Any, ...]) -> Job:
        """Find or make the job for an operation on arrays with these signatures."""
        # 2.0 equals 2, but is no group count, so the types are part of the key. Those within a
        # tuple show in its repr.
        types = (*map(type, options),)
        key = (operation, options, repr(options) if tuple in types else types, *signatures)
        try:
            return self.jobs[key]
        except KeyError:
            hashable = True
        except TypeError:
            hashable = False
        if hashable:
            return self.new_job(key, operation, signatures, options)
        return self.job(operation, signatures, tuple(map(_hashable, operation.options, options)))

    @in_session
    def new_job(
        self, key: Hashable, operation: Operation, signatures: list[Signature], options: Any
    ) -> Job:
        if threading.get_ident() in recordings:
            return self._unplanned(key, operation, signatures, options)

        def planned() -> PreparedCall:
            return prepare(operation, signatures, options, self.target, self.max_bytes, self.plans)

        return self._kept(key, self.load_planned(planned))

    def _unplanned(
        self, key: Hashable, operation: Operation, signatures: list[Signature], options: Any
    ) -> Job:
        """A job that can only be recorded. A graph plans what is left of its calls after fusion."""
        if ("unplanned", key) in self.jobs:
            return self.jobs["unplanned", key]
        call = prepare(operation, signatures, options, None, self.max_bytes)
        return self._kept(("unplanned", key), Job(call, Program(0), b""))

    @in_session
    def load_planned(
        self, planned: Callable[[], PreparedCall], fixed_slots: Container[int] | None = None
    ) -> Job:
        """Load what `planned` gives for the present target, and ask again if that is lowered."""
        call = planned()
        own = [dispatch.shader for dispatch in call.plan.dispatches if not dispatch.shader.foreign]
        if own and self._vetting_lowers_target():
            return self.load_planned(planned, fixed_slots)
        try:
            return self.load(call, fixed_slots)
        except Error as error:
            fast = any(shader.subgroup_operations for shader in own)
            if not fast or isinstance(error, OutOfMemoryError | DeviceLostError):
                raise
        # Some drivers report subgroups, and then reject a shader that uses them.
        self.retarget(replace(self.target, subgroups=False))
        return self.load_planned(planned, fixed_slots)

    def _vetting_lowers_target(self) -> bool:
        """Vet the driver if that is still to do, and say whether it changed the target."""
        before = self.target
        if vet := self._vet:
            self.aside(lambda: vet(self))
            self._vet = None
        return self.target is not before

    @in_session
    def aside(self, work: Callable[[], _Result]) -> _Result:
        """Do work that the user did not ask for, and leave it out of the counters."""
        before = self.counters()
        try:
            return work()
        finally:
            self._uncounted.update({n: now - before[n] for n, now in self.counters().items()})

    @in_session
    def remember(self, key: Hashable, call: PreparedCall) -> Job:
        """Load a call that was planned elsewhere, and that no lower target would change."""
        if not all(dispatch.shader.foreign for dispatch in call.plan.dispatches):
            self._vetting_lowers_target()
        return self._kept(key, self.load(call))

    def _kept(self, key: Hashable, job: Job) -> Job:
        self.jobs[key] = job
        for cache in (self.jobs, self.plans):
            while len(cache) > _MOST_CACHED:
                del cache[next(iter(cache))]
        return job

    @in_session
    def compile(self, plans: Iterable[Plan]) -> None:
        """Make their pipelines on all cores, ahead of loading them."""
        dispatches = (dispatch for plan in plans for dispatch in plan.dispatches)
        self.session.pipelines.warm(
            {(d.shader, d.shader.constant_words(d.constants)) for d in dispatches}
        )

    @in_session
    def load(self, call: PreparedCall, fixed_slots: Container[int] | None = None) -> Job:
        """Make the pipelines of a call's plan, and lay out its push constants.

        Dispatches that bind only `fixed_slots` and scratch get parts of their own, which can be
        recorded once.
        """
        program, push = Program(self.target.submission_bytes), bytearray()
        self.session.stream.programs.add(program)
        kernel_push_offset, scalar_places = 0, []
        for dispatch in call.plan.dispatches:
            shader, block = dispatch.shader, dispatch.push_bytes(call.scalars)
            block += bytes(-len(block) % 4)
            if any(part.slot == ZEROS for part in dispatch.ranges):
                self.session.keep_zeros(2 * MOST_ZEROS)
            images = self.session.stream.images.place(dispatch.images, program.images)
            pipeline = self.session.pipelines.get(shader, shader.constant_words(dispatch.constants))
            pairs = enumerate(zip(dispatch.ranges, shader.interface.bindings, strict=True))
            ranges = [(*part, binding.written, images.get(i, -1)) for i, (part, binding) in pairs]
            addresses = [(address.holder, address.offset) for address in shader.addresses]
            # Images, and addresses in uniform blocks, are copied into place before each run.
            has_copies = bool(images) or any(holder != PUSH for holder, _ in addresses)
            fixed = (
                fixed_slots is not None
                and not has_copies
                and all(r.slot in fixed_slots or r.slot >= call.slots for r in dispatch.ranges)
            )
            part = program.part_for(dispatch.traffic, fixed)
            part.add(pipeline, ranges, dispatch.grid, len(push), len(block), addresses)
            if shader.foreign:
                kernel_push_offset = len(push)
            if shader.functions:
                members = shader.interface.push.members
                scalar_places += [(n, len(push) + at) for n, at, _ in members if n in call.scalars]
            push += block
        return Job(call, program, bytes(push), kernel_push_offset, scalar_places)

    @in_session
    def run(self, job: Job, arguments: Sequence[Any]) -> list[Any]:
        """Run on a span for each argument on the device, else its array. Return the new results."""
        call = job.call
        session = self.session
        spans = [*arguments]
        results: list[Any] = []
        for view, size in call.created:
            storage = Storage(self, session.pool.take(size))
            results.append(tuple.__new__(Resident, (storage, view)))  # quicker than Resident(...)
            spans.append(storage.span)
        if call.downloads:
            spans += [None] * (call.slots - len(spans))
        loans = []  # Scratch memory returns to the pool when this list is dropped.
        for size in call.plan.scratch:
            loans.append(session.pool.take(size))
            spans.append(loans[-1].item.span)
        if call.uploads or call.downloads:
            results += self._run_with_transfers(job, arguments, spans)
        else:
            session.stream.run(job.program, spans, job.push)
        return results

    def _run_with_transfers(
        self, job: Job, arguments: Sequence[Any], spans: list[Any]
    ) -> list[Any]:
        """Fill in the spans of the host arrays, and run. Return the new results on the host."""
        call = job.call
        session = self.session
        uploads = {}
        downloads = {}
        with session.stream.queue.lending() as lending:
            for slot, placement, lend in call.uploads:
                uploads[slot] = Upload(
                    session, arguments[slot], placement, lending if lend else None
                )
                spans[slot] = uploads[slot].span
            for slot, placement in call.downloads:
                # What a user's kernel writes went up first, since it may keep or read any of it.
                source = spans[slot] if slot in uploads else None
                downloads[slot] = Download(session, placement, source)
                spans[slot] = downloads[slot].span
            for upload in uploads.values():
                upload.send()
            session.stream.run(job.program, spans, job.push)
            if downloads and job.program.parts:
                for download in downloads.values():
                    download.request()
                session.wait()
        results = []
        for slot, download in downloads.items():
            if slot < len(arguments):
                download.collect(arguments[slot])
            else:
                results.append(download.collect())
        return results

    @in_session
    def synchronize(self) -> None:
        self.session.wait()
        self.session.caches.trim()

    @in_session
    def counters(self) -> dict[str, int]:
        session, queue = self.session, self.session.stream.queue
        counts = {
            "dispatches": queue.dispatches,
            "barriers": queue.barriers,
            "submissions": queue.submitted,
            "uploads": session.uploads,
            "downloads": session.downloads,
        }
        return {name: count - self._uncounted[name] for name, count in counts.items()}

    @in_session
    def memory_stats(self) -> dict[str, int]:
        session, pool = self.session, self.session.pool
        staging = [] if pool is session.host_pool else [session.host_pool]
        zeros = min(session.zeros_bytes, pool.reserved)  # none, once it is closed
        cached = pool.cached + session.recorded.cached + zeros
        if session.faults and not staging:
            cached += session.faults.loan.item.size
        return {
            "used_bytes": pool.reserved - cached,
            "cached_bytes": cached,
            "host_bytes": session.results.reserved + sum(p.reserved for p in staging),
            "allocations": sum(p.allocations for p in [pool, *staging]),
            "pipelines": len(session.pipelines),
            "plans": len(self.plans),
        }


def _hashable(name: str, option: Any) -> Any:
    option = option.tolist() if isinstance(option, np.ndarray) else option
    if isinstance(option, list | tuple):
        return tuple(_hashable(name, item) for item in option)
    if option.__hash__ is None:
        raise ValueError(f"{name} cannot be a {type(option).__name__}; got {option!r}")
    return option
