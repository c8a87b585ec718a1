"""A captured graph as a bundle, fused and planned afresh."""

from collections.abc import Sequence
from dataclasses import replace

from vknorm._core.errors import UnsupportedError
from vknorm._core.view import View, dense
from vknorm._execution.engine import Resident, Storage
from vknorm._execution.fused import Fused
from vknorm._execution.preparation import PreparedCall
from vknorm._execution.recording import Recording, Step
from vknorm._execution.replay import Replay
from vknorm._execution.transfers import download
from vknorm._export.bundle import Bundle, Tensor, variant_of
from vknorm._export.calls import tensor
from vknorm._planning.builder import QUAD
from vknorm._planning.integers import round_up
from vknorm._planning.limits import call_obstacles, obstacles
from vknorm._planning.plan import Dispatch, Plan
from vknorm._planning.strided import Copy
from vknorm._planning.target import Target
from vknorm._shaders.rewriting import aliased
from vknorm._shaders.stripping import without_annotations

_Held = tuple[object, View]  # a buffer of a recording, and a view of it
# An engine would have to do more for these features than to switch them on.
_BEYOND_PLANS = {
    "bufferDeviceAddress": "buffer addresses",
    "cooperativeMatrix": "the shapes and subgroups that cooperative matrices need",
}


def bundle_of_graph(replay: Replay, names: Sequence[str], target: Target, profile: str) -> Bundle:
    """`names` are those of its inputs. Each tensor gets a buffer of its own, in C order."""
    recorded = replay.recording
    if len(replay.inputs) > len(names):
        raise UnsupportedError(
            "this Graph cannot be exported: it computes with its number arguments on the host. "
            "Make each such result an argument of its own"
        )
    for dispatch in replay.job.call.plan.dispatches:
        if dispatch.shader.foreign:
            _check_kernel(dispatch, target, profile)
    own = recorded.emptied()
    tensors: dict[object, Tensor] = {}
    afterwards: list[tuple[_Held, _Held]] = []  # the copies that follow the graph's own work
    for name, array in zip(names, replay.inputs, strict=True):
        written = any(recorded.uses[array.storage].values())
        buffer, plain = _plain(own, array)
        tensors[buffer] = tensor(name, "inout" if written else "input", plain)
        if buffer is not array.storage:
            _copy(own, (buffer, plain), array)
            if written:
                afterwards.append((array, (buffer, plain)))
    own.steps += recorded.steps
    for number, array in enumerate(replay.results):
        buffer, plain = _plain(own, array, taken=array.storage in tensors)
        name = f"out{number}" if len(replay.results) > 1 else "out"
        tensors[buffer] = tensor(name, "output", plain)
        if buffer is not array.storage:
            afterwards.append((array, (buffer, plain)))
    for source, destination in afterwards:
        _copy(own, source, destination)
    for number, storage in enumerate(storage for storage in recorded.uses if storage.span):
        role = "state" if any(recorded.uses[storage].values()) else "constant"
        tensors[storage] = _frozen(f"{role}{number}", role, storage, recorded.sizes[storage])

    plan = Fused(own, list(tensors)).plan(target)
    if not plan.dispatches:
        raise ValueError("this Graph does no work on the device, so there is nothing to export")
    plan = replace(plan, dispatches=tuple(map(_for_any_driver, plan.dispatches)))
    variant = variant_of(plan, {}, range(len(tensors) + len(plan.scratch)), target)
    return Bundle(target, list(tensors.values()), [variant])


def _check_kernel(dispatch: Dispatch, target: Target, profile: str) -> None:
    shader = dispatch.shader
    for binding in shader.interface.bindings:
        kind = binding.kind if binding.length is None else "array of bindings"
        if kind != "buffer":
            name = binding.names or [f"({binding.set}, {binding.binding})"]
            article = "an" if kind[0] in "ai" else "a"
            raise UnsupportedError(
                f"{shader.name} cannot be exported: a plan binds only storage buffers, and its "
                f"{name[0]} is {article} {kind}"
            )
    for feature, what in _BEYOND_PLANS.items():
        if feature in shader.interface.features:
            raise UnsupportedError(f"{shader.name} cannot be exported: a plan cannot hold {what}")
    # Features become the plan's requirements. Only limits are the profile's to refuse.
    limits = replace(target, features=shader.interface.features, vulkan=shader.vulkan_version)
    if reasons := obstacles(shader, limits) + call_obstacles(dispatch, limits):
        raise UnsupportedError(
            f"{shader.name} cannot be exported for the profile {profile}: {'; '.join(reasons)}"
        )


def _for_any_driver(dispatch: Dispatch) -> Dispatch:
    shader = dispatch.shader
    if not shader.foreign:
        return dispatch
    code = aliased(without_annotations(shader.code, keep_printf=True))
    return replace(dispatch, shader=replace(shader, code=code))


def _plain(recording: Recording, array: Resident, taken: bool = False) -> _Held:
    """Find a dense place for the array: its own storage if it fills that, or else a new buffer."""
    plain = dense(array.view.dtype, array.view.shape)
    whole = recording.sizes[array.storage] == plain.buffer_bytes
    if whole and array.view.coincides(plain) and not taken:
        return array.storage, plain
    buffer = object()
    recording.sizes[buffer] = plain.buffer_bytes
    return buffer, plain


def _copy(recording: Recording, x: _Held, y: _Held) -> None:
    source, destination = (view._replace(slot=slot) for slot, (_, view) in enumerate((x, y)))
    call = PreparedCall(Plan(), problem=Copy(source, destination))
    recording.steps.append(Step(call, [x[0], y[0]], [source], [destination]))


def _frozen(name: str, role: str, storage: Storage, size: int) -> Tensor:
    data = download(storage.engine, Resident(storage, dense("uint8", (size,)))).tobytes()
    size = round_up(max(size, 1), QUAD)
    return Tensor(name, role, None, size, data.ljust(size, b"\0"))
