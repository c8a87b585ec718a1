"""Runs of a user's kernel on its driver, between guards of poison, for what was not simulated."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vknorm._api.internal import (
    ALIGNMENT,
    Call,
    Dispatch,
    Engine,
    Finding,
    Plan,
    PreparedCall,
    filled,
    never_wrote,
    round_up,
    shifted,
)
from vknorm._core.host import is_floating
from vknorm.testing._arena import POISONS, Arena, Memory

# A guard is as large as the largest array, within these bytes.
_LEAST_GUARD, _MOST_GUARD = 64 << 10, 4 << 20
_LEAD = _LEAST_GUARD
# Runs under each of two poisons that must agree before the poison is blamed, and not a race.
_AGREEING_RUNS = 8

_Results = dict[int, Memory]  # by slot


def driver_finding(
    engine: Engine, dispatch: Dispatch, call: Call, partial: bool, repeatable: bool
) -> Finding | None:
    """It has no site, since a driver does not tell which instruction did what."""
    return _Trial(engine, dispatch, call).finding(partial, repeatable)


@dataclass
class _Buffer:
    """An array, for all the bindings that it serves."""

    name: str
    array: NDArray[Any]
    size: int  # bytes that are bound, which may end in padding
    written: bool = False
    read: bool = False
    valued: Any = np.False_  # marks the bytes that are not padding to the shader

    def element(self, byte: int) -> str:
        return f"`{self.name}[{byte // self.array.itemsize}]`"

    def values(self, data: Memory) -> NDArray[Any]:
        return data.view(self.array.dtype)

    def integer_poison(self, kind: int) -> int | None:
        """Integers may be indices or counts, so theirs stay close to their own values."""
        if not self.read or self.array.dtype.kind not in "iu":
            return None
        limits = np.iinfo(self.array.dtype)
        low, high = int(self.array.min(initial=0)), int(self.array.max(initial=0))
        return (min(high + 1, limits.max), 0, max(low - 1, limits.min))[kind]


class _Trial:
    def __init__(self, engine: Engine, dispatch: Dispatch, call: Call) -> None:
        self._name = call.shader.name
        bindings, ranges = call.shader.interface.bindings, []
        self._buffers: dict[int, _Buffer] = {}
        for binding, part, (slot, _, _) in zip(bindings, dispatch.ranges, call.ranges, strict=True):
            name = (*binding.names, f"binding {binding.binding}")[0] + binding.subscript
            array = call.buffers[slot]
            buffer = self._buffers.setdefault(slot, _Buffer(name, array, 0))
            if binding.written and not buffer.written:
                buffer.name, buffer.written = name, True
            buffer.read |= binding.read
            buffer.size = max(buffer.size, part.size if array.size else 0, array.nbytes)
            marks = (filled(block, array.nbytes) for block in binding.blocks)
            buffer.valued = functools.reduce(
                np.logical_or, marks, buffer.valued | (not binding.blocks)
            )
            ranges.append(part._replace(slot=slot, start=0))

        sizes = {slot: buffer.size for slot, buffer in self._buffers.items()}
        guard = round_up(min(max([*sizes.values(), _LEAST_GUARD]), _MOST_GUARD), ALIGNMENT)
        self._arena = Arena(sizes, guard)
        reaching = {
            i: b[:2] for i, b in enumerate(bindings) if b.kind == "buffer" and not b.measured
        }
        # Drivers drop what lies before a binding too, so it starts in the guard before its array.
        room = max(sizes.values(), default=0) + _LEAD <= engine.hardware.max_binding_bytes
        if room and (code := shifted(dispatch.shader.code, reaching.values(), _LEAD)):
            dispatch = replace(dispatch, shader=replace(dispatch.shader, code=code))
            for i in reaching:
                ranges[i] = ranges[i]._replace(start=-_LEAD, size=ranges[i].size + _LEAD)
        plan = Plan((replace(dispatch, ranges=tuple(ranges)),))
        self._run = self._arena.loaded(engine, PreparedCall(plan), reaching.__contains__)

    def finding(self, partial: bool, repeatable: bool) -> Finding | None:
        starts, results = [], []
        for kind in range(len(POISONS)):
            start = self._memory(dict.fromkeys(self._buffers, kind))
            if found := self._stray_write(start, end := self._run(start)):
                return found
            starts.append(self._written(start))
            results.append(self._written(end))

        kept = {}  # marks the bytes that no run changed
        for slot in results[0]:
            buffer = self._buffers[slot]
            pairs = zip(starts, results, strict=True)
            same = np.all([start[slot] == end[slot] for start, end in pairs], 0)
            grain = math.gcd(buffer.array.itemsize, 4)  # the poisons of two buffers share bytes
            kept[slot] = (same | ~buffer.valued).reshape(-1, grain).all(1).repeat(grain)
            if not (buffer.read or partial) and (missed := kept[slot] & buffer.valued).any():
                first, last = map(buffer.element, np.flatnonzero(missed)[[0, -1]])
                return self._found("unwritten", never_wrote(first, last))
        return self._difference(results, kept, repeatable)

    def _memory(self, kinds: Mapping[int, int]) -> Memory:
        """All is poison, of a kind for each slot, but what the shader may read of its arrays."""
        poisoned = {kind: self._arena.poisoned(POISONS[kind]) for kind in set(kinds.values())}
        memory = next(iter(poisoned.values()), np.zeros(ALIGNMENT, np.uint8))
        for slot, buffer in self._buffers.items():
            own = self._arena.with_guards(memory, slot)
            own[...] = self._arena.with_guards(poisoned[kinds[slot]], slot)
            if (value := buffer.integer_poison(kinds[slot])) is not None:
                buffer.values(own)[...] = value
            if buffer.read or not buffer.written:
                data = np.frombuffer(buffer.array.tobytes(), np.uint8)
                self._arena.bytes(memory, slot)[: data.size] = data
        return memory

    def _written(self, memory: Memory) -> _Results:
        written = {slot: b for slot, b in self._buffers.items() if b.written and b.array.size}
        return {
            s: self._arena.bytes(memory, s)[: b.array.nbytes].copy() for s, b in written.items()
        }

    def _stray_write(self, start: Memory, end: Memory) -> Finding | None:
        changed = start ^ end
        for slot in self._buffers:
            self._arena.bytes(changed, slot)[...] = 0
        if not (found := self._arena.first_of(changed)):
            return None
        buffer, at = self._buffers[found[0]], found[1]
        side = "before the start" if at < 0 else "past the end"
        what = f"{buffer.element(at)}, {side} of its {buffer.array.size} elements"
        return self._found("bounds", f"out of bounds: some invocation writes {what}")

    def _difference(
        self, results: Sequence[_Results], kept: Mapping[int, Any], repeatable: bool
    ) -> Finding | None:
        """Blame results that differ on the order of invocations, or on what is outside an array."""

        def in_bits(a: _Results, b: _Results) -> tuple[int, int] | None:
            return _first({slot: (a[slot] != b[slot]) & ~kept[slot] for slot in a})

        def in_nan(a: _Results, b: _Results) -> tuple[int, int] | None:
            marks = {}
            for slot in a:
                buffer = self._buffers[slot]
                if is_floating(buffer.array.dtype):
                    one, other = (np.isnan(buffer.values(run[slot])) for run in (a, b))
                    marks[slot] = (one != other).repeat(buffer.array.itemsize) & ~kept[slot]
            return _first(marks)

        def run(kind: int, only: int | None = None) -> _Results:
            kinds = {slot: kind if only in (None, slot) else 0 for slot in self._buffers}
            return self._written(self._run(self._memory(kinds)))

        kind = next((k for k, result in enumerate(results) if in_bits(results[0], result)), None)
        if kind is None:
            return None
        differs: Callable[[_Results, _Results], tuple[int, int] | None] = in_bits
        for again in (0, kind) * _AGREEING_RUNS:
            if found := in_bits(results[again], other := run(again)):
                if repeatable:
                    change = self._change(found, results[again], other)
                    advice = "if atomics explain that, repeatable=False allows it"
                    return self._found("race", f"two runs differ: {change}; {advice}")
                differs = in_nan
                break
        if not (found := differs(results[0], results[kind])):
            return None
        blamed = (b for slot, b in self._buffers.items() if differs(results[0], run(kind, slot)))
        source = next((f"`{buffer.name}`" for buffer in blamed), "its arrays")
        change = self._change(found, results[0], results[kind])
        what = f"outside {source}: {change}, as what lies there changes"
        return self._found("bounds", f"out of bounds: some invocation reads {what}")

    def _change(self, found: tuple[int, int], *runs: _Results) -> str:
        slot, byte = found
        buffer = self._buffers[slot]
        one, other = (buffer.values(run[slot])[byte // buffer.array.itemsize] for run in runs)
        return f"{buffer.element(byte)} is {one!s} and then {other!s}"

    def _found(self, kind: str, text: str) -> Finding:
        return Finding(kind, f"{self._name}: {text}")


def _first(marks: Mapping[int, NDArray[np.bool_]]) -> tuple[int, int] | None:
    """The slot and the byte."""
    return next(((slot, int(each.argmax())) for slot, each in marks.items() if each.any()), None)
