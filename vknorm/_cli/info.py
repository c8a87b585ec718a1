"""`vknorm info`: versions, devices and live objects, for a bug report."""

import argparse
import importlib.metadata
import os
import platform
import warnings
from collections.abc import Iterator
from typing import Any

import vknorm
from vknorm._api.internal import library, live_objects
from vknorm._core.errors import size_text

_PACKAGES = ("numpy", "ml_dtypes", "torch", "onnx")
# Of the variables that steer vknorm, the Vulkan loader and Mesa's and Apple's drivers
_PREFIXES = ("VKNORM_", "VK_", "MESA_VK_", "LP_", "RADV_", "MVK_")


def add_parser(subparsers: Any) -> None:
    subparsers.add_parser(
        "info",
        help="print versions, devices and their limits",
        description="Print versions, devices, limits and live Vulkan objects, for a bug report. "
        "The exit status is 1 if there is no device to run on.",
    )


def run(args: argparse.Namespace) -> int:
    working = True
    for section in (_versions, _environment, _shaders, _devices, _default, _live_objects):
        try:
            for line in section():
                print(line, flush=True)  # a driver may crash in the next section
        except (vknorm.Error, ValueError) as error:
            print(_row("problem", str(error)))
            working = False
    return 0 if working else 1


def _row(label: str, value: object) -> str:
    return f"{label:<22}{value}"


def _versions() -> Iterator[str]:
    yield _row("vknorm", vknorm.__version__)
    yield _row("python", f"{platform.python_version()} ({platform.python_implementation()})")
    yield _row("platform", platform.platform())
    for package in _PACKAGES:
        try:
            yield _row(package, importlib.metadata.version(package))
        except importlib.metadata.PackageNotFoundError:
            yield _row(package, "not installed")


def _environment() -> Iterator[str]:
    for name in sorted(name for name in os.environ if name.startswith(_PREFIXES)):
        yield _row("environment", f"{name}={os.environ[name]}")


def _shaders() -> Iterator[str]:
    shaders = library()
    yield _row("shaders", f"{shaders.digest}, {len(shaders.names)} variants")


def _devices() -> Iterator[str]:
    yield ""
    for info in vknorm.devices():
        facts = {"kind": info.kind, "driver": info.driver, "vulkan": info.api_version}
        facts["features"] = ", ".join(sorted(info.features)) or "none"
        for name, value in info.limits.items():
            facts[name] = size_text(value) if name.endswith("_bytes") else str(value)
        yield _row(f"device {info.index}", info.name)
        yield from (_row(f"  {name}", value) for name, value in facts.items())
        yield ""


def _default() -> Iterator[str]:
    try:
        vknorm.devices()
    except vknorm.NoDeviceError:
        return  # the section before has said so
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # the list shows a software driver as such
        info = vknorm.default_device().info
    yield _row("default device", f"{info.index}: {info.name}")


def _live_objects() -> Iterator[str]:
    counts = live_objects()
    yield _row("live objects", ", ".join(f"{name} {count}" for name, count in counts.items()))
