"""`vknorm info`."""

import os
import platform
import re
import subprocess
import sys

import numpy as np
from command_line import vknorm_command
from support import hides_the_drivers

import vknorm
from vknorm._core.errors import size_text
from vknorm._shaders.library import library


def rows(text):
    return [tuple(re.split(r"\s{2,}", line.strip(), maxsplit=1)) for line in text.splitlines()]


def info_in_a_new_process(**variables):
    command = [sys.executable, "-m", "vknorm", "info"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.stderr == ""
    return done.returncode, rows(done.stdout)


def problems(found):
    return [row[1] for row in found if row[0] == "problem"]


def test_versions_and_settings(monkeypatch, device):
    monkeypatch.setenv("VK_EXAMPLE", "shown")
    monkeypatch.setenv("UNRELATED", "kept to oneself")
    status, out, err = vknorm_command("info")
    assert (status, err) == (0, "")
    assert set(rows(out)) >= {
        ("vknorm", vknorm.__version__),
        ("python", f"{platform.python_version()} ({platform.python_implementation()})"),
        ("numpy", np.__version__),
        ("environment", "VK_EXAMPLE=shown"),
        ("shaders", f"{library().digest}, {len(library().names)} variants"),
        ("default device", f"{device.info.index}: {device.info.name}"),
    }
    assert "kept to oneself" not in out


def test_every_device_has_its_limits():
    blocks = vknorm_command("info").out.split("\n\n")[1:-1]
    for info, block in zip(vknorm.devices(), blocks, strict=True):
        facts = dict(rows(block))
        assert facts[f"device {info.index}"] == info.name
        assert (facts["kind"], facts["driver"]) == (info.kind, info.driver)
        assert (facts["vulkan"], set(facts["features"].split(", "))) == (
            info.api_version,
            info.features,
        )
        assert facts.keys() >= info.limits.keys()
        assert facts["max_invocations"] == str(info.limits["max_invocations"])
        assert facts["max_binding_bytes"] == size_text(info.limits["max_binding_bytes"])


def test_live_objects_are_counted():
    def devices():
        return int(
            re.search(r"live objects +devices (\d+), buffers", vknorm_command("info").out)[1]
        )

    with vknorm.Device():
        while_open = devices()
    assert devices() == while_open - 1


@hides_the_drivers
def test_with_no_driver_it_prints_the_rest_and_what_to_install(tmp_path):
    absent = str(tmp_path / "absent.json")
    status, found = info_in_a_new_process(VK_DRIVER_FILES=absent, VK_ICD_FILENAMES=absent)
    (problem,) = problems(found)
    assert status == 1
    assert problem.startswith(f"no Vulkan driver works among VK_DRIVER_FILES={absent}. ")
    assert {("vknorm", vknorm.__version__), ("environment", f"VK_DRIVER_FILES={absent}")} < {*found}
    assert found[-1][0] == "live objects"


def test_bad_settings_are_problems_and_the_devices_are_still_listed(tmp_path):
    status, found = info_in_a_new_process(VKNORM_DEVICE="absent", VKNORM_SHADERS=str(tmp_path))
    listed = "; ".join(f"{info.index}: {info.name} ({info.kind})" for info in vknorm.devices())
    assert status == 1
    assert problems(found) == [
        f"{tmp_path} is not a copy of vknorm's shaders/: it has no variants.txt",
        f"no device matches VKNORM_DEVICE='absent'. The devices are {listed}",
    ]
    assert ("device 0", vknorm.devices()[0].name) in found
