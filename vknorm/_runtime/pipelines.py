"""Turns plans into native programs, through a cache of pipelines."""

from collections import OrderedDict

from vknorm import _native
from vknorm._planning.plan import Dispatch, Plan
from vknorm._runtime.stream import Part
from vknorm._shaders import spirv
from vknorm._shaders.library import library

_MOST_PIPELINES = 256
_MOST_PART_COMMANDS = 256


class Pipelines:
    def __init__(self, context: _native.Context, submission_work: int, freeze: bool) -> None:
        self.compiled = 0
        self._context, self._budget, self._freeze = context, submission_work, freeze
        self._cache: OrderedDict[tuple[str, tuple[int, ...]], _native.Pipeline] = OrderedDict()

    def __len__(self) -> int:
        return len(self._cache)

    def load(self, plan: Plan) -> list[Part]:
        """Cut the plan into parts that each fit a submission."""
        parts: list[Part] = []
        for dispatch in plan.dispatches:
            full = parts and (
                parts[-1].work + dispatch.work > self._budget
                or parts[-1].commands == _MOST_PART_COMMANDS
            )
            program, commands, work = (
                parts.pop() if parts and not full else (_native.Program(), 0, 0)
            )
            push = library()[dispatch.shader].push_words(dispatch.push)
            pipeline = self._pipeline(dispatch)
            program.add(pipeline, dispatch.ranges, push, dispatch.workgroups, dispatch.barrier)
            parts.append(Part(program, commands + 1, work + dispatch.work))
        return parts

    def _pipeline(self, dispatch: Dispatch) -> _native.Pipeline:
        shader = library()[dispatch.shader]
        constants = shader.constant_words(dispatch.constants)
        key = shader.name, constants
        if key not in self._cache:
            # SwiftShader optimizes before it applies the constants, and would keep every branch.
            code, given = (
                (spirv.freeze(shader.code, constants), ())
                if self._freeze
                else (shader.code, constants)
            )
            push_words = len(shader.interface.push)
            self._cache[key] = self._context.pipeline(code, given, shader.binding_count, push_words)
            self.compiled += 1
            if len(self._cache) > _MOST_PIPELINES:
                self._cache.popitem(last=False)
        self._cache.move_to_end(key)
        return self._cache[key]
