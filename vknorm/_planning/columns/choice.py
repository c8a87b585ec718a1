"""Picks a schedule for columns by the target's rules."""

import itertools
import math

from vknorm._core.symbols import concrete, is_symbolic, require
from vknorm._core.view import ITEMSIZE
from vknorm._planning.columns.legal import (
    EXCHANGE_PACKS,
    Schedule,
    Tiling,
    allows,
    candidates,
    efficiency,
    exchanging,
    fitted,
    may_reread,
    parts_of,
    tilings,
)
from vknorm._planning.grouping import Work
from vknorm._planning.integers import ceil_div, round_up
from vknorm._planning.target import Target

# A partial must stand for this many bytes, to keep scratch memory under 2% of the tensor.
_BYTES_PER_PARTIAL = 64 * ITEMSIZE["stat"]
# A tiling suits few widths of a group, so a range of wider ones would need a plan for each.
_WIDEST_SYMBOLIC_GROUP = 32


def choose(target: Target, work: Work) -> Schedule | None:
    """Return None if the row passes suit these groups better."""
    if work.is_symbolic:
        group = work.grouping.group_width
        wide = is_symbolic(group) and concrete(group) > _WIDEST_SYMBOLIC_GROUP
        if wide and work.grouping.joined == 1:
            return None
        schedule = choose(target, concrete(work))
        require(allows(work, schedule) if schedule else work.grouping.joined == 1)
        return schedule
    if not (tiling := _tiling(target, work)):
        return None
    grouping = work.grouping
    sizes = grouping.height, math.sqrt(grouping.group_width), math.sqrt(grouping.width)
    own = _by_rules(target, work, tiling)
    own = _exchange(target, work, tiling, own) or own
    return target.tuned(
        work.problem_class("columns", *sizes), lambda: candidates(target, work), own
    )


def _exchange(target: Target, work: Work, tiling: Tiling, otherwise: Schedule) -> Schedule | None:
    """It gains on a tensor that the device's registers hold all at once, or on many strips."""
    grouping, rules = work.grouping, target.rules
    if target.tuning.method == "exchange":
        return exchanging(target, work, fitted(target, work, tiling)[0], 2, target.tuning.lag)
    if target.tuning.method or not (target.exchanges and otherwise.reduce_rows) or tiling.serial:
        return None
    legal = tilings(target, work, False)
    ranked = sorted(legal, key=lambda tiles: -_merit(target, work, tiles, rules.held_tile))
    best = [fitted(target, work, tiles)[0] for tiles in ranked[:2]]
    for packs in EXCHANGE_PACKS:
        units = _strips(work, best[0]) * ceil_div(grouping.height, packs * best[0].sweep)
        if units <= rules.held_tiles_per_core * target.cores:
            return exchanging(target, work, best[0], packs, 0)
    if grouping.height > rules.lagged_heights[work.tensors["x"].itemsize == 4]:
        return None
    fewest = max(rules.lagged_strips, work.nbytes / rules.lagged_strip_bytes)
    lagged = (
        exchanging(target, work, tiles, packs, rules.column_lag)
        for tiles, packs in itertools.product(best, rules.lagged_packs)
        if _strips(work, tiles) >= fewest
    )
    return next(filter(None, lagged), None)


def _strips(work: Work, tiles: Tiling) -> int:
    return work.grouping.batch * ceil_div(work.grouping.width, tiles.tile)


def _by_rules(target: Target, work: Work, tiling: Tiling) -> Schedule:
    (tiles, most_rows), rules = fitted(target, work, tiling), target.rules
    height, itemsize = work.grouping.height, work.tensors["x"].itemsize
    strips = _strips(work, tiles)

    def slab(units_per_core: int, most_sweeps: int, least_rows: int = 1) -> int:
        rows = ceil_div(height * strips, units_per_core * target.cores)
        rows = max(min(rows, most_sweeps * tiles.sweep), least_rows)
        rows = round_up(max(rows, rules.fewest_sweeps * tiles.sweep), tiles.sweep)
        if target.tuning.segment:
            rows = round_up(ceil_div(target.tuning.segment, tiles.tile), tiles.fold)
        elif tiles.serial:
            rows = rules.serial_slab
        return min(rows, most_rows)

    def packs(choices: tuple[int, ...], rows: int) -> int:
        sweeps = ceil_div(rows, tiles.sweep)
        full = (n for n in choices if round_up(sweeps, n) <= sweeps * (1 + rules.idle_sweeps))
        return 1 if target.serial else max(full, default=choices[0])

    per_core = rules.reduce_slabs_per_core[target.is_large(work.nbytes)][itemsize == 4]
    least = ceil_div(_BYTES_PER_PARTIAL, tiles.cell * itemsize)
    reduce_rows = slab(per_core, rules.reduce_sweeps, least)
    plenty = strips >= rules.plenty_per_core * target.cores and not tiles.serial
    reread = height < 2 * reduce_rows or (plenty and height <= rules.reread_sweeps * tiles.sweep)
    if target.tuning.method:
        reread = target.tuning.method not in ("split", "exchange")
    if reread and may_reread(work, tiles, most_rows):
        return Schedule(tiles, packs(rules.reread_packs, height), height)

    deepest = rules.split_packs[-1] * tiles.sweep  # a part of a round costs as much as the whole
    if reduce_rows > deepest and not (tiles.serial or target.tuning.segment):
        reduce_rows = min(round_up(reduce_rows, deepest), most_rows)
    parts = parts_of(work, tiles, reduce_rows)
    few = (
        target.tuning.merge_parts or rules.member_parts * tiles.workgroup * tiles.cell // tiles.tile
    )
    merge_pass = bool(work.moments) or tiles.serial or parts > few
    sweeps = rules.apply_sweeps[parts > 1 and not merge_pass]
    rows = slab(rules.apply_slabs_per_core, sweeps)
    return Schedule(tiles, packs(rules.split_packs, rows), rows, reduce_rows, merge_pass)


def _tiling(target: Target, work: Work) -> Tiling | None:
    grouping, rules, itemsize = work.grouping, target.rules, work.tensors["x"].itemsize
    group, width = grouping.group_width, grouping.width
    low = group == 1 and grouping.height <= rules.serial_height and target.tuning.serial is None
    first, *_ = legal = tilings(target, work, target.serial or low)
    in_rows = (
        group >= rules.serial_row if first.serial else first.cell < min(group, rules.narrowest_cell)
    )
    if in_rows and grouping.joined == 1:
        return None
    if first.serial:
        return first

    sweep_elements = first.workgroup * first.pack
    wanted = rules.tile_bytes[target.is_large(work.nbytes)] // itemsize
    # Low samples need wide tiles to occupy a workgroup, and few slabs need narrow ones.
    sweeps = rules.apply_sweeps[itemsize == 2 or group == 1]
    wanted = max(wanted, sweeps * sweep_elements // grouping.height)
    slabs = grouping.batch * max(grouping.height * first.cell * itemsize // _BYTES_PER_PARTIAL, 1)
    while (
        wanted * itemsize >= 2 * rules.narrowest_tile_bytes
        and slabs * width < rules.plenty_per_core * target.cores * wanted
    ):
        wanted //= 2

    return max(legal, key=lambda tiles: _merit(target, work, tiles, wanted))


def _merit(target: Target, work: Work, tiles: Tiling, wanted: int) -> float:
    """The share of invocations that work, less a little for each other drawback."""
    tile, rules = tiles.tile, target.rules
    splits = tile * work.tensors["x"].itemsize % rules.sector_bytes and tile < work.grouping.width
    return efficiency(work, tiles) - rules.drawback * (abs(math.log2(tile / wanted)) + bool(splits))
