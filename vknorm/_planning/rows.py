"""Plans groups whose elements are neighbours in memory: channels-first data, and trailing axes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from vknorm._planning.builder import (
    Builder,
    Pass,
    Span,
    activation_push,
    ceil_div,
    division,
    power_above,
)
from vknorm._planning.grouping import Grouping, Work, wrapped
from vknorm._planning.merge import destination, merge_fully
from vknorm._planning.strided import is_aligned
from vknorm._planning.target import Target
from vknorm._view import View

# The counts of packs that the one-pass shader is built for: few, so that lengths share pipelines.
_PACK_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 16, 20, 32, 40)
# A row with fewer packs than this would be mostly head and tail.
_SHORT_RAGGED_PACKS = 16
# Elements for one invocation of a software driver: enough to hide its start, and within its cache.
_SERIAL_RUN = 4096
# Invocations that keep one core busy.
_CORE_INVOCATIONS = 1024


@dataclass(frozen=True)
class _Cut:
    """How rows are dealt out to teams."""

    team: int
    packs: int  # that a member holds at once
    segment_packs: int | None = None  # None for the whole row


class _Rows:
    """The rows of one piece of work, and passes over them."""

    def __init__(self, builder: Builder, work: Work, length: int, per_entry: int) -> None:
        self.builder, self.work, self.length = builder, work, length
        self.per_entry = per_entry
        self.count = work.grouping.batch * per_entry
        self.width = self._pack_width()
        self.packs = max(length // self.width, 1)

    def _pack_width(self) -> int:
        width = min(self.builder.target.tuning.width or 8, self.work.widest_pack)
        if self.length < _SHORT_RAGGED_PACKS * width:
            halves = any(view.itemsize == 2 for view in self.work.tensors.values())
            return max(math.gcd(self.length, width), min(2 if halves else 1, width))
        return width

    def segments(self, cut: _Cut) -> int:
        return ceil_div(self.packs, cut.segment_packs or self.packs)

    def _channels(self) -> dict[str, int | str]:
        """How the shader finds the per-channel values of a pack."""
        grouping, width = self.work.grouping, self.width
        if grouping.group_channels == 1:
            return {"ROW_IS_ONE_CHANNEL": True}
        if grouping.plane % width == 0:
            return {"CHANNELS": "ONE_CHANNEL"}
        if grouping.plane > width:
            return {"CHANNELS": "TWO_CHANNELS"}
        aligned = all(
            is_aligned(v) and v.strides[0] % width == 0 for v in self.work.values.values()
        )
        if grouping.plane == 1 and grouping.group_channels % width == 0 and aligned:
            return {"CHANNELS": "ALIGNED_CHANNELS"}
        return {"CHANNELS": "ANY_CHANNELS"}

    def _spans(self, cut: _Cut, parts: int, first: int, end: int) -> dict[str, Span]:
        grouping, segments = self.work.grouping, self.segments(cut)
        (row, segment), (last_row, last_segment) = (
            divmod(first, segments),
            divmod(end - 1, segments),
        )
        step = (cut.segment_packs or self.packs) * self.width
        start = segment * step
        stop = min((last_segment + 1) * step + self.width - 1, self.length)
        if last_segment == segments - 1:
            stop = self.length
        groups = wrapped((row, last_row + 1), grouping.groups)
        channels = 0, grouping.group_channels
        if row == last_row:
            planes = start // grouping.plane, ceil_div(stop, grouping.plane)
            channels = wrapped(planes, grouping.group_channels)
        entries = row // self.per_entry, last_row // self.per_entry + 1
        spans = self.work.spans(
            (row * self.length + start, last_row * self.length + stop),
            entries,
            (
                groups[0] * grouping.group_channels + channels[0],
                (groups[1] - 1) * grouping.group_channels + channels[1],
            ),
        )
        results = (
            entries[0] * grouping.groups + groups[0],
            (entries[1] - 1) * grouping.groups + groups[1],
        )
        if grouping.height == 1:
            results = row, last_row + 1
        spans["stats"] = results[0] * parts, results[1] * parts
        return spans | dict.fromkeys(self.work.moments, results)

    def make_pass(
        self,
        shader: str,
        cut: _Cut,
        operands: Mapping[str, View],
        parts: int = 1,
        **flags: int | str,
    ) -> Pass:
        work, grouping, builder = self.work, self.work.grouping, self.builder
        constants, push = work.constants(grouping.sample_rows * self.per_entry)
        constants |= flags
        constants |= {
            "WIDTH": self.width,
            "PACKS": cut.packs,
            "RAGGED": self.length % self.width > 0,
        }
        constants["SEGMENTED"] = cut.segment_packs is not None
        if cut.team > 1:
            constants["TEAM"] = cut.team
        if work.values.keys() & operands.keys():
            constants |= self._channels() | {"GROUPED": grouping.groups > 1}
        if "y" in operands:
            constants["ACTIVATION"] = work.activation.name
        if shader != "scale_shift":
            constants["NORM"] = work.norm
        push |= {
            "row_length": self.length,
            "segments": self.segments(cut),
            "segment_packs": cut.segment_packs or self.packs,
            "groups": grouping.groups,
            "group_channels": grouping.group_channels,
            "group_rows": grouping.height,
            "plane": grouping.plane,
            "parts": parts,
            "eps": work.eps,
            **division("plane", grouping.plane),
            **division("channels", grouping.group_channels),
            **activation_push(work.activation),
        }
        return Pass(
            builder.variant(shader, None if shader == "scale_shift" else cut.team),
            constants,
            push,
            operands,
            lambda first, end: self._spans(cut, parts, first, end),
            max(
                cut.team, min(builder.target.workgroup(), builder.target.tuning.get("rows_wg", 128))
            ),
            cut.team,
        )

    def launch(
        self,
        shader: str,
        cut: _Cut,
        operands: Mapping[str, View],
        parts: int = 1,
        **flags: int | str,
    ) -> None:
        work = self.make_pass(shader, cut, operands, parts, **flags)
        self.builder.launch(work, self.count * self.segments(cut))


def plan(builder: Builder, work: Work) -> None:
    grouping = work.grouping
    rows = _Rows(builder, work, grouping.group_width, grouping.height * grouping.groups)
    operands = {**work.tensors, **work.values}
    method = _method(builder.target, rows)
    if method == "one_pass":
        rows.launch("row_norm", _register_cut(builder.target, rows), operands)
    elif method == "reread":
        cut = _streaming_cut(builder.target, rows, builder.target.largest_workgroup())
        rows.launch("row_apply", cut, operands, MEASURE=True)
    else:
        _split(builder, rows)


def scale_shift(builder: Builder, work: Work) -> None:
    """Take rows as long as the per-channel values allow, so that odd sizes cost nothing."""
    grouping = work.grouping
    lines = grouping.sample_rows * grouping.height
    if grouping.group_channels > builder.target.unit_elements:
        length, sample_rows = grouping.width, lines
    else:
        length, sample_rows = grouping.width * lines, 1
    batch = grouping.batch * grouping.height * grouping.width // length
    flat = Grouping(
        batch, 1, 1, grouping.group_channels, grouping.plane, sample_rows, grouping.samples
    )
    rows = _Rows(builder, replace(work, grouping=flat), length, 1)
    rows.launch("scale_shift", _apply_cut(builder.target, rows), {**work.tensors, **work.values})


def _method(target: Target, rows: _Rows) -> str:
    if rows.work.moments or rows.work.grouping.height > 1 or rows.length > target.unit_elements:
        return "split"
    forced = target.tuning.method
    if target.serial:
        whole = rows.length <= _SERIAL_RUN * (1 if forced is None else 8) and forced != "split"
        return "reread" if whole else "split"
    if rows.length <= target.register_elements and forced in (None, "one_pass"):
        return "one_pass"
    if forced:
        return "reread" if forced == "reread" else "split"
    plenty = rows.count >= 8 * target.cores and rows.length <= 4 * target.register_elements
    return "reread" if plenty else "split"


def _register_cut(target: Target, rows: _Rows) -> _Cut:
    """About 64 bytes an invocation; less where the rows are too few to fill the device."""
    largest = target.largest_workgroup()
    wanted = target.tuning.packs or (4 if rows.width > 2 else 8)
    team = max(power_above(ceil_div(rows.packs, wanted)), min(power_above(rows.packs), 8))
    while rows.count * team < target.cores * _CORE_INVOCATIONS // 2 and 2 * team < rows.packs:
        team *= 2
    team = min(target.tuning.team or team, largest)
    needed = ceil_div(rows.packs, team)
    return _Cut(team, next((count for count in _PACK_COUNTS if count >= needed), needed))


def _streaming_cut(target: Target, rows: _Rows, largest_team: int) -> _Cut:
    packs = target.tuning.packs or (2 if target.serial else 4)
    team = min(power_above(ceil_div(rows.packs, packs)), target.tuning.team or largest_team)
    return _Cut(1 if target.serial else min(team, target.largest_workgroup()), packs)


def _segmented(target: Target, rows: _Rows, cut: _Cut, rounds: int) -> _Cut:
    """Give each member `rounds` loads of its packs."""
    elements = _SERIAL_RUN if target.serial else cut.team * cut.packs * rounds * rows.width
    elements = min(target.tuning.segment or elements, target.unit_elements)
    return replace(cut, segment_packs=max(elements // rows.width, 1))


def _apply_cut(target: Target, rows: _Rows) -> _Cut:
    cut = _streaming_cut(target, rows, target.workgroup())
    return _segmented(target, rows, cut, target.tuning.get("apply_rounds", 1))


def _split(builder: Builder, rows: _Rows) -> None:
    target, work = builder.target, rows.work
    cut = _streaming_cut(target, rows, target.workgroup())
    # Longer segments leave fewer partials, while there are enough of them to fill the device.
    spare = rows.count * rows.packs // (cut.packs * target.cores * _CORE_INVOCATIONS * 4)
    cut = _segmented(target, rows, cut, target.tuning.get("reduce_rounds", min(max(spare, 1), 8)))
    parts = rows.segments(cut) * work.grouping.height
    results = destination(builder, work, parts)
    reduce = rows.make_pass(
        "row_reduce", cut, {**work.measured, **results}, parts, MOMENTS="mean" in results
    )
    apply_cut = _apply_cut(target, rows)
    few = min(target.tuning.merge_parts or max(2 * apply_cut.team, 16), target.unit_elements)

    batch = target.tuning.get("batch_bytes", 0) // (rows.length * work.tensors["x"].itemsize)
    if batch and parts <= few:
        operands = {**work.tensors, **work.values, **results}
        apply = rows.make_pass("row_apply", apply_cut, operands, parts, MERGE=True)
        a, r = rows.segments(apply_cut), rows.segments(cut)
        builder.launch(reduce, min(batch, rows.count) * r)
        for first in range(0, rows.count, batch):
            mid, end = min(first + batch, rows.count), min(first + 2 * batch, rows.count)
            builder.launch(apply, mid * a, first * a)
            builder.launch(reduce, end * r, mid * r, barrier=False)
        return

    builder.launch(reduce, rows.count * rows.segments(cut))
    if work.moments or parts > few:
        results, parts = merge_fully(builder, work, results, parts), 1
    if not work.moments:
        operands = {**work.tensors, **work.values, **results}
        rows.launch("row_apply", apply_cut, operands, parts, MERGE=parts > 1, BACKWARDS=True)
