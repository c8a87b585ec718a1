"""The fixture `vk_device`, in suites of their own."""

import os
import re
import shlex
import subprocess
import sys

import pytest

USES = '''
import numpy as np, vknorm
FILL = vknorm.Kernel("""#version 450
layout(local_size_x = 4) in;
layout(binding = 0) writeonly buffer Y { float y[]; };
void main() { y[gl_GlobalInvocationID.x] = 1; }""")

def test_default(vk_device):
    assert vknorm.empty(1).device is vk_device
    vk_device.close()

def test_overrun(vk_device):
    FILL(np.empty(3, np.float32), threads=3)
'''


@pytest.fixture
def run(tmp_path):
    def run(source, *flags, **variables):
        (tmp_path / "test_it.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-p", "_vknorm_pytest", "-v", *flags]
        alone = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables}
        return subprocess.run(
            command, cwd=tmp_path, env=alone, capture_output=True, text=True
        ).stdout

    return run


def test_a_suite_that_does_not_use_it_is_left_alone(run):
    out = run("import sys\ndef test_it(): assert not {'vknorm', 'numpy'} & set(sys.modules)")
    assert "1 passed" in out and "vk_device" not in out


def test_without_flags_it_is_the_default_device_and_guarded(run, device):
    out = run(USES)
    assert f"\nvk_device: {device.info.name} ({device.info.driver})\n" in out
    assert "test_default PASSED" in out and "wrote past the end of y" in out


@pytest.mark.drivers
def test_each_device_and_profile_and_the_command_that_repeats_one(run):
    out = run(USES, "--vk-device=all", "--vk-profile=none", "--vk-profile=minimum")
    ids = {f"{d}-{p}" for d in ("swiftshader", "llvmpipe") for p in ("none", "minimum")}
    assert ids <= set(re.findall(r"test_default\[(.+)\] PASSED", out))
    assert "\nvk_device [llvmpipe-minimum]: llvmpipe" in out
    command = re.search(r"repeat: pytest (.*llvmpipe-minimum.*)", out)[1]
    assert re.search(
        r"test_overrun\[llvmpipe-minimum\] FAILED.* 1 failed in",
        run(USES, *shlex.split(command)),
        re.S,
    )


@pytest.mark.parametrize(
    ("flags", "variables", "reason"),
    [
        (["--vk-device=absent"], {}, "no device matches 'absent'"),
        (["--vk-profile=absent"], {}, "profile must be one of"),
        (
            ["--vk-device=all"],
            {"VK_DRIVER_FILES": "none", "VK_ICD_FILENAMES": "none"},
            "needs no GPU",
        ),
    ],
)
def test_a_missing_driver_fails_and_never_skips(run, flags, variables, reason):
    out = run(USES, *flags, **variables)
    assert reason in out and re.search(r"= 2 errors in", out)
