"""Holds the tests and the docstring examples to the device that they were meant for."""

import os

import pytest

import vknorm

os.environ.setdefault("VKNORM_DEVICE", "swiftshader")


def pytest_report_header():
    return f"vknorm {vknorm.__version__} on {vknorm.default_device().info}"


@pytest.fixture
def device():
    return vknorm.default_device()
