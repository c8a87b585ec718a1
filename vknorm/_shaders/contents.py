"""Which arrays a binding takes, and host data as such an array."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vknorm._core.errors import ShaderError
from vknorm._core.host import check_fits, host_array, is_floating, numpy_dtype, stored_dtype
from vknorm._core.view import Shape
from vknorm._shaders.bindings import Binding
from vknorm._shaders.encoding import encoder
from vknorm._shaders.images import Format, Texels, formats
from vknorm._shaders.layout import Type
from vknorm._shaders.strides import mismatch_of_records, mismatch_of_rows

_HALVES = ("float16", "bfloat16")


def _only_scalar(block: Type) -> str:
    """The dtype of all its members, or "" if they have several, or a struct is among them."""
    scalars = {member.scalar or "" for _, _, member in block.members}
    return scalars.pop() if len(scalars) == 1 else ""


def _ends_in_bytes(block: Type) -> bool:
    """Whether its last member is an array of 8-bit values."""
    _, _, last = block.members[-1]
    return last.stride == 1


class Contents:
    """`scalars` are the dtypes that its shader sees, or None if it sees only bytes."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.name = binding.name + binding.subscript
        self._formats = formats(binding.image) if binding.image else []
        if binding.image and not self._formats:
            raise ShaderError(f"{self.name} is an image in a format that no dtype has")
        scalars = [format.dtype for format in self._formats]
        for block in binding.blocks:
            scalars.append(_only_scalar(block))
        self.scalars = tuple(dict.fromkeys(scalars)) if scalars and all(scalars) else None
        self.uniform: Type | None = None  # the block that a dict fills
        self._encode = None
        if binding.kind == "uniform block":
            self.uniform = max(binding.blocks, key=lambda block: block.size)
            self._encode = encoder(self.uniform, self.name)

    def grain(self, dtype: str) -> int | None:
        """The bytes that the shader takes at once of such an array, or None if it takes none."""
        if self.scalars is None or dtype in self.scalars:
            return 1
        if dtype == "bool" and "uint8" in self.scalars and self.binding.blocks:
            return None if self.binding.written else 1
        if dtype in _HALVES and "uint32" in self.scalars and self.binding.blocks:
            return 4  # a shader without 16-bit types takes them in pairs
        return None

    def refusal(self, dtype: object) -> TypeError:
        return TypeError(f"{self.name} must be {' or '.join(self.scalars or ())}; got {dtype}")

    def from_host(self, value: Any) -> NDArray[Any]:
        """What is written stays the caller's own memory."""
        if self._encode and isinstance(value, Mapping):
            data = self._encode(value)
            dtype = numpy_dtype(self.scalars[0] if self.scalars else "uint8")
            return np.frombuffer(data + bytes(-len(data) % 8), dtype)
        if isinstance(value, bytes | bytearray):
            array = np.frombuffer(value, np.uint8)
            if self.scalars and self.binding.blocks:
                if array.size % numpy_dtype(self.scalars[0]).itemsize:
                    raise self.refusal(f"{array.size} bytes")
                array = array.view(self.scalars[0])
        else:
            array = host_array(self.name, value)
        if self.scalars is None:
            has_dtype = not isinstance(value, list | tuple | range | int | float)
            if not has_dtype or array.dtype.hasobject:
                raise TypeError(
                    f"{self.name} is taken as bytes, so it must be an array with the dtype that "
                    f"you mean; got {array.dtype if has_dtype else type(value).__name__}"
                )
            return array
        if array.dtype.isnative and self.grain(array.dtype.name):
            return array
        if self.binding.written:
            raise self.refusal(array.dtype)
        stored_dtype(self.name, array.dtype)
        dtype = self._conversion(array)
        check_fits(self.name, array, dtype)
        return array.astype(dtype)

    def _conversion(self, array: NDArray[Any]) -> np.dtype[Any]:
        """The dtype that an input becomes. Fractions are never cut down to integers."""
        wanted = [numpy_dtype(name) for name in self.scalars or ()]
        for dtype in wanted:
            if dtype.name == array.dtype.name:  # only the order of its bytes differs
                return dtype
        for dtype in wanted:
            if is_floating(dtype):
                return dtype
        is_whole = not is_floating(array.dtype) and array.dtype.kind != "V"
        if wanted and (is_whole or array.size == 0):
            return wanted[0]
        raise self.refusal(array.dtype)

    def check_layout(self, shape: Shape, item: np.dtype[Any]) -> None:
        """One alias that fits is enough."""
        found = [
            mismatch_of_records(block, math.prod(shape), item)
            if item.names
            else mismatch_of_rows(block, shape, item)
            for block in self.binding.blocks
        ]
        if found and all(found):
            raise ValueError(f"{self.name} must be laid out as in the shader: {found[0]}")

    def check_size(self, size: int, grid: tuple[int, int, int]) -> None:
        sizes = [block.size for block in self.binding.blocks]
        # A uniform block is read whole. Of a buffer's aliases, the shader may use only one.
        least = max(sizes) if self._encode else min(sizes, default=0)
        if size < least:
            raise ValueError(f"{self.name} must have at least {least} bytes; got {size}")
        # Vulkan cannot bind less than a byte, which would be a whole element of 8 bits.
        expects_length_0 = size == 0 and self.binding.measured and 0 not in grid
        if expects_length_0 and any(map(_ends_in_bytes, self.binding.blocks)):
            raise ValueError(
                f"{self.name} must not be empty: the shader asks for its length, and Vulkan would "
                "give 1 for 8-bit values. Skip the call, or pass the length in push"
            )

    def texels(self, dtype: str, shape: Shape) -> Texels:
        """The image that an array becomes. Its last axis is the channels."""
        assert self.binding.image
        fitting = [format for format in self._formats if format.dtype == dtype]
        format = next((f for f in fitting if shape[-1:] == (f.channels,)), None)
        if not format or not 2 <= len(shape) <= self.binding.image.axes + 1 or 0 in shape:
            lengths = ", ".join("DHW"[-self.binding.image.axes :])
            channels = " or ".join(str(format.channels) for format in fitting)
            raise ValueError(
                f"{self.name} must have a shape ({lengths}, C) with C of {channels}, and not be "
                f"empty; got {shape}"
            )
        return self._texels(format, extent=shape[:-1][::-1])

    def blank(self) -> Texels:
        """For an image that the code never uses."""
        return self._texels(self._formats[0], ())

    def _texels(self, format: Format, extent: Shape) -> Texels:
        assert self.binding.image
        storage = self.binding.kind == "image"
        return Texels(self.binding.image.axes, format, (*extent, 1, 1, 1)[:3], storage)
