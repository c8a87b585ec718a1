"""Recording a sequence of calls once, to replay it without planning."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vknorm import _native
from vknorm._array import Array, new_array
from vknorm._call import call, escaped, gather, host_signature, look_up, recorders, results
from vknorm._creation import upload
from vknorm._describe import COPY, Operation
from vknorm._device import Device, resolve
from vknorm._errors import Error
from vknorm._host import host_array, stored_dtype
from vknorm._planning.plan import Plan
from vknorm._prepare import OUTPUTS, host_view
from vknorm._runtime.pool import size_class
from vknorm._runtime.stream import Part
from vknorm._view import View, dense


@dataclass(frozen=True)
class _Step:
    plan: Plan
    buffers: list[object]  # for each slot of the plan, what identifies its buffer


class _Recording:
    """Takes the calls of one thread. An Array's loan identifies its buffer."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.arrays: dict[object, Array] = {}  # one Array of each buffer
        self.sizes: dict[object, int] = defaultdict(int)
        self.written: set[object] = set()

    def note(self, array: Array) -> None:
        first = next(iter(self.arrays.values()), array)
        if array._engine is not first._engine:
            raise ValueError(
                f"a Graph runs on one Device; got {first._device!r} and {array._device!r}"
            )
        self.arrays.setdefault(array._loan, array)
        self.sizes[array._loan] = max(self.sizes[array._loan], array._view.buffer_bytes)

    def __call__(
        self, operation: Operation, arrays: Sequence[Any], options: tuple[Any, ...], device: object
    ) -> Any:
        given = dict(zip(operation.arrays, arrays, strict=True))
        for name in (operation.arrays[0], *OUTPUTS):
            if given.get(name) is not None and not isinstance(given[name], Array):
                raise ValueError(
                    f"inside vknorm.capture, {name} must be a vknorm.Array; "
                    f"got {type(given[name]).__name__}"
                )
        home = gather(operation, arrays, device, captured=True)[0]
        arrays = [
            a
            if a is None or isinstance(a, Array)
            else upload(name, host_array(name, a), None, home)
            for name, a in given.items()
        ]
        _, engine, signatures, _ = gather(operation, arrays, device, captured=True)
        with engine.session.lock, engine.session:
            prepared = look_up(engine, operation, signatures, options)[0]
        made = {
            slot: new_array(home, engine, object(), None, view)
            for slot, view, _ in prepared.created
        }
        buffers: list[object] = []
        for array in (*arrays, *made.values()):
            buffers.append(None if array is None else array._loan)
            if array is not None:
                self.note(array)
        for size in prepared.plan.scratch:
            buffers.append(object())
            self.sizes[buffers[-1]] = size
        self.written |= {given[name]._loan for name in OUTPUTS if given.get(name) is not None}
        self.steps.append(_Step(prepared.plan, buffers))
        return results(prepared, arrays, made)

    def link(self, lasting: Sequence[object]) -> Plan:
        """Join the steps. `lasting` buffers take the first slots; the others share scratch."""
        slots = {buffer: slot for slot, buffer in enumerate(lasting)}
        last_use = {
            b: step for step in self.steps for b in step.buffers if b is not None and b not in slots
        }
        scratch: list[int] = []
        free: dict[int, list[int]] = defaultdict(list)
        dispatches = []
        for step in self.steps:
            passing = [buffer for buffer in dict.fromkeys(step.buffers) if buffer in last_use]
            for buffer in (buffer for buffer in passing if buffer not in slots):
                size = size_class(self.sizes[buffer])
                if not free[size]:
                    free[size].append(len(lasting) + len(scratch))
                    scratch.append(size)
                slots[buffer] = free[size].pop()
            for dispatch in step.plan.dispatches:
                ranges = tuple(
                    r._replace(slot=slots[step.buffers[r.slot]]) for r in dispatch.ranges
                )
                dispatches.append(replace(dispatch, ranges=ranges))
            for buffer in passing:
                if last_use[buffer] is step:
                    free[size_class(self.sizes[buffer])].append(slots[buffer])
        return Plan(tuple(dispatches), tuple(scratch))


def _leaves(value: Any) -> Iterator[Array]:
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, Array):
        yield value
    elif value is not None:
        raise ValueError(
            f"fn must return Arrays, or tuples, lists or dicts of them; got {type(value).__name__}"
        )


def _mapped(value: Any, change: Callable[[Array], Any]) -> Any:
    if isinstance(value, Array):
        return change(value)
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_mapped(item, change) for item in value]
        return getattr(value, "_make", type(value))(items)
    return None


class Graph:
    """Calls that `capture` recorded. Call it with arrays like those it was captured with.

    Each replay returns fresh results: NumPy arrays if the first argument is on the host, else
    Arrays, without waiting.
    """

    _device: Device
    _parts: list[Part]

    def __init__(self) -> None:
        raise TypeError("make a Graph with vknorm.capture")

    def _build(self, recording: _Recording, inputs: Sequence[Array], returned: Any) -> None:
        for array in _leaves(returned):
            recording.note(array)
        if not recording.arrays:
            raise ValueError("fn must take or use at least one Array; it had none")
        home = next(iter(recording.arrays.values()))
        self._device, self._engine = home._device, home._engine
        self._returned = returned
        self._inputs = [(array._view, array._loan in recording.written) for array in inputs]
        self._live = [array for array in recording.arrays.values() if array._span is not None]
        self._live_written = {a._loan for a in self._live if a._loan in recording.written}
        given = [array._loan for array in (*inputs, *self._live)]
        fresh = list(dict.fromkeys(a._loan for a in _leaves(returned) if a._loan not in given))
        self._slots = {buffer: slot for slot, buffer in enumerate(given + fresh)}
        plan = recording.link(given + fresh)
        self._sizes = [recording.sizes[buffer] for buffer in fresh] + list(plan.scratch)
        session = self._engine.session
        with session.lock, session:
            self._parts = session.pipelines.load(plan)
            session.dependents[self] = self._parts

    def __call__(self, *arrays: Any) -> Any:
        if threading.get_ident() in recorders:
            raise Error(
                "a Graph cannot be replayed inside vknorm.capture; call its function instead"
            )
        if len(arrays) != len(self._inputs):
            raise ValueError(f"this Graph takes {len(self._inputs)} arrays; got {len(arrays)}")
        inputs = [self._accept(index, value, arrays) for index, value in enumerate(arrays)]
        session = self._engine.session
        with session.lock, session:
            loans = [session.pool.take(size) for size in self._sizes]
            spans: list[_native.Span | None] = [array._span for array in (*inputs, *self._live)]
            spans += [loan.item.span for loan in loans]
            session.stream.run(self._parts, spans)
        for value, array, (_, written) in zip(arrays, inputs, self._inputs, strict=True):
            if written and array is not value:
                call(COPY, (array, value), (None, None), None)
        owners = [array._loan for array in (*inputs, *self._live)] + loans
        on_host = bool(arrays) and not isinstance(arrays[0], Array)

        def result(stand_in: Array) -> Any:
            slot = self._slots[stand_in._loan]
            array = new_array(self._device, self._engine, owners[slot], spans[slot], stand_in._view)
            return array.numpy() if on_host else array

        return _mapped(self._returned, result)

    def _accept(self, index: int, value: Any, arrays: Sequence[Any]) -> Array:
        """Return the argument as the recorded dispatches expect it, through a copy if need be."""
        (view, written), name = self._inputs[index], f"array {index}"
        if isinstance(value, Array):
            shape, dtype = value.shape, value._view.dtype
            if value._span is None:
                raise escaped(name)
            if value._engine is not self._engine:
                with self._engine.session.lock, self._engine.session:
                    raise ValueError(
                        f"{name} lives on another Device than this Graph ({self._device!r})"
                    )
        else:
            host = host_array(name, value)
            shape, dtype = host.shape, stored_dtype(name, host.dtype)
            if written and not (isinstance(value, type(host)) and host.flags.writeable):
                raise ValueError(
                    f"this Graph writes to {name}, so it must be a writable NumPy array or an Array"
                )
        if (shape, dtype) != (view.shape, view.dtype):
            raise ValueError(
                f"{name} must be {view.dtype} of shape {view.shape}, as when it was captured; "
                f"got {dtype} of shape {shape}"
            )
        if not isinstance(value, Array):
            with self._engine.session.lock, self._engine.session:
                value = upload(name, host, None, self._device)
        elif self._aliased(index, value, arrays):
            raise ValueError(
                f"{name} shares its buffer with another array of this Graph, and one of them is "
                "written; capture a function that takes that buffer once"
            )
        return value if value._view == view else self._rearranged(value, view)

    def _aliased(self, index: int, array: Array, arrays: Sequence[Any]) -> bool:
        """Separate stand-ins were planned as separate buffers."""
        if not self._inputs[index][1]:
            return array._loan in self._live_written
        others = (
            a for at, a in enumerate((*arrays, *self._live)) if at != index and isinstance(a, Array)
        )
        return any(
            other._loan is array._loan
            and (other in self._live or other._view.overlaps(array._view))
            for other in others
        )

    @staticmethod
    def _rearranged(array: Array, view: View) -> Array:
        copied: Array = call(COPY, (array, None), (view.dtype, view.order), None)
        return copied


def capture(fn: Callable[..., Any], *arrays: Any) -> Graph:
    """Record the vknorm calls that `fn(*arrays)` makes, without running them.

    `fn` gets Arrays that stand for `arrays`, and returns Arrays, or tuples, lists or dicts of
    them. Host data that it passes as parameters is frozen now. Other Arrays that it refers to stay
    live: each replay reads their values of that time.

    Examples
    --------
    >>> import vknorm
    >>> x = vknorm.asarray([[3.0, 4.0]])
    >>> graph = vknorm.capture(lambda x: vknorm.scale_shift(vknorm.normalize(x), [10, 10]), x)
    >>> graph(vknorm.asarray([[0.0, 2.0]])).numpy().round(3)
    array([[ 0., 10.]], dtype=float32)
    """
    thread = threading.get_ident()
    if thread in recorders:
        raise Error("vknorm.capture cannot be nested; call the inner function directly")
    recording, stand_ins = _Recording(), []
    home = next((array._device for array in arrays if isinstance(array, Array)), None)
    for index, value in enumerate(arrays):
        if isinstance(value, Array):
            device, engine, view = value._device, value._engine, value._view
        else:
            device = home or resolve(None)
            engine, name = device._live_engine(), f"array {index}"
            view = host_view(name, host_signature(host_array(name, value)))
        stand_ins.append(
            new_array(device, engine, object(), None, dense(view.dtype, view.shape, view.order))
        )
        recording.note(stand_ins[-1])
    try:
        recorders[thread] = recording
        returned = fn(*stand_ins)
    finally:
        recorders.pop(thread, None)
    graph = object.__new__(Graph)
    graph._build(recording, stand_ins, returned)
    return graph
