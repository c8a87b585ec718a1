"""Holds the tests to the device that they were meant for, and picks those of `--plain`."""

import os
import sys
from pathlib import Path

import pytest

import vknorm

os.environ["VKNORM_DEVICE"] = os.environ.get("VKNORM_DEVICE") or "swiftshader"
os.environ["VKNORM_TUNING"] = "off"

ROOT = Path(__file__).parent
FULL_MARKERS = {"drivers", "frameworks", "models", "packaging", "slow"}
# These import PyTorch or ONNX, so the plain tests cannot even collect them.
FULL_PATHS = [
    ROOT / path
    for path in (
        "tests/cli/test_models.py",
        "tests/onnx",
        "tests/onnx_support.py",
        "tests/ops/test_fusions.py",
        "tests/ops/test_recipes.py",
        "tests/released",
        "tests/test_embed.py",
        "tests/test_generate.py",
        "tests/test_reference.py",
        "tests/torch",
        "tests/torch_support.py",
        "vknorm/onnx",
        "vknorm/torch",
    )
]


def pytest_addoption(parser):
    about = "only the quick tests that need nothing but SwiftShader, as plain tools/test runs them"
    parser.addoption("--plain", action="store_true", help=about)


def is_full_only(path):
    return any(path.is_relative_to(folder) for folder in FULL_PATHS)


def pytest_cmdline_main(config):
    for argument in config.args if config.getoption("plain") else ():
        if is_full_only(Path(argument.partition("::")[0]).resolve()):
            raise pytest.UsageError(f"{argument} needs the set-up of tools/test --full")


def pytest_ignore_collect(collection_path, config):
    # Any answer but None would overrule pytest's own reasons to ignore a path.
    return True if config.getoption("plain") and is_full_only(collection_path) else None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("plain"):
        return
    plain, full = [], []
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        needs_more = markers & FULL_MARKERS or "torch" in item.fixturenames
        (full if needs_more else plain).append(item)
    config.hook.pytest_deselected(items=full)
    items[:] = plain


def pytest_runtest_setup(item):
    for marker in item.iter_markers("posix"):
        if marker.kwargs.get("linux") and sys.platform != "linux":
            pytest.skip("needs Linux")
        if os.name != "posix":
            pytest.skip("needs POSIX")


def pytest_report_header(config):
    size = "the plain tests (--full has the rest)" if config.getoption("plain") else "all tests"
    try:
        return f"vknorm {vknorm.__version__}, {size}, on {vknorm.default_device().info}"
    except vknorm.Error as error:
        raise pytest.UsageError(f"{error}\ntools/test sets up all that the tests need.") from None


@pytest.fixture
def device():
    return vknorm.default_device()
