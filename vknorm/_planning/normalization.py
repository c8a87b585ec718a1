"""Normalization, moments and scale-shift as problems: what is fused, and which passes run.

All the views of a problem have one shape, with stride 0 where they are broadcast. `roles` has a
letter for each axis:

====  ====================================================
k     kept: each index has its own statistics
g     kept, and the channel's outer part: the group
c     reduced, and per-channel values vary along it
s     reduced, and per-channel values do not vary along it
====  ====================================================
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from vknorm._core.view import Shape, View, is_broadcast
from vknorm._planning import rows
from vknorm._planning.axes import Axes, as_table
from vknorm._planning.builder import Builder, is_aligned, present
from vknorm._planning.reducing import plan_work
from vknorm._planning.strided import Staging, combine
from vknorm._planning.turn import Turn
from vknorm._planning.work import Work


@dataclass(frozen=True)
class Normalize:
    x: View
    y: View
    roles: str
    norm: str  # this and the activation are names from shaders/codes.glsl
    activation: str
    weight: View | None = None
    bias: View | None = None
    pre_bias: View | None = None
    residual: View | None = None
    sum: View | None = None
    gate: View | None = None
    gate_activation: tuple[str, float, float] | None = None
    tiny_eps: bool = False
    joined: int = 1  # kept indices in a row that are one group, which crosses packs of channels

    def plan(self, builder: Builder) -> None:
        _normalize(builder, _residual_as_pre_bias(builder, self))


@dataclass(frozen=True)
class Moments:
    x: View
    mean: View  # dense over the kept axes, in x's order; so is var
    var: View
    roles: str

    def plan(self, builder: Builder) -> None:
        axes = Axes(builder, self.x, self.roles, {})
        x = Staging(builder, axes.order, gaps=True).readable(self.x)
        results = {"mean": self.mean, "var": self.var}
        plan_work(builder, Work(axes.grouping, {"x": x}, results=results, norm="STANDARD"))


@dataclass(frozen=True)
class ScaleShift:
    x: View
    y: View
    roles: str
    activation: str
    weight: View | None = None
    bias: View | None = None
    mean: View | None = None
    var: View | None = None
    tiny_eps: bool = False

    def plan(self, builder: Builder) -> None:
        values = present(weight=self.weight, bias=self.bias, mean=self.mean, var=self.var)
        if turn := _turn(builder, self, values):
            return _launch_turn(builder, self, turn, values)
        axes = Axes(builder, self.x, self.roles, values)
        staging = Staging(builder, axes.order, gaps=True)
        x = staging.readable(self.x)
        values = {name: axes.per_channel(view) for name, view in values.items()}
        tensors = {"x": x, "y": staging.writable(self.y, [x], values.values())}
        work = Work(
            axes.grouping, tensors, values, activation=self.activation, tiny_eps=self.tiny_eps
        )
        lines = rows.Rows.elementwise(builder.target, work)
        rows.scale_shift(builder, lines, rows.choose_elementwise(lines))
        staging.finish()


def _normalize(builder: Builder, problem: Normalize) -> None:
    values = present(weight=problem.weight, bias=problem.bias, pre_bias=problem.pre_bias)
    plain = not (problem.residual or problem.sum or problem.gate or problem.joined > 1)
    turn = _turn(builder, problem, values) if plain else None
    if turn:
        return _normalize_turning(builder, problem, turn, values)
    axes = Axes(builder, problem.x, problem.roles, values, problem.joined)
    has_residual_or_sum = problem.residual is not None or problem.sum is not None
    staging = Staging(builder, axes.order, gaps=True, has_residual_or_sum=has_residual_or_sum)

    outputs = present(y=problem.y, sum=problem.sum)
    if builder.target.lean and has_residual_or_sum:
        # No bindings are left for the fusion. The sum stays float32: rounding it would show.
        terms = present(
            x=problem.x, residual=problem.residual, pre_bias=values.pop("pre_bias", None)
        )
        inputs = {"x": staging.gather("float32", *terms.values())}
        if "sum" in outputs:
            staging.scatter_later(outputs.pop("sum"), inputs["x"])
    else:
        inputs = {"x": staging.readable(problem.x)}
        if problem.residual is not None:
            period = _period(builder, problem.residual, axes.order)
            if period and not staging.is_direct(problem.residual):
                inputs["residual"] = staging.repeating(problem.residual, period)
            else:
                inputs["residual"] = staging.readable(problem.residual)

    values = {name: axes.per_channel(view) for name, view in values.items()}
    gate = present(gate=problem.gate and staging.readable(problem.gate))
    for name, view in outputs.items():
        outputs[name] = staging.writable(view, inputs.values(), (values | gate).values())
    work = Work(
        axes.grouping,
        inputs | outputs | gate,
        values,
        norm=problem.norm,
        activation=problem.activation,
        gate_activation=problem.gate_activation,
        tiny_eps=problem.tiny_eps,
    )
    plan_work(builder, work)
    staging.finish()


def _turn(
    builder: Builder, problem: Normalize | ScaleShift, values: Mapping[str, View]
) -> Turn | None:
    """If y has the other layout: its channels are all the channel axes, in their order."""
    turn = None if builder.rearrange else Turn.of(builder.target, problem.x, problem.y)
    if not turn or any(problem.y.overlaps(view) for view in values.values()):
        return None
    # The roles of the outer axes, of the channels and of the pixels.
    wanted = "k* (g|c|gc) s+" if isinstance(problem, Normalize) else "[ks]* c s+"
    for each in (turn, turn.reversed()):
        roles = " ".join(
            "".join(problem.roles[axis] for axis in axes)
            for axes in (each.outer, each.channels, each.pixels)
        )
        varies_by_pixel = any(view.strides[a] for view in values.values() for a in each.pixels)
        if re.fullmatch(wanted, roles) and not varies_by_pixel:
            return each
    return None


def _normalize_turning(
    builder: Builder, problem: Normalize, turn: Turn, values: dict[str, View]
) -> None:
    added = present(pre_bias=values.get("pre_bias"))
    axes = Axes(builder, problem.x, problem.roles, added)
    groups = turn.count([axis for axis in turn.channels if problem.roles[axis] == "g"])
    stats = {"stats": builder.scratch("stat", (turn.count(turn.outer) * groups,))}
    added = {name: axes.per_channel(view) for name, view in added.items()}
    work = Work(axes.grouping, {"x": problem.x}, added, results=stats, norm=problem.norm)
    plan_work(builder, replace(work, tiny_eps=problem.tiny_eps))
    _launch_turn(builder, problem, turn, values, stats, groups)


def _launch_turn(
    builder: Builder,
    problem: Normalize | ScaleShift,
    turn: Turn,
    values: Mapping[str, View],
    stats: Mapping[str, View] | None = None,
    groups: int = 1,
) -> None:
    tables = {
        name: as_table(builder, view, turn.outer, turn.channels) for name, view in values.items()
    }
    flags: dict[str, int | str] = {"ACTIVATION": problem.activation, "TINY_EPS": problem.tiny_eps}
    if isinstance(problem, Normalize):
        flags["NORM"] = problem.norm
    turn.launch(builder, {**tables, **(stats or {})}, flags, {}, groups)


def _residual_as_pre_bias(builder: Builder, problem: Normalize) -> Normalize:
    """A residual that is constant over the plane can be fused as a per-channel value."""
    residual, pre_bias = problem.residual, problem.pre_bias
    if residual is None or (
        not builder.target.lean and _period(builder, residual, problem.x.order)
    ):
        return problem
    shape = residual.shape
    plane = [axis for axis, role in enumerate(problem.roles) if role == "s" and shape[axis] > 1]
    broadcast = is_broadcast(shape, residual.strides)
    constant = broadcast and not any(residual.strides[axis] for axis in plane)
    if not (constant and (plane or _varies_by_runs(residual, problem.roles))):
        return problem
    if pre_bias is not None:
        steps = zip(shape, residual.strides, pre_bias.strides, strict=True)
        both = builder.scratch(
            "float32", tuple(n if a or b else 1 for n, a, b in steps), problem.x.order
        )
        combine(builder, both, *(view._replace(shape=both.shape) for view in (residual, pre_bias)))
        residual = both.broadcast(shape)
    return replace(problem, residual=None, pre_bias=residual)


def _varies_by_runs(view: View, roles: str) -> bool:
    """Whether the kept axes that `view` varies along are neighbours, and it has every channel."""
    axes = [axis for axis, n in enumerate(view.shape) if n > 1]
    kept = "".join("n" if view.strides[a] else " " for a in axes if roles[a] == "k")
    return " " not in kept.strip() and all(view.strides[a] for a in axes if roles[a] != "k")


def _period(builder: Builder, view: View, order: Shape) -> int | None:
    """After how many elements `view` repeats, if it is broadcast along outer axes alone."""
    inner = list(order)
    while inner and (view.strides[inner[0]] == 0 or view.shape[inner[0]] == 1):
        del inner[0]
    period = math.prod(view.shape[axis] for axis in inner)
    fits = period * view.itemsize <= builder.target.span_bytes // 2
    return period if fits and view.is_dense(inner) and is_aligned(view) else None
