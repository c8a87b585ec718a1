"""A call's arrays, each on the device or on the host, as a signature and something to bind."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from vknorm._core.errors import Error
from vknorm._core.host import host_array
from vknorm._core.view import is_broadcast, share_memory
from vknorm._execution.binding import host_signature, overlapping
from vknorm._execution.engine import Engine, Resident, Storage
from vknorm._ops.declaration import Operation


def gather(
    engine: Engine, operation: Operation, arrays: Sequence[Any], captured: bool = False
) -> tuple[list[Any], list[Any]]:
    """Return each array's signature, and its span or host array."""
    signatures, arguments, writes = [*arrays], [*arrays], False
    for slot, value in enumerate(arrays):
        if value is None:
            continue
        name = operation.arrays[slot]
        if name in operation.writes:
            writes = True
        if type(value) is Resident:
            storage, signatures[slot] = value.storage, value.view
            arguments[slot] = storage.span
            if storage.engine is not engine:
                refuse_mix(name, storage.engine, engine)
            if storage.span is None and not captured:
                raise escaped(name)
            continue
        if name in operation.writes:
            check_host_output(name, value)
        if type(value) is not np.ndarray:
            value = arguments[slot] = host_array(name, value)
        signatures[slot] = host_signature(value)
    if writes:
        _find_shared_memory(operation, arrays, signatures)
    return signatures, arguments


def _find_shared_memory(operation: Operation, arrays: Sequence[Any], signatures: list[Any]) -> None:
    """Give the views of one storage one slot, so that the planner sees their overlap."""
    slots: dict[Storage, int] = {}
    hosts = {}
    for slot, value in enumerate(arrays):
        if type(value) is Resident:
            if (first := slots.setdefault(value.storage, slot)) != slot:
                signatures[slot] = value.view._replace(slot=first)
        elif value is not None and operation.arrays[slot] in operation.writes:
            hosts[operation.arrays[slot]] = value
    for a, b in itertools.combinations(hosts, 2):
        if share_memory(hosts[a], hosts[b]):
            raise overlapping(operation, a, b)


def check_host_output(name: str, value: Any) -> None:
    if not isinstance(value, np.ndarray):
        raise ValueError(
            f"{name} must be a NumPy array or a vknorm.Array; got {type(value).__name__}"
        )
    if not value.flags.writeable:
        raise ValueError(f"{name} must be writable; got a read-only array")
    if value.size and is_broadcast(value.shape, value.strides):
        raise ValueError(f"{name} must have its own memory for each element; got a broadcast view")


def refuse_mix(name: str, engine: Engine, home: Engine) -> None:
    for session in (engine.session, home.session):
        if session.closed:  # that is the likelier cause
            session.refuse()
    raise ValueError(
        f"{name} lives on another Device ({engine.owner()!r}) than the arrays before it "
        f"({home.owner()!r}); move it with vknorm.asarray({name}, device=...)"
    )


def escaped(name: str) -> Error:
    return Error(
        f"{name} was made inside vknorm.capture and has no values; use the Graph's results"
    )
