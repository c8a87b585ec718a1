"""Shows each dispatch of a user's kernel, with its data, to the guard that a test has set."""

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from numpy.typing import NDArray

from vknorm._core.view import dense
from vknorm._execution.calls import to_host
from vknorm._execution.engine import Engine, Resident, Storage
from vknorm._execution.preparation import PreparedCall
from vknorm._execution.simulating import buffers_and_ranges
from vknorm._execution.transfers import allocate
from vknorm._planning.launch import Launch, Operand
from vknorm._planning.plan import Dispatch, Plan, Range
from vknorm._simulator.dispatch import Call


class Watcher(Protocol):
    def check(self, engine: Engine, dispatch: Dispatch, call: Call) -> None:
        """See a dispatch that is about to be queued. `call` is the same, with host arrays."""


watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def show(
    engine: Engine, launch: Launch, dispatch: Dispatch, arrays: Sequence[NDArray[Any] | None]
) -> None:
    """`arrays` has what each binding of the launch's own dispatch will hold."""
    __tracebackhide__ = True
    watch = watcher.get()
    assert watch and isinstance(dispatch.push, bytes)
    places = [part[:2] for part in dispatch.ranges]
    slots = [places.index(place) for place in places]
    grains = [operand.grain if operand else 1 for operand in launch.operands]
    buffers, ranges = buffers_and_ranges(launch.shader, slots, arrays, grains)
    images = {at: texels for at, texels in launch.images.items() if launch.operands[at]}
    call = Call(launch.shader, dispatch.grid, buffers, ranges, dispatch.push, {}, images)
    watch.check(engine, dispatch, call)


def run_watched(
    engine: Engine, plan: Plan, launches: Iterable[Launch], storages: Sequence[Storage]
) -> None:
    """Run a graph's plan one dispatch at a time, and show each kernel before it runs.

    `launches` are the calls of its kernels, in order. `storages` fill its slots, but for scratch.
    """
    __tracebackhide__ = True
    storages = [*storages, *(allocate(engine, size) for size in plan.scratch)]
    spans = [storage.span for storage in storages]
    remaining = iter(launches)
    for dispatch in plan.dispatches:
        if dispatch.shader.foreign:
            launch = next(remaining)
            bound = zip(launch.operands, dispatch.ranges, strict=True)
            arrays = [each and _read(each, storages[part.slot], part) for each, part in bound]
            show(engine, launch, dispatch, arrays)
        engine.run(engine.load(PreparedCall(Plan((dispatch,)), slots=len(spans))), spans)


def _read(operand: Operand, storage: Storage, part: Range) -> NDArray[Any]:
    """What is bound is dense in C order, since any other view was copied first."""
    view = dense(operand.view.dtype, operand.view.shape)
    array = Resident(storage, view._replace(offset=part.start // view.itemsize))
    return storage.engine.aside(lambda: to_host(array))
