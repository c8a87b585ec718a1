"""Where a call goes: to its engine, or inside `capture`, to the thread's recording."""

import threading
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from vknorm._core.errors import Error
from vknorm._core.view import Shape
from vknorm._execution.arguments import escaped, gather
from vknorm._execution.engine import Engine, Resident
from vknorm._execution.recording import Recording
from vknorm._execution.transfers import download
from vknorm._ops.copy import COPY
from vknorm._ops.declaration import Operation

recordings: dict[int, Recording] = {}  # by thread


def recording() -> Recording | None:
    return recordings.get(threading.get_ident())


def execute(
    engine: Engine, operation: Operation, arrays: Sequence[Any], options: tuple[Any, ...]
) -> list[Any]:
    """Return the new results. `arrays` and `options` are in the order of the declaration."""
    if recordings and (found := recording()):
        return found.add(engine, operation, arrays, options)
    signatures, arguments = gather(engine, operation, arrays)
    return engine.run(engine.job(operation, signatures, options), arguments)


def copy(array: Resident, dtype: str | None = None, order: Shape | None = None) -> Resident:
    """Make a dense copy on the same device, by default in the same dtype and memory order."""
    options = dtype or array.view.dtype, array.view.order if order is None else order
    result: Resident = execute(array.storage.engine, COPY, (array,), options)[0]
    return result


def to_host(array: Resident) -> NDArray[Any]:
    if recording():
        raise Error("an Array cannot be read inside vknorm.capture, which only records calls")
    if array.storage.span is None:
        raise escaped("this Array")
    if array.view.offset or not array.view.is_dense(array.view.order):
        array = copy(array)
    return download(array.storage.engine, array)
