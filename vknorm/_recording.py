"""Takes one thread's calls inside `capture`, and joins their plans into one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from vknorm._array import Array, Placeholder, new_array
from vknorm._call import escaped, gather, look_up, results
from vknorm._creation import upload
from vknorm._describe import Operation
from vknorm._device import Device
from vknorm._host import host_array
from vknorm._planning.plan import Plan
from vknorm._prepare import OUTPUTS
from vknorm._runtime.pool import size_class
from vknorm._view import View


@dataclass(frozen=True, eq=False)
class _Step:
    plan: Plan
    buffers: list[object]  # for each slot of the plan, what identifies its buffer


class Recording:
    """An Array's loan identifies its buffer."""

    def __init__(self) -> None:
        self.arrays: dict[object, Array] = {}  # one Array of each buffer
        self.sizes: dict[object, int] = defaultdict(int)
        self.uses: dict[object, dict[View, bool]] = defaultdict(dict)  # -> whether it is written
        self._steps: list[_Step] = []

    @property
    def home(self) -> Array | None:
        """The first Array, whose device is the graph's."""
        return next(iter(self.arrays.values()), None)

    def stand_in(self, device: Device, view: View) -> Array:
        array = new_array(device, device._live_engine(), Placeholder(self), None, view)
        self.note("an array", array)
        return array

    def note(self, name: str, array: Array, written: bool = False) -> None:
        """Count `array` among those that the graph uses."""
        buffer, home = array._loan, self.home
        if isinstance(buffer, Placeholder) and buffer.recorder() is not self:
            raise escaped(name)
        if home is not None and array._engine is not home._engine:
            raise ValueError(
                f"a Graph runs on one Device; got {home._device!r} and another, {array._device!r}"
            )
        self.arrays.setdefault(buffer, array)
        self.sizes[buffer] = max(self.sizes[buffer], array._view.buffer_bytes)
        self.uses[buffer][array._view] = written or self.uses[buffer].get(array._view, False)

    def __call__(
        self, operation: Operation, arrays: Sequence[Any], options: tuple[Any, ...], device: object
    ) -> Any:
        arrays = self._frozen(operation, arrays, device)
        found, engine, signatures, _ = gather(operation, arrays, device, captured=True)
        with engine.session.lock, engine.session:
            prepared = look_up(engine, operation, signatures, options)[0]
        for name, array in zip(operation.arrays, arrays, strict=True):
            if array is not None:
                self.note(name, array, written=name in OUTPUTS)
        made = {slot: self.stand_in(found, view) for slot, view, _ in prepared.created}
        buffers = [None if a is None else a._loan for a in (*arrays, *made.values())]
        for size in prepared.plan.scratch:
            buffers.append(object())
            self.sizes[buffers[-1]] = size
        self._steps.append(_Step(prepared.plan, buffers))
        return results(prepared, arrays, made)

    def _frozen(self, operation: Operation, arrays: Sequence[Any], device: object) -> list[Any]:
        """Copy the parameters that are on the host to the device, once and for all."""
        given = dict(zip(operation.arrays, arrays, strict=True))
        hosts = {n: a for n, a in given.items() if a is not None and not isinstance(a, Array)}
        for name in ("x", *OUTPUTS):
            if name in hosts:
                raise ValueError(
                    f"inside vknorm.capture, {name} must be a vknorm.Array; "
                    f"got {type(hosts[name]).__name__}"
                )
        if device is None and self.home is not None and not any(map(_is_array, arrays)):
            device = self.home._device
        found = gather(operation, arrays, device, captured=True)[0]
        x = given["x"]._view if _is_array(given.get("x")) else None
        for name, value in hosts.items():
            given[name] = upload(name, host_array(name, value), None, found, x)
        return list(given.values())

    def link(self, lasting: Sequence[object]) -> Plan:
        """Join the steps. `lasting` buffers take the first slots; the others share scratch."""
        slots = {buffer: slot for slot, buffer in enumerate(lasting)}
        last_use = {
            buffer: step
            for step in self._steps
            for buffer in step.buffers
            if buffer is not None and buffer not in slots
        }
        scratch: list[int] = []
        free: dict[int, list[int]] = defaultdict(list)
        dispatches = []
        for step in self._steps:
            passing = [buffer for buffer in dict.fromkeys(step.buffers) if buffer in last_use]
            for buffer in (buffer for buffer in passing if buffer not in slots):
                size = size_class(self.sizes[buffer])
                if not free[size]:
                    free[size].append(len(lasting) + len(scratch))
                    scratch.append(size)
                slots[buffer] = free[size].pop()
            for dispatch in step.plan.dispatches:
                ranges = (r._replace(slot=slots[step.buffers[r.slot]]) for r in dispatch.ranges)
                dispatches.append(replace(dispatch, ranges=tuple(ranges)))
            for buffer in passing:
                if last_use[buffer] is step:
                    free[size_class(self.sizes[buffer])].append(slots[buffer])
        return Plan(tuple(dispatches), tuple(scratch))


def _is_array(value: object) -> bool:
    return isinstance(value, Array)
