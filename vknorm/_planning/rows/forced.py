"""The schedules that tests force onto rows. Where the method is not legal, they get a split."""

from dataclasses import replace

from vknorm._planning.integers import ceil_div
from vknorm._planning.rows import choice
from vknorm._planning.rows.legal import Rows, Schedule


def schedule(rows: Rows) -> Schedule:
    overrides = rows.target.overrides
    teams_per_row = choice.usual_teams_per_row(rows)
    if overrides.teams_per_row and rows.may_share:
        teams_per_row = overrides.teams_per_row

    if overrides.method == "exchange":
        return _exchange(rows) or _split(rows)
    if overrides.method == "one_pass" and rows.may_take_whole and rows.fits_registers:
        return choice.one_pass(rows, teams_per_row)
    if overrides.method == "reread" and rows.may_take_whole:
        return choice.reread(rows, teams_per_row, overrides.team)
    return _split(rows)


def elementwise(rows: Rows) -> Schedule:
    largest = rows.target.overrides.team or rows.target.workgroup()
    team = choice.streaming_team(rows, packs=1, largest=largest)
    return Schedule("split", team, packs=1, segment=_shortened(rows, rows.segment(team, 1)))


def _shortened(rows: Rows, segment: int) -> int:
    return min(segment, rows.target.overrides.segment or segment)


def _split(rows: Rows) -> Schedule:
    overrides = rows.target.overrides
    usual = choice.split(rows, overrides.team)
    segment = _shortened(rows, usual.segment)
    per_member = rows.target.rules.rows.partials_per_member
    most_partials = overrides.most_partials or usual.team * per_member
    merge_pass = choice.needs_merge_pass(rows, segment, most_partials)
    return replace(usual, segment=segment, merge_pass=merge_pass)


def _exchange(rows: Rows) -> Schedule | None:
    overrides = rows.target.overrides
    team = min(overrides.team or 1, rows.target.largest_workgroup())
    packs = ceil_div(overrides.segment or 1, team * rows.pack_size)
    segment = _shortened(rows, rows.segment(team, packs))
    return choice.exchange(rows, team, packs, segment, overrides.lag, early_affine=True)
