"""One call of an operation: find its device, look up its plan, run it and wrap the results."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vknorm._array import Array, new_array
from vknorm._describe import Operation
from vknorm._device import Device, resolve, select
from vknorm._engine import Engine, Loaded
from vknorm._errors import Error
from vknorm._host import host_array
from vknorm._operands import overlapping_outputs
from vknorm._planning.plan import ALIGNMENT
from vknorm._prepare import OUTPUTS, Call, Host, Signature
from vknorm._runtime.pages import LARGE
from vknorm._view import is_broadcast, share_memory

# Thread -> what takes its calls instead of the device, while it is inside `capture`.
Recorder = Callable[[Operation, Sequence[Any], tuple[Any, ...], object], Any]
recorders: dict[int, Recorder] = {}


def capturing() -> bool:
    return threading.get_ident() in recorders


def call(
    operation: Operation, arrays: Sequence[Any], options: tuple[Any, ...], device: object
) -> Any:
    """`arrays` and `options` are in the order that `operation` lists them."""
    if recorders and (recorder := recorders.get(threading.get_ident())):
        return recorder(operation, arrays, options, device)
    device, engine, signatures, arguments = gather(operation, arrays, device)
    with engine.session.lock, engine.session:
        loaded = look_up(engine, operation, signatures, options)
        made = engine.run(loaded, arguments)
    for slot, view, _ in loaded[0].created:
        made[slot] = new_array(device, engine, made[slot], made[slot].item.span, view)
    return results(loaded[0], arrays, made)


def results(prepared: Call, arrays: Sequence[Any], made: dict[int, Any]) -> Any:
    """`out` itself if it was given, else the new array, or the pair of them."""
    if "out" in prepared.views:
        return arrays[-1]
    new = prepared.results
    return made[new[0].slot] if len(new) == 1 else tuple(made[view.slot] for view in new)


def gather(
    operation: Operation, arrays: Sequence[Any], device: object, captured: bool = False
) -> tuple[Device, Engine, list[Any], list[Any]]:
    """Return the call's device and engine, and each array's signature and span or host array."""
    home: Array | None = None
    signatures: list[Any] = []
    arguments: list[Any] = []
    signature: Signature
    writes = False
    for name, value in zip(operation.arrays, arrays, strict=True):
        if value is None:
            signature = None
        elif type(value) is Array:
            if home is None:
                home = value
            elif value._engine is not home._engine:
                _refuse_mix(name, value, home)
            signature, value = value._view, value._span
            if value is None and not captured:
                raise escaped(name)
            writes = writes or name in OUTPUTS
        else:
            if name in OUTPUTS:
                _check_host_output(name, value, arguments[-1] if name == "out" else None, operation)
            if type(value) is not np.ndarray:
                value = host_array(name, value)
            signature = host_signature(value)
        signatures.append(signature)
        arguments.append(value)
    if writes:
        _mark_shared_buffers(arrays, signatures)
    if home is None:
        found = resolve(device)
        return found, found._live_engine(), signatures, arguments
    if device is not None:
        check_device(device, home)
    return home._device, home._engine, signatures, arguments


def look_up(
    engine: Engine, operation: Operation, signatures: list[Any], options: tuple[Any, ...]
) -> Loaded:
    # 2.0 equals 2, but is no group count: the types are part of the key.
    types = tuple(map(type, options))
    key = operation, options, repr(options) if tuple in types else types, *signatures
    try:
        loaded, hashable = engine.calls.get(key), True
    except TypeError:
        loaded, hashable = None, False
    if not hashable:
        options = tuple(map(_hashable, operation.options, options))
        return look_up(engine, operation, signatures, options)
    return loaded or engine.load(key, operation, signatures, options)


def _hashable(name: str, option: Any) -> Any:
    option = option.tolist() if isinstance(option, np.ndarray) else option
    if isinstance(option, list | tuple):
        return tuple(_hashable(name, item) for item in option)
    if option.__hash__ is None:
        raise ValueError(f"{name} cannot be a {type(option).__name__}; got {option!r}")
    return option


def host_signature(array: NDArray[Any]) -> Host:
    lead = None
    if array.nbytes >= LARGE and (address := array.ctypes.data) % 16 == 0:
        lead = address % ALIGNMENT
    return tuple.__new__(Host, (array.dtype, array.shape, array.strides, lead))


def _mark_shared_buffers(arrays: Sequence[Any], signatures: list[Any]) -> None:
    """Give the Arrays that share a buffer one slot, so that the planner sees their overlap."""
    slots: dict[int, int] = {}
    for slot, value in enumerate(arrays):
        if type(value) is Array and (first := slots.setdefault(id(value._loan), slot)) != slot:
            signatures[slot] = value._view._replace(slot=first)


def _check_host_output(name: str, value: Any, previous: Any, operation: Operation) -> None:
    if not isinstance(value, np.ndarray):
        raise ValueError(
            f"{name} must be a NumPy array or a vknorm.Array; got {type(value).__name__}"
        )
    if not value.flags.writeable:
        raise ValueError(f"{name} must be writable; got a read-only array")
    if value.size and is_broadcast(value.shape, value.strides):
        raise ValueError(f"{name} must have its own memory for each element; got a broadcast view")
    follows_sum = isinstance(previous, np.ndarray) and operation.arrays[-2] == "sum_out"
    if follows_sum and share_memory(value, previous):
        raise overlapping_outputs()


def _refuse_mix(name: str, array: Array, home: Array) -> None:
    for session in (array._engine.session, home._engine.session):
        with session.lock, session:  # a closed or lost device is the likelier cause
            pass
    raise ValueError(
        f"{name} lives on another Device ({array._device!r}) than the arrays before it "
        f"({home._device!r}); move it with vknorm.asarray({name}, device=...)"
    )


def picks(device: object, own: Device) -> bool:
    """Whether a `device=` argument means `own`. A selector need only pick its hardware."""
    return device is own if isinstance(device, Device) else select(device) is own._hardware


def check_device(device: object, home: Array) -> None:
    own = home._device
    if not picks(device, own):
        raise ValueError(
            f"device={device!r} is another Device than the one that the arrays live on ({own!r}); "
            "leave device out, or move them with vknorm.asarray(a, device=...)"
        )


def escaped(name: str) -> Error:
    return Error(
        f"{name} was made inside vknorm.capture and has no values; use the Graph's results"
    )
