"""Picks the schedule that should be fastest for some rows, by the numbers in rules.py.

The aim is to read memory once and to keep every core busy. There are four methods:

one_pass  A team holds a row in its registers, measures it and writes it. That is the best, and so
          it is taken for nearly every row that fits.
reread    A team reads a row to measure it, and reads it again to write it. That is taken for a
          longer row if the second reading should find it in the cache.
split     One dispatch measures segments of rows, and a later one writes them. It reads memory
          twice, but it serves any length, and fills the device however few the rows are.
exchange  A split within one dispatch, whose workgroups wait for each other's partials. It takes the
          place of a split on devices where that is known to be fast.
"""

from vknorm._core.symbols import concrete
from vknorm._planning.builder import QUAD
from vknorm._planning.integers import ceil_div, power_above
from vknorm._planning.overrides import Method
from vknorm._planning.rows.legal import Rows, Schedule


def schedule(rows: Rows) -> Schedule:
    teams_per_row = usual_teams_per_row(rows)
    method = _method(rows, teams_per_row)
    if rows.target.prefers_exchange and (method == "split" or _exchange_beats_whole_rows(rows)):
        exchanging = _exchange(rows)
        if exchanging:
            return exchanging
    if method == "one_pass":
        return one_pass(rows, teams_per_row)
    if method == "reread":
        return reread(rows, teams_per_row)
    return split(rows)


def elementwise(rows: Rows) -> Schedule:
    """With nothing to measure, each invocation takes one pack."""
    team = streaming_team(rows, packs=1, largest=rows.target.workgroup())
    return Schedule("split", team, packs=1, segment=rows.segment(team, 1))


def usual_teams_per_row(rows: Rows) -> int:
    """Where there are idle cores, several teams each measure a long row and write a part of it."""
    target, rules = rows.target, rows.target.rules.rows
    if not rows.may_share or rows.length < rules.length_for_several_teams:
        return 1
    of_method = rules.one_pass if rows.fits_registers else rules.reread
    return max(min(target.cores // rows.count, of_method.most_teams_per_row), 1)


def _method(rows: Rows, teams_per_row: int) -> Method:
    """Choose among the methods in which no workgroup waits for another."""
    if not rows.may_take_whole:
        return "split"
    if rows.target.serial:
        return "reread"
    if rows.fits_registers:
        return "reread" if _would_stall_its_core(rows) else "one_pass"
    return "reread" if _stays_in_the_cache(rows, teams_per_row) else "split"


def _would_stall_its_core(rows: Rows) -> bool:
    """A team that takes most of a core's registers leaves it loading or computing, never both.

    That matters for packs of eight, which are 16-bit data with much arithmetic for each byte, and
    only if other rows are waiting for the core.
    """
    target, rules = rows.target, rows.target.rules.rows.one_pass
    if not (rules.rereads_long_halves and rows.pack_size == 8 and rows.count > target.cores):
        return False
    return not _holds_a_row(rows, target.largest_workgroup() // rules.teams_per_busy_core)


def _stays_in_the_cache(rows: Rows, teams_per_row: int) -> bool:
    """Whether a second reading costs less than a split's second dispatch."""
    target, rules = rows.target, rows.target.rules.rows.reread

    # One case is a core for each team, with few cores left idle, and a row that is not too long.
    teams = rows.count * teams_per_row
    fills_the_cores = rules.least_busy_fraction * target.cores <= teams <= target.cores
    bytes_read_again = rows.length * rows.work.itemsize * max(teams_per_row - 1, 1)
    if fills_the_cores and bytes_read_again <= rules.most_bytes_read_again:
        return True

    # The other is plenty of rows that are only somewhat too long for the registers.
    longest = rules.most_register_lengths * target.register_elements
    return target.is_plenty(rows.count) and rows.length <= longest


def one_pass(rows: Rows, teams_per_row: int) -> Schedule:
    team = _holding_team(rows)
    packs = rows.held_packs(team)
    early_affine = _has_registers_for_affine(rows, team, packs)
    return Schedule("one_pass", team, packs, teams_per_row, early_affine)


def _holding_team(rows: Rows) -> int:
    """A small team has the cheapest sums, and a larger one fills the device when rows are few."""
    target, rules = rows.target, rows.target.rules.rows.one_pass
    largest = target.largest_workgroup()

    # Start with the smallest team whose members hold no more than the usual number of packs.
    team = max(power_above(ceil_div(rows.packs, _usual_packs(rows))), _least_team(rows))

    # Double it while the device is short of invocations, and the members have packs to give away.
    # Full cores are not worth a larger team's sums, so a fraction of their invocations will do.
    wanted = target.cores * target.rules.invocations_per_core // target.rules.plenty_per_core
    while rows.count * team < wanted and rules.member_packs * team <= rows.packs:
        team *= 2

    # Leave room in the core for other teams, as long as the row still fits.
    room_for = [rules.teams_per_core]
    if rows.count > target.cores:
        room_for.append(rules.teams_per_busy_core)
    for teams in room_for:
        if _holds_a_row(rows, largest // teams):
            team = min(team, largest // teams)
    return min(team, largest)


def _least_team(rows: Rows) -> int:
    """Even a short row takes a few neighbours, so that they read a run of memory together."""
    rules = rows.target.rules.rows.one_pass
    member_packs = rules.ragged_member_packs if rows.is_ragged else rules.member_packs
    if rows.work.itemsize == 2 and rows.work.reduction.has_costly_team_sums:
        # Half the bytes leave half the time for sums, so fewer members each take more.
        member_packs += 1
    team = max(power_above(ceil_div(rows.packs, member_packs)), rules.smallest_team)
    return min(team, power_above(rows.packs), rows.target.rules.coalescing_team)


def _holds_a_row(rows: Rows, team: int) -> bool:
    return rows.length <= team * rows.target.rules.rows.one_pass.most_elements


def _usual_packs(rows: Rows) -> int:
    rules = rows.target.rules.rows
    return min(rules.usual_elements // rows.pack_size, rules.usual_packs)


def _has_registers_for_affine(rows: Rows, team: int, packs: int) -> bool:
    """Loading weight and bias together with x hides their latency, but they then take registers."""
    grouping, all_rules = rows.work.grouping, rows.target.rules
    rules = all_rules.rows.one_pass
    if not rules.early_affine:
        return False
    if grouping.group_channels == 1:  # The whole row has one weight and one bias.
        return True
    if grouping.plane % rows.pack_size == 0 and grouping.channel_block == 1:
        # Each pack has one of each, but AMD's compiler keeps a whole pack of copies of them.
        return packs * rows.pack_size <= rules.early_affine_elements
    if grouping.plane > 1 and grouping.channel_block == 1:
        # Packs cross from one channel's plane into the next, and must look their values up.
        return False

    # Each element has values of its own, as in a layer norm.
    if team <= all_rules.coalescing_team:
        return packs <= rules.early_affine_packs
    most_packs = all_rules.rows.usual_elements // rows.pack_size
    if rows.pack_size == 8:
        most_packs //= max(len(rows.work.values), 1)
    return packs <= most_packs


def reread(rows: Rows, teams_per_row: int, largest_team: int | None = None) -> Schedule:
    target, rules = rows.target, rows.target.rules.rows
    packs = 1 if target.serial else rules.reread.packs
    # A team with a core to itself needs many loads in flight, and a large team's sums take longer.
    teams_per_core = rules.one_pass.teams_per_core if rows.count > target.cores else 1
    largest = largest_team or target.largest_workgroup() // teams_per_core
    team = streaming_team(rows, packs, largest)
    return Schedule("reread", team, packs, teams_per_row, early_affine=teams_per_row == 1)


def streaming_team(rows: Rows, packs: int, largest: int) -> int:
    """As many members as a row has work for, if each loads that many packs."""
    if rows.target.serial:
        return 1
    needed = power_above(ceil_div(concrete(rows.packs), packs))
    return min(needed, largest, rows.target.largest_workgroup())


def split(rows: Rows, largest_team: int | None = None) -> Schedule:
    target, rules = rows.target, rows.target.rules
    packs = 1 if target.serial else _usual_packs(rows)
    team = streaming_team(rows, packs, largest_team or target.workgroup())

    # Longer segments leave fewer partials, so take them while there are enough to fill the device.
    # Only the measuring takes several rounds; a team that writes takes one, in emission.py.
    packs_to_fill = packs * target.cores * rules.invocations_per_core
    most_rounds = rules.rows.most_split_rounds.of(rows.work.itemsize)
    rounds = min(ceil_div(rows.count * rows.packs, packs_to_fill), most_rounds)
    segment = rows.segment(team, packs * rounds)
    merge_pass = needs_merge_pass(rows, segment, team * rules.rows.partials_per_member)
    return Schedule("split", team, packs, segment=segment, merge_pass=merge_pass)


def needs_merge_pass(rows: Rows, segment: int, most_partials: int) -> bool:
    """Without a pass for that, each team that writes a segment merges its group's partials."""
    work, target = rows.work, rows.target
    if work.results:  # No team writes anything.
        return True
    if work.itemsize == 2 and target.is_large(work.nbytes):  # There is no arithmetic to spare.
        return True
    return rows.partials(segment) > min(most_partials, target.unit_elements)


def _exchange_beats_whole_rows(rows: Rows) -> bool:
    """A team for each row is slow if cores are idle, or if packs must look up several channels."""
    rules = rows.target.rules.rows.exchange
    if rows.count <= rows.target.cores and rows.length >= rules.length_with_idle_cores:
        return True
    mixed_packs = rows.work.itemsize == 4 and rows.work.grouping.plane % rows.pack_size > 0
    return mixed_packs and rows.length > rules.length_with_mixed_packs


def _exchange(rows: Rows) -> Schedule | None:
    """Return None if the rows are too long for the cache, or an exchange is not legal for them."""
    work, rules = rows.work, rows.target.rules.rows.exchange
    if work.nbytes <= rules.most_held_bytes:
        if work.in_place:  # Its fences would cost as much as a split's second dispatch.
            return None
        packs, lag = rules.packs, 0
    else:
        packs, lag = _lagged_packs(rows), _lag(rows)

    team = _exchange_team(rows, packs)
    segment = rows.segment(team, packs)
    if rows.partials(segment) > rules.most_partials.of(work.itemsize):
        return None
    early_affine = not lag or rows.stays_in_one_channel(segment)
    return exchange(rows, team, packs, segment, lag, early_affine)


def _lag(rows: Rows) -> int:
    """The bytes by which writing runs behind. They should cover the workgroups that are running."""
    work, rules = rows.work, rows.target.rules.rows.exchange
    lag = rules.lag * min(rows.length, rules.length_with_full_lag) // rows.length
    # Workgroups with smaller packs cover fewer bytes, so they need less lag.
    lag = lag * rows.pack_size * work.itemsize // QUAD
    if work.in_place:  # A fence delays each partial.
        lag += lag // 2
    return min(lag, work.nbytes // 2)


def _lagged_packs(rows: Rows) -> int:
    """The packs that each member loads in an exchange with a lag.

    A pack of 16-bit data has twice the elements, so a small team is quicker with few of them. That
    does not hold in place, where each workgroup has the cost of a fence to spread over its packs.
    """
    rules = rows.target.rules
    few, many = rules.rows.exchange.packs, rules.rows.exchange.packs_within_one_channel
    has_small_team = _exchange_team(rows, few) <= rules.small_workgroup
    if rows.work.itemsize == 2 and has_small_team and not rows.work.in_place:
        return few
    segment = rows.segment(_exchange_team(rows, many), many)
    return many if rows.stays_in_one_channel(segment) else few


def _exchange_team(rows: Rows, packs: int) -> int:
    """The smallest team with a member for each of a row's partials, or in float32 with two."""
    rules, itemsize = rows.target.rules, rows.work.itemsize
    largest = min(rules.rows.exchange.largest_team.of(itemsize), rows.target.largest_workgroup())
    members_per_partial = 2 if itemsize == 4 else 1
    team = min(rules.small_workgroup, largest)
    while team < min(rows.partials(rows.segment(team, packs)) * members_per_partial, largest):
        team *= 2
    return team


def exchange(
    rows: Rows, team: int, packs: int, segment: int, lag: int, early_affine: bool
) -> Schedule | None:
    """Complete an exchange of those sizes, if it is legal."""
    if not rows.may_exchange(team, segment, lag):
        return None
    # The second reading normally starts before the wait. Packs of eight then take too many
    # registers, unless they can stay 16 bits wide and the reduction has some to spare.
    has_room = rows.may_hold_unconverted and not rows.work.reduction.short_of_registers
    late_load = lag > 0 and rows.pack_size == 8 and not has_room
    return Schedule(
        "exchange",
        team,
        packs,
        early_affine=early_affine and not late_load,
        segment=segment,
        lag=lag,
        late_load=late_load,
    )
