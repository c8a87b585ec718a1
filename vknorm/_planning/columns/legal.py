"""Tiles of columns, and which schedules give the right result for them, however slowly.

docs/architecture.md has a drawing of a tile.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

from vknorm._core.view import ITEMSIZE
from vknorm._planning import exchange
from vknorm._planning.builder import DoesNotFit
from vknorm._planning.integers import ceil_div, power_above, power_below, round_up
from vknorm._planning.merge import MOST_MEMBER_PARTIALS
from vknorm._planning.plan import ALIGNMENT, MOST_ZEROS
from vknorm._planning.target import Target
from vknorm._planning.winners import Traits, flag_trait
from vknorm._planning.work import Work

# With fewer rows than this in a binding, a rearranged copy takes fewer dispatches.
_FEWEST_BOUND_ROWS = 16
# The exchange's shader is built for these counts of packs.
EXCHANGE_PACKS = (4, 6, 8, 10, 12, 16)


@dataclass(frozen=True)
class Tiling:
    """How the invocations of a workgroup lie over the columns."""

    serial: bool  # whether each invocation works alone, on a tile that is one pack wide
    workgroup: int
    pack_size: int
    cell_width: int  # neighbouring columns of one group, which one team merges
    tile_width: int  # the columns that a workgroup takes
    sweep_rows: int  # the rows that it covers with one load by each invocation
    row_multiple: int = 1  # over 1 if packs run across the ends of rows, which then come together

    @property
    def team(self) -> int:
        """The largest team that each cell can have."""
        return power_below(self.workgroup * self.cell_width // self.tile_width)


@dataclass(frozen=True)
class Schedule:
    """How tiles are cut into slabs. choice.py describes the methods."""

    method: Literal["reread", "split", "exchange"]
    tiling: Tiling
    packs: int  # the sweeps that an invocation loads at once
    apply_rows: int  # the height of a slab that is written
    measure_rows: int = 0  # the height of a slab that a split measures
    merge_pass: bool = False  # whether a split merges its partials in a pass of their own
    lag: int = 0  # the bytes by which an exchange's writing runs behind; 0 if it holds its slab

    @property
    def traits(self) -> Traits:
        """Tuning files store these names. Each factor weighs how much a difference matters."""
        numbers = {"tile": math.log2(self.tiling.tile_width), "packs": math.log2(self.packs)}
        if self.method == "exchange":
            return exchange.traits(self.lag, numbers)
        if self.method == "split":
            numbers["reduce"] = math.log2(self.measure_rows / self.tiling.sweep_rows) / 2
            numbers["apply"] = math.log2(self.apply_rows / self.tiling.sweep_rows) / 2
        numbers["merge"] = flag_trait(self.merge_pass)
        return Traits(self.method, numbers)


def tilings(target: Target, work: Work, serial: bool) -> list[Tiling]:
    """List the legal tilings, from the narrowest. They differ only in the tile's width."""
    grouping = work.grouping
    largest_pack = math.gcd(work.largest_pack, target.rules.tiles.largest_pack)
    pack_size = math.gcd(largest_pack, grouping.width)
    if serial:
        workgroup = target.workgroup()
        return [
            Tiling(True, workgroup, pack_size, cell_width=1, tile_width=pack_size, sweep_rows=1)
        ]

    workgroup = _workgroup(target, work, largest_pack, pack_size)
    of_whole_rows = _tiling_of_whole_rows(work, workgroup, largest_pack)
    if of_whole_rows:
        return [of_whole_rows]

    # A tile is whole cells and whole packs, and no wider than one load by each invocation.
    widest = min(workgroup * pack_size, target.unit_elements)
    cell_width = _widest_cell(grouping.group_width, pack_size, widest)
    step = math.lcm(cell_width, pack_size)
    tile_widths = range(step, min(widest, workgroup * cell_width, grouping.width) + 1, step)
    return [
        Tiling(False, workgroup, pack_size, cell_width, width, workgroup * pack_size // width)
        for width in tile_widths
    ]


def _workgroup(target: Target, work: Work, largest_pack: int, pack_size: int) -> int:
    grouping, rules = work.grouping, target.rules
    # For each invocation, shared memory holds a partial for each cell that its pack reaches into,
    # and two more for the teams' sums and the cells' results.
    cells_per_pack = largest_pack // math.gcd(grouping.group_width, largest_pack)
    workgroup = target.workgroup(ITEMSIZE["stat"] * (cells_per_pack + 2))
    if target.is_plenty(grouping.batch):
        # The samples fill the device however small they are, so a workgroup shrinks to fit one.
        needed = ceil_div(grouping.height * grouping.width, pack_size * rules.slabs.fewest_sweeps)
        workgroup = min(workgroup, max(power_above(needed), rules.coalescing_team))
    return workgroup


def _tiling_of_whole_rows(work: Work, workgroup: int, largest_pack: int) -> Tiling | None:
    """Narrow rows of an odd width, as of an RGB image, move in packs that cross their ends."""
    grouping, width = work.grouping, work.grouping.width
    pack_size = math.gcd(largest_pack, width * grouping.height)
    row_multiple = pack_size // math.gcd(pack_size, width)
    if row_multiple == 1 or grouping.channels_are_rows:
        return None
    if row_multiple * width > workgroup * pack_size or grouping.groups > workgroup:
        return None
    sweep_rows = workgroup * pack_size // width // row_multiple * row_multiple
    return Tiling(
        False, workgroup, pack_size, grouping.group_width, width, sweep_rows, row_multiple
    )


def _widest_cell(group_width: int, pack_size: int, widest_tile: int) -> int:
    """The largest divisor of a group's width that a tile has room for."""
    step = math.gcd(group_width, pack_size)
    widths = range(min(group_width, widest_tile) // step * step, 0, -step)
    return next(n for n in widths if group_width % n == 0 and math.lcm(n, pack_size) <= widest_tile)


def fitted(target: Target, work: Work, tiling: Tiling) -> tuple[Tiling, int]:
    """Return the tiling within a binding, and the most rows that its slabs may have."""
    height = work.grouping.height
    # Each end of a binding is rounded to the alignment, and an operand may be float32.
    bound_rows = (target.span_bytes - 2 * ALIGNMENT) // (4 * work.grouping.width)
    bound_rows -= bound_rows % tiling.row_multiple
    if bound_rows < min(height, _FEWEST_BOUND_ROWS):
        raise DoesNotFit
    tiling = replace(tiling, sweep_rows=min(tiling.sweep_rows, bound_rows, height))
    return tiling, min(bound_rows, tiling.sweep_rows * work.reduction.most_sweeps, height)


def serial_packs(work: Work) -> int:
    """A software driver is quickest with single loads, but a plain sum drifts less in rounds."""
    return 4 if work.reduction.sums_drift else 1


def strips(work: Work, tiling: Tiling) -> int:
    """A strip is a tile's columns over the whole height of a sample."""
    return work.grouping.batch * ceil_div(work.grouping.width, tiling.tile_width)


def partials(work: Work, tiling: Tiling, measure_rows: int) -> int:
    """How many partials a group has: one for each of its cells in each slab."""
    cells = work.grouping.joined * work.grouping.group_width // tiling.cell_width
    return ceil_div(work.grouping.height, measure_rows) * cells


def busy_fraction(work: Work, tiling: Tiling) -> float:
    """The invocations with work. The last tile may be narrow, and a sweep may leave some over."""
    width, tile_width = work.grouping.width, tiling.tile_width
    loaded_at_once = tiling.workgroup * tiling.pack_size
    of_the_tiles = width / round_up(width, tile_width)
    of_a_sweep = loaded_at_once // tile_width * tile_width / loaded_at_once
    return of_the_tiles * of_a_sweep


def _has_whole_groups(work: Work, tiling: Tiling) -> bool:
    return tiling.cell_width == work.grouping.group_width and work.grouping.joined == 1


def may_reread(work: Work, tiling: Tiling, most_rows: int) -> bool:
    """Whether one workgroup may measure and write a whole strip."""
    is_one_slab = work.grouping.height == most_rows
    return _has_whole_groups(work, tiling) and is_one_slab and not work.results


def may_merge_while_applying(work: Work, tiling: Tiling, measure_rows: int) -> bool:
    return partials(work, tiling, measure_rows) <= MOST_MEMBER_PARTIALS * tiling.team


def allows(work: Work, schedule: Schedule) -> bool:
    """Whether a schedule that suited other sizes is right for these too. It is no exchange."""
    grouping, tiling = work.grouping, schedule.tiling
    width, group_width = grouping.width, grouping.group_width
    if tiling.row_multiple > 1:
        same_rows = width == tiling.tile_width and group_width == tiling.cell_width
        fits = same_rows and grouping.height % tiling.row_multiple == 0
    else:
        fits = width % tiling.pack_size == 0 and group_width % tiling.cell_width == 0
    if not (fits and work.largest_pack % tiling.pack_size == 0):
        return False
    if schedule.method == "reread":
        return _has_whole_groups(work, tiling) and grouping.height <= schedule.apply_rows
    return schedule.merge_pass or may_merge_while_applying(work, tiling, schedule.measure_rows)


def exchanging(target: Target, work: Work, tiling: Tiling, packs: int, lag: int) -> Schedule | None:
    """An exchange whose slabs are that many sweeps high, if it is legal."""
    # The shader may measure another workgroup's slab, which in place could be overwritten already.
    if tiling.serial or work.in_place:
        return None
    if not (work.may_exchange(target) and _has_whole_groups(work, tiling)):
        return None
    grouping, slab_rows = work.grouping, packs * tiling.sweep_rows
    slabs = ceil_div(grouping.height, slab_rows)
    if not 1 < slabs <= exchange.most_partials(target, tiling.team, lag):
        return None

    # A dispatch takes whole samples. So one sample must fit into half of a binding, of the grid and
    # of the words for partials; the other half is room for alignment and for the lag.
    largest_item = max(view.itemsize for view in work.tensors.values())
    if grouping.height * grouping.width * largest_item > target.span_bytes // 2:
        return None
    workgroups = slabs * ceil_div(grouping.width, tiling.tile_width)
    partial_bytes = 4 * exchange.WORDS * tiling.workgroup // tiling.team
    if workgroups > min(target.max_workgroups, MOST_ZEROS // partial_bytes) // 2:
        return None
    return Schedule("exchange", tiling, packs, slab_rows, lag=lag)
