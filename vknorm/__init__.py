"""Normalization kernels, NumPy code and your own shaders on any Vulkan GPU."""

import sys as _sys
from importlib import import_module as _import_module
from pkgutil import extend_path as _extend_path
from types import ModuleType as _ModuleType

# Run from a checkout's root after `pip install .`, the compiled parts are in the installed copy.
__path__ = _extend_path(__path__, __name__)

from vknorm import reference
from vknorm._api import assembling as _assembling  # noqa: F401  (It registers NumPy's functions.)
from vknorm._api.array import Array
from vknorm._api.benchmark import Timing, benchmark
from vknorm._api.creation import asarray, empty, zeros
from vknorm._api.device import Device, DeviceInfo, default_device, devices
from vknorm._api.graph import Graph, capture
from vknorm._api.kernel import Kernel
from vknorm._api.operations import public_function as _public_function
from vknorm._core.errors import (
    DeviceLostError,
    Error,
    NoDeviceError,
    OutOfMemoryError,
    ShaderError,
    UnsupportedError,
)
from vknorm._core.version import VERSION as _VERSION
from vknorm._ops.affine import batch_norm, scale_shift
from vknorm._ops.coefficients import coefficients
from vknorm._ops.declaration import OPERATIONS as _OPERATIONS
from vknorm._ops.lrn import local_response_norm
from vknorm._ops.norms import group_norm, instance_norm, layer_norm, moments, normalize, rms_norm
from vknorm._ops.softmax import log_softmax, softmax

__version__ = _VERSION

__all__ = [
    "Array",
    "Device",
    "DeviceInfo",
    "DeviceLostError",
    "Error",
    "Graph",
    "Kernel",
    "NoDeviceError",
    "OutOfMemoryError",
    "ShaderError",
    "Timing",
    "UnsupportedError",
    "asarray",
    "batch_norm",
    "benchmark",
    "capture",
    "coefficients",
    "default_device",
    "devices",
    "empty",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "log_softmax",
    "moments",
    "normalize",
    "reference",
    "rms_norm",
    "scale_shift",
    "softmax",
    "zeros",
]

# Each declaration gives way to the function that runs it.
globals().update({name: _public_function(declared) for name, declared in _OPERATIONS.items()})

# Pickles name a class by its module, and those of version 0.1.0 name these.
for _name in ("array", "creation", "device", "errors", "graph", "operations"):
    _sys.modules[f"{__name__}._{_name}"] = _sys.modules[__name__]


def __getattr__(name: str) -> _ModuleType:
    """Import the optional parts when they are first used."""
    if name in ("onnx", "testing", "torch"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
