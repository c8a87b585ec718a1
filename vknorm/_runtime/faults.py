"""Mistakes in a call that only the device can see, and that the next wait raises.

Each has a word in the host's memory, which a shader sets. The word does not tell whose call set
it. So the error goes to each thread that may have made that call, and also to the thread that finds
it, which may have been handed the spoilt result.
"""

import threading
import weakref

from vknorm._runtime import _native
from vknorm._runtime.pool import Pool

INDEX, NEGATIVE_POWER = range(2)
_ERRORS = (
    (IndexError, "an Array of indices had one that is out of bounds, in work queued before this"),
    (ValueError, "integers were raised to a negative integer power, in work queued before this"),
)
_NONE = bytes(4 * len(_ERRORS))


class Faults:
    def __init__(self, context: _native.Context, pool: Pool) -> None:
        self._context, self._coherent = context, pool.coherent
        self.loan = pool.take_idle(len(_NONE))
        self._suspects = weakref.WeakSet[threading.Thread]()  # since the last check
        self._owed = weakref.WeakKeyDictionary[threading.Thread, int]()
        self._clear()

    def note_thread(self) -> None:
        """Say that this thread queues work which may set a word, before it releases the lock."""
        self._suspects.add(threading.current_thread())

    def check(self) -> None:
        """Raise what this thread is owed, once. The device must have finished all its work."""
        block = self.loan.item
        if not self._coherent:
            self._context.invalidate(block.span, block.size)
        words = block.memory[: len(_NONE)].tobytes()
        if words != _NONE:
            self.note_thread()
            for thread in self._suspects:
                self._owed.setdefault(thread, words.index(1) // 4)
            self._clear()
        self._suspects.clear()
        if self._owed and (fault := self._owed.pop(threading.current_thread(), None)) is not None:
            kind, message = _ERRORS[fault]
            raise kind(message)

    def _clear(self) -> None:
        block = self.loan.item
        block.memory[: len(_NONE)] = _NONE
        if not self._coherent:
            self._context.flush(block.span, block.size)
