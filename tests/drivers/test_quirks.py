"""Drivers that we cannot run, as described devices and as the code that they would be given."""

import mmap
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from drivers import dry_run
from kernel_support import kernel, pair
from runtime.rigs import MIB, opened, session_of
from support import assert_same_bits, checked, normal

import vknorm
from vknorm._api.device import select, target_of
from vknorm._api.kernel import shader_of
from vknorm._planning.winners import ProblemClass, Traits, Winners
from vknorm._runtime import loader, quirks
from vknorm._runtime.hardware import KINDS
from vknorm._runtime.pages import Importer
from vknorm._runtime.pipelines import adapted, stage_flags
from vknorm._shaders.halves import unpacking_by_hand
from vknorm._shaders.library import library
from vknorm._shaders.spirv import parse

GIB = 1 << 30


def gpu(driver, version=0, **facts):
    kind = KINDS.index("integrated")
    return replace(select(None), type=kind, driver_id=driver, driver_version=version, **facts)


def moltenvk(version, **facts):
    return gpu(
        quirks.MOLTENVK, version, **{"can_preserve_nan": True, "asked_for_safe_math": True} | facts
    )


def tool(code, *command):
    return subprocess.run(command, input=code, capture_output=True, check=True).stdout


def metal(hardware):
    """The text of a group norm, without the branches that its constants switch off."""
    x, channel = dry_run.tensor((2, 64, 7, 7)), dry_run.tensor((64,))
    (dispatch,) = dry_run.plan(target_of(hardware), "group_norm", x, 8, channel).dispatches
    words = dispatch.shader.constant_words(dispatch.constants)
    code, left = adapted(hardware, hardware.quirks | {"freeze_constants"}, dispatch.shader, words)
    assert left == () and tool(code, "spirv-val", "--target-env", "vulkan1.1", "-") == b""
    live = tool(code, "spirv-opt", "--eliminate-dead-branches", "-", "-o", "-")
    return tool(live, "spirv-cross", "--msl", "--msl-version", "20100", "-").decode(), code


@pytest.mark.drivers
def test_metal_gets_no_unoptimized_call_once_fast_math_is_off():
    text, code = metal(moltenvk(10400))
    assert "optnone" not in text and "mulhi" not in text and "MulExtended" not in text
    assert "SPIRV_CROSS_CONSTANT_ID" not in text
    assert b"OpExecutionMode %main SignedZeroInfNanPreserve 32" in tool(code, "spirv-dis", "-")
    for unsure in moltenvk(10210), moltenvk(10211, asked_for_safe_math=False):
        text, _ = metal(unsure)
        assert "optnone" in text and "mulhi" in text


@pytest.mark.parametrize(("version", "frozen"), [(10211, True), (10300, True), (10400, False)])
def test_old_moltenvk_gets_its_constants_baked_in(version, frozen):
    hardware, shader = moltenvk(version), library()["probe.shared"]
    assert (adapted(hardware, hardware.quirks, shader, (128,))[1] == ()) == frozen


def test_what_moltenvk_gets_runs_here():
    facts = {"driver_id": quirks.MOLTENVK, "driver_version": 10300, "asked_for_safe_math": True}
    with opened(**facts) as device:
        checked("group_norm", normal((2, 6, 35)), 2, normal(6), device=device)
        kernel(pair(), "y[i] = 2 * x[i];")([1, 2, 3, 4], y := normal(4), threads=4, device=device)
        assert y.tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize("processor", ["aarch64", "x86_64"])
def test_lavapipe_on_arm_gets_no_unpacking_of_halves(monkeypatch, processor):
    monkeypatch.setattr(quirks.platform, "machine", lambda: processor)
    hardware, shader = gpu(quirks.LAVAPIPE), library()["probe.shared"]
    body = parse(adapted(hardware, hardware.quirks, shader, ())[0]).body
    unpacks = any(each.op == "OpExtInst" and each.operands[1] == 62 for each in body)
    assert unpacks == (processor != "aarch64")


def test_what_takes_its_place_is_right_for_every_float16():
    declarations = """layout(binding = 0) buffer X { uint x[]; };
        layout(binding = 1) buffer Y { vec2 y[]; };"""
    code = unpacking_by_hand(shader_of(kernel(declarations, "y[i] = unpackHalf2x16(x[i]);")).code)
    every = np.arange(1 << 16, dtype=np.uint16)
    halves = np.stack([every, every[::-1]], 1).ravel().view(np.float16)
    y = np.zeros((1 << 16, 2), np.float32)
    vknorm.Kernel(code)(halves.view(np.uint32), y, threads=len(y))
    numbers = ~np.isnan(halves)
    assert np.isnan(y.ravel()[~numbers]).all()
    assert_same_bits(y.ravel()[numbers], halves[numbers].astype(np.float32))


@pytest.mark.drivers
@pytest.mark.parametrize("name", ["row_norm.subgroup.full", "chain.functions", "copy"])
def test_what_takes_its_place_is_valid(name):
    code = unpacking_by_hand(library()[name].code)
    assert tool(code, "spirv-val", "--target-env", "vulkan1.1", "-") == b""


@pytest.mark.drivers
def test_buffers_that_may_share_memory_say_so():
    def marked(code):
        assert tool(code, "spirv-val", "--target-env", "vulkan1.1", "-") == b""
        return tool(code, "spirv-dis", "-").count(b" Aliased")

    # Three views each of x, y, the residual and the sum; the others are `restrict`.
    assert marked(library()["row_norm.shared.full"].code) == 12
    for declarations, count in (pair(), 2), (pair().replace("readonly", "restrict"), 1):
        shader = shader_of(kernel(declarations, "y[i] = x[i];"))
        assert marked(adapted(select(None), frozenset(), shader, ())[0]) == count


@pytest.mark.parametrize(
    ("driver", "careful"),
    [(quirks.TURNIP, True), (quirks.RADV, True), (0, True), (quirks.NVIDIA, False)],
)
def test_halves_are_rounded_by_hand_unless_the_driver_is_known_to(driver, careful):
    plan = dry_run.plan(target_of(gpu(driver)), "normalize", dry_run.tensor((4, 64), "float16"))
    assert plan.dispatches[0].constants.get("CAREFUL_HALVES", False) == careful


@pytest.mark.parametrize(
    ("driver", "sizes"),
    [
        (quirks.NVIDIA, [20, 16, 1024]),
        (quirks.INTEL_MESA, [10, 8, 512]),
        (quirks.INTEL_WINDOWS, [10, 8, 512]),
    ],
)
def test_a_discrete_intel_gpu_holds_less_in_registers(driver, sizes):
    large = {"max_invocations": 1024, "max_shared_bytes": 1 << 15, "cores": 32}
    target = replace(target_of(gpu(driver, **large)), kind="discrete")
    images = (dry_run.tensor((32, 256, 48, 48), channels_last=last) for last in (False, True))
    plans = [dry_run.plan(target, "group_norm", x, 32) for x in images]
    packs = [plan.dispatches[0].constants["PACKS"] for plan in plans]
    assert [*packs, target.largest_workgroup()] == sizes


def test_subgroups_of_one_are_not_used():
    assert [target_of(gpu(7, subgroup_size=n)).subgroups for n in (1, 128)] == [False, True]


def test_full_subgroups_are_asked_for_where_the_workgroup_is_whole_ones():
    features = frozenset({"computeFullSubgroups", "subgroupSizeControl"})
    intel = gpu(quirks.INTEL_MESA, features=features, subgroup_size=32, max_subgroup_size=32)
    ours = library()["probe.subgroup"]
    assert [stage_flags(intel, ours, (n,)) for n in (128, 16)] == [3, 0]
    assert stage_flags(replace(intel, features=frozenset()), ours, (128,)) == 0
    assert stage_flags(intel, library()["probe.shared"], (128,)) == 0
    theirs = [kernel(pair(), "y[i] = subgroupAdd(x[i]);", f"local_size_x = {n}") for n in (64, 48)]
    assert [stage_flags(intel, shader_of(k), ()) for k in theirs] == [2, 0]


def test_a_raspberry_pi_has_room_for_its_padding():
    pi = gpu(quirks.V3DV, max_allocation=GIB, memory_types=[(7, 2 * GIB)])
    assert pi.max_tensor_bytes == GIB - 4096
    with opened(driver_id=quirks.V3DV, max_allocation=16 * MIB) as device:
        held = vknorm.empty((16 * MIB - 8192) // 4, device=device)
        assert held.nbytes <= device.memory_stats()["used_bytes"] <= 16 * MIB - 320


def test_a_mali_gets_short_dispatches():
    plan = dry_run.plan(target_of(gpu(quirks.PANVK)), "normalize", dry_run.tensor((8192, 4096)))
    assert max(part.size for d in plan.dispatches for part in d.ranges) <= 16 * MIB


def test_the_clocks_period_is_read_after_the_timed_work(monkeypatch):
    class Drifting:
        def timestamp_period(self, index):
            asked.append(queue.completed == queue.submitted)
            return 1e9 * asked[-1]

    asked, queue = [], session_of(vknorm.default_device()).stream.queue
    monkeypatch.setattr(loader, "instance", Drifting)
    monkeypatch.setattr("vknorm._api.benchmark.WARM_UP_SECONDS", 0)
    assert vknorm.benchmark(abs, np.ones(4)).microseconds > 1e6 and len(asked) >= 20


@pytest.fixture
def imports(monkeypatch):
    """The (start, end) of each import. One that overlaps a live one fails the test."""
    made, original = [], Importer._import

    def spy(self, start, size, owner):
        assert not any(b.alive and a < start + size and start < z for a, z, b in made)
        made.append((start, start + size, buffer := original(self, start, size, owner)))
        return buffer

    monkeypatch.setattr(Importer, "_import", spy)
    return lambda array: sum(a <= array.ctypes.data < z for a, z, _ in made)


@pytest.mark.parametrize(("driver", "lent"), [(quirks.INTEL_MESA, [1, 0, 0]), (0, [1, 0, 1])])
def test_only_pages_that_can_be_written_are_lent(imports, tmp_path, monkeypatch, driver, lent):
    still_swiftshader = quirks.Quirk("freeze_constants", (driver,), "or it compiles for seconds")
    monkeypatch.setattr(quirks, "QUIRKS", (*quirks.QUIRKS, still_swiftshader))
    x = normal((4096, 64))
    x.tofile(tmp_path / "x")
    shared = np.frombuffer(mmap.mmap(-1, x.nbytes), np.float32)  # nothing tells how it is mapped
    arrays = [x, np.memmap(tmp_path / "x", np.float32, "r"), shared]
    with opened(driver_id=driver) as device:
        for array in arrays:
            checked("layer_norm", array.reshape(x.shape), 64, device=device)
    assert [*map(imports, arrays)] == lent


def test_no_page_is_imported_twice(imports):
    x = normal((8193, 64))
    with opened() as device, opened() as other:
        y = checked("layer_norm", x[1:], 64, residual=x[:-1], device=device)
        checked("layer_norm", y, 64, residual=y, device=device)
        checked("layer_norm", y[4096:], 64, device=other)
        assert imports(y) == 1


@pytest.mark.parametrize("method", ["exchange", "held exchange"])
@pytest.mark.parametrize(
    ("driver", "waits"),
    [
        (quirks.NVIDIA, True),
        (quirks.RADV, True),
        (quirks.ARM, False),
        (quirks.PANVK, False),
        (quirks.MOLTENVK, False),
        (quirks.HONEYKRISP, False),
        (0, False),
    ],
)
def test_a_stored_exchange_runs_only_where_workgroups_make_progress(driver, waits, method):
    rows = ProblemClass("rows", "norm32", (10.0, 13.0))
    columns = ProblemClass("columns", "norm32", (10.0, 10.0, 1.5, 4.0))
    winners = Winners(dict.fromkeys((rows, columns), (Traits(method, {}),)))
    target = replace(target_of(gpu(driver)), winners=winners)
    for shape, axis in ((1, 256, 32, 32), 1), ((1, 32, 32, 256), -1):
        x = dry_run.tensor(shape)
        plan = dry_run.plan(target, "group_norm", x, 32, channel_axis=axis)
        assert any("exchange" in each.shader.name for each in plan.dispatches) == waits
