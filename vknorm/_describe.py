"""Each operation's arguments, checked and reduced to a canonical problem."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vknorm import _arguments as check
from vknorm._operands import Operands
from vknorm._planning import problems
from vknorm._view import Shape, View

# A software driver ends loops silently after 65,535 iterations.
_MOST_WINDOW_TERMS = 16384


@dataclass(frozen=True, eq=False)
class Operation:
    """`describe(operands, *options)` gives the problem. The first of `arrays` leads."""

    name: str
    arrays: tuple[str, ...]
    options: tuple[str, ...]
    describe: Callable[..., problems.Problem]


OPERATIONS: dict[str, Operation] = {}


def _operation(arrays: str) -> Callable[[Callable[..., problems.Problem]], Operation]:
    def register(describe: Callable[..., problems.Problem]) -> Operation:
        code, name = describe.__code__, describe.__name__
        options = code.co_varnames[1 : code.co_argcount]
        OPERATIONS[name] = Operation(name, tuple(arrays.split()), options, describe)
        return OPERATIONS[name]

    return register


_FUSED = "x weight bias residual pre_bias sum_out out"


def _normalize(
    operands: Operands,
    values: Callable[[str], View | None],
    roles: str,
    norm: str,
    eps: Any,
    activation: Any,
    shape: Shape | None = None,
) -> problems.Normalize:
    """`shape` is x's with the channel axis split into groups and channels."""
    eps, activation = check.number("eps", eps), check.activation(activation)
    views = {name: values(name) for name in ("weight", "bias", "pre_bias")}
    views |= {"residual": operands.residual(), "sum": operands.output("sum_out")}
    views |= {"x": operands.x, "y": operands.out()}
    split: dict[str, Any] = {
        name: v and (v.reshape(shape) if shape else v) for name, v in views.items()
    }
    return problems.Normalize(roles=roles, norm=norm, eps=eps, activation=activation, **split)


def _grouped(
    operands: Operands, axis: int, groups: int, eps: Any, activation: Any
) -> problems.Normalize:
    shape = operands.x.shape
    split = (*shape[:axis], groups, shape[axis] // max(groups, 1), *shape[axis + 1 :])
    roles = "k" + "s" * (axis - 1) + "gc" + "s" * (len(shape) - axis - 1)
    return _normalize(
        operands,
        lambda name: operands.per_channel(name, axis),
        roles,
        "STANDARD",
        eps,
        activation,
        split,
    )


@_operation(_FUSED)
def group_norm(
    operands: Operands, num_groups: Any, eps: Any, channel_axis: Any, activation: Any
) -> problems.Problem:
    axis, shape = operands.channel_axis(channel_axis, batched=True), operands.x.shape
    groups = check.integer("num_groups", num_groups, least=1)
    if shape[axis] % groups:
        hint = operands.layout_hint(axis, {a: shape[a] % groups == 0 for a in (1, -1)})
        raise ValueError(
            f"num_groups must divide the {shape[axis]} channels on axis {axis} of x's shape "
            f"{shape}; got {groups}{hint}"
        )
    return _grouped(operands, axis, groups, eps, activation)


@_operation(_FUSED)
def instance_norm(
    operands: Operands, eps: Any, channel_axis: Any, activation: Any
) -> problems.Problem:
    axis = operands.channel_axis(channel_axis, batched=True)
    return _grouped(operands, axis, operands.x.shape[axis], eps, activation)


def _trailing(
    operands: Operands, normalized_shape: Any, norm: str, eps: Any, activation: Any
) -> problems.Normalize:
    normalized, shape = check.integers("normalized_shape", normalized_shape), operands.x.shape
    if not normalized or shape[-len(normalized) :] != normalized:
        raise ValueError(
            f"normalized_shape must be the last axes of x's shape {shape}; got {normalized}"
        )
    roles = ("c" * len(normalized)).rjust(len(shape), "k")
    return _normalize(
        operands, lambda name: operands.per_element(name, normalized), roles, norm, eps, activation
    )


@_operation(_FUSED)
def layer_norm(
    operands: Operands, normalized_shape: Any, eps: Any, activation: Any
) -> problems.Problem:
    return _trailing(operands, normalized_shape, "STANDARD", eps, activation)


@_operation("x weight residual pre_bias sum_out out")
def rms_norm(
    operands: Operands, normalized_shape: Any, eps: Any, activation: Any
) -> problems.Problem:
    eps = np.finfo(np.float32).eps if eps is None else eps
    return _trailing(operands, normalized_shape, "RMS", eps, activation)


def _reducing(axes: Shape, rank: int) -> str:
    return "".join("s" if axis in axes else "k" for axis in range(rank))


@_operation("x out")
def normalize(operands: Operands, p: Any, axis: Any, eps: Any, activation: Any) -> problems.Problem:
    if isinstance(p, bool) or p not in (1, 2):
        raise ValueError(f"p must be 1 or 2; got {p!r}")
    shape = operands.x.shape
    if not (axes := check.axes("axis", axis, shape)):
        raise ValueError(f"axis must name at least one axis; got {axis!r}")
    roles = _reducing(axes, len(shape))
    return _normalize(operands, lambda _: None, roles, "L1" if p == 1 else "L2", eps, activation)


@_operation("x")
def moments(operands: Operands, axes: Any, keepdims: Any) -> problems.Problem:
    x, keep = operands.x, check.flag("keepdims", keepdims)
    rank = len(x.shape)
    reduced = tuple(range(rank)) if axes is None else check.axes("axes", axes, x.shape)
    kept = [axis for axis in range(rank) if keep or axis not in reduced]
    shape = tuple(1 if axis in reduced else x.shape[axis] for axis in kept)
    if x.size == 0 and all(shape):
        raise ValueError(
            f"axes must not include an empty axis of x's shape {x.shape}; got {axes!r}"
        )
    order = tuple(kept.index(axis) for axis in x.order if axis in kept)
    mean, var = (operands.new_result("float32", shape, order) for _ in range(2))
    return problems.Moments(x, mean, var, _reducing(reduced, rank))


def _affine(
    operands: Operands, channel_axis: Any, activation: Any, eps: float = 0.0, **names: str
) -> problems.ScaleShift:
    axis, x = operands.channel_axis(channel_axis), operands.x
    values = {field: operands.per_channel(name, axis) for field, name in names.items()}
    roles = ["c" if a == axis else "s" for a in range(len(x.shape))]
    if axis and any(view and view.strides[0] for view in values.values()):
        roles[0] = "k"
    checked = check.activation(activation)
    return problems.ScaleShift(x, operands.out(), "".join(roles), checked, eps=eps, **values)


def _require(operands: Operands, *names: str) -> None:
    for name in names:
        if name not in operands.views:
            raise TypeError(f"{name} must be an array; got None")


@_operation("x mean var weight bias out")
def batch_norm(
    operands: Operands, eps: Any, channel_axis: Any, activation: Any
) -> problems.Problem:
    _require(operands, "mean", "var")
    names = {name: name for name in ("mean", "var", "weight", "bias")}
    return _affine(operands, channel_axis, activation, check.number("eps", eps), **names)


@_operation("x scale shift out")
def scale_shift(operands: Operands, channel_axis: Any, activation: Any) -> problems.Problem:
    _require(operands, "scale")
    return _affine(operands, channel_axis, activation, weight="scale", bias="shift")


@_operation("mean var weight bias")
def coefficients(operands: Operands, eps: Any) -> problems.Problem:
    _require(operands, "var")
    views, eps = operands.views, check.number("eps", eps)
    mean = views["mean"]
    if len(mean.shape) not in (1, 2):
        raise ValueError(f"mean must have shape (G,) or (N, G); got {mean.shape}")
    if views["var"].shape != mean.shape:
        raise ValueError(f"var must have mean's shape {mean.shape}; got {views['var'].shape}")
    groups, shape = mean.shape[-1], None
    for name in (name for name in ("weight", "bias") if name in views):
        given, shape = views[name].shape, shape or (*mean.shape[:-1], *views[name].shape[-1:])
        rows = {*given[:-1], *shape[:-1]} - {1}
        fits = len(given) in (1, 2) and len(rows) < 2 and given[-1] == shape[-1]
        if not fits or (given[-1] % groups if groups else given[-1]):
            raise ValueError(
                f"{name} must have shape (C,) or (N, C), with the N and C of the other arguments "
                f"and C a multiple of the {groups} groups of mean's shape {mean.shape}; got {given}"
            )
        shape = np.broadcast_shapes(shape, given)
    shape = shape or mean.shape
    split = math.prod(shape[:-1]), groups, shape[-1] // max(groups, 1)
    grouped: dict[str, Any] = dict.fromkeys(("weight", "bias"))
    for name, view in views.items():
        if name in ("mean", "var"):
            table = view.broadcast(split[:2])
            grouped[name] = table._replace(shape=split, strides=(*table.strides, 0))
        else:
            grouped[name] = view.broadcast(shape).reshape(split)
    for name in ("scale", "shift"):
        grouped[name] = operands.new_result("float32", shape).reshape(split)
    return problems.Coefficients(eps=eps, **grouped)


@_operation("x out")
def local_response_norm(
    operands: Operands,
    size: Any,
    alpha: Any,
    beta: Any,
    k: Any,
    channel_axis: Any,
    window: Any,
    within_channel: Any,
    activation: Any,
) -> problems.Problem:
    x, axis = operands.x, operands.channel_axis(channel_axis)
    size, beta = check.integer("size", size, least=1), check.number("beta", beta, signed=True)
    alpha, k = check.number("alpha", alpha), check.number("k", k)
    if not isinstance(window, str) or window.lower() not in ("torch", "onnx"):
        raise ValueError(f"window must be 'torch' or 'onnx'; got {window!r}")
    axes: Shape = (axis,)
    if check.flag("within_channel", within_channel):
        if len(x.shape) != 4 or axis not in (1, 3):
            raise ValueError(
                "within_channel needs NCHW or NHWC data: 4 axes, with channel_axis 1 or -1; "
                f"got shape {x.shape} with channel_axis={channel_axis}"
            )
        axes = (2, 3) if axis == 1 else (1, 2)
    if math.prod(min(size, x.shape[a]) for a in axes) > _MOST_WINDOW_TERMS:
        raise ValueError(
            f"size must give a window of at most {_MOST_WINDOW_TERMS} elements; got {size}"
        )
    before = size // 2 if window.lower() == "torch" else (size - 1) // 2
    if beta == 0:  # the divisor is 1, also where its base is 0
        alpha, k = 0.0, 1.0
    alpha /= size ** len(axes)
    checked = check.activation(activation)
    return problems.LocalResponse(
        x, operands.out(), axes, before, size - 1 - before, alpha, beta, k, checked
    )


def _copy(operands: Operands, dtype: str, order: Shape | None) -> problems.Problem:
    x = operands.x
    return problems.Copy(x, operands.output("out") or operands.new_result(dtype, x.shape, order))


# Not public: it serves `asarray`, `Array.reshape`, `Array.numpy` and graphs.
COPY = Operation("copy", ("x", "out"), ("dtype", "order"), _copy)
