"""Plans the pass that turns statistics into a scale and a shift."""

from vknorm._planning.builder import Builder, Pass, Span, ceil_div, present
from vknorm._planning.grouping import wrapped
from vknorm._planning.problems import Coefficients
from vknorm._planning.strided import combine
from vknorm._view import View


def plan_coefficients(builder: Builder, problem: Coefficients) -> None:
    samples, groups, group_channels = problem.scale.shape
    channels = groups * group_channels
    statistics = {"mean": problem.mean, "var": problem.var}
    # Statistics are the same for all the channels of a group, so that axis is left out.
    inputs = {name: _table(builder, view.transpose((0, 1))) for name, view in statistics.items()}
    for name, view in present(weight=problem.weight, bias=problem.bias).items():
        inputs[name] = _table(builder, view)

    def spans(first: int, end: int) -> dict[str, Span]:
        result = dict.fromkeys(("scale", "shift"), (first, end))
        left, right = wrapped((first, end), channels)
        for name, view in inputs.items():
            step, pitch = group_channels if name in statistics else 1, view.strides[0]
            top, bottom = first // channels * pitch, (end - 1) // channels * pitch
            result[name] = top + left // step, bottom + ceil_div(right, step)
        return result

    push = {"channels": channels, "group_channels": group_channels, "eps": problem.eps}
    push |= {f"{name}_pitch": view.strides[0] for name, view in inputs.items()}
    operands = {**inputs, "scale": problem.scale, "shift": problem.shift}
    shader, workgroup = builder.variant("coefficients"), builder.target.workgroup()
    builder.launch(Pass(shader, {}, push, operands, spans, workgroup), samples * channels)


def _table(builder: Builder, view: View) -> View:
    """Make each sample's values neighbours."""
    if view.strides[0] >= 0 and view.is_dense(range(1, len(view.shape))):
        return view
    table = builder.scratch(view.dtype, view.shape)
    combine(builder, table, view)
    return table
