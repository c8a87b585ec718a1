"""What a compute shader declares, and what it needs of a device."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from vknorm._core.errors import ShaderError
from vknorm._shaders import matrices, needs, workgroups
from vknorm._shaders.bindings import Binding, binding_at, references
from vknorm._shaders.declarations import Declarations, aligned
from vknorm._shaders.instructions import INCOMPLETE, damaged
from vknorm._shaders.layout import Type
from vknorm._shaders.specialization import frozen, spec_ids
from vknorm._shaders.spirv import Module, parse
from vknorm._shaders.usage import Usage, reached, usage

# Of all the bindings together. Each costs memory, though many may share one type.
_MOST_VARIABLES, _MOST_MEMBERS = 4096, 16384


class Constant(NamedTuple):
    id: int
    name: str
    type: Type
    default: float


class _EntryPoint(NamedTuple):
    function: int
    listed: set[int]  # the variables that it declares as its own
    is_alone: bool  # in its module


class Interface(NamedTuple):
    """Sizes are those under the constants' defaults."""

    bindings: tuple[Binding, ...]  # in order of set, binding and element
    constants: tuple[Constant, ...]
    push: Type
    workgroup_size: tuple[int, ...]
    shared_bytes: int
    features: frozenset[str]
    has_empty_array: bool  # which no driver takes
    references: Mapping[int, Binding]  # as `references` gives them; none without addresses
    matrix_products: tuple[matrices.MatrixProduct, ...]


def reflect(code: bytes, entry: str = "main", known: Usage | None = None) -> Interface:
    """Following the functions takes most of the time, so for our own shaders the build does it."""
    try:
        module = parse(code)
        point = _entry_point(module, entry)
        declared = Declarations(frozen(module, {}))
        found = known or _usage(module, declared, point)
        return _reflect(declared, spec_ids(module), point, found)
    except ShaderError:
        raise
    except (LookupError, ArithmeticError, ValueError, TypeError, RecursionError, struct.error):
        raise damaged(INCOMPLETE) from None


def usage_of(code: bytes) -> Usage:
    module = parse(code)
    return _usage(module, Declarations(frozen(module, {})), _entry_point(module, "main"))


def _entry_point(module: Module, entry: str) -> _EntryPoint:
    points = module.declared("OpEntryPoint")
    if not points or not module.declared("OpMemoryModel"):
        raise damaged("it has no entry point")
    compute: dict[str, _EntryPoint] = {}
    for point in points:
        model, function, name, *listed = point.operands
        if model == "GLCompute":
            compute[name] = _EntryPoint(function, set(listed), is_alone=len(points) == 1)
    if not compute:
        raise ShaderError("this SPIR-V is not a compute shader")
    if entry not in compute:
        raise ShaderError(f"this SPIR-V has no entry point {entry!r}; it has {list(compute)}")
    return compute[entry]


def _usage(module: Module, declared: Declarations, point: _EntryPoint) -> Usage:
    functions = {each.id for each in module.body if each.op == "OpFunction"}
    if any(each.operands[1] not in functions for each in module.declared("OpEntryPoint")):
        raise damaged("an entry point has no function")
    return usage(reached(module, point.function), declared)


def _reflect(
    declared: Declarations, specs: Mapping[int, int], point: _EntryPoint, found: Usage
) -> Interface:
    """`declared` has the constants at their defaults, and `specs` the SpecIds that they had."""
    module = declared.module
    places: dict[tuple[int, int], list[int]] = defaultdict(list)
    pushed: list[int] = []
    shared_bytes = 0
    for id, variable in module.variables.items():
        if not (point.is_alone or id in found.used or id in point.listed):
            continue  # it is another entry point's
        if variable.storage == "PushConstant":
            pushed.append(id)
        elif variable.storage == "Workgroup" and id in found.used:
            size, alignment = declared.space(variable.type)
            shared_bytes = aligned(shared_bytes, alignment) + size
        elif variable.storage in ("UniformConstant", "Uniform", "StorageBuffer"):
            decorations = module.decorations[id]
            places[decorations.get("DescriptorSet", 0), decorations["Binding"]].append(id)
    push = _push_block(declared, pushed, found)
    _check_counts(module, [*pushed, *(id for aliases in places.values() for id in aliases)])
    firsts = [binding_at(declared, found, place, places[place]) for place in sorted(places)]
    referenced = references(declared)
    buffers = _blocks(firsts, "buffer") + _blocks(referenced.values(), "address")
    of_layouts = needs.of_layouts([push, *buffers], _blocks(firsts, "uniform block"))
    has_matrices = "CooperativeMatrixKHR" in module.capabilities
    matrix_code = reached(module, point.function) if has_matrices else []
    return Interface(
        bindings=_elements(firsts),
        constants=_constants(declared, specs),
        push=push,
        workgroup_size=workgroups.workgroup_size(declared, point.function),
        shared_bytes=shared_bytes,
        features=frozenset(_features(declared, found) | of_layouts),
        has_empty_array=declared.has_empty_array(),
        references=referenced,
        matrix_products=matrices.products(declared, matrix_code) if matrix_code else (),
    )


def _elements(firsts: Sequence[Binding]) -> tuple[Binding, ...]:
    count = sum(first.length or 1 for first in firsts)
    if count > _MOST_VARIABLES:
        raise ShaderError(f"a shader may have up to {_MOST_VARIABLES} bindings; this has {count}")
    return tuple(first._replace(element=i) for first in firsts for i in range(first.length or 1))


def _push_block(declared: Declarations, variables: Sequence[int], found: Usage) -> Type:
    """Of several, an entry point may use only one."""
    if not variables:
        return Type("struct", 0)
    id = next((id for id in variables if id in found.used), variables[0])
    block = declared.module.variables[id].type
    if declared.module.definitions[block].op != "OpTypeStruct":
        raise damaged("its push constants are not a block")
    return declared.type(block)


def _constants(declared: Declarations, specs: Mapping[int, int]) -> tuple[Constant, ...]:
    constants: dict[int, Constant] = {}
    for id, spec in specs.items():
        # A workgroup size may repeat the SpecId of a constant that has a name.
        if spec not in constants or not constants[spec].name:
            kind = declared.type(declared.module.definitions[id].type)
            name = declared.module.names[id]
            constants[spec] = Constant(spec, name, kind, declared.value(id))
    return tuple(constants[spec] for spec in sorted(constants))


def _features(declared: Declarations, found: Usage) -> set[str]:
    """All but those of the blocks' layouts."""
    module, features = declared.module, set(found.features)
    for capability in module.capabilities:
        features |= needs.of_capability(capability, found.features)
    for extension in module.extensions:
        features |= needs.of_extension(extension)
    if any(each.operands[1] == "LocalSizeId" for each in module.declared("OpExecutionModeId")):
        features.add("maintenance4")
    for variable in module.variables.values():
        if variable.storage == "Workgroup" and variable.initializer is not None:
            features.add("shaderZeroInitializeWorkgroupMemory")
    for matrix in module.declared("OpTypeCooperativeMatrixKHR"):
        if declared.value(matrix.operands[1]) == matrices.WORKGROUP:
            features.add("cooperativeMatrixWorkgroupScope")
    return features


def _check_counts(module: Module, variables: Sequence[int]) -> None:
    types = map(module.bound_type, variables)
    members = sum(len(each.operands) for each in types if each.op == "OpTypeStruct")
    if len(variables) > _MOST_VARIABLES or members > _MOST_MEMBERS:
        raise ShaderError(
            f"a shader may have up to {_MOST_VARIABLES} blocks and images, with {_MOST_MEMBERS} "
            f"members in all; this has {len(variables)}, with {members}"
        )


def _blocks(bindings: Iterable[Binding], kind: str) -> list[Type]:
    return [block for binding in bindings if binding.kind == kind for block in binding.blocks]


def size_qualifiers(code: bytes) -> list[str]:
    module = parse(code)
    return workgroups.qualifiers(module, _entry_point(module, "main").function)


def with_workgroup_size(code: bytes, entry: str, size: tuple[int, ...]) -> bytes:
    """Give that size to a shader which leaves it to its engine."""
    own, module = reflect(code, entry).workgroup_size, parse(code)
    code = workgroups.resized(module, _entry_point(module, entry).function, own, size).code
    if reflect(code, entry).workgroup_size != size:
        raise ValueError(f"workgroup_size cannot be {size}: the shader has its own, {own}")
    return code
