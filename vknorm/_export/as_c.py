"""A bundle as C: the tables that choose.h describes."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import resources
from typing import Any

from vknorm._core.symbols import OPERATORS, formula_of
from vknorm._export.bundle import Bundle, Step, Variant
from vknorm._export.formulas import Program, Value, evaluator
from vknorm._export.requirements import requirements

HEADER_FILE = "plan.h"
MARK = "vknorm-plan 2, as C"  # starts a header, so that a new export knows it for ours
_SHORT_ITEMS_PER_LINE = 12


def runtime(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def header(bundle: Bundle) -> bytes:
    # The arrays' names start with a hash of the tables, so that a program can include several
    # headers. Until that is known, "@" stands for it: `_string` escapes any other "@".
    source = Source("@")
    export = source.export(bundle)
    tables = source.text
    prefix = f"vknorm_{hashlib.sha256(tables.encode()).hexdigest()[:16]}_"
    comment = "\n".join(f" * {note}" for note in _notes(bundle))
    return f"""\
/* {MARK}. Define VKNORM_NAME first to give the export another name than vknorm_exported.
 *
{comment}
 */
{runtime("choose.h")}
{runtime("record.h")}
#ifndef {prefix.upper()}TABLES
#define {prefix.upper()}TABLES
{tables.replace("@", prefix)}#endif

#ifndef VKNORM_NAME
#define VKNORM_NAME vknorm_exported
#endif
static const vknorm_export VKNORM_NAME VKNORM_MAYBE_UNUSED = {export.replace("@", prefix)};
#undef VKNORM_NAME
""".encode()


def _notes(bundle: Bundle) -> Iterator[str]:
    for key, value in {**bundle.about, **requirements(bundle)}.items():
        yield f"{key}: {_quoted(value)}"
    for number, (name, sizes) in enumerate(bundle.symbols.items()):
        yield f"size {number}: {name}, {_range_text(sizes)}"
    names = {name: name for name in bundle.symbols}
    spelled = evaluator(bundle.tracer, names, lambda op, a, b: f"({a} {op} {b})")
    for number, (name, role, view, *_) in enumerate(bundle.tensors):
        shape = ", ".join(str(spelled(formula_of(n))) for n in (view.shape if view else ()))
        form = f", {view.dtype} of shape ({shape})" if view else ""
        yield f"buffer {number}: {_quoted(name)}, {role}{form}"


def _quoted(value: object) -> str:
    """One line of ASCII that can neither end a comment nor begin one."""
    return json.dumps(value).replace("/", "\\u002f")


def _range_text(sizes: range) -> str:
    steps = f" in steps of {sizes.step}" if sizes.step > 1 else ""
    return f"from {sizes[0]} to {sizes[-1]}{steps}"


def _string(text: str) -> str:
    """Spell a C string literal. All but harmless characters become octal escapes."""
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
        listed = list(map(str, items))
        short = bool(listed) and len(listed[-1]) < 12
        return self._named(kind, listed, str, _SHORT_ITEMS_PER_LINE if short else 1)

    def words(self, data: bytes) -> str:
        return self._named("uint32_t", memoryview(data).cast("I"), hex, _SHORT_ITEMS_PER_LINE)

    def _named(self, kind: str, items: Sequence[Any], spell: Callable[..., str], each: int) -> str:
        """It spells one row at a time, since weights may have millions of items."""
        if not items:
            return "0, 0"
        rows = (",".join(map(spell, items[at : at + each])) for at in range(0, len(items), each))
        name = f"{self._prefix}{len(self._arrays)}"
        return f"{len(items)}, " + self._arrays.setdefault((kind, ",\n".join(rows)), name)

    def export(self, bundle: Bundle) -> str:
        """Return its initializer."""
        return _Export(self, bundle).initializer()


class _Export:
    def __init__(self, source: Source, bundle: Bundle) -> None:
        self._source = source
        self._bundle = bundle
        self._array = source.array
        self._program = Program(bundle.tracer, bundle.symbols)
        self._pipelines: dict[str, int] = {}
        self._modules: dict[bytes, str] = {}

    def _number(self, number: Any) -> int:
        """Spell a vknorm_number, in which a negative one refers to a value."""
        number = self._program(number)
        if not isinstance(number, Value) and number < 0:
            number = self._program.apply("+", number, 0)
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
        return _braces(pipeline, grid, self._numbers(step.push), ranges, int(step.new_submission))
