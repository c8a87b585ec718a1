"""Checks a plan against a target's limits, by what its specialized modules really declare."""

import functools
import math

from vknorm._shaders import spirv
from vknorm._shaders.library import library
from vknorm._shaders.specialization import frozen

# From the SPIR-V specification
_BOOL, _INT, _FLOAT, _VECTOR, _ARRAY, _STRUCT, _POINTER = 20, 21, 22, 23, 28, 30, 32
_CONSTANT, _COMPOSITE, _VARIABLE, _DECORATE = 43, 44, 59, 71
_WORKGROUP_STORAGE, _BUILT_IN, _WORKGROUP_SIZE = 4, 11, 25


@functools.cache
def _declarations(name):
    return spirv.parse_declarations(library()[name].code)[0]


@functools.cache
def declared(name, words):
    """Return a pipeline's workgroup size, and its bytes of shared memory with std430's padding."""
    values, layouts, pointees, shared = {}, {}, {}, 0  # a layout is (size, alignment)
    for opcode, args in frozen(_declarations(name), dict(enumerate(words))):
        if opcode == _DECORATE and list(args[1:]) == [_BUILT_IN, _WORKGROUP_SIZE]:
            size_id = args[0]
        elif opcode == _CONSTANT:
            values[args[1]] = args[2]
        elif opcode == _COMPOSITE:
            values[args[1]] = tuple(values.get(part) for part in args[2:])
        elif opcode in (_BOOL, _INT, _FLOAT):
            layouts[args[0]] = 4, 4
        elif opcode == _VECTOR:
            layouts[args[0]] = 4 * args[2], 8 if args[2] == 2 else 16
        elif opcode == _ARRAY and args[1] in layouts and args[2] in values:
            size, alignment = layouts[args[1]]
            layouts[args[0]] = _padded(size, alignment) * values[args[2]], alignment
        elif opcode == _STRUCT and all(member in layouts for member in args[1:]):
            end, widest = 0, max(layouts[member][1] for member in args[1:])
            for size, alignment in map(layouts.get, args[1:]):
                end = _padded(end, alignment) + size
            layouts[args[0]] = _padded(end, widest), widest
        elif opcode == _POINTER:
            pointees[args[0]] = args[2]
        elif opcode == _VARIABLE and args[2] == _WORKGROUP_STORAGE:
            size, alignment = layouts[pointees[args[0]]]
            shared = _padded(shared, alignment) + size
    return values[size_id], shared


def _padded(size, alignment):
    return math.ceil(size / alignment) * alignment


def exceeded(plan, target):
    """Name the limits that `plan` breaks."""
    broken = set()
    for dispatch in plan.dispatches:
        shader = dispatch.shader
        workgroup, shared = declared(shader.name, shader.constant_words(dispatch.constants))
        holds = {
            "invocations": workgroup[0] <= target.max_invocations and workgroup[1:] == (1, 1),
            "shared memory": shared <= target.max_shared_bytes,
            "bindings": len(dispatch.ranges)
            == len(shader.interface.bindings)
            <= target.max_bindings,
            "ranges": all(0 < r.size <= target.max_binding_bytes for r in dispatch.ranges),
            "push": shader.interface.push.size <= target.max_push_bytes,
            "offsets": all(r.start % 256 == 0 for r in dispatch.ranges),
            "grid": 0 < dispatch.grid[0] <= target.max_workgroups,
            "subgroups": target.subgroups or "subgroup" not in shader.name,
        }
        broken |= {limit for limit, held in holds.items() if not held}
    return broken
