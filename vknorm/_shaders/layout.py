"""The types in a shader's blocks, and Python values as their bytes."""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

# NumPy's name for a scalar -> its `struct` code. A boolean takes a word.
FORMATS = {"bool": "I", "float16": "e", "float32": "f", "float64": "d"}
FORMATS |= {f"int{8 << n}": code for n, code in enumerate("bhiq")}
FORMATS |= {f"uint{8 << n}": code for n, code in enumerate("BHIQ")}


class Type(NamedTuple):
    """A scalar, a struct of `members`, or `length` of `element`: a vector, a matrix or an array."""

    size: int  # bytes up to the end of its last scalar
    scalar: str | None = None  # of all its elements; None if there is a struct among them
    members: tuple[tuple[str, int, "Type"], ...] = ()  # name, offset, type
    element: "Type | None" = None
    length: int = 0  # 0 if the buffer decides
    stride: int = 0


def scalar(name: str) -> Type:
    return Type(struct.calcsize(FORMATS[name]), name)


def repeated(element: Type, length: int, stride: int) -> Type:
    size = (length - 1) * stride + element.size if length else 0
    return Type(size, element.scalar, (), element, length, stride)


def packed(kind: Type, value: Any, name: str) -> bytes:
    """Lay `value` out. Every member is needed, and no other is taken."""
    if kind.members:
        names = [member for member, _, _ in kind.members]
        if not isinstance(value, Mapping) or value.keys() != {*names}:
            given = list(value) if isinstance(value, Mapping) else type(value).__name__
            raise ValueError(f"{name} must be a dict of {names}; got {given}")
        parts = [(at, packed(part, value[key], f"{name}.{key}")) for key, at, part in kind.members]
    elif kind.element:
        if not hasattr(value, "__len__") or len(value) != kind.length:
            raise ValueError(f"{name} must be {kind.length} values; got {value!r}")
        items = enumerate(value)
        parts = [(i * kind.stride, packed(kind.element, v, f"{name}[{i}]")) for i, v in items]
    elif not kind.scalar:
        return b""
    else:
        try:
            return struct.pack(f"<{FORMATS[kind.scalar]}", value)
        except (struct.error, OverflowError):
            raise ValueError(f"{name} must fit {kind.scalar}; got {value!r}") from None
    data = bytearray(kind.size)
    for at, part_bytes in parts:
        data[at : at + len(part_bytes)] = part_bytes
    return bytes(data)
