"""What the functions of a module do with its variables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vknorm._shaders.declarations import Declarations
from vknorm._shaders.instructions import Instruction, damaged
from vknorm._shaders.rewriting import is_buffer
from vknorm._shaders.spirv import ARRAYS, PHYSICAL, Module
from vknorm._shaders.stripping import STORAGE_IMAGE

# Each of these points into what its first operand points to.
_DERIVING = {
    "OpAccessChain", "OpInBoundsAccessChain", "OpPtrAccessChain", "OpImageTexelPointer",
    "OpCopyObject",
}  # fmt: skip
# Each of these reads what its first operand points to, or the image that it is.
_READING = (
    "OpLoad", "OpAtomicLoad", "OpImageSample", "OpImageFetch", "OpImageGather",
    "OpImageDrefGather", "OpImageRead", "OpCooperativeMatrixLoadKHR",
    "OpCooperativeMatrixLoadTensorNV",
)  # fmt: skip
_WRITING = {
    "OpStore", "OpCopyMemory", "OpImageWrite", "OpAtomicStore", "OpCooperativeMatrixStoreKHR",
    "OpCooperativeMatrixStoreTensorNV",
}  # fmt: skip
# Each of these calls the functions that are among its operands.
_CALLING_BACK = {
    "OpCooperativeMatrixLoadTensorNV", "OpCooperativeMatrixReduceNV",
    "OpCooperativeMatrixPerElementOpNV",
}  # fmt: skip
# The end of the feature's name that these need. For the other atomics it is "Atomics".
_FLOAT_ATOMICS = {
    "OpAtomicFMinEXT": "AtomicMinMax",
    "OpAtomicFMaxEXT": "AtomicMinMax",
    "OpAtomicFAddEXT": "AtomicAdd",
}
# Subgroup operations take these with no further feature.
_PLAIN_SCALARS = ("bool", "int32", "uint32", "float32", "float64")
# How features name each storage class. The others are "Buffer".
_PLACES = {"Workgroup": "Shared", "Image": "Image"}


class Usage(NamedTuple):
    used: set[int]
    written: set[int]
    escaped: set[int]  # to where they may be written
    read: set[int]  # their contents may be
    measured: set[int]  # the code asks for their length
    features: set[str]


def reached(module: Module, entry: int) -> list[Instruction]:
    """The instructions of the entry point and of all that it calls. Each function must be whole."""
    found: list[Instruction] = []
    waiting, seen = [entry], {entry}
    while waiting:
        function = module.functions.get(waiting.pop())
        if function is None or not function.instructions:
            raise damaged("it calls a function that it does not have")
        targets: set[int] = set()
        callees = set(function.callees)
        for each in function.instructions:
            if each.op == "OpBranch":
                targets.update(each.operands)
            elif each.op == "OpBranchConditional":
                targets.update(each.operands[1:3])
            elif each.op in _CALLING_BACK:
                callees.update(module.functions.keys() & each.operands)
        if not function.blocks or not targets <= function.blocks.keys():
            raise damaged("it branches to a block that it does not have")
        found += function.instructions
        waiting += callees - seen
        seen |= callees
    return found


def usage(instructions: Sequence[Instruction], declared: Declarations) -> Usage:
    """Follow each pointer. Any use of one that is not known to be a read lets it escape."""
    module = declared.module
    roots = _roots(instructions, module)
    pointers = roots.keys()
    found = Usage(set(), set(), set(), set(), set(), _features(instructions, declared))
    found.features.update(_indexing_features(instructions, module))
    found.escaped.update(pointers & {each.initializer for each in module.variables.values()})
    for each in instructions:
        if not pointers.isdisjoint(each.operands):
            _note(each, roots, found)
    found.read.update(found.escaped)
    found.used.update(found.written, found.read)
    return found


def writes_to_addresses(module: Module) -> bool:
    """Whether any instruction may write through a buffer address."""
    pointers = {each.id for each in module.declared("OpTypePointer") if PHYSICAL in each.operands}
    addresses = {each.id for each in (*module.declarations, *module.body) if each.type in pointers}
    for each in module.body:
        if each.op in _WRITING or (each.op.startswith("OpAtomic") and each.op != "OpAtomicLoad"):
            if each.operands[0] in addresses:
                return True
        elif each.op == "OpExtInst" and addresses & {*each.operands[2:]}:
            return True  # `modf` and `frexp` store a part of their results.
    return False


def _roots(instructions: Sequence[Instruction], module: Module) -> dict[int, int]:
    """The variable behind each pointer, and behind each image or sampler that has been loaded.

    This is a pass of its own, since a phi may name a pointer that comes later.
    """
    roots = {variable: variable for variable in module.variables}
    for each in instructions:
        if (each.op == "OpLoad" or each.op in _DERIVING) and each.operands[0] in roots:
            root = roots[each.operands[0]]
            if each.op != "OpLoad" or module.variables[root].storage == "UniformConstant":
                roots[each.id] = root
    return roots


def _note(instruction: Instruction, roots: Mapping[int, int], found: Usage) -> None:
    """Add what one instruction does to the variables behind its operands."""
    op, operands = instruction.op, instruction.operands
    first = [roots[operands[0]]] if operands[0] in roots else []
    is_handle_load = op == "OpLoad" and instruction.id in roots
    if op in _DERIVING or is_handle_load or op == "OpImage" or op.startswith("OpImageQuery"):
        found.used.update(first)
    elif op.startswith(_READING):
        found.read.update(first)
    elif op == "OpArrayLength":
        found.used.update(first)
        found.measured.update(first)
    elif op in _WRITING:
        found.written.update(first)
        if op == "OpCopyMemory" and operands[1] in roots:
            found.read.add(roots[operands[1]])
        elif op == "OpStore" and operands[1] in roots:
            found.escaped.add(roots[operands[1]])
    elif op.startswith("OpAtomic"):
        found.read.update(first)
        found.written.update(first)
    else:
        found.escaped.update(roots[id] for id in instruction.references() if id in roots)


def _indexing_features(instructions: Sequence[Instruction], module: Module) -> Iterator[str]:
    """Those for an array of bindings whose index is no constant. glslang does not declare them."""
    arrays = {
        id
        for id, variable in module.variables.items()
        if "Binding" in module.decorations[id] and module.definitions[variable.type].op in ARRAYS
    }
    for each in instructions if arrays else ():
        if not each.op.endswith("AccessChain") or len(each.operands) < 2:
            continue
        variable, index = each.operands[:2]
        if variable in arrays and index not in module.definitions:
            held = module.bound_type(variable)
            if held.op == "OpTypeStruct":
                kind = "StorageBuffer" if is_buffer(module, variable) else "UniformBuffer"
            elif held.op == "OpTypeImage" and held.operands[5] == STORAGE_IMAGE:
                kind = "StorageImage"
            else:
                kind = "SampledImage"
            yield f"shader{kind}ArrayDynamicIndexing"


def _features(instructions: Sequence[Instruction], declared: Declarations) -> set[str]:
    """Those that depend on the type that an atomic or a subgroup operation works on."""
    ops = {each.op for each in instructions}
    atomics = {op for op in ops if op.startswith("OpAtomic")}
    subgroup_operations = {op for op in ops if op.startswith("OpGroupNonUniform")}
    found: set[str] = set()
    if not atomics and not subgroup_operations:
        return found
    module = declared.module
    types = {each.id: each.type for each in (*module.declarations, *instructions) if each.type}
    for each in instructions:
        if each.op in subgroup_operations:
            worked_on = each.type
            if each.op == "OpGroupNonUniformAllEqual":  # its result is a boolean for any value
                worked_on = types.get(each.operands[1], each.type)
            if declared.type(worked_on).scalar not in _PLAIN_SCALARS:
                found.add("shaderSubgroupExtendedTypes")
        elif each.op in atomics:
            storage, pointee = module.definitions[types[each.operands[0]]].operands
            number = (declared.type(pointee).scalar or "").removeprefix("u").title()
            if number != "Int32":
                place = _PLACES.get(storage, "Buffer")
                found.add(f"shader{place}{number}{_FLOAT_ATOMICS.get(each.op, 'Atomics')}")
    return found
