"""Calls of users' kernels, and the dispatches of plans, as the simulator takes them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vknorm._execution.binder import bind_host
from vknorm._execution.engine import Resident
from vknorm._planning.integers import round_up
from vknorm._planning.plan import ZEROS, Dispatch
from vknorm._shaders.parameters import Parameters
from vknorm._shaders.shader import Shader
from vknorm._shaders.spirv import parse
from vknorm._simulator.dispatch import Call

# While this is set, it runs each kernel in place of a device, and returns the written buffers.
simulator: ContextVar[Callable[[Call], Mapping[int, NDArray[Any]]] | None] = ContextVar(
    "simulator", default=None
)


def launch_simulated(
    parameters: Parameters, values: Sequence[Any], grid: tuple[int, int, int], push: bytes
) -> None:
    """`values` has host data or None for each binding and address."""
    __tracebackhide__ = True
    for contents, value in zip(parameters.contents, values, strict=True):
        if type(value) is Resident:
            raise TypeError(
                f"under simulated(), {contents.name} must be a NumPy array; got an Array"
            )
    slots, arrays = bind_host(parameters.array_parameters, values)
    run = simulator.get()
    assert run
    for slot, result in run(_kernel_call(parameters, slots, arrays, grid, push)).items():
        array = arrays[slot]
        array[...] = result.view(array.dtype)[: array.size].reshape(array.shape)


def _kernel_call(
    parameters: Parameters,
    slots: Sequence[int],
    arrays: Sequence[NDArray[Any] | None],
    grid: tuple[int, int, int],
    push: bytes,
) -> Call:
    """Refuse the arrays that a device would refuse."""
    grains, images = [1] * len(arrays), {}
    for position, (contents, array) in enumerate(zip(parameters.contents, arrays, strict=True)):
        if array is not None:
            contents.check_layout(array.shape, array.dtype)
            contents.check_size(array.nbytes, grid)
            grains[position] = contents.grain(array.dtype.name) or 1
            if contents.binding.image:
                images[position] = contents.texels(array.dtype.name, array.shape)
    buffers, ranges = buffers_and_ranges(parameters.shader, slots, arrays, grains)
    return Call(parameters.shader, grid, buffers, ranges, push, {}, images)


def buffers_and_ranges(
    shader: Shader,
    slots: Sequence[int],
    arrays: Sequence[NDArray[Any] | None],
    grains: Sequence[int],
) -> tuple[dict[int, NDArray[Any]], list[tuple[int, int, int]]]:
    """Each binding has a slot, and an array or None. Arrays with one slot start at one byte."""
    buffers: dict[int, NDArray[Any]] = dict.fromkeys(slots, np.zeros(0, np.uint8))
    ranges = []
    bound = zip(shader.interface.bindings, slots, arrays, grains, strict=True)
    for binding, slot, array, grain in bound:
        size = 0
        if array is not None:
            size = round_up(array.nbytes, grain)
            # Results are compared in the dtype of the array that receives them.
            is_result = binding.written and size == buffers[slot].nbytes
            if size > buffers[slot].nbytes or is_result:
                buffers[slot] = _padded(array, size)
        ranges.append((slot, 0, size))
    return buffers, ranges


@functools.lru_cache(64)
def uses_atomics(shader: Shader) -> bool:
    return any(each.op.startswith("OpAtomic") for each in parse(shader.code).body)


def _padded(array: NDArray[Any], size: int) -> NDArray[Any]:
    """Its elements in C order, and zeros up to `size` bytes."""
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.nbytes == size:
        return flat
    return np.concatenate([flat, np.zeros((size - flat.nbytes) // flat.itemsize, flat.dtype)])


def call_of(
    dispatch: Dispatch, scalars: Mapping[str, float], buffers: Mapping[int, NDArray[Any]]
) -> Call:
    """`buffers` has an array for each slot of the plan, but none for its zeros."""
    zeros = max(
        (part.start + part.size for part in dispatch.ranges if part.slot == ZEROS), default=0
    )
    return Call(
        shader=dispatch.shader,
        grid=dispatch.grid,
        buffers={**buffers, ZEROS: np.zeros(zeros, np.uint8)},
        ranges=dispatch.ranges,
        push=dispatch.push_bytes(scalars),
        constants=dict(enumerate(dispatch.shader.constant_words(dispatch.constants))),
        images=dispatch.images,
    )
