"""A compiled compute shader."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from vknorm._core.errors import ShaderError
from vknorm._shaders.addresses import Address
from vknorm._shaders.encoding import encoded
from vknorm._shaders.needs import SUBGROUP_FEATURES
from vknorm._shaders.reflection import Interface, reflect
from vknorm._shaders.usage import Usage

# For SPIR-V 1.n, the m of the first Vulkan 1.m that takes it.
_VULKAN_MINORS = {0: 0, 1: 1, 2: 1, 3: 1, 4: 2, 5: 2, 6: 3}


@dataclass(frozen=True)
class Shader:
    """Two are the same if their code is. `codes` has names for the values of its constants.

    A `foreign` one is a user's, and is kept within its buffers where the device can do that.
    One with code that was written at run time names the variant that its `functions` come from.
    """

    code: bytes = field(repr=False)
    name: str = field(compare=False)
    codes: Mapping[str, int] = field(default_factory=dict, compare=False, repr=False)
    entry: str = "main"
    foreign: bool = False
    functions: str = field(default="", compare=False)
    usage: Usage | None = field(default=None, compare=False, repr=False)  # if it is known already
    # This makes the same shader with line information, which only the simulator runs.
    with_lines: Callable[[], bytes] | None = field(default=None, compare=False, repr=False)
    addresses: tuple[Address, ...] = ()  # that its calls pass

    @functools.cached_property
    def interface(self) -> Interface:
        """Each address follows the bindings as one more, so that plans and barriers cover it."""
        if not self.addresses:
            return reflect(self.code, self.entry, self.usage)
        declared = self.without_addresses.interface
        more = (declared.references[a.type]._replace(names=(a.name,)) for a in self.addresses)
        return declared._replace(bindings=(*declared.bindings, *more))

    @property
    def without_addresses(self) -> "Shader":
        return self._without_addresses if self.addresses else self

    @functools.cached_property
    def _without_addresses(self) -> "Shader":
        return replace(self, addresses=())

    @property
    def variants(self) -> tuple[str, ...]:
        """The compiled variants that its code comes from."""
        return (self.name, self.functions) if self.functions else (self.name,)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.code).hexdigest()

    @property
    def spirv_version(self) -> tuple[int, int]:
        return self.code[6], self.code[5]

    @property
    def subgroup_operations(self) -> int:
        """Those that it needs, as VkSubgroupFeatureFlags."""
        needed = self.interface.features
        return sum(1 << bit for bit, name in enumerate(SUBGROUP_FEATURES) if name in needed)

    @property
    def vulkan_version(self) -> tuple[int, int]:
        """The first that takes its version of SPIR-V."""
        return 1, _VULKAN_MINORS[self.spirv_version[1]]

    def constant_words(self, values: Mapping[str, float | str]) -> tuple[int, ...]:
        """Order the specialization constants by id. Those not in `values` keep their defaults."""
        declared = self.interface.constants
        if unknown := values.keys() - {constant.name for constant in declared}:
            raise ShaderError(f"{self.name} has no constant {min(unknown)}")
        words = [0] * max((constant.id + 1 for constant in declared), default=0)
        for id, name, kind, default in declared:
            value = values.get(name, default)
            data = encoded(kind, self.codes[value] if isinstance(value, str) else value, name)
            words[id] = int.from_bytes(data, "little")
        return tuple(words)
