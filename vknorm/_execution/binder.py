"""The binder, which matches arrays with the parameters of an operation, a kernel or a graph.

Every call takes three steps. `bind` checks its arrays and gives their signatures. The caller finds
or makes the job for those. `run_or_record` then queues the job or, inside `capture`, records it.

In an operation or a kernel, a written array may overlap one that is read. Two written arrays may
overlap only in a kernel, as buffers of the very same elements. A graph allows neither.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from vknorm._core.parameters import ArrayParameter, ArrayParameters
from vknorm._core.view import INTEGERS, is_broadcast, share_memory
from vknorm._execution.engine import Engine, Job, Resident, Storage
from vknorm._execution.preparation import PreparedCall, host_signature
from vknorm._execution.recording import Recording, escaped, recording, recordings
from vknorm._execution.transfers import upload
from vknorm._planning.launch import BITS


def bind(
    engine: Engine, parameters: ArrayParameters, values: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """Return a signature and an argument for each value: a Resident, host data or None.

    An argument is what `Engine.run` takes: the span of a Resident, or host data as a NumPy array.
    Overlaps on the device follow from the signatures, so `check_overlaps` need judge them only
    when a job is made.
    """
    record = recording() if recordings else None
    if record:
        _check_recordable(record, engine, parameters, values)

    signatures = [*values]
    arguments = [*values]
    host_count = 0
    for slot, value in enumerate(values):
        if value is None:
            continue
        if type(value) is Resident:
            storage = value.storage
            if storage.engine is not engine:
                _refuse_other_device(parameters, slot, storage.engine, engine)
            if storage.span is None and record is None:
                raise escaped(parameters.by_slot[slot].name)
            signatures[slot] = value.view
            arguments[slot] = storage.span
        else:
            parameter = parameters.by_slot[slot]
            if parameter.written:
                _check_host_output(parameter.name, value)
            array = parameter.convert(value)
            signatures[slot] = host_signature(array, record is not None)
            arguments[slot] = array
            host_count += 1

    # Shared memory matters only to a call that writes one of its arguments.
    for slot in parameters.written_slots:
        if values[slot] is not None:
            _find_shared_storage(values, signatures)
            if host_count > 1:
                _find_shared_host_memory(parameters, arguments, signatures)
            break
    return signatures, arguments


def bind_host(parameters: ArrayParameters, values: Sequence[Any]) -> tuple[list[int], list[Any]]:
    """`bind` for host data alone, and no device. Return the slot and the array of each value."""
    arrays = [*values]
    for slot, (parameter, value) in enumerate(zip(parameters.by_slot, values, strict=True)):
        if value is not None:
            if parameter.written:
                _check_host_output(parameter.name, value)
            arrays[slot] = parameter.convert(value)
    signatures = [None if array is None else host_signature(array, False) for array in arrays]
    _find_shared_host_memory(parameters, arrays, signatures)
    slots = [each.slot if each and each.slot >= 0 else at for at, each in enumerate(signatures)]
    return slots, arrays


def run_or_record(
    engine: Engine,
    parameters: ArrayParameters,
    job: Job,
    values: Sequence[Any],
    arguments: Sequence[Any],
) -> list[Any]:
    """Return the call's new results. Inside `capture`, they are stand-ins."""
    record = recording() if recordings else None
    if record is None:
        return engine.run(job, arguments)
    arrays = _frozen(engine, parameters, job.call, values, arguments)
    return record.add(engine, parameters, job.call, arrays)


def as_bits(array: NDArray[Any]) -> NDArray[Any]:
    """The same memory as integers, which every copy keeps."""
    if array.itemsize in BITS:
        return array.view(BITS[array.itemsize])
    return array[..., None].view(np.uint8)


def _check_recordable(
    record: Recording, engine: Engine, parameters: ArrayParameters, values: Sequence[Any]
) -> None:
    if engine.session.closed:
        engine.session.refuse()
    for parameter, value in zip(parameters.by_slot, values, strict=True):
        if type(value) is Resident:
            if parameter.dtype_matters and value.view.dtype not in INTEGERS:
                record.needs_floats = True
        elif value is not None and not _can_freeze(parameter):
            raise ValueError(
                f"inside vknorm.capture, {parameter.name} must be a vknorm.Array; "
                f"got {type(value).__name__}"
            )


def _can_freeze(parameter: ArrayParameter) -> bool:
    return parameter.may_freeze and not parameter.written


def _frozen(
    engine: Engine,
    parameters: ArrayParameters,
    call: PreparedCall,
    values: Sequence[Any],
    arguments: Sequence[Any],
) -> list[Resident | None]:
    """Copy the host data that the call reads to the device, once for all replays."""
    arrays = [value if type(value) is Resident else None for value in values]
    for slot, placement, _ in call.uploads:
        name = parameters.by_slot[slot].name
        arrays[slot] = upload(engine, name, arguments[slot], placement.view())
    return arrays


def _refuse_other_device(
    parameters: ArrayParameters, slot: int, engine: Engine, home: Engine
) -> NoReturn:
    # A closed or lost device is the likelier cause, since a lost one gets a fresh engine.
    for session in (engine.session, home.session):
        if session.closed:
            session.refuse()
    name = parameters.by_slot[slot].name
    variable = name if name.isidentifier() else "a"
    raise ValueError(
        f"{name} lives on another Device ({engine.owner()!r}) than {parameters.home} "
        f"({home.owner()!r}); move it with vknorm.asarray({variable}, device=...)"
    )


def _check_host_output(name: str, value: Any) -> None:
    if not isinstance(value, np.ndarray):
        raise ValueError(
            f"{name} must be a NumPy array or a vknorm.Array; got {type(value).__name__}"
        )
    if not value.flags.writeable:
        raise ValueError(f"{name} must be writable; got a read-only array")
    if value.size and is_broadcast(value.shape, value.strides):
        raise ValueError(f"{name} must have its own memory for each element; got a broadcast view")


def _find_shared_storage(values: Sequence[Any], signatures: list[Any]) -> None:
    """Give the views of one storage one slot, so that the planner sees their overlap."""
    slots: dict[Storage, int] = {}
    for slot, value in enumerate(values):
        if type(value) is Resident:
            first = slots.setdefault(value.storage, slot)
            if first != slot:
                signatures[slot] = value.view._replace(slot=first)


def _find_shared_host_memory(
    parameters: ArrayParameters, arguments: Sequence[Any], signatures: list[Any]
) -> None:
    """Give coinciding host arrays one slot where that is allowed, and refuse other overlaps."""
    shared_slots: dict[int, int] = {}
    slots_by_elements: dict[Hashable, int] = {}
    # The results come back through the array that owns the slot, so written ones go first.
    for slot in parameters.written_slots + parameters.read_slots:
        array = arguments[slot]
        if type(array) is not np.ndarray:
            continue
        shared_slots[slot] = slot
        if parameters.by_slot[slot].may_coincide:
            owner = slots_by_elements.setdefault(_host_elements(array), slot)
            if owner != slot:
                shared_slots[slot] = owner
                signatures[slot] = signatures[slot]._replace(slot=owner)

    for a, b in parameters.disjoint_pairs:
        separate = a in shared_slots and b in shared_slots and shared_slots[a] != shared_slots[b]
        if separate and share_memory(arguments[a], arguments[b]):
            raise parameters.overlap_error(a, b)


def _host_elements(array: NDArray[Any]) -> Hashable:
    """The same for two arrays that have the same elements in the same order."""
    bits = as_bits(array)
    layout = bits.size if bits.flags.c_contiguous else (bits.shape, bits.strides)
    return bits.ctypes.data, bits.itemsize, layout
