"""Finding the arrays that a call passes by their addresses, among the values of a block."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from vknorm._shaders.layout import Type

# This stands for the push constants, in place of a uniform block's position among the bindings.
PUSH = -1


class Address(NamedTuple):
    """Where the shader finds the address of an array."""

    holder: int  # PUSH, or the position of a uniform block
    offset: int
    name: str
    type: int  # a key of the interface's `references`


class Addresses:
    """`arrays` has each array that was taken out so far, by where its address belongs."""

    def __init__(self) -> None:
        self.arrays: dict[Address, Any] = {}

    def taken_out(self, kind: Type, value: Any, holder: int, name: str, offset: int = 0) -> Any:
        """Return the value with zeros for its addresses. Encoding refuses any other fault."""
        if _is_address(kind, value, name):
            if value is not None:
                self.arrays[Address(holder, offset, name, kind.pointer)] = value
            return (0, 0) if kind.element else 0
        if kind.members and isinstance(value, Mapping):
            rest = dict(value)
            for member, at, part in kind.members:
                if member in rest:
                    path = f"{name}.{member}".lstrip(".")
                    rest[member] = self.taken_out(part, rest[member], holder, path, offset + at)
            return rest
        if kind.element and isinstance(value, list | tuple) and len(value) == kind.length:
            return [
                self.taken_out(kind.element, item, holder, f"{name}[{i}]", offset + i * kind.stride)
                for i, item in enumerate(value)
            ]
        if kind.element and kind.element.pointer:
            raise ValueError(f"{name} must be a list of {kind.length} arrays, for {kind.name}")
        return value


def _is_address(kind: Type, value: Any, name: str) -> bool:
    """Engines also pass addresses as `uint64_t` and `uvec2`, which still take numbers."""
    if kind.pointer:
        if isinstance(value, numbers.Number):
            raise TypeError(f"{name} is a reference, and takes an array or None; got {value!r}")
        return True
    if not hasattr(value, "shape") or isinstance(value, np.generic):
        return False
    if kind.name == "uvec2":
        is_host_pair = isinstance(value, np.ndarray) and value.shape == (2,)
        return not (is_host_pair and value.dtype.kind in "iu")
    return kind.name == "uint64_t"
