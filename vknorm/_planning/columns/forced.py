"""The schedules that tests force onto columns. Where the method is not legal, they get a split."""

from vknorm._planning.columns import choice, legal
from vknorm._planning.columns.legal import Schedule, Tiling
from vknorm._planning.integers import ceil_div, round_up
from vknorm._planning.target import Target
from vknorm._planning.work import Work

_EXCHANGE_PACKS = 2


def schedule(target: Target, work: Work, unfitted: Tiling) -> Schedule:
    overrides = target.overrides
    tiling, most_rows = legal.fitted(target, work, unfitted)
    if overrides.method == "exchange":
        exchanging = legal.exchanging(target, work, tiling, _EXCHANGE_PACKS, overrides.lag)
        if exchanging:
            return exchanging
    # Columns have no one_pass, and rereading is the nearest to it.
    if overrides.method in ("one_pass", "reread") and legal.may_reread(work, tiling, most_rows):
        return choice.reread(target, work, tiling)
    if overrides.segment is None:
        return choice.split(target, work, tiling, most_rows)

    rows = round_up(ceil_div(overrides.segment, tiling.tile_width), tiling.row_multiple)
    rows = min(rows, most_rows)
    most_partials = overrides.most_partials or choice.usual_most_partials(target, tiling)
    merge_pass = choice.needs_merge_pass(work, tiling, rows, most_partials)
    packs = choice.packs_for(target, work, tiling, rows, target.rules.slabs.split_packs)
    return Schedule("split", tiling, packs, rows, rows, merge_pass)
