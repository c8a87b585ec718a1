"""Collects dispatches, and splits each pass to fit the target's bindings, grid and watchdog."""

import functools
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

from vknorm._core.errors import OutOfMemoryError, ShaderError, size_text
from vknorm._core.symbols import concrete, is_symbolic, unnoted
from vknorm._core.view import Shape, View, dense
from vknorm._planning.gapped import Gapped, grain_of, view_constants, view_push
from vknorm._planning.integers import Span, ceil_div, round_up
from vknorm._planning.plan import ALIGNMENT, MOST_ZEROS, ZEROS, Dispatch, Plan, Range
from vknorm._planning.target import Target
from vknorm._shaders.library import library
from vknorm._shaders.shader import Shader

Spans = Callable[[int, int], Mapping[str, Span]]

QUAD = 16  # the bytes of the widest access
_OF_AN_OPERAND = ("_at", "_pitch")


class DoesNotFit(Exception):
    """The problem cannot be planned in this order of memory, and needs a rearranged copy."""


class Problem(Protocol):
    """Frozen data, with views of its operands and none of the scalars that are only pushed."""

    def plan(self, builder: "Builder") -> None: ...


def make_plan(problem: Problem, target: Target, slots: int) -> Plan:
    """Plan `problem`, whose operands lie in the first `slots` buffers.

    It runs in x's own memory order if it can, and else on a rearranged copy.
    """
    for rearrange in (False, True):
        builder = Builder(target, slots, rearrange)
        try:
            problem.plan(builder)
        except DoesNotFit:
            continue
        return builder.finish()
    raise OutOfMemoryError(
        "this call cannot be split into parts that fit the device's largest buffer binding, "
        f"{size_text(target.max_binding_bytes)}"
    )


@dataclass(frozen=True)
class Pass:
    """A shader over numbered units of work.

    `spans(first, end)` gives, for each operand, the element indices that those units touch.
    It is asked only if the whole operands do not fit one dispatch.
    """

    shader: Shader
    constants: Mapping[str, float | str]
    push: Mapping[str, int]
    operands: Mapping[str, View]
    spans: Spans
    workgroup: int
    team: int = 1  # invocations to a unit
    rereads: int = 1  # how often it reads each element
    together: int = 1  # units that no dispatch may part
    spare: int = 0  # workgroups that a dispatch has beyond its units


def is_aligned(view: View) -> bool:
    return view.offset * view.itemsize % QUAD == 0


def present(**views: View | None) -> dict[str, View]:
    return {name: view for name, view in views.items() if view is not None}


def declared(shader: Shader, push: Mapping[str, int]) -> dict[str, int]:
    """Those of the push constants that `shader` takes."""
    return {name: push[name] for name, _, _ in shader.interface.push.members if name in push}


@functools.lru_cache(256)
def operands_of(shader: Shader) -> dict[str, int]:
    """Operand -> binding. A block whose member is called `weight_words` is a view of `weight`."""
    bindings = enumerate(shader.interface.bindings)
    return {block.members[0][0].rpartition("_")[0]: i for i, b in bindings for block in b.blocks}


class Builder:
    def __init__(self, target: Target, slots: int, rearrange: bool = False) -> None:
        self.target = target
        self.rearrange = rearrange
        self.shaders = target.shaders or library()
        self._slots = slots
        self._scratch: list[int] = []
        self._dispatches: list[Dispatch] = []

    def finish(self) -> Plan:
        return Plan(tuple(self._dispatches), tuple(self._scratch))

    def scratch(self, dtype: str, shape: Shape, order: Shape | None = None) -> View:
        view = dense(dtype, shape, order, self._slots + len(self._scratch))
        self._scratch.append(round_up(view.buffer_bytes, QUAD))
        return view

    def variant(self, shader: str, team: int | None = None, *, bindings: bool = True) -> Shader:
        """Find the variant for this target. `team` is None for a shader with no such choice."""
        parts = [shader]
        if team is not None:
            cooperation = "subgroup" if self.target.subgroups and team > 1 else "shared"
            parts.append("serial" if self.target.serial else cooperation)
        if bindings:
            parts.append("lean" if self.target.lean else "full")
        name = ".".join(parts)
        wider = f"{name}.int64"
        return self.shaders[wider if self.target.int64 and wider in self.shaders.names else name]

    def launch(self, pass_: Pass, end: int) -> None:
        """Add the dispatches that run units 0 to `end` - 1."""
        if not end:
            return
        pass_ = replace(pass_, shader=self._with_short_stores(pass_))
        most = (self.target.max_workgroups - pass_.spare) * (pass_.workgroup // pass_.team)
        whole = replace(pass_, spans=lambda *_: {})
        if end <= most and self._fits(whole, 0, end):
            return self._dispatch(whole, 0, end)
        symbolic = is_symbolic(end, *(view.size for view in pass_.operands.values()))
        for first, stop in (self._even_parts if symbolic else self._parts)(pass_, end, most):
            self._dispatch(pass_, first, stop)

    def _parts(self, pass_: Pass, end: int, most: int) -> Iterator[Span]:
        """Cut the units into ranges, each as long as fits a dispatch."""

        def is_too_many(count: int) -> bool:
            return not self._fits(pass_, first, count)

        first = 0
        while first < end:
            counts = range(pass_.together, min(end - first, most) + 1, pass_.together)
            if not counts or is_too_many(counts[0]):
                raise DoesNotFit
            count = counts[-1]
            if is_too_many(count):
                count = counts[bisect_left(counts, True, key=is_too_many) - 1]
            yield first, first + count
            first += count

    def _even_parts(self, pass_: Pass, end: int, most: int) -> list[Span]:
        """For a range of sizes: a fixed number of equal ranges, which serves smaller sizes too."""

        def fits(part: Span) -> bool:
            first, stop = part
            return 0 < stop - first <= most and self._fits(pass_, first, stop - first)

        with unnoted():
            count = len(list(self._parts(pass_, concrete(end), most)))
        for tried in range(count, 2 * count + 1):
            parts = list(pairwise(end * part // tried for part in range(tried + 1)))
            with unnoted():
                found = all(map(fits, parts))
            # Asking again records the conditions, now only for the cut that is taken.
            if found and all(map(fits, parts)):
                return parts
        raise DoesNotFit

    def _with_short_stores(self, pass_: Pass) -> Shader:
        """The variant for 16-bit results that do not come in whole words, if there is one."""
        y, name = pass_.operands.get("y"), f"{pass_.shader.name}.short"
        if y is None or y.itemsize != 2 or name not in self.shaders.names:
            return pass_.shader
        constants = pass_.constants
        widths = grain_of(y), constants.get("y_GRAIN"), constants.get("PACK_SIZE")
        stores_singly = constants.get("RAGGED") or 1 in widths
        is_allowed = "storageBuffer16BitAccess" in (self.target.features or ())
        return self.shaders[name] if stores_singly and is_allowed else pass_.shader

    def add(self, dispatch: Dispatch) -> None:
        self._dispatches.append(dispatch)

    def copy_bytes(self, source: Range, slot: int, start: int) -> None:
        """Copy whole quads to byte `start` of `slot`."""
        count = source.size // QUAD
        x = View("quad", (count,), (1,), source.start // QUAD, source.slot)
        operands = {"x": x, "y": x._replace(offset=start // QUAD, slot=slot)}

        def spans(first: int, end: int) -> dict[str, Span]:
            return dict.fromkeys(operands, (first, end))

        pass_ = Pass(self.shaders["copy"], {}, {}, operands, spans, self.target.workgroup())
        self.launch(pass_, count)

    def _fits(self, pass_: Pass, first: int, count: int) -> bool:
        if pass_.rereads * count * QUAD > self.target.submission_bytes and count > 1:
            return False
        bound = self._bound(pass_, first, first + count)
        for served in bound.values():
            if any(part.slot == ZEROS and part.size > MOST_ZEROS for part in served.values()):
                return False
        sizes = (sum(part.size for part in served.values()) for served in bound.values())
        return all(size <= self.target.span_bytes for size in sizes)

    def _bound(self, pass_: Pass, first: int, end: int) -> dict[int, dict[str, Range]]:
        """Binding -> the ranges of the operands that it serves."""
        bindings, spans = operands_of(pass_.shader), pass_.spans(first, end)
        if unknown := pass_.operands.keys() - bindings.keys():
            raise ShaderError(f"{pass_.shader.name} has no binding for {min(unknown)}")
        bound: dict[int, dict[str, Range]] = {}
        for name, view in pass_.operands.items():
            low, high = spans[name] if spans else view.extent
            if spans and isinstance(view, Gapped):
                low, high = view.places((low, high))
            low, high = ((view.offset + index) * view.itemsize for index in (low, high))
            start = low - low % ALIGNMENT
            size = round_up(high, QUAD) - start
            bound.setdefault(bindings[name], {})[name] = Range(view.slot, start, size)
        return bound

    def _dispatch(self, pass_: Pass, first: int, end: int) -> None:
        interface = pass_.shader.interface
        push = {**_unused_push(pass_), **pass_.push, "first": first, "end": end}
        push |= declared(pass_.shader, view_push(pass_.operands))
        ranges: dict[int, Range] = {}
        for binding, served in self._bound(pass_, first, end).items():
            ranges[binding] = self._joined(list(served.values()))
            start_in_binding = 0
            for name, part in served.items():
                view = pass_.operands[name]
                push[f"{name}_at"] = view.offset + (start_in_binding - part.start) // view.itemsize
                start_in_binding += part.size

        # Vulkan wants a buffer at every binding. One that is written anyway adds no barrier.
        written = max(ranges, key=lambda binding: interface.bindings[binding].written)
        unused = ranges[written]._replace(size=QUAD)
        workgroups = ceil_div(end - first, pass_.workgroup // pass_.team) + pass_.spare
        dispatch = Dispatch(
            pass_.shader,
            self._constants(pass_),
            push,
            tuple(ranges.get(binding, unused) for binding in range(len(interface.bindings))),
            grid=(workgroups, 1, 1),
            traffic=sum(part.size for part in ranges.values()) * pass_.rereads,
        )
        self.add(dispatch)

    def _constants(self, pass_: Pass) -> dict[str, float | str]:
        """The pass's own, with those that follow from its operands and from the driver."""
        of_views = view_constants(pass_.operands, int(pass_.constants.get("PACK_SIZE", 1)))
        constants = {**pass_.constants, **of_views, "WORKGROUP": pass_.workgroup}
        for name in of_views.keys() & pass_.constants.keys():  # The pass needs a finer grain.
            constants[name] = min(of_views[name], int(pass_.constants[name]))
        known = {constant.name for constant in pass_.shader.interface.constants}
        for name, view in pass_.operands.items():
            if view.itemsize < QUAD and f"{name.upper()}_TYPE" in known:
                constants[f"{name.upper()}_TYPE"] = view.dtype.upper()

        if "IN_PLACE" in known and _is_in_place(pass_):
            constants["IN_PLACE"] = True

        divides = any(
            name.endswith(("_multiplier", "_PERIOD")) for name in (*pass_.push, *of_views)
        )
        if divides and self.target.slow_wide_multiply:
            constants["NARROW_MULTIPLY"] = True
        writes_halves = "FLOAT16" in (constants.get("Y_TYPE"), constants.get("SUM_TYPE"))
        if writes_halves and self.target.truncates_halves:
            constants["CAREFUL_HALVES"] = True
        return constants

    def _joined(self, parts: Sequence[Range]) -> Range:
        """One range with all these bytes. Operands that share a binding are copied into scratch."""
        if len(parts) == 1:
            return parts[0]
        size = sum(part.size for part in parts)
        slot = self.scratch("quad", (size // QUAD,)).slot
        start = 0
        for part in parts:
            self.copy_bytes(part, slot, start)
            start += part.size
        return Range(slot, 0, size)


def _is_in_place(pass_: Pass) -> bool:
    """Whether it writes to a buffer that it reads as another operand."""
    slots = {name: view.slot for name, view in pass_.operands.items() if view.itemsize < QUAD}
    written = {slots.pop(name) for name in ("y", "sum") if name in slots}
    return not written.isdisjoint(slots.values())


def _unused_push(pass_: Pass) -> dict[str, int]:
    """Zeros for the push constants that are named after an operand which the pass does not have."""
    names = (name for name, _, _ in pass_.shader.interface.push.members)
    return {
        name: 0
        for name in names
        if name.endswith(_OF_AN_OPERAND) and name.rpartition("_")[0] not in pass_.operands
    }
