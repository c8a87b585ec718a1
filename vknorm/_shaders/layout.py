"""The types in a shader's blocks."""

import struct
from typing import NamedTuple

# NumPy's name for a scalar -> its `struct` code. A boolean takes a word, and a bfloat16 its bits.
FORMATS = {
    "bool": "I", "bfloat16": "H", "float16": "e", "float32": "f", "float64": "d",
    "int8": "b", "int16": "h", "int32": "i", "int64": "q",
    "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q",
}  # fmt: skip
_GLSL = {"bool": "bool", "float32": "float", "float64": "double", "int32": "int", "uint32": "uint"}


class Type(NamedTuple):
    """A scalar, a struct of `members`, or `length` of `element`: a vector, a matrix or an array."""

    name: str  # in GLSL
    size: int  # bytes up to the end of its last scalar
    scalar: str | None = None  # of all its elements; None if there is a struct among them
    members: tuple[tuple[str, int, "Type"], ...] = ()  # name, offset, type
    element: "Type | None" = None
    length: int = 0  # 0 if the buffer decides
    stride: int = 0
    pointer: int = 0  # for a buffer reference, which is a uint64, the id of its type


def scalar(name: str) -> Type:
    return Type(_GLSL.get(name, f"{name}_t"), struct.calcsize(FORMATS[name]), name)


def repeated(name: str, element: Type, length: int, stride: int) -> Type:
    size = (length - 1) * stride + element.size if length else 0
    return Type(name, size, element.scalar, (), element, length, stride)


def vector_alignment(scalar_size: int, length: int) -> int:
    """A vector of three is aligned as one of four."""
    return scalar_size * (2 if length == 2 else 4)


def is_vector(kind: Type) -> bool:
    return kind.element is not None and kind.name[:-1].endswith("vec")


def is_matrix(kind: Type) -> bool:
    return kind.element is not None and is_vector(kind.element) and "[" not in kind.name
