"""A gated product: the operation, its problem and its plan."""

from dataclasses import dataclass

from vknorm._core.view import View
from vknorm._ops.declaration import Activation, DeviceLike, Input, Output, Result, operation
from vknorm._ops.operands import epilogue
from vknorm._planning.builder import Builder, Pass
from vknorm._planning.strided import Staging


@operation()
def swiglu(
    x: Input,
    gate: Input,
    *,
    activation: Activation = "silu",
    out: Output = None,
    device: DeviceLike = None,
) -> Result:
    """Compute ``x * activation(gate)``."""
    if gate.shape != x.shape:
        raise ValueError(f"gate must have x's shape {x.shape}; got {gate.shape}")
    name, scalars = epilogue(activation)
    return Gated(x, gate, out, name), scalars


@dataclass(frozen=True)
class Gated:
    x: View
    gate: View
    y: View
    activation: str

    def plan(self, builder: Builder) -> None:
        staging = Staging(builder, self.x.order)
        operands = {"x": staging.readable(self.x), "gate": staging.readable(self.gate)}
        operands["y"] = staging.writable(self.y, list(operands.values()))

        def spans(first, end):
            return dict.fromkeys(operands, (first, end))

        shader, constants = builder.shaders["swiglu"], {"ACTIVATION": self.activation}
        work = Pass(shader, constants, {}, operands, spans, builder.target.workgroup())
        builder.launch(work, self.x.size)
        staging.finish()
