"""Read a SPIR-V module's interface, and bake specialization constants into a module."""

import operator
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

_HEADER_WORDS = 5
# Opcodes, decorations and storage classes, from the SPIR-V specification.
_NAME, _MEMBER_NAME, _TYPE_BOOL, _TYPE_FLOAT, _TYPE_STRUCT, _TYPE_POINTER = 5, 6, 20, 22, 30, 32
_TRUE, _FALSE, _CONSTANT, _COMPOSITE = 41, 42, 43, 44
_SPEC_TRUE, _SPEC_FALSE, _SPEC_CONSTANT, _SPEC_COMPOSITE, _SPEC_OP = 48, 49, 50, 51, 52
_FUNCTION, _VARIABLE, _DECORATE = 54, 59, 71
_SPEC_ID, _BINDING = 1, 33
_PUSH_CONSTANT = 9

# The operations that GLSL constant expressions over uint and bool compile to.
_FOLD: dict[int, Callable[..., int]] = {
    128: operator.add,
    130: operator.sub,
    132: operator.mul,
    134: operator.floordiv,
    137: operator.mod,
    164: operator.eq,
    165: operator.ne,
    166: operator.or_,
    167: operator.and_,
    168: operator.not_,
    169: lambda condition, a, b: a if condition else b,
    170: operator.eq,
    171: operator.ne,
    172: operator.gt,
    174: operator.ge,
    176: operator.lt,
    178: operator.le,
}


@dataclass(frozen=True)
class Interface:
    """What a module declares, by the names in its source."""

    bindings: dict[str, int]  # operand -> binding; operands may share one
    constants: dict[str, tuple[int, int]]  # name -> (constant id, default)
    push: dict[str, bool]  # 32-bit scalar members in order -> whether it is a float


def _instructions(words: Sequence[int]) -> Iterator[tuple[int, int, Sequence[int]]]:
    """Yield (position, opcode, operands) for the declarations, and last the first function."""
    at, opcode = _HEADER_WORDS, 0
    while opcode != _FUNCTION:
        count, opcode = divmod(words[at], 1 << 16)
        yield at, opcode, words[at + 1 : at + count]
        at += count


def _text(words: Sequence[int]) -> str:
    return array("I", words).tobytes().partition(b"\0")[0].decode()


def reflect(code: bytes) -> Interface:
    """Find a module's operands, constants and push constants.

    A buffer whose member is called `weight_words` is a view of the operand `weight`.
    """
    names: dict[int, str] = {}
    members: dict[int, list[str]] = {}
    decorations: dict[tuple[int, int], int] = {}
    types: dict[int, Sequence[int]] = {}
    floats: set[int] = set()
    interface = Interface({}, {}, {})
    for _, opcode, args in _instructions(array("I", code)):
        if opcode == _NAME:
            names[args[0]] = _text(args[1:])
        elif opcode == _MEMBER_NAME:
            members.setdefault(args[0], []).append(_text(args[2:]))
        elif opcode == _DECORATE and args[1] in (_SPEC_ID, _BINDING):
            decorations[args[0], args[1]] = args[2]
        elif opcode == _TYPE_FLOAT:
            floats.add(args[0])
        elif opcode in (_TYPE_STRUCT, _TYPE_POINTER):
            types[args[0]] = args[1:]
        elif opcode in (_SPEC_TRUE, _SPEC_FALSE, _SPEC_CONSTANT) and args[1] in names:
            default = args[2] if opcode == _SPEC_CONSTANT else int(opcode == _SPEC_TRUE)
            interface.constants[names[args[1]]] = decorations[args[1], _SPEC_ID], default
        elif opcode == _VARIABLE:
            block = types[args[0]][1]
            if args[2] == _PUSH_CONSTANT:
                kinds = (member in floats for member in types[block])
                interface.push.update(zip(members[block], kinds, strict=True))
            elif (args[1], _BINDING) in decorations:
                operand = members[block][0].rpartition("_")[0]
                interface.bindings[operand] = decorations[args[1], _BINDING]
    return interface


def freeze(code: bytes, constants: Sequence[int]) -> bytes:
    """Turn specialization constants, and the expressions over them, into plain constants."""
    words = array("I", code)
    frozen = words[:_HEADER_WORDS]
    ids: dict[int, int] = {}
    values: dict[int, int] = {}
    boolean = None
    for at, opcode, args in _instructions(words):
        value = None
        if opcode == _FUNCTION:
            frozen += words[at:]
            continue
        if opcode == _DECORATE and args[1] == _SPEC_ID:
            ids[args[0]] = args[2]
            continue
        if opcode == _TYPE_BOOL:
            boolean = args[0]
        elif opcode in (_TRUE, _FALSE, _CONSTANT):
            values[args[1]] = args[2] if opcode == _CONSTANT else int(opcode == _TRUE)
        elif opcode in (_SPEC_TRUE, _SPEC_FALSE, _SPEC_CONSTANT):
            value = constants[ids[args[1]]]
        elif opcode == _SPEC_OP and args[2] in _FOLD and all(a in values for a in args[3:]):
            value = int(_FOLD[args[2]](*(values[a] for a in args[3:]))) % (1 << 32)
        elif opcode == _SPEC_COMPOSITE and all(a in values for a in args[2:]):
            opcode = _COMPOSITE
        if value is not None:
            values[args[1]] = value
            if args[0] == boolean:
                opcode, args = _TRUE if value else _FALSE, args[:2]
            else:
                opcode, args = _CONSTANT, [*args[:2], value]
        frozen.extend([(len(args) + 1) << 16 | opcode, *args])
    return frozen.tobytes()
