"""All the buffers of one call, laid out in one array with guard bytes round each."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vknorm
from vknorm._api.internal import ALIGNMENT, Call, Plan, Range, engine_of, round_up, unwrapped
from vknorm._core.host import placement
from vknorm._core.view import View

GUARD = 4 * ALIGNMENT  # bytes

# Memory is handled in 16-bit halves. These read as NaN in all three formats, and as a number.
NAN_POISON, FINITE_POISON = 0x7FC1, 0x4B01
_POISONS = 61  # of each kind, counting up from those

Memory = NDArray[np.uint16]


class Arena:
    def __init__(self, call: Call) -> None:
        self._call = call
        self.outputs = {"result" if n == "out" else n: view for n, view in call.outputs.items()}

        buffers: dict[int, tuple[str, int]] = {}  # slot -> (name, bytes)
        for name, view in (*call.views.items(), *self.outputs.items()):
            buffers.setdefault(view.slot, (name, view.buffer_bytes))
        for index, size in enumerate(call.plan.scratch):
            buffers[call.slots + index] = f"scratch buffer {index}", size
        self._buffers = buffers
        self._starts: dict[int, int] = {}
        self._size = 0
        for slot, (_, size) in buffers.items():
            self._starts[slot] = self._size + GUARD
            self._size += round_up(size, ALIGNMENT) + 2 * GUARD

    def array(self, memory: Memory, view: View) -> NDArray[Any]:
        return placement(view).over(memory[self._starts[view.slot] // 2 :])

    def bits(self, memory: Memory, view: View) -> NDArray[Any]:
        return self.array(memory, view).view(f"u{view.itemsize}")

    def fill(self, arguments: Mapping[str, Any], poison: int) -> Memory:
        """Return memory in which all but the inputs' elements is poison."""
        memory = np.empty(self._size // 2, np.uint16)
        # Buffers differ, or a copy that overran both its ends would leave the guard as it was.
        for index, start in enumerate(self._starts.values()):
            memory[(start - GUARD) // 2 :] = poison + index % _POISONS
        for name, view in self._call.views.items():
            if name not in self._call.outputs:
                self.array(memory, view)[...] = arguments[name]
        return memory

    def run(self, device: vknorm.Device, memory: Memory, overhang: int) -> Memory:
        """Run the plan on a copy of `memory`, with each binding `overhang` bytes longer.

        Unlike a call, this never replaces a faulty subgroup shader with another.
        """

        def moved(part: Range) -> Range:
            return Range(0, self._starts[part.slot] + part.start, part.size + overhang)

        dispatches = self._call.plan.dispatches
        plan = Plan(tuple(replace(d, ranges=tuple(map(moved, d.ranges))) for d in dispatches))
        array = vknorm.asarray(memory.view(np.float32), device=device)
        engine, (resident,) = engine_of(device), unwrapped([array])
        engine.run(engine.load(Call(plan, self._call.scalars)), [resident.storage.span])
        return array.numpy().view(np.uint16)

    def stray_write(self, before: Memory, after: Memory) -> str | None:
        """Describe the first change outside the outputs' elements and the scratch buffers."""
        changed = before ^ after
        for view in self.outputs.values():
            self.bits(changed, view)[...] = 0
        for slot, size in enumerate(self._call.plan.scratch, self._call.slots):
            changed[self._starts[slot] // 2 :][: size // 2] = 0
        if not changed.any():
            return None
        at = 2 * int(np.flatnonzero(changed)[0])
        slot = [slot for slot, start in self._starts.items() if start - GUARD <= at][-1]
        name, size = self._buffers[slot]
        return f"stray write at byte {at - self._starts[slot]} of {name}, which has {size} bytes"
