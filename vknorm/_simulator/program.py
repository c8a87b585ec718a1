"""A shader, translated once into steps that NumPy runs.

It refuses cooperative matrices, floats other than IEEE's three, clocks, shared blocks that alias,
and the modes that flush denormals or round all arithmetic towards zero.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vknorm._core.errors import UnsupportedError, size_text
from vknorm._shaders import needs
from vknorm._shaders.instructions import Instruction, damaged
from vknorm._shaders.reflection import reflect
from vknorm._shaders.shader import Shader
from vknorm._shaders.specialization import frozen
from vknorm._shaders.spirv import ARRAYS, EXTENDED, Function, Module, parse
from vknorm._shaders.usage import reached
from vknorm._simulator import (
    algebra,
    arithmetic,
    atomics,
    composites,
    damage,
    images,
    pointers,
    printing,
    subgroups,
)
from vknorm._simulator.context import Context, Registers, Translator
from vknorm._simulator.findings import Line, Site, Unsupported
from vknorm._simulator.flow import Block, Edge, labels_after, spread_liveness, structured_order
from vknorm._simulator.invocations import BUILT_INS
from vknorm._simulator.kinds import Kind
from vknorm._simulator.memory import REGION_BITS
from vknorm._simulator.values import Value

_TRANSLATORS: dict[str, Translator] = {
    **algebra.TRANSLATORS,
    **arithmetic.TRANSLATORS,
    **atomics.TRANSLATORS,
    **composites.TRANSLATORS,
    **images.TRANSLATORS,
    **pointers.TRANSLATORS,
    **subgroups.TRANSLATORS,
    "DebugPrintf": printing.translate,
}
_WITHOUT_EFFECT = (
    "OpNop", "OpLine", "OpNoLine", "OpSelectionMerge", "OpLoopMerge", "OpPhi", "OpAssumeTrueKHR",
)  # fmt: skip
_EXITS = (
    "OpBranch",
    "OpBranchConditional",
    "OpSwitch",
    "OpReturn",
    "OpReturnValue",
    "OpUnreachable",
)
# These ask for what NumPy does anyway. Each is both a capability and an execution mode.
_FLOAT_CONTROLS = ("SignedZeroInfNanPreserve", "DenormPreserve", "RoundingModeRTE")
# A Kernel may use the capabilities that start so on a device, but not in the simulator.
_LACKING = "CooperativeMatrix", "TensorAddressing", "BFloat16"
# The simulator has these beside those that a Kernel may use on a device.
_CAPABILITIES = (
    *_FLOAT_CONTROLS, "FloatControls2", "DeviceGroup", "ExpectAssumeKHR", "UniformDecoration",
    "GroupNonUniformRotateKHR", "QuadControlKHR", "SubgroupBallotKHR", "SubgroupVoteKHR",
)  # fmt: skip
_MODES = (
    *_FLOAT_CONTROLS, "FPFastMathDefault", "LocalSize", "LocalSizeId", "MaximallyReconvergesKHR",
    "SubgroupUniformControlFlowKHR",
)  # fmt: skip
_BOUND = ("StorageBuffer", "Uniform", "UniformConstant", "PushConstant")
# Of one workgroup. They are far beyond any device's, and keep the simulator within a gibibyte.
_MOST_INVOCATIONS = 1 << 14
_MOST_SHARED_BYTES = 4 << 20
_MOST_OWN_BYTES = 128 << 20

Position = tuple[int, ...]  # the blocks whose calls are under way, and then the present block


class Variable(NamedTuple):
    """One that lies in memory."""

    name: str
    storage: str
    kind: Kind
    place: tuple[int, int, int]  # its set, its binding (or -1), and its index in an array of them
    is_coherent: bool
    is_zeroed: bool


class Program:
    """The blocks of all functions are numbered together, and the entry point's are the last."""

    def __init__(self, module: Module, shader: Shader) -> None:
        self._module = module
        self.blocks: list[Block] = []
        self.variables: dict[int, Variable] = {}  # by the number of its region
        self.built_ins: dict[int, str] = {}  # by register
        self.own_bytes = 0  # of all the variables that an invocation has to itself
        self._private: set[int] = set()
        self._starts: dict[int, int | None] = {}  # by function; None while it is being translated
        self._live: dict[Position, tuple[int, ...]] = {}
        self._name = shader.name
        self._is_in_doubt = damage.is_in_doubt(shader)

        points = (each.operands for each in module.declared("OpEntryPoint"))
        main = next(point[1] for point in points if point[:3:2] == ("GLCompute", shader.entry))
        _check_declarations(module, main)
        self.interface = reflect(module.code, shader.entry, shader.usage)
        self._context = context = Context(module)
        self.constants, self.causes = context.constants, context.causes
        # A variable that the code never names may be another entry point's, of any stage.
        named = {operand for each in reached(module, main) for operand in each.operands}
        named.update(variable.initializer for variable in module.variables.values())
        for each in module.declarations:
            if each.op == "OpVariable":
                if each.id in named or each.operands[0] in _BOUND:
                    self._declare(each)
            elif each.type and each.op not in EXTENDED:
                self.constants[each.id] = value = self._constant(each)
                if not context.kinds.of(each.type).holds(value):
                    raise damaged(f"the constant %{each.id} does not have its type")
        self.start = self._start_of(main)
        self._check_sizes()
        # Any address may be cast to any of these.
        pointees = module.addressed_types
        self.address_grain = min((context.kinds.of(id).grain for id in pointees), default=1)
        self.has_coherent_addresses = any(_is_coherent(module, id, id) for id in pointees)
        self.uses_subgroups = any(block.subgroup_sites for block in self.blocks)

    def live(self, position: Position) -> tuple[int, ...]:
        """The registers that may still be read there."""
        if position not in self._live:
            found = self._private | self.blocks[position[-1]].live
            for number in position[:-1]:
                caller = self.blocks[number]
                found |= caller.lent | (self.blocks[number + 1].live - {caller.operand})
            self._live[position] = tuple(found - self.constants.keys() | self._private)
        return self._live[position]

    def _check_sizes(self) -> None:
        invocations = math.prod(self.interface.workgroup_size)
        shared = (each.kind.size for each in self.variables.values() if each.storage == "Workgroup")
        if invocations > _MOST_INVOCATIONS:
            raise Unsupported(f"a workgroup of more than {_MOST_INVOCATIONS:,} invocations")
        if sum(shared) > _MOST_SHARED_BYTES:
            raise Unsupported(f"more than {size_text(_MOST_SHARED_BYTES)} of shared memory")
        if invocations * self.own_bytes > _MOST_OWN_BYTES:
            raise Unsupported(f"more than {size_text(_MOST_OWN_BYTES)} of variables in a workgroup")

    def _constant(self, each: Instruction) -> Value:
        kind = self._context.kinds.of(each.type)
        if each.op in ("OpConstantTrue", "OpConstantFalse"):
            return np.array([each.op == "OpConstantTrue"])
        if each.op == "OpConstant":
            return np.array(each.operands, np.uint32).view(kind.dtype)[:1]
        if each.op in ("OpConstantNull", "OpUndef"):
            return kind.blank(is_set=each.op == "OpConstantNull")
        if each.op in ("OpConstantComposite", "OpSpecConstantComposite"):
            return [self.constants[id] for id in each.operands]
        if each.op != "OpSpecConstantOp":
            raise Unsupported(each.op)
        inner = replace(each, op=str(each.operands[0]), operands=each.operands[1:])
        if inner.op not in {**arithmetic.TRANSLATORS, **composites.TRANSLATORS}:
            raise Unsupported(f"{each.op} with {inner.op}")
        registers = Registers(self.constants)
        # Those steps need no invocations.
        _TRANSLATORS[inner.op](self._context, inner)(registers, None)  # type: ignore[arg-type]
        return registers[each.id]

    def _declare(self, each: Instruction) -> None:
        module, id = self._module, each.id
        storage, _, initializer = module.variables[id]
        kind, decorations = self._context.pointee(id), module.decorations[id]
        if storage in (*_BOUND, "Workgroup"):
            self._declare_regions(id)
            return
        self.constants[id] = [-id]
        if storage == "Private":
            self._private.add(-id)
            self.own_bytes += kind.size
            self.constants[-id] = self.constants[initializer] if initializer else kind.blank(False)
        elif storage != "Input":
            raise Unsupported(f"the storage class {storage}")
        elif decorations.get("BuiltIn") in BUILT_INS:
            self.built_ins[-id] = decorations["BuiltIn"]
        else:
            raise Unsupported(f"the built-in {decorations.get('BuiltIn')}")

    def _declare_regions(self, id: int) -> None:
        """A variable in memory has one region, and an array of bindings one for each element."""
        module, context = self._module, self._context
        storage, held, initializer = module.variables[id]
        kind, decorations = context.pointee(id), module.decorations[id]
        if not module.names[id] and module.names[held, 0]:
            context.labels[id] = ""  # Its members are known by their own names.
        names = [context.label(id)]
        if storage != "Workgroup" and module.definitions[held].op in ARRAYS:
            assert kind.element
            context.pointees[id] = replace(kind, stride=1 << REGION_BITS)
            names = [f"{names[0]}[{index}]" for index in range(kind.length)]
            kind, held = kind.element, module.bound_type(id).id
        first = len(self.variables) + 1  # Region 0 is that of the null pointer.
        self.constants[id] = np.array([first << REGION_BITS], np.int64)
        is_coherent = _is_coherent(module, id, held)
        for index, name in enumerate(names):
            place = decorations.get("DescriptorSet", 0), decorations.get("Binding", -1), index
            self.variables[first + index] = Variable(
                name, storage, kind, place, is_coherent, initializer is not None
            )

    def _start_of(self, id: int) -> int:
        """Translate a function, after those that it calls."""
        if id not in self._starts:
            self._starts[id] = None
            function = self._module.functions[id]
            for callee in sorted(function.callees):
                self._start_of(callee)
            self._starts[id] = len(self.blocks)
            self._add_function(function)
        if (start := self._starts[id]) is None:
            raise damaged("a function calls itself")
        return start

    def _add_function(self, function: Function) -> None:
        start = len(self.blocks)
        if self._is_in_doubt:
            damage.check_operands(self._context, function)
        self._context.guesses |= atomics.guesses(function.instructions)
        code = self._located(function)
        successors = {
            label: labels_after(last, self._selector_words(last))
            for label, last in ((label, block[-1][0]) for label, block in code.items())
        }
        roots: dict[int, int] = {}  # the register of the local variable behind each pointer
        firsts, lasts = {}, {}
        for label in structured_order(function.blocks, successors):
            firsts[label] = len(self.blocks)
            self._add_pieces(code[label], roots)
            lasts[label] = self.blocks[-1]
        for label, block in lasts.items():
            for target in successors[label]:
                phis = [each for each in function.blocks[target] if each.op == "OpPhi"]
                sources = (phi.operands[2 * phi.operands[1::2].index(label)] for phi in phis)
                block.edges.append(Edge(firsts[target], tuple(p.id for p in phis), tuple(sources)))
        spread_liveness(self.blocks, start)
        given = {parameter.id for parameter in function.parameters}
        if early := [id for id in self.blocks[start].live - given if id not in self.constants]:
            raise damaged(f"it uses %{abs(min(early))} before it defines it")

    def _selector_words(self, last: Instruction) -> int:
        if last.op != "OpSwitch":
            return 1
        return -(-self._context.kinds.of(self._context.types[last.operands[0]]).size // 4)

    def _located(self, function: Function) -> dict[int, list[tuple[Instruction, Site, bool]]]:
        """The instructions that do something, by label.

        Each has its site, and whether the line in that is its own or only the nearest before it.
        """
        module = self._module
        name = module.names[function.definition.id].partition("(")[0]
        name = f"{self._name}, function {name or f'%{function.definition.id}'}"
        found: dict[int, list[tuple[Instruction, Site, bool]]] = {}
        line: Line | None = None
        has_line = False
        block: list[tuple[Instruction, Site, bool]] = []
        for position, each in enumerate(function.instructions, 1):
            if each.op == "OpLabel":
                block = found[each.id] = []
                has_line = False
            elif new := self._context.sources.line_set_by(each):
                line, has_line = new, True
            elif each.op not in _WITHOUT_EFFECT and (op := self._name_of(each)):
                block.append((each, Site(line, name, op, position), has_line))
        return found

    def _name_of(self, each: Instruction) -> str | None:
        """Its name among the translators, or None if it only describes the code."""
        if each.op not in EXTENDED:
            return each.op
        instruction_set = self._module.imports[each.operands[0]]
        if instruction_set == "NonSemantic.DebugPrintf":
            return "DebugPrintf"
        if instruction_set.startswith("NonSemantic."):
            return None
        return self._module.glsl_name(each) or f"{each.operands[1]} of {instruction_set}"

    def _add_pieces(
        self, code: Sequence[tuple[Instruction, Site, bool]], roots: dict[int, int]
    ) -> None:
        context = self._context
        block = self._add_block(code[0][1])
        for each, site, has_line in code:
            context.site = block.site = site
            if site.line and has_line and each.op != "OpUnreachable":
                block.lines.add(site.line)
            if each.op == "OpControlBarrier":
                if context.number(each.operands[0]) == atomics.WORKGROUP_SCOPE:
                    block = self._end_piece(block, each)
                else:
                    block.subgroup_sites.append(site)
            used = self._note_registers(block, each, roots)
            reads_size = any("Subgroup" in self.built_ins.get(-id, "") for id in used)
            if reads_size or each.op in subgroups.TRANSLATORS:
                block.subgroup_sites.append(site)
            if each.op == "OpFunctionCall":
                callee, *arguments = each.operands
                parameters = tuple(p.id for p in self._module.functions[callee].parameters)
                block.call = Edge(self._start_of(callee), parameters, tuple(arguments))
                block.operand, block.lent = each.id, {id for id in used if id < 0}
                block = self._end_piece(block, each)
            elif each.op in _EXITS:
                block.exit = each.op
                block.operand = each.operands[0] if each.operands else 0
                block.cases = list(self._cases(each))
            elif site.op in _TRANSLATORS:
                if each.op in EXTENDED:
                    each = replace(each, op=site.op, operands=each.operands[2:])
                step = _TRANSLATORS[site.op](context, each)
                if self._is_in_doubt:
                    step = damage.checking_result(context, each, step)
                block.steps.append(step)
            else:
                raise Unsupported(f"the instruction {site.op}")
        if not block.exit:
            raise damaged("a block has no end")

    def _add_block(self, site: Site) -> Block:
        self.blocks.append(Block(site))
        return self.blocks[-1]

    def _end_piece(self, block: Block, each: Instruction) -> Block:
        block.exit = each.op
        block.edges.append(Edge(len(self.blocks)))
        return self._add_block(block.site)

    def _cases(self, each: Instruction) -> Iterator[int]:
        if each.op == "OpSwitch":
            words = self._selector_words(each)
            dtype = self._context.kinds.of(self._context.types[each.operands[0]]).dtype
            for at in range(2, len(each.operands), words + 1):
                yield int(np.array(each.operands[at : at + words], np.uint32).view(dtype)[0])

    def _note_registers(self, block: Block, each: Instruction, roots: dict[int, int]) -> set[int]:
        """Add what an instruction reads and sets to its block, and return the former."""
        ids, defined = each.references(), each.id
        if each.op.startswith("OpImage"):
            ids += each.operands[len(ids) + 1 :]  # The optional ones follow a mask.
        if each.op == "OpVariable":
            defined = roots[each.id] = -each.id
            self.own_bytes += self._context.pointee(each.id).size
        elif each.op in (*pointers.CHAINS, "OpCopyObject") and ids[0] in roots:
            roots[each.id] = roots[ids[0]]
        elif each.op == "OpStore" and roots.get(ids[0]) == -ids[0]:
            defined = -ids.pop(0)
        elif each.op == "OpFunctionCall":
            ids.pop(0)
        used = {id for id in ids if self._context.types.get(id)}
        used.update([roots[id] for id in used if id in roots])
        block.live |= {id for id in used if id not in self.constants} - block.defined
        block.defined.add(defined)
        return used


def _is_coherent(module: Module, id: int, held: int) -> bool:
    """Under Vulkan's memory model, each access says that for itself."""
    declared = module.definitions[held]
    count = len(declared.operands) if declared.op == "OpTypeStruct" else 0
    marks = [module.decorations[id], *(module.decorations[held, at] for at in range(count))]
    is_marked = any("Coherent" in each or "Volatile" in each for each in marks)
    return is_marked or "VulkanMemoryModel" in module.capabilities


def _check_declarations(module: Module, main: int) -> None:
    for capability in module.capabilities:
        is_unknown = needs.beyond_vknorm(needs.of_capability(capability))
        if (is_unknown and capability not in _CAPABILITIES) or str(capability).startswith(_LACKING):
            raise Unsupported(f"the capability {capability}")
    for each in (*module.declared("OpExecutionMode"), *module.declared("OpExecutionModeId")):
        if each.operands[0] == main and each.operands[1] not in _MODES:
            raise Unsupported(f"the execution mode {each.operands[1]}")


def translated(shader: Shader, constants: Sequence[tuple[int, int]] = ()) -> Program:
    """`constants` has the bits of some, by SpecId."""
    shader = shader.without_addresses
    if shader.with_lines:
        shader = replace(shader, code=shader.with_lines(), usage=None)
    return _translated(shader, shader.name, tuple(constants))


@functools.lru_cache(32)
def _translated(shader: Shader, name: str, constants: tuple[tuple[int, int], ...]) -> Program:
    """The name is in messages, but no part of what makes two shaders equal."""
    try:
        with np.errstate(all="ignore"), damage.blaming(shader):
            return Program(frozen(parse(shader.code), dict(constants)), shader)
    except Unsupported as what:
        raise UnsupportedError(f"{name} cannot be simulated: it uses {what}") from None
