"""Checks of single arguments. Each error names the argument, what it got and what fits."""

import math
import numbers
import operator
from typing import Any

import numpy as np

from vknorm._core.symbols import Size

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_PLAIN_ACTIVATIONS = ("relu", "silu", "swish", "gelu", "gelu_tanh", "sigmoid", "tanh", "hardswish")


def is_float_array(value: Any) -> bool:
    """Whether an option holds an array of floats. NumPy arrays and lists arrive as tuples."""
    if isinstance(value, tuple):
        return bool(value) and all(type(item) is float or is_float_array(item) for item in value)
    return bool(getattr(value, "shape", ())) and "float" in str(getattr(value, "dtype", ""))


def _shown(value: Any) -> str:
    """A weight in the wrong place would fill the screen with its values."""
    return "an array of floats" if is_float_array(value) else repr(value)


def integer(name: str, value: Any, least: int | None = None) -> int:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or (least is not None and value < least):
        wanted = "an integer" if least is None else f"an integer of at least {least}"
        raise ValueError(f"{name} must be {wanted}; got {_shown(value)}")
    return value if type(value) is Size else operator.index(value)  # type: ignore[return-value]


def integers(name: str, value: Any, least: int | None = None) -> tuple[int, ...]:
    """An int or a sequence of them."""
    if isinstance(value, tuple | list | range):
        return tuple(integer(f"each of {name}", item, least) for item in value)
    return (integer(name, value, least),)


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _as_float(value: Any) -> float:
    """An infinity for what is beyond float32's range."""
    exact = value if isinstance(value, int) else float(value)
    if abs(exact) > _FLOAT32_MAX:
        return math.inf if exact > 0 else -math.inf
    return float(exact)


def number(name: str, value: Any, *, signed: bool = False) -> float:
    """A real that is finite in float32 and, unless `signed`, not negative."""
    if not (_is_real(value) and math.isfinite(_as_float(value)) and (signed or value >= 0)):
        wanted = "a finite number" if signed else "a finite number that is not negative"
        raise ValueError(f"{name} must be {wanted}; got {_shown(value)}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def axis(name: str, value: Any, shape: tuple[int, ...], owner: str = "x") -> int:
    index, rank = integer(name, value), len(shape)
    if not -rank <= index < rank:
        fits = f"from {-rank} to {rank - 1}" if rank else "an axis, which a scalar does not have,"
        raise ValueError(f"{name} must be {fits} for {owner} of shape {shape}; got {index}")
    return index % rank


def axes(name: str, value: Any, shape: tuple[int, ...], owner: str = "x") -> tuple[int, ...]:
    found = tuple(axis(name, index, shape, owner) for index in integers(name, value))
    if len(set(found)) < len(found):
        raise ValueError(f"{name} must name each axis once; got {value!r}")
    return found


def activation(value: Any, argument: str = "activation") -> tuple[str, float, float]:
    """Return its name in shaders/codes.glsl, and its two arguments."""
    if value is None:
        return "IDENTITY", 0.0, 0.0
    name, *arguments = value if isinstance(value, tuple) and value else (value,)
    name = name.lower() if isinstance(name, str) else None
    if name in _PLAIN_ACTIVATIONS and not arguments:
        return "SILU" if name == "swish" else name.upper(), 0.0, 0.0
    if name == "leaky_relu" and len(arguments) == 1:
        return "LEAKY_RELU", number("leaky_relu's slope", arguments[0], signed=True), 0.0
    if name == "clip" and len(arguments) == 2:
        low, high = (_as_float(a) if _is_real(a) else math.nan for a in arguments)
        if not low <= high:
            raise ValueError(
                f"{argument} ('clip', low, high) needs two numbers, which may be infinite, "
                f"with low <= high; got {value!r}"
            )
        return "CLIP", low, high
    names = ", ".join(map(repr, _PLAIN_ACTIVATIONS))
    raise ValueError(
        f"{argument} must be None, {names}, ('leaky_relu', slope) or ('clip', low, high); "
        f"got {value!r}"
    )
