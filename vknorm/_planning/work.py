"""A grouping with its operands: all that the rows and the columns need to plan a reduction."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from vknorm._core.symbols import is_symbolic
from vknorm._core.view import View
from vknorm._planning.broadcast import Broadcast
from vknorm._planning.builder import Pass, is_aligned
from vknorm._planning.gapped import grain_of
from vknorm._planning.grouping import Grouping
from vknorm._planning.integers import Span, wrapped
from vknorm._planning.reduction import NORM, Reduction
from vknorm._planning.target import Target
from vknorm._planning.winners import ProblemClass

_SETTLED_BYTES = 64 << 20  # Beyond this, a larger tensor has the same best schedule.


@dataclass(frozen=True)
class Work:
    """A grouping with its dense operands. Per-channel values have shape (samples, channels)."""

    grouping: Grouping
    tensors: Mapping[str, View]  # x, and any of y, residual, sum and gate
    values: Mapping[str, View] = field(default_factory=dict)
    reduction: Reduction = NORM
    # If there is no y, these get each group's numbers. "stats" would get its merged partial.
    results: Mapping[str, View] = field(default_factory=dict)
    norm: str | None = None  # this and the activation are names from shaders/codes.glsl
    activation: str | None = None
    gate_activation: tuple[str, float, float] | None = None
    tiny_eps: bool = False
    mask: Broadcast | None = None  # an operand of the input that is read by its own strides
    # This gets each pass of a split with its count of units, and adds what is a reduction's own.
    completed: Callable[[Pass, int], Pass] = lambda made, _: made

    @property
    def is_symbolic(self) -> bool:
        x = self.tensors["x"]
        return is_symbolic(*x.shape, *x.strides, *vars(self.grouping).values())

    @property
    def itemsize(self) -> int:
        return self.tensors["x"].itemsize

    @property
    def nbytes(self) -> int:
        return self.tensors["x"].size * self.itemsize

    @property
    def largest_pack(self) -> int:
        # Stores of single elements are slow when those of neighbouring invocations lie far apart.
        is_scattered = "y" in self.tensors and grain_of(self.tensors["y"]) == 1
        largest = 16 // self.itemsize
        return min(largest, 4) if is_scattered else largest

    @property
    def in_place(self) -> bool:
        """Whether an output lies in an input's buffer."""
        written = {view.slot for name, view in self.tensors.items() if name in ("y", "sum")}
        read = {view.slot for name, view in self.tensors.items() if name in ("x", "residual")}
        return bool(written & read)

    @property
    def measured(self) -> dict[str, View]:
        """The operands that the statistics depend on."""
        operands = {**self.tensors, **self.values}
        return {name: operands[name] for name in ("x", "residual", "pre_bias") if name in operands}

    def values_align(self, count: int) -> bool:
        """Whether the per-channel values can be loaded `count` at a time."""
        return all(is_aligned(v) and v.strides[0] % count == 0 for v in self.values.values())

    def problem_class(self, family: str, *sizes: float) -> ProblemClass:
        """`sizes` are those that matter to the family, beside the tensor's own."""
        kind = "measuring" if self.results else self.reduction.name
        sizes = (math.sqrt(min(self.nbytes, _SETTLED_BYTES)), *sizes)
        coordinates = tuple(round(2 * math.log2(size)) / 2 for size in sizes)
        return ProblemClass(family, f"{kind}{8 * self.itemsize}", coordinates)

    def may_exchange(self, target: Target) -> bool:
        return target.may_wait and not (target.serial or self.results)

    def constants(self, operands: Mapping[str, View]) -> dict[str, float | str]:
        """The specialization constants of a pass with those operands, by rows or by columns."""
        constants: dict[str, float | str] = {}
        if self.norm:
            # Until they are applied, L2's statistics are RMS's, and so they share pipelines.
            constants["NORM"] = "RMS" if self.norm == "L2" and "y" not in operands else self.norm
        if self.reduction.measures_for_y:
            constants["Y_TYPE"] = self.tensors["y"].dtype.upper()
        if self.activation and "y" in operands:
            constants["ACTIVATION"] = self.activation
        if self.tiny_eps:
            constants["TINY_EPS"] = True
        if self.gate_activation and "gate" in operands:
            names = "GATE_ACTIVATION", "GATE_A", "GATE_B"
            constants.update(zip(names, self.gate_activation, strict=True))
        if self.grouping.samples > 1 and self.values.keys() & operands.keys():
            constants["PER_SAMPLE"] = True
        return constants

    def masked(self, made: Pass) -> Pass:
        """Give the mask, if there is one, to a pass that reads x."""
        if self.mask is None:
            return made
        return replace(
            made,
            constants={**made.constants, **self.mask.constants(int(made.constants["PACK_SIZE"]))},
            push={**made.push, **self.mask.push},
            operands={**made.operands, **self.mask.operands},
        )

    def sample_push(self, operands: Mapping[str, View], sample_rows: int) -> dict[str, int]:
        """The push constants that lead from a row to its sample's per-channel values."""
        push = {f"{n}_pitch": view.strides[0] for n, view in self.values.items() if n in operands}
        return push | {"sample_rows": sample_rows, "samples": self.grouping.samples}

    def spans(self, elements: Span, entries: Span, channels: Span) -> dict[str, Span]:
        """What is touched by those elements, in those entries of the batch and those channels."""
        spans = dict.fromkeys(self.tensors, elements)
        if self.mask:
            spans |= self.mask.spans(elements)
        sample_rows = self.grouping.sample_rows
        samples = entries[0] // sample_rows, (entries[1] - 1) // sample_rows + 1
        first, end = wrapped(samples, self.grouping.samples)
        for name, view in self.values.items():
            pitch = view.strides[0]
            spans[name] = first * pitch + channels[0], (end - 1) * pitch + channels[1]
        return spans
