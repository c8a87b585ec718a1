"""Picks the schedule that should be fastest for some columns, by the numbers in rules.py.

First comes the width of a tile, and then one of three methods:

reread    One workgroup reads a whole strip to measure it, and reads it again to write it. That is
          taken for low samples, and for plenty of strips that each stay in the cache.
split     One dispatch measures slabs, and a later one writes them. It serves any height.
exchange  A split within one dispatch, whose workgroups wait for each other's partials. It takes the
          place of a split on devices where that is known to be fast, if the device's registers hold
          the whole tensor or its cache holds several strips.
"""

import math

from vknorm._core.view import ITEMSIZE
from vknorm._planning.columns import legal
from vknorm._planning.columns.legal import Schedule, Tiling
from vknorm._planning.integers import ceil_div, round_up
from vknorm._planning.target import Target
from vknorm._planning.work import Work

# A partial must stand for this many bytes, to keep scratch memory under 2% of the tensor.
_BYTES_PER_PARTIAL = 64 * ITEMSIZE["stat"]


def tiling(target: Target, work: Work) -> Tiling | None:
    """Return None if a group is so wide that its rows are better taken as runs of memory."""
    grouping, rules = work.grouping, target.rules.tiles
    are_short_columns = grouping.group_width == 1 and grouping.height <= rules.serial_height
    serial = target.serial or (are_short_columns and target.may_be_serial)
    tilings = legal.tilings(target, work, serial)
    narrowest = tilings[0]

    if serial:
        suits_rows = grouping.group_width >= rules.serial_group_width
    else:
        suits_rows = narrowest.cell_width < min(grouping.group_width, rules.narrowest_cell)
    if suits_rows and grouping.joined == 1:
        return None
    if serial:
        return narrowest
    wanted = _wanted_width(target, work, narrowest)
    return max(tilings, key=lambda each: merit(target, work, each, wanted))


def _wanted_width(target: Target, work: Work, any_tiling: Tiling) -> int:
    grouping, rules, itemsize = work.grouping, target.rules, work.itemsize
    wanted = rules.tiles.usual_bytes // itemsize

    # A low sample needs a wider tile, so that a workgroup has some sweeps to do.
    sweeps = rules.slabs.apply_sweeps
    loaded_at_once = any_tiling.workgroup * any_tiling.pack_size
    wanted = max(wanted, sweeps * loaded_at_once // grouping.height)

    # A tensor that cannot be cut into many slabs needs narrower tiles, to have plenty of units.
    cell_bytes = grouping.height * any_tiling.cell_width * itemsize
    slabs = grouping.batch * max(cell_bytes // _BYTES_PER_PARTIAL, 1)
    while wanted * itemsize >= 2 * rules.tiles.fewest_bytes:
        if target.is_plenty(slabs * grouping.width // wanted):
            break
        wanted //= 2
    return wanted


def merit(target: Target, work: Work, tiling: Tiling, wanted_width: int) -> float:
    """The fraction of invocations that work, less a penalty for another width than is wanted."""
    doublings = abs(math.log2(tiling.tile_width / wanted_width))
    return legal.busy_fraction(work, tiling) - target.rules.tiles.penalty * doublings


def schedule(target: Target, work: Work, unfitted: Tiling) -> Schedule:
    tiling, most_rows = legal.fitted(target, work, unfitted)
    if legal.may_reread(work, tiling, most_rows) and _rereading_gains(target, work, tiling):
        return reread(target, work, tiling)
    if target.prefers_exchange and not tiling.serial:
        exchanging = _exchange(target, work)
        if exchanging:
            return exchanging
    return split(target, work, tiling, most_rows)


def _rereading_gains(target: Target, work: Work, tiling: Tiling) -> bool:
    height = work.grouping.height
    if height < 2 * _measured_rows(target, work, tiling):  # A split would not even have two slabs.
        return True
    stays_in_the_cache = height <= target.rules.slabs.reread_sweeps * tiling.sweep_rows
    return stays_in_the_cache and target.is_plenty(legal.strips(work, tiling)) and not tiling.serial


def reread(target: Target, work: Work, tiling: Tiling) -> Schedule:
    height = work.grouping.height
    packs = packs_for(target, work, tiling, height, target.rules.slabs.reread_packs)
    return Schedule("reread", tiling, packs, height)


def split(target: Target, work: Work, tiling: Tiling, most_rows: int) -> Schedule:
    rules = target.rules.slabs
    measure_rows = _measured_rows(target, work, tiling)
    # A part of a round of loads takes as long as a whole one, so a high slab gets whole rounds.
    round_rows = max(rules.split_packs) * tiling.sweep_rows
    if measure_rows > round_rows and not tiling.serial:
        measure_rows = round_up(measure_rows, round_rows)
    measure_rows = min(measure_rows, most_rows)

    merge_pass = needs_merge_pass(work, tiling, measure_rows, usual_most_partials(target, tiling))
    apply_rows = min(_slab_rows(target, work, tiling, rules.apply_sweeps), most_rows)
    packs = packs_for(target, work, tiling, apply_rows, rules.split_packs)
    return Schedule("split", tiling, packs, apply_rows, measure_rows, merge_pass)


def _measured_rows(target: Target, work: Work, tiling: Tiling) -> int:
    """The height of the slabs that a split would measure."""
    fewest_rows = ceil_div(_BYTES_PER_PARTIAL, tiling.cell_width * work.itemsize)
    return _slab_rows(target, work, tiling, target.rules.slabs.measure_sweeps, fewest_rows)


def _slab_rows(
    target: Target, work: Work, tiling: Tiling, most_sweeps: int, fewest_rows: int = 1
) -> int:
    """Whole sweeps that give each core a few slabs, within those bounds."""
    rules, sweep_rows = target.rules.slabs, tiling.sweep_rows
    if tiling.serial:
        return rules.serial_rows
    slabs = rules.per_core * target.cores
    rows = ceil_div(work.grouping.height * legal.strips(work, tiling), slabs)
    rows = min(rows, most_sweeps * sweep_rows)
    return round_up(max(rows, fewest_rows, rules.fewest_sweeps * sweep_rows), sweep_rows)


def usual_most_partials(target: Target, tiling: Tiling) -> int:
    """The most partials of a group that a workgroup should merge before it writes its slab."""
    per_member = target.rules.slabs.partials_per_member
    return per_member * tiling.workgroup * tiling.cell_width // tiling.tile_width


def needs_merge_pass(work: Work, tiling: Tiling, measure_rows: int, most_partials: int) -> bool:
    if work.results or tiling.serial:  # There is no team that writes, and could merge them.
        return True
    return legal.partials(work, tiling, measure_rows) > most_partials


def packs_for(
    target: Target, work: Work, tiling: Tiling, slab_rows: int, choices: tuple[int, ...]
) -> int:
    """The most sweeps to load at once that do not leave too much of the last round idle."""
    if target.serial:
        return legal.serial_packs(work)
    sweeps = ceil_div(slab_rows, tiling.sweep_rows)
    most_sweeps = sweeps * (1 + target.rules.slabs.most_idle_fraction)
    fitting = [packs for packs in choices if round_up(sweeps, packs) <= most_sweeps]
    return max(fitting, default=min(choices))


def _exchange(target: Target, work: Work) -> Schedule | None:
    """Return None where it would not gain. It has a width of tile of its own."""
    rules, height = target.rules.column_exchange, work.grouping.height
    tilings = legal.tilings(target, work, serial=False)
    tilings.sort(key=lambda tiling: -merit(target, work, tiling, rules.tile_width))
    two_best = [legal.fitted(target, work, tiling)[0] for tiling in tilings[:2]]

    # If all the slabs can be in the cores' registers at once, each workgroup holds its own.
    best = two_best[0]
    for packs in legal.EXCHANGE_PACKS:
        slabs = legal.strips(work, best) * ceil_div(height, packs * best.sweep_rows)
        if slabs <= rules.held_slabs_per_core * target.cores:
            return legal.exchanging(target, work, best, packs, lag=0)

    # Otherwise it writes a slab that was measured a while ago, and that must still be in the cache.
    if height > rules.greatest_height.of(work.itemsize):
        return None
    for tiling in two_best:
        lagged = legal.exchanging(target, work, tiling, max(legal.EXCHANGE_PACKS), rules.lag)
        if lagged and legal.strips(work, tiling) >= rules.fewest_strips:
            return lagged
    return None
