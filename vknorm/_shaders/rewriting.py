"""Changes to a module's declarations, for drivers and guards. The build uses this without NumPy."""

from collections.abc import Collection

from vknorm._shaders.spirv import HEADER_WORDS, Instruction, Op, encode, parse_declarations, string

_RESTRICT, _ALIASED, _NO_CONTRACTION, _BUFFER_BLOCK = 19, 20, 42, 3
_BINDING, _SET, _OFFSET = 33, 34, 35
_UNIFORM, _STORAGE_BUFFER = 2, 12
_PRESERVE_CAPABILITY, _PRESERVE_MODE = 4466, 4461  # SignedZeroInfNanPreserve
_FLOAT_CONTROLS = string("SPV_KHR_float_controls")


def rewritten(code: bytes, old: list[Instruction], new: list[Instruction]) -> bytes:
    """`old` are all of the module's declarations."""
    start = 4 * HEADER_WORDS
    end = start + 4 * sum(len(args) + 1 for _, args in old)
    return code[:start] + encode(new) + code[end:]


def aliased(code: bytes) -> bytes:
    """Say that buffers may share memory unless they are `restrict`.

    That is GLSL's rule. SPIR-V's is the reverse, glslang does not bridge the two, and Mesa relies
    on SPIR-V's.
    """
    old, _ = parse_declarations(code)
    marks = {(args[0], args[1]) for op, args in old if op == Op.DECORATE}
    marks |= {(args[0], args[2]) for op, args in old if op == Op.MEMBER_DECORATE}
    pointees = {args[0]: args[2] for op, args in old if op == Op.POINTER}
    added: list[Instruction] = []
    for opcode, args in old:
        if opcode == Op.VARIABLE:
            block, variable = pointees[args[0]], args[1]
            buffer = args[2] == _STORAGE_BUFFER or (block, _BUFFER_BLOCK) in marks
            settled = {(block, _RESTRICT), (variable, _RESTRICT), (variable, _ALIASED)} & marks
            if buffer and args[2] in (_UNIFORM, _STORAGE_BUFFER) and not settled:
                added.append((Op.DECORATE, [variable, _ALIASED]))
    at = next((i for i, (opcode, _) in enumerate(old) if opcode == Op.DECORATE), 0)
    return rewritten(code, old, old[:at] + added + old[at:])


def shifted(code: bytes, places: Collection[tuple[int, int]], lead: int) -> bytes | None:
    """Move the buffers at those (set, binding) on by `lead` bytes, so that their bindings can start
    before them. Return None if another variable has the type of one of them.
    """
    old, _ = parse_declarations(code)
    marks = {(args[0], args[1]): args[-1] for op, args in old if op == Op.DECORATE}
    pointees = {args[0]: args[2] for op, args in old if op == Op.POINTER}
    blocks: dict[bool, set[int]] = {False: set(), True: set()}
    for pointer, variable, *_ in (args for op, args in old if op == Op.VARIABLE):
        place = marks.get((variable, _SET), 0), marks.get((variable, _BINDING))
        blocks[place in places].add(pointees[pointer])
    new: list[Instruction] = [
        (op, [*args[:3], args[3] + lead])
        if op == Op.MEMBER_DECORATE and args[0] in blocks[True] and args[2] == _OFFSET
        else (op, args)
        for op, args in old
    ]
    return None if blocks[False] & blocks[True] else rewritten(code, old, new)


def contractible(code: bytes) -> bytes:
    """Drop `precise`, for a compiler that keeps the order of operations anyway."""
    old, _ = parse_declarations(code)
    kept = [each for each in old if each[0] != Op.DECORATE or each[1][1] != _NO_CONTRACTION]
    return rewritten(code, old, kept)


def preserving_nan(code: bytes) -> bytes:
    """Ask that NaN, infinity and the sign of zero survive float32 arithmetic."""
    old, _ = parse_declarations(code)
    if (Op.CAPABILITY, [_PRESERVE_CAPABILITY]) in old:
        return code
    opcodes = [opcode for opcode, _ in old]
    first = opcodes.count(Op.CAPABILITY)
    last = opcodes.index(Op.ENTRY_POINT) + opcodes.count(Op.ENTRY_POINT)
    functions = dict.fromkeys(args[1] for opcode, args in old if opcode == Op.ENTRY_POINT)
    modes: list[Instruction] = [(Op.MODE, [id, _PRESERVE_MODE, 32]) for id in functions]
    asked: list[Instruction] = [
        (Op.CAPABILITY, [_PRESERVE_CAPABILITY]),
        (Op.EXTENSION, _FLOAT_CONTROLS),
    ]
    return rewritten(code, old, old[:first] + asked + old[first:last] + modes + old[last:])
