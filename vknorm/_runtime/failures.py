"""Vulkan's result codes, as vknorm's errors."""

from vknorm._core.errors import DeviceLostError, Error, OutOfMemoryError
from vknorm._runtime import _native

# Out of host memory, out of device memory, failed to map, too many objects, out of pool memory
_OUT_OF_MEMORY = (-1, -2, -5, -10, -1000069000)
DEVICE_LOST = -4


def is_out_of_memory(error: _native.VulkanError) -> bool:
    return error.args[0] in _OUT_OF_MEMORY


def translate(error: _native.VulkanError, device: str) -> Error:
    code, message = error.args
    if code == DEVICE_LOST:
        return lost(device)
    kind = OutOfMemoryError if is_out_of_memory(error) else Error
    return kind(f"the driver of {device} reported {message}")


def lost(device: str) -> DeviceLostError:
    return DeviceLostError(
        f"{device} was lost, and its arrays with it; the next call on NumPy arrays opens it afresh"
    )
