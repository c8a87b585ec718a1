"""(problem, target) -> a plan, as plain data. No Vulkan, so any size and device can be planned."""

from collections.abc import Callable
from typing import Any

from vknorm._errors import OutOfMemoryError, size_text
from vknorm._planning import coefficients, lrn, normalization, strided
from vknorm._planning import problems as p
from vknorm._planning.builder import Builder, DoesNotFit
from vknorm._planning.plan import Plan
from vknorm._planning.target import Target

_PLANNERS: dict[type, Callable[[Builder, Any], None]] = {
    p.Normalize: normalization.plan_normalize,
    p.Moments: normalization.plan_moments,
    p.ScaleShift: normalization.plan_scale_shift,
    p.Coefficients: coefficients.plan_coefficients,
    p.LocalResponse: lrn.plan_lrn,
    p.Copy: strided.plan_copy,
}


def make_plan(problem: p.Problem, target: Target, slots: int) -> Plan:
    """Plan `problem`, whose operands lie in the first `slots` buffers.

    It runs in x's own memory order if it can, and else on a rearranged copy.
    """
    for rearrange in (False, True):
        builder = Builder(target, slots, rearrange)
        try:
            _PLANNERS[type(problem)](builder, problem)
        except DoesNotFit:
            continue
        return builder.finish()
    raise OutOfMemoryError(
        "this call cannot be split into parts that fit the device's largest buffer binding, "
        f"{size_text(target.max_binding_bytes)}"
    )
