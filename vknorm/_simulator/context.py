"""What an instruction is translated with, and what the resulting step runs on."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from vknorm._shaders.instructions import Instruction
from vknorm._shaders.spirv import PHYSICAL, Module
from vknorm._simulator.findings import Cause, Site
from vknorm._simulator.invocations import Invocations
from vknorm._simulator.kinds import Kind, Kinds
from vknorm._simulator.memory import AddressSpace
from vknorm._simulator.sources import Sources
from vknorm._simulator.values import Array, Function, Value


class Registers(dict[int, Value]):
    """Results by id. What a private or local variable holds is under the negative of its id."""

    def __init__(
        self, fixed: Mapping[int, Value], values: Iterable[tuple[int, Value]] = ()
    ) -> None:
        super().__init__(values)
        self.fixed = fixed

    def __missing__(self, id: int) -> Value:
        return self.fixed[id]

    def only(self, ids: Iterable[int]) -> "Registers":
        return Registers(self.fixed, [(id, self[id]) for id in ids])


@dataclass(slots=True)
class Strand:
    """Invocations that are at the same instruction.

    Each strand has registers of its own, so that only a join of two needs to look at a mask.
    """

    registers: Registers
    mask: Array
    lanes: Array  # those of the mask
    invocations: Invocations
    space: AddressSpace
    printed: list[str]

    def with_lanes(self, mask: Array, registers: Registers) -> "Strand":
        return Strand(
            registers, mask, mask.nonzero()[0], self.invocations, self.space, self.printed
        )


Step: TypeAlias = Callable[[Registers, Strand], None]


class Context:
    """`site` is that of the instruction which is being translated."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.constants: dict[int, Value] = {}  # with the pointers to variables
        self.kinds = Kinds(module, self.constants)
        self.sources = Sources(module, self.constants)
        self.types = {each.id: each.type for each in (*module.declarations, *module.body)}
        self.site = Site(None, "", "", 0)
        self.causes = [Cause(None, ""), Cause(None, "a variable that was never set")]
        # An access chain knows more than its type says: a matrix's layout, and a name.
        self.pointees: dict[int, Kind] = {}
        self.labels: dict[int, str] = {}
        self.guesses: set[int] = set()  # the values that a compare-and-swap may expect

    def cause(self, text: str, is_stray: bool = False) -> int:
        self.causes.append(Cause(self.site, text, is_stray))
        return len(self.causes) - 1

    def number(self, id: int) -> int:
        return int(self.constants[id][0])

    def storage(self, pointer: int) -> str:
        return str(self.module.definitions[self.types[pointer]].operands[0])

    def pointee(self, pointer: int) -> Kind:
        if pointer in self.pointees:
            return self.pointees[pointer]
        return self.kinds.of(self.module.definitions[self.types[pointer]].operands[1])

    def label(self, pointer: int) -> str:
        if pointer in self.labels:
            return self.labels[pointer]
        storage, pointee = self.module.definitions[self.types[pointer]].operands
        # An address is a value without a name, so it goes by that of its type.
        return self.module.names[pointee if storage == PHYSICAL else pointer] or f"%{pointer}"

    def result_dtype(self, each: Instruction) -> np.dtype[np.generic]:
        return self.kinds.of(each.type).scalars[0][1]


Translator: TypeAlias = Callable[[Context, Instruction], Step]


def computing(id: int, function: Function, operands: Iterable[int]) -> Step:
    """The step of an instruction whose result follows from its operands alone."""
    ids = tuple(operands)

    def step(registers: Registers, strand: Strand) -> None:
        registers[id] = function(*[registers[operand] for operand in ids])

    return step
