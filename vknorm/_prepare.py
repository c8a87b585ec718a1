"""From the signature of a call to all that can be worked out without its data. No Vulkan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vknorm._describe import Operation
from vknorm._errors import OutOfMemoryError, size_text
from vknorm._host import is_floating, placement, stored_dtype
from vknorm._operands import Operands
from vknorm._planning import make_plan
from vknorm._planning.plan import Plan
from vknorm._planning.target import Target
from vknorm._runtime.transfer import Placement
from vknorm._view import MAX_ELEMENTS, Shape, View, dense, memory_order

OUTPUTS = ("out", "sum_out")


class Host(NamedTuple):
    """A host array without its data. `lead` is its address modulo the alignment of bindings, if
    the device might use its pages.
    """

    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    lead: int | None = None


# An absent argument, an array on the device or one on the host. A view's slot is -1, or the
# position of an earlier argument in the same buffer.
Signature = View | Host | None


@dataclass(frozen=True)
class Call:
    """Argument i lies in slot i; new results and scratch buffers follow."""

    plan: Plan
    views: dict[str, View]
    slots: int  # without the scratch buffers
    results: tuple[View, ...]
    resident: tuple[int, ...]  # slots of the arguments on the device
    uploads: tuple[tuple[int, Placement, bool], ...]  # (slot, placement, its own pages may serve)
    downloads: tuple[tuple[int, Placement], ...]
    created: tuple[tuple[int, View, int], ...]  # (slot, view, bytes) of new results on the device


def prepare(
    operation: Operation,
    signatures: Sequence[Signature],
    options: Sequence[Any],
    target: Target,
    max_bytes: int,
) -> Call:
    """Check the arguments, and plan."""
    on_host = isinstance(signatures[0], Host)
    given = {
        n: (i, s) for i, (n, s) in enumerate(zip(operation.arrays, signatures, strict=True)) if s
    }
    if signatures[0] is None:
        raise TypeError(f"{operation.arrays[0]} must be an array; got None")
    hosts = {
        name: signature for name, (_, signature) in given.items() if isinstance(signature, Host)
    }
    waits = any(name in hosts for name in OUTPUTS) or (on_host and "out" not in given)

    views: dict[str, View] = {}
    lent = set()
    for name, (slot, signature) in given.items():
        if isinstance(signature, View):
            views[name] = signature._replace(slot=slot if signature.slot < 0 else signature.slot)
            continue
        views[name] = host_view(name, signature, views.get("x"))._replace(slot=slot)
        if waits and name not in OUTPUTS and can_lend(signature, views[name]):
            views[name] = views[name]._replace(offset=(signature.lead or 0) // views[name].itemsize)
            lent.add(name)

    operands = Operands(views, len(signatures))
    problem = operation.describe(operands, *options)
    new = [view for view in operands.results if view.slot >= len(signatures)]
    for name, view in [*views.items(), *(("the result", view) for view in new)]:
        check_size(name, view, max_bytes)
    written = [*operands.results, *(views[name] for name in OUTPUTS if name in views)]
    empty = not any(view.size for view in written)
    inputs = [] if empty else [name for name in hosts if name not in OUTPUTS]
    fetched = [views[name] for name in OUTPUTS if name in hosts] + (new if on_host else [])
    return Call(
        Plan() if empty else make_plan(problem, target, operands.slots),
        views,
        operands.slots,
        tuple(operands.results),
        tuple(slot for name, (slot, _) in given.items() if name not in hosts),
        tuple((views[name].slot, placement(views[name]), name in lent) for name in inputs),
        tuple((view.slot, placement(view)) for view in fetched),
        tuple(
            (view.slot, view._replace(slot=-1), view.buffer_bytes) for view in new if not on_host
        ),
    )


def host_view(name: str, host: Host, x: View | None = None) -> View:
    """How a host array will lie on the device: densely, and if it goes with x, in x's order."""
    if name in OUTPUTS and not is_floating(host.dtype):
        raise ValueError(f"{name} must have a floating-point dtype; got {host.dtype}")
    order: Shape | None = None
    if x is None:
        order = memory_order(host.shape, host.strides)
    elif (missing := len(x.shape) - len(host.shape)) >= 0 and name in (*OUTPUTS, "residual"):
        order = tuple(axis - missing for axis in x.order if axis >= missing)
    return dense(stored_dtype(name, host.dtype), host.shape, order)


def can_lend(host: Host, view: View) -> bool:
    """Whether the host's own bytes are what the device needs."""
    if host.lead is None:
        return False
    wanted = placement(view)
    steps = zip(host.shape, host.strides, wanted.strides, strict=True)
    in_place = all(n == 1 or own == needed for n, own, needed in steps)
    return host.dtype == wanted.dtype and in_place


def check_size(name: str, view: View, max_bytes: int) -> None:
    size = view.size * view.itemsize
    if view.size > MAX_ELEMENTS or size > max_bytes:
        raise OutOfMemoryError(
            f"{name}, {view.dtype} of shape {view.shape}, needs {size_text(size)}; on this device "
            f"a tensor may have up to {size_text(max_bytes)} and {MAX_ELEMENTS:,} elements"
        )
