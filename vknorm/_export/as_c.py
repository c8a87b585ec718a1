"""A bundle as C: the tables that choose.h describes."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any

from vknorm._core.symbols import OPERATORS
from vknorm._export.as_json import requirements
from vknorm._export.bundle import Bundle, Step, Variant
from vknorm._export.formulas import Program, Value

HEADER_FILE, MARK = "plan.h", "vknorm-plan 2, as C"


def runtime(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def header(bundle: Bundle) -> bytes:
    source = Source("")
    source.export(bundle)
    # With names of its own, a program can have several.
    source = Source(f"vknorm_{hashlib.sha256(source.text.encode()).hexdigest()[:8]}_")
    export = source.export(bundle)
    needs = requirements(bundle, 2)
    notes = [f"{key}: {json.dumps(value)}" for key, value in {**bundle.about, **needs}.items()]
    notes += [f"size {i}: {n}, {_range_text(r)}" for i, (n, r) in enumerate(bundle.symbols.items())]
    for i, (name, role, view, *_) in enumerate(bundle.tensors):
        notes.append(
            f"buffer {i}: {json.dumps(name)}, {role}" + (f", {view.dtype}" if view else "")
        )
    comment = "\n".join(f" * {note}".replace("*/", "* /").replace("/*", "/ *") for note in notes)
    return f"""\
/* {MARK}. Define VKNORM_NAME first to give the export another name than vknorm_exported.
 *
{comment}
 */
{runtime("choose.h")}
{runtime("record.h")}
{source.text}
#ifndef VKNORM_NAME
#define VKNORM_NAME vknorm_exported
#endif
static const vknorm_export VKNORM_NAME VKNORM_MAYBE_UNUSED = {export};
#undef VKNORM_NAME
""".encode()


def _range_text(sizes: range) -> str:
    steps = f" in steps of {sizes.step}" * (sizes.step > 1)
    return f"from {sizes[0]} to {sizes[-1]}{steps}"


def _string(text: str) -> str:
    plain = (
        chr(b) if (chr(b).isalnum() and b < 128) or b in b" _,." else f"\\{b:03o}"
        for b in text.encode()
    )
    return f'"{"".join(plain)}"'


def _braces(*fields: object) -> str:
    return f"{{{', '.join(map(str, fields))}}}"


class Source:
    """Arrays, each written once however many exports have it."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._arrays: dict[tuple[str, str], str] = {}

    @property
    def text(self) -> str:
        return "".join(
            f"static const {kind} {name}[] = {{{items}}};\n"
            for (kind, items), name in self._arrays.items()
        )

    def array(self, kind: str, items: Iterable[object]) -> str:
        """Return the two fields that stand for it: its length, and its name."""
        if not (listed := list(map(str, items))):
            return "0, 0"
        each = 12 if len(listed[-1]) < 12 else 1
        rows = (",".join(listed[at : at + each]) for at in range(0, len(listed), each))
        name = f"{self._prefix}{len(self._arrays)}"
        name = self._arrays.setdefault((kind, ",\n".join(rows)), name)
        return f"{len(listed)}, {name}"

    def words(self, data: bytes) -> str:
        return self.array("uint32_t", map("0x{:x}".format, memoryview(data).cast("I")))

    def export(self, bundle: Bundle) -> str:
        """Return its initializer."""
        return _Export(self, bundle).initializer()


class _Export:
    def __init__(self, source: Source, bundle: Bundle) -> None:
        self._source, self._bundle, self._array = source, bundle, source.array
        self._program = Program(bundle.tracer, bundle.symbols)
        self._pipelines: dict[str, int] = {}
        self._modules: dict[bytes, str] = {}

    def _number(self, number: Any) -> int:
        number = self._program(number)
        return -1 - number.number if isinstance(number, Value) else int(number)

    def _numbers(self, numbers: Sequence[Any]) -> str:
        return self._array("vknorm_number", map(self._number, numbers))

    def initializer(self) -> str:
        bundle, array = self._bundle, self._array
        symbols = (
            _braces(
                _string(f"{name} must be {_range_text(sizes)}"), sizes[0], sizes[-1], sizes.step
            )
            for name, sizes in bundle.symbols.items()
        )
        buffers = [
            _braces(
                _string(t.name), _string(t.role), self._number(t.size), self._source.words(t.data)
            )
            for t in bundle.tensors
        ]
        plans = list(map(self._plan, bundle.variants))
        operations = (
            _braces([*OPERATORS].index(op), *(self._operand(n) for n in pair))
            for op, *pair in self._program.operations
        )
        return _braces(
            array("vknorm_symbol", symbols),
            array("vknorm_operation", operations),
            array("vknorm_buffer", buffers),
            array("vknorm_pipeline", self._pipelines),
            array("vknorm_plan", plans),
        )

    def _operand(self, operand: int | Value) -> str:
        return f"1, {operand.number}" if isinstance(operand, Value) else f"0, {operand}"

    def _plan(self, variant: Variant) -> str:
        dispatches = self._array("vknorm_dispatch", list(map(self._dispatch, variant.steps)))
        scratch = self._numbers(variant.scratch)
        return _braces(self._numbers(variant.conditions), scratch, dispatches)

    def _dispatch(self, step: Step) -> str:
        shader, array = step.shader, self._array
        if shader.code not in self._modules:
            self._modules[shader.code] = self._source.words(shader.code)
        places = array(
            "vknorm_place", (_braces(b.set, b.binding) for b in shader.interface.bindings)
        )
        fields = self._modules[shader.code], _string(shader.entry), self._numbers(step.constants)
        pipeline = self._pipelines.setdefault(
            _braces(*fields, places, len(step.push)), len(self._pipelines)
        )
        ranges = array("vknorm_range", (_braces(*map(self._number, part)) for part in step.ranges))
        grid = _braces(*map(self._number, step.grid))
        return _braces(pipeline, grid, self._numbers(step.push), ranges)
