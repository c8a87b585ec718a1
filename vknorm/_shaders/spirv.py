"""A module of SPIR-V, parsed. The build uses this without NumPy."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vknorm._core.errors import ShaderError, size_text
from vknorm._shaders import grammar
from vknorm._shaders.instructions import INCOMPLETE, Instruction, damaged, decode

MAGIC = b"\x03\x02\x23\x07"
HEADER_WORDS = 5
# Of a module, and of GLSL with all that it includes.
MOST_BYTES = 8 << 20
_MOST_IDS = 0x3FFFFF
_LONGEST_NAME = 1024

ARRAYS = ("OpTypeArray", "OpTypeRuntimeArray")
PHYSICAL = "PhysicalStorageBuffer"  # the storage class of what lies at a buffer address
EXTENDED = ("OpExtInst", "OpExtInstWithForwardRefsKHR")
# Debug information, which may follow a function.
_BETWEEN_FUNCTIONS = ("OpLine", "OpNoLine", *EXTENDED)

# What has a name or a decoration: an id, or a member as (its struct's id, its position).
Target = int | tuple[int, int]


class Variable(NamedTuple):
    storage: str  # its storage class
    type: int  # of what it holds
    initializer: int | None


@dataclass(frozen=True)
class Function:
    definition: Instruction  # its OpFunction
    instructions: Sequence[Instruction]  # all between that and its OpFunctionEnd

    @functools.cached_property
    def parameters(self) -> list[Instruction]:
        return [each for each in self.instructions if each.op == "OpFunctionParameter"]

    @functools.cached_property
    def blocks(self) -> dict[int, list[Instruction]]:
        """The instructions after each label, by its id. The first block is where a call starts."""
        blocks: dict[int, list[Instruction]] = {}
        block: list[Instruction] = []
        for each in self.instructions:
            if each.op == "OpLabel":
                block = blocks[each.id] = []
            else:
                block.append(each)
        return blocks

    @functools.cached_property
    def callees(self) -> set[int]:
        return {each.operands[0] for each in self.instructions if each.op == "OpFunctionCall"}


@dataclass(frozen=True, eq=False)
class Module:
    """`declarations` are all the instructions before the first function.

    The rest is worked out when it is first asked for. That matters most for the functions, which
    are most of a module, and which neither reflection of our own shaders nor rewriting needs.
    """

    declarations: Sequence[Instruction] = field(repr=False)
    _source: bytes = field(repr=False)  # a module with the same header and the same functions
    _body_start: int  # the word of that at which the functions start

    @property
    def bound(self) -> int:
        """Every id is less than this."""
        return int.from_bytes(self._source[12:16], "little")

    @property
    def code(self) -> bytes:
        declarations = b"".join([each.code for each in self.declarations])
        header = self._source[: 4 * HEADER_WORDS]
        return header + declarations + self._source[4 * self._body_start :]

    def with_declarations(self, declarations: Sequence[Instruction]) -> "Module":
        return Module(declarations, self._source, self._body_start)

    def with_body(self, body: Iterable[Instruction], bound: int | None = None) -> "Module":
        """A body with new ids numbers them from `self.bound` on, and gives the new `bound`."""
        header = bytearray(self._source[: 4 * HEADER_WORDS])
        header[12:16] = (bound or self.bound).to_bytes(4, "little")
        source = b"".join([header, *(each.code for each in body)])
        return Module(self.declarations, source, HEADER_WORDS)

    def declared(self, op: str) -> Sequence[Instruction]:
        """The declarations with that opcode."""
        return self._by_op.get(op, ())

    @functools.cached_property
    def _by_op(self) -> dict[str, list[Instruction]]:
        by_op = defaultdict(list)
        for each in self.declarations:
            by_op[each.op].append(each)
        return by_op

    @functools.cached_property
    def capabilities(self) -> list[str | int]:
        return [each.operands[0] for each in self.declared("OpCapability")]

    @functools.cached_property
    def extensions(self) -> list[str]:
        return [each.operands[0] for each in self.declared("OpExtension")]

    @functools.cached_property
    def imports(self) -> dict[int, str]:
        """The name of each set of extended instructions, by its id."""
        return {each.id: each.operands[0] for each in self.declared("OpExtInstImport")}

    @functools.cached_property
    def names(self) -> dict[Target, str]:
        """What has no name gives an empty one."""
        names: dict[Target, str] = defaultdict(str)
        for each in self.declared("OpName"):
            names[each.operands[0]] = each.operands[1][:_LONGEST_NAME]
        for each in self.declared("OpMemberName"):
            names[each.operands[:2]] = each.operands[2][:_LONGEST_NAME]
        return names

    @functools.cached_property
    def decorations(self) -> dict[Target | None, dict[str, Any]]:
        """Any target's decorations, each with its value if it has one: {"Binding": 3}."""
        decorations: dict[Target | None, dict[str, Any]] = defaultdict(dict)
        for each in self.declared("OpDecorate"):
            target, name, *values = each.operands
            decorations[target][name] = values[0] if values else None
        for each in self.declared("OpMemberDecorate"):
            struct, position, name, *values = each.operands
            decorations[struct, position][name] = values[0] if values else None
        return decorations

    @functools.cached_property
    def definitions(self) -> dict[int, Instruction]:
        """The types and the constants, by id and in order."""
        definitions: dict[int, Instruction] = {}
        for each in self.declarations:
            if each.id and each.op.startswith(("OpType", "OpConstant", "OpSpecConstant")):
                if each.id in definitions:
                    raise damaged(f"it defines %{each.id} twice")
                definitions[each.id] = each
        return definitions

    @functools.cached_property
    def variables(self) -> dict[int, Variable]:
        """Those outside the functions, by id."""
        variables: dict[int, Variable] = {}
        for each in self.declared("OpVariable"):
            storage, *initializers = each.operands
            _, pointee = self.definitions[each.type].operands
            variables[each.id] = Variable(storage, pointee, next(iter(initializers), None))
        return variables

    @property
    def addressed_types(self) -> list[int]:
        """Those that may lie at a buffer address."""
        pointers = (each.operands for each in self.declared("OpTypePointer"))
        return [pointee for storage, pointee in pointers if storage == PHYSICAL]

    def bound_type(self, variable: int) -> Instruction:
        """The type of a variable's block or image, or of each one in an array of bindings."""
        held = self.definitions[self.variables[variable].type]
        return self.definitions[held.operands[0]] if held.op in ARRAYS else held

    @functools.cached_property
    def body(self) -> list[Instruction]:
        """All the instructions from the first function on."""
        return list(decode(self._source, self._body_start))

    @functools.cached_property
    def functions(self) -> dict[int, Function]:
        body = self.body
        starts = [at for at, each in enumerate(body) if each.op == "OpFunction"]
        ends = [at for at, each in enumerate(body) if each.op == "OpFunctionEnd"]
        if not ends or any(each.op not in _BETWEEN_FUNCTIONS for each in body[ends[-1] + 1 :]):
            raise damaged("its last function has no end")
        if len(starts) != len(ends):
            raise damaged(INCOMPLETE)
        return {
            body[start].id: Function(body[start], body[start + 1 : end])
            for start, end in zip(starts, ends, strict=True)
        }

    def glsl_name(self, extended: Instruction) -> str | None:
        """The name of an OpExtInst, such as "Sqrt", if it is one of GLSL.std.450."""
        instruction_set, number = extended.operands[:2]
        if self.imports.get(instruction_set) != "GLSL.std.450":
            return None
        named = grammar.enumerant("GLSL.std.450", number)
        return named.name if named else None


# Checking, reflecting and rewriting one module follow each other, and so share one parse.
@functools.lru_cache(1)
def parse(code: bytes) -> Module:
    if len(code) > MOST_BYTES:
        raise ShaderError(f"SPIR-V may have up to {size_text(MOST_BYTES)}")
    if code[:4] != MAGIC:
        raise ShaderError("this is not SPIR-V, which starts with the number 0x07230203")
    if len(code) % 4 or len(code) <= 4 * HEADER_WORDS:
        raise damaged(f"it has {len(code)} bytes")
    low, minor, major, high = code[4:8]
    if low or high or major != 1 or minor > 6:
        raise ShaderError(f"vknorm reads SPIR-V 1.0 to 1.6; this is {major}.{minor}")
    bound = int.from_bytes(code[12:16], "little")
    if not 0 < bound <= _MOST_IDS:
        raise damaged(f"it claims {bound} ids")
    declarations: list[Instruction] = []
    size = 0
    for each in decode(code, HEADER_WORDS):
        if each.op == "OpFunction":
            break
        declarations.append(each)
        size += len(each.code)
    return Module(declarations, code, HEADER_WORDS + size // 4)


def is_whole(code: bytes) -> bool:
    """Whether glslang wrote all of a module. On a full disk it stops short, and reports success."""
    try:
        functions = parse(code).functions
    except ShaderError:
        return len(code) > MOST_BYTES  # which has a refusal of its own
    return all(function.callees <= functions.keys() for function in functions.values())
