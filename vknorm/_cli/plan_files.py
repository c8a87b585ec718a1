"""A call as files that any Vulkan program can replay. docs/native-engines.md has the format."""

import contextlib
import errno
import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import vknorm
from vknorm._api.internal import (
    ALIGNMENT,
    QUAD,
    Call,
    Operation,
    Plan,
    Target,
    Winners,
    find_profile,
    prepare,
    round_up,
)
from vknorm._core.files import creating_folder, replacing
from vknorm._core.view import MAX_ELEMENTS, View

FORMAT, VERSION = "vknorm-plan", 1
PLAN_FILE = "plan.json"

Json = dict[str, Any]


def export_call(
    operation: Operation,
    views: Mapping[str, View],
    options: Mapping[str, Any],
    profile: str,
    winners: Winners | None = None,
) -> tuple[Json, dict[str, bytes]]:
    """Return the plan, and its modules by file name."""
    target = replace(find_profile(profile), may_wait=False, winners=winners)
    for name, view in views.items():
        if view.size > MAX_ELEMENTS:
            raise ValueError(
                f"{name} may have up to {MAX_ELEMENTS:,} elements; got shape {view.shape}"
            )
    signatures = [views.get(name) for name in operation.arrays]
    values = [options[name] for name in operation.options]
    call = prepare(operation, signatures, values, target, 4 * MAX_ELEMENTS)
    buffers = _buffers(call)
    pipelines, dispatches, modules = _commands(call, target, list(buffers))
    plan = {
        "format": FORMAT,
        "version": VERSION,
        "about": {
            "generator": f"vknorm {vknorm.__version__}",
            "operation": operation.name,
            "arguments": ", ".join(f"{name}={value!r}" for name, value in options.items()),
            "profile": profile,
        },
        "requires": _requirements(call.plan, target),
        "buffers": list(buffers.values()),
        "pipelines": pipelines,
        "dispatches": dispatches,
    }
    return plan, modules


def _buffers(call: Call) -> dict[int, Json]:
    """Describe each slot that is in use."""
    buffers: dict[int, Json] = {}
    for name, view in {**call.views, **call.outputs}.items():
        if view.slot in buffers:
            buffers[view.slot]["role"] = "inout"
            continue
        buffers[view.slot] = {
            "name": name,
            "role": "output" if name in call.outputs else "input",
            "size": round_up(view.buffer_bytes, QUAD),
            "dtype": view.dtype,
            "shape": list(view.shape),
            "strides": list(view.strides),
        }
    for index, size in enumerate(call.plan.scratch):
        buffers[call.slots + index] = {"name": f"scratch{index}", "role": "scratch", "size": size}
    return buffers


def _commands(
    call: Call, target: Target, slots: list[int]
) -> tuple[list[Json], list[Json], dict[str, bytes]]:
    pipelines: list[Json] = []
    dispatches: list[Json] = []
    modules: dict[str, bytes] = {}
    work = 0
    for dispatch in call.plan.dispatches:
        shader, push = dispatch.shader, dispatch.push_bytes(call.scalars)
        # Named by content, so that a new export never changes what an old plan refers to.
        module = f"{shader.name}.{shader.digest[:8]}.spv"
        modules[module] = shader.code
        pipeline = {
            "module": module,
            "constants": list(shader.constant_words(dispatch.constants)),
            "binding_count": len(dispatch.ranges),
            "push_size": len(push),
        }
        if pipeline not in pipelines:
            pipelines.append(pipeline)
        fresh = not dispatches or work + dispatch.work > target.submission_bytes
        work = dispatch.work + (0 if fresh else work)
        bindings = [
            {"buffer": slots.index(slot), "offset": start, "range": size}
            for slot, start, size in dispatch.ranges
        ]
        dispatches.append(
            {
                "pipeline": pipelines.index(pipeline),
                "new_submission": fresh,
                "barrier": True,
                "grid": list(dispatch.grid),
                "push": memoryview(push).cast("I").tolist(),
                "bindings": bindings,
            }
        )
    return pipelines, dispatches, modules


def _requirements(plan: Plan, target: Target) -> Json:
    shaders = {dispatch.shader for dispatch in plan.dispatches}
    return {
        "vulkan_version": [1, int(any(shader.spirv_version > (1, 0) for shader in shaders))],
        "subgroup_operations": reduce(or_, (shader.subgroup_operations for shader in shaders)),
        "workgroup_size": max(int(d.constants["WORKGROUP"]) for d in plan.dispatches),
        "workgroup_count": max(d.grid[0] for d in plan.dispatches),
        "shared_memory_size": target.max_shared_bytes,
        "push_size": max(shader.interface.push.size for shader in shaders),
        "binding_count": max(len(shader.interface.bindings) for shader in shaders),
        "binding_range": max(part.size for d in plan.dispatches for part in d.ranges),
        "offset_alignment": ALIGNMENT,
    }


def write_export(folder: Path, plan: Json, modules: Mapping[str, bytes]) -> None:
    """Make `folder`, or replace the export in it. At no moment does it hold part of one."""
    files = {**modules, PLAN_FILE: _text(plan).encode()}  # the plan last: it commits the rest
    if not folder.exists():
        with creating_folder(folder) as draft:
            _write(draft, files)
        return
    if not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))
    present = set(os.listdir(folder))
    earlier = _modules_of(folder / PLAN_FILE) & present if PLAN_FILE in present else set()
    try:
        _write(folder, files)
    finally:
        # Asking the file settles an interruption that comes just as it is replaced.
        listed = _modules_of(folder / PLAN_FILE) if (folder / PLAN_FILE).exists() else set()
        for name in (earlier | (set(modules) - present)) - listed:
            with contextlib.suppress(OSError):
                (folder / name).unlink()


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)


def _text(plan: Json) -> str:
    """JSON with each innermost list and each binding on one line."""
    text = json.dumps(plan, indent=2)
    flat = r'\[[\d\s,]+\]|\{\s+"buffer"[^}]+\}'
    return re.sub(flat, lambda part: json.dumps(json.loads(part[0])), text) + "\n"


def _modules_of(path: Path) -> set[str]:
    """The modules of an earlier export, by the names that we give them."""
    try:
        plan = json.loads(path.read_bytes())
        if plan["format"] == FORMAT and plan["version"] == VERSION:
            names = (pipeline["module"] for pipeline in plan["pipelines"])
            return {name for name in names if re.fullmatch(r"[\w.]+\.[0-9a-f]{8}\.spv", name)}
        found = f"has version {plan['version']}" if plan["format"] == FORMAT else None
    except (ValueError, LookupError, TypeError):
        found = None
    problem = f"{found}, and this vknorm knows only {VERSION}" if found else "is not a vknorm plan"
    raise ValueError(f"{path} {problem}; move it, or export to another folder")
