"""Recipes: what to run in place of a module's `forward`.

A recipe is nested tuples of plain values, which `torch.compile` can take as a constant. A tuple
that starts with a string is an expression, and any other value stands for itself.
"""

from typing import Any

import torch
from torch import Tensor, nn

Expression = Any

INPUT = ("input",)


def attribute(path: str) -> Expression:
    """A tensor of the module, which is read anew at each call."""
    return "attribute", path


def call(operator: str, *arguments: Expression, **options: Expression) -> Expression:
    """A call of an operator, such as "aten.mul.Tensor" or "vknorm.rms_norm.default"."""

    def frozen(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    named = tuple((key, frozen(value)) for key, value in options.items())
    return "call", operator, tuple(map(frozen, arguments)), named


def then(first: Expression, second: Expression) -> Expression:
    """`second`, with the value of `first` for its input."""
    return first if second == INPUT else ("then", first, second)


def cast(value: Expression, dtype: torch.dtype) -> Expression:
    return "cast", value, dtype


def parts(expression: Expression) -> list[Any]:
    """All the names and numbers in it."""
    if not isinstance(expression, tuple):
        return [expression]
    return [part for inner in expression for part in parts(inner)]


def look_up(root: Any, path: str) -> Any:
    for name in path.split("."):
        root = getattr(root, name)
    return root


def evaluate(expression: Expression, module: nn.Module, x: Tensor) -> Any:
    if not (isinstance(expression, tuple) and expression and isinstance(expression[0], str)):
        return expression
    kind = expression[0]
    if kind == "input":
        return x
    if kind == "attribute":
        return look_up(module, expression[1])
    if kind == "then":
        return evaluate(expression[2], module, evaluate(expression[1], module, x))
    if kind == "cast":
        return evaluate(expression[1], module, x).to(expression[2])
    _, name, arguments, options = expression
    values = [evaluate(argument, module, x) for argument in arguments]
    named = {key: evaluate(value, module, x) for key, value in options}
    if name.startswith("vknorm."):
        return module._vk_call(look_up(torch.ops, name), *values, **named)  # type: ignore[operator]
    return look_up(torch.ops, name)(*values, **named)
