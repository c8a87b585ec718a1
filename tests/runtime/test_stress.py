"""Threads call, drop, capture and close at once, while the main one is interrupted."""

import contextlib
import faulthandler
import gc
import itertools
import mmap
import random
import signal
import sys
import threading

import numpy as np
import pytest
from drivers.processes import run_silently
from kernel_support import scaling
from runtime.rigs import MIB, opened
from support import EXHAUSTIVE, live_objects

import vknorm

STEPS = 3000 if EXHAUSTIVE else 250
SIZES = 64, 64, 4096, MIB // 4


class Interrupts:
    """Raises KeyboardInterrupt at random moments of vknorm's own code, inside `allowed`."""

    def __init__(self, seed):
        self.count, self._random, self._allowed = 0, random.Random(seed), False
        signal.signal(signal.SIGALRM, self._raise)

    def _raise(self, _, frame):
        if self._allowed and frame.f_globals.get("__name__", "").startswith("vknorm."):
            self.count += 1
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def allowed(self):
        self._allowed = True
        signal.setitimer(signal.ITIMER_REAL, 10 ** self._random.uniform(-5, -2), 0.002)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                yield
        finally:
            self._allowed = False
            signal.setitimer(signal.ITIMER_REAL, 0)


def step(draw, devices, litter):
    """Every value is a small integer, so each result is exact."""
    device, size, a, b = devices[0], draw.choice(SIZES), draw.randrange(99), draw.randrange(99)
    x = np.full((1, size), a, np.float32)
    match draw.choice(["host", "lent", "queued", "upload", "graph", "kernel", "drop", "close"]):
        case "host":
            y = vknorm.scale_shift(vknorm.scale_shift(x, 2, device=device), 1, b, device=device)
        case "lent":
            y = from_pages_that_then_go(x, b, device)
        case "queued":
            litter.append(vknorm.asarray(x, device=device) * 7)
            y = vknorm.asarray(x, device=device) * 2 + b
        case "upload":
            y = vknorm.asarray(2 * x + b, device=device)
        case "graph":
            litter.append(graph := vknorm.capture(lambda x: x * 2 + b, x, device=device))
            y = graph(x)
        case "kernel":
            x = x[:, : (size := min(size, 4096))]
            scaling()(
                x, y := vknorm.empty(x.shape, device=device), push={"n": size, "a": 2}, threads=size
            )
            y += b
        case "drop":
            litter.clear()
            return device.synchronize() if a % 4 else gc.collect(0)
        case "close":
            if a % 8 == 0:
                devices[0] = opened(staged=b % 2)
                device.close()
            return None
    assert (np.asarray(y) == 2 * a + b).all()
    return None


def from_pages_that_then_go(x, shift, device):
    """An array made so does not keep the mapping, as with SharedMemory. A late read would crash."""
    pages = mmap.mmap(-1, x.nbytes)
    try:
        lent = np.ndarray(x.shape, x.dtype, pages)
        lent[...] = x
        return vknorm.scale_shift(lent, 2, shift, device=device)
    finally:
        pages.close()


def stress(seed):
    faulthandler.dump_traceback_later(300, exit=True)  # only turns a deadlock into a failure
    devices, litter, failures, interrupts = [opened()], [], [], Interrupts(seed)
    scaling()

    def work(number, allowed):
        draw = random.Random(100 * seed + number)
        for _ in itertools.takewhile(lambda _: not failures, range(STEPS)):
            try:
                with allowed():
                    step(draw, devices, litter)
            except Exception as error:
                if not (type(error) is vknorm.Error and "was closed" in str(error)):
                    failures.append(error)
                    raise

    sys.setswitchinterval(1e-6)
    threads = [threading.Thread(target=work, args=(n, contextlib.nullcontext)) for n in (1, 2, 3)]
    for thread in threads:
        thread.start()
    work(0, interrupts.allowed)
    for thread in threads:
        thread.join()
    work(4, interrupts.allowed)  # alone, it is interrupted in its own work more than at the lock
    assert not failures and interrupts.count > 10
    devices.pop().close()
    litter.clear()
    gc.collect()
    assert not any(live_objects().values())


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8 if EXHAUSTIVE else 1))
def test_every_result_is_right_and_nothing_is_left(seed):
    run_silently(stress, seed)
