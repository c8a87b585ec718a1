"""Plans groups that are spread over the rows of a sample: channels-last data, and inner axes."""

import math
from collections.abc import Mapping
from dataclasses import replace

from vknorm._planning.builder import (
    Builder,
    DoesNotFit,
    Pass,
    Span,
    activation_push,
    ceil_div,
    power_above,
    round_up,
)
from vknorm._planning.grouping import Work, wrapped
from vknorm._planning.merge import destination, merge_fully
from vknorm._planning.plan import ALIGNMENT
from vknorm._planning.tiling import BYTES_PER_PARTIAL, Tiling
from vknorm._view import View

# Sweeps that one invocation may take in turn: it bounds rounding and loop counts.
_MOST_SWEEPS = 1024
# Sweeps of a slab: enough to pay for a workgroup's start; when reducing, also for its merging.
_FEWEST_SWEEPS, _APPLY_SWEEPS, _REDUCE_SWEEPS = 4, 8, 64
# Up to this many, a tile that is read twice is mostly still in the cache.
_REREAD_SWEEPS = 256
_SERIAL_SLAB = 512
# Partials that a member may merge before it applies them.
_PROLOGUE_PARTS = 4


def plan(builder: Builder, work: Work, tiles: Tiling) -> None:
    target, grouping, height = builder.target, work.grouping, work.grouping.height
    bound_rows = (target.span_bytes - 2 * ALIGNMENT) // (4 * grouping.width)
    bound_rows -= bound_rows % tiles.fold
    if bound_rows < min(height, 16):
        raise DoesNotFit
    tiles = replace(tiles, sweep=min(tiles.sweep, bound_rows, height))
    most_rows = min(bound_rows, tiles.sweep * _MOST_SWEEPS, height)
    strips = grouping.batch * ceil_div(grouping.width, tiles.tile)
    itemsize = work.tensors["x"].itemsize

    def slab(units_per_core: int, most_sweeps: int, least_rows: int = 1) -> int:
        rows = min(
            ceil_div(height * strips, units_per_core * target.cores), most_sweeps * tiles.sweep
        )
        rows = round_up(max(rows, least_rows, _FEWEST_SWEEPS * tiles.sweep), tiles.sweep)
        if target.tuning.segment:
            rows = round_up(ceil_div(target.tuning.segment, tiles.tile), tiles.fold)
        elif tiles.serial:
            rows = _SERIAL_SLAB
        return min(rows, most_rows)

    large = target.is_large(work.nbytes)
    reduce_rows = slab(
        2 * itemsize if large else 1 + itemsize // 2,
        _REDUCE_SWEEPS,
        ceil_div(BYTES_PER_PARTIAL, tiles.cell * itemsize),
    )
    operands = {**work.tensors, **work.values}
    if tiles.cell == grouping.group_width and height == most_rows and not work.moments:
        plenty = strips >= 4 * target.cores and height <= _REREAD_SWEEPS * tiles.sweep
        chosen = height < 2 * reduce_rows or (plenty and not tiles.serial)
        if chosen if target.tuning.method is None else target.tuning.method != "split":
            _launch(builder, work, tiles, "column_apply", height, operands, 1, MEASURE=True)
            return

    parts = ceil_div(height, reduce_rows) * grouping.group_width // tiles.cell
    results = destination(builder, work, parts)
    measured, final = {**work.measured, **results}, "mean" in results
    _launch(builder, work, tiles, "column_reduce", reduce_rows, measured, parts, MOMENTS=final)
    few = target.tuning.merge_parts or _PROLOGUE_PARTS * tiles.workgroup * tiles.cell // tiles.tile
    if work.moments or tiles.serial or parts > few:
        results, parts = merge_fully(builder, work, results, parts), 1
    if not work.moments:
        rows, flags = (
            slab(3, _APPLY_SWEEPS * (2 if parts > 1 else 1)),
            {"BACKWARDS": True, "MERGE": parts > 1},
        )
        _launch(builder, work, tiles, "column_apply", rows, {**operands, **results}, parts, **flags)


def _launch(
    builder: Builder,
    work: Work,
    tiles: Tiling,
    shader: str,
    slab_rows: int,
    operands: Mapping[str, View],
    parts: int,
    **flags: int | str,
) -> None:
    grouping, target = work.grouping, builder.target
    height, width, group = grouping.height, grouping.width, grouping.group_width
    across, slabs = ceil_div(width, tiles.tile), ceil_div(height, slab_rows)

    def spans(first: int, end: int) -> dict[str, Span]:
        left, right = wrapped((first, end), across)
        left, right = left * tiles.tile, min(right * tiles.tile, width)
        (entry, slab), (last_entry, last_slab) = (
            divmod(u // across, slabs) for u in (first, end - 1)
        )
        top = entry * height + slab * slab_rows
        bottom = last_entry * height + min((last_slab + 1) * slab_rows, height)
        channels = left // grouping.plane, ceil_div(right, grouping.plane)
        result = work.spans(
            (top * width + left, (bottom - 1) * width + right),
            (entry, last_entry + 1),
            (0, height) if grouping.channels_are_rows else channels,
        )
        groups = (entry * width + left) // group, ceil_div(last_entry * width + right, group)
        result["stats"] = groups[0] * parts, groups[1] * parts
        return result | dict.fromkeys(work.moments, groups)

    constants, push = work.constants(grouping.sample_rows)
    deep = (
        target.kind == "discrete"
        and target.is_large(work.nbytes)
        and work.tensors["x"].itemsize == 4
    )
    packs = 1 if target.serial else 8 if deep else 4
    constants |= {**flags, "WIDTH": tiles.pack, "PACKS": packs, "NORM": work.norm}
    if "y" in operands:
        constants |= {"ACTIVATION": work.activation.name, "BY_ROW": grouping.channels_are_rows}
    run = constants["RUN"] = math.gcd(tiles.cell, tiles.pack)
    merged = parts if "MERGE" in flags else tiles.sweep * tiles.cell // run
    members = 1 << (tiles.workgroup * tiles.cell // tiles.tile).bit_length() - 1
    members = min(members, power_above(merged))
    if not tiles.serial:
        constants["TEAM"] = members
    if grouping.plane == 1 and tiles.fold == 1 and work.values_align(tiles.pack):
        constants["CHANNELS"] = "ALIGNED_CHANNELS"
    push |= {
        "height": height,
        "width": width,
        "group_width": group,
        "plane": grouping.plane,
        "tiles": across,
        "tile_width": tiles.tile,
        "slabs": slabs,
        "slab_rows": slab_rows,
        "sweep_rows": tiles.sweep,
        "cell_width": tiles.cell,
        "parts": parts,
        "eps": work.eps,
        **activation_push(work.activation),
    }
    name = builder.variant(f"{shader}.serial") if tiles.serial else builder.variant(shader, members)
    team = 1 if tiles.serial else tiles.workgroup
    units = grouping.batch * slabs * across
    builder.launch(Pass(name, constants, push, operands, spans, tiles.workgroup, team), units)
