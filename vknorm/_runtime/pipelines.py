"""A cache of pipelines, by their shader's content and constants."""

import os
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

from vknorm._runtime import _native
from vknorm._runtime.hardware import Hardware
from vknorm._shaders import rewriting
from vknorm._shaders.bindings import KINDS
from vknorm._shaders.halves import unpacking_by_hand
from vknorm._shaders.shader import Shader
from vknorm._shaders.specialization import freeze
from vknorm._shaders.stripping import without_annotations

_MOST_PIPELINES = 256
_ROBUST = 2  # the first level of VK_EXT_pipeline_robustness, for buffers and for images
_VARYING_SUBGROUPS, _FULL_SUBGROUPS = 1, 2  # VkPipelineShaderStageCreateFlagBits


class Pipelines:
    """`quirks` starts as the hardware's, and grows by what its first use shows."""

    def __init__(self, context: _native.Context, hardware: Hardware) -> None:
        self.compiled = 0
        self.quirks = hardware.quirks
        self._context, self._hardware = context, hardware
        self._cache: OrderedDict[tuple[Shader, tuple[int, ...]], _native.Pipeline] = OrderedDict()

    def __len__(self) -> int:
        return len(self._cache)

    def get(self, shader: Shader, constants: tuple[int, ...]) -> _native.Pipeline:
        key = shader, constants
        if key not in self._cache:
            self._cache[key] = self.make(shader, constants)
            self.compiled += 1
            if len(self._cache) > _MOST_PIPELINES:
                self._cache.popitem(last=False)
        self._cache.move_to_end(key)
        return self._cache[key]

    def warm(self, keys: set[tuple[Shader, tuple[int, ...]]]) -> None:
        """Compile these in parallel. One that the driver refuses is left for `get` to report."""
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            made = {key: pool.submit(self.make, *key) for key in keys - self._cache.keys()}
        self._cache.update({key: job.result() for key, job in made.items() if not job.exception()})
        while len(self._cache) > _MOST_PIPELINES:
            self._cache.popitem(last=False)

    def forget(self, shader: Shader) -> None:
        for key in [key for key in self._cache if key[0] == shader]:
            del self._cache[key]

    def make(self, shader: Shader, constants: tuple[int, ...]) -> _native.Pipeline:
        interface, hardware = shader.without_addresses.interface, self._hardware
        flags = stage_flags(hardware, shader, constants)
        code, constants = adapted(hardware, self.quirks, shader, constants)
        robust = 0, 0
        if shader.foreign and "pipelineRobustness" in hardware.features:
            robust = _ROBUST, _ROBUST if hardware.vulkan >= (1, 3) else 0  # 1.3 has robust images
        bindings = [(b.set, b.binding, KINDS[b.kind]) for b in interface.bindings]
        words = (interface.push.size + 3) // 4
        return self._context.pipeline(code, shader.entry, constants, bindings, words, flags, robust)


def adapted(
    hardware: Hardware, quirks: frozenset[str], shader: Shader, constants: tuple[int, ...]
) -> tuple[bytes, tuple[int, ...]]:
    """The code and the constants that the driver gets. A user's shader comes frozen already."""
    code = shader.code
    if shader.foreign:
        can_print = (
            hardware.vulkan >= (1, 3) or "VK_KHR_shader_non_semantic_info" in hardware.extensions
        )
        code = rewriting.aliased(without_annotations(code, keep_printf=can_print))
    if constants and "freeze_constants" in quirks:
        code, constants = freeze(code, dict(enumerate(constants))), ()
    if "cannot_unpack_halves" in quirks:
        code = unpacking_by_hand(code)
    if "preserve_nan" in quirks and hardware.can_preserve_nan:
        code = rewriting.preserving_nan(code)
    # Safe math may still fuse a product into a sum, which a user's `precise` may be there to stop.
    # So is a chain's, whose values must not depend on the steps round them.
    needs_precise = shader.foreign or shader.functions
    if "slow_precise" in quirks and hardware.asked_for_safe_math and not needs_precise:
        code = rewriting.contractible(code)
    return code, constants


def stage_flags(hardware: Hardware, shader: Shader, constants: tuple[int, ...]) -> int:
    """Ask for full subgroups. Ours take any size; a user's may count on the reported one."""
    uses_subgroups = shader.subgroup_operations or "cooperativeMatrix" in shader.interface.features
    if not uses_subgroups or "computeFullSubgroups" not in hardware.features:
        return 0
    if shader.foreign:
        whole = shader.interface.workgroup_size[0] % hardware.subgroup_size == 0
        return _FULL_SUBGROUPS if whole else 0
    whole = constants[0] % hardware.max_subgroup_size == 0  # that constant is the workgroup's size
    if whole and "subgroupSizeControl" in hardware.features:
        return _FULL_SUBGROUPS | _VARYING_SUBGROUPS
    return 0
