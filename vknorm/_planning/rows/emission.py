"""Turns a schedule for rows into passes of shaders/rows, with what each unit of work touches."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

from vknorm._core.symbols import is_symbolic
from vknorm._core.view import View
from vknorm._planning.builder import Builder, Pass, declared
from vknorm._planning.exchange import exchanging
from vknorm._planning.integers import Span, ceil_div, division, least, round_up, wrapped
from vknorm._planning.merge import destination, final_flags, merge_fully
from vknorm._planning.rows.legal import Rows, Schedule
from vknorm._shaders.shader import Shader


def emit(builder: Builder, rows: Rows, schedule: Schedule) -> None:
    if schedule.method == "exchange":
        _exchange(builder, rows, schedule)
    elif schedule.method == "split":
        _split(builder, rows, schedule)
    else:
        _whole_rows(builder, rows, schedule)


def scale_shift(builder: Builder, rows: Rows, schedule: Schedule) -> None:
    operands = {**rows.work.tensors, **rows.work.values}
    packs = _packs_in(rows, schedule.segment)
    made = _pass(builder.variant("scale_shift"), rows, schedule, operands, packs, {})
    push = {**made.push, **division("channels", rows.work.grouping.group_channels)}
    builder.launch(replace(made, push=push), _units(rows, packs))


def _whole_rows(builder: Builder, rows: Rows, schedule: Schedule) -> None:
    """Each team measures a whole row. If several share it, each writes one segment."""
    operands = {**rows.work.tensors, **rows.work.values}
    packs = None
    if schedule.teams_per_row > 1:
        packs = round_up(ceil_div(rows.packs, schedule.teams_per_row), 8)
    flags = {"EARLY_AFFINE": schedule.early_affine}
    stage = "row_norm"
    if schedule.method == "reread":
        stage = "row_apply"
        flags["MEASURE"] = True
    shader = rows.work.reduction.shader(builder, stage, schedule.team)
    builder.launch(_pass(shader, rows, schedule, operands, packs, flags), _units(rows, packs))


def _split(builder: Builder, rows: Rows, schedule: Schedule) -> None:
    work = rows.work
    partials = rows.partials(schedule.segment)
    outputs = destination(builder, work, partials)

    shader = work.reduction.shader(builder, "row_reduce", schedule.team)
    packs = _packs_in(rows, schedule.segment)
    flags = final_flags(outputs)
    made = _pass(shader, rows, schedule, {**work.measured, **outputs}, packs, flags, partials)
    units = _units(rows, packs)
    builder.launch(work.completed(made, units), units)

    if schedule.merge_pass:
        outputs = merge_fully(builder, work, outputs, partials)
        partials = 1
    if work.results:
        return

    # Each team writes one round of packs, however many it measured.
    shader = work.reduction.shader(builder, "row_apply", schedule.team)
    packs = _packs_in(rows, min(rows.segment(schedule.team, schedule.packs), schedule.segment))
    flags = {"MERGE": partials > 1, "BACKWARDS": True, "EARLY_AFFINE": schedule.early_affine}
    operands = {**work.tensors, **work.values, **outputs}
    made = _pass(shader, rows, schedule, operands, packs, flags, partials)
    builder.launch(made, _units(rows, packs))


def _exchange(builder: Builder, rows: Rows, schedule: Schedule) -> None:
    work = rows.work
    packs = _packs_in(rows, schedule.segment)
    segment = packs * rows.pack_size
    segments = ceil_div(rows.packs, packs)
    flags = {
        "EARLY_AFFINE": schedule.early_affine,
        "LATE_LOAD": schedule.late_load,
        "UNCONVERTED": rows.may_hold_unconverted and not schedule.late_load,
        "FULL_SEGMENTS": packs == schedule.team * schedule.packs and rows.length % segment == 0,
    }
    if work.reduction.has_channels:
        flags["SEGMENT_IS_ONE_CHANNEL"] = rows.stays_in_one_channel(segment)
    shader = work.reduction.shader(builder, "row_exchange", schedule.team)
    if work.in_place:
        shader = builder.shaders[f"{shader.name}.coherent"]
    made = _pass(shader, rows, schedule, {**work.tensors, **work.values}, packs, flags)
    push = {**made.push, **declared(shader, division("segments", segments))}
    units = rows.count * segments
    made = exchanging(
        rows.target,
        replace(made, push=push, workgroup=schedule.team, together=segments),
        teams=1,
        partials=segments,
        units=units,
        lag=schedule.lag,
        unit_bytes=schedule.segment * work.itemsize,
        in_place=work.in_place,
    )
    builder.launch(made, units)


def _packs_in(rows: Rows, elements: int) -> int:
    return max(elements // rows.pack_size, 1)


def _units(rows: Rows, segment_packs: int | None) -> int:
    return rows.count if segment_packs is None else rows.count * ceil_div(rows.packs, segment_packs)


def _pass(
    shader: Shader,
    rows: Rows,
    schedule: Schedule,
    operands: Mapping[str, View],
    segment_packs: int | None,
    flags: Mapping[str, bool],
    partials: int = 1,
) -> Pass:
    """`segment_packs` is None if a unit is a whole row. Each group has `partials`."""
    work, target, team = rows.work, rows.target, schedule.team
    grouping = work.grouping
    constants = {
        **flags,
        **work.constants(operands),
        "PACK_SIZE": rows.pack_size,
        "PACKS": schedule.packs,
        "RAGGED": rows.is_ragged,
        "SEGMENTED": segment_packs is not None,
    }
    if team > 1:
        constants["TEAM"] = team
    if work.values.keys() & operands.keys():
        constants |= _channels(rows) | {"GROUPED": grouping.groups > 1}

    if segment_packs is None:
        segment_packs = rows.packs
    segments = ceil_div(rows.packs, segment_packs)
    push = {"row_length": rows.length, "segments": segments, "segment_packs": segment_packs}
    of_groups = {
        "groups": grouping.groups,
        "group_rows": grouping.height,
        "partial_count": partials,
    }
    push |= declared(shader, of_groups)
    if work.reduction.has_channels:
        plane = grouping.plane * grouping.channel_block
        push |= work.sample_push(operands, grouping.sample_rows * rows.per_entry)
        push |= {"group_channels": grouping.group_channels, "plane": plane}
        push |= declared(shader, division("plane", plane))

    spans = functools.partial(_spans, rows, segment_packs, schedule.teams_per_row > 1, partials)
    workgroup = max(team, min(target.workgroup(), target.rules.small_workgroup))
    return work.masked(Pass(shader, constants, push, operands, spans, workgroup, team))


def _channels(rows: Rows) -> dict[str, int | str]:
    """How the shader finds the per-channel values of a pack."""
    grouping, pack_size = rows.work.grouping, rows.pack_size
    if grouping.group_channels == 1:
        return {"ROW_IS_ONE_CHANNEL": True}
    if grouping.channel_block > 1:
        piece = math.gcd(grouping.channel_block, pack_size, 4)
        return {
            "CHANNEL_BLOCK": grouping.channel_block,
            "PIECE": piece if rows.work.values_align(piece) else 1,
        }
    if grouping.plane % pack_size == 0:
        return {"CHANNELS": "ONE_CHANNEL"}
    if grouping.plane > pack_size:
        return {"CHANNELS": "TWO_CHANNELS"}
    aligned = rows.work.values_align(pack_size)
    if grouping.plane == 1 and grouping.group_channels % pack_size == 0 and aligned:
        return {"CHANNELS": "ALIGNED_CHANNELS"}
    in_turn = grouping.plane == 1 and rows.length == grouping.group_channels
    return {"CHANNELS": "UNALIGNED_CHANNELS" if in_turn else "ANY_CHANNELS"}


def _spans(
    rows: Rows, segment_packs: int, reads_row: bool, partials: int, first: int, end: int
) -> dict[str, Span]:
    """What the units from `first` to `end` touch. If `reads_row`, each reads all of its row."""
    grouping = rows.work.grouping
    segments = ceil_div(rows.packs, segment_packs)
    row, segment = divmod(first, segments)
    last_row, last_segment = divmod(end - 1, segments)
    start, stop = 0, rows.length
    if not reads_row:
        step = segment_packs * rows.pack_size
        start = segment * step
        # The head shifts a segment, and the last one has the tail too.
        stop = least((last_segment + 1) * step + 2 * rows.pack_size - 2, rows.length)
    elements = row * rows.length + start, last_row * rows.length + stop

    groups = wrapped((row, last_row + 1), grouping.groups)
    channels = 0, grouping.group_channels
    if grouping.channel_block == 1 and not is_symbolic(row, last_row) and row == last_row:
        planes = start // grouping.plane, ceil_div(stop, grouping.plane)
        channels = wrapped(planes, grouping.group_channels)
    entries = row // rows.per_entry, last_row // rows.per_entry + 1
    low, high = (group * grouping.group_channels for group in (groups[0], groups[1] - 1))
    spans = rows.work.spans(elements, entries, (low + channels[0], high + channels[1]))

    low, high = (entry * grouping.groups for entry in (entries[0], entries[1] - 1))
    results = (row, last_row + 1) if grouping.height == 1 else (low + groups[0], high + groups[1])
    spans |= dict.fromkeys(rows.work.results, results)
    return spans | {"stats": (results[0] * partials, results[1] * partials)}
