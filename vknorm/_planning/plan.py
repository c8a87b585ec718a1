"""A plan: the dispatches that solve one problem on one target."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

# The most that Vulkan may ask of a binding's offset.
ALIGNMENT = 256


class Range(NamedTuple):
    """Bytes of the buffer in a slot."""

    slot: int
    start: int
    size: int


@dataclass(frozen=True)
class Dispatch:
    shader: str
    constants: Mapping[str, int | str]
    push: Mapping[str, float]
    ranges: tuple[Range, ...]  # by binding
    workgroups: int
    barrier: bool  # whether it waits for the dispatches before it
    work: int  # roughly the bytes that it moves, to keep submissions short


@dataclass(frozen=True)
class Plan:
    dispatches: tuple[Dispatch, ...] = ()
    scratch: tuple[int, ...] = ()  # sizes in bytes of the slots that follow the operands'
