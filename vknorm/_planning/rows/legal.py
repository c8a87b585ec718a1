"""Rows, and which schedules give the right result for them, however slowly."""

import math
from dataclasses import dataclass, replace

from vknorm._planning import exchange
from vknorm._planning.gapped import grain_of
from vknorm._planning.grouping import Grouping
from vknorm._planning.integers import ceil_div
from vknorm._planning.merge import MOST_MEMBER_PARTIALS
from vknorm._planning.overrides import Method
from vknorm._planning.target import Target
from vknorm._planning.winners import Traits, flag_trait
from vknorm._planning.work import Work

# The one-pass shader is built for only these counts of packs, so that lengths share pipelines.
HELD_PACK_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 26)
# The most elements that one invocation of a software driver takes, and the most rounds of loads
# that a member of a team makes. They bound the rounding error, and the length of a loop.
SERIAL_RUN = 4096
_MOST_ROUNDS = 1024
# A plain sum is rounded in each round, and softmax's bound is relative, so it gets fewer.
_MOST_DRIFTING_ROUNDS = 64
_LONGEST_DRIFTING_ROW = 1 << 19
# A ragged row with fewer packs than this would be mostly head and tail.
_SHORT_RAGGED_PACKS = 12


@dataclass(frozen=True)
class Schedule:
    """How rows are dealt out to teams. choice.py describes the methods."""

    method: Method
    team: int
    packs: int  # that a member loads at once
    teams_per_row: int = 1  # each of which reads the whole row, and writes a part of it
    early_affine: bool = True  # whether weight and bias are loaded together with x
    segment: int = 0  # the elements that one team measures, in a split or an exchange
    merge_pass: bool = False  # whether a split merges its partials in a pass of their own
    lag: int = 0  # the bytes by which an exchange's writing runs behind; 0 if it holds its segment
    late_load: bool = False  # whether an exchange starts its second reading only after its wait

    @property
    def traits(self) -> Traits:
        """Tuning files store these names. Each factor weighs how much a difference matters."""
        numbers = {
            "packs": 1.5 * math.log2(self.packs),
            "team": math.log2(self.team),
            "shares": math.log2(self.teams_per_row),
            "early": flag_trait(self.early_affine),
        }
        if self.method == "split":
            numbers["segment"] = math.log2(self.segment) / 2
            numbers["merge"] = flag_trait(self.merge_pass)
        if self.method == "exchange":
            numbers["late"] = flag_trait(self.late_load)
            return exchange.traits(self.lag, numbers)
        return Traits(self.method, numbers)


class Rows:
    """The rows of one piece of work on one target: `per_entry` for each entry of the batch."""

    def __init__(
        self, target: Target, work: Work, length: int, per_entry: int, pack_size: int | None = None
    ) -> None:
        self.target = target
        self.work = work
        self.length = length
        self.per_entry = per_entry
        self.count = work.grouping.batch * per_entry
        self.pack_size = pack_size or _pack_size(target, work, length)
        self.packs = max(length // self.pack_size, 1)  # in one row

    @classmethod
    def of_groups(cls, target: Target, work: Work) -> "Rows":
        """One row for each run of memory that belongs to one group."""
        grouping = work.grouping
        return cls(target, work, grouping.group_width, grouping.height * grouping.groups)

    @classmethod
    def elementwise(cls, target: Target, work: Work) -> "Rows":
        """Rows as long as the per-channel values allow, so that odd sizes cost nothing."""
        grouping = work.grouping
        length = grouping.width
        sample_rows = grouping.sample_rows * grouping.height
        if grouping.group_channels <= target.unit_elements:
            length, sample_rows = length * sample_rows, 1
        flat = Grouping(
            batch=grouping.batch * grouping.height * grouping.width // length,
            height=1,
            groups=1,
            group_channels=grouping.group_channels,
            plane=grouping.plane,
            sample_rows=sample_rows,
            samples=grouping.samples,
            channel_block=grouping.channel_block,
        )
        return cls(target, replace(work, grouping=flat), length, 1)

    @property
    def is_ragged(self) -> bool:
        """Whether a row may start or end inside a pack."""
        return self.length % self.pack_size > 0

    @property
    def may_take_whole(self) -> bool:
        """Whether one team may measure and write a whole row, as one_pass and reread do."""
        is_whole_group = self.work.grouping.height == 1
        return is_whole_group and not self.work.results and self.length <= self._longest_whole

    @property
    def fits_registers(self) -> bool:
        """Whether a workgroup can hold a row. A software driver has no teams to do so."""
        return not self.target.serial and self.length <= self.target.register_elements

    @property
    def may_share(self) -> bool:
        """Whether several teams may take one row. In place, one would overwrite another's input."""
        return not (self.work.in_place or self.target.serial)

    @property
    def may_hold_unconverted(self) -> bool:
        """Whether 16-bit packs can wait in registers as the words that were loaded."""
        x = self.work.tensors["x"]
        loads_whole_packs = self.pack_size == grain_of(x) == 8
        return loads_whole_packs and x.itemsize == 2 and "residual" not in self.work.tensors

    @property
    def _longest_whole(self) -> int:
        longest = self.target.unit_elements
        if self.work.reduction.sums_drift:
            longest = min(longest, _LONGEST_DRIFTING_ROW)
        if self.target.serial:
            longest = min(longest, SERIAL_RUN)
        return longest

    def allows(self, schedule: Schedule) -> bool:
        """Whether a schedule that suited other sizes is right for these too."""
        team = schedule.team
        if schedule.method == "exchange":
            return self.may_exchange(team, schedule.segment, schedule.lag)
        if schedule.method == "split":
            most_partials = team * MOST_MEMBER_PARTIALS
            return schedule.merge_pass or self.partials(schedule.segment) <= most_partials
        if self.target.serial:
            return self.length <= self._longest_whole
        if schedule.method == "one_pass":
            rounds = 1
        else:
            rounds = _MOST_DRIFTING_ROUNDS if self.work.reduction.sums_drift else _MOST_ROUNDS
        return self.length <= self._longest_whole and self.packs <= team * schedule.packs * rounds

    def may_exchange(self, team: int, segment: int, lag: int) -> bool:
        work, target = self.work, self.target
        is_whole_group = work.grouping.height == 1 and self.length <= target.unit_elements
        fits = 1 < self.partials(segment) <= exchange.most_partials(target, team, lag)
        return work.may_exchange(target) and is_whole_group and fits

    def stays_in_one_channel(self, segment: int) -> bool:
        """Whether each segment is whole packs of one channel, and so has one weight and bias."""
        grouping = self.work.grouping
        if not self.work.reduction.has_channels or grouping.channel_block > 1 or self.is_ragged:
            return False
        return grouping.group_channels == 1 or grouping.plane % segment == 0

    def held_packs(self, team: int) -> int:
        """The packs that each member needs room for, if that team holds a row."""
        needed = ceil_div(self.packs, team)
        return next((count for count in HELD_PACK_COUNTS if count >= needed), needed)

    def segment(self, team: int, packs: int) -> int:
        """The elements of a segment in which each member loads that many packs."""
        elements = SERIAL_RUN if self.target.serial else team * packs * self.pack_size
        return min(elements, self.target.unit_elements)

    def partials(self, segment: int) -> int:
        """How many partials a group has, if each segment of that length leaves one."""
        return ceil_div(self.packs, max(segment // self.pack_size, 1)) * self.work.grouping.height


def _pack_size(target: Target, work: Work, length: int) -> int:
    """The elements that an invocation moves with one access."""
    # A software driver pays for each turn of a loop, so there packs are as large as they come.
    size = 8 if target.serial else work.largest_pack
    # A short row takes smaller packs that divide it, down to one 32-bit word.
    word = 4 // min(view.itemsize for view in work.tensors.values())
    while size > word and length % size and length < _SHORT_RAGGED_PACKS * size:
        size //= 2
    # In a layer norm of 8n + 4 features, packs of 4 leave no head or tail. The planes of images
    # vary more, and the same rule would add pipelines for them.
    of_features = work.grouping.plane == 1 and work.reduction.has_channels and not target.serial
    if of_features and size == 8 and length % 8 == 4:
        return 4
    return size
