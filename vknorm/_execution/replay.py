"""A recording as one job, which runs on new arguments without planning.

Dispatches that bind an argument or a result are recorded in each run, and the others only once.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vknorm._core.errors import UnsupportedError
from vknorm._core.host import check_fits, host_array, is_floating, stored_dtype
from vknorm._core.parameters import ArrayParameter, ArrayParameters
from vknorm._core.view import INTEGERS, Shape, View, dense, memory_order
from vknorm._execution.binder import bind
from vknorm._execution.blurring import check_arguments
from vknorm._execution.calls import copy, execute, to_host
from vknorm._execution.engine import Resident, Storage
from vknorm._execution.fused import Fused
from vknorm._execution.numbers import Variable, as_kind, values_of, variable_of
from vknorm._execution.preparation import PreparedCall, check_overlaps
from vknorm._execution.recording import Recording
from vknorm._execution.simulating import simulator
from vknorm._execution.transfers import allocate, upload
from vknorm._execution.watching import run_watched, watcher
from vknorm._ops.copy import ASSIGN
from vknorm._planning.launch import Launch
from vknorm._planning.plan import Plan
from vknorm._runtime.recorded import Recorded, record
from vknorm._runtime.session import in_session

# A graph of so many dispatches is submitted at once, so the device works while the host goes on.
_LONG_GRAPH = 256
_NUMBER_BYTES = 8

_OVERLAP = (
    "{written} overlaps {other}, and this Graph writes to one of them; pass a copy, or capture a "
    "function that takes that memory once"
)


class Replay:
    """The job's slots are the inputs, the arrays that stay live, the results, and then scratch.

    The inputs are the arguments, and after them the numbers that are computed from arguments.
    """

    def __init__(
        self, recording: Recording, arguments: Sequence[Resident], results: Sequence[Resident]
    ) -> None:
        if recording.engine is None:
            raise ValueError("fn must take or use at least one Array; it had none")
        self.recording = recording
        self.arguments = arguments
        computed = [v for v in recording.variables if v.function and v in recording.uses]
        self.inputs = inputs = [*arguments, *(variable.as_array() for variable in computed)]
        self.results = results
        self.engine = recording.engine
        self.session = recording.engine.session
        self.device = recording.engine.owner()  # a Graph keeps its Device open
        self.views = [array.view for array in inputs]
        # The stand-ins were planned as separate memory, so nothing may overlap what is written.
        self.parameters = ArrayParameters(
            [_parameter(recording, f"array {slot}", array) for slot, array in enumerate(inputs)],
            overlap_message=_OVERLAP,
            reads_may_overlap=False,
            home="this Graph",
        )
        self._live = {storage: uses for storage, uses in recording.uses.items() if storage.span}
        self.live_spans = [storage.span for storage in self._live]
        faults = self.session.faults
        self._may_fault = bool(faults and faults.loan.item.span in self.live_spans)
        # A number has memory of its own, so the dispatches that read it are recorded once too.
        self._numbers: dict[int, tuple[Variable, Resident]] = {
            slot: (variable, array._replace(storage=allocate(self.engine, _NUMBER_BYTES)))
            for slot, array in enumerate(inputs)
            if (variable := variable_of(array))
        }
        self._writes = any(map(recording.is_written, [*self._live, *(a.storage for a in inputs)]))

        created = {storage: (view, recording.sizes[storage]) for storage, view in results}
        self.places = {storage: place for place, storage in enumerate(created)}
        lasting = [*(array.storage for array in inputs), *self._live, *created]
        self.fused = Fused(recording, lasting)
        call = PreparedCall(Plan(), created=(*created.values(),), slots=len(lasting))
        self.job = self.engine.load_planned(
            lambda: replace(call, plan=self.fused.plan(self.engine.target)),
            {*range(len(inputs), len(inputs) + len(self._live)), *self._numbers},
        )
        problems = (task.call.problem for task, _ in self.fused.passes if task.call)
        self._launches = [problem for problem in problems if isinstance(problem, Launch)]

    def recorded(self) -> Recorded:
        """Record the job on new scratch memory. The caller holds the session's lock."""
        job, session = self.job, self.session
        spans = [None] * len(self.inputs) + self.live_spans + [None] * len(self.places)
        for slot, (_, array) in self._numbers.items():
            spans[slot] = array.storage.span
        scratch = job.call.plan.scratch
        return record(session.stream, session.pool, job.program, spans, scratch, job.push)

    def with_numbers(self, arguments: Sequence[Any]) -> list[Any]:
        """Send the numbers, and return a value for each input. The caller holds the lock."""
        given = {}
        for slot, (variable, _) in self._numbers.items():
            if slot < len(arguments):
                value = arguments[slot]
                host = to_host(value) if type(value) is Resident else value
                given[variable] = as_kind(variable.kind, f"argument {slot}", host)
        values = values_of(self.recording.variables, given)
        inputs = [*arguments, *[None] * (len(self.inputs) - len(arguments))]
        for slot, (variable, array) in self._numbers.items():
            assert array.storage.span
            self.session.stream.update(array.storage.span, variable.words(values[variable]))
            inputs[slot] = array
        return inputs

    @in_session
    def run(self, values: Sequence[Any]) -> list[Resident]:
        """Return new memory for each storage of the results, in the order of `places`."""
        if self._launches and simulator.get():
            raise UnsupportedError(
                "a Graph runs on its device, so simulated() cannot run the kernels within it; "
                "replay it under guarded()"
            )
        if self._numbers:
            values = self.with_numbers(values)
        signatures, arguments = bind(self.engine, self.parameters, values)
        if self._writes:
            self._check_live_overlaps(values)
        if signatures == self.views:  # separate Arrays, each laid out as its stand-in was
            return self._queue(values)

        given = []
        for slot, value in enumerate(values):
            name = self.parameters.by_slot[slot].name
            if value is None:
                raise TypeError(f"{name} must be an array; got None")
            if type(value) is Resident:
                _check_as_captured(name, value.view.dtype, value.view.shape, self.views[slot])
                given.append(value)
            else:
                given.append(arguments[slot])
        check_overlaps(self.parameters, signatures)
        check_arguments(self.recording, self.inputs, given)
        return self._run_through_copies(given)

    def _queue(self, inputs: Sequence[Resident]) -> list[Resident]:
        job, session = self.job, self.session
        results = [
            Resident(Storage(self.engine, session.pool.take(size)), view)
            for view, size in job.call.created
        ]
        if self._launches and watcher.get():
            storages = [*(a.storage for a in inputs), *self._live, *(a.storage for a in results)]
            run_watched(self.engine, job.call.plan, self._launches, storages)
        else:
            recorded = session.recorded.by_program.get(job.program)
            if recorded is None:
                recorded = session.recorded.by_program[job.program] = self.recorded()
            spans = [array.storage.span for array in inputs] + self.live_spans
            spans += [array.storage.span for array in results] + [*recorded.scratch]
            session.stream.run(recorded.program, spans, job.push)
        if self._may_fault and session.faults:
            session.faults.note_thread()
        if len(job.call.plan.dispatches) >= _LONG_GRAPH:
            session.stream.start()
        return results

    def _check_live_overlaps(self, values: Sequence[Any]) -> None:
        for slot, value in enumerate(values):
            if type(value) is not Resident or value.storage not in self._live:
                continue
            parameter = self.parameters.by_slot[slot]
            for view, written in self._live[value.storage].items():
                if (written or parameter.written) and view.overlaps(value.view):
                    live = "an Array that the captured function refers to"
                    raise ValueError(_OVERLAP.format(written=parameter.name, other=live))

    def _run_through_copies(self, given: Sequence[Resident | NDArray[Any]]) -> list[Resident]:
        inputs = [self._placed(slot, value) for slot, value in enumerate(given)]
        results = self._queue(inputs)
        for slot in self.parameters.written_slots:
            value = given[slot]
            if not isinstance(value, Resident):
                value[...] = to_host(inputs[slot])
            elif inputs[slot] is not value:
                execute(self.engine, ASSIGN, (inputs[slot], value), ())
        return results

    def _placed(self, slot: int, value: Resident | NDArray[Any]) -> Resident:
        """Return the argument as the recorded dispatches expect it, through a copy if need be."""
        view = self.views[slot]
        if not isinstance(value, Resident):
            own = dense(view.dtype, view.shape, memory_order(value.shape, value.strides))
            value = upload(self.engine, self.parameters.by_slot[slot].name, value, own)
        if value.view == view or value.view.coincides(view):
            return value
        return copy(value, order=view.order)


def _parameter(recording: Recording, name: str, stand_in: Resident) -> ArrayParameter:
    convert = functools.partial(_from_host, recording, name, stand_in)
    return ArrayParameter(name, recording.is_written(stand_in.storage), convert)


def _from_host(recording: Recording, name: str, stand_in: Resident, value: Any) -> NDArray[Any]:
    """Return host data as a NumPy array, if it can take the stand-in's place."""
    view = stand_in.view
    array = host_array(name, value)
    if recording.is_written(stand_in.storage):
        _check_receives(name, array.dtype, view.dtype)

    dtype = stored_dtype(name, array.dtype)
    if view.dtype in INTEGERS:
        fitting_kinds = "b" if view.dtype == "bool" else "biu"
        if array.dtype.kind in fitting_kinds:
            dtype = view.dtype
            check_fits(name, array, np.dtype(dtype))
        else:
            dtype = array.dtype.name
    elif array.dtype.kind in "biu" and recording.needs_floats:
        dtype = array.dtype.name
    _check_as_captured(name, dtype, array.shape, view)
    return array


def _check_receives(name: str, dtype: np.dtype[Any], captured: str) -> None:
    """Refuse a host array whose dtype cannot hold what the graph writes to it."""
    if captured in INTEGERS:
        fits, wanted = dtype.name == captured, f"dtype {captured}"
    else:
        fits, wanted = is_floating(dtype), "a floating-point dtype"
    if not fits:
        raise ValueError(f"this Graph writes to {name}, so it must have {wanted}; got {dtype}")


def _check_as_captured(name: str, dtype: str, shape: Shape, captured: View) -> None:
    if shape != captured.shape or dtype != captured.dtype:
        raise ValueError(
            f"{name} must be {captured.dtype} of shape {captured.shape}, as when it was captured; "
            f"got {dtype} of shape {shape}"
        )
