"""A module's types, constants and variables, by id."""

import struct
from collections import defaultdict
from collections.abc import Sequence

from vknorm._core.errors import ShaderError
from vknorm._shaders.layout import FORMATS, Type, repeated, scalar
from vknorm._shaders.spirv import Instruction, Op, damaged, text

_ROW_MAJOR, _ARRAY_STRIDE, _MATRIX_STRIDE, _OFFSET = 4, 6, 7, 35
_PREFIXES = {"float32": "", "float64": "d", "int32": "i", "uint32": "u", "bool": "b"}
_LONGEST_NAME, _DEEPEST = 1024, 64


class Declarations:
    """A member's name and decorations are under (struct, position)."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self.names: dict[object, str] = defaultdict(str)
        self.marks: dict[object, dict[int, int]] = defaultdict(dict)
        self.defined: dict[int, Instruction] = {}  # types and constants, without their own id
        self.variables: dict[int, tuple[int, int]] = {}  # -> storage class, type
        self.initializers: dict[int, int] = {}  # of variables
        self._depths: dict[int, int] = {}
        self._types: dict[object, Type] = {}
        self._spaces: dict[int, tuple[int, int]] = {}
        for opcode, args in instructions:
            if opcode == Op.NAME:
                self.names[args[0]] = text(args[1:])[:_LONGEST_NAME]
            elif opcode == Op.MEMBER_NAME:
                self.names[args[0], args[1]] = text(args[2:])[:_LONGEST_NAME]
            elif opcode == Op.DECORATE:
                self.marks[args[0]][args[1]] = args[-1]
            elif opcode == Op.MEMBER_DECORATE:
                self.marks[args[0], args[1]][args[2]] = args[-1]
            elif Op.VOID <= opcode <= Op.POINTER:
                self._define(args[0], opcode, args[1:])
                self._nest(args[0], opcode, args[1:])
            elif Op.TRUE <= opcode <= Op.SPEC_OP:
                self._define(args[1], opcode, [args[0], *args[2:]])
            elif opcode == Op.VARIABLE:
                self.variables[args[1]] = args[2], self.defined[args[0]][1][1]
                if args[3:]:
                    self.initializers[args[1]] = args[3]
            elif opcode == Op.DECORATION_GROUP:
                raise ShaderError(
                    "this SPIR-V has decoration groups; run spirv-opt --flatten-decorations on it"
                )

    def _define(self, id: int, opcode: int, args: Sequence[int]) -> None:
        if id in self.defined:
            raise damaged(f"it defines %{id} twice")
        self.defined[id] = opcode, args

    def _nest(self, id: int, opcode: int, args: Sequence[int]) -> None:
        """Keep every later walk over a type short."""
        if opcode in (Op.VECTOR, Op.MATRIX):
            inner, _ = self.defined[args[0]]
            allowed = (Op.VECTOR,) if opcode == Op.MATRIX else (Op.BOOL, Op.INT, Op.FLOAT)
            if inner not in allowed or not 2 <= args[1] <= 4:
                raise damaged(f"%{id} is no vector or matrix that Vulkan has")
        elif opcode in (Op.STRUCT, Op.ARRAY, Op.RUNTIME_ARRAY):
            parts = args if opcode == Op.STRUCT else args[:1]
            depth = 1 + max((self._depths.setdefault(part, 0) for part in parts), default=0)
            if id in self._depths:
                raise damaged(f"it uses the type %{id} before it defines it")
            if depth > _DEEPEST:
                raise ShaderError(f"a shader may nest types up to {_DEEPEST} deep")
            self._depths[id] = depth

    def value(self, id: int) -> float:
        """Of a scalar constant."""
        opcode, (type_id, *words) = self.defined[id]
        if opcode in (Op.TRUE, Op.FALSE):
            return bool(opcode == Op.TRUE)
        if opcode != Op.CONSTANT:
            raise ShaderError("a size in this shader is an expression that vknorm cannot work out")
        code, data = (
            FORMATS[self.type(type_id).scalar or ""],
            struct.pack(f"<{len(words)}I", *words),
        )
        number: float = struct.unpack_from(f"<{code}", data)[0]
        return number

    def type(self, id: int, member: object = None) -> Type:
        """A matrix takes its layout from the `member` that it is in."""
        marks = self.marks[member]
        key = id, _ROW_MAJOR in marks, marks.get(_MATRIX_STRIDE)
        if key not in self._types:
            self._types[key] = self._type(id, member)
        return self._types[key]

    def _type(self, id: int, member: object) -> Type:
        opcode, args = self.defined[id]
        if opcode == Op.BOOL:
            return scalar("bool")
        if opcode in (Op.INT, Op.FLOAT):
            kind = "float" if opcode == Op.FLOAT else "int" if args[1] else "uint"
            return scalar(f"{kind}{args[0]}")
        if opcode == Op.STRUCT:
            members = tuple(
                (self.names[id, i], self.marks[id, i][_OFFSET], self.type(part, (id, i)))
                for i, part in enumerate(args)
            )
            size = max((at + part.size for _, at, part in members), default=0)
            return Type(self.names[id] or "struct", size, None, members)
        if opcode not in (Op.VECTOR, Op.MATRIX, Op.ARRAY, Op.RUNTIME_ARRAY):
            raise ShaderError("a block holds something other than numbers, such as a pointer")
        element, marks = self.type(args[0], member), self.marks[member]
        if opcode in (Op.ARRAY, Op.RUNTIME_ARRAY):
            length = self._length(args[1]) if opcode == Op.ARRAY else 0
            base, bracket, inner = element.name.partition("[")
            name = f"{base}[{length or ''}]{bracket}{inner}"
            return repeated(name, element, length, self.marks[id][_ARRAY_STRIDE])
        own = element.scalar or ""
        prefix = _PREFIXES.get(own, own[0] + own.lstrip("afilnotu"))
        if opcode == Op.VECTOR:
            return repeated(f"{prefix}vec{args[1]}", element, args[1], element.size)
        name = f"{prefix}mat{args[1]}" + f"x{element.length}" * (element.length != args[1])
        if _ROW_MAJOR in marks and element.element:
            column = repeated(element.name, element.element, element.length, marks[_MATRIX_STRIDE])
            return repeated(name, column, args[1], element.stride)
        return repeated(name, element, args[1], marks[_MATRIX_STRIDE])

    def _length(self, id: int) -> int:
        """A default of 0 is common where the caller must give a constant."""
        return max(int(self.value(id)), 0)

    def has_empty_array(self) -> bool:
        lengths = (args[1] for opcode, args in self.defined.values() if opcode == Op.ARRAY)
        return any(self.defined[id][0] == Op.CONSTANT and self.value(id) < 1 for id in lengths)

    def space(self, id: int) -> tuple[int, int]:
        """The size and the alignment of a type without offsets, under std430."""
        if id not in self._spaces:
            opcode, args = self.defined[id]
            if opcode == Op.STRUCT:
                size, alignment = 0, max((self.space(part)[1] for part in args), default=1)
                for own, step in map(self.space, args):
                    size += -size % step + own
                size += -size % alignment
            elif opcode in (Op.VECTOR, Op.MATRIX, Op.ARRAY):
                size, alignment = self.space(args[0])
                length = self._length(args[1]) if opcode == Op.ARRAY else args[1]
                size = (size + -size % alignment) * length
                alignment *= (2 if length == 2 else 4) if opcode == Op.VECTOR else 1
            else:
                size = alignment = self.type(id).size
            self._spaces[id] = size, alignment
        return self._spaces[id]
