"""An operand that is read where it lies, whatever its strides: shaders/common/broadcast.glsl."""

from dataclasses import dataclass

from vknorm._core.view import Shape, View, coalesce
from vknorm._planning.builder import Builder
from vknorm._planning.integers import Span, division
from vknorm._planning.strided import Staging

_LEVELS = 3


@dataclass(frozen=True)
class Broadcast:
    """`runs` are (length, stride) from the innermost, in the order of the dense result."""

    name: str
    view: View | None = None
    runs: tuple[tuple[int, int], ...] = ((1, 1),)

    @classmethod
    def of(cls, builder: Builder, name: str, view: View | None, order: Shape) -> "Broadcast":
        """It is gathered if it has too many axes, or must be bound whole and is too large."""
        if view is None:
            return cls(name)
        runs = [(n, stride) for n, (stride,) in coalesce([view.transpose(order)])[::-1]]
        low, high = view.extent
        fits = (high - low) * view.itemsize <= builder.target.span_bytes // 2
        if not view.is_dense(order) and (len(runs) > _LEVELS + 1 or not fits):
            return cls.of(builder, name, Staging(builder, order).gather(view.dtype, view), order)
        return cls(name, view, tuple(runs) or ((1, 1),))

    @property
    def operands(self) -> dict[str, View]:
        return {self.name: self.view} if self.view else {}

    def spans(self, elements: Span) -> dict[str, Span]:
        dense = len(self.runs) == 1 and self.runs[0][1] == 1
        return {self.name: elements if dense else self.view.extent} if self.view else {}

    def constants(self, width: int) -> dict[str, int | str]:
        if self.view is None:
            return {}
        (length, step), *outer = self.runs
        within = not outer or length % width == 0
        aligned = not any(n % width for n in (self.view.offset, *(stride for _, stride in outer)))
        access = "ONE_VALUE" if within and step == 0 else "EACH_LANE"
        if within and step == 1 and aligned:
            access = "WHOLE_PACK"
        return {f"{self.name.upper()}_LEVELS": len(outer), f"{self.name.upper()}_ACCESS": access}

    @property
    def push(self) -> dict[str, int]:
        push, period = {f"{self.name}_step": self.runs[0][1]}, 1
        runs = [*self.runs, *[(1, 0)] * _LEVELS]
        for level in range(1, _LEVELS + 1):
            (length, inner), (_, stride) = runs[level - 1 : level + 1]
            period *= length
            push |= division(f"{self.name}_{level}", period)
            push[f"{self.name}_{level}_gap"] = (stride - length * inner) % (1 << 32)
        return push
