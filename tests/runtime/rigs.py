"""Real devices with one thing changed: their heap, their memory path or their queue."""

import contextlib
import gc
from dataclasses import replace

import pytest

from vknorm._api.device import default_device, engine_of, open_device, select, target_of
from vknorm._runtime import _native

MIB = 1 << 20

both_paths = pytest.mark.parametrize("staged", [False, True], ids=["own", "staged"])


def opened(staged=False, heap=None, target=None, **facts):
    """Open the tests' hardware afresh. `facts` replace what it reports."""
    hardware = select(None)
    if heap:
        facts["memory_types"] = [(flags, heap) for flags, _ in hardware.memory_types]
    hardware = replace(hardware, **facts)
    return open_device(hardware, replace(target_of(hardware), **(target or {})), staged)


def session_of(device):
    return engine_of(device).session


class WatchedQueue:
    """Stands before a device's queue, and calls `before(method, *arguments)` first."""

    def __init__(self, device, before):
        stream = session_of(device).stream
        self._queue, self._before = stream.queue, before
        stream.queue = self

    def __getattr__(self, name):
        found = getattr(self._queue, name)
        if not callable(found):
            return found

        def watched(*arguments):
            self._before(name, *arguments)
            return found(*arguments)

        return watched


def once(device, method, action):
    """Do `action` just before the next call of that method of the queue."""
    pending = [action]
    WatchedQueue(device, lambda name, *_: name == method and pending and pending.pop()())


def lose():
    raise _native.VulkanError(-4, "injected: ErrorDeviceLost")


@contextlib.contextmanager
def leaving_nothing():
    """Every Vulkan object made inside must be gone at the end, without the garbage collector."""
    default_device().synchronize()  # it stays open, so it must not be opened inside
    gc.collect()
    before = _native.live_objects()
    gc.disable()
    try:
        yield
        assert (after := _native.live_objects()) == before, f"{before} became {after}"
    finally:
        gc.enable()
