"""The errors that come from the device rather than from an argument."""


class Error(RuntimeError):
    """The base of vknorm's own errors."""


class NoDeviceError(Error):
    """There is no Vulkan loader, no driver, or no device that matches the selector."""


class OutOfMemoryError(Error, MemoryError):
    """The call needs more than the device can hold. The device stays usable."""


class DeviceLostError(Error):
    """The driver lost the device and its arrays. The next NumPy call opens it afresh."""


class ShaderError(Error, ValueError):
    """GLSL does not compile, or the bytes are no compute shader that vknorm can bind."""


class UnsupportedError(Error):
    """A shader needs a feature or a limit that the device, or its profile, lacks."""

    # Whether the device itself has all that was needed. `--vk-profile` then skips the test.
    is_only_the_profile = False


def size_text(size: int) -> str:
    """Spell a number of bytes for a message."""
    for unit, power in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >= 1 << power:
            return f"{size / (1 << power):.4g} {unit}"
    return f"{size} bytes"
