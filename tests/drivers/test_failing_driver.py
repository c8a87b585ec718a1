"""Each Vulkan call fails in turn, beneath the binding, with the validation layer watching."""

import ctypes
import itertools
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from drivers.processes import VALIDATION, run_silently
from runtime.rigs import opened
from support import assert_same_bits, checked, normal

import vknorm
from vknorm._runtime import _native, loader

pytestmark = pytest.mark.drivers

OUT_OF_MEMORY, DEVICE_LOST, UNKNOWN = -2, -4, -13
SOURCE = Path(__file__).with_name("failing_loader.c")


@pytest.fixture(scope="module")
def failing_loader(tmp_path_factory):
    path = tmp_path_factory.mktemp("loader") / "failing.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, SOURCE, "-ldl"], check=True)
    return str(path)


def install(path):
    """Return its variables."""
    loader._SYSTEM_LOADERS[:] = [path]
    library = ctypes.CDLL(path)
    kinds = dict.fromkeys(["countdown", "failure", "stalled", "naps", "freed_early"], ctypes.c_int)
    return {n: kind.in_dll(library, n) for n, kind in (kinds | {"chosen": ctypes.c_char_p}).items()}


def fail_each_call(path, code, staged):
    driver = install(path)
    driver["failure"].value = code
    x = normal((4096, 64))
    original, outcomes = x.copy(), {}

    def work(device):
        half = vknorm.asarray(vknorm.asarray(x, device=device), "float16")
        assert_same_bits(half[:2], x[:2].astype("float16"))
        assert_same_bits(half[:2], x[:2].astype("float16"))  # in a sequence that is reused
        assert_same_bits(vknorm.asarray(x, device=device), original)

    names = re.findall(r"X\((vk\w+)\)", SOURCE.read_text())
    for name, earlier in itertools.product(names, range(3)):
        chosen = name.encode()
        driver["chosen"].value, driver["countdown"].value = chosen, earlier
        device, outcome = None, None
        try:
            work(device := opened(staged))
        except vknorm.Error as error:
            outcome = type(error)
        if driver["countdown"].value < 0:
            outcomes.setdefault(name, set()).add(outcome)
        driver["countdown"].value = -1
        with device or opened(staged) as device:
            if outcome:
                work(device)
        assert not any(_native.live_objects().values()), name

    # A device that is quick enough is never waited for.
    assert {*outcomes, "vkWaitForFences"} == set(names)
    assert outcomes["vkQueueSubmit"] == outcomes["vkGetFenceStatus"] == {vknorm.DeviceLostError}
    if code == DEVICE_LOST:
        assert set.union(*outcomes.values()) == {vknorm.DeviceLostError}, outcomes
    else:
        plain = vknorm.OutOfMemoryError if code == OUT_OF_MEMORY else vknorm.Error
        assert outcomes["vkCreateDevice"] == outcomes["vkCreateComputePipelines"] == {plain}
        # An allocation is tried again, and an import gives way to a copy.
        assert outcomes["vkGetMemoryHostPointerPropertiesEXT"] == {None}, outcomes
        assert code != OUT_OF_MEMORY or outcomes["vkAllocateMemory"] == {None}


@pytest.mark.parametrize(
    ("code", "staged"), [(OUT_OF_MEMORY, True), (DEVICE_LOST, True), (UNKNOWN, False)]
)
def test_any_failure_is_an_error_that_leaks_nothing(failing_loader, code, staged):
    run_silently(
        fail_each_call, failing_loader, code, staged, VKNORM_DEVICE="llvmpipe", **VALIDATION
    )


def fail_a_wait(path):
    driver = install(path)
    x = normal((4096, 64))
    checked("layer_norm", x, 64)
    driver["chosen"].value, driver["failure"].value = b"vkGetFenceStatus", OUT_OF_MEMORY
    driver["countdown"].value = 0
    with pytest.raises(vknorm.DeviceLostError):
        vknorm.layer_norm(x, 64)
    assert driver["freed_early"].value == 0


def test_after_a_failed_wait_the_users_pages_are_kept_until_the_device_is_idle(failing_loader):
    run_silently(fail_a_wait, failing_loader, VKNORM_DEVICE="llvmpipe")


def interrupt_a_stalled_wait(path, lent):
    driver = install(path)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x = normal((4096 if lent else 64, 64))
    original = x.copy()
    checked("layer_norm", x, 64)

    def press_ctrl_c():
        while driver["naps"].value < 3:
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if lent:
            time.sleep(0.3)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.1)
            driver["stalled"].value = 0

    driver["stalled"].value = 1
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        try:
            vknorm.layer_norm(x, 64, out=x)
        finally:
            time.sleep(0)  # Python raises for the second Ctrl-C after its next call
    assert driver["stalled"].value != lent
    driver["stalled"].value = 0
    checked("layer_norm", x[::-1], 64)
    assert_same_bits(x, original)


@pytest.mark.parametrize("lent", [False, True])
def test_ctrl_c_ends_a_wait_for_a_stalled_device_unless_that_has_the_users_pages(
    failing_loader, lent
):
    run_silently(
        interrupt_a_stalled_wait, failing_loader, lent, VKNORM_DEVICE="llvmpipe", **VALIDATION
    )
