"""A bundle as plan.json, and the files that it names."""

import hashlib
import json
import re
from typing import Any

from vknorm._export.bundle import Bundle, Step, Tensor, Variant
from vknorm._export.formulas import Program, Value
from vknorm._export.requirements import requirements

FORMAT, VERSIONS, PLAN_FILE = "vknorm-plan", (1, 2), "plan.json"
# By content, so that a new export never changes what an old plan refers to.
OUR_FILES = re.compile(r"[\w.]+\.[0-9a-f]{8}\.(spv|bin)")

Json = dict[str, Any]


def json_files(bundle: Bundle, version: int) -> dict[str, bytes]:
    """The plan comes last."""
    writer = _Writer(bundle, version)
    plan = {"format": FORMAT, "version": version, "about": bundle.about}
    plan["requires"] = requirements(bundle, version)
    buffers = list(map(writer.buffer, bundle.tensors))
    variants = list(map(writer.variant, bundle.variants))
    if version == 1:
        scratch = enumerate(variants[0]["scratch"])
        buffers += [{"name": f"scratch{i}", "role": "scratch", "size": n} for i, n in scratch]
        plan |= {"buffers": buffers, "pipelines": writer.pipelines}
        plan["dispatches"] = variants[0]["dispatches"]
    else:
        plan["symbols"] = [
            {"name": name, "min": sizes[0], "max": sizes[-1], "step": sizes.step}
            for name, sizes in bundle.symbols.items()
        ]
        plan["values"] = [[op, *map(_plain, pair)] for op, *pair in writer.program.operations]
        plan |= {"buffers": buffers, "pipelines": writer.pipelines, "plans": variants}
    return writer.files | {PLAN_FILE: (_text(plan) + "\n").encode()}


def _plain(number: Any) -> Any:
    return {"value": number.number} if isinstance(number, Value) else number


def _text(part: Any, indent: str = "") -> str:
    """Each list of numbers, and each binding, is one line."""
    items = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    simple = all(not isinstance(i, list | dict) or [*i] == ["value"] for i in items)
    if not items or (simple and (isinstance(part, list) or "buffer" in part or "value" in part)):
        return json.dumps(part)
    keys = [f"{json.dumps(key)}: " if isinstance(part, dict) else "" for key in part]
    lines = (f"{indent}  {k}{_text(v, indent + '  ')}" for k, v in zip(keys, items, strict=True))
    start, end = "{}" if isinstance(part, dict) else "[]"
    return f"{start}\n" + ",\n".join(lines) + f"\n{indent}{end}"


class _Writer:
    def __init__(self, bundle: Bundle, version: int) -> None:
        self.program, self._version = Program(bundle.tracer, bundle.symbols), version
        self.pipelines: list[Json] = []
        self.files: dict[str, bytes] = {}

    def _numbers(self, *numbers: Any) -> list[Any]:
        return [_plain(self.program(number)) for number in numbers]

    def _file(self, stem: str, suffix: str, content: bytes) -> str:
        stem = re.sub(r"[^\w.]", "_", stem, flags=re.ASCII)[:64].strip(".") or "kernel"
        name = f"{stem}.{hashlib.sha256(content).hexdigest()[:8]}.{suffix}"
        self.files[name] = content
        return name

    def buffer(self, tensor: Tensor) -> Json:
        made = {"name": tensor.name, "role": tensor.role, "size": self._numbers(tensor.size)[0]}
        if not (view := tensor.view):
            return made | {"file": self._file(tensor.name, "bin", tensor.data)}
        shape, strides = self._numbers(*view.shape), self._numbers(*view.strides)
        return made | {"dtype": view.dtype, "shape": shape, "strides": strides}

    def variant(self, variant: Variant) -> Json:
        return {
            "when": self._numbers(*variant.conditions),
            "scratch": self._numbers(*variant.scratch),
            "dispatches": list(map(self._dispatch, variant.steps)),
        }

    def _dispatch(self, step: Step) -> Json:
        shader = step.shader
        pipeline = {
            "module": self._file(shader.name, "spv", shader.code),
            "constants": list(step.constants),
            "binding_count": len(step.ranges),
            "push_size": 4 * len(step.push),
        }
        if self._version > 1:
            places = [[binding.set, binding.binding] for binding in shader.interface.bindings]
            pipeline |= {"entry": shader.entry, "bindings": places}
        if pipeline not in self.pipelines:
            self.pipelines.append(pipeline)
        names = "buffer", "offset", "range"
        return {
            "pipeline": self.pipelines.index(pipeline),
            "new_submission": step.new_submission,
            "barrier": True,
            "grid": self._numbers(*step.grid),
            "push": self._numbers(*step.push),
            "bindings": [dict(zip(names, self._numbers(*r), strict=True)) for r in step.ranges],
        }
