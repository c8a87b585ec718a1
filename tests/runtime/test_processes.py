"""Exit, spawn and fork."""

import atexit
import ctypes
import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import warnings

import pytest
from drivers.processes import run, run_silently
from runtime.rigs import once, session_of
from support import checked, normal, raises

import vknorm
from vknorm._runtime import _native, hardware
from vknorm.testing import assert_accurate

FORKED = (
    "Vulkan was opened before this process was forked, and cannot be used in the child; "
    "start workers with multiprocessing.get_context('spawn')"
)
kept = []


def exit_with_work_in_flight():
    x = normal((16384, 64))
    for device in (vknorm.default_device(), vknorm.Device()):
        array = vknorm.asarray(x, device=device)
        graph = vknorm.capture(lambda a: vknorm.layer_norm(a, 64), array)
        kept.extend([kept, device, graph, vknorm.layer_norm(x, 64, device=device)])
        kept.extend(graph(array) for _ in range(10))
        session_of(device).stream.submit()
        kept.append(graph(array))


def exit_with_busy_daemons():
    started = threading.Barrier(4)

    def work(step):
        step()
        started.wait()
        while True:
            step()

    def open_and_close():
        with vknorm.Device() as device:
            vknorm.layer_norm(x, 64, device=device)

    x = normal((16384, 64))
    array = vknorm.asarray(x)
    for step in (lambda: vknorm.layer_norm(x, 64), array.numpy, open_and_close):
        threading.Thread(target=work, args=[step], daemon=True).start()
    started.wait()


def exit_after_an_interrupted_wait():
    def interrupt():
        raise KeyboardInterrupt

    once(vknorm.default_device(), "wait", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        vknorm.layer_norm(normal((65536, 64)), 64)
    sys.last_value = caught.value  # its traceback holds the queue


def use_in_exit_handlers():
    x = normal((4, 64))
    array = vknorm.layer_norm(vknorm.asarray(x), 64)
    atexit.register(lambda: assert_accurate(array.numpy(), "layer_norm", x, 64))


def use_after_the_devices_were_closed_at_exit():
    x = normal((16384, 64))
    y = vknorm.layer_norm(x, 64)
    atexit._run_exitfuncs()
    assert not any(_native.live_objects().values())
    assert_accurate(y, "layer_norm", x, 64)
    kept.append(checked("layer_norm", x, 64))


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        exit_with_work_in_flight,
        exit_with_busy_daemons,
        exit_after_an_interrupted_wait,
        use_in_exit_handlers,
        use_after_the_devices_were_closed_at_exit,
    ],
)
def test_exit_is_clean(script):
    run_silently(script)


def work(seed):
    return vknorm.layer_norm(normal((4, 64), seed=seed), 64)


def use_a_pool(method, opened_before):
    if opened_before:
        work(0)
    with multiprocessing.get_context(method).Pool(2) as pool:
        for seed, y in enumerate(pool.map_async(work, range(4)).get(300)):
            assert_accurate(y, "layer_norm", normal((4, 64), seed=seed), 64)
        pool.close()
        pool.join()
    checked("layer_norm", normal((4, 64)), 64)


@pytest.mark.slow
def test_spawned_workers():
    run_silently(use_a_pool, "spawn", True)


@pytest.mark.posix
def test_workers_forked_before_vulkan_was_opened():
    run_silently(use_a_pool, "fork", False)


def fork_during_a_call(whole_exit):
    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about fork and threads
    x, device = normal((16384, 64)), vknorm.default_device()
    y, array = vknorm.layer_norm(x, 64), vknorm.asarray(x)
    graph = vknorm.capture(lambda a: vknorm.layer_norm(a, 64), array)
    waiting, forked = threading.Event(), threading.Event()
    once(device, "wait", lambda: (waiting.set(), forked.wait()))
    thread = threading.Thread(target=checked, args=("layer_norm", x, 64))
    thread.start()
    waiting.wait()

    if (child := os.fork()) == 0:
        # A child that hangs says where. If it says nothing, the interpreter had already ended.
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(60)
        for use in (
            lambda: vknorm.layer_norm(x, 64),
            lambda: vknorm.layer_norm(x, 64, device=device),
            lambda: vknorm.layer_norm(array, 64),
            lambda: vknorm.asarray(x),
            lambda: graph(array),
            array.numpy,
            device.synchronize,
            vknorm.Device,
        ):
            with raises(vknorm.Error, FORKED):
                use()
        assert_accurate(y, "layer_norm", x, 64)
        device.close()
        if whole_exit:
            return
        os._exit(0)

    forked.set()
    thread.join()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the child ended with {status}"
    assert_accurate(graph(array), "layer_norm", x, 64)
    checked("layer_norm", x, 64)


@pytest.mark.posix
@pytest.mark.parametrize("whole_exit", [False, True], ids=["as a worker ends", "as a script ends"])
def test_a_forked_child_is_told_to_use_spawn_and_the_parent_goes_on(whole_exit):
    run_silently(fork_during_a_call, whole_exit)


def fork_beside_a_fatal_exit_handler(quirk):
    hardware.quirks_of = lambda *driver: frozenset([quirk])
    vknorm.devices()
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(99), None)
    atexit.register(print, "Python's handlers ran")
    if (child := os.fork()) == 0:
        sys.exit(3)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


@pytest.mark.posix(linux=True)
@pytest.mark.slow
@pytest.mark.parametrize(("quirk", "status"), [("fatal_exit_after_fork", 3), ("another", 99)])
def test_a_forked_child_skips_native_exit_handlers_only_where_a_drivers_is_fatal(quirk, status):
    done = run(fork_beside_a_fatal_exit_handler, quirk)
    assert done.stdout == f"Python's handlers ran\n{status}\n"
