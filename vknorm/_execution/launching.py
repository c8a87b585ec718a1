"""A call of a user's kernel. It is planned once for each signature, like an operation's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vknorm._core.errors import UnsupportedError
from vknorm._core.host import placement
from vknorm._core.view import View, dense
from vknorm._execution.binder import as_bits, bind, run_or_record
from vknorm._execution.calls import to_host
from vknorm._execution.engine import Engine, Job, Resident
from vknorm._execution.preparation import (
    Host,
    PreparedCall,
    Sent,
    Signature,
    check_overlaps,
    check_size,
    in_slot,
)
from vknorm._execution.recording import recording, recordings
from vknorm._execution.watching import show, watcher
from vknorm._planning.builder import make_plan
from vknorm._planning.launch import BITS, Launch, Operand
from vknorm._planning.limits import call_obstacles, obstacles, own_obstacle
from vknorm._planning.plan import Dispatch, Plan
from vknorm._planning.target import Target
from vknorm._runtime.pages import LARGE
from vknorm._shaders import matrices
from vknorm._shaders.contents import Contents
from vknorm._shaders.parameters import Parameters
from vknorm._shaders.shader import Shader

Grid = tuple[int, int, int]


def launch(
    engine: Engine, parameters: Parameters, values: list[Any], grid: Grid, push: bytes
) -> None:
    """`values` has a Resident, host data or None for each binding."""
    __tracebackhide__ = True
    signatures, arguments = bind(engine, parameters.array_parameters, values)
    key = parameters.shader, grid, *signatures
    job = engine.jobs.get(key)
    if job is None:
        job = engine.remember(key, _prepare(engine, parameters, signatures, grid))
    call = job.call
    for sent in call.uploads:
        arguments[sent.slot] = as_bits(arguments[sent.slot])
    for slot in call.unsent:
        arguments[slot] = None

    # The push block is no part of the key, so each call puts in its own.
    if recordings and recording():
        job = replace(job, call=_as_called(call, parameters.shader, push))
    elif job.program.parts:
        if watcher.get():
            _show_watcher(engine, parameters, _as_called(call, parameters.shader, push), values)
        if push:
            start = job.kernel_push_offset
            job = Job(call, job.program, job.push[:start] + push + job.push[start + len(push) :])
    run_or_record(engine, parameters.array_parameters, job, values, arguments)


def _as_called(call: PreparedCall, shader: Shader, push: bytes) -> PreparedCall:
    """Sources that compile to the same code share a job, but each has its own lines."""
    if not isinstance(call.problem, Launch):  # the grid is empty
        return call
    dispatches = [replace(d, push=push) if d.shader.foreign else d for d in call.plan.dispatches]
    plan = replace(call.plan, dispatches=tuple(dispatches))
    return replace(call, plan=plan, problem=replace(call.problem, shader=shader, push=push))


def _own_dispatch(plan: Plan) -> Dispatch:
    """The kernel's, as opposed to the copies round it."""
    (own,) = (dispatch for dispatch in plan.dispatches if dispatch.shader.foreign)
    return own


def _show_watcher(
    engine: Engine, parameters: Parameters, call: PreparedCall, values: list[Any]
) -> None:
    __tracebackhide__ = True
    assert isinstance(call.problem, Launch)
    arrays = engine.aside(lambda: [*map(_on_host, parameters.contents, values)])
    show(engine, call.problem, _own_dispatch(call.plan), arrays)


def _on_host(contents: Contents, value: Any) -> NDArray[Any] | None:
    if type(value) is Resident:
        return to_host(value)
    return None if value is None else contents.from_host(value)


def _prepare(
    engine: Engine, parameters: Parameters, signatures: Sequence[Signature], grid: Grid
) -> PreparedCall:
    shader, target = parameters.shader, engine.target
    if reason := own_obstacle(shader):
        raise UnsupportedError(f"{shader.name} cannot run: {reason}")
    _refuse(engine, shader.name, lambda limits: _obstacles(engine, shader, limits))
    operands: list[Operand | None] = []
    images = {}
    for slot, (contents, given) in enumerate(zip(parameters.contents, signatures, strict=True)):
        if given is None:
            operands.append(None)
            if contents.binding.image:
                images[slot] = contents.blank()
            continue
        if isinstance(given, Host):
            view, dtype, item = _view_of_bits(given), given.dtype.name, given.dtype
        else:
            view, dtype, item = given, given.dtype, np.dtype(BITS[given.itemsize])
        grain = contents.grain(dtype)
        if not grain:
            raise contents.refusal(f"an Array of {dtype}")
        contents.check_layout(given.shape, item)
        contents.check_size(view.size * view.itemsize, grid)
        check_size(contents.name, view, engine.max_bytes)
        if contents.binding.image:
            images[slot] = contents.texels(dtype, view.shape)
        operands.append(Operand(in_slot(view, slot), grain))
    check_overlaps(parameters.array_parameters, signatures)
    if 0 in grid:
        return PreparedCall(Plan())

    problem = Launch(shader, tuple(operands), images, grid)
    plan = make_plan(problem, target, len(signatures))
    _refuse(engine, shader.name, lambda limits: call_obstacles(_own_dispatch(plan), limits))
    call = PreparedCall(plan, slots=len(signatures), problem=problem)
    return _with_transfers(call, engine, parameters, signatures)


def _view_of_bits(host: Host) -> View:
    """How `as_bits` of a host array will lie on the device."""
    itemsize = host.dtype.itemsize
    if itemsize in BITS:
        return dense(BITS[itemsize], host.shape, slot=host.slot)
    return dense("uint8", (*host.shape, itemsize), slot=host.slot)


def _with_transfers(
    call: PreparedCall, engine: Engine, parameters: Parameters, signatures: Sequence[Signature]
) -> PreparedCall:
    """A written host array goes up too, since the kernel may keep or read any of it."""
    hosts = {slot: host for slot, host in enumerate(signatures) if isinstance(host, Host)}
    placements = {
        slot: placement(_view_of_bits(host))
        for slot, host in hosts.items()
        if host.slot < 0 and host.nbytes
    }
    downloads = [(s, p) for s, p in placements.items() if parameters.contents[s].binding.written]
    # Pages are lent only to a copy, and only if the call waits for it.
    may_lend = bool(downloads) and not engine.session.unified
    uploads = []
    for slot, wanted in placements.items():
        lend = may_lend and hosts[slot].nbytes >= LARGE and hosts[slot].lies_as(wanted)
        uploads.append(Sent(slot, wanted, lend))
    unsent = tuple(slot for slot in hosts if slot not in placements)
    return replace(call, uploads=tuple(uploads), downloads=tuple(downloads), unsent=unsent)


def _obstacles(engine: Engine, shader: Shader, target: Target) -> list[str]:
    interface, hardware = shader.interface, engine.hardware
    found = obstacles(shader.without_addresses, target)
    if interface.matrix_products and "cooperativeMatrix" in hardware.features:
        found += matrices.obstacles(
            interface.matrix_products,
            interface.workgroup_size,
            hardware.matrix_products,
            hardware.subgroup_size,
        )
    return found


def _refuse(engine: Engine, name: str, reasons_under: Callable[[Target], list[str]]) -> None:
    if reasons := reasons_under(engine.target):
        held = " under its profile" if engine.first_target.profiled else ""
        error = UnsupportedError(
            f"{name} cannot run on {engine.hardware.name}{held}: {'; '.join(reasons)}"
        )
        error.is_only_the_profile = not reasons_under(engine.unprofiled_target)
        raise error
