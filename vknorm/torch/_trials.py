"""Trying a module's `forward` on a stand-in for it, to learn whether it is a norm."""

import contextlib
import copy
import inspect
import math
import threading
import warnings
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, fx, nn

from vknorm.torch._modules import ORIGINALS, Converted
from vknorm.torch._recipes import Expression
from vknorm.torch._strides import blank
from vknorm.torch._terms import Refusal, require
from vknorm.torch._tracing import RESHAPES, Trace

# Why a module cannot be swapped, if it cannot; and whether it is or looks like a norm.
Verdict = tuple[str | None, bool]
Result = TypeVar("Result")

_PLAIN = (bool, int, float, str, type(None), torch.dtype)
_CONTAINERS = (dict, list, set, deque, np.ndarray)
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training", "_parameters", "_buffers", "_modules"}
_LARGEST = 2**20  # elements in a norm's weight

# PyTorch's modes are each thread's own, but entering one also sets flags that are global.
_lock = threading.Lock()


class Call(NamedTuple):
    """All that a `forward` can learn of a call without reading a tensor's values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool = False
    grad_enabled: bool = False
    autocast: torch.dtype | None = None


class Outcome(NamedTuple):
    recipe: Expression = None
    strides: tuple[int, ...] = ()
    obstacle: str | None = None
    looks_like_a_norm: bool = False
    raised: bool = False


def state(value: Any, depth: int = 4, *, exact: bool = False) -> Hashable:
    """All that a `forward` can learn of its module in that way. `exact` tells tensors apart."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Tensor):
        return id(value) if exact else (value.shape, value.dtype)
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes()
    if isinstance(value, nn.Module) and depth:
        own = {key: item for key, item in vars(value).items() if key not in _BOOKKEEPING}
        own |= own.pop("_parameters") | own.pop("_buffers") | own.pop("_modules")
        return id(type(value)), _has_hooks(value), state(own, depth, exact=exact)
    if isinstance(value, dict) and depth:
        return tuple((key, state(item, depth - 1, exact=exact)) for key, item in value.items())
    if isinstance(value, list | tuple | set | deque) and depth:
        return tuple(state(item, depth - 1, exact=exact) for item in value)
    if depth and (named := fields(value)) is not None:
        return state(named, depth, exact=exact)
    return id(value)


def fields(value: Any) -> dict[str, Any] | None:
    """Those of a plain object, such as a configuration."""
    if callable(value) or inspect.ismodule(value):
        return None
    slotted = (cls for cls in type(value).__mro__ if "__slots__" in vars(cls))
    slots = [n for cls in slotted for n, it in vars(cls).items() if inspect.ismemberdescriptor(it)]
    if not (slots or hasattr(value, "__dict__")):
        return None
    return {
        **{n: getattr(value, n) for n in slots if hasattr(value, n)},
        **getattr(value, "__dict__", {}),
    }


def attempt(module: nn.Module, call: Call) -> Outcome:
    """Say what the module computes in such a call, whatever the values."""
    return _apart(lambda: _attempt(module, call, evaluating=False))


def examine(module: nn.Module) -> Verdict:
    """Say whether it is a norm in eval mode, for input of some shape that suits its weights."""
    inner = [*module.parameters(), *module.buffers()]
    matrices = any(p.dim() > 1 for child in module.children() for p in child.parameters())
    is_builtin = (type(module).forward.__module__ or "").startswith("torch.nn.")
    is_builtin &= not hasattr(module, "_apply_instance_norm")
    if is_builtin or isinstance(module, fx.GraphModule):
        return "is none of the modules of PyTorch's that vknorm replaces", False
    if any(map(nn.parameter.is_lazy, inner)):
        return "has a lazy part; run the model once, then convert it", False
    if matrices or any(tensor.numel() > _LARGEST for tensor in inner):
        return "has weights that no norm has", False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of inputs that the user never gave
        return _apart(lambda: _examine(module, inner))


def _apart(function: Callable[[], Result]) -> Result:
    """A new thread is outside the caller's modes: a compiler's, a profiler's, a default device."""
    require(threading.current_thread().name != __name__, "calls another norm")
    future: Future[Result] = Future()

    def run() -> None:
        try:
            with _lock:
                future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    # Not an executor, which takes no work once the main thread has ended.
    thread = threading.Thread(target=run, name=__name__)
    thread.start()
    thread.join()
    return future.result()


def _examine(module: nn.Module, tensors: list[Tensor]) -> Verdict:
    dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)
    outcomes: list[Outcome] = []
    for features in _features(module, tensors):
        shapes = [(2, *more, *features) for more in ((3,), (), (3, 2), (3, 2, 3))]
        shapes += [(2, *features, *more) for more in ((3, 2), (3,), (3, 2, 3))]
        for shape in shapes:
            call = Call(shape, torch.empty(shape, device="meta").stride(), dtype)
            outcomes.append(_attempt(module, call, evaluating=True))
        if any(outcome.recipe for outcome in outcomes):
            break

    def weight(outcome: Outcome) -> tuple[bool, ...]:
        """One input that suits the module and gets no norm outweighs all that get one."""
        suits = not outcome.raised and outcome.obstacle != RESHAPES
        return suits, not outcome.recipe, not outcome.raised, outcome.looks_like_a_norm

    looks = any(outcome.looks_like_a_norm for outcome in outcomes)
    wanted = inspect.signature(module.forward).parameters.values()
    if len(wanted) > 1 or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in wanted):
        return "takes a second input", looks
    return max(outcomes, key=weight).obstacle, looks


def _features(module: nn.Module, tensors: list[Tensor]) -> list[tuple[int, ...]]:
    """The sizes that it most likely expects, going by its tensors and its integers."""
    stored = [tuple(n for n in tensor.shape if n > 1) for tensor in tensors]
    noted = [v if isinstance(v, list | tuple) else [v] for v in vars(module).values()]
    sizes = [tuple(v) for v in noted if all(type(n) is int and n > 1 for n in v)]
    likely = dict.fromkeys([*stored, *sizes, (8,)])
    return [features for features in likely if 1 < math.prod(features) <= _LARGEST][:4]


def _attempt(module: nn.Module, call: Call, evaluating: bool) -> Outcome:
    autocast = call.autocast and torch.autocast("cpu", call.autocast)
    with torch.inference_mode(), autocast or contextlib.nullcontext():
        torch.set_grad_enabled(call.grad_enabled)
        tensors: dict[str, Tensor] = {}
        twin = _stand_in(module, "", tensors, evaluating)
        x = blank(call.shape, call.strides, call.dtype).requires_grad_(call.requires_grad)
        trace, before = Trace(x, tensors), state(twin, exact=True)
        # A module that needs more inputs gets x for each, only to see whether to list it.
        _, *others = *inspect.signature(twin.forward).parameters.values(), None
        more = [x for p in others if p and p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        try:
            recipe, strides = trace.follow(lambda: twin.forward(x, *more))
            require(state(twin, exact=True) == before, "changes its attributes when it is called")
            hooked = any(_has_hooks(part) for part in module.modules() if part is not module)
            require(not hooked, "has a hook on one of its parts")
        except Refusal as refusal:
            return Outcome(obstacle=str(refusal), looks_like_a_norm=trace.looks_like_a_norm)
        except Exception as error:  # the module's own, for an input that does not suit it
            obstacle = f"raised {type(error).__name__} on trial input"
            return Outcome(None, (), obstacle, trace.looks_like_a_norm, raised=True)
    return Outcome(recipe, strides, looks_like_a_norm=True)


def _has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def _detached(value: Any, depth: int = 4) -> Any:
    """A copy of containers and plain objects, which a trial may change. Tensors are shared."""
    if not depth or isinstance(value, (Tensor, *_PLAIN)):
        return value
    named = {} if isinstance(value, _CONTAINERS) else fields(value)
    if named is None:
        return value
    try:
        if (made := copy.copy(value)) is value:
            return value
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if (own := _detached(item, depth - 1)) is not item:
                    made[key] = own
        for name, item in named.items():
            object.__setattr__(made, name, _detached(item, depth - 1))
    except Exception:  # its own class refuses, as a file's or a frozen mapping's does
        return value
    return made


def _stand_in(module: nn.Module, path: str, tensors: dict[str, Tensor], evaluating: bool) -> Any:
    """An unconverted copy. `tensors` receives its tensors by their paths."""

    def copied(name: str, value: Any) -> Any:
        if isinstance(value, nn.Module) and name:
            return _stand_in(value, f"{path}{name}.", tensors, evaluating)
        if isinstance(value, Tensor) and name:
            own = torch.zeros(value.shape, dtype=value.dtype)
            # A global cache may keep what the trial makes of them, so they have the real values.
            if type(value) in (Tensor, nn.Parameter) and value.is_cpu:
                with contextlib.suppress(RuntimeError):  # sparse, or a transform's wrapper
                    own.copy_(value.detach())
            tensors[path + name] = (
                nn.Parameter(own, False) if isinstance(value, nn.Parameter) else own
            )
            return tensors[path + name]
        return _detached(value)

    cls: Any = next(
        c for c in type(module).__mro__ if c in ORIGINALS or not issubclass(c, Converted)
    )
    twin = object.__new__(ORIGINALS.get(cls, cls))
    for key, value in inspect.getmembers(type(twin), lambda it: isinstance(it, _CONTAINERS)):
        if not key.startswith("__"):  # a cache that the class has
            vars(twin)[key] = _detached(value)
    for key, value in vars(module).items():
        if key in ("_parameters", "_buffers", "_modules"):
            vars(twin)[key] = {name: copied(name, item) for name, item in value.items()}
        elif key in _BOOKKEEPING and isinstance(value, dict):  # hooks, which a trial must not run
            vars(twin)[key] = {}
        elif inspect.ismethod(value) and value.__self__ is module:
            vars(twin)[key] = value.__func__.__get__(twin)
        else:
            vars(twin)[key] = copied("" if isinstance(value, nn.Module) else key, value)
    twin.training = module.training and not evaluating
    return twin
