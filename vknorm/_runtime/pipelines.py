"""A cache of pipelines, by their shader's content and constants."""

from collections import OrderedDict

from vknorm._runtime import _native
from vknorm._shaders import spirv
from vknorm._shaders.shader import Shader

_MOST_PIPELINES = 256


class Pipelines:
    def __init__(self, context: _native.Context, freeze: bool) -> None:
        self.compiled = 0
        self._context, self._freeze = context, freeze
        self._cache: OrderedDict[tuple[Shader, tuple[int, ...]], _native.Pipeline] = OrderedDict()

    def __len__(self) -> int:
        return len(self._cache)

    def get(self, shader: Shader, constants: tuple[int, ...]) -> _native.Pipeline:
        key, code, interface = (shader, constants), shader.code, shader.interface
        if key not in self._cache:
            # SwiftShader optimizes before it applies the constants, and would keep every branch.
            if self._freeze:
                code, constants = spirv.freeze(code, constants), ()
            sizes = len(interface.bindings), interface.push.size // 4
            self._cache[key] = self._context.pipeline(code, constants, *sizes)
            self.compiled += 1
            if len(self._cache) > _MOST_PIPELINES:
                self._cache.popitem(last=False)
        self._cache.move_to_end(key)
        return self._cache[key]
