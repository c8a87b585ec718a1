"""Tiles of columns, and the schedules that give the right result for them, however slowly."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vknorm._core.view import ITEMSIZE
from vknorm._planning.builder import DoesNotFit, ceil_div
from vknorm._planning.grouping import Work
from vknorm._planning.merge import MOST_MEMBER_PARTS
from vknorm._planning.plan import ALIGNMENT
from vknorm._planning.target import Target

# Sweeps that one invocation may take in turn: it bounds rounding and loop counts.
_MOST_SWEEPS = 1024
# With fewer rows than this in a binding, a rearranged copy takes fewer dispatches.
_FEWEST_BOUND_ROWS = 16


@dataclass(frozen=True)
class Tiling:
    """shaders/columns/traversal.glsl explains these."""

    serial: bool
    workgroup: int
    pack: int
    cell: int
    tile: int
    sweep: int
    fold: int = 1  # rows come in multiples of this, where packs run across their ends


@dataclass(frozen=True)
class Schedule:
    tiles: Tiling
    packs: int  # rows that an invocation loads at once
    apply_rows: int  # of a slab
    reduce_rows: int = 0  # 0 if one dispatch reads each tile twice
    merge_pass: bool = False  # whether a pass of its own merges the partials


def tilings(target: Target, work: Work, serial: bool) -> list[Tiling]:
    grouping, widest = work.grouping, math.gcd(work.widest_pack, target.rules.column_pack)
    width, group, pack = grouping.width, grouping.group_width, math.gcd(widest, grouping.width)
    if serial:
        return [Tiling(True, target.workgroup(), pack, 1, pack, 1)]

    # Shared memory holds a partial for each run of a pack, the teams' sums and the cells' results.
    workgroup = target.workgroup(ITEMSIZE["stat"] * (widest // math.gcd(group, widest) + 2))
    across_rows = math.gcd(widest, width * grouping.height)
    fold = across_rows // math.gcd(across_rows, width)
    foldable = fold > 1 and not grouping.channels_are_rows
    if foldable and fold * width <= workgroup * across_rows and grouping.groups <= workgroup:
        sweep = workgroup * across_rows // width // fold * fold
        return [Tiling(False, workgroup, across_rows, group, width, sweep, fold)]

    room, run = min(workgroup * pack, target.unit_elements), math.gcd(group, pack)
    divisors = (n for n in range(min(group, room) // run * run, 0, -run) if group % n == 0)
    cell = next(n for n in divisors if math.lcm(n, pack) <= room)
    step = math.lcm(cell, pack)
    widths = range(step, min(room, workgroup * cell, width) + 1, step)
    return [Tiling(False, workgroup, pack, cell, tile, workgroup * pack // tile) for tile in widths]


def fitted(target: Target, work: Work, tiles: Tiling) -> tuple[Tiling, int]:
    """Return the tiling within a binding, and the most rows that its slabs may have."""
    height = work.grouping.height
    bound_rows = (target.span_bytes - 2 * ALIGNMENT) // (4 * work.grouping.width)
    bound_rows -= bound_rows % tiles.fold
    if bound_rows < min(height, _FEWEST_BOUND_ROWS):
        raise DoesNotFit
    tiles = replace(tiles, sweep=min(tiles.sweep, bound_rows, height))
    return tiles, min(bound_rows, tiles.sweep * _MOST_SWEEPS, height)


def may_reread(work: Work, tiles: Tiling, most_rows: int) -> bool:
    """Whether a tile holds whole groups."""
    whole = tiles.cell == work.grouping.group_width and work.grouping.height == most_rows
    return whole and not work.moments


def parts_of(work: Work, tiles: Tiling, reduce_rows: int) -> int:
    """How many partials a group has."""
    return ceil_div(work.grouping.height, reduce_rows) * work.grouping.group_width // tiles.cell


def candidates(target: Target, work: Work) -> Iterator[Schedule]:
    """A slab may have any number of whole sweeps; these go up by factors of two."""
    for each in tilings(target, work, target.serial):
        tiles, most = fitted(target, work, each)
        slabs = sorted({min(tiles.sweep << n, most) for n in range(_MOST_SWEEPS.bit_length())})
        for packs in (1,) if target.serial else (4, 8):
            if may_reread(work, tiles, most):
                yield Schedule(tiles, packs, most)
            for rows in slabs:
                few = parts_of(work, tiles, rows) <= MOST_MEMBER_PARTS
                merges = (True, False) if few and not (work.moments or tiles.serial) else (True,)
                yield from (Schedule(tiles, packs, n, rows, m) for n in slabs for m in merges)
