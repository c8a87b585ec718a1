"""An Array's elementwise functions, assignments, gathers and scatters, as calls of operations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vknorm._core.view import INTEGERS, Shape, View, dense
from vknorm._execution.binder import bind, run_or_record
from vknorm._execution.calls import execute
from vknorm._execution.engine import Engine, Job, Resident
from vknorm._execution.recording import recording, recordings
from vknorm._execution.transfers import fault_word
from vknorm._ops.copy import ASSIGN
from vknorm._ops.declaration import Operation
from vknorm._ops.elementwise import APPLY, APPLY_INTO, NAMES, number_bytes, scalars_of
from vknorm._ops.indexed import GATHER, SCATTER
from vknorm._ops.operands import broadcasts
from vknorm._planning.chains import FUNCTIONS
from vknorm._planning.integers import ceil_div
from vknorm._runtime.faults import INDEX, NEGATIVE_POWER

__all__ = ["FUNCTIONS", "apply", "arange", "assign", "clear", "gather", "scatter"]

# NumPy takes these for a number as the exponent. They differ from `power` at -0.0 and -inf.
_POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal"}


def apply(
    function: str, operands: Sequence[Any], dtypes: tuple[str, ...], out: Resident | None = None
) -> Resident:
    """Compute one of FUNCTIONS over Residents and numbers, which broadcast against each other.

    `dtypes` are those of NumPy's loop: one for each operand, and then the result's.
    """
    arrays: list[Resident | None] = [None, None, None, None]
    numbers = {}
    leader = out
    for position, operand in enumerate(operands):
        if type(operand) is Resident:
            arrays[position] = operand
            leader = leader or operand
        else:
            numbers[NAMES[position]] = number_bytes(operand, dtypes[position])
    assert leader, "one operand, or the output, must be on a device"
    engine = leader.storage.engine

    if function == "power":
        exponent = operands[1]
        if type(exponent) is Resident:
            if dtypes[1].startswith("int") and exponent.view.dtype.startswith("int"):
                with engine.session.lock:
                    arrays[-1] = fault_word(engine, NEGATIVE_POWER)
                    return _apply(engine, arrays, (function, dtypes), numbers, out)
        elif dtypes[1] in INTEGERS and exponent < 0:
            raise ValueError("Integers to negative integer powers are not allowed.")
        elif exponent in _POWERS:
            return apply(_POWERS[exponent], operands[:1], dtypes[1:], out)
    return _apply(engine, arrays, (function, dtypes), numbers, out)


def _apply(
    engine: Engine,
    arrays: Sequence[Resident | None],
    options: tuple[Any, ...],
    numbers: dict[str, bytes],
    out: Resident | None,
) -> Resident:
    if out is None:
        return _execute(engine, APPLY, arrays, options, numbers)[0]
    _execute(engine, APPLY_INTO, [*arrays, out], options, numbers)
    return out


def _execute(
    engine: Engine,
    operation: Operation,
    arrays: Sequence[Resident | None],
    options: tuple[Any, ...],
    numbers: dict[str, bytes],
) -> list[Resident]:
    """As `calls.execute`, where one job serves all numbers, which are the last option."""
    parameters = operation.array_parameters
    signatures, arguments = bind(engine, parameters, arrays)
    key = operation, *options, *signatures
    job = engine.jobs.get(key) or engine.new_job(key, operation, signatures, (*options, (0, 0, 0)))
    if numbers:
        job = _with_numbers(job, numbers)
    return run_or_record(engine, parameters, job, arrays, arguments)


def _with_numbers(job: Job, numbers: dict[str, bytes]) -> Job:
    call, push = job.call, job.push
    if recordings and recording():
        scalars = dict(call.scalars)
        for name, words in numbers.items():
            scalars |= scalars_of(name, words)
        return replace(job, call=replace(call, scalars=scalars))
    latest = job.latest
    if latest and latest[0] == numbers:
        return latest[1]
    for name, at in job.scalar_places:
        words = numbers[name][:4] if name in numbers else numbers[name.removesuffix("_high")][4:]
        push = push[:at] + words + push[at + 4 :]
    result = Job(call, job.program, push)
    job.latest = numbers, result
    return result


def arange(out: Resident, start: float, step: float) -> None:
    """Fill an array of one axis with `start + i * step`."""
    dtype = out.view.dtype if out.view.dtype in INTEGERS else "float32"
    apply("arange", (start, step), (dtype,) * 3, out)


def clear(array: Resident) -> None:
    """Set a dense array of any dtype, which has its storage to itself, to zeros."""
    if recordings and recording():  # A chain that reads it can then take the number instead.
        return assign(array, 0)
    words = dense("uint32", (ceil_div(array.view.buffer_bytes, 4),))
    apply("positive", (0,), ("uint32", "uint32"), array._replace(view=words))


def assign(target: Resident, value: Resident | float) -> None:
    """Write a Resident, which is broadcast and converted, or a number that the dtype can hold."""
    dtype, shape = target.view.dtype, target.view.shape
    if not isinstance(value, Resident):
        apply("positive", (value,), (dtype, dtype), target)
        return
    if value == target:  # as after a[i] += 1
        return
    if value.view.shape != shape:
        value = value._replace(view=_trimmed(value.view, shape).broadcast(shape))
    execute(target.storage.engine, ASSIGN, (value, target), ())


def _trimmed(view: View, shape: Shape) -> View:
    """As in NumPy, a value may have more axes than its target if their length is 1."""
    given = view.shape
    while len(view.shape) > len(shape) and view.shape[0] == 1:
        view = view.select((0,))
    if not broadcasts(view.shape, shape):
        raise ValueError(f"the value must broadcast to shape {shape}; got {given}")
    return view


def gather(x: Resident, ids: Resident, axis: int) -> Resident:
    """As `np.take`. An id out of range raises IndexError at the next wait."""
    engine = x.storage.engine
    with engine.session.lock:
        result: Resident = execute(engine, GATHER, (x, ids, fault_word(engine, INDEX)), (axis,))[0]
    return result


def scatter(target: Resident, ids: Resident, axis: int, value: Resident | float) -> None:
    """Write to where `gather` would read. The last of repeated ids wins."""
    engine, whole = target.storage.engine, target.view.shape
    if isinstance(value, Resident):
        shape = *whole[:axis], *ids.view.shape, *whole[axis + 1 :]
        x, numbers = value._replace(view=_trimmed(value.view, shape)), {}
    else:
        x, numbers = None, {"x": number_bytes(value, target.view.dtype)}
    with engine.session.lock:
        _execute(engine, SCATTER, (x, ids, fault_word(engine, INDEX), target), (axis,), numbers)
