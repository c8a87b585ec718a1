"""The calls of vknorm's operations that a model's norms make, for checking and timing them."""

import inspect
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import vknorm
from vknorm._core.host import stored_dtype
from vknorm.onnx._models import opened
from vknorm.onnx._nodes import Node, Value


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


class Call(NamedTuple):
    """`arguments` has an Operand for each array, and nothing that is None."""

    operation: str
    arguments: tuple[tuple[str, Any], ...]


class _Noting(list[Call]):
    """Stands for `vknorm`, and notes each call that it passes on."""

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        function = getattr(vknorm, operation)

        def call(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(function).bind(*args, **kwargs).arguments.items()
            noted = (
                (name, Operand(a.shape, a.dtype.name) if isinstance(a, vknorm.Array) else a)
                for name, a in given
                if a is not None
            )
            self.append(Call(operation, tuple(noted)))
            return function(*args, **kwargs)

        return call


def calls_of(
    path: Path, sizes: Mapping[str, int], device: vknorm.Device
) -> tuple[dict[Call, list[str]], dict[str, str]]:
    """Return each distinct call with the norms that make it, and why the other norms make none."""
    model = opened(path)
    from vknorm.onnx._listing import norms
    from vknorm.onnx._sizes import free_dimensions, set_sizes, why_unknown
    from vknorm.onnx._values import dims, lengths

    set_sizes(model, sizes)
    calls: dict[Call, list[str]] = {}
    skipped: dict[str, str] = {}
    traced: dict[object, list[Call] | str] = {}
    for name, (node, runnable) in norms(model).items():
        if isinstance(runnable, str):
            skipped[name] = runnable
            continue
        inputs = tuple(value and (lengths(dims(value)), value.dtype) for value in node.inputs)
        if any(item and None in item for item in inputs):
            if missing := free_dimensions(model):
                flags = " ".join(shlex.join(["--dim", f"{dim}=SIZE"]) for dim in missing)
                raise ValueError(f"{path} needs sizes for its free dimensions: add {flags}")
            skipped[name] = why_unknown(node)
            continue
        key = runnable.kind, inputs
        if key not in traced:
            traced[key] = _traced(runnable, inputs, device)
        if isinstance(made := traced[key], str):
            skipped[name] = made
            continue
        for call in made:
            calls.setdefault(call, []).append(name)
    return calls, skipped


def _traced(node: Node, inputs: tuple[Any, ...], device: vknorm.Device) -> list[Call] | str:
    """Run the node on zeros, so that the calls are the very ones that a model would make."""

    def zeros(shape: tuple[int, ...], kind: Any) -> Value:
        return Value(vknorm.zeros(shape, stored_dtype("x", kind.numpy()), device), kind.numpy())

    if 0 in inputs[0][0]:
        return "its input is empty"
    noting = _Noting()
    try:
        node.run([item and zeros(*item) for item in inputs], noting)
    except (MemoryError, ValueError, TypeError) as error:
        return str(error).removeprefix(f"{node.label}: ")
    return noting
