"""Images for users' kernels. Each holds data only during a dispatch, so dispatches share them."""

import math
from collections import OrderedDict
from collections.abc import Mapping

from vknorm._core.errors import UnsupportedError
from vknorm._runtime import _native
from vknorm._runtime.caches import Caches
from vknorm._runtime.hardware import Hardware
from vknorm._shaders.images import Texels

_MOST_IMAGES = 64
_SAMPLED, _STORAGE = 1, 2  # VkFormatFeatureFlagBits

# What an image is like, and which of several such images in one dispatch it is.
ImageKey = tuple[Texels, int]


class Images:
    def __init__(self, context: _native.Context, hardware: Hardware, caches: Caches) -> None:
        self._context, self._hardware, self._caches = context, hardware, caches
        caches.add(self)
        self._cache: OrderedDict[ImageKey, _native.Image] = OrderedDict()

    def place(self, wanted: Mapping[int, Texels], keys: list[ImageKey]) -> dict[int, int]:
        """Find the images of one dispatch among a program's `keys`, or add them."""
        found: dict[int, int] = {}
        for position, texels in wanted.items():
            self._check(texels)
            key = texels, sum(wanted[earlier] == texels for earlier in found)
            if key not in keys:
                keys.append(key)
            found[position] = keys.index(key)
        return found

    def _check(self, texels: Texels) -> None:
        if not self._context.format_features(texels.format.number) & (
            _STORAGE if texels.storage else _SAMPLED
        ):
            use = "storage" if texels.storage else "sampled"
            raise UnsupportedError(
                f"{self._hardware.name} has no {use} images of {texels.format.name}"
            )

    def get(self, keys: list[ImageKey]) -> list[_native.Image]:
        """Those that were used longest ago make way for new ones."""
        if not all(key in self._cache for key in keys):
            self._caches.trim()
        for key in keys:
            if key not in self._cache:
                self._cache[key] = self._make(key[0])
            self._cache.move_to_end(key)
        found = [self._cache[key] for key in keys]
        while len(self._cache) > max(len(keys), _MOST_IMAGES):
            self._cache.popitem(last=False)
        return found

    @property
    def cached(self) -> int:
        return sum(math.prod(texels.extent) * texels.format.size for texels, _ in self._cache)

    def shrink(self, most: int) -> None:
        while self.cached > most:
            self._cache.popitem(last=False)

    def _make(self, texels: Texels) -> _native.Image:
        def choose(allowed: int) -> int:
            return self._hardware.device_memory(allowed).index

        axes, format, extent, storage = texels
        return self._context.image(axes, format.number, extent, storage, choose)
