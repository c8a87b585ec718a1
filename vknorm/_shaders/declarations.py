"""How the types that a module declares lie in memory, and the values of its constants."""

import struct

from vknorm._core.errors import ShaderError
from vknorm._shaders.instructions import Instruction, damaged
from vknorm._shaders.layout import FORMATS, Type, repeated, scalar, vector_alignment
from vknorm._shaders.spirv import ARRAYS, PHYSICAL, Module, Target

SCALARS = ("OpTypeBool", "OpTypeInt", "OpTypeFloat")
# What GLSL puts before "vec" and "mat".
_PREFIXES = {
    "float32": "", "float64": "d", "float16": "f16", "bfloat16": "bf16", "bool": "b",
    "int32": "i", "int8": "i8", "int16": "i16", "int64": "i64",
    "uint32": "u", "uint8": "u8", "uint16": "u16", "uint64": "u64",
}  # fmt: skip
_DEEPEST = 64


class Declarations:
    """Array lengths must be plain constants, so the module is one that has been frozen."""

    def __init__(self, module: Module) -> None:
        if module.declared("OpDecorationGroup"):
            raise ShaderError(
                "this SPIR-V has decoration groups; run spirv-opt --flatten-decorations on it"
            )
        _check_nesting(module)
        self.module = module
        self._types: dict[object, Type] = {}
        self._spaces: dict[int, tuple[int, int]] = {}

    def value(self, id: int) -> float:
        """The value of a scalar constant."""
        constant = self.module.definitions[id]
        if constant.op in ("OpConstantTrue", "OpConstantFalse"):
            return constant.op == "OpConstantTrue"
        if constant.op != "OpConstant":
            raise ShaderError("a size in this shader is an expression that vknorm cannot work out")
        name = self.type(constant.type).scalar or ""
        data = struct.pack(f"<{len(constant.operands)}I", *constant.operands)
        if name == "bfloat16":  # It is the upper half of a float32.
            name, data = "float32", bytes(2) + data
        number: float = struct.unpack_from(f"<{FORMATS[name]}", data)[0]
        return number

    def type(self, id: int, member: Target | None = None) -> Type:
        """A matrix takes its layout from the `member` that it is in."""
        decorations = self.module.decorations[member]
        key = id, "RowMajor" in decorations, decorations.get("MatrixStride")
        if key not in self._types:
            self._types[key] = self._type(self.module.definitions[id], member)
        return self._types[key]

    def _type(self, declared: Instruction, member: Target | None) -> Type:
        if declared.op == "OpTypeBool":
            return scalar("bool")
        if declared.op == "OpTypeInt":
            bits, is_signed = declared.operands
            return scalar(f"int{bits}" if is_signed else f"uint{bits}")
        if declared.op == "OpTypeFloat":
            bits, *encoding = declared.operands
            if not encoding:
                return scalar(f"float{bits}")
            # The other encodings are bytes to vknorm, which refuses them by their capabilities.
            return scalar("bfloat16" if encoding == ["BFloat16KHR"] else "uint8")
        if declared.op == "OpTypePointer" and declared.operands[0] == PHYSICAL:
            name = self.module.names[declared.operands[1]] or "pointer"
            return scalar("uint64")._replace(name=name, pointer=declared.id)
        if declared.op == "OpTypeVector":
            component, length = declared.operands
            element = self.type(component)
            return repeated(f"{_prefix(element)}vec{length}", element, length, element.size)
        if declared.op == "OpTypeMatrix":
            return self._matrix(declared, member)
        if declared.op in ARRAYS:
            return self._array(declared, member)
        if declared.op == "OpTypeStruct":
            return self._struct(declared)
        raise ShaderError("a block holds something other than numbers, such as an image")

    def _matrix(self, declared: Instruction, member: Target | None) -> Type:
        column_type, columns = declared.operands
        column = self.type(column_type)
        name = f"{_prefix(column)}mat{columns}"
        if column.length != columns:
            name += f"x{column.length}"
        decorations = self.module.decorations[member]
        stride = decorations["MatrixStride"]
        if "RowMajor" in decorations and column.element:
            spread = repeated(column.name, column.element, column.length, stride)
            return repeated(name, spread, columns, column.stride)
        return repeated(name, column, columns, stride)

    def _array(self, declared: Instruction, member: Target | None) -> Type:
        element = self.type(declared.operands[0], member)
        length = self.length(declared) if declared.op == "OpTypeArray" else 0
        # GLSL writes the outer length first.
        base, bracket, inner = element.name.partition("[")
        name = f"{base}[{length or ''}]{bracket}{inner}"
        return repeated(name, element, length, self.module.decorations[declared.id]["ArrayStride"])

    def _struct(self, declared: Instruction) -> Type:
        members = []
        for position, part in enumerate(declared.operands):
            member = declared.id, position
            offset = self.module.decorations[member]["Offset"]
            members.append((self.module.names[member], offset, self.type(part, member)))
        size = max((offset + part.size for _, offset, part in members), default=0)
        return Type(self.module.names[declared.id] or "struct", size, members=tuple(members))

    def length(self, array: Instruction) -> int:
        """A default of 0 is common where the caller must give a constant."""
        return max(int(self.value(array.operands[1])), 0)

    def has_empty_array(self) -> bool:
        lengths = (array.operands[1] for array in self.module.declared("OpTypeArray"))
        known = (id for id in lengths if self.module.definitions[id].op == "OpConstant")
        return any(self.value(id) < 1 for id in known)

    def space(self, id: int) -> tuple[int, int]:
        """The size and the alignment of a type without offsets, under std430."""
        if id not in self._spaces:
            self._spaces[id] = self._space(self.module.definitions[id])
        return self._spaces[id]

    def _space(self, declared: Instruction) -> tuple[int, int]:
        if declared.op == "OpTypeStruct":
            end, widest = 0, 1
            for size, alignment in map(self.space, declared.operands):
                end = aligned(end, alignment) + size
                widest = max(widest, alignment)
            return aligned(end, widest), widest
        if declared.op not in ("OpTypeVector", "OpTypeMatrix", "OpTypeArray"):
            size = self.type(declared.id).size
            return size, size
        size, alignment = self.space(declared.operands[0])
        length = self.length(declared) if declared.op == "OpTypeArray" else declared.operands[1]
        if declared.op == "OpTypeVector":
            return size * length, vector_alignment(size, length)
        return aligned(size, alignment) * length, alignment


def aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def _prefix(kind: Type) -> str:
    return _PREFIXES[kind.scalar or ""]


def _check_nesting(module: Module) -> None:
    """Refuse the types that would make a later walk over them long, or endless."""
    depths: dict[int, int] = {}  # of each type that has been defined or used so far
    for id, declared in module.definitions.items():
        if declared.op in ("OpTypeVector", "OpTypeMatrix"):
            element, length = declared.operands[:2]
            allowed = SCALARS if declared.op == "OpTypeVector" else ("OpTypeVector",)
            if module.definitions[element].op not in allowed or not 2 <= length <= 4:
                raise damaged(f"%{id} is no vector or matrix that Vulkan has")
        elif declared.op == "OpTypeStruct" or declared.op in ARRAYS:
            parts = declared.operands[:1] if declared.op in ARRAYS else declared.operands
            depth = 1 + max((depths.setdefault(part, 0) for part in parts), default=0)
            if id in depths:
                raise damaged(f"it uses the type %{id} before it defines it")
            if depth > _DEEPEST:
                raise ShaderError(f"a shader may nest types up to {_DEEPEST} deep")
            depths[id] = depth
