"""The private operations behind an Array's members, which only `vknorm check` has cases for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vknorm._api.internal import ASSIGN, OPERATIONS, Operation


class Member(NamedTuple):
    operation: Operation
    formula: Callable[..., NDArray[Any]]  # in NumPy, whose values the result must have
    relative: float = 0.0  # the error that it may have, beside a 16-bit result's rounding


def _assigned(x: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    # The device takes integers to 16-bit floats through float32.
    return (x if out.dtype.kind in "iub" else x.astype(np.float32)).astype(out.dtype)


MEMBERS = {"assign": Member(ASSIGN, _assigned)}


def declared(name: str) -> Operation:
    return MEMBERS[name].operation if name in MEMBERS else OPERATIONS[name]
