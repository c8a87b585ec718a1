"""`unpackHalf2x16` as arithmetic on bits, for a driver that cannot compile its own."""

import itertools

from vknorm._shaders.instructions import Instruction, instruction
from vknorm._shaders.spirv import Module, parse

_UNPACK_HALF = 62  # its number in GLSL.std.450
# These are magnitudes of float16, moved to where a float32 has the same digits.
_LEAST_NORMAL, _INFINITE = 0x0400 << 13, 0x7C00 << 13
_BIAS_DIFFERENCE = (127 - 15) << 23
_SUBNORMAL_UNIT = (127 - 24 - 13) << 23  # the bits of the float that 1 is worth in such a magnitude


def unpacking_by_hand(code: bytes) -> bytes:
    module = parse(code)
    writer = _Writer(module)
    for each in module.body:
        is_glsl = each.op == "OpExtInst" and module.imports[each.operands[0]] == "GLSL.std.450"
        if is_glsl and each.operands[1] == _UNPACK_HALF:
            bits = _unpacked_bits(writer, each.operands[2], each.type)
            each = instruction("OpBitcast", bits, type=each.type, id=each.id)
        writer.body.append(each)
    bound = next(writer.ids)
    return module.with_declarations(writer.declarations).with_body(writer.body, bound).code


class _Writer:
    """A module's declarations and a new body, both of which grow."""

    def __init__(self, module: Module) -> None:
        self.declarations = list(module.declarations)
        self.body: list[Instruction] = []
        self.ids = itertools.count(module.bound)
        self._known = {(d.op, d.type, d.operands): d.id for d in module.definitions.values()}

    def declare(self, op: str, *operands: int, type: int = 0) -> int:
        """Return the id of a type or a constant. SPIR-V forbids declaring a type twice."""
        key = op, type, operands
        if key not in self._known:
            self._known[key] = next(self.ids)
            self.declarations.append(instruction(op, *operands, type=type, id=self._known[key]))
        return self._known[key]

    def compute(self, type: int, op: str, *operands: int) -> int:
        self.body.append(instruction(op, *operands, type=type, id=next(self.ids)))
        return self.body[-1].id


def _unpacked_bits(writer: _Writer, word: int, vec2: int) -> int:
    """Write what gives the bits of the two floats, and return its id."""
    declare, compute = writer.declare, writer.compute
    uint = declare("OpTypeInt", 32, 0)
    uvec2 = declare("OpTypeVector", uint, 2)
    bvec2 = declare("OpTypeVector", declare("OpTypeBool"), 2)

    def number(value: int) -> int:
        return declare("OpConstant", value, type=uint)

    def twice(value: int) -> int:
        return declare("OpConstantComposite", number(value), number(value), type=uvec2)

    first = compute(uint, "OpShiftLeftLogical", word, number(16))
    second = compute(uint, "OpBitwiseAnd", word, number(0xFFFF0000))
    halves = compute(uvec2, "OpCompositeConstruct", first, second)
    sign = compute(uvec2, "OpBitwiseAnd", halves, twice(1 << 31))
    unsigned = compute(uvec2, "OpBitwiseXor", halves, sign)
    size = compute(uvec2, "OpShiftRightLogical", unsigned, twice(3))

    normal = compute(uvec2, "OpIAdd", size, twice(_BIAS_DIFFERENCE))
    not_finite = compute(uvec2, "OpBitwiseOr", size, twice(0xFF << 23))
    unit = compute(vec2, "OpBitcast", twice(_SUBNORMAL_UNIT))
    small = compute(vec2, "OpFMul", compute(vec2, "OpConvertUToF", size), unit)
    subnormal = compute(uvec2, "OpBitcast", small)

    is_finite = compute(bvec2, "OpULessThan", size, twice(_INFINITE))
    is_subnormal = compute(bvec2, "OpULessThan", size, twice(_LEAST_NORMAL))
    bits = compute(uvec2, "OpSelect", is_finite, normal, not_finite)
    bits = compute(uvec2, "OpSelect", is_subnormal, subnormal, bits)
    return compute(uvec2, "OpBitwiseOr", bits, sign)
