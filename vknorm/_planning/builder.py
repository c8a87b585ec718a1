"""Collects dispatches, and splits each pass to fit the target's bindings, grid and watchdog."""

import functools
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

from vknorm._core.errors import OutOfMemoryError, ShaderError, size_text
from vknorm._core.symbols import concrete, is_symbolic, unnoted
from vknorm._core.view import Shape, View, dense
from vknorm._planning.gapped import Gapped, grain_of
from vknorm._planning.integers import Span, ceil_div, round_up
from vknorm._planning.plan import ALIGNMENT, MOST_ZEROS, ZEROS, Dispatch, Plan, Range
from vknorm._planning.target import Target
from vknorm._shaders.library import library
from vknorm._shaders.shader import Shader

Spans = Callable[[int, int], Mapping[str, Span]]

QUAD = 16
_OF_AN_OPERAND = ("_at", "_pitch")


class DoesNotFit(Exception):
    """One unit of work reaches over more than a binding."""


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

    def launch(self, work: Pass, end: int) -> None:
        """Add the dispatches that run units 0 to `end` - 1."""
        if not end:
            return
        work = replace(work, shader=self._with_short_stores(work))
        most = (self.target.max_workgroups - work.spare) * (work.workgroup // work.team)
        whole = replace(work, spans=lambda *_: {})
        if end <= most and self._fits(whole, 0, end):
            return self._dispatch(whole, 0, end)
        symbolic = is_symbolic(end, *(view.size for view in work.operands.values()))
        for first, stop in (self._even_parts if symbolic else self._parts)(work, end, most):
            self._dispatch(work, first, stop)

    def _parts(self, work: Pass, end: int, most: int) -> Iterator[Span]:
        """Each is as long as fits."""

        def too_many(count: int) -> bool:
            return not self._fits(work, first, count)

        first = 0
        while first < end:
            counts = range(work.together, min(end - first, most) + 1, work.together)
            if not counts or too_many(counts[0]):
                raise DoesNotFit
            count = counts[
                bisect_left(counts, True, key=too_many) - 1 if too_many(counts[-1]) else -1
            ]
            yield first, first + count
            first += count

    def _even_parts(self, work: Pass, end: int, most: int) -> list[Span]:
        """A fixed number of them, which also serves sizes that are somewhat smaller."""

        def fits(part: Span) -> bool:
            first, stop = part
            return 0 < stop - first <= most and self._fits(work, first, stop - first)

        with unnoted():
            count = len(list(self._parts(work, concrete(end), most)))
        for tried in range(count, 2 * count + 1):
            parts = list(pairwise(end * part // tried for part in range(tried + 1)))
            with unnoted():
                found = all(map(fits, parts))
            if found and all(map(fits, parts)):
                return parts
        raise DoesNotFit

    def _with_short_stores(self, work: Pass) -> Shader:
        """The variant for 16-bit results that do not come in whole words, if there is one."""
        y, name = work.operands.get("y"), f"{work.shader.name}.short"
        odd = work.constants.get("RAGGED") or work.constants.get("y_GRAIN") == 1
        single = y and y.itemsize == 2 and (odd or grain_of(y) == 1)
        allowed = "storageBuffer16BitAccess" in (self.target.features or ())
        return (
            self.shaders[name] if single and allowed and name in self.shaders.names else work.shader
        )

    def add(self, dispatch: Dispatch) -> None:
        self._dispatches.append(dispatch)

    def copy_bytes(self, source: Range, slot: int, start: int) -> None:
        """Copy whole quads to byte `start` of `slot`."""
        count = source.size // QUAD
        x = View("quad", (count,), (1,), source.start // QUAD, source.slot)
        operands = {"x": x, "y": x._replace(offset=start // QUAD, slot=slot)}

        def spans(first: int, end: int) -> dict[str, Span]:
            return dict.fromkeys(operands, (first, end))

        work = Pass(self.shaders["copy"], {}, {}, operands, spans, self.target.workgroup())
        self.launch(work, count)

    def _fits(self, work: Pass, first: int, count: int) -> bool:
        if work.rereads * count * QUAD > self.target.submission_bytes and count > 1:
            return False
        bound = self._bound(work, first, first + count).values()
        if any(r.size > MOST_ZEROS for b in bound for r in b.values() if r.slot == ZEROS):
            return False
        return all(sum(r.size for r in b.values()) <= self.target.span_bytes for b in bound)

    def _bound(self, work: Pass, first: int, end: int) -> dict[int, dict[str, Range]]:
        """Binding -> the ranges of the operands that it serves."""
        bindings, spans = operands_of(work.shader), work.spans(first, end)
        if unknown := work.operands.keys() - bindings.keys():
            raise ShaderError(f"{work.shader.name} has no binding for {min(unknown)}")
        bound: dict[int, dict[str, Range]] = {}
        for name, view in work.operands.items():
            low, high = spans[name] if spans else view.extent
            if spans and isinstance(view, Gapped):
                low, high = view.place(low), view.place(high - 1) + 1
            low, high = ((view.offset + index) * view.itemsize for index in (low, high))
            start = low - low % ALIGNMENT
            size = round_up(high, QUAD) - start
            bound.setdefault(bindings[name], {})[name] = Range(view.slot, start, size)
        return bound

    def _dispatch(self, work: Pass, first: int, end: int) -> None:
        interface = work.shader.interface
        # A push constant that is named after an operand is needed only with that operand.
        members = (name for name, _, _ in interface.push.members)
        idle = (n for n in members if n.rpartition("_")[0] not in work.operands)
        push = {n: 0 for n in idle if n.endswith(_OF_AN_OPERAND)}
        push |= {**work.push, "first": first, "end": end}
        ranges: dict[int, Range] = {}
        for binding, served in self._bound(work, first, end).items():
            ranges[binding] = self._pack(served) if len(served) > 1 else next(iter(served.values()))
            at = 0
            for name, part in served.items():
                view = work.operands[name]
                push[f"{name}_at"] = view.offset + (at - part.start) // view.itemsize
                at += part.size

        constants = {**work.constants, "WORKGROUP": work.workgroup}
        declared = {constant.name for constant in interface.constants}
        for name, view in work.operands.items():
            if view.itemsize < QUAD and f"{name.upper()}_TYPE" in declared:
                constants[f"{name.upper()}_TYPE"] = view.dtype.upper()
            if isinstance(view, Gapped):
                constants |= view.constants(name, int(constants.get(f"{name}_GRAIN", 8)))
        if self.target.slow_wide_multiply and any(
            name.lower().endswith("_multiplier") for name in (*push, *constants)
        ):
            constants["NARROW_MULTIPLY"] = True
        if self.target.truncates_halves and "FLOAT16" in map(constants.get, ("Y_TYPE", "SUM_TYPE")):
            constants["CAREFUL_HALVES"] = True

        # Vulkan wants a buffer at every binding. One that is written anyway adds no barrier.
        written = max(ranges, key=lambda binding: interface.bindings[binding].written)
        unused = ranges[written]._replace(size=QUAD)
        dispatch = Dispatch(
            work.shader,
            constants,
            push,
            tuple(ranges.get(binding, unused) for binding in range(len(interface.bindings))),
            (ceil_div(end - first, work.workgroup // work.team) + work.spare, 1, 1),
            sum(part.size for part in ranges.values()) * work.rereads,
        )
        self.add(dispatch)

    def _pack(self, served: Mapping[str, Range]) -> Range:
        """Copy the operands that share a binding into one scratch buffer."""
        size = sum(part.size for part in served.values())
        slot, at = self.scratch("quad", (size // QUAD,)).slot, 0
        for part in served.values():
            self.copy_bytes(part, slot, at)
            at += part.size
        return Range(slot, 0, size)
