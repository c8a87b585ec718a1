"""A bundle as plan.json, and the files that it names.

This describes the format for whoever loads it. plan.json is one object. Sizes and offsets are in
bytes, and may exceed 32 bits. A *word* is the bit pattern of a 32-bit value, written as an unsigned
integer: pass it on unchanged. Modules, constants and push words belong together and change between
releases, so keep a folder whole. New exports have version 2, and (2) marks what version 1 lacks.

`format`      "vknorm-plan".
`version`     1 or 2. Refuse any other. Ignore unknown keys: a needed one brings a new version.
`about`       Strings for people: `generator`, `operation`, `arguments` (no graph's) and `profile`.
`requires`    What the device must support.
`buffers`, `pipelines`            What to create.
`symbols`, `values`, `plans` (2)  The sizes, what follows from them, and what to record.
`dispatches`  In version 1, what to record.

Sizes and plans
---------------
Each of `symbols` has a `name`, and may be from `min` to `max` in steps of `step`. Refuse other
sizes. An export for one size has no symbols or values, and one plan.

Make one list of signed 64-bit integers: the sizes in order, and then the result of each of
`values`, which is [operation, a, b]. An operand is an integer, or an object whose `value` is the
index of an earlier entry: ["*", {"value": 0}, 2304] is the first size times 2304.

"+", "*"    The sum or the product, which wraps round.
"/", "%"    The quotient rounded down, and its remainder, which is not negative; 0 unless b > 0.
"<", "=="   1 or 0.
"<<"        a shifted left by the low 6 bits of b.
"bits"      How many binary digits a has; 0 unless a > 0.

Such an object may also stand for any number of `size`, `shape`, `strides`, `when`, `scratch`,
`grid`, `push`, `offset` or `range`. In `push`, take its low 32 bits. Use the first plan that fits:

`when`        It fits if none of these is 0.
`scratch`     The sizes of its own buffers, whose indices follow those of `buffers`.
`dispatches`  What to record, in order.

Requirements
------------
vknorm's own operations need no extension or optional feature, also with 16-bit data. With a range,
the figures cover every size.

`vulkan_version`       This [major, minor] or later, for the instance too.
`subgroup_operations`  These VkSubgroupFeatureFlags in compute shaders; 0 for none.
`workgroup_size`       The least maxComputeWorkGroupInvocations and maxComputeWorkGroupSize[0].
`workgroup_count`      The least maxComputeWorkGroupCount[0].
`shared_memory_size`   The least maxComputeSharedMemorySize. The modules may use less.
`push_size`            The least maxPushConstantsSize.
`binding_count`        The least maxPerStageDescriptorStorageBuffers.
`binding_range`        The least maxStorageBufferRange.
`offset_alignment`     minStorageBufferOffsetAlignment must divide this.
`workgroup_size_yz`, `workgroup_count_yz` (2)  The least size and count along y and z.
`features` (2)         These members of Vulkan's feature structures, enabled.
`extensions` (2)       These device extensions, enabled. Those of `vulkan_version` are left out.

Buffers
-------
Each is a storage buffer, or an aligned part of one. No two may overlap. Outputs, scratch and
padding need no initial value. A plan may change the padding of what it writes.

`name`      The argument's name, or the result's: out, sum_out, mean, var, scale or shift.
`role`      Fill an "input", which stays unchanged, read an "output", and do both with an "inout".
            Fill a "constant" (2) from its file, and also a "state" (2), which the plan changes.
            In version 1, "scratch" is the plan's own.
`size`      What to allocate: a multiple of 16, because shaders load 16 bytes at a time.
`dtype`     "float32", "float16", "bfloat16", or "bool" of one byte. In a graph also "int8",
            "uint8", "int16", "uint16", "int32", "uint32" or "int64". Only inputs, outputs and
            inouts have this key and the next two.
`shape`     The length of each axis.
`strides`   The step along each axis, in elements. The first element is at offset 0.
`file` (2)  Of a constant or a state: a file in the folder, with all `size` bytes.

Pipelines
---------
`module`         A SPIR-V file in the folder.
`entry` (2)      Its entry point; in version 1, "main".
`constants`      Word i is the specialization constant with id i. They may set the workgroup size.
`binding_count`  The number of storage buffers. In version 1 they are in set 0, from binding 0.
`bindings` (2)   The [set, binding] of each, in ascending order. Sets go up to 3, and may be empty.
`push_size`      The size of the one range of push constants, at offset 0; 0 if there is none.

Dispatches
----------
`pipeline`        An index into `pipelines`.
`new_submission`  True to submit what came before, which keeps each submission short for the GPU's
                  watchdog. Results do not depend on it.
`barrier`         True if a memory barrier comes first: compute to compute, from shader writes to
                  shader reads and writes. It is needed across submissions too.
`grid`            The three counts for vkCmdDispatch.
`push`            Words for vkCmdPushConstants.
`bindings`        For each of the pipeline's bindings, even an unused one: `buffer`, an index into
                  `buffers`, with `offset` and `range`.

The engine makes its inputs visible to compute shaders before the first dispatch, and the results
visible to their reader after the last. Dispatches can be recorded once and submitted many times.
"""

import hashlib
import re
from typing import Any

from vknorm._core.formats import Format
from vknorm._export.bundle import Bundle, Step, Tensor, Variant
from vknorm._export.formulas import Program, Value
from vknorm._export.requirements import requirements

FORMAT = Format("vknorm-plan", version=2, noun="vknorm plan")
PLAN_FILE = "plan.json"
# Files are named by their content, so that a new export never changes what an old plan refers to.
_OUR_FILES = re.compile(r"[\w.]+\.[0-9a-f]{8}\.(spv|bin)")

Json = dict[str, Any]


def json_files(bundle: Bundle) -> dict[str, bytes]:
    """Return each file's content by its name. The plan comes last, since it names the others."""
    writer = _Writer(bundle)
    # These two fill the writer's lists of operations and pipelines, so they come first.
    buffers = [writer.buffer(tensor) for tensor in bundle.tensors]
    variants = [writer.variant(variant) for variant in bundle.variants]
    plan = {
        "about": bundle.about,
        "requires": requirements(bundle),
        "symbols": [
            {"name": name, "min": sizes[0], "max": sizes[-1], "step": sizes.step}
            for name, sizes in bundle.symbols.items()
        ],
        "values": [[name, _plain(a), _plain(b)] for name, a, b in writer.program.operations],
        "buffers": buffers,
        "pipelines": writer.pipelines,
        "plans": variants,
    }
    return writer.files | {PLAN_FILE: FORMAT.encode(plan)}


def files_of(plan: Json) -> set[str]:
    """Name the files that an export wrote beside a plan of either version."""
    names = [pipeline["module"] for pipeline in plan["pipelines"]]
    names += [buffer["file"] for buffer in plan.get("buffers", ()) if "file" in buffer]
    # An edited plan may refer to files of the user's.
    return {name for name in names if _OUR_FILES.fullmatch(name)}


def _plain(number: Any) -> Any:
    return {"value": number.number} if isinstance(number, Value) else number


class _Writer:
    def __init__(self, bundle: Bundle) -> None:
        self.program = Program(bundle.tracer, bundle.symbols)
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
        view = tensor.view
        if view is None:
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
            "entry": shader.entry,
            "bindings": [[binding.set, binding.binding] for binding in shader.interface.bindings],
        }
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
