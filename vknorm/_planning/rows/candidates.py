"""The legal schedules for rows that `vknorm tune` times, and that a stored winner can become."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from vknorm._planning import exchange
from vknorm._planning.rows.legal import HELD_PACK_COUNTS, Rows, Schedule

_EXCHANGE_TEAMS = (64, 128, 256, 512)
_EXCHANGE_PACKS = (2, 3, 4, 6, 8)
_STREAMING_PACKS = (4, 6, 8)
_SPLIT_ROUNDS = (1, 2, 3, 4)
_TEAMS_PER_ROW = (1, 2, 3, 4)


def candidates(rows: Rows) -> Iterator[Schedule]:
    yield from _exchanges(rows)
    if rows.may_take_whole:
        if rows.fits_registers:
            yield from _one_passes(rows)
        yield from _rereads(rows)
    yield from _splits(rows)


def _teams(rows: Rows) -> list[int]:
    """The powers of two up to the largest workgroup."""
    if rows.target.serial:
        return [1]
    return [2**n for n in range(rows.target.largest_workgroup().bit_length())]


def _teams_per_row(rows: Rows) -> tuple[int, ...]:
    return _TEAMS_PER_ROW if rows.may_share else (1,)


def _streaming_sizes(rows: Rows) -> Iterator[tuple[int, int]]:
    """Each team, with each count of packs that its members might keep in flight."""
    return itertools.product(_teams(rows), (1,) if rows.target.serial else _STREAMING_PACKS)


def _exchanges(rows: Rows) -> Iterator[Schedule]:
    teams = [team for team in _teams(rows) if team in _EXCHANGE_TEAMS]
    for team, packs, lag in itertools.product(teams, _EXCHANGE_PACKS, exchange.lags(rows.target)):
        segment = rows.segment(team, packs)
        if rows.may_exchange(team, segment, lag):
            early = Schedule("exchange", team, packs, segment=segment, lag=lag)
            yield early
            yield replace(early, early_affine=False)
            yield replace(early, early_affine=False, late_load=True)


def _one_passes(rows: Rows) -> Iterator[Schedule]:
    for team in _teams(rows):
        packs = rows.held_packs(team)
        if packs in HELD_PACK_COUNTS:
            for teams_per_row in _teams_per_row(rows):
                yield Schedule("one_pass", team, packs, teams_per_row, early_affine=False)
                yield Schedule("one_pass", team, packs, teams_per_row, early_affine=True)


def _rereads(rows: Rows) -> Iterator[Schedule]:
    for team, packs in _streaming_sizes(rows):
        if rows.allows(Schedule("reread", team, packs)):
            for teams_per_row in _teams_per_row(rows):
                yield Schedule(
                    "reread", team, packs, teams_per_row, early_affine=teams_per_row == 1
                )


def _splits(rows: Rows) -> Iterator[Schedule]:
    for team, packs in _streaming_sizes(rows):
        for segment in sorted({rows.segment(team, packs * rounds) for rounds in _SPLIT_ROUNDS}):
            unmerged = Schedule("split", team, packs, segment=segment)
            yield replace(unmerged, merge_pass=True)
            if not rows.work.results and rows.allows(unmerged):
                yield unmerged
