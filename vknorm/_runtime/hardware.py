"""What the physical devices report, and which of their memory types to use."""

import functools
import os
from dataclasses import dataclass

from vknorm._runtime import _native, features, loader
from vknorm._runtime.quirks import quirks_of
from vknorm._shaders.matrices import MatrixProduct
from vknorm._shaders.needs import SUBGROUP_FEATURES

KINDS = ("other", "integrated", "discrete", "virtual", "cpu")  # by VkPhysicalDeviceType

# VkMemoryPropertyFlagBits
DEVICE_LOCAL, HOST_VISIBLE, HOST_COHERENT, HOST_CACHED = 1, 2, 4, 8
_ORDINARY = DEVICE_LOCAL | HOST_VISIBLE | HOST_COHERENT | HOST_CACHED
_COMPUTE_QUEUE = 2
# Satisfies every driver's alignment of bindings and of flushes.
GRAIN = 256
_PAGE = 4096


@dataclass(frozen=True)
class MemoryType:
    index: int
    flags: int
    heap_bytes: int


@dataclass(frozen=True)
class Hardware:
    """The defaults stand in for what a Vulkan 1.0 device cannot report."""

    index: int
    name: str
    type: int
    vendor_id: int
    device_id: int
    api_version: int
    driver_version: int
    extensions: list[str]
    max_invocations: int
    max_workgroups: int
    max_shared_bytes: int
    max_push_bytes: int
    max_bindings: int
    max_binding_bytes: int
    memory_types: list[tuple[int, int]]  # (flags, bytes in its heap)
    queue_families: list[tuple[int, int]]  # (flags, valid bits of a timestamp)
    usable_version: int  # with this loader
    other_limits: dict[str, int]  # by Vulkan's names
    features: frozenset[str]  # likewise
    driver: str = ""
    driver_id: int = 0
    subgroup_size: int = 0
    max_subgroup_size: int = 0
    can_preserve_nan: bool = False
    asked_for_safe_math: bool = False  # of MoltenVK, by the instance
    max_allocation: int = 1 << 30
    import_alignment: int = 0
    cores: int = 0

    @property
    def kind(self) -> str:
        return KINDS[self.type]

    @functools.cached_property
    def quirks(self) -> frozenset[str]:
        return quirks_of(self.driver_id, self.driver_version, self.device_id)

    @functools.cached_property
    def matrix_products(self) -> tuple[MatrixProduct, ...]:
        """Those that it has of cooperative matrices."""
        return features.matrix_products(loader.instance(), self.index, self.features)

    @property
    def vulkan(self) -> tuple[int, int]:
        return 1, _minor(self.usable_version)

    @property
    def family(self) -> int:
        """The first queue family that computes."""
        return next(i for i, (flags, _) in enumerate(self.queue_families) if flags & _COMPUTE_QUEUE)

    @property
    def timestamp_bits(self) -> int:
        return self.queue_families[self.family][1]

    @property
    def unified(self) -> bool:
        """Whether the device works on the host's own memory at full speed."""
        return self.kind in ("integrated", "cpu")

    @property
    def max_tensor_bytes(self) -> int:
        return self.largest_block(self.array_memory(-1))

    def largest_block(self, memory: MemoryType) -> int:
        padding = _PAGE if "pads_buffers" in self.quirks else 0
        return min(self.max_allocation - padding, memory.heap_bytes) // GRAIN * GRAIN

    def array_memory(self, allowed: int) -> MemoryType:
        """The host's, if the device shares that; but an AMD APU has twice as much of its own."""
        host, own = self.host_memory(allowed), self.device_memory(allowed)
        return host if self.unified and own.heap_bytes <= host.heap_bytes else own

    def _types(self, allowed: int) -> list[MemoryType]:
        types = (MemoryType(index, *entry) for index, entry in enumerate(self.memory_types))
        return [t for t in types if allowed >> t.index & 1 and not t.flags & ~_ORDINARY]

    def device_memory(self, allowed: int) -> MemoryType:
        """Among the types in the bit mask `allowed`, the best for data that stays on the device."""
        return max(
            self._types(allowed),
            key=lambda t: (t.flags & DEVICE_LOCAL, t.heap_bytes, not t.flags & HOST_VISIBLE),
        )

    def host_memory(self, allowed: int) -> MemoryType:
        """The best that the host can map. Uncached memory is very slow to read, and staging must
        not take a discrete GPU's own memory.
        """
        return max(
            (t for t in self._types(allowed) if t.flags & HOST_VISIBLE),
            key=lambda t: (
                t.flags & HOST_CACHED,
                self.unified or not t.flags & DEVICE_LOCAL,
                t.heap_bytes,
                t.flags & DEVICE_LOCAL,
                t.flags & HOST_COHERENT,
            ),
        )

    def import_memory(self, allowed: int) -> MemoryType | None:
        """A type for imported pages, which are never mapped and so cannot be flushed."""
        coherent = [t for t in self._types(allowed) if t.flags & HOST_COHERENT]
        return max(coherent, key=lambda t: t.flags & HOST_CACHED, default=None)


@functools.cache
def all_hardware() -> tuple[Hardware, ...]:
    instance, found = loader.instance(), []
    for index, facts in enumerate(instance.describe()):
        names = features.supported(
            instance, index, _minor(facts["usable_version"]), facts["extensions"]
        )
        operations = facts.pop("subgroup_operations", 0)
        names.update(name for bit, name in enumerate(SUBGROUP_FEATURES) if operations >> bit & 1)
        found.append(Hardware(index, features=frozenset(names), **facts))
    if any("fatal_exit_after_fork" in each.quirks for each in found) and hasattr(os, "fork"):
        os.register_at_fork(after_in_child=_native.skip_exit_handlers)
    return tuple(found)


def _minor(version: int) -> int:
    return version >> 12 & 1023
