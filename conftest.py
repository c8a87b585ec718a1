"""Holds the tests and the docstring examples to the device that they were meant for."""

import os

import pytest

import vknorm

os.environ["VKNORM_DEVICE"] = os.environ.get("VKNORM_DEVICE") or "swiftshader"
os.environ["VKNORM_TUNING"] = "off"


def pytest_report_header():
    try:
        return f"vknorm {vknorm.__version__} on {vknorm.default_device().info}"
    except vknorm.Error as error:
        raise pytest.UsageError(f"{error}\ntools/test sets up all that the tests need.") from None


@pytest.fixture
def device():
    return vknorm.default_device()
