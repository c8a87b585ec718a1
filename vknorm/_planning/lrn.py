"""Plans local response normalization, with the shader that suits where a window lies in memory.

Each shader but the general one holds its windows in registers. An invocation then writes a pack of
each of several *lines*, so that the windows of neighbouring lines share their loads.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vknorm._core.view import MAX_ELEMENTS, Shape, View
from vknorm._planning.builder import QUAD, Builder, DoesNotFit, Pass
from vknorm._planning.integers import (
    Span,
    as_word,
    ceil_div,
    division,
    gcd,
    least,
    power_below,
    wrapped,
)
from vknorm._planning.strided import Staging

# The longest windows that are held in registers: along the channels, and along a square's side.
_LONGEST_HELD_WINDOW = 9
_LONGEST_HELD_SIDE = 7
# The elements under the windows of an invocation's packs of 8. Intel's compiler spills more.
_MOST_HELD = 100


@dataclass(frozen=True)
class LocalResponse:
    x: View
    y: View
    axes: Shape  # that the window spans: the channels, their two packed axes, or those of a square
    within: bool  # whether the window is a square within one channel
    before: int  # how far it reaches on each side
    after: int
    power: str  # this and the activation are names from shaders/codes.glsl
    activation: str
    # Where the base may be too faint for float32, k and alpha are scaled by these powers of two.
    exponents: tuple[int, int] | None = None

    def plan(self, builder: Builder) -> None:
        _plan(builder, self)


class _Axis(NamedTuple):
    """One axis of a dense tensor."""

    length: int
    stride: int


@dataclass(frozen=True)
class _Dense:
    """The problem over dense tensors, with a window that reaches no further than they do."""

    builder: Builder
    problem: LocalResponse
    x: View
    y: View
    before: int
    after: int

    @property
    def size(self) -> int:
        return self.before + 1 + self.after

    @property
    def window(self) -> dict[str, int]:
        return {"SIZE": self.size, "BEFORE": self.before}

    def launch(
        self,
        shader: str,
        constants: Mapping[str, int | str],
        push: Mapping[str, int],
        units: int,
        written: Callable[[int, int], Span],
        halo: tuple[int, int],
        rereads: int = 1,
    ) -> None:
        """A range of units writes the elements that `written` gives, and reads a halo too."""
        target, elements = self.builder.target, self.x.size
        halo_before, halo_after = halo

        def spans(first: int, end: int) -> dict[str, Span]:
            low, high = written(first, end)
            return {
                "y": (low, least(high, elements)),
                "x": (low - least(halo_before, low), least(high + halo_after, elements)),
            }

        # A window that nearly fills a binding would leave each dispatch almost nothing to do.
        low, high = written(0, 1)
        bytes_of_a_unit = least(sum(halo) + high - low, elements) * self.x.itemsize
        needs_several = elements * self.x.itemsize > target.span_bytes
        is_crowded = needs_several and target.span_bytes < bytes_of_a_unit * 8 // 7
        if is_crowded and not self.builder.rearrange:
            raise DoesNotFit

        made = Pass(
            self.builder.shaders[shader],
            {**constants, "POWER": self.problem.power, "ACTIVATION": self.problem.activation},
            {**push, "elements": elements},
            {"x": self.x, "y": self.y},
            spans,
            workgroup=min(target.workgroup(), target.rules.small_workgroup),
            rereads=rereads,
        )
        self.builder.launch(made, units)


def _plan(builder: Builder, problem: LocalResponse) -> None:
    order, shape, spanned = problem.x.order, problem.x.shape, problem.axes
    size = problem.before + 1 + problem.after
    may_hold = not builder.target.overrides.general_lrn and problem.exponents is None

    has_blocks = len(spanned) == 2 and not problem.within
    if has_blocks and any(shape[axis] == 1 for axis in spanned):
        # With one block, or blocks of one, the channels are an ordinary axis.
        has_blocks, spanned = False, (max(spanned, key=shape.__getitem__),)
    keeps_blocks = (
        has_blocks
        and order[-1] == spanned[1]
        and shape[spanned[1]] % 4 == 0
        and size <= _LONGEST_HELD_WINDOW
        and may_hold
        and not builder.rearrange
    )
    if builder.rearrange or (has_blocks and not keeps_blocks):
        order = (*(axis for axis in order if axis not in spanned), *spanned)

    # These passes load whole packs, also the last one, which in a view could lie beyond a gap.
    largest_pack = 4 if keeps_blocks else 8
    staging = Staging(builder, order, gaps=problem.x.size % largest_pack == 0)
    x = staging.readable(problem.x)
    axes = [
        _Axis(shape[axis], math.prod(shape[inner] for inner in order[position + 1 :]))
        for position, axis in enumerate(order)
        if axis in spanned
    ]
    if has_blocks and not keeps_blocks:  # The copy has made them one innermost axis.
        axes = [_Axis(axes[0].length * axes[1].length, 1)]
    reach = size if keeps_blocks else max(axis.length for axis in axes) - 1
    y = staging.writable(problem.y, apart=[x])
    dense = _Dense(builder, problem, x, y, min(problem.before, reach), min(problem.after, reach))

    if keeps_blocks:
        _in_blocks(dense, *axes)
    elif problem.within:
        _within_a_channel(dense, axes[0], axes[1], may_hold=may_hold)
    elif dense.size > _LONGEST_HELD_WINDOW or not may_hold:
        _any_window(dense, _Axis(1, 1), axes[0])
    elif axes[0].stride == 1:
        _innermost(dense, axes[0].length)
    else:
        _planar(dense, axes[0])
    staging.finish()


def _bands_written(height: int, width: int, lines: int, across: int) -> Callable[[int, int], Span]:
    """What units write of tables of that size, if `across` units share each band of lines."""
    bands = ceil_div(height, lines)

    def written(first: int, end: int) -> Span:
        first_table, first_band = divmod(first // across, bands)
        last_table, last_band = divmod((end - 1) // across, bands)
        bottom = least((last_band + 1) * lines, height)
        return (first_table * height + first_band * lines) * width, (
            last_table * height + bottom
        ) * width

    return written


def _in_blocks(dense: _Dense, outer: _Axis, inner: _Axis) -> None:
    """Packed channels, as in NC4HW4. A line is the plane of one block of channels."""
    planes, pitch = outer
    lines = dense.builder.target.rules.lrn.lines_of_channel_blocks if inner.length == 4 else 2
    across, bands = pitch // 4, ceil_div(planes, lines)
    constants = {**dense.window, "PACK_SIZE": 4, "PACKS": lines, "CHANNEL_BLOCK": inner.length}
    push = {"planes": planes, "pitch": pitch, "bands": bands}
    units = dense.x.size // (planes * pitch) * bands * across
    written = _bands_written(planes, pitch, lines, across)
    dense.launch("lrn_packed", constants, push, units, written, halo=(pitch, pitch))


def _innermost(dense: _Dense, channels: int) -> None:
    """Channels-last memory, where a pack's windows lie within it and its two neighbours."""
    pack_size = QUAD // dense.x.itemsize

    def written(first: int, end: int) -> Span:
        return first * pack_size, end * pack_size

    constants = {**dense.window, "PACK_SIZE": pack_size, "RAGGED": channels % pack_size > 0}
    push = {"channels": channels, **division("channels", channels)}
    units = ceil_div(dense.x.size, pack_size)
    dense.launch("lrn_last", constants, push, units, written, halo=(pack_size, pack_size))


def _planar(dense: _Dense, channels: _Axis) -> None:
    """Channels-first memory. A line is the whole number of packs that is nearest to one plane."""
    plane = channels.stride
    pack_size = _planar_pack_size(dense, plane)
    # The next channel's element lies one line on, and `skew` elements to the side.
    skew = (plane + pack_size // 2) % pack_size - pack_size // 2
    pitch, volume = plane - skew, channels.length * plane
    across = pitch // pack_size
    lines = _planar_lines(dense, pack_size, skew)
    packs_aside = ceil_div(max(dense.before, dense.after) * abs(skew), pack_size)
    if (lines + dense.size) * pitch > MAX_ELEMENTS // 2:  # The shader's indices would overflow.
        raise DoesNotFit

    def written(first: int, end: int) -> Span:
        left, right = wrapped((first, end), across)
        top, bottom = first // across * lines, ((end - 1) // across + 1) * lines - 1
        low = least(top * pitch + left * pack_size, dense.x.size - 1)
        return low, bottom * pitch + right * pack_size

    constants = {**dense.window, "PACK_SIZE": pack_size, "PACKS": lines, "ASIDE": packs_aside}
    constants["SKEW"] = as_word(skew)
    push = {"plane": plane, "pitch": pitch, "line_packs": across, "volume": volume}
    push |= division("line", across) | division("volume", volume)
    aside = packs_aside * pack_size
    halo = dense.before * pitch + aside, dense.after * pitch + aside
    units = ceil_div(dense.x.size, lines * pitch) * across
    dense.launch("lrn_planar", constants, push, units, written, halo)


def _planar_pack_size(dense: _Dense, plane: int) -> int:
    if plane % 4 == 0:
        wanted = 4
    elif dense.builder.target.serial:
        wanted = 4 // dense.y.itemsize  # There a wide load costs as much as its elements.
    else:
        wanted = 8  # Skewed windows load packs aside, and larger packs need fewer of those.
    return min(wanted, QUAD // dense.x.itemsize, power_below(plane))


def _planar_lines(dense: _Dense, pack_size: int, skew: int) -> int:
    rules = dense.builder.target.rules.lrn
    if pack_size < 8:
        return rules.lines_of_planes

    def held(lines: int) -> int:
        return (lines + dense.before + dense.after) * (pack_size + (lines - 1) * abs(skew))

    lines = rules.lines_of_planes_in_packs_of_8
    while held(lines) > _MOST_HELD:
        lines -= 1
    return lines


def _within_a_channel(dense: _Dense, rows: _Axis, columns: _Axis, may_hold: bool) -> None:
    """A square window. A line is a row of the image, with all its channels if those come last."""
    is_one_image = rows.stride == columns.length * columns.stride
    if not (is_one_image and may_hold and dense.size <= _LONGEST_HELD_SIDE):
        _any_window(dense, rows, columns)
        return
    height, width = rows
    step = columns.stride
    lines = dense.builder.target.rules.lrn.lines_of_a_square
    across, bands = ceil_div(width, 4), ceil_div(height, lines)

    constants = {**dense.window, "PACK_SIZE": 4, "PACKS": lines, "ADJACENT": step == 1}
    constants["PIECE"] = gcd(4, width if step == 1 else step)
    constants["y_GRAIN"] = gcd(4, width)
    push = {"height": height, "width": width, "step": step, "across": across, "bands": bands}
    units = dense.x.size // (height * width) * bands * across
    written = _bands_written(height, width, lines, across)
    halo = dense.before * width, dense.after * width
    dense.launch("lrn_square", constants, push, units, written, halo)


def _any_window(dense: _Dense, outer: _Axis, inner: _Axis) -> None:
    """The general pass. Each invocation loops over the windows of two elements."""
    pack_size = 2

    def written(first: int, end: int) -> Span:
        return first * pack_size, end * pack_size

    def halo(reach: int) -> int:
        return sum(min(reach, axis.length - 1) * axis.stride for axis in (outer, inner))

    constants = {"PACK_SIZE": pack_size}
    if dense.problem.exponents is not None:
        constants["FAINT_BASE"] = True
    k_exponent, alpha_exponent = dense.problem.exponents or (0, 0)
    push = {"before": dense.before, "after": dense.after}
    push |= {"outer_length": outer.length, "outer_stride": outer.stride}
    push |= {"inner_length": inner.length, "inner_stride": inner.stride}
    push |= {"k_exponent": as_word(k_exponent), "alpha_exponent": as_word(alpha_exponent)}
    terms = min(dense.size, outer.length) * min(dense.size, inner.length)
    units = ceil_div(dense.x.size, pack_size)
    halos = halo(dense.before), halo(dense.after)
    dense.launch("lrn_window", constants, push, units, written, halos, rereads=terms)
