"""PyTorch's norm modules with a `forward` that runs on Vulkan, and all else inherited."""

from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.modules import batchnorm, instancenorm

from vknorm.torch._library import default_eps
from vknorm.torch._strides import as_from

_ops = torch.ops.vknorm


class Converted(nn.Module):
    """What all of vknorm's modules share. Its names must not hide those of a user's class."""

    _vknorm_device: str | None = None

    def _get_name(self) -> str:
        return f"vknorm.{type(self).__name__}"

    def __prepare_scriptable__(self) -> None:
        raise RuntimeError(
            f"TorchScript cannot hold {self._get_name()}; script the model without converting it, "
            "or after vknorm.torch.revert(model), or use torch.compile"
        )

    def _vk_forward(self, x: Tensor) -> Tensor:
        if isinstance(x, fx.Proxy):
            return self._vk_in_graph(x)
        return self._vk_nested(x) if x.is_nested else self._vk_dense(x)

    def _vk_dense(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _vk_nested(self, x: Tensor) -> Tensor:
        raise TypeError(f"{self._get_name()} takes no nested tensor")

    def _vk_in_graph(self, x: Any) -> Any:
        """Be one node to `torch.fx`, as PyTorch's own norms are."""
        if path := x.tracer.path_of_module(self):
            return x.tracer.create_proxy("call_module", path, (x,), {})
        try:
            return self._vk_dense(x)
        except fx.proxy.TraceError as error:
            raise RuntimeError(
                f"torch.fx cannot trace a lone {self._get_name()}; put it in a Sequential, or "
                "convert the model afterwards"
            ) from error

    def _vk_call(self, operator: Any, *arguments: Any, **options: Any) -> Tensor:
        # In eval mode autograd is usually on by oversight, so only `backward` is refused there.
        if self.training and torch.is_grad_enabled():
            for argument in (*arguments, *options.values()):
                if isinstance(argument, Tensor) and argument.requires_grad:
                    self._vk_refuse_training("needs gradients")
        result: Tensor = operator(*arguments, **options, device=self._vknorm_device)
        return result

    def _vk_with_running_statistics(self, x: Tensor) -> Tensor:
        self._vk_refuse_training()
        statistics = self.running_mean, self.running_var
        return self._vk_call(_ops.batch_norm, x, *statistics, self.weight, self.bias, self.eps)

    def _vk_refuse_training(self, reason: str = "needs training statistics") -> None:
        if self.training:
            raise RuntimeError(
                f"{self._get_name()} is in training mode and {reason}, but vknorm is for "
                "inference; call model.eval(), or train after vknorm.torch.revert(model)"
            )


class _OfRows(Converted):
    normalized_shape: tuple[int, ...]

    def _vk_nested(self, x: Any) -> Tensor:
        if x.layout != torch.jagged:
            return torch.nested.as_nested_tensor([self._vk_dense(part) for part in x.unbind()])
        if x._ragged_idx >= x.dim() - len(self.normalized_shape):
            raise ValueError(f"{self._get_name()} cannot normalize over the ragged axis")
        # With the same offsets, the result can be added to x.
        rows = self._vk_dense(x.values())
        return torch.nested.nested_tensor_from_jagged(rows, x.offsets(), x.lengths(), x._ragged_idx)


# PyTorch's norms without their weights, for the strides of their results.
def _group_norm(x: Tensor) -> Tensor:
    return torch.group_norm(x, 1)


def _rms_norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, [x.shape[-1]])


def _local_response_norm(x: Tensor) -> Tensor:
    return functional.local_response_norm(x, 1)


def _batch_norm(x: Tensor) -> Tensor:
    return functional.batch_norm(x, x.new_zeros(x.shape[1]), x.new_ones(x.shape[1]))


class GroupNorm(Converted, nn.GroupNorm):
    """`torch.nn.GroupNorm` on Vulkan."""

    def forward(self, input: Tensor) -> Tensor:
        return self._vk_forward(input)

    def _vk_dense(self, x: Tensor) -> Tensor:
        y = self._vk_call(_ops.group_norm, x, self.num_groups, self.weight, self.bias, self.eps)
        return as_from(_group_norm, x, y)


class LayerNorm(_OfRows, nn.LayerNorm):
    """`torch.nn.LayerNorm` on Vulkan."""

    def forward(self, input: Tensor) -> Tensor:
        return self._vk_forward(input)

    def _vk_dense(self, x: Tensor) -> Tensor:
        shape = self.normalized_shape
        return self._vk_call(_ops.layer_norm, x, shape, self.weight, self.bias, self.eps)


class RMSNorm(_OfRows, nn.RMSNorm):
    """`torch.nn.RMSNorm` on Vulkan."""

    def forward(self, x: Tensor) -> Tensor:
        return self._vk_forward(x)

    def _vk_dense(self, x: Tensor) -> Tensor:
        eps = default_eps(x.dtype) if self.eps is None else self.eps
        y = self._vk_call(_ops.rms_norm, x, self.normalized_shape, self.weight, eps)
        return as_from(_rms_norm, x, y)


class LocalResponseNorm(Converted, nn.LocalResponseNorm):
    """`torch.nn.LocalResponseNorm` on Vulkan."""

    def forward(self, input: Tensor) -> Tensor:
        return self._vk_forward(input)

    def _vk_dense(self, x: Tensor) -> Tensor:
        y = self._vk_call(_ops.local_response_norm, x, self.size, self.alpha, self.beta, self.k)
        return as_from(_local_response_norm, x, y)


class _BatchNorm(Converted, batchnorm._BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        return self._vk_forward(input)

    def _vk_dense(self, x: Tensor) -> Tensor:
        self._check_input_dim(x)  # type: ignore[no-untyped-call,unused-ignore]
        if self.running_mean is not None:
            return as_from(_batch_norm, x, self._vk_with_running_statistics(x))
        # With track_running_stats=False, inference takes the whole batch as one instance.
        self._vk_refuse_training()
        instance = x.transpose(0, 1).unsqueeze(0)
        y = self._vk_call(_ops.instance_norm, instance, self.weight, self.bias, self.eps)
        return as_from(_batch_norm, x, y.squeeze(0).transpose(0, 1))


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` on Vulkan."""


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d` on Vulkan."""


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """`torch.nn.BatchNorm3d` on Vulkan."""


class SyncBatchNorm(_BatchNorm, nn.SyncBatchNorm):
    """`torch.nn.SyncBatchNorm` on Vulkan. In eval mode it has nothing to synchronize."""


class _InstanceNorm(Converted, instancenorm._InstanceNorm):
    def forward(self, input: Tensor) -> Tensor:
        return self._vk_forward(input)

    def _vk_dense(self, x: Tensor) -> Tensor:
        return super().forward(x)

    # PyTorch's `forward` checks the shape and adds a missing batch axis, then calls this.
    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        input = input.contiguous()  # as PyTorch's result is, whatever its input
        if self.track_running_stats or (self.training and self.running_mean is not None):
            return self._vk_with_running_statistics(input)
        return self._vk_call(_ops.instance_norm, input, self.weight, self.bias, self.eps)


class InstanceNorm1d(_InstanceNorm, nn.InstanceNorm1d):
    """`torch.nn.InstanceNorm1d` on Vulkan."""


class InstanceNorm2d(_InstanceNorm, nn.InstanceNorm2d):
    """`torch.nn.InstanceNorm2d` on Vulkan."""


class InstanceNorm3d(_InstanceNorm, nn.InstanceNorm3d):
    """`torch.nn.InstanceNorm3d` on Vulkan."""


# PyTorch's class -> ours. A class comes before its bases.
REPLACEMENTS: dict[type[nn.Module], type[Converted]] = {
    ours.__bases__[1]: ours
    for ours in (
        *(GroupNorm, LayerNorm, RMSNorm, LocalResponseNorm),
        *(BatchNorm1d, BatchNorm2d, BatchNorm3d, SyncBatchNorm, _BatchNorm),
        *(InstanceNorm1d, InstanceNorm2d, InstanceNorm3d, _InstanceNorm),
    )
}


def norm_base(cls: type[nn.Module]) -> type[nn.Module] | None:
    """Return the norm of PyTorch's that `cls` is or derives from."""
    return next((base for base in REPLACEMENTS if issubclass(cls, base)), None)


# A converted class -> the class that it stands in for.
ORIGINALS: dict[type[nn.Module], type[nn.Module]] = {v: k for k, v in REPLACEMENTS.items()}
_converted = dict(REPLACEMENTS)


def converted_class(cls: type[nn.Module]) -> type[Converted]:
    """Return our class for a norm, or for a subclass one that keeps what the subclass adds."""
    if cls in _converted:
        return _converted[cls]
    base = norm_base(cls)
    assert base is not None
    _converted[cls] = derive(REPLACEMENTS[base], cls, _new_converted, cls)
    return _converted[cls]


def derive(ours: type[Converted], cls: type[nn.Module], *maker: Any) -> type[Converted]:
    """Put `ours` before `cls`. No module has the result, so a pickle calls `maker` for it."""

    def __reduce_ex__(self: Any, protocol: int) -> tuple[Any, ...]:
        return maker[0], maker[1:], self.__getstate__()

    namespace = {"__reduce_ex__": __reduce_ex__, "__module__": "vknorm.torch"}
    derived = type(cls.__name__, (ours, cls), namespace)
    ORIGINALS[derived] = cls
    return derived


def _new_converted(cls: type[nn.Module]) -> Converted:
    """Saved models name this function, so it cannot move."""
    return object.__new__(converted_class(cls))


# Saved models name these classes by their public path.
for _class in REPLACEMENTS.values():
    if not _class.__name__.startswith("_"):
        _class.__module__ = "vknorm.torch"
