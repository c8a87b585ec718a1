"""The legal schedules for columns that `vknorm tune` times, and that a stored winner can become."""

import itertools
from collections.abc import Iterator

from vknorm._planning import exchange
from vknorm._planning.columns import legal
from vknorm._planning.columns.legal import Schedule, Tiling
from vknorm._planning.target import Target
from vknorm._planning.work import Work

_NARROWEST_TILE = 16
_REREAD_PACKS = (4, 8, 16)
_SPLIT_PACKS = (4, 8)
_SLAB_SWEEPS = (4, 8, 16, 32, 64, 128)
_SERIAL_SLAB_SWEEPS = (*_SLAB_SWEEPS, 256, 512)
# On a GPU, only this many of the lowest slabs are worth trying for the pass that writes.
_APPLIED_HEIGHTS = 4


def candidates(target: Target, work: Work) -> Iterator[Schedule]:
    for unfitted in _tilings(target, work):
        tiling, most_rows = legal.fitted(target, work, unfitted)
        for packs, lag in itertools.product(legal.EXCHANGE_PACKS, exchange.lags(target)):
            exchanging = legal.exchanging(target, work, tiling, packs, lag)
            if exchanging:
                yield exchanging
        if legal.may_reread(work, tiling, most_rows):
            for packs in (legal.serial_packs(work),) if target.serial else _REREAD_PACKS:
                yield Schedule("reread", tiling, packs, most_rows)
        yield from _splits(work, tiling, most_rows)


def _tilings(target: Target, work: Work) -> list[Tiling]:
    """Between each two powers of two, the width that keeps the most invocations busy."""
    every = legal.tilings(target, work, target.serial)
    from_the_worst = sorted(every, key=lambda tiling: legal.busy_fraction(work, tiling))
    best = {tiling.tile_width.bit_length(): tiling for tiling in from_the_worst}
    by_width = sorted(best.values(), key=lambda tiling: tiling.tile_width)
    return [tiling for tiling in by_width if tiling.tile_width >= _NARROWEST_TILE] or by_width[-1:]


def _splits(work: Work, tiling: Tiling, most_rows: int) -> Iterator[Schedule]:
    sweeps = _SERIAL_SLAB_SWEEPS if tiling.serial else _SLAB_SWEEPS
    heights = sorted({min(count * tiling.sweep_rows, most_rows) for count in sweeps})
    if work.results:  # No pass writes, so one height stands for all.
        applied_heights = heights[:1]
    else:
        applied_heights = heights if tiling.serial else heights[:_APPLIED_HEIGHTS]

    every_packs = (legal.serial_packs(work),) if tiling.serial else _SPLIT_PACKS
    for packs, measure_rows, apply_rows in itertools.product(every_packs, heights, applied_heights):
        yield Schedule("split", tiling, packs, apply_rows, measure_rows, merge_pass=True)
        has_teams_that_write = not (work.results or tiling.serial)
        if has_teams_that_write and legal.may_merge_while_applying(work, tiling, measure_rows):
            yield Schedule("split", tiling, packs, apply_rows, measure_rows, merge_pass=False)
