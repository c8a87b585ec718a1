"""Neural-network normalization on any Vulkan GPU. NumPy goes in and NumPy comes out."""

from importlib import import_module as _import_module
from pkgutil import extend_path as _extend_path
from types import ModuleType as _ModuleType

# Run from a checkout's root after `pip install .`, the compiled parts are in the installed copy.
__path__ = _extend_path(__path__, __name__)

from vknorm import reference
from vknorm._array import Array
from vknorm._creation import asarray, empty
from vknorm._device import Device, DeviceInfo, default_device, devices
from vknorm._errors import DeviceLostError, Error, NoDeviceError, OutOfMemoryError
from vknorm._graph import Graph, capture
from vknorm._operations import (
    batch_norm,
    coefficients,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    moments,
    normalize,
    rms_norm,
    scale_shift,
)

__version__ = "0.1.0"

__all__ = [
    "Array",
    "Device",
    "DeviceInfo",
    "DeviceLostError",
    "Error",
    "Graph",
    "NoDeviceError",
    "OutOfMemoryError",
    "asarray",
    "batch_norm",
    "capture",
    "coefficients",
    "default_device",
    "devices",
    "empty",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "local_response_norm",
    "moments",
    "normalize",
    "reference",
    "rms_norm",
    "scale_shift",
]


def __getattr__(name: str) -> _ModuleType:
    """Import the optional parts when they are first used."""
    if name in ("onnx", "testing", "torch"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
