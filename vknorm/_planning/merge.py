"""Plans the merging of a split reduction's partials."""

from collections.abc import Mapping

from vknorm._core.symbols import concrete
from vknorm._core.view import View
from vknorm._planning.builder import Builder, Pass
from vknorm._planning.integers import Span, ceil_div, power_above
from vknorm._planning.work import Work

# A member merges at most this many, one after another: it bounds rounding and loop counts.
MOST_MEMBER_PARTIALS = 16
_MOST_SERIAL_PARTIALS = 512


def destination(builder: Builder, work: Work, count: int) -> Mapping[str, View]:
    """Where a pass that leaves `count` partials for each group writes them."""
    if work.results and count == 1:
        return work.results
    return {"stats": builder.scratch("stat", (work.grouping.count * count,))}


def final_flags(outputs: Mapping[str, View]) -> dict[str, bool]:
    """Set FINAL if a pass with these outputs writes the reduction's results, and no partials.

    It is never set false, since softmax's shaders write only partials and lack that constant.
    """
    return {} if "stats" in outputs else {"FINAL": True}


def merge_fully(
    builder: Builder, work: Work, results: Mapping[str, View], count: int
) -> Mapping[str, View]:
    """Add passes until each group's `count` partials are one."""
    while count > 1:
        results, count = _merge_once(builder, work, results["stats"], count)
    return results


def _merge_once(
    builder: Builder, work: Work, partials: View, count: int
) -> tuple[Mapping[str, View], int]:
    target = builder.target
    workgroup = target.workgroup()
    wanted = target.overrides.team or power_above(ceil_div(concrete(count), 2))
    team = 1 if target.serial else min(workgroup, wanted)
    piece = team * MOST_MEMBER_PARTIALS
    if target.serial and not work.reduction.sums_drift:
        piece = _MOST_SERIAL_PARTIALS
    piece = min(piece, target.unit_elements)
    pieces = ceil_div(count, piece)
    results = destination(builder, work, pieces)

    def start(unit: int) -> int:
        return unit // pieces * count + unit % pieces * piece

    def spans(first: int, end: int) -> dict[str, Span]:
        return {"partials": (start(first), start(end)), **dict.fromkeys(results, (first, end))}

    constants: dict[str, int | str] = {}
    if work.norm and work.reduction.merges_by_norm:
        constants["NORM"] = work.norm
    if work.tiny_eps and work.norm != "L1":  # whose partials are never zoomed
        constants["TINY_EPS"] = True
    constants |= final_flags(results)
    if team > 1:
        constants["TEAM"] = team
    push = {"partial_count": count, "pieces": pieces, "piece_partials": piece}
    shader = work.reduction.shader(builder, "merge", team)
    operands = {"partials": partials, **results}
    made = Pass(shader, constants, push, operands, spans, workgroup, team)
    units = work.grouping.count * pieces
    builder.launch(work.completed(made, units), units)
    return results, pieces
