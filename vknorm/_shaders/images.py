"""The image that an array becomes for a binding."""

from typing import NamedTuple

import numpy as np

from vknorm._shaders.bindings import Image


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
# VkFormat.
_FAMILIES = (
    ("32f", "float32", "float32", (100, 103, 109)),
    ("16f", "float16", "float32", (76, 83, 97)),
    ("8", "uint8", "float32", (9, 16, 37)),
    ("16", "uint16", "float32", (70, 77, 91)),
    ("8_snorm", "int8", "float32", (10, 17, 38)),
    ("16_snorm", "int16", "float32", (71, 78, 92)),
    ("32ui", "uint32", "uint32", (98, 101, 107)),
    ("16ui", "uint16", "uint32", (74, 81, 95)),
    ("8ui", "uint8", "uint32", (13, 20, 41)),
    ("32i", "int32", "int32", (99, 102, 108)),
    ("16i", "int16", "int32", (75, 82, 96)),
    ("8i", "int8", "int32", (14, 21, 42)),
)
# By SPIR-V's name for each, which is GLSL's in camel case: "Rg8Snorm" for rg8_snorm.
FORMATS: dict[str | int | None, Format] = {
    layout.title() + ending.replace("_s", "S"): Format(
        layout + ending, number, dtype, len(layout), scalar
    )
    for ending, dtype, scalar, numbers in _FAMILIES
    for layout, number in zip(("r", "rg", "rgba"), numbers, strict=True)
}


def formats(image: Image) -> list[Format]:
    """Those that a binding takes, the widest first."""
    if image.format:
        return [FORMATS[image.format]] if image.format in FORMATS else []
    return [format for format in FORMATS.values() if format.scalar == image.scalar]
