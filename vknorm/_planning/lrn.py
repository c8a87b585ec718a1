"""Plans local response normalization."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from vknorm._core.view import MAX_ELEMENTS, View
from vknorm._planning.builder import Builder, DoesNotFit, Pass, Span, ceil_div, division, wrapped
from vknorm._planning.strided import Staging

# The widest window that is held in registers.
_REGISTER_WINDOW = 9


@dataclass(frozen=True)
class LocalResponse:
    x: View
    y: View
    axes: tuple[int, ...]  # that the window spans: one or two
    before: int
    after: int
    power: str  # this and the activation are names from shaders/codes.glsl
    activation: str

    def plan(self, builder: Builder) -> None:
        _plan(builder, self)


@dataclass(frozen=True)
class _Dense:
    """The problem over dense tensors."""

    builder: Builder
    problem: LocalResponse
    x: View
    y: View
    before: int
    after: int

    @property
    def window(self) -> dict[str, int]:
        return {"SIZE": self.before + 1 + self.after, "BEFORE": self.before}

    def launch(
        self,
        shader: str,
        constants: Mapping[str, int | str],
        push: Mapping[str, int],
        units: int,
        written: Callable[[int, int], Span],
        halo: Span,
        rereads: int = 1,
    ) -> None:
        builder, size = self.builder, self.x.size

        def spans(first: int, end: int) -> dict[str, Span]:
            low, high = written(first, end)
            return {
                "y": (low, min(high, size)),
                "x": (max(low - halo[0], 0), min(high + halo[1], size)),
            }

        # A window that nearly fills a binding would leave each dispatch almost nothing to do.
        low, high = written(0, 1)
        reach = min(sum(halo) + high - low, size) * self.x.itemsize
        crowded = size * self.x.itemsize > builder.target.span_bytes < reach * 8 // 7
        if crowded and not builder.rearrange:
            raise DoesNotFit

        chosen = {**constants, "POWER": self.problem.power, "ACTIVATION": self.problem.activation}
        operands, push = {"x": self.x, "y": self.y}, {**push, "elements": size}
        workgroup = min(builder.target.workgroup(), builder.target.rules.small_workgroup)
        work = Pass(builder.shaders[shader], chosen, push, operands, spans, workgroup, 1, rereads)
        builder.launch(work, units)


def _plan(builder: Builder, problem: LocalResponse) -> None:
    order = problem.x.order
    if builder.rearrange:
        order = tuple(sorted(order, key=problem.axes.__contains__))
    staging = Staging(builder, order)
    x = staging.readable(problem.x)
    reach = max(x.shape[axis] for axis in problem.axes) - 1
    y = staging.writable(problem.y, apart=[x])
    dense = _Dense(builder, problem, x, y, min(problem.before, reach), min(problem.after, reach))
    # (length, stride) of the window's axes
    axes = [
        (x.shape[axis], math.prod(x.shape[inner] for inner in order[at + 1 :]))
        for at, axis in enumerate(order)
        if axis in problem.axes
    ]
    if (
        len(axes) == 2
        or dense.window["SIZE"] > _REGISTER_WINDOW
        or builder.target.tuning.any_window
    ):
        _any_window(dense, axes[0] if len(axes) == 2 else (1, 1), axes[-1])
    elif axes[0][1] == 1:
        _innermost(dense, axes[0][0])
    else:
        _planar(dense, *axes[0])
    staging.finish()


def _innermost(dense: _Dense, channels: int) -> None:
    width = 16 // dense.x.itemsize
    constants = {**dense.window, "WIDTH": width, "RAGGED": channels % width > 0}
    push = {"channels": channels, **division("channels", channels)}
    units = ceil_div(dense.x.size, width)
    dense.launch(
        "lrn_last", constants, push, units, lambda a, b: (a * width, b * width), (width, width)
    )


def _planar(dense: _Dense, channels: int, plane: int) -> None:
    target = dense.builder.target
    width = 4 if plane % 4 == 0 else 8
    if target.serial and plane % 4:  # there a wide load costs as much as its elements
        width = 4 // dense.y.itemsize
    width = min(width, 16 // dense.x.itemsize, 1 << plane.bit_length() - 1)
    skew = (plane + width // 2) % width - width // 2
    pitch, volume = plane - skew, channels * plane
    across = pitch // width
    lines = target.rules.lrn_lines[0 if width == 8 else 1 if dense.x.itemsize == 2 else 2]
    aside = ceil_div(max(dense.before, dense.after) * abs(skew), width)
    if (lines + dense.window["SIZE"]) * pitch > MAX_ELEMENTS // 2:
        raise DoesNotFit

    def written(first: int, end: int) -> Span:
        left, right = wrapped((first, end), across)
        top, bottom = first // across * lines, ((end - 1) // across + 1) * lines - 1
        return min(top * pitch + left * width, dense.x.size - 1), bottom * pitch + right * width

    constants = {**dense.window, "WIDTH": width, "PACKS": lines, "ASIDE": aside}
    constants["SKEW"] = skew % (1 << 32)
    push = {"plane": plane, "pitch": pitch, "line_packs": across, "volume": volume}
    push |= division("line", across) | division("volume", volume)
    halo = dense.before * pitch + aside * width, dense.after * pitch + aside * width
    units = ceil_div(dense.x.size, lines * pitch) * across
    dense.launch("lrn_planar", constants, push, units, written, halo)


def _any_window(dense: _Dense, outer: Span, inner: Span) -> None:
    push = {"before": dense.before, "after": dense.after}
    push |= {"outer_length": outer[0], "outer_stride": outer[1]}
    push |= {"inner_length": inner[0], "inner_stride": inner[1]}
    before, after = (
        sum(min(reach, length - 1) * stride for length, stride in (outer, inner))
        for reach in (dense.before, dense.after)
    )
    terms = math.prod(min(dense.window["SIZE"], length) for length, _ in (outer, inner))
    units = ceil_div(dense.x.size, 2)
    dense.launch(
        "lrn_window", {"WIDTH": 2}, push, units, lambda a, b: (2 * a, 2 * b), (before, after), terms
    )
