"""A call of an operation, and the two that the executor itself needs: copying and reading back."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from vknorm._core.errors import Error
from vknorm._core.view import Shape
from vknorm._execution.binder import bind, run_or_record
from vknorm._execution.engine import Engine, Resident
from vknorm._execution.numbers import variable_of
from vknorm._execution.recording import escaped, recording
from vknorm._execution.transfers import download
from vknorm._ops.copy import COPY
from vknorm._ops.declaration import Operation


def execute(
    engine: Engine, operation: Operation, values: Sequence[Any], options: tuple[Any, ...]
) -> list[Any]:
    """Return the new results. `values` and `options` are in the order of the declaration."""
    parameters = operation.array_parameters
    signatures, arguments = bind(engine, parameters, values)
    job = engine.job(operation, signatures, options)
    return run_or_record(engine, parameters, job, values, arguments)


def copy(array: Resident, dtype: str | None = None, order: Shape | None = None) -> Resident:
    """Make a dense copy on the same device, by default in the same dtype and memory order."""
    if dtype is None:
        dtype = array.view.dtype
    if order is None:
        order = array.view.order
    result: Resident = execute(array.storage.engine, COPY, (array,), (dtype, order))[0]
    return result


def to_host(array: Resident) -> NDArray[Any]:
    if recording():
        if variable_of(array):
            raise Error(
                "a number that is an argument of vknorm.capture changes between replays, so it "
                "cannot be a slice's bound, a shape, an option, a condition or an index into a "
                "NumPy array. Index an Array with it, or use np.where; to freeze it, leave it out "
                "of the arguments"
            )
        raise Error(
            "an Array cannot be read inside vknorm.capture, which only records calls. Use np.where "
            "for a condition, and make an Array of any NumPy array that it indexes or is written to"
        )
    if array.storage.span is None:
        raise escaped("this Array")
    if array.view.offset or not array.view.is_dense(array.view.order):
        array = copy(array)
    return download(array.storage.engine, array)
