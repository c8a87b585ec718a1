"""SPIR-V as a list of instructions, and baking specialization constants into it."""

import operator
from array import array
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace

from vknorm._core.errors import ShaderError

MAGIC, HEADER_WORDS = b"\x03\x02\x23\x07", 5
# The numbers in this folder are those of the SPIR-V specification.
Op = SimpleNamespace(
    NAME=5, MEMBER_NAME=6, CAPABILITY=17, BOOL=20, INT=21, FLOAT=22, VECTOR=23, MATRIX=24, ARRAY=28,
    RUNTIME_ARRAY=29, STRUCT=30, POINTER=32, TRUE=41, FALSE=42, CONSTANT=43, COMPOSITE=44,
    SPEC_TRUE=48, SPEC_FALSE=49, SPEC_CONSTANT=50, SPEC_COMPOSITE=51, SPEC_OP=52, FUNCTION=54,
    VARIABLE=59, DECORATE=71, MEMBER_DECORATE=72,
)  # fmt: skip
SPEC_ID = 1

Instruction = tuple[int, Sequence[int]]  # opcode, operands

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


def parse(code: bytes) -> tuple[list[Instruction], list[Instruction]]:
    """Return the declarations, and the instructions of the functions."""
    if code[:4] != MAGIC or len(code) % 4:
        raise ShaderError("these bytes are not SPIR-V")
    words, at = array("I", code).tolist(), HEADER_WORDS
    found: list[Instruction] = []
    while at < len(words):
        end = at + (words[at] >> 16)
        if not at < end <= len(words):
            raise ShaderError(f"this SPIR-V is truncated or damaged at word {at}")
        found.append((words[at] & 0xFFFF, words[at + 1 : end]))
        at = end
    first = next((i for i, (opcode, _) in enumerate(found) if opcode == Op.FUNCTION), len(found))
    return found[:first], found[first:]


def text(words: Sequence[int]) -> str:
    return array("I", words).tobytes().partition(b"\0")[0].decode()


def freeze(code: bytes, constants: Mapping[int, int] | Sequence[int]) -> bytes:
    """Turn specialization constants, given by id, and expressions over them into plain ones."""
    frozen, rest = array("I"), 4 * HEADER_WORDS
    ids: dict[int, int] = {}
    values: dict[int, int] = {}
    boolean = None
    for opcode, args in parse(code)[0]:
        value, rest = None, rest + 4 * (len(args) + 1)
        if opcode == Op.DECORATE and args[1] == SPEC_ID:
            ids[args[0]] = args[2]
            continue
        if opcode == Op.BOOL:
            boolean = args[0]
        elif opcode in (Op.TRUE, Op.FALSE, Op.CONSTANT):
            values[args[1]] = args[2] if opcode == Op.CONSTANT else int(opcode == Op.TRUE)
        elif opcode in (Op.SPEC_TRUE, Op.SPEC_FALSE, Op.SPEC_CONSTANT):
            value = constants[ids[args[1]]]
        elif opcode == Op.SPEC_OP and args[2] in _FOLD and all(a in values for a in args[3:]):
            value = int(_FOLD[args[2]](*(values[a] for a in args[3:]))) % (1 << 32)
        elif opcode == Op.SPEC_COMPOSITE and all(a in values for a in args[2:]):
            opcode = Op.COMPOSITE
        if value is not None:
            values[args[1]] = value
            if args[0] == boolean:
                opcode, args = Op.TRUE if value else Op.FALSE, args[:2]
            else:
                opcode, args = Op.CONSTANT, [*args[:2], value]
        frozen.extend([(len(args) + 1) << 16 | opcode, *args])
    return code[: 4 * HEADER_WORDS] + frozen.tobytes() + code[rest:]
