"""Where a module says how large its workgroups are, and saying it for one that leaves that open."""

from vknorm._shaders.declarations import Declarations
from vknorm._shaders.instructions import Instruction, instruction
from vknorm._shaders.specialization import spec_ids
from vknorm._shaders.spirv import Module

Size = tuple[int, ...]


def workgroup_size(declared: Declarations, function: int) -> Size:
    """The built-in constant, if there is one, overrides the execution modes."""
    module = declared.module
    constants = _built_in_size(module) or _mode(module, function, "LocalSizeId")
    sizes = map(declared.value, constants) if constants else _mode(module, function, "LocalSize")
    x, y, z = map(int, sizes)
    return x, y, z


def qualifiers(module: Module, function: int) -> list[str]:
    """The workgroup size of a module that glslang made, as the qualifiers that GLSL gives it by."""
    found: dict[str, int] = {}
    for axis, size in zip("xyz", _mode(module, function, "LocalSize"), strict=False):
        found[f"local_size_{axis}"] = size
    for constants in (_mode(module, function, "LocalSizeId"), _built_in_size(module)):
        for axis, id in zip("xyz", constants, strict=False):
            found[f"local_size_{axis}"] = module.definitions[id].operands[0]
            if "SpecId" in module.decorations[id]:
                found[f"local_size_{axis}_id"] = module.decorations[id]["SpecId"]
    return [f"{name} = {value}" for name, value in found.items()]


def resized(module: Module, function: int, own: Size, wanted: Size) -> Module:
    """Set what the module leaves open: its constants' defaults, or else a size of 1 x 1 x 1.

    Any other size stays, since the compiler may have folded it into the code.
    """
    built_in, specs = _built_in_size(module), spec_ids(module)
    axes = zip(built_in or _mode(module, function, "LocalSizeId"), wanted, strict=False)
    defaults = {specs[id]: length for id, length in axes if id in specs}
    is_unset = own == (1, 1, 1) and not built_in and not defaults

    def changed(each: Instruction) -> Instruction:
        if each.op == "OpSpecConstant" and specs.get(each.id) in defaults:
            return instruction(each.op, defaults[specs[each.id]], type=each.type, id=each.id)
        is_mode = each.op.startswith("OpExecutionMode") and each.operands[0] == function
        if is_unset and is_mode and each.operands[1] in ("LocalSize", "LocalSizeId"):
            return instruction("OpExecutionMode", function, "LocalSize", *wanted)
        return each

    return module.with_declarations([*map(changed, module.declarations)])


def _built_in_size(module: Module) -> tuple[int, ...]:
    """The ids of the constants in gl_WorkGroupSize, or none."""
    for each in reversed(module.declared("OpDecorate")):
        if each.operands[1:] == ("BuiltIn", "WorkgroupSize"):
            return module.definitions[each.operands[0]].operands
    return ()


def _mode(module: Module, function: int, name: str) -> tuple[int, ...]:
    """The operands of an entry point's execution mode, or none."""
    for each in (*module.declared("OpExecutionMode"), *module.declared("OpExecutionModeId")):
        if each.operands[:2] == (function, name):
            return each.operands[2:]
    return ()
