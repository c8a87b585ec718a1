"""Following a `forward` operator by operator, to learn the formula of its result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from vknorm.torch import _terms as terms
from vknorm.torch._library import default_eps
from vknorm.torch._recipes import INPUT, Expression, attribute, call, cast
from vknorm.torch._terms import Axes, Refusal, Term, require

RESHAPES = "reshapes its input"

_NORMS = ("layer_norm", "rms_norm", "group_norm", "instance_norm", "batch_norm")
_SPREADS = ("var", "std", "var_mean", "std_mean", "linalg_vector_norm")
_REDUCTIONS = ("mean", "sum", *_SPREADS)
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}
_HALVES = (torch.float16, torch.bfloat16)
_COPIES = ("clone", "_to_copy")
_CLAMPS = ("clamp", "clamp_min", "clamp_max", "minimum", "maximum")
_CONSTANTS = ("ones", "zeros", "full", "scalar_tensor")
# Elementwise, though not every release of PyTorch tags them so.
_ACTIVATIONS = {"hardswish", "hardsigmoid", "hardtanh", "leaky_relu", "gelu", "silu", "mish"}
_ACTIVATIONS |= {"elu", "celu", "softplus", "_prelu_kernel"}
_READS = {"item", "tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "untyped_storage"}
_READS |= {"storage", "__bool__", "__float__", "__int__", "__index__", "__repr__", "__format__"}


@dataclass(frozen=True)
class _Given:
    """A value that does not depend on x."""

    expression: Expression


class Trace(TorchDispatchMode):
    """Gives each tensor a Term, a _Given, or the Refusal that says why it has neither.

    It needs inference mode, where PyTorch's own norms arrive whole.
    """

    def __init__(self, x: Tensor, tensors: dict[str, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call,unused-ignore]
        self.shape, self.dtype = tuple(x.shape), x.dtype
        self.axes = tuple(axis if n > 1 else None for axis, n in enumerate(self.shape))
        self.values: dict[Tensor, Term | _Given | Refusal] = {x: Term("x", self.axes)}
        self.values |= {tensor: _Given(attribute(path)) for path, tensor in tensors.items()}
        self.kept = {_memory(tensor) for tensor in self.values}
        self.seen: set[str] = set()
        self.stopped: Refusal | None = None  # remembered, since `forward` may catch it

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it, for seconds

    @property
    def looks_like_a_norm(self) -> bool:
        roots = self.seen & {"sqrt", "rsqrt", "pow"} and self.seen & {"mean", "sum"}
        return bool(roots or self.seen & {*_NORMS, *_SPREADS, "local_response_norm"})

    def follow(self, forward: Callable[[], Any]) -> tuple[Expression, tuple[int, ...]]:
        """Return the recipe for what `forward` returns, and the strides of that."""
        try:
            with _Watch(self), self:
                y = forward()
        finally:
            if self.stopped:
                raise self.stopped
        require(isinstance(y, Tensor), "does not return one tensor")
        require(y.shape == self.shape, RESHAPES)
        term = self.value(y)
        require(isinstance(term, Term))
        term = terms.close(term, y.dtype)
        require(term.axes == self.axes, "mixes the axes of its input")
        return terms.recipe(term, self.shape, self.dtype), y.stride()

    def stop(self, reason: str) -> None:
        self.stopped = self.stopped or Refusal(reason)
        raise self.stopped

    def value(self, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            require(not any(isinstance(leaf, Tensor) for leaf in tree_leaves(argument)))
            return argument
        found = self.values.get(argument, Refusal("uses a tensor that is not its own"))
        if isinstance(found, Refusal):
            raise found
        return found

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func._opname, kwargs or {}
        if func.namespace != "aten":
            self.stop(f"calls {func.name()}, which is not PyTorch's own")
        if name == "detach_":  # the last step of torch.tensor(...)
            return args[0]
        if name not in (*_NORMS, *_REDUCTIONS):
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if writes := func._schema.is_mutable:
            if (
                not name.endswith("_")
                or _memory(args[0]) in self.kept
                or args[0] not in self.values
            ):
                self.stop("changes its input or its state in place")
            name = name[:-1]
            func = getattr(getattr(torch.ops.aten, name, None), func._overloadname, None)
            if func is None or func.is_view:
                self.stop(f"calls {name}_, which is no part of a norm")
        known = (*_NORMS, *_REDUCTIONS, *_COPIES, *_CONSTANTS, *_ACTIVATIONS, "_unsafe_view")
        simple = name in known or func.is_view or torch.Tag.pointwise in func.tags
        if not simple or torch.Tag.nondeterministic_seeded in func.tags:
            self.stop(f"calls {name}, which is no part of a norm")

        self.seen.add(name)
        result = func(*args, **kwargs)
        self.record(result, lambda: self.apply(name, func, args, kwargs, result))
        if not writes:
            return result
        if (result.dtype, result.shape) != (args[0].dtype, args[0].shape):
            self.stop("stores a result in a tensor of another kind")
        for other in self.values:
            if _memory(other) == _memory(args[0]):
                self.values[other] = Refusal("changes a tensor through a view of it")
        self.values[args[0]] = self.values[result]
        return args[0]

    def record(self, result: Any, rule: Callable[[], Any]) -> None:
        outputs = tree_leaves(result)
        try:
            found = tree_leaves(rule())
            require(len(found) == len(outputs))
            for value, y in zip(found, outputs, strict=True):
                if isinstance(value, Term) and not value.tail:
                    wide = y.dtype == torch.float64
                    reason = "computes in float64" if wide else "rounds its input"
                    require(
                        y.dtype in (self.dtype, torch.float32) or (wide and value.is_norm), reason
                    )
        except Refusal as refusal:
            found = [refusal] * len(outputs)
        self.values.update(zip(outputs, found, strict=True))

    def apply(self, name: str, func: Any, args: Any, kwargs: Any, y: Any) -> Any:
        if name == "lift_fresh":  # torch.tensor(...)
            require(y.dim() == 0, "uses a tensor that is not its own")
            return _Given(call("aten.scalar_tensor.default", y.item(), dtype=y.dtype, device="cpu"))
        values = [self.value(argument) for argument in args]
        if any(isinstance(self.value(option), Term | _Given) for option in kwargs.values()):
            raise Refusal(f"calls {name}, which is no part of a norm")
        if not any(isinstance(value, Term) for value in values):
            require(name not in _NORMS, "normalizes something other than its input")
            require(isinstance(y, Tensor), "splits a stored tensor")
            return _Given(call(str(func), *map(_expression, values), **kwargs))

        named = {a.name: a.default_value for a in func._schema.arguments}
        named |= dict(zip(named, values, strict=False)) | kwargs
        x, term = args[0], values[0]
        if name in _NORMS:
            return self.native(name, x, named)
        if name in _REDUCTIONS:
            return self.reduce(name, x, term, named)
        if func.is_view or name == "_unsafe_view":
            return replace(term, axes=_viewed(term.axes, x, y))
        if name in _COPIES:
            if not term.is_norm or y.dtype == x.dtype:
                return term
            # A norm is rounded where the module rounds it, so that 16-bit models keep their bits.
            if not term.tail and x.dtype == torch.float32 and y.dtype in _HALVES:
                return terms.close(term, y.dtype)
            term = terms.close(term, x.dtype)
            return replace(term, tail=cast(term.tail, y.dtype))
        if name in _CLAMPS:
            least = named.get("min")
            require(terms.is_number(least) and named.get("max") is None, "has a clamp inside")
            return terms.at_least(term, least, self.shape)  # type: ignore[arg-type]
        return self.elementwise(name, func, args, values, kwargs, y)

    def native(self, name: str, x: Tensor, named: dict[str, Any]) -> Term:
        """One of `torch.nn.functional`'s norms."""
        term = named.pop("input")
        require(isinstance(term, Term) and term.is_input, "changes its input before the norm")
        require(not any(isinstance(value, Term) for value in named.values()))
        order = self.order(term.axes, x)
        named |= {"mean": named.get("running_mean"), "var": named.get("running_var")}
        if named.get("training") or (named.get("use_input_stats") and named["mean"]):
            raise Refusal("takes the statistics of its batch")
        if name == "instance_norm" and not named["use_input_stats"]:
            name = "batch_norm"
        if named.get("eps", 0) is None:
            named["eps"] = default_eps(x.dtype)
        keys = ("num_groups", "normalized_shape", "size", "alpha", "beta", "k", "mean", "var")
        options = {key: named.get(key) for key in (*keys, "weight", "bias", "eps")}
        given = tuple((key, _expression(v)) for key, v in options.items() if v is not None)
        return Term("norm", term.axes, operator=name, order=order, options=given)

    def order(self, axes: Axes, tensor: Tensor) -> tuple[int, ...]:
        """The permutation of x that a tensor is."""
        spare = [axis for axis, n in enumerate(self.shape) if n == 1]
        order = tuple(spare.pop(0) if axis is None and spare else axis for axis in axes)
        found = tuple(axis for axis in order if axis is not None)
        fits = tuple(self.shape[axis] for axis in found) == tensor.shape
        require(fits and len(found) == len(self.shape), RESHAPES)
        return found

    def reduce(self, name: str, x: Tensor, term: Term, named: dict[str, Any]) -> Any:
        require(x.dim() and not term.is_norm)
        asked = [dim for dim in tree_leaves(named.get("dim")) if dim is not None]
        dims = {dim % x.dim() for dim in asked or range(x.dim())}
        over = frozenset(axis for dim in dims if (axis := term.axes[dim]) is not None)
        count = math.prod(x.shape[dim] for dim in dims)
        left = [dim for dim in range(x.dim()) if named.get("keepdim") or dim not in dims]
        term = replace(term, axes=tuple(None if dim in dims else term.axes[dim] for dim in left))
        if name in ("mean", "sum"):
            return terms.scale(terms.mean(term, over), count if name == "sum" else 1)
        if name == "linalg_vector_norm":
            require(named["ord"] == 2)
            return terms.power(terms.scale(terms.mean(terms.power(term, 2), over), count), 0.5)
        require(named.get("correction", named.get("unbiased")) == 0, "takes the unbiased variance")
        spread = terms.variance(term, over)
        spread = terms.power(spread, 0.5) if name.startswith("std") else spread
        return (spread, terms.mean(term, over)) if name.endswith("_mean") else spread

    def elementwise(
        self, name: str, func: Any, args: Any, values: list[Any], kwargs: Any, y: Tensor
    ) -> Term:
        axes, values = self.align(args, values, y)
        found = [(a, v) for a, v in zip(args, values, strict=True) if isinstance(v, Term)]
        first, alone = found[0][1], len(found) == 1
        affine = name in ("mul", "add", "sub") or (name == "div" and values[0] is first)
        stays_open = alone and affine and not kwargs and y.dtype == found[0][0].dtype
        if first.is_norm and (first.tail or not stays_open):
            closed = [terms.close(term, tensor.dtype) for tensor, term in found]
            require(len({replace(term, tail=INPUT) for term in closed}) == 1)
            tails = iter(term.tail for term in closed)
            operands = [next(tails) if isinstance(v, Term) else v for v in values]
            return replace(closed[0], tail=call(str(func), *operands, **kwargs))

        require(not any(term.is_norm for _, term in found[1:]))
        require(not kwargs and len(args) <= 2, f"calls {name}, which is no part of a norm")
        if name in _POWERS or (name == "pow" and terms.is_number(values[1])):
            return replace(terms.power(first, _POWERS.get(name) or values[1]), axes=axes)
        require(name in ("mul", "div", "add", "sub"), f"calls {name}, which is no part of a norm")
        # A stored tensor may be narrower than the arithmetic that it takes part in.
        wide = torch.promote_types(y.dtype, torch.float32)
        ones = (1,) * len(self.shape)
        a, b = (
            cast(v if t.dim() else call("aten.reshape.default", v, ones), wide)
            if isinstance(v, tuple)
            else v
            for t, v in zip(args, values, strict=True)
        )
        if name == "div":
            b = terms.power(b, -1) if isinstance(b, Term) else terms.inverse(b)
        elif name == "sub":
            b = terms.scale(b, -1) if isinstance(b, Term) else terms.product(b, -1)
        a, b = (a, b) if isinstance(a, Term) else (b, a)
        if name in ("add", "sub"):
            term = terms.add(a, b) if isinstance(b, Term) else terms.shift(a, b)
        else:
            term = terms.multiply(a, b, self.shape) if isinstance(b, Term) else terms.scale(a, b)
        if term.base == "x" and isinstance(b, tuple):
            given = next(t for t, v in zip(args, values, strict=True) if isinstance(v, tuple))
            term = replace(term, varies=term.varies | set(_along(given, axes)))
        return replace(term, axes=axes)

    def align(self, args: Any, values: list[Any], y: Tensor) -> tuple[Axes, list[Any]]:
        """Broadcast: return the result's axes, and the operands with given ones in x's rank."""
        axes: list[int | None] = [None] * y.dim()
        for term in (value for value in values if isinstance(value, Term)):
            for dim, axis in enumerate(term.axes, y.dim() - len(term.axes)):
                require(axis is None or axes[dim] in (None, axis), "mixes the axes of its input")
                axes[dim] = axes[dim] if axis is None else axis
        for tensor in (a for a, v in zip(args, values, strict=True) if isinstance(v, _Given)):
            for dim, n in enumerate(tensor.shape, y.dim() - tensor.dim()):
                if n > 1 and axes[dim] is None:  # as in weight / root; a wrong guess mixes axes
                    require(y.dim() == len(self.shape) and self.shape[dim] == n)
                    axes[dim] = dim
        used = [axis for axis in axes if axis is not None]
        require(len(used) == len(set(used)), "mixes the axes of its input")

        def operand(tensor: Any, value: Any) -> Any:
            if not isinstance(value, _Given):
                return replace(value, axes=tuple(axes)) if isinstance(value, Term) else value
            along = _along(tensor, tuple(axes))
            require(along == sorted(along), "mixes the axes of its input")
            shape = tuple(n if axis in along else 1 for axis, n in enumerate(self.shape))
            if tensor.dim() == 0:  # which, as it is, has less say in a result's dtype
                return value.expression
            return call("aten.reshape.default", value.expression, shape)

        return tuple(axes), list(map(operand, args, values))


class _Watch(TorchFunctionMode):
    """Sees what is no operator: reading values into Python, and local response norm."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        trace, kwargs = self.trace, kwargs or {}
        if getattr(func, "__name__", "") in _READS:
            trace.stop("reads the values of a tensor in Python")
        if func is not torch.nn.functional.local_response_norm:
            return func(*args, **kwargs)
        trace.seen.add(name := func.__name__)
        with _disable_current_modes():
            y = func(*args, **kwargs)
        named = dict(zip(("input", "size", "alpha", "beta", "k"), args, strict=False)) | kwargs
        x = named["input"]
        trace.record(y, lambda: trace.native(name, x, named | {"input": trace.value(x)}))
        return y


def _memory(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _expression(value: Any) -> Expression:
    if isinstance(value, _Given):
        return value.expression
    return tuple(value) if isinstance(value, list) else value


def _along(given: Tensor, axes: Axes) -> list[int]:
    """The axes of x along which a given tensor varies."""
    pairs = zip(given.shape, axes[len(axes) - given.dim() :], strict=True)
    return [axis for n, axis in pairs if n > 1 and axis is not None]


def _viewed(axes: Axes, before: Tensor, after: Any) -> Axes:
    """The axes of a view that only moves, adds or drops axes, which their strides identify."""
    require(isinstance(after, Tensor) and after.dtype == before.dtype, RESHAPES)
    steps = zip(before.shape, before.stride(), axes, strict=True)
    known = {(n, stride): axis for n, stride, axis in steps if axis is not None}
    found = tuple(known.get(step) for step in zip(after.shape, after.stride(), strict=True))
    kept, wanted = ([axis for axis in some if axis is not None] for some in (found, axes))
    added = (
        n > 1 and s for n, s, a in zip(after.shape, after.stride(), found, strict=True) if a is None
    )
    same = sorted(kept) == sorted(wanted) and after.storage_offset() == before.storage_offset()
    require(same and not any(added), RESHAPES)
    return found
