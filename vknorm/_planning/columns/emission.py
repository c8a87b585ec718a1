"""Turns a schedule for columns into passes of shaders/columns, with what each unit touches."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

from vknorm._core.symbols import concrete
from vknorm._core.view import View
from vknorm._planning.builder import Builder, Pass, declared
from vknorm._planning.columns.legal import Schedule, partials
from vknorm._planning.exchange import exchanging
from vknorm._planning.integers import Span, ceil_div, least, power_above, wrapped
from vknorm._planning.merge import destination, final_flags, merge_fully
from vknorm._planning.work import Work


def emit(builder: Builder, work: Work, schedule: Schedule) -> None:
    launch = functools.partial(_launch, builder, work, schedule)
    operands = {**work.tensors, **work.values}
    if schedule.method == "exchange":
        launch("column_exchange", operands, {})
        return
    if schedule.method == "reread":
        launch("column_apply", operands, {"MEASURE": True})
        return
    count = partials(work, schedule.tiling, schedule.measure_rows)
    outputs = destination(builder, work, count)
    flags = final_flags(outputs)
    launch("column_reduce", {**work.measured, **outputs}, flags, count)
    if schedule.merge_pass:
        outputs = merge_fully(builder, work, outputs, count)
        count = 1
    if not work.results:
        flags = {"BACKWARDS": True, "MERGE": count > 1}
        launch("column_apply", {**operands, **outputs}, flags, count)


def _launch(
    builder: Builder,
    work: Work,
    schedule: Schedule,
    stage: str,
    operands: Mapping[str, View],
    flags: Mapping[str, bool],
    partial_count: int = 1,
) -> None:
    grouping, tiling = work.grouping, schedule.tiling
    applies = stage != "column_reduce"
    slab_rows = schedule.apply_rows if applies else schedule.measure_rows
    tiles = ceil_div(grouping.width, tiling.tile_width)
    slabs = ceil_div(grouping.height, slab_rows)
    run = math.gcd(tiling.cell_width, tiling.pack_size)

    # A cell's team is no larger than the number of things that it merges.
    team = tiling.team
    if stage != "column_exchange":
        merged = partial_count if "MERGE" in flags else tiling.sweep_rows * tiling.cell_width // run
        team = min(team, power_above(concrete(merged)))
    shader = work.reduction.shader(builder, stage, team, serial=tiling.serial)

    constants = {
        **flags,
        **work.constants(operands),
        "PACK_SIZE": tiling.pack_size,
        "PACKS": schedule.packs,
        "RUN": run,
    }
    if applies and work.reduction.has_channels:
        constants["BY_ROW"] = grouping.channels_are_rows
    if not tiling.serial:
        constants["TEAM"] = team
    in_turn = grouping.plane == 1 and tiling.row_multiple == 1
    if work.reduction.has_channels and in_turn and work.values_align(tiling.pack_size):
        constants["CHANNELS"] = "ALIGNED_CHANNELS"

    push = {"height": grouping.height, "width": grouping.width}
    if work.reduction.has_channels:
        push |= work.sample_push(operands, grouping.sample_rows) | {"plane": grouping.plane}
    push |= {"tile_width": tiling.tile_width, "cell_width": tiling.cell_width}
    push |= {"slab_rows": slab_rows, "sweep_rows": tiling.sweep_rows}
    of_groups = {
        "group_width": grouping.group_width * grouping.joined,
        "partial_count": partial_count,
    }
    push |= declared(shader, of_groups)

    spans = functools.partial(_spans, work, tiling.tile_width, slab_rows, partial_count)
    invocations_per_unit = 1 if tiling.serial else tiling.workgroup
    made = Pass(shader, constants, push, operands, spans, tiling.workgroup, invocations_per_unit)
    made = work.masked(made)
    units = grouping.batch * slabs * tiles
    if stage == "column_exchange":
        made = exchanging(
            builder.target,
            replace(made, together=slabs * tiles),
            teams=tiling.workgroup // team,
            partials=slabs,
            units=units,
            lag=schedule.lag,
            unit_bytes=slab_rows * tiling.tile_width * work.itemsize,
        )
    builder.launch(work.completed(made, units), units)


def _spans(
    work: Work, tile_width: int, slab_rows: int, partial_count: int, first: int, end: int
) -> dict[str, Span]:
    """What the units from `first` to `end` touch. An exchange has whole samples, in any order."""
    grouping = work.grouping
    height, width = grouping.height, grouping.width
    tiles, slabs = ceil_div(width, tile_width), ceil_div(height, slab_rows)
    first_tile, end_tile = wrapped((first, end), tiles)
    left, right = first_tile * tile_width, least(end_tile * tile_width, width)
    entry, slab = divmod(first // tiles, slabs)
    last_entry, last_slab = divmod((end - 1) // tiles, slabs)
    top = entry * height + slab * slab_rows
    bottom = last_entry * height + least((last_slab + 1) * slab_rows, height)

    elements = top * width + left, (bottom - 1) * width + right
    channels = left // grouping.plane, ceil_div(right, grouping.plane)
    if grouping.channels_are_rows:
        channels = 0, height
    spans = work.spans(elements, (entry, last_entry + 1), channels)

    group_width = grouping.group_width * grouping.joined
    first_group = (entry * width + left) // group_width
    end_group = ceil_div(last_entry * width + right, group_width)
    spans |= dict.fromkeys(work.results, (first_group, end_group))
    return spans | {"stats": (first_group * partial_count, end_group * partial_count)}
