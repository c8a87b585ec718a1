"""Plans groups that are spread over the rows of a sample: channels-last data, and inner axes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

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
from vknorm._planning.target import Target
from vknorm._view import ITEMSIZE, View

_STAT = ITEMSIZE["stat"]
# Wide groups that only cut into cells narrower than this are left to the row passes.
_NARROWEST_CELL = 32
# A partial must stand for this many bytes, to keep scratch memory under 2% of the tensor.
_BYTES_PER_PARTIAL = 64 * _STAT
# Rows that one invocation may take in turn: it bounds rounding and loop counts.
_MOST_SWEEPS = 1024
# Up to this height, single columns need no cooperation even on a GPU.
_SERIAL_HEIGHT = 32


@dataclass(frozen=True)
class Tiling:
    """See shaders/columns.glsl."""

    serial: bool
    workgroup: int
    pack: int
    cell: int
    tile: int
    sweep: int
    fold: int = 1  # rows come in multiples of this, where packs run across their ends


def tiling(target: Target, work: Work) -> Tiling | None:
    """Choose tiles, or return None if the row passes suit these groups better."""
    grouping, itemsize = work.grouping, work.tensors["x"].itemsize
    width, group = grouping.width, grouping.group_width
    widest = min(work.widest_pack, target.tuning.width or 4)
    pack = math.gcd(widest, width)
    low = group == 1 and grouping.height <= _SERIAL_HEIGHT and target.tuning.serial is None
    if target.serial or low:
        wide = group >= 8 * _NARROWEST_CELL
        return None if wide else Tiling(True, target.workgroup(), pack, 1, pack, 1)

    workgroup = target.workgroup(_STAT * (widest // math.gcd(group, widest) + 2))
    whole_rows = math.gcd(widest, width * grouping.height)
    fold = whole_rows // math.gcd(whole_rows, width)
    if fold > 1 and fold * width <= workgroup * whole_rows and grouping.groups <= workgroup:
        sweep = workgroup * whole_rows // width // fold * fold
        return Tiling(False, workgroup, whole_rows, group, width, sweep, fold)

    room = min(workgroup * pack, target.unit_elements)
    divisors = (n for n in range(min(group, room), 0, -1) if group % n == 0)
    cell = next(n for n in divisors if math.lcm(n, pack) <= room)
    if math.gcd(cell, pack) < math.gcd(group, pack):  # the shared memory was counted for less
        return None
    if cell < min(group, _NARROWEST_CELL):
        return None
    step = math.lcm(cell, pack)
    most = min(room, workgroup * cell, width)

    # Long runs suit the memory, and low samples need wide tiles to occupy a workgroup. Narrow
    # tiles make more units, and leave each fewer partials to merge.
    wanted = max(
        target.tuning.get(
            "tile_bytes",
            512
            if grouping.batch * grouping.height * width * itemsize > target.cores << 18
            else 128,
        )
        // itemsize,
        8 * workgroup * pack // grouping.height,
    )
    slabs = max(grouping.height * cell * itemsize // _BYTES_PER_PARTIAL, 1)
    while wanted * itemsize > 64 and grouping.batch * slabs * width < 4 * target.cores * wanted:
        wanted //= 2

    def waste(tile: int) -> float:
        """Idle invocations in the last tile and in a sweep, and distance from what is wanted."""
        used = (
            width / round_up(width, tile) * (workgroup * pack // tile * tile) / (workgroup * pack)
        )
        split_sectors = 0.1 if tile * itemsize % 32 and tile < width else 0
        return 0.1 * abs(math.log2(tile / wanted)) + split_sectors - used

    tile = min(range(step, most + 1, step), key=waste)
    return Tiling(False, workgroup, pack, cell, tile, workgroup * pack // tile)


def plan(builder: Builder, work: Work, tiles: Tiling) -> None:
    target, grouping = builder.target, work.grouping
    height, itemsize = grouping.height, work.tensors["x"].itemsize
    bound_rows = (
        (target.span_bytes - 2 * ALIGNMENT) // (4 * grouping.width) // tiles.fold * tiles.fold
    )
    if bound_rows < min(height, 16):
        raise DoesNotFit
    tiles = replace(tiles, sweep=min(tiles.sweep, bound_rows, height))
    most_rows = min(bound_rows, tiles.sweep * _MOST_SWEEPS)
    strips = grouping.batch * ceil_div(grouping.width, tiles.tile)
    operands = {**work.tensors, **work.values}

    def slab(units_per_core: int, least: int, most: int) -> int:
        rows = ceil_div(height * strips, units_per_core * target.cores)
        rows = round_up(max(min(rows, most), least), tiles.sweep)
        if target.tuning.segment:
            rows = round_up(ceil_div(target.tuning.segment, tiles.tile), tiles.fold)
        return min(rows, most_rows, height)

    if tiles.serial:
        reduce_rows = apply_rows = slab(1, 512, 512)
    else:
        least = max(ceil_div(_BYTES_PER_PARTIAL, tiles.cell * itemsize), 4 * tiles.sweep)
        reduce_rows = slab(
            target.tuning.get("reduce_units", 4),
            least,
            max(least, target.tuning.get("reduce_sweeps", 64) * tiles.sweep),
        )
        apply_rows = slab(
            target.tuning.get("apply_units", 4),
            4 * tiles.sweep,
            target.tuning.get("apply_sweeps", 16) * tiles.sweep,
        )

    whole = tiles.cell == grouping.group_width and height <= most_rows and not work.moments
    enough = height < 2 * reduce_rows or (
        not tiles.serial and strips >= 4 * target.cores and height <= 256 * tiles.sweep
    )
    if whole and (enough if target.tuning.method is None else target.tuning.method != "split"):
        _launch(builder, work, tiles, "column_apply", height, operands, 1, MEASURE=True)
        return

    parts = ceil_div(height, reduce_rows) * grouping.group_width // tiles.cell
    results = destination(builder, work, parts)
    measured = {**work.measured, **results}
    _launch(
        builder,
        work,
        tiles,
        "column_reduce",
        reduce_rows,
        measured,
        parts,
        MOMENTS="mean" in results,
    )
    few = (
        target.tuning.merge_parts
        or target.tuning.get("prologue", 4) * tiles.workgroup * tiles.cell // tiles.tile
    )
    if work.moments or tiles.serial or parts > few:
        results, parts = merge_fully(builder, work, results, parts), 1
    if not work.moments:
        operands |= results
        _launch(
            builder,
            work,
            tiles,
            "column_apply",
            apply_rows,
            operands,
            parts,
            BACKWARDS=True,
            MERGE=parts > 1,
        )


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
        result = work.spans(
            (top * width + left, (bottom - 1) * width + right),
            (entry, last_entry + 1),
            (left // grouping.plane, ceil_div(right, grouping.plane)),
        )
        groups = (entry * width + left) // group, ceil_div(last_entry * width + right, group)
        result["stats"] = groups[0] * parts, groups[1] * parts
        return result | dict.fromkeys(work.moments, groups)

    constants, push = work.constants(grouping.sample_rows)
    packs = target.tuning.packs or (1 if target.serial else 4)
    constants |= {**flags, "WIDTH": tiles.pack, "PACKS": packs, "NORM": work.norm}
    if "y" in operands:
        constants["ACTIVATION"] = work.activation.name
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
