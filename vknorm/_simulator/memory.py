"""Buffers, blocks, images and shared variables, behind addresses.

An address is a 64-bit integer: the number of a region, shifted by `REGION_BITS`, plus an offset in
bytes. So it can be selected, stored and undefined like any number, and may differ between lanes.
"""

import functools
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from vknorm._shaders.images import Texels
from vknorm._simulator.findings import Cause, Finding, Site
from vknorm._simulator.kinds import Kind
from vknorm._simulator.ordering import NUMBER, Ordering
from vknorm._simulator.races import ATOMIC_READ, ATOMIC_WRITE, WRITE, Access, Mode, Race, Shadow
from vknorm._simulator.values import (
    UNSET,
    UNSIGNED,
    Array,
    Doubtful,
    Value,
    at_lane,
    causes_of,
    chosen,
    data_of,
    doubted,
    scalars_of,
    signed,
)

REGION_BITS = 48
_HALF_REGION = 1 << (REGION_BITS - 1)

# From the first cell of each lane, in order, the value there and the lanes' operands, this gives
# the value after each lane's turn.
Update = Callable[..., Array]


class Memory:
    """Bytes, as cells of the smallest scalar that the shader has in them."""

    def __init__(self, data: Array, grain: int) -> None:
        self.grain = grain
        self.cells = data[: len(data) // grain * grain].view(UNSIGNED[grain])
        self.shadow: Shadow | None = None  # None if nothing writes it
        self.causes: Array | None = None  # of undefined cells, which only shared memory may hold


@dataclass(frozen=True)
class Region:
    """What one variable sees of a memory."""

    name: str
    kind: Kind
    memory: Memory
    start: int
    size: int
    is_shared: bool = False  # then each workgroup has `size` bytes of its own
    texels: Texels | None = None
    is_addressed: bool = False  # then the code may compute any offset into it

    def element(self, cell: int) -> str:
        offset = int(cell) * self.memory.grain - self.start
        return self.name_at(offset % self.size if self.is_shared else offset)

    def name_at(self, offset: int) -> str:
        return f"`{(self.name + self.kind.path(offset)).lstrip('.')}`"

    def extent(self) -> str:
        _, start, last = self.kind.members[-1] if self.kind.members else ("", 0, self.kind)
        if last.element and not last.length:
            return f"{max(self.size - start, 0) // last.stride} elements"
        return f"{self.size} bytes"


def shared_region(name: str, kind: Kind, workgroups: int, is_zeroed: bool) -> Region:
    memory = Memory(np.zeros(kind.size * workgroups, np.uint8), kind.grain)
    memory.shadow = Shadow(len(memory.cells), is_shared=True, is_coherent=True)
    memory.causes = np.full(len(memory.cells), 0 if is_zeroed else UNSET, np.uint32)
    return Region(name, kind, memory, 0, kind.size, is_shared=True)


class _Part(NamedTuple):
    """The lanes of an access that fall in one region."""

    region: Region
    lanes: Array
    cells: Array  # a row for each cell of the value, and a column for each lane, or one for all


class AddressSpace:
    """`polled` sums up all atomic and coherent reads, so that a loop that waits can be told."""

    def __init__(
        self, regions: Mapping[int, Region], ordering: Ordering, causes: Sequence[Cause]
    ) -> None:
        self.regions = regions
        self.ordering = ordering
        self.polled = 0
        self._invocations = ordering.invocations
        self._causes = causes

    def defined(self, scalar: Value, lanes: Array, site: Site, use: str, verb: str = "") -> Array:
        """The data of a scalar that these lanes put to a `use` for which it must be defined."""
        if type(scalar) is not Doubtful:
            return data_of(scalar)
        is_undefined = self.pick(scalar.causes, lanes) != 0
        if not is_undefined.any():
            return scalar.data
        lane = lanes[is_undefined.argmax()]
        cause, who = self._causes[at_lane(scalar.causes, lane)], self._invocations.name(lane)
        if cause.is_stray:
            element = cause.text.replace("{}", str(at_lane(signed(scalar.data), lane)))
            raise Finding("bounds", f"out of bounds: {who} {verb or 'uses'} {element}", site)
        text = f"an undefined value, from {cause.text}, reaches {use} in {who}"
        if cause.site is None or str(cause.site) == str(site):
            raise Finding("undefined", text, site)
        raise Finding("undefined", f"{text}, at {site}", cause.site, site)

    def pick(self, x: Array, lanes: Array) -> Array:
        """The elements of these lanes, or the one that they all have."""
        return x if len(x) in (1, len(lanes)) else x[lanes]

    def region_of(self, address: int) -> tuple[Region | None, int]:
        """With the offset in it."""
        number = (address + _HALF_REGION) >> REGION_BITS
        return self.regions.get(number), address - (number << REGION_BITS)

    def load(self, kind: Kind, pointer: Value, lanes: Array, site: Site, mode: Mode) -> Value:
        result = None
        for part in self._parts(kind, pointer, lanes, site, mode):
            memory = part.region.memory
            rows = memory.cells[part.cells]
            if shadow := memory.shadow:
                self._record(part, self._access(part, site, mode), site)
                if mode == ATOMIC_READ:
                    self.ordering.acquire(part.lanes, shadow.last(ATOMIC_WRITE, part.cells[0]))
                if mode == ATOMIC_READ or (shadow.is_coherent and not part.region.is_shared):
                    self._poll(part.cells, rows)
            causes = None if memory.causes is None else memory.causes[part.cells]
            result = self._joined(result, part, self._value(kind, part, rows, causes))
        return result

    def store(
        self, kind: Kind, pointer: Value, value: Value, lanes: Array, site: Site, mode: Mode
    ) -> None:
        for part in self._parts(kind, pointer, lanes, site, mode):
            memory = part.region.memory
            access = self._access(part, site, mode)
            rows, causes = self._rows(part, value, site)
            new = rows.ravel()
            is_same = memory.cells[access.cells] == new
            self._record(part, access, site, is_same if mode == WRITE else None)
            memory.cells[access.cells] = new
            self.ordering.history.changes += not is_same.all()
            if memory.causes is not None:
                memory.causes[access.cells] = causes.ravel()
            if mode == ATOMIC_WRITE:
                self.ordering.release(part.lanes, access.stamps[: len(part.lanes)])
            elif (is_lost := memory.cells[access.cells] != new).any():
                assert memory.shadow
                at = int(is_lost.argmax())
                winner = int(memory.shadow.last(WRITE, access.cells)[at])
                self._raise_race(part, access, site, Race(at, winner, WRITE))

    def update(
        self, kind: Kind, pointer: Value, operands: Value, how: Update, lanes: Array, site: Site
    ) -> Value:
        """An atomic that reads and writes. The lanes take their turns in order."""
        result = None
        for part in self._parts(kind, pointer, lanes, site, ATOMIC_WRITE):
            memory, count = part.region.memory, len(part.lanes)
            assert memory.shadow
            access = self._access(part, site, ATOMIC_WRITE)
            cells = access.cells.reshape(-1, count)
            order = np.argsort(cells[0], kind="stable")
            back = np.empty_like(order)
            back[order] = np.arange(count)
            cells, stamps = cells[:, order], access.stamps[order]
            is_first = np.append(True, cells[0, 1:] != cells[0, :-1])

            rows, causes = self._rows(part, operands, site)
            given = [
                _joined_cells(each, kind.dtype)[order] for each in np.split(rows, len(operands))
            ]
            old = _joined_cells(memory.cells[cells], kind.dtype)
            after = how(cells[0], old, *given)
            before = np.where(is_first, old, np.roll(after, 1))
            seen = np.where(
                is_first, memory.shadow.last(ATOMIC_WRITE, cells[0]), np.roll(stamps, 1)
            )

            self._record(part, access, site)
            memory.cells[cells] = _split_cells(after, memory.grain)
            self.ordering.history.changes += after.tobytes() != old.tobytes()
            self.ordering.acquire(part.lanes, seen[back])
            self.ordering.release(part.lanes, access.stamps[:count])
            self._poll(cells, before)
            found = None
            if memory.causes is not None:
                found = memory.causes[cells][:, back]
                if how is exchanged:
                    memory.causes[cells] = 0
                if causes.any():
                    np.maximum.at(memory.causes, cells[0], causes.max(0)[order])
            value = self._value(kind, part, _split_cells(before[back], memory.grain), found)
            result = self._joined(result, part, value)
        return result

    def _parts(
        self, kind: Kind, pointer: Value, lanes: Array, site: Site, mode: Mode
    ) -> list[_Part]:
        if type(pointer) is Doubtful:
            pointer = self.defined(pointer, lanes, site, "an address", mode.verb())
        addresses = self.pick(pointer, lanes)
        low = high = int(addresses[0])
        if len(addresses) > 1:
            low, high = int(addresses.min()), int(addresses.max())
        region, offset = self.region_of(low)
        if region is None:
            who = self._invocations.name(lanes[addresses.argmin()])
            text = f"out of bounds: {who} {mode.verb()} through a pointer to nothing"
            raise Finding("bounds", text, site)
        base = low - offset
        if high - base >= _HALF_REGION:
            is_here = addresses - base < _HALF_REGION
            halves = lanes[is_here], lanes[~is_here]
            return [
                part for half in halves for part in self._parts(kind, pointer, half, site, mode)
            ]
        if offset < 0 or high - base + kind.size > region.size:
            self._raise_stray(region, kind, addresses - base, lanes, site, mode)
        if region.is_addressed and (excess := addresses % kind.grain).any():
            at = int((excess != 0).argmax())
            text = (
                f"a misaligned address: {self._invocations.name(lanes[at])} {mode.verb()} "
                f"{kind.grain} bytes at byte {int(addresses[at]) - base} of `{region.name}`"
            )
            raise Finding("bounds", text, site)
        if mode.writes and region.memory.shadow is None:
            who = self._invocations.name(lanes[0])
            element = region.name_at(int(addresses[0]) - base)
            raise Finding("bounds", f"{who} writes {element}, which is read-only", site)
        offsets = addresses + (region.start - base)
        if region.is_shared and len(self._invocations.workgroups) > 1:
            offsets = offsets + self._invocations.workgroup[lanes] * region.size
        grain = region.memory.grain
        return [_Part(region, lanes, _cells_of(kind, grain) + (offsets >> grain.bit_length() - 1))]

    def _raise_stray(
        self, region: Region, kind: Kind, offsets: Array, lanes: Array, site: Site, mode: Mode
    ) -> NoReturn:
        at = int(((offsets < 0) | (offsets + kind.size > region.size)).argmax())
        start = int(offsets[at])
        outside = (
            start + o for o, dtype in kind.scalars if start + o + dtype.itemsize > region.size
        )
        side = "before the start" if start < 0 else "past the end"
        what = f"{region.name_at(next(outside, start))}, {side} of its {region.extent()}"
        who = self._invocations.name(lanes[at])
        raise Finding("bounds", f"out of bounds: {who} {mode.verb()} {what}", site)

    def _access(self, part: _Part, site: Site, mode: Mode) -> Access:
        cells, lanes = part.cells, part.lanes
        if cells.shape[1] != len(lanes):
            cells = cells.repeat(len(lanes), 1)
        if len(cells) > 1:
            lanes = np.concatenate([lanes] * len(cells))
        return Access(mode, cells.ravel(), lanes, self.ordering.stamps(site, lanes))

    def _record(
        self, part: _Part, access: Access, site: Site, is_same: Array | None = None
    ) -> None:
        shadow = part.region.memory.shadow
        assert shadow
        if race := shadow.race(access, self.ordering, is_same):
            self._raise_race(part, access, site, race)
        shadow.add(access, self.ordering, is_same)

    def _raise_race(self, part: _Part, access: Access, site: Site, race: Race) -> NoReturn:
        region, geometry = part.region, self._invocations.geometry
        assert region.memory.shadow
        numbers = int(access.stamps[race.position]) & NUMBER, race.stamp & NUMBER
        one, other = (geometry.name(number, not region.is_shared) for number in numbers)
        there = self.ordering.history.site_of(race.stamp)
        lane = access.lanes[race.position]
        text = (
            f"a race on {'the shared ' * region.is_shared}"
            f"{region.element(access.cells[race.position])}: {one} {access.mode.verb()} it, "
            f"and {other} {race.mode.verb(is_past=True)} it at {there.seen_from(site)}, "
            f"{self.ordering.missing(race.stamp, lane, region.memory.shadow.is_coherent)}"
        )
        if region.is_shared and geometry.workgroups[numbers[0] // geometry.stride]:
            text += f", in {geometry.workgroup_name(numbers[0])}"
        raise Finding("race", text, site, there)

    def _poll(self, cells: Array, values: Array) -> None:
        self.polled += 1 + zlib.crc32(cells.tobytes() + values.tobytes())

    def _rows(self, part: _Part, value: Value, site: Site) -> tuple[Array, Array]:
        """The cells that each lane brings, and their causes."""
        region, lanes, cells = part
        scalars = list(scalars_of(value))
        grain = region.memory.grain
        count = sum(data_of(scalar).itemsize for scalar in scalars) // grain
        rows = np.empty((count, len(lanes)), UNSIGNED[grain])
        causes = np.zeros(rows.shape, np.uint32)
        row = 0
        for scalar in scalars:
            pieces = _split_cells(self.pick(data_of(scalar), lanes), grain)
            rows[row : row + len(pieces)] = pieces
            if type(scalar) is Doubtful:
                causes[row : row + len(pieces)] = self.pick(causes_of(scalar), lanes)
                if not region.is_shared and causes[row].any():
                    cell = at_lane(cells[row % len(cells)], int((causes[row] != 0).argmax()))
                    self.defined(scalar, lanes, site, region.element(cell))
            row += len(pieces)
        return rows, causes

    def _value(self, kind: Kind, part: _Part, rows: Array, causes: Array | None) -> Value:
        """The inverse of `_rows`."""
        rows = self._widened(rows, part.lanes)
        causes = self._widened(causes, part.lanes) if causes is not None and causes.any() else None
        scalars = []
        row = 0
        for _, dtype in kind.scalars:
            end = row + dtype.itemsize // rows.itemsize
            scalar = _joined_cells(rows[row:end], dtype)
            scalars.append(scalar if causes is None else doubted(scalar, causes[row:end].max(0)))
            row = end
        return kind.assembled(iter(scalars))

    def _widened(self, rows: Array, lanes: Array) -> Array:
        if rows.shape[1] in (1, self._invocations.width):
            return rows
        wide = np.zeros((len(rows), self._invocations.width), rows.dtype)
        wide[:, lanes] = rows
        return wide

    def _joined(self, others: Value, part: _Part, value: Value) -> Value:
        if others is None:
            return value
        return chosen(np.isin(self._invocations.lanes, part.lanes), value, others)


def exchanged(cells: Array, old: Array, new: Array) -> Array:
    """The one `Update` that leaves nothing of the old value, not even that it was undefined."""
    return new


@functools.lru_cache(1024)
def _cells_of(kind: Kind, grain: int) -> Array:
    """Those of a value at offset 0, as a column."""
    starts = [range(at, at + dtype.itemsize, grain) for at, dtype in kind.scalars]
    return np.array([[byte // grain] for each in starts for byte in each])


def _split_cells(x: Array, grain: int) -> Array:
    return np.ascontiguousarray(x).view(UNSIGNED[grain]).reshape(len(x), -1).T


def _joined_cells(rows: Array, dtype: np.dtype[Any]) -> Value:
    if len(rows) == 1:
        return rows[0].view(dtype)
    return np.ascontiguousarray(rows.T).view(dtype).ravel()
