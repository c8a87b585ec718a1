"""The image that an array becomes for a binding."""

from typing import NamedTuple

import numpy as np

from vknorm._shaders.reflection import Image


class Format(NamedTuple):
    name: str  # in GLSL
    number: int  # VkFormat
    dtype: str
    channels: int
    scalar: str  # that a shader sees

    @property
    def size(self) -> int:
        return self.channels * np.dtype(self.dtype).itemsize


class Texels(NamedTuple):
    axes: int
    format: Format
    extent: tuple[int, ...]  # width, height, depth
    storage: bool


# The end of a format's name, its dtype and what a shader sees; then for 1, 2 and 4 channels, its
# number in SPIR-V and in Vulkan.
_FAMILIES = (
    ("32f", "float32", "float32", (3, 6, 1), (100, 103, 109)),
    ("16f", "float16", "float32", (9, 7, 2), (76, 83, 97)),
    ("8", "uint8", "float32", (15, 13, 4), (9, 16, 37)),
    ("16", "uint16", "float32", (14, 12, 10), (70, 77, 91)),
    ("8_snorm", "int8", "float32", (20, 18, 5), (10, 17, 38)),
    ("16_snorm", "int16", "float32", (19, 17, 16), (71, 78, 92)),
    ("32ui", "uint32", "uint32", (33, 35, 30), (98, 101, 107)),
    ("16ui", "uint16", "uint32", (38, 36, 31), (74, 81, 95)),
    ("8ui", "uint8", "uint32", (39, 37, 32), (13, 20, 41)),
    ("32i", "int32", "int32", (24, 25, 21), (99, 102, 108)),
    ("16i", "int16", "int32", (28, 26, 22), (75, 82, 96)),
    ("8i", "int8", "int32", (29, 27, 23), (14, 21, 42)),
)
FORMATS = {
    spirv: Format(f"{'rgba'[:channels]}{ending}", vulkan, dtype, channels, scalar)
    for ending, dtype, scalar, *numbers in _FAMILIES
    for channels, spirv, vulkan in zip((1, 2, 4), *numbers, strict=True)
}


def formats(image: Image) -> list[Format]:
    """Those that a binding takes, the widest first."""
    if image.format:
        return [FORMATS[image.format]] if image.format in FORMATS else []
    return [format for format in FORMATS.values() if format.scalar == image.scalar]
