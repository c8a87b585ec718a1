"""The algebra of norms: what each value in a `forward` is, as a formula of the input x.

Every rule is an identity that holds whatever the tensors contain. What has no rule is refused.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from vknorm.torch._recipes import INPUT, Expression, call, cast, parts, then

# For each axis of a tensor, the axis of x that it follows, or None if nothing varies along it.
Axes = tuple[int | None, ...]

_OTHER = "computes something other than a norm"
_ROOTS = ("aten.sqrt.", "aten.rsqrt.", "aten.pow.")
_KEYWORDS = {
    "layer_norm": {"weight": "weight", "bias": "bias"},
    "batch_norm": {"weight": "weight", "bias": "bias"},
    "scale_shift": {"weight": "scale", "bias": "shift"},
    "rms_norm": {"weight": "weight"},
}
_FUSED = {
    call(f"aten.{name}.default", INPUT): name
    for name in ("relu", "silu", "gelu", "sigmoid", "tanh", "hardswish")
}
_FUSED[call("aten.gelu.default", INPUT, approximate="tanh")] = "gelu_tanh"


class Refusal(Exception):
    """Why a module is not a norm, in words that follow its name."""


def require(condition: object, reason: str = _OTHER) -> None:
    if not condition:
        raise Refusal(reason)


@dataclass(frozen=True)
class Term:
    """``base * weight + bias``, where the last two are numbers or have x's rank.

    With d for x less its mean over the axes `centred`, or less `given_mean`, the bases are:

    ========== ==========================================================
    x, square  d and d²
    mean       the mean of x over the axes `over`; `mean²` is its square
    moment     the mean of d² over those axes
    root       sqrt(moment + eps); `1/root` is its reciprocal
    length     max(sqrt(the sum of x²), eps); likewise `1/length`
    norm       `operator`, called with `options` on x in the axis `order`
    ========== ==========================================================

    A norm with a `tail` is closed: it is rounded to `dtype`, and the tail is applied to it.
    """

    base: str
    axes: Axes
    weight: Expression = 1
    bias: Expression = 0
    centred: frozenset[int] = frozenset()
    over: frozenset[int] = frozenset()
    varies: frozenset[int] = frozenset()  # the axes of the tensors that scale and shift d
    eps: float = 0
    given_mean: Expression = None
    operator: str = ""
    order: tuple[int, ...] = ()
    options: tuple[tuple[str, Expression], ...] = ()
    dtype: torch.dtype | None = None
    tail: Expression = None

    @property
    def bare(self) -> bool:
        return _is(self.weight, 1) and _is(self.bias, 0) and self.given_mean is None

    @property
    def is_input(self) -> bool:
        return self.base == "x" and self.bare and not self.centred

    @property
    def is_norm(self) -> bool:
        """A frozen batch norm, unlike a plain scale and shift, divides by a stored deviation."""
        if self.base != "x" or self.centred or (self.given_mean is None and self.bias == 0):
            return self.base == "norm"
        return any(str(part).startswith(_ROOTS) for part in parts(self.weight))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _is(value: Expression, number: float) -> bool:
    return is_number(value) and math.isclose(value, number, rel_tol=1e-12)


def product(a: Expression, b: Expression) -> Expression:
    if is_number(a):
        a, b = b, a
    return a * b if is_number(a) else a if b == 1 else call("aten.mul.Tensor", a, b)


def _sum(a: Expression, b: Expression) -> Expression:
    if is_number(a):
        a, b = b, a
    return a + b if is_number(a) else a if b == 0 else call("aten.add.Tensor", a, b)


def inverse(value: Expression) -> Expression:
    require(value != 0)
    return 1 / value if is_number(value) else call("aten.reciprocal.default", value)


def scale(term: Term, factor: Expression) -> Term:
    bias = 0 if term.bias == 0 else product(term.bias, factor)
    return replace(term, weight=product(term.weight, factor), bias=bias)


def shift(term: Term, amount: Expression) -> Term:
    if term.is_input and not is_number(amount):
        # Folded into the bias, a large mean would cost the result its digits.
        return replace(term, given_mean=product(amount, -1))
    return replace(term, bias=_sum(term.bias, amount))


def add(a: Term, b: Term) -> Term:
    for whole, mean in (a, b), (b, a):
        if mean.base in ("mean", "mean²") and _is(mean.weight, -1) and mean.bias == 0:
            if mean.base == "mean" and whole.is_input:
                return replace(whole, centred=mean.over)
            if (whole.base, mean.base, whole.over) == ("moment", "mean²", mean.over):
                require(whole.bare and not whole.centred)
                return replace(whole, centred=mean.over)
    raise Refusal(_OTHER)


def multiply(a: Term, b: Term, shape: tuple[int, ...]) -> Term:
    if a == b:
        return power(a, 2)
    x, factor = (a, b) if a.base == "x" else (b, a)
    require(x.base == "x" and factor.base in ("1/root", "1/length"))
    require(factor.bias == 0, "adds eps outside the root")
    require(x.bias == 0 and x.given_mean is None)
    require(
        x.centred == factor.centred and x.centred in (frozenset(), factor.over),
        "does not take its mean and its variance about the same centre",
    )
    order = tuple(sorted(range(len(shape)), key=factor.over.__contains__))
    over = order[-len(factor.over) :]
    options: dict[str, Any] = {"eps": float(factor.eps)}
    if factor.base == "1/length":
        require(len(over) == 1, "takes a length over several axes")
        operator, order = "normalize", tuple(range(len(shape)))
        options["axis"] = over[0]
    else:
        operator = "layer_norm" if x.centred else "rms_norm"
        options["normalized_shape"] = tuple(shape[axis] for axis in over)
    weight = product(x.weight, factor.weight)
    return Term("norm", x.axes, weight, operator=operator, order=order, options=(*options.items(),))


def power(term: Term, exponent: float) -> Term:
    if exponent == 2 and term.base in ("x", "mean") and term.bare:
        return replace(term, base="square" if term.base == "x" else "mean²")
    if exponent == -1 and term.base in ("root", "length"):
        require(term.bias == 0, "adds eps outside the root")
        return replace(term, base=f"1/{term.base}", weight=inverse(term.weight))
    require(abs(exponent) == 0.5 and term.base == "moment")
    require(is_number(term.weight) and is_number(term.bias), "has a tensor under the root")
    require(term.weight > 0 and term.bias >= 0)
    eps = term.bias / term.weight
    root = replace(term, base="root", weight=math.sqrt(term.weight), bias=0, eps=eps)
    return root if exponent > 0 else power(root, -1)


def mean(term: Term, over: frozenset[int]) -> Term:
    require(over, "has only one value to normalize")
    require(is_number(term.weight) and is_number(term.bias) and term.given_mean is None)
    require(term.base in ("square", "moment") or (term.base in ("x", "mean") and not term.centred))
    base = "mean" if term.base in ("x", "mean") else "moment"
    return replace(term, base=base, over=term.over | over)


def variance(term: Term, over: frozenset[int]) -> Term:
    require(term.base == "x" and term.bare and term.centred in (frozenset(), over))
    return mean(power(replace(term, centred=over), 2), over)


def at_least(term: Term, least: float, shape: tuple[int, ...]) -> Term:
    """The one clamp that belongs to a norm: that of `torch.nn.functional.normalize`."""
    count = math.prod(shape[axis] for axis in term.over)
    is_length = term.base == "root" and _is(term.weight, math.sqrt(count)) and not term.centred
    require(is_length and term.eps == term.bias == 0 and least >= 0, "has a clamp inside")
    return replace(term, base="length", weight=1, eps=least)


def close(term: Term, dtype: torch.dtype) -> Term:
    require(term.is_norm)
    return term if term.tail else replace(term, dtype=dtype, tail=INPUT)


def recipe(term: Term, shape: tuple[int, ...], dtype: torch.dtype) -> Expression:
    """Return what computes a closed term from an x of that shape and dtype."""
    assert term.dtype is not None
    order = term.order or tuple(range(len(shape)))
    operator, options, rest = term.operator, dict(term.options), {}
    if term.base == "x":
        require(len(term.varies) == 1, "has statistics that are not those of one axis")
        (channels,) = term.varies
        others = [axis for axis in order if axis != channels]
        require(others, "has an input with only one axis")
        operator, order = "scale_shift", (others[0], channels, *others[1:])
        if term.given_mean:
            operator = "batch_norm"
            options = {
                "mean": _operand(term.given_mean, order),
                "var": _operand(1, order),
                "eps": 0.0,
            }

    # What the operator cannot take is applied to its result.
    keywords = (
        {}
        if {"weight", "bias", "mean"} & dict(term.options).keys()
        else _KEYWORDS.get(operator, {})
    )
    for name, value, neutral in ("weight", term.weight, 1), ("bias", term.bias, 0):
        if _is(value, neutral):
            continue
        if name in keywords:
            options[keywords[name]] = _operand(value, order)
        else:
            rest[name] = value

    tail = term.tail
    if not rest and (activation := _activation(tail)):
        options["activation"], tail = activation, INPUT
    wide = torch.promote_types(dtype, torch.float32 if rest else term.dtype)
    y = call(f"vknorm.{operator}.default", _permuted(cast(INPUT, wide), order), **options)
    y = _permuted(y, tuple(order.index(axis) for axis in range(len(order))))
    y = _sum(product(y, rest.get("weight", 1)), rest.get("bias", 0))
    return then(cast(y, term.dtype), tail)


def _operand(value: Expression, order: tuple[int, ...]) -> Expression:
    if is_number(value):
        return call("aten.scalar_tensor.default", value, dtype=torch.float32, device="cpu")
    return _permuted(value, order)


def _permuted(value: Expression, order: tuple[int, ...]) -> Expression:
    if order == tuple(sorted(order)):
        return value
    return call("aten.permute.default", value, order)


def _activation(tail: Expression) -> str | None:
    """Spell a tail that vknorm's operators can fuse."""
    for name, operator, count in ("leaky_relu", "leaky_relu", 1), ("clip", "hardtanh", 2):
        if tail[:2] == ("call", f"aten.{operator}.default") and tail[2][0] == INPUT:
            numbers = tail[2][1:]
            return f"{name}({', '.join(map(str, numbers))})" if len(numbers) == count else None
    return _FUSED.get(tail)
