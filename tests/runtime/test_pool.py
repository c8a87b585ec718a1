"""Device memory: reuse, its bounds, and running out of it."""

import gc
import itertools
import re
import sys
import tracemalloc

import numpy as np
import pytest
from runtime.rigs import MIB, both_paths, opened
from support import checked, normal, raises

import vknorm
from vknorm._core.errors import size_text
from vknorm._runtime.pool import size_class
from vknorm.testing import assert_accurate


def floats(size):
    return size // 4


def test_size_classes_waste_at_most_an_eighth():
    for size in [*range(5000), *(n + d for n in 3 ** np.arange(8, 24) for d in (-1, 0, 1))]:
        rounded = size_class(int(size))
        assert size <= rounded <= max(size + 256, size * 9 // 8)
        assert rounded % 256 == 0 and size_class(rounded) == rounded


@both_paths
def test_more_small_arrays_than_a_driver_has_allocations(staged):
    with opened(staged) as device:
        arrays = [vknorm.asarray(np.full(1 + i % 300, i), device=device) for i in range(6000)]
        assert device.memory_stats()["allocations"] < 256
        for i in range(0, 6000, 7):
            np.testing.assert_array_equal(arrays[i].numpy(), np.full(1 + i % 300, i))


def test_allocations_grow_more_slowly_than_arrays():
    with opened() as device:
        arrays = [vknorm.empty(floats(8 << 10), device=device) for _ in range(40_000)]
        stats = device.memory_stats()
        assert stats["allocations"] < 100
        assert stats["used_bytes"] == sum(array.nbytes for array in arrays)
        assert stats["cached_bytes"] <= stats["used_bytes"] // 8


@both_paths
def test_a_dropped_array_is_reused(staged):
    with opened(staged) as device:
        vknorm.empty(floats(8 * MIB), device=device)
        before = device.memory_stats()
        assert (before["used_bytes"], before["cached_bytes"]) == (0, 8 * MIB)
        again = vknorm.empty(floats(8 * MIB), device=device)
        assert device.memory_stats() == before | {"used_bytes": again.nbytes, "cached_bytes": 0}


@both_paths
def test_the_host_does_not_overwrite_what_queued_work_has_yet_to_read(staged):
    with opened(staged) as device:
        x = vknorm.asarray(np.ones((1, 64)), device=device)
        results = [vknorm.scale_shift(x, np.full(64, i, np.float32)) for i in range(1500)]
        assert device.memory_stats()["allocations"] < 30
        assert [result.numpy()[0, 63] for result in results] == list(range(1500))


@pytest.mark.parametrize("size", [256, 2 * MIB])
@both_paths
def test_a_block_that_returns_at_any_moment_of_an_upload_does_not_get_its_data(staged, size):
    """Another thread, or the garbage collector, may drop a queued result between any two lines."""
    ones = np.ones((1, floats(size)), np.float32)
    with opened(staged) as device:
        x, scale = (vknorm.asarray(a, device=device) for a in (ones, np.full(1, 7)))
        for point in itertools.count():
            vknorm.asarray(ones, device=device)
            idle = vknorm.asarray(ones, device=device)
            device.synchronize()
            queued, lines = [vknorm.scale_shift(x, scale, channel_axis=0)], itertools.count()
            del idle

            def drop(*_, point=point, queued=queued, lines=lines):
                if next(lines) == point:
                    queued.clear()
                return drop

            try:
                sys.settrace(lambda frame, *_: drop if "_runtime" in str(frame.f_code) else None)
                uploaded = vknorm.asarray(ones, device=device)
            finally:
                sys.settrace(None)
            assert (uploaded.numpy() == 1).all()
            if queued:
                break
        assert point > 10


@both_paths
def test_all_caches_together_are_bounded(staged):
    with opened(staged, heap=128 * MIB) as device:
        for size in range(MIB, 12 * MIB, MIB // 2):
            vknorm.scale_shift(np.ones((1, floats(size)), np.float16), 2, device=device)
        kept = [vknorm.zeros(floats(4 * MIB), device=device).numpy() for _ in range(12)]
        assert device.memory_stats()["host_bytes"] >= 48 * MIB
        del kept
        device.synchronize()
        stats = device.memory_stats()
        assert stats["used_bytes"] == 0 and stats["cached_bytes"] + stats["host_bytes"] <= 32 * MIB


def test_the_cache_is_bounded():
    with opened(heap=64 * MIB) as device:
        for size in range(MIB, 12 * MIB, MIB // 2):
            vknorm.empty(floats(size), device=device)
            device.synchronize()
            assert device.memory_stats()["cached_bytes"] <= 16 * MIB


@both_paths
def test_running_out_of_memory_loses_nothing(staged):
    x = normal((floats(16 * MIB) // 64, 64))
    with opened(staged, heap=56 * MIB) as device:
        held = [vknorm.asarray(x, device=device) for _ in range(3)]
        message = (
            f"{device.info.name} cannot allocate 16 MiB more: "
            "this Device holds 48 MiB of its 56 MiB"
        )
        with raises(vknorm.OutOfMemoryError, message):
            vknorm.layer_norm(held[0], 64)
        mirrored, out = x[:, ::-1], np.zeros_like(x)
        with raises(vknorm.OutOfMemoryError, message):
            vknorm.layer_norm(mirrored, 64, out=out, device=device)
        assert not out.any()
        for array in held:
            np.testing.assert_array_equal(array.numpy(), x)
        del held[1:], array
        assert_accurate(vknorm.layer_norm(held[0], 64), "layer_norm", x, 64)


def test_the_error_is_also_a_memory_error():
    assert issubclass(vknorm.OutOfMemoryError, MemoryError)
    for kind in (vknorm.OutOfMemoryError, vknorm.NoDeviceError, vknorm.DeviceLostError):
        assert issubclass(kind, vknorm.Error)


def test_cached_and_unreachable_arrays_make_way():
    with opened(heap=64 * MIB) as device:
        gc.disable()
        try:
            vknorm.empty(floats(12 * MIB), device=device)
            cycle = [vknorm.empty(floats(32 * MIB), device=device)]
            cycle.append(cycle)
            del cycle
            whole = vknorm.empty(floats(64 * MIB), device=device)
        finally:
            gc.enable()
        assert device.memory_stats()["used_bytes"] == whole.nbytes


def test_a_small_array_fits_where_its_slab_would_not():
    with opened(heap=33 * MIB) as device:
        held = [vknorm.empty(floats(size), device=device) for size in (32 * MIB, MIB)]
        assert device.memory_stats()["used_bytes"] == sum(array.nbytes for array in held)


@pytest.mark.parametrize("facts", [{"heap": 33 * MIB + 300}, {"max_allocation": 33 * MIB + 300}])
def test_the_stated_limit_is_exact(facts):
    with opened(**facts) as device:
        limit = device.info.limits["max_tensor_bytes"]
        assert limit == 33 * MIB + 256
        array = vknorm.empty(floats(limit), device=device)
        assert device.memory_stats()["used_bytes"] == array.nbytes
        with pytest.raises(vknorm.OutOfMemoryError):
            vknorm.empty(floats(limit) + 1, device=device)


def test_scratch_beyond_the_largest_allocation_is_refused():
    with opened(max_allocation=4 * MIB, target={"max_bindings": 4}) as device:
        x = vknorm.asarray(np.ones((24576, 64), np.float16), device=device)
        message = (
            f"this call needs a buffer of 6 MiB; {device.info.name} allocates up to 4 MiB at once"
        )
        with raises(vknorm.OutOfMemoryError, message):
            vknorm.layer_norm(x, 64, residual=x, out=x)
        assert (x.numpy() == 1).all()


HUGE = {
    "asarray": vknorm.asarray,
    "empty": lambda x: vknorm.empty(x.shape),
    "group_norm": lambda x: vknorm.group_norm(x, 2),
    "layer_norm": lambda x: vknorm.layer_norm(x, x.shape[-1]),
    "lrn": lambda x: vknorm.local_response_norm(x, 5),
    "moments": lambda x: vknorm.moments(x, -1),
    "capture": lambda x: vknorm.capture(vknorm.normalize, x),
}


@pytest.mark.parametrize("name", HUGE)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tensor_past_the_limit_is_refused_without_being_allocated(name, dtype, device):
    x = np.broadcast_to(dtype(1), (1 << 20, 4, 1 << 20))
    limit = size_text(device.info.limits["max_tensor_bytes"])
    message = (
        r"(x|a|the array|array 0), float32 of shape \(1048576, 4, 1048576\), needs 16 TiB; "
        rf"on this device a tensor may have up to {re.escape(limit)} and [\d,]+ elements"
    )
    before = device.memory_stats()
    tracemalloc.start()
    try:
        with pytest.raises(vknorm.OutOfMemoryError, match=f"^{message}$"):
            HUGE[name](x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < MIB
    assert device.memory_stats()["allocations"] == before["allocations"]
    checked("layer_norm", normal((3, 64)), 64)
