"""Python values as the bytes of a shader's blocks."""

import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vknorm._shaders.layout import FORMATS, Type

_MOST_BYTES = 1 << 20
# One `struct` call encodes a block of up to so many scalars, in lists of up to such a length.
_MOST_QUICK_SCALARS = 256
_LONGEST_QUICK_LIST = 64


def filled(kind: Type, size: int) -> NDArray[np.bool_]:
    """Mark those of its first `size` bytes that are a value's, and not padding."""
    marks = np.zeros(size, bool)
    if kind.element:
        stride = max(kind.stride, 1)
        count = min(kind.length or size, size // stride + 1)
        reach = min(max(kind.element.size, kind.stride), size)
        for byte in np.flatnonzero(filled(kind.element, reach)):
            marks[byte::stride][:count] = True
    for _, at, member in kind.members:
        marks[at:] |= filled(member, max(size - at, 0))
    if not (kind.element or kind.members):
        marks[: kind.size] = True
    return marks


def encoded(kind: Type, value: Any, name: str) -> bytes:
    """Lay `value` out. Every member is needed, and no other is taken."""
    if kind.size > _MOST_BYTES:
        raise ValueError(f"{name} has {kind.size} bytes, and values can fill up to {_MOST_BYTES}")
    if kind.element:
        sized = hasattr(value, "__len__") and getattr(value, "shape", None) != ()
        if not sized or isinstance(value, str | bytes | Mapping) or len(value) != kind.length:
            raise ValueError(f"{name} must be {kind.length} values, for {kind.name}; got {value!r}")
        items = enumerate(value)
        parts = [(i * kind.stride, encoded(kind.element, v, f"{name}[{i}]")) for i, v in items]
    elif kind.scalar:
        return _encoded_scalar(kind, value, name)
    else:
        names = [member for member, _, _ in kind.members]
        if not isinstance(value, Mapping) or value.keys() != {*names}:
            given = list(value) if isinstance(value, Mapping) else type(value).__name__
            raise ValueError(f"{name} must be a dict of {names}; got {given}")
        parts = [(at, encoded(part, value[key], f"{name}.{key}")) for key, at, part in kind.members]
    data = bytearray(kind.size)
    for at, part_bytes in parts:
        data[at : at + len(part_bytes)] = part_bytes
    return bytes(data)


def _encoded_scalar(kind: Type, value: Any, name: str) -> bytes:
    try:
        plain = value.item() if isinstance(value, np.bool_) else value
        if kind.scalar == "bfloat16":
            (bits,) = struct.unpack("<I", struct.pack("<f", plain))
            plain = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # to the nearest, and a tie to even
        data = struct.pack(f"<{FORMATS[kind.scalar or '']}", plain)
        if kind.scalar != "bool" or plain in (0, 1):
            return data
    except (struct.error, OverflowError, TypeError):
        pass
    raise ValueError(f"{name} must be a value that fits {kind.name}; got {value!r}")


def encoder(block: Type, name: str) -> Callable[[Any], bytes]:
    """Return `encoded` for a block. It takes one `struct` call if the members are in order, and are
    scalars or lists of them.
    """
    formats = ["<"]
    end = 0
    for at, leaf in _leaves(block):
        is_plain = leaf.scalar not in (None, "bfloat16") and not leaf.element
        is_next_scalar = is_plain and end <= at < _MOST_BYTES
        if not is_next_scalar or len(formats) > _MOST_QUICK_SCALARS:
            return lambda value: encoded(block, value, name)
        formats.append(f"{at - end}x{FORMATS[leaf.scalar or '']}")
        end = at + leaf.size
    encode_scalars = struct.Struct("".join(formats)).pack
    lengths = [(member, kind.length) for member, _, kind in block.members]

    def quickly(value: Any) -> bytes:
        flat = []
        try:
            for member, length in lengths:
                item = value[member]
                if not length:
                    flat.append(item)
                elif type(item) in (tuple, list, np.ndarray) and len(item) == length:
                    flat.extend(item)
            if type(value) is dict and len(value) == len(lengths):
                return encode_scalars(*flat)
        except (LookupError, TypeError, OverflowError, struct.error):
            pass
        return encoded(block, value, name)  # it says what is wrong

    return quickly


def _leaves(block: Type) -> Iterator[tuple[int, Type]]:
    """The offset and the type of each member, with short lists taken apart."""
    for _, at, kind in block.members:
        if kind.element and 0 < kind.length <= _LONGEST_QUICK_LIST:
            yield from ((at + i * kind.stride, kind.element) for i in range(kind.length))
        else:
            yield at, kind
