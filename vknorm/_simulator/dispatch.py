"""Simulating one dispatch."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vknorm._core.errors import UnsupportedError
from vknorm._shaders.addresses import PUSH
from vknorm._shaders.bindings import Binding
from vknorm._shaders.encoding import filled
from vknorm._shaders.images import Texels
from vknorm._shaders.shader import Shader
from vknorm._shaders.spirv import PHYSICAL
from vknorm._simulator import damage, images
from vknorm._simulator.context import Registers, Strand
from vknorm._simulator.findings import Finding, Site, never_wrote
from vknorm._simulator.invocations import BUILT_INS, Geometry, Invocations
from vknorm._simulator.kinds import Kind
from vknorm._simulator.memory import REGION_BITS, AddressSpace, Memory, Region, shared_region
from vknorm._simulator.ordering import NUMBER, History, Ordering
from vknorm._simulator.program import Program, Variable, translated
from vknorm._simulator.races import ATOMIC_WRITE, WRITE, Shadow
from vknorm._simulator.scheduler import OutOfWork, Progress, Scheduler, Wait, endless
from vknorm._simulator.values import Array

SUBGROUP_SIZES = (4, 8, 16, 32, 64, 128)
# Workgroups run together in batches, whose arrays are to stay in the processor's cache.
_BATCH_LANES = 16384
_BATCH_BYTES = 32 << 20
_BYTES_PER_SHARED_CELL = 40
# Like a GPU, the simulator holds only so many workgroups that wait for others.
_MOST_WAITING_BATCHES = 16


@dataclass(frozen=True)
class Call:
    shader: Shader
    grid: tuple[int, int, int]
    buffers: Mapping[int, Array]  # by slot, contiguous and of any dtype
    ranges: Sequence[tuple[int, int, int]]  # for each binding: a slot, a first byte and a size
    push: bytes = b""
    constants: Mapping[int, int] = field(default_factory=dict)  # the bits of some, by SpecId
    images: Mapping[int, Texels] = field(default_factory=dict)  # by position among the ranges

    @property
    def program(self) -> Program:
        return translated(self.shader, sorted(self.constants.items()))


class Simulation:
    """One run of a call, whose buffers it leaves as they are.

    `buffers` has new arrays for the slots that the shader may write. The run `is_complete` if every
    workgroup came to its end.
    """

    def __init__(
        self, call: Call, subgroup_size: int, workgroups: Sequence[int] | None, most_work: float
    ) -> None:
        self.call = call
        self.program = program = call.program
        self.progress = Progress(most_work)
        self.printed: list[str] = []
        self.buffers: dict[int, Array] = {}
        self._history = History()

        count, size = math.prod(call.grid), program.interface.workgroup_size
        stride = math.prod(size)
        if program.uses_subgroups:
            stride += -stride % subgroup_size
        chosen = range(count) if workgroups is None else np.unique(np.array(workgroups, np.int64))
        if len(chosen) * stride > NUMBER:
            raise UnsupportedError(f"the simulator runs up to {NUMBER:,} invocations at once")
        self.is_complete = len(chosen) == count
        self._geometry = Geometry(call.grid, size, subgroup_size, stride, chosen)
        self._regions: dict[int, Region] = {}
        self._regions_by_slot: dict[int, list[Region]] = {}
        self._bind()

    def _bind(self) -> None:
        call, variables = self._with_addresses()
        bindings = enumerate(call.shader.interface.bindings)
        positions = {(each.set, each.binding, each.element): at for at, each in bindings}
        users: dict[int, dict[int, int]] = {}  # by slot, the position of each region's binding
        for number, variable in variables.items():
            at = (
                variable.place[2] if variable.storage == PHYSICAL else positions.get(variable.place)
            )
            if variable.storage == "PushConstant":
                memory = Memory(np.frombuffer(call.push, np.uint8), variable.kind.grain)
                region = Region(variable.name, variable.kind, memory, 0, len(call.push))
                self._regions[number] = region
            elif at is not None and self._binding(at).used and self._binding(at).kind != "sampler":
                users.setdefault(call.ranges[at][0], {})[number] = at
        for slot, ats in users.items():
            kinds = {
                number: images.kind_of(call.images[at])
                if at in call.images
                else variables[number].kind
                for number, at in ats.items()
            }
            starts = (call.ranges[at][1] for at in ats.values())
            grain = math.gcd(*(kind.grain for kind in kinds.values()), *starts)
            if any(variables[number].storage == PHYSICAL for number in ats):
                grain = math.gcd(grain, self.program.address_grain)
            array = call.buffers[slot]
            if any(self._binding(at).written for at in ats.values()):
                array = self.buffers[slot] = array.copy()
            memory = Memory(array.reshape(-1).view(np.uint8), grain)
            if slot in self.buffers:
                is_coherent = any(variables[number].is_coherent for number in ats)
                memory.shadow = Shadow(len(memory.cells), is_shared=False, is_coherent=is_coherent)
            for number, at in ats.items():
                _, start, size = call.ranges[at]
                if not 0 <= start <= start + size <= array.nbytes:
                    raise ValueError(f"the range {call.ranges[at]} is not within its buffer")
                name, storage = variables[number][:2]
                self._regions[number] = Region(
                    name, kinds[number], memory, start, size, texels=call.images.get(at),
                    is_addressed=storage == PHYSICAL,
                )  # fmt: skip
            self._regions_by_slot[slot] = [self._regions[number] for number in ats]

    def _with_addresses(self) -> tuple[Call, dict[int, Variable]]:
        """Add a variable for each array that goes by its address, and put that in its block."""
        call, program = self.call, self.program
        variables, buffers, push = dict(program.variables), dict(call.buffers), call.push
        first = len(call.ranges) - len(call.shader.addresses)
        for at, (holder, offset, name, _) in enumerate(call.shader.addresses, first):
            number = len(variables) + 1
            # Messages count in the array's own elements, whatever the code takes them for.
            size = call.buffers[call.ranges[at][0]].itemsize
            variables[number] = Variable(
                name, PHYSICAL, Kind(0, element=Kind(size), stride=size), (-1, -1, at),
                program.has_coherent_addresses, is_zeroed=False,
            )  # fmt: skip
            address = (number << REGION_BITS).to_bytes(8, "little")
            if holder == PUSH:
                push = push[:offset] + address + push[offset + 8 :]
            else:
                slot, start, _ = call.ranges[holder]
                buffers[slot] = buffers[slot].copy()
                buffers[slot].view(np.uint8)[start + offset :][:8] = list(address)
        return replace(call, buffers=buffers, push=push), variables

    def _binding(self, position: int) -> Binding:
        return self.call.shader.interface.bindings[position]

    def _batches(self) -> Iterator[Iterator[list[Wait]]]:
        program, geometry = self.program, self._geometry
        shared = {n: each for n, each in program.variables.items() if each.storage == "Workgroup"}
        cells = sum(each.kind.size // each.kind.grain for each in shared.values())
        footprint = cells * _BYTES_PER_SHARED_CELL + geometry.stride * program.own_bytes
        count = max(min(_BATCH_LANES // geometry.stride, _BATCH_BYTES // (footprint + 1)), 1)
        for start in range(0, len(geometry.workgroups), count):
            these = Invocations(geometry, start, start + count)
            regions = self._regions | {
                number: shared_region(each.name, each.kind, len(these.workgroups), each.is_zeroed)
                for number, each in shared.items()
            }
            space = AddressSpace(regions, Ordering(these, self._history), program.causes)
            built_ins = {id: BUILT_INS[name](these) for id, name in program.built_ins.items()}
            registers = Registers(program.constants | built_ins)
            lanes = these.lanes[these.exists]
            strand = Strand(registers, these.exists, lanes, these, space, self.printed)
            yield Scheduler(program, strand, self.progress).run()

    def run(self) -> None:
        """Each round starts one more batch, and then gives a turn to those that wait."""
        batches = self._batches()
        started: deque[Iterator[list[Wait]]] = deque()
        while True:
            new = next(batches, None) if len(started) < _MOST_WAITING_BATCHES else None
            if new:
                started.appendleft(new)
            elif not started:
                return
            changes, count = self._history.changes, len(started)
            waits: list[Wait] = []
            for _ in range(count):
                batch = started.popleft()
                if own_waits := next(batch, None):
                    started.append(batch)
                    waits += own_waits
            has_moved = new or len(started) < count or self._history.changes != changes
            if has_moved or not all(wait.is_stuck for wait in waits):
                self.progress.splits_subgroups = False
            elif not self.is_complete:
                return  # They may be waiting for a workgroup that is not in the sample.
            elif self.progress.splits_subgroups:
                raise endless(waits[0], "waits for a value that no running invocation writes")
            else:
                self.progress.splits_subgroups = True

    def writer(self, slot: int, byte: int) -> tuple[str, Site | None]:
        """The name of what lies at a byte of a written buffer, and where it was last written."""
        regions = self._regions_by_slot[slot]
        region = next((r for r in regions if 0 <= byte - r.start < r.size), regions[0])
        assert region.memory.shadow
        cell = np.array([byte // region.memory.grain])
        stamp = max(region.memory.shadow.last(mode, cell)[0] for mode in (WRITE, ATOMIC_WRITE))
        return region.element(cell[0]), self._history.site_of(stamp) if stamp else None

    def check_written(self) -> None:
        """All of a buffer that the shader only writes must have been written, but for padding."""
        bound = list(zip(self.call.shader.interface.bindings, self.call.ranges, strict=True))
        read_slots = {slot for binding, (slot, _, _) in bound if binding.read}
        for binding, (slot, start, size) in bound:
            if not binding.written or slot in read_slots:
                continue
            memory = self._regions_by_slot[slot][0].memory
            assert memory.shadow
            cells = slice(start // memory.grain, (start + size) // memory.grain)
            is_written = memory.shadow.last(WRITE, cells) != 0
            is_written |= memory.shadow.last(ATOMIC_WRITE, cells) != 0
            if is_written.all():
                continue
            is_missed = ~is_written
            if binding.blocks:
                valued = np.any([filled(block, size) for block in binding.blocks], axis=0)
                is_missed &= valued[:: memory.grain][: len(is_missed)]
            if is_missed.any():
                first, last = (start + int(at) * memory.grain for at in _ends(is_missed))
                text = never_wrote(self.writer(slot, first)[0], self.writer(slot, last)[0])
                _, site = self.writer(slot, start + int(is_written.argmax()) * memory.grain)
                site = site or self.program.blocks[self.program.start].site
                raise Finding("unwritten", text, site)


def _ends(marks: Array) -> tuple[int, int]:
    return int(marks.argmax()), len(marks) - 1 - int(marks[::-1].argmax())


def simulate(
    call: Call,
    subgroup_size: int = 32,
    *,
    partial: bool = False,
    workgroups: Sequence[int] | None = None,
    most_work: float = math.inf,
    printed: list[str] | None = None,
) -> Simulation:
    """Raise the first `Finding`, or `UnsupportedError` before anything runs.

    `workgroups` are positions in the grid, with x the quickest axis. The run stops once it has done
    `most_work`. Unless it is complete, neither unwritten output nor waits are judged. The lines of
    debugPrintfEXT are added to `printed`, so that the caller has them after a finding too.
    """
    simulation = Simulation(call, subgroup_size, workgroups, most_work)
    if printed is not None:
        simulation.printed = printed
    try:
        with np.errstate(all="ignore"), damage.blaming(call.shader):
            simulation.run()
    except OutOfWork:
        simulation.is_complete = False
    if simulation.is_complete and not partial and 0 not in call.grid:
        simulation.check_written()
    return simulation


def sample_within(call: Call, most_work: float, subgroup_size: int = 32) -> list[int] | None:
    """The first, the last and seeded other workgroups that take about that much work, or None if
    all of them do. It runs the first workgroup to find out.
    """
    count = math.prod(call.grid)
    if count <= 2:
        return None
    first = simulate(call, subgroup_size, workgroups=[0], most_work=most_work)
    each = first.progress.instructions * math.prod(first.program.interface.workgroup_size)
    if each * count <= most_work:
        return None
    others = np.random.default_rng(0).choice(count - 2, max(int(most_work // each) - 2, 0), False)
    return [0, *sorted(map(int, others + 1)), count - 1]
