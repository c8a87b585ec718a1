"""Vulkan's rules for barriers, applied to the commands of command_log.py."""

from collections import defaultdict
from dataclasses import dataclass, field

from drivers.command_log import COMPUTE, HOST, HOST_READ, Access, Barrier, End, Work


@dataclass
class _Past:
    """An access, and what the barriers since then have done for it."""

    position: int
    stage: int
    access: Access
    waiting: int = 0  # the stages that wait for it
    available: bool = False
    visible: set[tuple[int, int]] = field(default_factory=set)  # (stages, kinds of access)

    def cross(self, barrier):
        if barrier.source & (self.stage | self.waiting):
            self.waiting |= barrier.destination
            if barrier.source & self.stage and barrier.source_access & self.access.kind:
                self.available = True
            if self.available:
                self.visible.add((barrier.destination, barrier.destination_access))

    def is_visible(self, stage, kind):
        return any(stages & stage and kinds & kind for stages, kinds in self.visible)

    def hazard(self, stage, later):
        if not (self.access.start < later.end and later.start < self.access.end):
            return None
        if self.access.writes and not self.is_visible(stage, later.kind):
            return "write after write" if later.writes else "read after write"
        return "write after read" if later.writes and not self.waiting & stage else None


def hazards(commands):
    """Yield (kind, the earlier command's position, the later one's)."""
    past = defaultdict(list)
    for position, command in enumerate(commands):
        everything = (each for accesses in past.values() for each in accesses)
        if isinstance(command, Barrier):
            for each in everything:
                each.cross(command)
        elif isinstance(command, End):
            for each in everything:
                if each.access.writes and not each.is_visible(HOST, HOST_READ):
                    yield "hidden from the host", each.position, position
        elif isinstance(command, Work):
            for access in command.accesses:
                for each in past[access.memory]:
                    if kind := each.hazard(command.stage, access):
                        yield kind, each.position, position
            for access in command.accesses:
                past[access.memory].append(_Past(position, command.stage, access))


def between_dispatches(commands):
    """Yield each such barrier's position, the dispatches since the one before, and the next."""
    since, pending = [], None
    for position, command in enumerate(commands):
        if isinstance(command, Barrier) and command.destination != HOST:
            pending, since = (position, since), []
        elif isinstance(command, Work):
            if pending and pending[1] and pending[1][-1].stage == command.stage == COMPUTE:
                yield *pending, command
            pending = None
            since.append(command)
