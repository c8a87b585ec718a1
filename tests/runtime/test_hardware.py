"""The choice of memory, for hardware that we cannot run."""

from dataclasses import replace

import numpy as np
import pytest
from runtime.rigs import MIB, WatchedQueue, both_paths, opened, session_of
from support import checked, normal

import vknorm
from vknorm._api.device import select
from vknorm._runtime import pool
from vknorm._runtime.hardware import DEVICE_LOCAL as LOCAL
from vknorm._runtime.hardware import HOST_CACHED as CACHED
from vknorm._runtime.hardware import HOST_COHERENT as COHERENT
from vknorm._runtime.hardware import HOST_VISIBLE as VISIBLE
from vknorm._runtime.hardware import KINDS

GIB = 1 << 30
LAZY, PROTECTED, AMD_UNCACHED = 0x10, 0x20, 0xC0
MAPPED = VISIBLE | COHERENT

# kind, memory types, then the right type for the host, for the device and for imported pages
MACHINES = {
    "broadcom": ("integrated", [(LOCAL | MAPPED, 4 * GIB)], 0, 0, 0),
    "mali": (
        "integrated",
        [
            (LOCAL | MAPPED, 4 * GIB),
            (LOCAL | VISIBLE | CACHED, 4 * GIB),
            (LOCAL | LAZY, 4 * GIB),
            (LOCAL | PROTECTED, 4 * GIB),
        ],
        *(1, 0, 0),
    ),
    "amd apu": (
        "integrated",
        [
            (LOCAL, GIB // 2),
            (MAPPED, 8 * GIB),
            (LOCAL | MAPPED, GIB // 2),
            (MAPPED | CACHED | AMD_UNCACHED, 8 * GIB),
            (MAPPED | CACHED, 8 * GIB),
        ],
        *(4, 0, 4),
    ),
    "apu without cached memory": (
        "integrated",
        [(LOCAL | MAPPED, GIB // 4), (MAPPED, 8 * GIB)],
        *(1, 0, 0),
    ),
    "discrete": (
        "discrete",
        [
            (0, 64 * GIB),
            (LOCAL | MAPPED, GIB // 4),
            (LOCAL, 8 * GIB),
            (MAPPED, 64 * GIB),
            (MAPPED | CACHED, 64 * GIB),
        ],
        *(4, 2, 4),
    ),
    "discrete, all mappable and nothing cached": (
        "discrete",
        [(MAPPED, 8 * GIB), (LOCAL | MAPPED, 24 * GIB), (LOCAL, 24 * GIB)],
        *(0, 2, 0),
    ),
}


def machine(name, **facts):
    kind, types, *_ = MACHINES[name]
    return replace(select(None), type=KINDS.index(kind), memory_types=types, **facts)


@pytest.mark.parametrize("name", MACHINES)
def test_the_choice_of_memory(name):
    hardware = machine(name)
    choices = hardware.host_memory, hardware.device_memory, hardware.import_memory
    assert tuple(choose(-1).index for choose in choices) == MACHINES[name][2:]
    assert hardware.unified == (hardware.kind == "integrated")


def test_an_apu_keeps_arrays_in_its_larger_heap():
    radv = [
        (LOCAL, 8 * GIB),
        (MAPPED, 4 * GIB),
        (LOCAL | MAPPED, 8 * GIB),
        (MAPPED | CACHED, 4 * GIB),
    ]
    hardware = replace(machine("amd apu", max_allocation=1 << 40), memory_types=radv)
    assert (hardware.array_memory(-1).index, hardware.max_tensor_bytes) == (0, 8 * GIB)
    assert [machine(name).array_memory(-1).index for name in ("amd apu", "mali")] == [4, 1]


def test_with_such_a_heap_only_arrays_are_staged(monkeypatch):
    larger = replace(select(None).host_memory(-1), heap_bytes=1 << 40)
    monkeypatch.setattr(type(select(None)), "array_memory", lambda *_: larger)
    x, copies = normal((4096, 64)), []
    with opened() as device:
        WatchedQueue(device, lambda name, *_: name == "copy" and copies.append(name))
        checked("layer_norm", x, 64, device=device)
        assert bool(copies) == ("unified_memory" not in device.info.features)
        array = vknorm.asarray(x, device=device)
        assert copies and device.memory_stats()["used_bytes"] == x.nbytes
        checked("layer_norm", array, 64)


def test_only_types_that_can_back_a_buffer_are_chosen():
    assert machine("discrete").host_memory(0b01111).index == 3
    assert machine("mali").import_memory(0b0010) is None


@pytest.mark.parametrize(
    ("name", "allocation", "largest"),
    [("amd apu", 4 * GIB, 4 * GIB), ("discrete", 1 << 40, 8 * GIB), ("mali", GIB - 4, GIB - 256)],
)
def test_the_largest_tensor_fits_one_allocation_and_the_heap(name, allocation, largest):
    assert machine(name, max_allocation=allocation).max_tensor_bytes == largest


@pytest.fixture
def incoherent(monkeypatch):
    """Opens devices where the host sees a cache, which only flush and invalidate keep in step."""
    blocks = {}

    class CachedBlock(pool.Block):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.behind, self.memory = self.memory, memoryview(bytearray(len(self.memory)))
            blocks[self.span] = self

    class Cache:
        def flush(self, span, size):
            assert size % 256 == 0
            blocks[span].behind[:size] = blocks[span].memory[:size]

        def invalidate(self, span, size):
            assert size % 256 == 0
            blocks[span].memory[:size] = blocks[span].behind[:size]

    def open_device(staged):
        types = [(flags & ~COHERENT, heap) for flags, heap in select(None).memory_types]
        device = opened(staged, memory_types=types)
        session_of(device).context = Cache()
        return device

    monkeypatch.setattr(pool, "Block", CachedBlock)
    return open_device


@both_paths
def test_memory_that_is_not_coherent_is_flushed_and_invalidated(incoherent, staged):
    with incoherent(staged) as device:
        for seed, rows in enumerate((3, 3, 8192)):
            x, weight = normal((rows, 64), seed=seed), normal(64, mean=1, deviation=0.1, seed=seed)
            checked("layer_norm", x, 64, weight, device=device)
            np.testing.assert_array_equal(vknorm.asarray(x, device=device).numpy(), x)


@pytest.mark.parametrize("rows", [4, 4 * MIB // 256])
@pytest.mark.parametrize("importing", [True, False])
@both_paths
def test_only_a_discrete_gpu_stages(rows, importing, staged):
    x, copies = normal((rows, 64)), []
    with opened(staged, **({} if importing else {"import_alignment": 0})) as device:
        WatchedQueue(device, lambda name, *_: name == "copy" and copies.append(name))
        checked("layer_norm", x, 64, device=device)
        vknorm.asarray(x, device=device)
        assert bool(copies) == (staged or "unified_memory" not in device.info.features)
