"""What a SPIR-V module declares, and what its code does with that."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from vknorm._core.errors import ShaderError
from vknorm._shaders.layout import FORMATS, Type, repeated, scalar
from vknorm._shaders.spirv import SPEC_ID, Instruction, Op, parse, text

_BUFFER_BLOCK, _ROW_MAJOR, _ARRAY_STRIDE, _MATRIX_STRIDE = 3, 4, 6, 7
_BINDING, _SET, _OFFSET = 33, 34, 35
_PUSH_CONSTANT, _STORAGE_BUFFER = 9, 12
# Opcodes that point into what their first operand points to; that only read; that have literals.
_DERIVING, _READING, _LITERAL = {65, 66, 67, 83}, {61, 68}, {8, 54, 79, 81, 82, 246, 247, 251}
_EXTENDED, _STORE = 12, 62


class Binding(NamedTuple):
    set: int
    binding: int
    blocks: tuple[Type, ...]  # several if they are aliases
    written: bool


class Constant(NamedTuple):
    id: int
    name: str
    type: Type
    default: float


class Interface(NamedTuple):
    bindings: tuple[Binding, ...]  # in order of set and binding
    constants: tuple[Constant, ...]
    push: Type
    capabilities: frozenset[int]


def reflect(code: bytes) -> Interface:
    declarations, functions = parse(code)
    module = _Module(declarations)
    written = _written(functions, set(module.variables))
    places: dict[tuple[int, int], list[int]] = defaultdict(list)
    push = Type(0)
    for variable, (storage, block) in module.variables.items():
        marks = module.marks[variable]
        if storage == _PUSH_CONSTANT:
            push = module.type(block)
        elif storage == _STORAGE_BUFFER or _BUFFER_BLOCK in module.marks[block]:
            places[marks.get(_SET, 0), marks[_BINDING]].append(variable)
        elif _BINDING in marks:
            raise ShaderError(f"binding {marks[_BINDING]} is not a storage buffer")
    bindings = (
        Binding(
            *place, tuple(module.type(module.variables[v][1]) for v in ids), bool(written & {*ids})
        )
        for place, ids in sorted(places.items())
    )
    constants = (module.constant(id) for id in module.defined if SPEC_ID in module.marks[id])
    # A workgroup size may repeat the id of a constant that has a name, which then sorts last.
    by_id = {constant.id: constant for constant in sorted(constants, key=lambda c: c[:2])}
    return Interface(tuple(bindings), tuple(by_id.values()), push, frozenset(module.capabilities))


class _Module:
    """The declarations by id. A member's name and decorations are under (struct, position)."""

    def __init__(self, declarations: Sequence[Instruction]) -> None:
        self.names: dict[object, str] = {}
        self.marks: dict[object, dict[int, int]] = defaultdict(dict)
        self.defined: dict[int, Instruction] = {}  # types and constants, without their own id
        self.variables: dict[int, tuple[int, int]] = {}  # -> storage class, type
        self.capabilities = {args[0] for opcode, args in declarations if opcode == Op.CAPABILITY}
        for opcode, args in declarations:
            if opcode == Op.NAME:
                self.names[args[0]] = text(args[1:])
            elif opcode == Op.MEMBER_NAME:
                self.names[args[0], args[1]] = text(args[2:])
            elif opcode == Op.DECORATE:
                self.marks[args[0]][args[1]] = args[-1]
            elif opcode == Op.MEMBER_DECORATE:
                self.marks[args[0], args[1]][args[2]] = args[-1]
            elif Op.BOOL <= opcode <= Op.POINTER:
                self.defined[args[0]] = opcode, args[1:]
            elif Op.TRUE <= opcode <= Op.SPEC_OP:
                self.defined[args[1]] = opcode, [args[0], *args[2:]]
            elif opcode == Op.VARIABLE:
                self.variables[args[1]] = args[2], self.defined[args[0]][1][1]

    def constant(self, id: int) -> Constant:
        opcode, (type_id, *words) = self.defined[id]
        kind, value = self.type(type_id), opcode in (Op.TRUE, Op.SPEC_TRUE)
        if opcode in (Op.CONSTANT, Op.SPEC_CONSTANT) and kind.scalar:
            data = struct.pack(f"<{len(words)}I", *words)
            (value,) = struct.unpack_from(f"<{FORMATS[kind.scalar]}", data)
        elif kind.scalar != "bool":
            raise ShaderError("an array in a block has a length that is not a plain constant")
        return Constant(self.marks[id].get(SPEC_ID, -1), self.names.get(id, ""), kind, value)

    def type(self, id: int, member: object = None) -> Type:
        """A matrix takes its layout from the `member` that it is in."""
        opcode, args = self.defined[id]
        if opcode == Op.BOOL:
            return scalar("bool")
        if opcode in (Op.INT, Op.FLOAT):
            return scalar(
                f"{'float' if opcode == Op.FLOAT else 'int' if args[1] else 'uint'}{args[0]}"
            )
        if opcode == Op.STRUCT:
            members = tuple(
                (self.names.get((id, i), ""), self.marks[id, i][_OFFSET], self.type(part, (id, i)))
                for i, part in enumerate(args)
            )
            return Type(max(at + part.size for _, at, part in members), None, members)
        if opcode not in (Op.VECTOR, Op.MATRIX, Op.ARRAY, Op.RUNTIME_ARRAY):
            raise ShaderError(f"a block holds a type that is not data (opcode {opcode})")
        element, marks = self.type(args[0], member), self.marks[member]
        if opcode == Op.VECTOR:
            return repeated(element, args[1], element.size)
        if opcode == Op.MATRIX and _ROW_MAJOR in marks and element.element:
            column = repeated(element.element, element.length, marks[_MATRIX_STRIDE])
            return repeated(column, args[1], element.stride)
        if opcode == Op.MATRIX:
            return repeated(element, args[1], marks[_MATRIX_STRIDE])
        length = int(self.constant(args[1]).default) if opcode == Op.ARRAY else 0
        return repeated(element, length, self.marks[id][_ARRAY_STRIDE])


def _written(functions: Sequence[Instruction], variables: set[int]) -> set[int]:
    """Follow each pointer. Any use of one that is not known to be a read counts as a write."""
    roots = {variable: variable for variable in variables}
    pointers, written = roots.keys(), set[int]()
    for opcode, args in functions:
        if pointers.isdisjoint(args) or opcode in _READING or opcode in _LITERAL:
            continue
        if opcode in _DERIVING:
            roots[args[1]] = roots[args[2]]
        else:
            used = args[4:] if opcode == _EXTENDED else args[:2] if opcode == _STORE else args
            written.update(roots[id] for id in used if id in roots)
    return written
