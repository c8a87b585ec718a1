"""Passes over rows (shaders/rows.glsl): their constants, and what each unit of work touches."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from vknorm._planning.builder import Builder, Pass, Span, activation_push, ceil_div, division
from vknorm._planning.grouping import Work, wrapped
from vknorm._view import View

# A row with fewer packs than this would be mostly head and tail.
_SHORT_RAGGED_PACKS = 12
# Teams smaller than this share a workgroup.
_SMALLEST_WORKGROUP = 128


@dataclass(frozen=True)
class Cut:
    """How rows are dealt out to teams."""

    team: int
    packs: int  # that a member holds at once
    segment_packs: int | None = None  # None for the whole row
    reads_row: bool = False  # each team reads the whole row, and writes its segment


class Rows:
    """The rows of one piece of work, and passes over them."""

    def __init__(self, builder: Builder, work: Work, length: int, per_entry: int) -> None:
        self.builder, self.work, self.length = builder, work, length
        self.per_entry = per_entry
        self.count = work.grouping.batch * per_entry
        self.width = self._pack_width()
        self.packs = max(length // self.width, 1)

    def _pack_width(self) -> int:
        # A software driver pays for each turn of a loop, so there packs are as wide as they come.
        serial = self.builder.target.serial
        width = math.gcd(8, self.work.period or 0) if serial else self.work.widest_pack
        narrowest = 4 // min(view.itemsize for view in self.work.tensors.values())
        while (
            width > narrowest and self.length % width and self.length < _SHORT_RAGGED_PACKS * width
        ):
            width //= 2
        return width

    def segments(self, cut: Cut) -> int:
        return ceil_div(self.packs, cut.segment_packs or self.packs)

    @property
    def nbytes(self) -> int:
        return self.length * self.work.tensors["x"].itemsize

    def channels(self) -> dict[str, int | str]:
        """How the shader finds the per-channel values of a pack."""
        grouping, width = self.work.grouping, self.width
        if grouping.group_channels == 1:
            return {"ROW_IS_ONE_CHANNEL": True}
        if grouping.plane % width == 0:
            return {"CHANNELS": "ONE_CHANNEL"}
        if grouping.plane > width:
            return {"CHANNELS": "TWO_CHANNELS"}
        aligned = self.work.values_align(width)
        if grouping.plane == 1 and grouping.group_channels % width == 0 and aligned:
            return {"CHANNELS": "ALIGNED_CHANNELS"}
        return {"CHANNELS": "ANY_CHANNELS"}

    def _spans(self, cut: Cut, parts: int, first: int, end: int) -> dict[str, Span]:
        grouping, segments = self.work.grouping, self.segments(cut)
        (row, segment), (last_row, last_segment) = (
            divmod(first, segments),
            divmod(end - 1, segments),
        )
        step = (cut.segment_packs or self.packs) * self.width
        start = 0 if cut.reads_row else segment * step
        stop = min((last_segment + 1) * step + self.width - 1, self.length)
        if last_segment == segments - 1 or cut.reads_row:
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

    def launch(
        self,
        shader: str,
        cut: Cut,
        operands: Mapping[str, View],
        parts: int = 1,
        **flags: int | str,
    ) -> None:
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
            constants |= self.channels() | {"GROUPED": grouping.groups > 1}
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
        made = Pass(
            builder.variant(shader, None if shader == "scale_shift" else cut.team),
            constants,
            push,
            operands,
            lambda first, end: self._spans(cut, parts, first, end),
            max(cut.team, min(builder.target.workgroup(), _SMALLEST_WORKGROUP)),
            cut.team,
        )
        builder.launch(made, self.count * self.segments(cut))
