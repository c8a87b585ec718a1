"""The numbers that schedules are chosen by. They decide speed, and never whether a plan is right.

Those of a discrete GPU were fitted to an H100, and the modest ones are cautious guesses. The
glossary in docs/architecture.md explains the words. Each `choice.py` says how a number is used.
"""

from dataclasses import dataclass, replace
from typing import Generic, TypeVar

KIB, MIB = 1 << 10, 1 << 20

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class ByDtype(Generic[_Value]):
    """A setting that has one value for 16-bit data, and another for float32."""

    half: _Value
    float32: _Value

    def of(self, itemsize: int) -> _Value:
        return self.float32 if itemsize == 4 else self.half


@dataclass(frozen=True)
class OnePassRules:
    """For rows that a team holds in its registers."""

    # A row fits if no invocation of the largest workgroup has more elements of it than this.
    elements_to_fit: int = 32
    # A smaller team may hold a row too, with up to this many elements in each member.
    most_elements: int = 104
    # A member should have this many packs, to make up for its part in the team's sums.
    member_packs: int = 3
    # A ragged row takes a larger team, whose spare members load the head and the tail.
    ragged_member_packs: int = 2
    smallest_team: int = 2
    # How many teams should fit into a core, so that one can load while another computes. The
    # second is for when the rows outnumber the cores.
    teams_per_core: int = 1
    teams_per_busy_core: int = 1
    # Whether a 16-bit row that would take all of a core's registers is read twice instead.
    rereads_long_halves: bool = False
    # Where rows are few, up to this many teams hold the same row, and each writes a part of it.
    most_teams_per_row: int = 1
    # Whether weight and bias are loaded together with x, where there are registers to spare. There
    # are if a member holds no more than these elements of one channel, or a small team's member no
    # more than these packs of several.
    early_affine: bool = False
    early_affine_elements: int = 48
    early_affine_packs: int = 4


@dataclass(frozen=True)
class RereadRules:
    """For rows that one dispatch reads twice, in the hope that the second reading is cached."""

    # With a core for each team, at least this fraction of the cores must have work, and a row's
    # teams must read no more than these bytes again.
    least_busy_fraction: float = 0.7
    most_bytes_read_again: int = 0
    # With plenty of rows, a row may be this many times as long as one that fits the registers.
    most_register_lengths: int = 2
    most_teams_per_row: int = 1
    # Each member keeps this many loads in flight.
    packs: int = 4


@dataclass(frozen=True)
class RowExchangeRules:
    """For rows whose workgroups exchange their partials within one dispatch."""

    # Besides a split, an exchange beats a team for each row from this length, if cores outnumber
    # the rows. It also does beyond the second length, for float32 packs that cross channels.
    length_with_idle_cores: int = 32768
    length_with_mixed_packs: int = 16384
    # A whole tensor of up to these bytes fits the device's registers, and needs no lag.
    most_held_bytes: int = 6 * MIB
    # A member's packs. A segment within one channel has one weight and one bias, which leaves
    # registers for more.
    packs: int = 4
    packs_within_one_channel: int = 8
    # Every workgroup merges all of its row's partials, so longer rows take larger teams.
    largest_team: ByDtype[int] = ByDtype(half=256, float32=512)
    most_partials: ByDtype[int] = ByDtype(half=512, float32=256)
    # The row and the lag must both stay in the cache. So rows beyond this length take a lag that is
    # shorter in proportion.
    lag: int = 6 * MIB
    length_with_full_lag: int = 700_000


@dataclass(frozen=True)
class RowRules:
    # What a member loads at once unless there is a reason for more, as elements and as packs.
    usual_elements: int = 32
    usual_packs: int = 8
    # Rows of a few elements pass through shared memory, which large workgroups fill too soon. A
    # workgroup is the smallest that takes this many packs of them.
    packs_of_short_rows: int = 160
    # A shorter row is not worth several teams.
    length_for_several_teams: int = 8192
    # In a split, a team loads this many times at most before it leaves a partial.
    most_split_rounds: ByDtype[int] = ByDtype(half=2, float32=4)
    # With more partials than this for each member, they get a merging pass of their own.
    partials_per_member: int = 2
    one_pass: OnePassRules = OnePassRules()
    reread: RereadRules = RereadRules()
    exchange: RowExchangeRules = RowExchangeRules()


@dataclass(frozen=True)
class TileRules:
    """For the width of a tile of columns."""

    # Each column has its own coefficients in registers, and eight cost more than they save.
    largest_pack: int = 4
    # A wide group that can only be cut into cells narrower than this is left to the row passes.
    narrowest_cell: int = 32
    # Up to this height a single column needs no team, even on a GPU.
    serial_height: int = 32
    # From this width of a group, a software driver takes each of its rows as a run of memory.
    serial_group_width: int = 256
    # The bytes across a tile. A narrow tile leaves fewer partials, and a wide one loads better.
    usual_bytes: int = 160
    fewest_bytes: int = 64
    # Being twice as wide or narrow as wanted is as bad as this fraction of idle invocations.
    penalty: float = 0.1


@dataclass(frozen=True)
class SlabRules:
    """For the height of a slab of columns, which is counted in sweeps."""

    # This many sweeps pay for starting a workgroup.
    fewest_sweeps: int = 4
    # A slab is at most this high when it is applied, and when it is measured.
    apply_sweeps: int = 16
    measure_sweeps: int = 64
    # Up to this height, most of a strip is still in the cache when it is read again.
    reread_sweeps: int = 256
    # Below those heights, slabs are as high as gives each core this many of them.
    per_core: int = 2
    # A software driver's slab has this many rows.
    serial_rows: int = 512
    # An invocation loads several sweeps at once: the most among these that leave the last round of
    # loads nearly full, so that idle sweeps add no more than this fraction.
    split_packs: tuple[int, ...] = (4,)
    reread_packs: tuple[int, ...] = (4,)
    most_idle_fraction: float = 0.5
    # With more partials than this for each invocation, they get a merging pass of their own.
    partials_per_member: int = 4


@dataclass(frozen=True)
class ColumnExchangeRules:
    """For columns whose workgroups exchange their partials within one dispatch."""

    tile_width: int = 40
    # A tensor is held if no core needs registers for more slabs than this.
    held_slabs_per_core: int = 2
    # Otherwise the writing lags. That takes enough strips to keep it up, each low enough to stay
    # in the cache.
    fewest_strips: int = 8
    greatest_height: ByDtype[int] = ByDtype(half=8192, float32=16384)
    lag: int = 4 * MIB


@dataclass(frozen=True)
class LrnRules:
    """How many lines of results an invocation computes from the windows that it holds."""

    lines_of_a_square: int = 4
    lines_of_channel_blocks: int = 4
    lines_of_planes: int = 6
    lines_of_planes_in_packs_of_8: int = 3


@dataclass(frozen=True)
class PlainRules:
    """For the reductions that give one number for each group."""

    # The packs that an invocation loads at once.
    row_loads: int = 4
    column_loads: int = 8
    serial_loads: int = 2
    # A second dispatch takes as long as this many rounds of loads, so no shorter group is split.
    few_rounds: int = 4
    # Nor is any, if whole groups give work to this fraction of the cores. The first is enough to
    # keep memory busy, and the second is for when there is much arithmetic for each byte.
    cores_to_load: float = 0.45
    cores_to_compute: float = 0.9
    # Otherwise each core gets this many parts.
    segments_per_core: int = 4
    slabs_per_core: int = 2
    # A row's team grows until each core has this many invocations.
    invocations_per_core: int = 512
    smallest_row_team: int = 8
    # Rows of up to this many bytes go by columns.
    short_row_bytes: int = 8
    # The columns of a tile: the most, and those for a large tensor that must be split anyway.
    widest_tile: int = 256
    tile_of_large_split: int = 64
    # With this many packs of columns for each core, those up to this height need no teams.
    serial_columns_per_core: int = 384
    serial_height_of_many: int = 256


@dataclass(frozen=True)
class Rules:
    # One submission moves at most these bytes, which is tens of milliseconds on a slow device.
    submission_bytes: int = 512 * MIB
    # A tensor is large from these bytes for each core: a pass then takes far longer than its start.
    large_bytes_per_core: int = 256 * KIB
    # Beyond 256 invocations, small GPUs run out of registers.
    largest_workgroup: int = 256
    usual_workgroup: int = 256
    # This is for LRN, and for small teams that share a workgroup.
    small_workgroup: int = 128
    # Software drivers spread workgroups over threads, so they want many small ones.
    serial_workgroup: int = 16
    # This many neighbouring invocations read a run of memory that is long enough for full speed.
    coalescing_team: int = 32
    # This many invocations keep one core busy.
    invocations_per_core: int = 1024
    # From this many units of work for each core, there are plenty, and no core is ever idle.
    plenty_per_core: int = 4

    rows: RowRules = RowRules()
    tiles: TileRules = TileRules()
    slabs: SlabRules = SlabRules()
    column_exchange: ColumnExchangeRules = ColumnExchangeRules()
    lrn: LrnRules = LrnRules()
    plain: PlainRules = PlainRules()


MODEST = Rules()

DISCRETE = Rules(
    submission_bytes=4096 * MIB,
    largest_workgroup=1024,
    rows=RowRules(
        one_pass=OnePassRules(
            elements_to_fit=40,
            teams_per_core=2,
            teams_per_busy_core=4,
            rereads_long_halves=True,
            most_teams_per_row=2,
            early_affine=True,
        ),
        reread=RereadRules(most_bytes_read_again=MIB, most_teams_per_row=4),
    ),
    slabs=SlabRules(split_packs=(4, 8), reread_packs=(4, 8, 16)),
    plain=PlainRules(column_loads=16),
)

# The same, less what Intel's compiler would spill. A workgroup over 512 halves its registers.
FEW_REGISTERS = replace(
    DISCRETE,
    largest_workgroup=512,
    rows=replace(DISCRETE.rows, one_pass=replace(DISCRETE.rows.one_pass, most_elements=64)),
    slabs=replace(DISCRETE.slabs, reread_packs=(4, 8)),
    plain=PlainRules(),
)
