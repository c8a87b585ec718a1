"""Variables, access chains, loads and stores.

A pointer to memory is an address. One to an invocation's own variable is a list: the register that
holds the variable, and then the indices.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vknorm._shaders.instructions import Instruction
from vknorm._simulator.context import Context, Registers, Step, Strand, Translator, computing
from vknorm._simulator.races import ATOMIC_READ, READ, WRITE, Mode
from vknorm._simulator.values import (
    Array,
    Doubtful,
    Value,
    causes_of,
    chosen,
    data_of,
    doubted,
    lifted,
    signed,
    undefined_where,
    with_unset_as,
)

OWN_STORAGE = ("Function", "Private", "Input")
CHAINS = ("OpAccessChain", "OpInBoundsAccessChain", "OpPtrAccessChain")
_LONGEST_ARRAY = 1 << 31

Reader = Callable[[Registers, Strand], Value]
Writer = Callable[[Registers, Strand, Value], None]


class _Index(NamedTuple):
    id: int
    stride: int
    length: int | None  # None if any index is allowed
    cause: int  # if it is outside that


def _checked(index: Value, length: int | None, cause: int) -> Value:
    data = data_of(index)
    if length is None or (data.item() if len(data) == 1 else int(data.max())) < length:
        return index
    return undefined_where(data >= np.uint64(length), cause, index)


def _chain(context: Context, each: Instruction) -> Step:
    base, *ids = each.operands
    kind, label = context.pointee(base), context.label(base)
    is_own = context.storage(base) in OWN_STORAGE
    offset = 0
    indices = []
    if each.op == "OpPtrAccessChain":
        stride = context.module.decorations[context.types[base]].get("ArrayStride", kind.size)
        indices.append(_Index(ids.pop(0), stride, None, 0))
    for id in ids:
        if kind.element is None:
            name, start, kind = kind.members[context.number(id)]
            label = f"{label}.{name}".lstrip(".")
            offset += start
            if is_own:
                indices.append(_Index(id, 0, None, 0))
            continue
        known = context.number(id) if type(context.constants.get(id)) is np.ndarray else None
        if known is not None and known < (kind.length or _LONGEST_ARRAY):
            offset += known * kind.stride
            if is_own:
                indices.append(_Index(id, 0, None, 0))
        else:
            side = f"outside its {kind.length} elements" if kind.length else "before its start"
            cause = context.cause(f"`{label}[{{}}]`, {side}", is_stray=True)
            indices.append(_Index(id, kind.stride, kind.length or _LONGEST_ARRAY, cause))
        label += f"[{'...' if known is None else known}]"
        kind = kind.element
    context.pointees[each.id], context.labels[each.id] = kind, label
    if is_own:
        return _own_chain(each.id, base, indices)
    return _address_chain(each.id, base, offset, indices)


def _own_chain(result: int, base: int, indices: Sequence[_Index]) -> Step:
    def step(registers: Registers, strand: Strand) -> None:
        path = [_checked(registers[id], length, cause) for id, _, length, cause in indices]
        registers[result] = registers[base] + path

    return step


def _address_chain(result: int, base: int, offset: int, indices: Sequence[_Index]) -> Step:
    def step(registers: Registers, strand: Strand) -> None:
        address = _moved(registers[base], offset) if offset else registers[base]
        for id, stride, length, cause in indices:
            index = _checked(registers[id], length, cause)
            steps = signed(data_of(index)).astype(np.int64)
            address = _moved(address, steps * stride)
            if type(index) is Doubtful:
                # An address that has gone astray holds the index, for the message.
                address = chosen(causes_of(address) != 0, address, _astray(address, steps, index))
        registers[result] = address

    return step


def _astray(address: Value, steps: Array, index: Doubtful) -> Value:
    return doubted(np.where(index.causes, steps, data_of(address)), index.causes)


def _moved(address: Value, offset: Array | int) -> Value:
    if type(address) is Doubtful:
        data = np.where(address.causes, address.data, address.data + offset)
        return Doubtful(data, address.causes)
    return address + offset


def _distinct(index: Array, strand: Strand) -> list[int]:
    if len(index) == 1:
        return [index.item()]
    return list(map(int, np.unique(index[strand.lanes])))


def _extracted(value: Value, path: Sequence[Array], strand: Strand) -> Value:
    if not path:
        return value
    first, *others = _distinct(path[0], strand)
    result = _extracted(value[first], path[1:], strand)
    for other in others:
        result = chosen(path[0] == other, _extracted(value[other], path[1:], strand), result)
    return result


def _inserted(whole: Value, path: Sequence[Array], value: Value, strand: Strand) -> Value:
    if not path:
        return value
    result = list(whole)
    positions = _distinct(path[0], strand)
    for at in positions:
        part = _inserted(whole[at], path[1:], value, strand)
        result[at] = part if len(positions) == 1 else chosen(path[0] == at, part, whole[at])
    return result


def reader(context: Context, pointer: int, mode: Mode = READ) -> Reader:
    storage, site = context.storage(pointer), context.site
    if storage == "UniformConstant":  # An image is known by its address.
        return lambda registers, strand: registers[pointer]
    kind = context.pointee(pointer)
    kind.check_count()
    shared = "the shared " * (storage == "Workgroup")
    unset = context.cause(f"a read of {shared}`{context.label(pointer)}`, which was never set")

    def from_memory(registers: Registers, strand: Strand) -> Value:
        value = strand.space.load(kind, registers[pointer], strand.lanes, site, mode)
        return with_unset_as(unset, value) if shared else value

    def from_variable(registers: Registers, strand: Strand) -> Value:
        variable, *path = registers[pointer]
        path = [strand.space.defined(i, strand.lanes, site, "an index", "reads") for i in path]
        return with_unset_as(unset, _extracted(registers[variable], path, strand))

    def from_whole_variable(registers: Registers, strand: Strand) -> Value:
        value = registers[-pointer]
        return value if type(value) is np.ndarray else with_unset_as(unset, value)

    if storage not in OWN_STORAGE:
        return from_memory
    return from_whole_variable if pointer in context.constants else from_variable


def writer(context: Context, pointer: int) -> Writer:
    kind, site = context.pointee(pointer), context.site
    kind.check_count()

    def to_memory(registers: Registers, strand: Strand, value: Value) -> None:
        strand.space.store(kind, registers[pointer], value, strand.lanes, site, WRITE)

    def to_variable(registers: Registers, strand: Strand, value: Value) -> None:
        variable, *path = registers[pointer]
        path = [strand.space.defined(i, strand.lanes, site, "an index", "writes") for i in path]
        registers[variable] = _inserted(registers[variable], path, value, strand)

    def to_whole_variable(registers: Registers, strand: Strand, value: Value) -> None:
        registers[-pointer] = value

    if context.storage(pointer) not in OWN_STORAGE:
        return to_memory
    return to_whole_variable if pointer in context.constants else to_variable


def _load(context: Context, each: Instruction) -> Step:
    mode = ATOMIC_READ if each.id in context.guesses else READ
    id, read = each.id, reader(context, each.operands[0], mode)

    def step(registers: Registers, strand: Strand) -> None:
        registers[id] = read(registers, strand)

    return step


def _store(context: Context, each: Instruction) -> Step:
    write, value = writer(context, each.operands[0]), each.operands[1]
    return lambda registers, strand: write(registers, strand, registers[value])


def _copy(context: Context, each: Instruction) -> Step:
    write, read = writer(context, each.operands[0]), reader(context, each.operands[1])
    return lambda registers, strand: write(registers, strand, read(registers, strand))


def _variable(context: Context, each: Instruction) -> Step:
    context.constants[each.id] = [-each.id]
    if len(each.operands) > 1:
        return computing(-each.id, lambda initial: initial, each.operands[1:])
    unset = context.pointee(each.id).blank(is_set=False)
    return computing(-each.id, lambda: unset, ())


def _array_length(context: Context, each: Instruction) -> Step:
    block, member = each.operands
    _, start, array = context.pointee(block).members[member]
    site = context.site

    def step(registers: Registers, strand: Strand) -> None:
        addresses = strand.space.defined(registers[block], strand.lanes, site, "an address")
        lengths = np.zeros(len(addresses), np.uint32)
        for address in _distinct(addresses, strand):
            region, offset = strand.space.region_of(address)
            size = region.size - offset - start if region else 0
            lengths[addresses == address] = max(size, 0) // array.stride
        registers[each.id] = lengths

    return step


def _difference(context: Context, each: Instruction) -> Step:
    pointer = each.operands[0]
    decorations = context.module.decorations[context.types[pointer]]
    stride = decorations.get("ArrayStride", context.pointee(pointer).size)
    dtype = context.result_dtype(each)
    return computing(each.id, lifted(lambda a, b: ((a - b) // stride).astype(dtype)), each.operands)


def _converted(context: Context, each: Instruction) -> Step:
    """Between an address and an integer, of any width."""
    dtype = context.result_dtype(each)
    return computing(each.id, lifted(lambda x: x.astype(dtype)), each.operands)


TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(CHAINS, _chain),
    "OpVariable": _variable,
    "OpLoad": _load,
    "OpStore": _store,
    "OpCopyMemory": _copy,
    "OpArrayLength": _array_length,
    "OpPtrDiff": _difference,
    "OpConvertPtrToU": _converted,
    "OpConvertUToPtr": _converted,
}
