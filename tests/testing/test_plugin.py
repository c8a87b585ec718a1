"""The fixtures and the flags, in suites of their own."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from kernel_support import has_newer_glslang
from support import hides_the_drivers

NO_DRIVER = {"VK_DRIVER_FILES": "none", "VK_ICD_FILENAMES": "none"}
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
    assert "test_default PASSED" in out and "writes `y[3]`, past the end" in out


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
        pytest.param(["--vk-device=all"], NO_DRIVER, "no Vulkan driver", marks=hides_the_drivers),
    ],
)
def test_a_missing_driver_fails_and_never_skips(run, flags, variables, reason):
    out = run(USES, *flags, **variables)
    assert reason in out and re.search(r"= 2 errors in", out)


LIMITED = """
import numpy as np, pytest, vknorm
def fill(size):
    text = "#version 450\\nlayout(binding = 0) buffer Y { float y; }; void main() { float a = y; }"
    vknorm.Kernel(text, workgroup_size=size)(np.zeros(1, np.float32), workgroups=1)

@pytest.mark.parametrize("size", [128, 256, 4096])
def test_size(vk_device, size):
    fill(size)

def test_expected(vk_device):
    with pytest.raises(vknorm.UnsupportedError):
        fill(256)
"""


def test_only_what_the_profile_alone_cannot_run_is_skipped(run):
    out = run(LIMITED, "--vk-profile=minimum", "-rs")
    outcomes = re.findall(r"::test_\S+ ([A-Z]+)", out)
    assert outcomes == ["PASSED", "SKIPPED", "FAILED", "PASSED"]
    reason = "under its profile: it needs 256 invocations in a workgroup, and the limit is 128"
    assert re.search(rf"SKIPPED \[1\] test_it.py:\d+: the kernel cannot run on .* {reason}", out)


SIMULATES = """
import numpy as np, vknorm.testing
SIZE = vknorm.Kernel('''#version 450
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_debug_printf : require
layout(binding = 0) buffer Y { uint y[]; };
void main() { debugPrintfEXT("size %u", gl_SubgroupSize); y[gl_SubgroupSize]++; }''')

def test_size(vk_simulator):
    SIZE(y := np.zeros(100, np.uint32), workgroups=1)
    assert y[vk_simulator.subgroup_size] == 1

def test_case(vk_simulator):
    vknorm.testing.cases_for("softmax", lambda x: vknorm.reference.softmax(x))[0].check()
"""


def test_the_simulator_takes_each_size_and_needs_no_driver(run):
    out = run(SIMULATES, **NO_DRIVER)
    assert re.findall(r"test_size\[subgroup(\d+)\] PASSED", out) == ["4", "8", "16", "32", "64"]
    assert "reads `y[128]`, past the end" in out and "\nsize 128\n" in out
    assert "1 failed, 11 passed" in out and "shader coverage" not in out


SIGNS = """#version 450
layout(binding = 0) buffer Y { float y; };
void main() {
    if (y < 0)
        y = -1;
    else if (y > 0)
        y = 1;
    else
        y = 0;
}
"""
COVERS = """
import numpy as np, vknorm.testing
SIGN = vknorm.Kernel("sign.comp")

def test_negative(vk_device):
    SIGN(np.float32([-5]), workgroups=1)

def test_positive():
    with vknorm.testing.simulated():
        SIGN(np.float32([5]), workgroups=1)
"""


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["-p", "xdist.plugin", "-n", "2"], marks=pytest.mark.slow)]
)
def test_coverage_adds_up_over_a_whole_run(run, tmp_path, flags):
    (tmp_path / "sign.comp").write_text(SIGNS)
    out = run(COVERS, "--vk-coverage", *flags)
    lines = 6 if has_newer_glslang() else 5  # That gives the closing brace an instruction.
    assert re.search(r"= shader coverage =+\n(.*)\n=+ 2 passed", out, re.S)[1].splitlines() == [
        f"sign.comp: {lines - 1} of {lines} lines, 3 of 4 branches",
        "sign.comp:9: y = 0;",
        "sign.comp:6: never false: else if (y > 0)",
    ]
    assert not flags or ("[gw0]" in out and "[gw1]" in out)
