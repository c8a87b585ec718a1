"""Picks a schedule for rows by the target's rules."""

from vknorm._core.symbols import concrete, require
from vknorm._planning.integers import ceil_div, power_above
from vknorm._planning.rows.legal import Rows, Schedule, candidates
from vknorm._planning.rules import Cut


def choose(rows: Rows) -> Schedule:
    if (work := rows.work).is_symbolic:
        schedule = choose(Rows.of_groups(rows.target, concrete(work)))
        require(rows.allows(schedule))
        return schedule
    problem = work.problem_class("rows", rows.length)
    return rows.target.tuned(problem, lambda: candidates(rows), _by_rules(rows))


def _by_rules(rows: Rows) -> Schedule:
    target, shares = rows.target, _shares(rows)
    method = _method(rows, shares)
    if exchanging := _exchange(rows, method):
        return exchanging
    if method == "one_pass":
        team = _holding_team(rows)
        packs = rows.held_packs(team)
        return Schedule(method, team, packs, shares, _has_room_for_affine(rows, team, packs))
    if method == "split":
        return _split(rows)
    # A team with a core to itself needs many loads in flight; sums take longer in a large one.
    divisor, packs = target.rules.reread_cuts[0 if rows.count > target.cores else min(shares, 3)]
    team, packs = _streaming(rows, target.largest_workgroup() // divisor, packs)
    return Schedule(method, team, packs, shares, early_affine=shares == 1)


def choose_elementwise(rows: Rows) -> Schedule:
    team, packs = _streaming(rows, rows.target.workgroup(), 1)
    return Schedule("split", team, packs, segment=rows.segment(team, packs))


def _method(rows: Rows, shares: int) -> str:
    target, rules, legal = rows.target, rows.target.rules, rows.methods
    if forced := target.tuning.method:
        return forced if forced in legal else legal[0] if target.serial else "split"
    if target.serial or "reread" not in legal:
        return legal[0]
    if "one_pass" in legal:
        small = target.largest_workgroup() // max(rules.team_divisors, default=1)
        alone = rows.count > target.cores and rows.length > small * rules.most_held
        return "reread" if alone and rows.width == rules.reread_width else "one_pass"
    one_each = rules.busy_share * target.cores <= rows.count * shares <= target.cores
    read_again = rows.length * rows.work.tensors["x"].itemsize * max(shares - 1, 1)
    plenty = rows.count >= rules.plenty_per_core * target.cores
    short = rows.length <= rules.reread_lengths * target.register_elements
    cached = (one_each and read_again <= rules.reread_bytes) or (plenty and short)
    return "reread" if cached else "split"


def _exchange(rows: Rows, otherwise: str) -> Schedule | None:
    target, tuning, largest = rows.target, rows.target.tuning, rows.target.largest_workgroup()
    if tuning.method == "exchange":
        team, lag, early = min(tuning.team or 1, largest), tuning.lag, True
        packs = ceil_div(tuning.segment or 1, team * rows.width)
    elif target.exchanges and not tuning.method and (cut := _cut(rows, otherwise)):
        team, packs, lag, early = min(cut.team, largest), cut.packs, cut.lag << 20, cut.early_affine
    else:
        return None
    # Converted, the second reading would take twice the registers, and softmax has none to spare.
    late = lag > 0 and rows.width == 8 and bool(rows.work.mask or not rows.may_hold_unconverted)
    segment = rows.segment(team, packs)
    found = Schedule("exchange", team, packs, 1, early and not late, segment, False, lag, late)
    return found if rows.may_exchange(team, segment, lag) else None


def _cut(rows: Rows, otherwise: str) -> Cut | None:
    target, rules, work = rows.target, rows.target.rules, rows.work
    itemsize = work.tensors["x"].itemsize
    few = rows.count <= target.cores and rows.length >= rules.exchange_length
    uneven = itemsize == 4 and work.grouping.plane % rows.width > 0
    if not (otherwise == "split" or few or (uneven and rows.length > rules.uneven_exchange_length)):
        return None
    if work.nbytes <= rules.held_cut.longest * 2**20:
        return rules.held_cut

    def first(cuts: tuple[tuple[Cut, ...], ...]) -> Cut | None:
        mebibytes = rows.length * itemsize / 2**20
        return next((cut for cut in cuts[itemsize == 4] if mebibytes <= cut.longest), None)

    cut = first(rules.steady_cuts)
    return (
        cut
        if cut and rows.is_steady(rows.segment(cut.team, cut.packs))
        else first(rules.other_cuts)
    )


def _shares(rows: Rows) -> int:
    """Teams that share a row occupy idle cores."""
    target, rules = rows.target, rows.target.rules
    most = rules.most_shares[rows.length > target.register_elements]
    wanted = min(target.cores // rows.count, most) if rows.length >= rules.shared_length else 1
    return target.tuning.shares or max(wanted, 1) if rows.may_share else 1


def _usual_packs(rows: Rows) -> int:
    return min(rows.target.rules.usual_held // rows.width, rows.target.rules.usual_packs)


def _holding_team(rows: Rows) -> int:
    """Small teams have the cheapest sums; larger ones fill the device when rows are few."""
    target, rules, largest = rows.target, rows.target.rules, rows.target.largest_workgroup()
    each = rules.ragged_member_packs if rows.length % rows.width else rules.member_packs
    busy = rows.work.tensors["x"].itemsize == 2 and not rows.work.mask
    least = max(power_above(ceil_div(rows.packs, each + busy)), rules.smallest_team >> busy)
    least = min(least, power_above(rows.packs), rules.run_team)
    team = max(power_above(ceil_div(rows.packs, _usual_packs(rows))), least)
    wanted = target.cores * rules.core_invocations // rules.plenty_per_core
    while rows.count * team < wanted and rules.member_packs * team <= rows.packs:
        team *= 2
    for divisor in rules.team_divisors[: 1 + (rows.count > target.cores)]:
        if rows.length <= largest // divisor * rules.most_held:
            team = min(team, largest // divisor)
    return min(target.tuning.team or team, largest)


def _has_room_for_affine(rows: Rows, team: int, packs: int) -> bool:
    """AMD's compiler keeps a whole pack of each value, even if it is all one channel's."""
    grouping, rules = rows.work.grouping, rows.target.rules
    if not rules.early_affine or grouping.group_channels == 1:
        return rules.early_affine
    if grouping.plane % rows.width == 0 and grouping.pack == 1:
        return packs * rows.width <= rules.early_held
    most = rules.usual_held // rows.width if team > rules.run_team else rules.early_packs
    if team > rules.run_team and rows.width == rules.reread_width:
        most //= max(len(rows.work.values), 1)
    return (grouping.plane == 1 or grouping.pack > 1) and packs <= most


def _streaming(rows: Rows, largest_team: int, packs: int) -> tuple[int, int]:
    target = rows.target
    team = min(
        power_above(ceil_div(concrete(rows.packs), packs)), target.tuning.team or largest_team
    )
    return (1, 1) if target.serial else (min(team, target.largest_workgroup()), packs)


def _split(rows: Rows) -> Schedule:
    target, rules, work = rows.target, rows.target.rules, rows.work
    team, packs = _streaming(
        rows, min(target.workgroup(), rules.small_workgroup), _usual_packs(rows)
    )
    # Longer segments leave fewer partials, while there are enough of them to fill the device.
    filling = packs * target.cores * rules.core_invocations * rules.most_rounds
    rounds = min(max(rows.count * rows.packs // filling, 1), rules.most_rounds)
    segment = rows.segment(team, packs * rounds)
    few = min(target.tuning.merge_parts or max(team, rules.few_parts), target.unit_elements)
    # Merging in every team costs arithmetic, which large 16-bit tensors have none to spare for.
    busy = work.tensors["x"].itemsize == 2 and target.is_large(work.nbytes)
    merge_pass = bool(work.moments) or rows.parts(segment) > few or busy
    return Schedule("split", team, packs, segment=segment, merge_pass=merge_pass)
