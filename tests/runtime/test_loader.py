"""Finding a loader and a driver, each time in a fresh process."""

import json
import os
import sys
from pathlib import Path

import pytest
from drivers.processes import run_silently
from support import checked, normal, raises

import vknorm
from vknorm._runtime import loader

ADVICE = {
    "linux": "Install your GPU's Vulkan driver, or Mesa's lavapipe, which needs no GPU: "
    "`sudo apt install libvulkan1 mesa-vulkan-drivers`.",
    "win32": "Install your GPU's current driver from its vendor.",
    "darwin": "Run `brew install molten-vk vulkan-loader`.",
}[sys.platform]
FILES = ["libvk_swiftshader.so", "vk_swiftshader_icd.json", "libvulkan.so.1"]
UNCHOSEN = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES"])


def bare_machine(root, has_loader):
    """Make `root` the Python environment, which hides the real one's SwiftShader."""
    sys.prefix = root
    loader.platform.freedesktop_os_release = lambda: {"ID": "ubuntu", "ID_LIKE": "debian"}
    if not has_loader:
        loader._SYSTEM_LOADERS[:] = ["libvulkan-that-is-absent.so.1", "libm.so.6"]


def expect_no_device(root, has_loader, message):
    bare_machine(root, has_loader)
    before = dict(os.environ)
    for use in (vknorm.devices, vknorm.Device, lambda: vknorm.normalize([[1.0]])):
        with raises(vknorm.NoDeviceError, f"{message}. {ADVICE}"):
            use()
    assert dict(os.environ) == before
    assert vknorm.reference.normalize([[2.0]]) == 1


def expect_swiftshader(root, has_loader):
    bare_machine(root, has_loader)
    before = dict(os.environ)
    assert ["SwiftShader" in info.name for info in vknorm.devices()] == [True]
    checked("layer_norm", normal((4, 64)), 64, device="cpu")
    assert dict(os.environ) == before


@pytest.fixture
def no_drivers(tmp_path):
    """Variables under which the loader finds none of the system's manifests."""
    manifest_folders = ["XDG_DATA_DIRS", "XDG_DATA_HOME", "XDG_CONFIG_DIRS", "XDG_CONFIG_HOME"]
    return UNCHOSEN | dict.fromkeys(manifest_folders, str(tmp_path))


def install_swiftshader(folder):
    folder.mkdir(parents=True)
    for name in FILES:
        source = Path(sys.prefix, "share/vknorm/swiftshader", name)
        (folder / name).symlink_to(source.resolve(strict=True))


@pytest.mark.posix(linux=True)
@pytest.mark.parametrize(
    ("release", "ending"),
    [
        (
            {"ID": "rocky", "ID_LIKE": "rhel centos fedora"},
            "`sudo dnf install vulkan-loader mesa-vulkan-drivers`.",
        ),
        ({"ID": "other"}, "which needs no GPU."),
    ],
)
def test_the_advice_is_the_distributions_own_command(monkeypatch, release, ending):
    monkeypatch.setattr(loader.platform, "freedesktop_os_release", lambda: release)
    assert loader._advice().endswith(ending)


def test_no_loader(tmp_path):
    run_silently(expect_no_device, str(tmp_path), False, "no Vulkan loader was found")


@pytest.mark.drivers
def test_no_driver(tmp_path, no_drivers):
    run_silently(expect_no_device, str(tmp_path), True, "no Vulkan driver was found", **no_drivers)


@pytest.mark.drivers
@pytest.mark.parametrize("name", ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"])
def test_a_chosen_driver_that_is_broken_is_not_replaced(tmp_path, name):
    install_swiftshader(tmp_path / "share/vknorm/swiftshader")
    manifest = tmp_path / "broken.json"
    driver = {"library_path": str(tmp_path / "absent.so"), "api_version": "1.1.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    message = f"no Vulkan driver works among {name}={manifest}"
    run_silently(expect_no_device, str(tmp_path), True, message, **UNCHOSEN | {name: str(manifest)})


@pytest.mark.drivers
@pytest.mark.parametrize("has_loader", [False, True])
def test_swiftshader_is_found_with_no_system_driver(tmp_path, no_drivers, has_loader):
    install_swiftshader(tmp_path / "share/vknorm/swiftshader")
    run_silently(expect_swiftshader, str(tmp_path), has_loader, **no_drivers)


def expect_both_software_drivers():
    names = " ".join(info.name for info in vknorm.devices())
    assert "SwiftShader" in names and "llvmpipe" in names


@pytest.mark.drivers
def test_the_environments_swiftshader_is_listed_beside_the_systems_drivers():
    run_silently(expect_both_software_drivers, **UNCHOSEN)


def expect_no_vulkan_yet():
    assert loader._instance is None
    assert "libvulkan" not in Path("/proc/self/maps").read_text()


@pytest.mark.posix(linux=True)
def test_importing_does_not_open_vulkan():
    run_silently(expect_no_vulkan_yet)
