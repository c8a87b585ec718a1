"""Find a Vulkan loader and drivers, and make the process's one instance."""

import contextlib
import ctypes
import os
import platform
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from vknorm._core.errors import Error, NoDeviceError
from vknorm._runtime import _native

_MANIFEST = "vk_swiftshader_icd.json"
_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")

if sys.platform == "win32":
    _LOADER = "vulkan-1.dll"
    _SYSTEM_LOADERS = [_LOADER]
    _ADVICE = "Install your GPU's current driver from its vendor."
elif sys.platform == "darwin":
    _LOADER = "libvulkan.dylib"
    _SYSTEM_LOADERS = [
        folder + name
        for name in ("libvulkan.1.dylib", "libMoltenVK.dylib")
        for folder in ("", "/opt/homebrew/lib/", "/usr/local/lib/")
    ]
    _ADVICE = "Run `brew install molten-vk vulkan-loader`."
else:
    _LOADER = "libvulkan.so.1"
    _SYSTEM_LOADERS = [_LOADER, "libvulkan.so"]
    _ADVICE = "Install your GPU's Vulkan driver, or Mesa's lavapipe, which needs no GPU."
# By a Linux distribution's id. Each gets the loader and a driver that needs no GPU.
_COMMANDS = {
    "debian": "apt install libvulkan1 mesa-vulkan-drivers",
    "fedora": "dnf install vulkan-loader mesa-vulkan-drivers",
    "arch": "pacman -S vulkan-icd-loader vulkan-swrast",
    "suse": "zypper install libvulkan1 libvulkan_lvp",
    "alpine": "apk add vulkan-loader mesa-vulkan-swrast",
}

_lock = threading.Lock()
_instance: _native.Instance | None = None
_forked = False


def instance() -> _native.Instance:
    """Return an instance that has at least one device."""
    global _instance
    check_not_forked()
    with _lock:
        if _instance is None:
            _instance = _open()
        return _instance


def check_not_forked() -> None:
    if _forked:
        raise Error(
            "Vulkan was opened before this process was forked, and cannot be used in the child; "
            "start workers with multiprocessing.get_context('spawn')"
        )


def _advice() -> str:
    if sys.platform != "linux":
        return _ADVICE
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        for name in f"{release['ID']} {release.get('ID_LIKE', '')}".split():
            if name in _COMMANDS:
                return f"{_ADVICE[:-1]}: `sudo {_COMMANDS[name]}`."
    return _ADVICE


def _open() -> _native.Instance:
    found_loader = False
    for loader, variables in _attempts():
        try:
            with _environment(variables):
                if opened := _with_devices(loader):
                    return opened
                found_loader = True
        except _native.VulkanError:
            found_loader = True
        except (RuntimeError, OSError):  # no such library
            pass
    for name in _DRIVER_VARIABLES:
        if found_loader and os.environ.get(name):
            raise NoDeviceError(
                f"no Vulkan driver works among {name}={os.environ[name]}. {_advice()}"
            )
    raise NoDeviceError(
        f"no Vulkan {'driver' if found_loader else 'loader'} was found. {_advice()}"
    )


def _with_devices(loader: str) -> _native.Instance | None:
    """A useless instance goes with this frame, before the next one replaces its function table."""
    if sys.platform == "win32" and not loader.isascii():
        # The binding reads names in the ANSI code page. A bare name finds what is already loaded.
        ctypes.WinDLL(loader)
        loader = _LOADER
    opened = _native.Instance(loader)
    return opened if opened.describe() else None


def _attempts() -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each loader to try, with the environment variables for that attempt."""
    # Mesa's layer only reorders devices, and complains on stderr where there is no desktop.
    variables = {} if "XDG_RUNTIME_DIR" in os.environ else {"NODEVICE_SELECT": "1"}
    if sys.platform == "darwin":  # for a MoltenVK that is too old to be asked by the instance
        variables["MVK_CONFIG_FAST_MATH_ENABLED"] = "0"

    # The Python environment may have a SwiftShader, with a loader beside it.
    folder = Path(sys.prefix, "share", "vknorm", "swiftshader")
    manifest = str(folder / _MANIFEST)
    own_loaders = [str(folder / _LOADER)] if os.path.exists(manifest) else []
    user_chose_drivers = any(os.environ.get(name) for name in _DRIVER_VARIABLES)
    if user_chose_drivers or not own_loaders:
        for loader in [*_SYSTEM_LOADERS, *own_loaders]:
            yield loader, variables
        return

    added = os.pathsep.join(filter(None, [os.environ.get("VK_ADD_DRIVER_FILES"), manifest]))
    for loader in [*_SYSTEM_LOADERS, *own_loaders]:
        yield loader, variables | {"VK_ADD_DRIVER_FILES": added}
    # An old loader ignores that variable, and can be given SwiftShader only in place of the rest.
    for loader in [*own_loaders, *_SYSTEM_LOADERS]:
        yield loader, variables | dict.fromkeys(_DRIVER_VARIABLES, manifest)


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    saved = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(saved)


def _after_fork() -> None:
    global _forked
    if _instance is not None or _lock.locked():
        _forked = True
        _native.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
