"""The numbers that schedules are chosen by. They decide speed, and never whether a plan is right.

Those of a discrete GPU were fitted to an H100. The modest ones are cautious guesses.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

_KIB, _MIB = 1 << 10, 1 << 20


class Cut(NamedTuple):
    """An exchange for rows up to `longest`. That and the lag are in MiB."""

    longest: float
    team: int
    packs: int
    lag: int
    early_affine: bool = True


_HELD = Cut(6, 128, 4, 0)


@dataclass(frozen=True)
class Rules:
    # Traffic for one submission: tens of milliseconds on a slow device.
    submission_bytes: int = 512 * _MIB
    # From this many bytes for each core, a pass takes much longer than a dispatch does.
    large_bytes: int = 256 * _KIB
    # Beyond 256 invocations, small GPUs run out of registers. Software drivers spread workgroups
    # over threads, so they want many. LRN, and teams that share a workgroup, take the small size.
    largest_workgroup: int = 256
    workgroup: int = 256
    small_workgroup: int = 128
    serial_workgroup: int = 16
    core_invocations: int = 1024  # that keep one core busy
    plenty_per_core: int = 4  # units of work from which no core is ever idle

    # Elements that an invocation holds: of the longest row, when rows are plenty, and at the most.
    row_held: int = 32
    usual_held: int = 32
    most_held: int = 104
    usual_packs: int = 8
    # A team has members for a head and a tail, and reads a long enough run at once: it shrinks to
    # this size only while each member has that many packs, or fewer in a ragged row.
    # A 16-bit norm has less time for sums: there the size halves, and members take a pack more.
    smallest_team: int = 4
    run_team: int = 32
    member_packs: int = 3
    ragged_member_packs: int = 2
    # The largest workgroup over each of these: two such teams take turns on a core.
    team_divisors: tuple[int, ...] = ()
    # Loading weight and bias with x takes registers: held elements, or a small team's packs.
    early_affine: bool = False
    early_held: int = 48
    early_packs: int = 4
    # A row that takes a whole core's registers leaves it loading or computing, never both. Packs
    # of this width, which hold 16-bit data, have so much arithmetic that they are read again.
    reread_width: int = 0
    # With a core for each row, and this share of the cores busy, reading it twice beats a second
    # dispatch up to that size. Plenty of rows are read twice up to that many times what is held.
    busy_share: float = 0.7
    reread_bytes: int = 0
    reread_lengths: int = 2
    # From this length, teams share a row: at most so many if it is held, and if it is read again.
    shared_length: int = 8192
    most_shares: tuple[int, int] = (1, 1)
    # (divisor of the largest workgroup, packs in flight) for rows that are read twice: when they
    # outnumber the cores, and else with one, two or more shares.
    reread_cuts: tuple[tuple[int, int], ...] = ((1, 4),) * 4
    most_rounds: int = 2  # of a split row's segment
    few_parts: int = 16  # partials that even the smallest team merges before it applies them

    # Each column has its own coefficients in registers; eight cost more than they save.
    column_pack: int = 4
    # Rows that an invocation loads at once: the most of these that a slab's sweeps nearly fill.
    split_packs: tuple[int, ...] = (4,)
    reread_packs: tuple[int, ...] = (4,)
    idle_sweeps: float = 0.5
    narrowest_cell: int = 32  # wide groups with only narrower cells are left to the row passes
    serial_height: int = 32  # up to which single columns need no cooperation even on a GPU
    serial_row: int = 256  # from this width, a software driver takes each row of a group in a run
    serial_slab: int = 512
    # Bytes of a row in one tile, of small and large tensors. Narrow ones leave fewer partials.
    tile_bytes: tuple[int, int] = (160, 256)
    narrowest_tile_bytes: int = 64
    sector_bytes: int = 32
    drawback: float = 0.1  # of a split sector, or of a tile twice as wide as wanted
    # Sweeps of a slab: enough to pay for a workgroup's start; when reducing, also for its merging.
    fewest_sweeps: int = 4
    apply_sweeps: tuple[int, int] = (8, 16)  # the second if it merges too
    reduce_sweeps: int = 64
    reread_sweeps: int = 256  # up to which a tile is mostly still in the cache
    apply_slabs_per_core: int = 3
    # For small and large tensors, of 16-bit and of float32 data.
    reduce_slabs_per_core: tuple[tuple[int, int], ...] = ((2, 3), (8, 8))
    member_parts: int = 4  # partials that a member merges before it applies them

    # An exchange also beats a whole row to a team: from this length if cores outnumber the rows,
    # and beyond that one if the row is float32 and its packs do not keep to their channels.
    exchange_length: int = 32768
    uneven_exchange_length: int = 16384
    # It holds a tensor that is no longer than this cut. Otherwise the first cut that takes a row
    # applies, for 16-bit and for float32 data. A steady segment has one weight, and so registers
    # to spare. Every workgroup merges all of a row's partials, and row and lag must stay cached.
    held_cut: Cut = _HELD
    steady_cuts: tuple[tuple[Cut, ...], ...] = (
        (Cut(0.5, 128, 8, 6), Cut(2, 128, 8, 4), Cut(4, 256, 8, 2), Cut(12, 256, 8, 1)),
        (Cut(0.75, 128, 8, 6), Cut(4, 256, 8, 4), Cut(8, 256, 8, 2), Cut(16, 512, 8, 1)),
    )
    other_cuts: tuple[tuple[Cut, ...], ...] = (
        (Cut(1, 128, 4, 6, False), Cut(2.5, 256, 4, 2, False), Cut(8, 256, 6, 2, False)),
        (
            Cut(0.75, 128, 4, 6),
            Cut(2, 256, 4, 4, False),
            Cut(4, 256, 4, 2),
            Cut(9, 256, 6, 2, False),
        ),
    )
    # Columns that are held: the elements across a tile, and the tiles that a core has room for.
    held_tile: int = 40
    held_tiles_per_core: int = 2
    # Otherwise they lag, given enough strips to keep that up, each short enough for the cache.
    lagged_strips: int = 8
    lagged_strip_bytes: int = 6 * _MIB
    lagged_heights: tuple[int, int] = (8192, 16384)  # of 16-bit and of float32 data
    lagged_packs: tuple[int, ...] = (12, 16)
    column_lag: int = 4 * _MIB

    square_lines: int = 4
    packed_lines: int = 4
    lrn_lines: tuple[int, int, int] = (3, 6, 4)  # for packs of 8, other 16-bit data, and float32


MODEST = Rules()
DISCRETE = Rules(
    submission_bytes=4096 * _MIB,
    largest_workgroup=1024,
    row_held=40,
    team_divisors=(2, 4),
    early_affine=True,
    reread_width=8,
    reread_bytes=_MIB,
    most_shares=(2, 4),
    reread_cuts=((2, 4), (1, 4), (1, 6), (2, 8)),
    split_packs=(4, 8),
    reread_packs=(4, 8, 16),
)
# The same, less what Intel's compiler would spill. A workgroup over 512 halves its registers.
FEW_REGISTERS = replace(DISCRETE, largest_workgroup=512, most_held=64, reread_packs=(4, 8))
