"""Turning statistics into a scale and a shift: the operation, its problem and its plan."""

from __future__ import annotations

import math
from dataclasses import dataclass

from vknorm._core.view import View, dense
from vknorm._ops.declaration import (
    DeviceLike,
    Result,
    Weights,
    operation,
)
from vknorm._ops.operands import given_eps
from vknorm._planning.builder import Builder, Pass, present
from vknorm._planning.integers import Span, ceil_div, wrapped
from vknorm._planning.strided import combine


@operation("scale", "shift")
def coefficients(
    mean: Weights,
    var: Weights,
    weight: Weights | None = None,
    bias: Weights | None = None,
    eps: float = 1e-5,
    *,
    device: DeviceLike = None,
) -> tuple[Result, Result]:
    """Return ``scale = weight / sqrt(var + eps)`` and ``shift = bias - mean * scale``.

    Parameters
    ----------
    mean, var : array_like or Array
        Shape (G,) or (N, G). Each group's value serves its C / G channels. Any argument may be a
        scalar.
    weight, bias : array_like or Array, optional
        Shape (C,) or (N, C), where G divides C. Without either, C is G.

    Returns
    -------
    scale, shift : ndarray or Array
        float32 of shape (C,) or (N, C) and of `mean`'s kind, for `scale_shift`.

    Raises
    ------
    ValueError
        If `mean` is float64, and so large beside the deviation that a float32 shift could not
        cancel it. `batch_norm` takes such a mean.

    Examples
    --------
    >>> import vknorm
    >>> scale, shift = vknorm.coefficients([10], [4], weight=[1, 2])
    >>> scale.round(3), shift.round(3)
    (array([0.5, 1. ], dtype=float32), array([ -5., -10.], dtype=float32))
    """
    scalars = not (mean.shape or var.shape)
    mean = mean if mean.shape else mean.broadcast(var.shape or (1,))
    var = var if var.shape else var.broadcast(mean.shape)
    if len(mean.shape) not in (1, 2):
        raise ValueError(f"mean must have shape (G,) or (N, G); got {mean.shape}")
    if var.shape != mean.shape:
        raise ValueError(f"var must have mean's shape {mean.shape}; got {var.shape}")
    groups, shape = mean.shape[-1], None
    for name, view in present(weight=weight, bias=bias).items():
        if not view.shape:
            continue
        given, shape = view.shape, shape or (*mean.shape[:-1], *view.shape[-1:])
        rows = {*given[:-1], *shape[:-1]} - {1}
        fits = len(given) in (1, 2) and len(rows) < 2 and given[-1] == shape[-1]
        if not fits or (given[-1] % groups if groups else given[-1]):
            raise ValueError(
                f"{name} must have shape (C,) or (N, C), with the N and C of the other arguments "
                f"and C a multiple of the {groups} groups of mean's shape {mean.shape}; got {given}"
            )
        shape = given if shape[:-1] in ((), (1,)) and len(given) == 2 else shape
    result = dense("float32", shape or (() if scalars else mean.shape))
    tiny, eps = given_eps(eps)
    return Coefficients(mean, var, weight, bias, result, result, tiny), {"eps": eps}


@dataclass(frozen=True)
class Coefficients:
    mean: View
    var: View
    weight: View | None
    bias: View | None
    scale: View
    shift: View
    tiny_eps: bool

    def plan(self, builder: Builder) -> None:
        samples, channels = math.prod(self.scale.shape[:-1]), math.prod(self.scale.shape[-1:])
        given = present(mean=self.mean, var=self.var, weight=self.weight, bias=self.bias)
        tables = {name: _table(builder, view, samples, channels) for name, view in given.items()}

        def spans(first: int, end: int) -> dict[str, Span]:
            result = dict.fromkeys(("scale", "shift"), (first, end))
            left, right = wrapped((first, end), channels)
            for name, view in tables.items():
                step, pitch = channels // view.shape[1], view.strides[0]
                top, bottom = first // channels * pitch, (end - 1) // channels * pitch
                result[name] = top + left // step, bottom + ceil_div(right, step)
            return result

        push = {"channels": channels, "group_channels": channels // self.mean.shape[-1]}
        push |= {f"{name}_pitch": view.strides[0] for name, view in tables.items()}
        operands = {**tables, "scale": self.scale, "shift": self.shift}
        shader, workgroup = builder.variant("coefficients"), builder.target.workgroup()
        flags = {"TINY_EPS": self.tiny_eps}
        builder.launch(Pass(shader, flags, push, operands, spans, workgroup), samples * channels)


def _table(builder: Builder, view: View, samples: int, channels: int) -> View:
    """Give it a row of neighbouring values for each sample."""
    view = view.broadcast((samples, view.shape[-1] if view.shape else channels))
    if view.strides[0] >= 0 and view.is_dense([1]):
        return view
    table = builder.scratch(view.dtype, view.shape)
    combine(builder, table, view)
    return table
