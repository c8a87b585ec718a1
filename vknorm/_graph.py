"""Graphs: calls that were recorded once, and are replayed without planning."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from vknorm._array import Array, new_array
from vknorm._call import call, capturing, check_device, escaped, host_signature, recorders
from vknorm._creation import copy, upload
from vknorm._describe import COPY
from vknorm._device import DeviceLike, resolve
from vknorm._errors import Error
from vknorm._host import host_array, is_floating, stored_dtype
from vknorm._prepare import check_size, host_view
from vknorm._recording import Recording
from vknorm._view import View, dense, is_broadcast, share_memory


class Graph:
    """Calls that `capture` recorded. Call it with arrays of the captured shapes and dtypes.

    Each replay returns fresh results: NumPy arrays if the first argument is on the host, else
    Arrays, without waiting. Arguments that the function wrote to are written again.

    Examples
    --------
    >>> import vknorm
    >>> graph = vknorm.capture(lambda x: vknorm.normalize(x, p=1), [[1.0, 1.0]])
    >>> graph([[1.0, 3.0]]).round(3)
    array([[0.25, 0.75]], dtype=float32)
    """

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make a Graph with vknorm.capture")

    def _build(self, recording: Recording, inputs: Sequence[Array], returned: Any) -> None:
        """The plan's slots are the inputs, the live Arrays, the results, and then scratch."""
        home = recording.home
        if home is None:
            raise ValueError("fn must take or use at least one Array; it had none")
        self._device, self._engine = home._device, home._engine
        self._views = [array._view for array in inputs]
        self._written = [any(recording.uses[array._loan].values()) for array in inputs]
        self._live = [array for array in recording.arrays.values() if array._span is not None]
        self._live_uses = {array._loan: recording.uses[array._loan] for array in self._live}

        self._returned = returned
        self._results: dict[object, int] = {}  # buffer -> its place in `_sizes`
        _mapped(returned, lambda array: self._results.setdefault(array._loan, len(self._results)))
        plan = recording.link([*(a._loan for a in (*inputs, *self._live)), *self._results])
        self._sizes = [*(recording.sizes[buffer] for buffer in self._results), *plan.scratch]
        session = self._engine.session
        with session.lock, session:
            self._parts = session.pipelines.load(plan)
            session.dependents[self] = self._parts

    def __call__(self, *arrays: Any) -> Any:
        if capturing():
            raise Error(
                "a Graph cannot be replayed inside vknorm.capture; call its function instead"
            )
        if len(arrays) != len(self._views):
            raise ValueError(
                f"this Graph takes as many arrays as it was captured with, {len(self._views)}; "
                f"got {len(arrays)}"
            )
        session = self._engine.session
        with session.lock, session:
            given = [self._checked(index, value) for index, value in enumerate(arrays)]
            self._refuse_overlaps(given)
            inputs = [self._placed(index, value) for index, value in enumerate(given)]
            loans = [session.pool.take(size) for size in self._sizes]
            spans = [array._span for array in (*inputs, *self._live)]
            session.stream.run(self._parts, spans + [loan.item.span for loan in loans])
            for value, array, written in zip(given, inputs, self._written, strict=True):
                if written and array is not value:
                    call(COPY, (array, value), (None, None), None)
        on_host = bool(given) and not isinstance(given[0], Array)

        def result(stand_in: Array) -> Any:
            loan = loans[self._results[stand_in._loan]]
            array = new_array(self._device, self._engine, loan, loan.item.span, stand_in._view)
            return array.numpy() if on_host else array

        return _mapped(self._returned, result)

    def _checked(self, index: int, value: Any) -> Any:
        """Return the argument as an Array or a NumPy array, if it fits the recorded calls."""
        view, name = self._views[index], f"array {index}"
        if isinstance(value, Array):
            if value._span is None:
                raise escaped(name)
            if value._engine is not self._engine:
                raise ValueError(
                    f"{name} lives on another Device than this Graph ({self._device!r}); "
                    "move it with vknorm.asarray(a, device=...)"
                )
            dtype = value._view.dtype
        else:
            if self._written[index] and not _can_receive(value):
                raise ValueError(
                    f"this Graph writes to {name}, so it must be an Array or a writable "
                    "floating-point NumPy array"
                )
            value = host_array(name, value)
            dtype = stored_dtype(name, value.dtype)
        if value.shape != view.shape or dtype != view.dtype:
            raise ValueError(
                f"{name} must be {view.dtype} of shape {view.shape}, as when it was captured; "
                f"got {dtype} of shape {value.shape}"
            )
        return value

    def _refuse_overlaps(self, given: Sequence[Any]) -> None:
        """The stand-ins were planned as separate memory."""
        for index, (value, written) in enumerate(zip(given, self._written, strict=True)):
            for other in range(len(given) if written else 0):
                if other != index and _overlap(value, given[other]):
                    _refuse_overlap(index, f"array {other}")
            uses = self._live_uses.get(value._loan, {}) if isinstance(value, Array) else {}
            for view, live_written in uses.items():
                if (written or live_written) and view.overlaps(value._view):
                    _refuse_overlap(index, "an Array that the captured function refers to")

    def _placed(self, index: int, value: Any) -> Array:
        """Return the argument as the recorded dispatches expect it, through a copy if need be."""
        view = self._views[index]
        array = value
        if not isinstance(value, Array):
            array = upload(f"array {index}", value, None, self._device)
        same = array._view == view or array._view.coincides(view)
        return array if same else copy(array, None, view.order)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{view.dtype} {view.shape}" for view in self._views)
        return f"<vknorm.Graph of {inputs or 'no arguments'} on {self._device._hardware.name}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Graph cannot be pickled or copied; capture its function again")


def capture(fn: Callable[..., Any], *arrays: Any, device: DeviceLike = None) -> Graph:
    """Record the vknorm calls that `fn(*arrays)` makes, without running them.

    Parameters
    ----------
    fn : callable
        Gets Arrays that stand for `arrays`, and returns None, Arrays, or tuples, lists or dicts of
        them. Host data that it passes as parameters is frozen now. Other Arrays that it refers to
        stay live: each replay reads, or writes, them as they are at that time.
    *arrays : array_like or Array
        Only their shapes, dtypes and memory orders matter.
    device : Device, int or str, optional
        By default, where the Arrays live, or else `default_device()`.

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
    if not callable(fn):
        raise TypeError(f"fn must be callable; got {type(fn).__name__}")
    recording = Recording()
    inputs = _stand_ins(recording, arrays, device)
    arguments = {array._loan for array in inputs}

    def fresh(array: Array) -> Array:
        """Memory that the caller holds would change in the next replay."""
        recording.note("a result of fn", array)
        held = array._span is not None or array._loan in arguments
        return copy(array, None, array._view.order) if held else array

    try:
        recorders[thread] = recording
        returned = _mapped(fn(*inputs), fresh)
    finally:
        recorders.pop(thread, None)
    if device is not None and recording.home is not None:
        check_device(device, recording.home)
    graph = object.__new__(Graph)
    graph._build(recording, inputs, returned)
    return graph


def _stand_ins(recording: Recording, arrays: Sequence[Any], device: DeviceLike) -> list[Array]:
    """Make a dense Array without values for each argument."""
    home = next((array._device for array in arrays if isinstance(array, Array)), None)
    inputs = []
    for index, value in enumerate(arrays):
        name = f"array {index}"
        if isinstance(value, Array):
            found, view = value._device, value._view
        elif value is None:
            raise TypeError(f"{name} must be an array; got None")
        else:
            found = home or resolve(device)
            view = host_view(name, host_signature(host_array(name, value)))
            check_size(name, view, found._live_engine().max_bytes)
        inputs.append(recording.stand_in(found, _densely(view)))
    return inputs


def _densely(view: View) -> View:
    return dense(view.dtype, view.shape, view.order)


def _mapped(value: Any, change: Callable[[Array], Any]) -> Any:
    """Rebuild what `fn` returned, with each Array changed."""
    if isinstance(value, Array):
        return change(value)
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_mapped(item, change) for item in value])
    if value is not None:
        raise ValueError(
            f"fn must return Arrays, or tuples, lists or dicts of them; got {type(value).__name__}"
        )
    return None


def _can_receive(value: Any) -> bool:
    if not (isinstance(value, np.ndarray) and value.flags.writeable):
        return False
    return is_floating(value.dtype) and not (
        value.size and is_broadcast(value.shape, value.strides)
    )


def _overlap(a: Any, b: Any) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        return a._loan is b._loan and a._view.overlaps(b._view)
    return not isinstance(a, Array) and not isinstance(b, Array) and share_memory(a, b)


def _refuse_overlap(index: int, other: str) -> NoReturn:
    raise ValueError(
        f"array {index} overlaps {other}, and this Graph writes to one of them; pass a copy, or "
        "capture a function that takes that memory once"
    )
