"""A module with a `forward` of its own, which was found to compute a norm.

That `forward` may branch on shapes, dtypes and attributes, so it is followed anew for each kind of
call. Nothing that is learned is stored with the module.
"""

import ctypes
import inspect
import warnings
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from vknorm.torch._modules import Converted, derive
from vknorm.torch._recipes import Expression, evaluate, look_up
from vknorm.torch._strides import is_traced, traced_strides, with_strides
from vknorm.torch._trials import Call, Outcome, attempt, fields, state

_FORMAT = 1  # of a pickle
_MOST_OUTCOMES = 256  # of one module
# Earlier compilers take no module for a constant. Its id costs a graph for each module.
_BY_ID = torch.__version__ < "2.13"
_HINTS = "optimization_hint", "size_hint", "hint_int"  # one function, by its names in turn

_classes: dict[type[nn.Module], type[Converted]] = {}
_outcomes: weakref.WeakKeyDictionary[nn.Module, dict[Hashable, Outcome]]
_outcomes = weakref.WeakKeyDictionary()


class Recognized(Converted):
    def forward(self, input: Any) -> Any:
        if isinstance(input, fx.Proxy | Tensor):
            return self._vk_forward(input)  # type: ignore[arg-type]
        return super().forward(input)

    def _vk_nested(self, x: Tensor) -> Tensor:
        return self._vk_in_pytorch(x, "got a nested tensor")

    def _vk_dense(self, x: Tensor) -> Tensor:
        if x.numel() == 0 or x.is_meta:  # nothing to compute
            return self._vk_in_pytorch(x, None)
        if not (x.is_cpu and x.is_floating_point()):
            return self._vk_in_pytorch(x, f"got {x.dtype} on {x.device}")
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        context = x.dtype, x.requires_grad, torch.is_grad_enabled(), autocast
        if is_traced(x):
            # Tracing the module's own code also gives the compiler its guards for every branch.
            strides = traced_strides(super().forward, x)
            recipe, obstacle = self._vk_traced_recipe(x, context)
        else:
            call = Call(x.shape, x.stride(), *context)
            recipe, strides, obstacle, _, raised = _outcome(self, call)
            if raised:  # the module's own error says best what is wrong with x
                return self._vk_in_pytorch(x, obstacle)
        if recipe is None:
            self._vk_refuse_training(str(obstacle))
            return self._vk_in_pytorch(x, obstacle)
        return with_strides(evaluate(recipe, self, x), strides)

    def _vk_traced_recipe(
        self, x: Tensor, context: tuple[Any, ...]
    ) -> tuple[Expression, str | None]:
        from torch.fx.experimental import symbolic_shapes as symbols  # a slow import

        hint = next(getattr(symbols, name) for name in _HINTS if hasattr(symbols, name))
        sizes, strides = (
            tuple([int(n) if isinstance(n, Tensor) else hint(n) for n in numbers])  # jit.trace's
            for numbers in (x.shape, x.stride())
        )
        recipe, obstacle, axes, paths = _constants(
            id(self) if _BY_ID else self, sizes, strides, context, torch.compiler.is_compiling()
        )
        # The recipe holds these as plain numbers, so the compiler must not let them vary.
        for number in [x.shape[axis] for axis in axes] + [look_up(self, path) for path in paths]:
            if not isinstance(number, Tensor):
                symbols.guard_scalar(number)
        return recipe, obstacle

    def _vk_in_pytorch(self, x: Tensor, obstacle: str | None) -> Tensor:
        y: Tensor = super().forward(x)
        if obstacle and not torch.compiler.is_compiling():
            _warn(self, obstacle)
        return y


def _warn(module: Any, obstacle: str) -> None:
    message = f"{module._get_name()} runs in PyTorch, since in this call it {obstacle}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def _outcome(module: nn.Module, call: Call) -> Outcome:
    known, key = _outcomes.setdefault(module, {}), (call, state(module))
    if (found := known.get(key)) is None:
        if len(known) >= _MOST_OUTCOMES:
            known.clear()
        found = known[key] = attempt(module, call)
    return found


def _constants(
    module: Any,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    context: tuple[Any, ...],
    compiling: bool,
) -> tuple[Any, ...]:
    """The recipe or the obstacle, and the axes and attributes whose values it depends on."""
    if _BY_ID:  # its `forward` is running, so it is alive
        module = ctypes.cast(module, ctypes.py_object).value
    recipe, _, obstacle, *_ = _outcome(module, Call(shape, strides, *context))
    if obstacle and compiling:  # a graph cannot warn
        _warn(module, obstacle)

    def matters(axis: int) -> bool:
        longer = tuple(n * 2 if a == axis else n for a, n in enumerate(shape))
        steps = tuple(s * 2 if s > strides[axis] else s for s in strides)
        return bool(_outcome(module, Call(longer, steps, *context)).recipe != recipe)

    axes = tuple(axis for axis, n in enumerate(shape) if n > 1 and matters(axis))
    return recipe, obstacle, axes, tuple(_numbers(module))


def _numbers(owner: Any, depth: int = 3) -> Iterator[str]:
    """The paths of the numbers in a module, its parts and its configuration."""
    parts = dict(owner.named_children()) if isinstance(owner, nn.Module) else {}
    for name, value in (fields(owner) or vars(owner) | parts).items():
        if type(value) in (int, float):
            yield name
        elif depth and (name in parts or (not isinstance(value, Tensor) and fields(value))):
            yield from (f"{name}.{path}" for path in _numbers(value, depth - 1))


# What `torch.compiler.assume_constant_result` does, without importing the compiler.
vars(_constants)["_dynamo_marked_constant"] = True


def recognized_class(cls: type[nn.Module]) -> type[Converted]:
    if cls not in _classes:
        derived: Any = derive(Recognized, cls, _new_recognized, _FORMAT, cls)

        def forward(self: Recognized, input: Any) -> Any:
            return Recognized.forward(self, input)

        # Callers and torch.export know the input by the name that the module's own `forward` has.
        _, name, *_ = *inspect.signature(cls.forward).parameters, "input"
        forward.__code__ = forward.__code__.replace(co_varnames=("self", name))
        derived.forward, _classes[cls] = forward, derived
    return _classes[cls]


def _new_recognized(version: int, cls: type[nn.Module], *_: Any) -> Converted:
    """Saved models name this function, so it cannot move."""
    if version > _FORMAT:
        raise ValueError(
            f"this model was saved by a newer vknorm, in format {version}; this one reads {_FORMAT}"
        )
    return object.__new__(recognized_class(cls))
