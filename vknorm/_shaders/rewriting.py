"""Changes to a module's declarations, for drivers and guards. The build uses this without NumPy."""

from collections.abc import Collection, Mapping, Sequence

from vknorm._shaders.instructions import Instruction, instruction
from vknorm._shaders.spirv import Module, Target, parse


def with_decorations(module: Module, added: Sequence[Instruction]) -> Module:
    """Put more decorations in the section that SPIR-V has for them."""
    old = module.declarations
    decorating = "OpDecorate", "OpMemberDecorate"
    at = next((at for at, each in enumerate(old) if each.op in decorating), 0)
    return module.with_declarations([*old[:at], *added, *old[at:]])


def aliased(code: bytes) -> bytes:
    """Say that buffers may share memory unless they are `restrict`.

    That is GLSL's rule. SPIR-V's is the reverse, glslang does not bridge the two, and Mesa relies
    on SPIR-V's.
    """
    module = parse(code)
    added = []
    for id in module.variables:
        if not is_buffer(module, id):
            continue
        block = module.bound_type(id).id
        targets: list[Target] = [id, block]
        targets += [(block, i) for i in range(len(module.definitions[block].operands))]
        is_restrict = any("Restrict" in module.decorations[each] for each in targets)
        if not is_restrict and "Aliased" not in module.decorations[id]:
            added.append(instruction("OpDecorate", id, "Aliased"))
    return with_decorations(module, added).code


def is_buffer(module: Module, id: int) -> bool:
    """Whether a variable is a storage buffer. Before SPIR-V 1.3, that is a kind of uniform."""
    variable = module.variables[id]
    if variable.storage == "Uniform":
        return "BufferBlock" in module.decorations[module.bound_type(id).id]
    return variable.storage == "StorageBuffer"


def shifted(code: bytes, places: Collection[tuple[int, int]], lead: int) -> bytes | None:
    """Move the buffers at those (set, binding) on by `lead` bytes, so that their bindings can start
    before them. Return None if anything else has the type of one of them.
    """
    module = parse(code)
    moved: set[int] = set()
    unmoved = set(module.addressed_types)
    for id in module.variables:
        (moved if _place(module, id) in places else unmoved).add(module.bound_type(id).id)
    if moved & unmoved:
        return None
    new = []
    for each in module.declarations:
        if each.op == "OpMemberDecorate" and each.operands[2] == "Offset":
            block, member, _, offset = each.operands[:4]
            if block in moved:
                each = instruction(each.op, block, member, "Offset", offset + lead)
        new.append(each)
    return module.with_declarations(new).code


def with_lengths(code: bytes, lengths: Mapping[tuple[int, int], int]) -> bytes:
    """Give a length to the arrays of bindings at those (set, binding) that have none.

    Several may share a type, so each gets a new one, just before its variable.
    """
    module = parse(code)
    integers = (each.id for each in module.declared("OpTypeInt") if each.operands[0] == 32)
    integer, bound = next(integers, 0), module.bound
    old, new = module.declarations, []
    if not integer:
        integer, bound = bound, bound + 1
        first = next(at for at, each in enumerate(old) if each.op.startswith("OpType"))
        old = [*old[:first], instruction("OpTypeInt", 32, 0, id=integer), *old[first:]]
    for each in old:
        if each.op == "OpVariable" and (place := _place(module, each.id)) in lengths:
            held = module.definitions[module.variables[each.id].type]
            if held.op == "OpTypeRuntimeArray":
                length, array, pointer, bound = range(bound, bound + 4)
                new += [
                    instruction("OpConstant", lengths[place], type=integer, id=length),
                    instruction("OpTypeArray", held.operands[0], length, id=array),
                    instruction("OpTypePointer", each.operands[0], array, id=pointer),
                ]
                each = instruction(each.op, *each.operands, type=pointer, id=each.id)
        new.append(each)
    return module.with_declarations(new).with_body(module.body, bound).code


def _place(module: Module, variable: int) -> tuple[int, int]:
    decorations = module.decorations[variable]
    return decorations.get("DescriptorSet", 0), decorations.get("Binding", -1)


def contractible(code: bytes) -> bytes:
    """Drop `precise`, for a compiler that keeps the order of operations anyway."""
    module = parse(code)
    kept = [
        each
        for each in module.declarations
        if each.op != "OpDecorate" or each.operands[1] != "NoContraction"
    ]
    return module.with_declarations(kept).code


def preserving_nan(code: bytes) -> bytes:
    """Ask that NaN, infinity and the sign of zero survive float32 arithmetic."""
    module = parse(code)
    if "SignedZeroInfNanPreserve" in module.capabilities:
        return code
    asked = [
        instruction("OpCapability", "SignedZeroInfNanPreserve"),
        instruction("OpExtension", "SPV_KHR_float_controls"),
    ]
    points = module.declared("OpEntryPoint")
    functions = dict.fromkeys(point.operands[1] for point in points)
    modes = [instruction("OpExecutionMode", id, "SignedZeroInfNanPreserve", 32) for id in functions]
    # Extensions follow the capabilities, and execution modes the entry points.
    new = list(module.declarations)
    after_points = new.index(points[0]) + len(points)
    after_capabilities = len(module.capabilities)
    new[after_points:after_points] = modes
    new[after_capabilities:after_capabilities] = asked
    return module.with_declarations(new).code
