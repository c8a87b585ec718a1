"""Graphs: calls that were recorded once, and are replayed without planning."""

import inspect
import os
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from vknorm._api.array import Array, check_written, is_scalar, unwrapped, wrap
from vknorm._api.device import DeviceLike, check_device, engine_of, resolve
from vknorm._core.errors import Error
from vknorm._core.host import host_array
from vknorm._core.version import VERSION
from vknorm._core.view import dense, is_broadcast
from vknorm._execution import numbers
from vknorm._execution.calls import copy, to_host
from vknorm._execution.engine import Resident
from vknorm._execution.listing import listing
from vknorm._execution.preparation import check_size, own_view
from vknorm._execution.recording import Recording, recording, recordings
from vknorm._execution.replay import Replay
from vknorm._export.bundle import target_for
from vknorm._export.folder import FORMS, write_export
from vknorm._export.graphs import bundle_of_graph


class Graph:
    """Calls that `capture` recorded. Call it with arrays of the captured shapes and dtypes.

    Each replay returns fresh results: NumPy arrays if the first argument is on the host, as a
    number is, or else Arrays, without waiting. Arguments that the function wrote to are written
    again.

    Notes
    -----
    One pass over memory takes any of these, as ``print(graph)`` shows:

    - elementwise functions, views, conversions and gathers, up to about 90 of them, or as many as
      the device has bindings and push constants for;
    - among those, a concatenation of up to four cheap parts;
    - such an expression with its assignment or its reduction;
    - a matrix product, and an expression that reads each of its elements once;
    - a norm, the sum before it, and its activation if that is written in a usual way. The
      activation then has the norm's accuracy, and a GELU of -inf is about 0 rather than NaN.

    A cheap value that several passes need is computed in each, with the same bits. Work whose
    result nothing reads is dropped, except a `Kernel` call, but a bad index is still reported.
    A 16-bit intermediate may stay in float32 until an assignment or a copying `astype`.

    An argument with other strides than at the capture costs a copy, and so does returning an
    argument or a live Array. A written argument must not overlap another, or a live Array.
    Temporaries share memory, which the graph keeps until it is dropped or memory is short. If its
    `Device` is closed or lost, capture it again.

    A float64 argument becomes float32. Where that could move the input of a norm, `moments`,
    softmax, `batch_norm`, `scale_shift` or `coefficients` by over 1% of ``sqrt(var + eps)``, the
    host follows the argument through the copies and elementwise functions before that call, which
    is slow, and raises ValueError if it does.

    Examples
    --------
    >>> import vknorm
    >>> graph = vknorm.capture(lambda x: vknorm.normalize(x, p=1), [[1.0, 1.0]])
    >>> graph([[1.0, 3.0]]).round(3)
    array([[0.25, 0.75]], dtype=float32)
    """

    _replay: Replay
    _returned: Any  # by the function, with stand-ins
    _names: list[str]  # of its inputs

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make a Graph with vknorm.capture")

    def __call__(self, *arrays: Any) -> Any:
        if recording():
            raise Error(
                "a Graph cannot be replayed inside vknorm.capture or vknorm.benchmark; "
                "use its function instead"
            )
        if len(arrays) != len(self._names):
            raise ValueError(
                "this Graph takes as many arguments as it was captured with, "
                f"{len(self._names)}; got {len(arrays)}"
            )
        check_written(self._replay.parameters, arrays)
        made, places = self._replay.run(unwrapped(arrays)), self._replay.places
        deliver = _on_host if arrays and not isinstance(arrays[0], Array) else wrap
        if type(self._returned) is Array:
            return deliver(made[0], is_scalar(self._returned))

        def result_for(stand_in: Array) -> Any:
            ((storage, view),) = unwrapped([stand_in])
            return deliver(Resident(made[places[storage]].storage, view), is_scalar(stand_in))

        return _mapped(self._returned, result_for)

    def export(
        self, folder: str | os.PathLike[str], *, profile: str = "minimum", format: str = "json"
    ) -> None:
        """Write these calls for an engine without Python, planned afresh for a profile.

        Inputs have the names of the captured function's parameters. The results are "out", or
        "out0", "out1" and so on. Other Arrays that it uses go in with their present values.

        Parameters
        ----------
        folder : path
            An earlier export in it is replaced, and other files stay.
        profile : str
            As for `Device`.
        format : {"json", "c"}
            plan.json with its modules and weights, or one C header, plan.h.

        Raises
        ------
        UnsupportedError
            If a `Kernel` has images, uniform blocks, arrays of bindings, buffer addresses or
            cooperative matrices, or exceeds a limit of the profile.

        Notes
        -----
        A written parameter is an "inout". A number is an input of shape (), in int64, float32 or
        bool, and the graph may not compute with numbers alone. Parameter i is called "in<i>" if it
        has no name, or one such as "out" that the export uses itself.

        An Array that the function refers to is a "constant", or a "state" if it is written. A view
        brings its array's memory up to its own last element. Indexing by an Array or a number adds
        a small state, whose first word becomes 1 when an index is out of range.

        The optional features of a `Kernel` are listed in the plan's requirements. If it counts on
        vknorm to keep it within its buffers, enable robustBufferAccess in the engine.
        """
        if format not in FORMS:
            raise ValueError(f"format must be 'json' or 'c'; got {format!r}")
        if recording():
            raise Error("a Graph cannot be exported inside vknorm.capture")
        path, target = Path(folder), target_for(profile)
        bundle = bundle_of_graph(self._replay, self._names, target, profile)
        about = {"generator": f"vknorm {VERSION}", "operation": "graph", "profile": profile.lower()}
        write_export(path, bundle, format, about)

    def __repr__(self) -> str:
        inputs = ", ".join(map(_described, self._replay.arguments))
        return (
            f"<vknorm.Graph of {inputs or 'no arguments'} on {self._replay.engine.hardware.name}>"
        )

    def __str__(self) -> str:
        """List its passes: the functions in each, what it reads, and what it writes."""
        return "\n".join([repr(self), *listing(self._replay, self._names)])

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
    *arrays : array_like, Array or number
        Only their shapes, dtypes and memory orders matter. A Python number is an argument too,
        which each replay may change. It serves as an operand or as an index.
    device : Device, int or str, optional
        By default, where the Arrays live, or else `default_device()`.

    Notes
    -----
    Inside `fn`, what an operation takes as x, `out` or `sum_out` must be an Array, no Array can be
    read, and there can be no other capture or replay. Calls in other threads are not recorded. A
    number argument promotes as Python's numbers do, and what it indexes is read-only. A float64
    `residual`, `pre_bias`, `mean` or `shift` is refused if freezing it as float32 would blur it.

    Examples
    --------
    >>> import vknorm
    >>> x = vknorm.asarray([[3.0, 4.0]])
    >>> graph = vknorm.capture(lambda x: vknorm.scale_shift(vknorm.normalize(x), [10, 10]), x)
    >>> graph(vknorm.asarray([[0.0, 2.0]])).numpy().round(3)
    array([[ 0., 10.]], dtype=float32)
    """
    thread = threading.get_ident()
    if thread in recordings:
        raise Error("vknorm.capture cannot be nested; call the inner function directly")
    if not callable(fn):
        raise TypeError(f"fn must be callable; got {type(fn).__name__}")
    record, results = Recording(), []
    inputs = _stand_ins(record, unwrapped(arrays), device)

    def fresh(returned: Array) -> Array:
        """Memory that the caller holds would change in the next replay."""
        (array,) = unwrapped([returned])
        storage, view = record.note("a result of fn", array)
        is_argument = any(storage is argument.storage for argument in inputs)
        held = storage.span or is_argument or numbers.variable_of(array)
        results.append(copy(array) if held or is_broadcast(view.shape, view.strides) else array)
        return wrap(results[-1], is_scalar(returned))

    try:
        recordings[thread] = record
        given = [
            wrap(stand_in, read_only=is_scalar(value) or type(value) in numbers.DTYPES)
            for stand_in, value in zip(inputs, arrays, strict=True)
        ]
        returned = _mapped(fn(*given), fresh)
    finally:
        recordings.pop(thread, None)
    if device is not None and record.engine:
        check_device(device, record.engine)
    graph = object.__new__(Graph)
    graph._replay, graph._returned = Replay(record, inputs, results), returned
    # Only `export` needs the names, but keeping `fn` for it would keep all that it refers to.
    graph._names = _names(fn, len(inputs))
    return graph


def _on_host(result: Resident, as_scalar: bool) -> Any:
    return to_host(result)[()] if as_scalar else to_host(result)


def _described(stand_in: Resident) -> str:
    variable = numbers.variable_of(stand_in)
    return variable.kind.__name__ if variable else f"{stand_in.view.dtype} {stand_in.view.shape}"


def replay_of(graph: Graph) -> Replay:
    return graph._replay


def _names(fn: Callable[..., Any], count: int) -> list[str]:
    """Those of its parameters, where they are plain and no other buffer could have them."""
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    taken = re.compile(r"(in|out|constant|state)\d*")
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names = [f"in{index}" for index in range(count)]
    for index, name in enumerate(positional[:count]):
        if not taken.fullmatch(name):
            names[index] = name
    return names


def _stand_ins(record: Recording, arrays: Sequence[Any], device: DeviceLike) -> list[Resident]:
    """Make a dense array without values for each argument."""
    home = next((array.storage.device for array in arrays if type(array) is Resident), None)
    inputs = []
    for index, value in enumerate(arrays):
        name = f"array {index}"
        if value is None:
            raise TypeError(f"{name} must be an array; got None")
        if type(value) is Resident:
            view = dense(value.view.dtype, value.view.shape, value.view.order)
            stand_in = record.stand_in(engine_of(value.storage.device), view)
        elif type(value) in numbers.DTYPES:
            engine = engine_of(home or resolve(device))
            stand_in = record.add_variable(numbers.Variable(engine, type(value)))
        else:
            engine = engine_of(home or resolve(device))
            view = own_view(name, host_array(name, value))
            check_size(name, view, engine.max_bytes)
            stand_in = record.stand_in(engine, view)
        inputs.append(record.note(name, stand_in))
    return inputs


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
