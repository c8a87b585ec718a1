"""The life of an open device: threads, long runs, loss, closing and dropping."""

import gc
import itertools
import mmap
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from drivers.processes import run_silently
from runtime.rigs import MIB, both_paths, leaving_nothing, lose, once, opened
from support import assert_same_bits, checked, live_objects, normal, raises

import vknorm
from vknorm.testing import assert_accurate

LARGE = (2 * MIB // 256, 64)  # imported where the driver can, and returned from the pool of pages


def closed(device):
    return raises(
        vknorm.Error, f"this Device ({device.info.name}) was closed, and its arrays with it"
    )


def lost(device):
    return raises(
        vknorm.DeviceLostError,
        f"{device.info.name} was lost, and its arrays with it; "
        "the next call on NumPy arrays opens it afresh",
    )


def uses(device, array, graph):
    """Each way of using what lives on a device."""
    return [
        array.numpy,
        array[1:].numpy,
        lambda: vknorm.layer_norm(array, 64),
        lambda: vknorm.layer_norm(normal((4, 64)), 64, out=array),
        lambda: vknorm.asarray(array, device=vknorm.default_device()),
        lambda: graph(array),
    ]


@pytest.fixture
def eager_switching():
    previous = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(previous)


@both_paths
@pytest.mark.usefixtures("eager_switching")
def test_eight_threads_share_a_device(staged):
    start = threading.Barrier(8)

    def work(seed):
        start.wait()
        for step in range(30):
            x = normal(
                LARGE if step % 10 == seed else (1 + (seed + step) % 9, 64), seed=seed + step
            )
            weight = normal(64, mean=1, deviation=0.1, seed=seed)
            given = vknorm.asarray(x, device=device) if step % 2 else x
            y = vknorm.layer_norm(given, 64, weight, device=device)
            assert_accurate(y, "layer_norm", x, 64, weight)
            if step % 8 == seed:
                device.synchronize()

    with opened(staged) as device, ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
        assert device.memory_stats()["used_bytes"] == 0


@pytest.mark.usefixtures("eager_switching")
def test_closing_stops_other_threads_with_an_error():
    device, running = opened(), threading.Barrier(5)

    def work(seed):
        x = normal((4, 64), seed=seed)
        checked("layer_norm", x, 64, device=device)
        running.wait(60)
        with closed(device):
            while True:
                checked("layer_norm", x, 64, device=device)

    with ThreadPoolExecutor(4) as threads:
        results = threads.map(work, range(4))
        running.wait(60)
        device.close()
        list(results)


def many_calls():
    device, data = vknorm.default_device(), normal((4096, 64))
    resident, weight = vknorm.asarray(data), np.ones(64, np.float32)
    seen = []
    for i in range(100_000):
        rows = 1 + (i // 50 + i % 5) % 40
        start = i // 50  # each new offset is a new plan
        if i % 20 == 0:
            y = vknorm.layer_norm(data[: 1 + i // 50], 64)
        elif i % 20 == 1:
            y = vknorm.layer_norm(resident[start : start + rows], 64, weight)
        else:
            if i % 10 == 2:
                x = resident[start : start + rows]
            y = vknorm.layer_norm(x, 64)
        if i % 10_000 == 9_999:
            assert_accurate(y, "layer_norm", x.numpy(), 64)
            resident_bytes = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
            seen.append(device.memory_stats() | live_objects() | {"rss": resident_bytes})
    early, last = seen[2], seen[-1]
    assert last["plans"] == early["plans"] <= 1024, seen
    assert last["pipelines"] <= 32 and last["devices"] == 1, seen
    assert last["buffers"] <= 200 and last["sequences"] <= 6, seen
    assert last["descriptor_pools"] <= 30, seen
    assert last["used_bytes"] < 2 * MIB, seen
    assert last["cached_bytes"] + last["host_bytes"] < 128 * MIB, seen
    growth = {name: last[name] - early[name] for name in last}
    assert growth["rss"] - growth["cached_bytes"] - growth["host_bytes"] < 16 * MIB, seen


@pytest.mark.posix(linux=True)
@pytest.mark.slow
def test_100_000_calls_over_changing_shapes_leave_everything_bounded():
    run_silently(many_calls)


@pytest.mark.slow
@both_paths
@pytest.mark.parametrize("where", ["run", "submit", "wait"])
def test_a_lost_device_is_opened_afresh(staged, where):
    x = normal(LARGE)
    original = x.copy()
    with leaving_nothing(), opened(staged) as device:
        earlier = checked("layer_norm", x, 64, device=device)
        array = vknorm.asarray(x[:4], device=device)
        graph = vknorm.capture(lambda a: vknorm.layer_norm(a, 64), array)
        once(device, where, lose)
        with lost(device):
            vknorm.layer_norm(x, 64, out=x, device=device)
        assert_same_bits(x, original)
        assert_same_bits(vknorm.layer_norm(x, 64, device=device), earlier)
        fresh = vknorm.asarray(x[:4], device=device)
        for use in [*uses(device, array, graph), lambda: vknorm.layer_norm(fresh, 64, array[0])]:
            with lost(device):
                use()
        assert_same_bits(fresh, x[:4])
        gc.collect()  # the injector's own cycles


def test_the_default_device_survives_its_loss(device):
    once(device, "submit", lose)
    with lost(device):
        vknorm.layer_norm(normal((4, 64)), 64)
    checked("layer_norm", normal((4, 64)), 64)
    assert vknorm.default_device() is device


def test_closing_a_lost_device_is_final():
    device = opened()
    once(device, "submit", lose)
    with lost(device):
        device.synchronize()
    device.close()
    with closed(device):
        vknorm.empty(4, device=device)


def test_a_closed_device_refuses_all_use():
    with opened() as device:
        array = vknorm.asarray(normal((4, 64)), device=device)
        graph = vknorm.capture(lambda a: vknorm.layer_norm(a, 64), array)
    device.close()
    for use in [
        *uses(device, array, graph),
        device.synchronize,
        device.memory_stats,
        lambda: vknorm.empty(4, device=device),
        lambda: vknorm.asarray([1.0], device=device),
        lambda: vknorm.normalize([[1.0]], device=device),
    ]:
        with closed(device):
            use()
    assert array.shape == (4, 64)


def test_closing_within_a_call_as_a_signal_handler_might():
    device = opened()
    checked("layer_norm", normal((4, 64)), 64, device=device)
    once(device, "wait", device.close)
    with closed(device):
        vknorm.layer_norm(normal((4, 64)), 64, device=device)


def test_a_closed_default_device_is_replaced(device):
    device.close()
    checked("layer_norm", normal((4, 64)), 64)
    assert vknorm.default_device() is not device


def test_two_devices_do_not_mix():
    x = normal((4, 64))
    with opened() as first, opened() as second:
        a, b = vknorm.asarray(x, device=first), vknorm.asarray(x, device=second)
        for name in ("residual", "out"):
            message = (
                f"{name} lives on another Device ({second!r}) than the arrays before it "
                f"({first!r}); move it with vknorm.asarray({name}, device=...)"
            )
            with raises(ValueError, message):
                vknorm.layer_norm(a, 64, **{name: b})
        message = (
            f"device={second!r} is another Device than the one that the arrays live on "
            f"({first!r}); leave device out, or move them with vknorm.asarray(a, device=...)"
        )
        with raises(ValueError, message):
            vknorm.layer_norm(a, 64, device=second)
        moved = vknorm.asarray(a, device=second)
        first.close()
        assert_same_bits(moved, b)


@both_paths
def test_anything_can_go_first_with_work_in_flight(staged):
    x = normal(LARGE)
    orders = [
        *itertools.permutations(["device", "arrays", "result"]),
        *itertools.permutations(["close", "arrays", "result"]),
    ]
    with leaving_nothing():
        for order in orders:
            held = {"device": opened(staged)}
            held["arrays"] = [vknorm.asarray(x, device=held["device"])]
            held["result"] = held["arrays"][0].numpy()
            held["arrays"] += [vknorm.asarray(held["arrays"][0], "float16")[1:] for _ in range(3)]
            held["device"]._engine.session.stream.submit()
            for step in order:
                if "result" in held:
                    assert_same_bits(held["result"], x)
                if step == "close":
                    held["device"].close()
                else:
                    del held[step]


@both_paths
@pytest.mark.parametrize("close", [False, True])
def test_a_result_outlives_its_device_and_does_not_keep_it(staged, close):
    x = normal(LARGE)
    with leaving_nothing():
        device = opened(staged)
        y = vknorm.layer_norm(x, 64, device=device)
        if close:
            device.close()
        else:
            del device
    assert_accurate(y, "layer_norm", x, 64)
    y[...] = 0


def test_closing_frees_everything_though_arrays_and_graphs_remain():
    with leaving_nothing(), opened() as device:
        array = vknorm.asarray(normal((4, 64)), device=device)
        graph = vknorm.capture(lambda a: vknorm.layer_norm(a, 64), array)
        queued = graph(array)
    assert queued.device is device
