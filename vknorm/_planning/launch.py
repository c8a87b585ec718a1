"""One dispatch of a user's shader, with copies round it for views that it cannot bind."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from vknorm._core.view import View, coalesce, dense
from vknorm._planning.builder import QUAD, Builder
from vknorm._planning.integers import round_up
from vknorm._planning.plan import ALIGNMENT, Dispatch, Range
from vknorm._planning.strided import combine
from vknorm._shaders.images import Texels
from vknorm._shaders.shader import Shader

# Copies go through integers, which keep every bit.
BITS = {1: "uint8", 2: "uint16", 4: "uint32", 8: "int64"}


@dataclass(frozen=True)
class Operand:
    view: View
    grain: int = 1  # bytes of the scalars that the shader takes it as


@dataclass(frozen=True)
class Launch:
    shader: Shader
    operands: tuple[Operand | None, ...]  # for each binding; None if the code does not use it
    images: Mapping[int, Texels]
    grid: tuple[int, int, int]
    push: bytes = b""  # or else each call brings its own

    def plan(self, builder: Builder) -> None:
        bindings = self.shader.interface.bindings
        given = {i: o for i, o in enumerate(self.operands) if o and o.view.size}
        views = {i: o.view._replace(dtype=BITS[o.view.itemsize]) for i, o in given.items()}
        written = {elements(views[i]): views[i] for i in given if bindings[i].written}
        # A packed word that is only half the array's must not be written where it lies.
        ragged = {elements(views[i]) for i, o in given.items() if _bytes(o.view) % o.grain}
        places: dict[Hashable, View] = {}
        for view in views.values():
            if (key := elements(view)) in places:
                continue
            whole = view.is_dense(range(len(view.shape))) and key not in ragged
            clashes = key not in written and any(map(view.overlaps, written.values()))
            places[key] = view
            if not whole or view.offset * view.itemsize % ALIGNMENT or clashes:
                places[key] = builder.scratch(view.dtype, view.shape)
                combine(builder, places[key], view)

        ranges = []
        for position, binding in enumerate(bindings):
            if position in given:
                place = places[elements(views[position])]
                size = round_up(_bytes(place), given[position].grain)
                if binding.kind == "uniform block":
                    size = round_up(max(block.size for block in binding.blocks), QUAD)
                ranges.append(Range(place.slot, place.offset * place.itemsize, size))
            else:
                # Vulkan has no empty range. Within one byte, an array of wider values is empty.
                ranges.append(Range(builder.scratch("quad", (1,)).slot, 0, 1))
        work = sum(part.size for part in ranges)
        push = self.push or bytes(self.shader.interface.push.size)
        builder.add(Dispatch(self.shader, {}, push, tuple(ranges), self.grid, work, self.images))
        for key, view in written.items():
            if places[key].slot != view.slot:
                combine(builder, view, dense(view.dtype, view.shape, slot=places[key].slot))


def elements(view: View) -> Hashable:
    """The same for two views that have the same elements in the same order."""
    return view.slot, view.offset * view.itemsize, view.itemsize, *coalesce([view])


def _bytes(view: View) -> int:
    return view.size * view.itemsize
