"""Cuts channels-last samples into tiles of columns. See shaders/columns.glsl."""

import math
from dataclasses import dataclass

from vknorm._planning.builder import round_up
from vknorm._planning.grouping import Work
from vknorm._planning.target import Target
from vknorm._view import ITEMSIZE

# A partial must stand for this many bytes, to keep scratch memory under 2% of the tensor.
BYTES_PER_PARTIAL = 64 * ITEMSIZE["stat"]

# Each column has its own statistics and coefficients in registers; eight cost more than they save.
_WIDEST_PACK = 4
# Wide groups that only cut into cells narrower than this are left to the row passes.
_NARROWEST_CELL = 32
# Up to this height, single columns need no cooperation even on a GPU.
_SERIAL_HEIGHT = 32
# From this width, a software driver does better to take each row of a group in one run.
_SERIAL_ROW = 256
# Bytes of a row in one tile. Narrow tiles leave each workgroup fewer partials to merge.
_TILE_BYTES, _SMALL_TILE_BYTES, _NARROWEST_TILE_BYTES = 256, 160, 64
_SECTOR_BYTES = 32


@dataclass(frozen=True)
class Tiling:
    serial: bool
    workgroup: int
    pack: int
    cell: int
    tile: int
    sweep: int
    fold: int = 1  # rows come in multiples of this, where packs run across their ends


def choose_tiling(target: Target, work: Work) -> Tiling | None:
    """Return None if the row passes suit these groups better."""
    grouping = work.grouping
    width, group = grouping.width, grouping.group_width
    widest = min(work.widest_pack, _WIDEST_PACK)
    pack = math.gcd(widest, width)
    low = group == 1 and grouping.height <= _SERIAL_HEIGHT and target.tuning.serial is None
    if target.serial or low:
        return None if group >= _SERIAL_ROW else Tiling(True, target.workgroup(), pack, 1, pack, 1)

    # Shared memory holds a partial for each run of a pack, the teams' sums and the cells' results.
    workgroup = target.workgroup(ITEMSIZE["stat"] * (widest // math.gcd(group, widest) + 2))
    across_rows = math.gcd(widest, width * grouping.height)
    fold = across_rows // math.gcd(across_rows, width)
    foldable = fold > 1 and not grouping.channels_are_rows
    if foldable and fold * width <= workgroup * across_rows and grouping.groups <= workgroup:
        sweep = workgroup * across_rows // width // fold * fold
        return Tiling(False, workgroup, across_rows, group, width, sweep, fold)

    room, run = min(workgroup * pack, target.unit_elements), math.gcd(group, pack)
    divisors = (n for n in range(min(group, room) // run * run, 0, -run) if group % n == 0)
    cell = next(n for n in divisors if math.lcm(n, pack) <= room)
    if cell < min(group, _NARROWEST_CELL):
        return None
    step = math.lcm(cell, pack)
    widths = range(step, min(room, workgroup * cell, width) + 1, step)
    tile = _best_width(target, work, widths, workgroup * pack, cell)
    return Tiling(False, workgroup, pack, cell, tile, workgroup * pack // tile)


def _best_width(target: Target, work: Work, widths: range, sweep_elements: int, cell: int) -> int:
    grouping, itemsize = work.grouping, work.tensors["x"].itemsize
    wanted = (_TILE_BYTES if target.is_large(work.nbytes) else _SMALL_TILE_BYTES) // itemsize
    # Low samples need wide tiles to occupy a workgroup, and few slabs need narrow ones.
    wanted = max(wanted, 8 * sweep_elements // grouping.height)
    slabs = grouping.batch * max(grouping.height * cell * itemsize // BYTES_PER_PARTIAL, 1)
    while (
        wanted * itemsize >= 2 * _NARROWEST_TILE_BYTES
        and slabs * grouping.width < 4 * target.cores * wanted
    ):
        wanted //= 2

    def merit(tile: int) -> float:
        """The share of invocations that work, less a little for each other drawback."""
        in_last_tile = grouping.width / round_up(grouping.width, tile)
        in_sweep = sweep_elements // tile * tile / sweep_elements
        splits_sectors = tile * itemsize % _SECTOR_BYTES > 0 and tile < grouping.width
        return in_last_tile * in_sweep - 0.1 * (abs(math.log2(tile / wanted)) + splits_sectors)

    return max(widths, key=merit)
