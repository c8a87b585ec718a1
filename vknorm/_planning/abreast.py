"""Plans one pass for groups so small that an invocation takes four: shaders/abreast.

Those are rows of a few elements, and single columns that are low enough for registers.
"""

from collections.abc import Mapping

from vknorm._planning.builder import QUAD, Builder, Pass, Spans
from vknorm._planning.integers import Span, ceil_div, gcd, power_above, wrapped
from vknorm._planning.target import Target
from vknorm._planning.work import Work

_ABREAST = 4
# Rows of 8 and of 12 are whole packs, and those from 16 have enough elements for a team.
_SHORT_LENGTHS = (2, 3, 4, 5, 6, 7, 9, 10, 11, 13, 14, 15)
# The shader for columns is built for these counts of packs, so that heights share pipelines.
_HELD_COUNTS = (1, 2, 3, 4, 6, 8, 10, 12, 16)


def launch(builder: Builder, work: Work) -> bool:
    """Add the pass, or return False if the groups do not suit it."""
    target, grouping = builder.target, work.grouping
    if target.serial or target.overrides.method not in (None, "one_pass") or work.is_symbolic:
        return False
    # The shaders write a tensor, and know only a weight and a bias that all groups share.
    if work.results or "pre_bias" in work.values or grouping.samples > 1:
        return False
    if grouping.joined > 1 or grouping.channel_block > 1:
        return False

    if grouping.height == 1:
        shares_values = not work.values or grouping.groups == grouping.plane == 1
        return shares_values and _short_rows(builder, work)
    shares_values = not work.values or grouping.channels_are_rows
    return shares_values and grouping.group_width == 1 and _columns(builder, work)


def _short_rows(builder: Builder, work: Work) -> bool:
    length, elements = work.grouping.group_width, work.tensors["x"].size
    if length not in _SHORT_LENGTHS:
        return False

    def spans(first: int, end: int) -> dict[str, Span]:
        touched = first * _ABREAST * length, min(end * _ABREAST * length, elements)
        return work.spans(touched, entries=(0, 1), channels=(0, length))

    constants = {"PACK_SIZE": _ABREAST, "PACKS": length, "RAGGED": elements % _ABREAST > 0}
    rules = builder.target.rules
    wanted = power_above(ceil_div(rules.rows.packs_of_short_rows, length))
    workgroup = min(max(wanted, rules.coalescing_team), builder.target.workgroup(QUAD * length))
    made = _pass(builder, work, "rows_abreast", constants, {"elements": elements}, spans, workgroup)
    builder.launch(made, ceil_div(work.grouping.count, _ABREAST))
    return True


def _columns(builder: Builder, work: Work) -> bool:
    target, height, width = builder.target, work.grouping.height, work.grouping.width
    pack_size = gcd(_ABREAST, width)
    sizes = _team_and_workgroup(target, work, pack_size)
    # A dispatch binds whole samples, and may start in one and end in the next.
    if sizes is None or 2 * height * width * 4 > target.span_bytes:
        return False
    team, workgroup = sizes

    def spans(first: int, end: int) -> dict[str, Span]:
        left, right = wrapped((first * pack_size, end * pack_size), width)
        top = first * pack_size // width * height
        bottom = ceil_div(end * pack_size, width) * height - 1
        touched = top * width + left, bottom * width + right
        return work.spans(touched, entries=(0, 1), channels=(0, height))

    packs = next(count for count in _HELD_COUNTS if count * team >= height)
    constants = {"PACK_SIZE": pack_size, "PACKS": packs, "TEAM": team}
    push = {"height": height, "width": width}
    made = _pass(builder, work, "columns_abreast", constants, push, spans, workgroup)
    builder.launch(made, work.grouping.count // pack_size)
    return True


def _team_and_workgroup(target: Target, work: Work, pack_size: int) -> tuple[int, int] | None:
    """Return None if a workgroup that holds its columns would read too short a run of each row.

    Its run should have as many elements as a coalescing team, and must have half of that.
    """
    rules = target.rules
    team = power_above(ceil_div(work.grouping.height, _HELD_COUNTS[-1]))
    wanted = max(team * rules.coalescing_team // pack_size, rules.small_workgroup)
    workgroup = min(wanted, target.workgroup(2 * QUAD))
    run = min(workgroup // team * pack_size, work.grouping.width)
    return (team, workgroup) if 2 * run >= rules.coalescing_team else None


def _pass(
    builder: Builder,
    work: Work,
    stage: str,
    constants: Mapping[str, int],
    push: Mapping[str, int],
    spans: Spans,
    workgroup: int,
) -> Pass:
    operands = {**work.tensors, **work.values}
    shader = work.reduction.shader(builder, stage, team=None)
    pitches = {f"{name}_pitch": 0 for name in work.values}
    made = Pass(
        shader,
        {**constants, **work.constants(operands)},
        {**push, **pitches},
        operands,
        spans,
        workgroup,
        constants.get("TEAM", 1),
    )
    return work.masked(made)
