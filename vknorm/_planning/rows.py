"""Plans groups whose elements are neighbours in memory: channels-first data, and trailing axes."""

from dataclasses import replace

from vknorm._planning.builder import Builder, ceil_div, power_above, round_up
from vknorm._planning.grouping import Grouping, Work
from vknorm._planning.merge import destination, merge_fully
from vknorm._planning.row_passes import Cut, Rows
from vknorm._planning.target import Target

# The counts of packs that the one-pass shader is built for: few, so that lengths share pipelines.
_PACK_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 26)
# Elements that an invocation holds when rows are plenty, and at the most.
_USUAL_HELD, _MOST_HELD = 32, 104
# Elements for one invocation of a software driver: enough to hide its start, and within its cache.
_SERIAL_RUN = 4096
# Invocations that keep one core busy.
_CORE_INVOCATIONS = 1024
# With a core for each row, reading it twice beats a second dispatch up to about this size.
_REREAD_BYTES = 1 << 20


def plan(builder: Builder, work: Work) -> None:
    target, grouping = builder.target, work.grouping
    rows = Rows(builder, work, grouping.group_width, grouping.height * grouping.groups)
    operands = {**work.tensors, **work.values}
    method = _method(target, rows)
    if method == "one_pass":
        cut = _shared(target, rows, _register_cut(target, rows))
        early = _has_room_for_affine(target, rows, cut)
        rows.launch("row_norm", cut, operands, EARLY_AFFINE=early)
    elif method == "reread":
        cut = _shared(target, rows, _reread_cut(target, rows))
        rows.launch("row_apply", cut, operands, MEASURE=True, EARLY_AFFINE=not cut.reads_row)
    else:
        _split(builder, rows)


def scale_shift(builder: Builder, work: Work) -> None:
    """Take rows as long as the per-channel values allow, so that odd sizes cost nothing."""
    target, grouping = builder.target, work.grouping
    lines = grouping.sample_rows * grouping.height
    if grouping.group_channels > target.unit_elements:
        length, sample_rows = grouping.width, lines
    else:
        length, sample_rows = grouping.width * lines, 1
    batch = grouping.batch * grouping.height * grouping.width // length
    flat = Grouping(
        batch, 1, 1, grouping.group_channels, grouping.plane, sample_rows, grouping.samples
    )
    rows = Rows(builder, replace(work, grouping=flat), length, 1)
    cut = _segmented(target, rows, _streaming_cut(target, rows, target.workgroup(), 1), 1)
    rows.launch("scale_shift", cut, {**work.tensors, **work.values})


def _method(target: Target, rows: Rows) -> str:
    if rows.work.moments or rows.work.grouping.height > 1 or rows.length > target.unit_elements:
        return "split"
    forced = target.tuning.method
    if target.serial:
        return "reread" if rows.length <= _SERIAL_RUN and forced != "split" else "split"
    fits = rows.length <= target.register_elements
    if forced:
        return "split" if forced == "one_pass" and not fits else forced
    if fits:
        # A row that takes a whole core's registers leaves it loading or computing, never both.
        # 16-bit data has twice the arithmetic to a byte, and does better to read the cache again.
        alone = (
            rows.count > target.cores and rows.length > target.largest_workgroup() // 4 * _MOST_HELD
        )
        return "reread" if alone and rows.width == 8 and target.kind == "discrete" else "one_pass"
    shares = _shares(target, rows)
    one_each = 0.7 * target.cores <= rows.count * shares <= target.cores
    if one_each and rows.nbytes * max(shares - 1, 1) <= _REREAD_BYTES and target.kind == "discrete":
        return "reread"
    plenty = rows.count >= 4 * target.cores and rows.length <= 2 * target.register_elements
    return "reread" if plenty else "split"


def _shares(target: Target, rows: Rows) -> int:
    """How many teams read each row, to write a part of it each. They occupy idle cores."""
    if rows.work.in_place or target.serial:
        return 1
    if target.tuning.shares:
        return target.tuning.shares
    if target.kind != "discrete" or rows.length < 8192:
        return 1
    most = 2 if rows.length <= target.register_elements else 4
    return min(max(target.cores // rows.count, 1), most)


def _shared(target: Target, rows: Rows, cut: Cut) -> Cut:
    if (shares := _shares(target, rows)) == 1:
        return cut
    return replace(cut, segment_packs=round_up(ceil_div(rows.packs, shares), 8), reads_row=True)


def _register_cut(target: Target, rows: Rows) -> Cut:
    """Small teams have the cheapest sums; larger ones fill the device when rows are few."""
    largest = target.largest_workgroup()
    usual = min(_USUAL_HELD // rows.width, 8)
    # A team should read a long enough run at once, and have members for a head and a tail.
    least = power_above(ceil_div(rows.packs, 2 if rows.length % rows.width else 3))
    least = min(max(least, 4), power_above(rows.packs), 32)
    team = max(power_above(ceil_div(rows.packs, usual)), least)
    while rows.count * team < target.cores * _CORE_INVOCATIONS // 4 and 3 * team <= rows.packs:
        team *= 2
    if target.kind == "discrete":
        # Two workgroups on a core take turns to load and to compute, if their registers allow.
        for smaller in (largest // 2, largest // 4)[: 1 + (rows.count > target.cores)]:
            team = min(team, smaller) if rows.length <= smaller * _MOST_HELD else team
    team = min(target.tuning.team or team, largest)
    needed = ceil_div(rows.packs, team)
    return Cut(team, next((count for count in _PACK_COUNTS if count >= needed), needed))


def _has_room_for_affine(target: Target, rows: Rows, cut: Cut) -> bool:
    """AMD's compiler keeps a whole pack of each value, even if it is all one channel's."""
    grouping = rows.work.grouping
    if target.kind != "discrete":
        return False
    if grouping.group_channels == 1:
        return True
    if grouping.plane % rows.width == 0:
        return cut.packs * rows.width <= _USUAL_HELD * 3 // 2
    aligned = grouping.plane == 1 and not rows.length % rows.width
    return aligned and cut.packs <= (_USUAL_HELD // rows.width if cut.team > 32 else 4)


def _reread_cut(target: Target, rows: Rows) -> Cut:
    """A team with a core to itself needs many loads in flight."""
    largest = target.largest_workgroup()
    if target.kind != "discrete":
        return _streaming_cut(target, rows, largest, 4)
    if rows.count > target.cores:
        return _streaming_cut(target, rows, largest // 2, 4)
    if _shares(target, rows) > 2:  # each writes little, and sums take longer in a large team
        return _streaming_cut(target, rows, largest // 2, 8)
    return _streaming_cut(target, rows, largest, 6 if _shares(target, rows) == 2 else 4)


def _streaming_cut(target: Target, rows: Rows, largest_team: int, packs: int) -> Cut:
    if target.serial:
        return Cut(1, 1)
    team = min(power_above(ceil_div(rows.packs, packs)), target.tuning.team or largest_team)
    return Cut(min(team, target.largest_workgroup()), packs)


def _segmented(target: Target, rows: Rows, cut: Cut, rounds: int) -> Cut:
    """Give each member up to `rounds` loads of its packs."""
    elements = _SERIAL_RUN if target.serial else cut.team * cut.packs * rounds * rows.width
    elements = min(elements, target.tuning.segment or elements, target.unit_elements)
    return replace(cut, segment_packs=max(elements // rows.width, 1))


def _split(builder: Builder, rows: Rows) -> None:
    target, work = builder.target, rows.work
    usual = _streaming_cut(
        target, rows, min(target.workgroup(), 128), min(_USUAL_HELD // rows.width, 8)
    )
    # Longer segments leave fewer partials, while there are enough of them to fill the device.
    spare = rows.count * rows.packs // (usual.packs * target.cores * _CORE_INVOCATIONS * 2)
    cut = _segmented(target, rows, usual, min(max(spare, 1), 2))
    parts = rows.segments(cut) * work.grouping.height
    results = destination(builder, work, parts)
    rows.launch("row_reduce", cut, {**work.measured, **results}, parts, MOMENTS="mean" in results)

    few = min(target.tuning.merge_parts or max(usual.team, 16), target.unit_elements)
    # Merging in every team costs arithmetic, which large 16-bit tensors have none to spare for.
    busy = work.tensors["x"].itemsize == 2 and target.is_large(work.nbytes)
    if work.moments or parts > few or busy:
        results, parts = merge_fully(builder, work, results, parts), 1
    if not work.moments:
        operands = {**work.tensors, **work.values, **results}
        flags = {"MERGE": parts > 1, "BACKWARDS": True, "EARLY_AFFINE": True}
        rows.launch("row_apply", _segmented(target, rows, usual, 1), operands, parts, **flags)
