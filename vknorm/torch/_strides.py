"""Giving a result the strides that PyTorch's would have, since the next layer may rely on them."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx, nn


def is_traced(x: Tensor) -> bool:
    """Whether its sizes may be symbols, so that nothing can be looked up by them."""
    plain = type(x) in (Tensor, nn.Parameter)
    return torch.compiler.is_compiling() or not plain or bool(torch.jit.is_tracing())  # type: ignore[attr-defined,no-untyped-call,unused-ignore]


def traced_strides(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[int, ...]:
    """The strides of `function(x)`. The result itself is unused, so a compiler drops the call."""
    if torch.compiler.is_dynamo_compiling():
        return function(x).stride()
    from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing  # a slow import

    with disable_proxy_modes_tracing():
        return function(x).stride()


def with_strides(y: Tensor, strides: Sequence[int]) -> Tensor:
    if y.stride() == strides:
        return y
    steps = zip(y.shape, y.stride(), strides, strict=True)
    if all([n == 1 or have == want for n, have, want in steps]):
        return y.as_strided(y.shape, strides)
    return y.new_empty_strided(y.shape, strides).copy_(y)


def as_from(function: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    """Return `y` with the strides of `function(x)`, whose rules differ by norm and by release."""
    if isinstance(x, fx.Proxy):
        return y
    if x.numel() == 0 or (x.is_contiguous() and all([n != 1 for n in x.shape[1:]])):
        return y.contiguous()
    if is_traced(x):
        return with_strides(y, traced_strides(function, x))
    return with_strides(y, _strides(function, x.shape, x.stride()))


@functools.lru_cache(1024)
def _strides(
    function: Callable[[Tensor], Tensor], shape: torch.Size, strides: tuple[int, ...]
) -> tuple[int, ...]:
    return function(blank(shape, strides, torch.float32)).stride()


def blank(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A tensor of zeros, whose strides may overlap or leave gaps."""
    span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return torch.zeros(max(span, 0), dtype=dtype, device="cpu").as_strided(shape, strides)
