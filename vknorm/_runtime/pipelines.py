"""A cache of pipelines, by their shader's content and constants."""

from collections import OrderedDict

from vknorm._runtime import _native
from vknorm._runtime.hardware import Hardware
from vknorm._shaders.reflection import KINDS
from vknorm._shaders.shader import Shader
from vknorm._shaders.specialization import freeze

_MOST_PIPELINES = 256
_ROBUST = 2  # the first level of VK_EXT_pipeline_robustness, for buffers and for images


class Pipelines:
    def __init__(self, context: _native.Context, hardware: Hardware) -> None:
        self.compiled = 0
        self._context, self._hardware = context, hardware
        self._cache: OrderedDict[tuple[Shader, tuple[int, ...]], _native.Pipeline] = OrderedDict()

    def __len__(self) -> int:
        return len(self._cache)

    def get(self, shader: Shader, constants: tuple[int, ...]) -> _native.Pipeline:
        key = shader, constants
        if key not in self._cache:
            self._cache[key] = self._make(shader, constants)
            self.compiled += 1
            if len(self._cache) > _MOST_PIPELINES:
                self._cache.popitem(last=False)
        self._cache.move_to_end(key)
        return self._cache[key]

    def _make(self, shader: Shader, constants: tuple[int, ...]) -> _native.Pipeline:
        code, interface, hardware = shader.code, shader.interface, self._hardware
        # SwiftShader optimizes before it applies the constants, and would keep every branch.
        if constants and "SwiftShader" in hardware.name:
            code, constants = freeze(code, dict(enumerate(constants))), ()
        robust = 0, 0
        if shader.foreign and "pipelineRobustness" in hardware.features:
            robust = _ROBUST, _ROBUST if hardware.vulkan >= (1, 3) else 0  # 1.3 has robust images
        bindings = [(b.set, b.binding, KINDS[b.kind]) for b in interface.bindings]
        words = (interface.push.size + 3) // 4
        return self._context.pipeline(code, shader.entry, constants, bindings, words, robust)
