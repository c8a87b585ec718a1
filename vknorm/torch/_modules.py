"""PyTorch's norm modules with a `forward` that runs on Vulkan, and all else inherited."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import batchnorm, instancenorm

from vknorm.torch._library import layout

_ops = torch.ops.vknorm


class Converted(nn.Module):
    """What all of vknorm's modules share."""

    _vknorm_device: str | None = None

    def _get_name(self) -> str:
        return f"vknorm.{type(self).__name__}"

    def _call(self, operator: Any, *arguments: Any) -> Tensor:
        # In eval mode autograd is usually on by oversight, so only `backward` is refused there.
        if self.training and torch.is_grad_enabled():
            for argument in arguments:
                if isinstance(argument, Tensor) and argument.requires_grad:
                    raise RuntimeError(
                        f"{self._get_name()} is in training mode and needs gradients, but vknorm "
                        "is for inference; call model.eval(), or train after "
                        "vknorm.torch.revert(model)"
                    )
        result: Tensor = operator(*arguments, device=self._vknorm_device)
        return result

    def _with_running_statistics(self, x: Tensor) -> Tensor:
        self._refuse_training()
        statistics = self.running_mean, self.running_var
        return self._call(_ops.batch_norm, x, *statistics, self.weight, self.bias, self.eps)

    def _refuse_training(self) -> None:
        if self.training:
            raise RuntimeError(
                f"{self._get_name()} is in training mode and needs training statistics, but vknorm "
                "is for inference; call model.eval(), or train after vknorm.torch.revert(model)"
            )


class GroupNorm(Converted, nn.GroupNorm):
    """`torch.nn.GroupNorm` on Vulkan."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(_ops.group_norm, input, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(Converted, nn.LayerNorm):
    """`torch.nn.LayerNorm` on Vulkan."""

    def forward(self, input: Tensor) -> Tensor:
        shape = self.normalized_shape
        return self._call(_ops.layer_norm, input, shape, self.weight, self.bias, self.eps)


class RMSNorm(Converted, nn.RMSNorm):
    """`torch.nn.RMSNorm` on Vulkan."""

    def forward(self, x: Tensor) -> Tensor:
        eps = self.eps
        if eps is None and x.dtype == torch.float64:
            eps = torch.finfo(x.dtype).eps
        return self._call(_ops.rms_norm, x, self.normalized_shape, self.weight, eps)


class LocalResponseNorm(Converted, nn.LocalResponseNorm):
    """`torch.nn.LocalResponseNorm` on Vulkan."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(_ops.local_response_norm, input, self.size, self.alpha, self.beta, self.k)


class _BatchNorm(Converted, batchnorm._BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)  # type: ignore[no-untyped-call,unused-ignore]
        if self.running_mean is not None:
            return self._with_running_statistics(input)
        # With track_running_stats=False, inference takes the whole batch as one instance.
        self._refuse_training()
        instance = input.transpose(0, 1).unsqueeze(0)
        result = self._call(_ops.instance_norm, instance, self.weight, self.bias, self.eps)
        return result.squeeze(0).transpose(0, 1).contiguous(memory_format=layout(input))


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` on Vulkan."""


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d` on Vulkan."""


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """`torch.nn.BatchNorm3d` on Vulkan."""


class SyncBatchNorm(_BatchNorm, nn.SyncBatchNorm):
    """`torch.nn.SyncBatchNorm` on Vulkan. In eval mode it has nothing to synchronize."""


class _InstanceNorm(Converted, instancenorm._InstanceNorm):
    # PyTorch's `forward` checks the shape and adds a missing batch axis, then calls this.
    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        if self.track_running_stats or (self.training and self.running_mean is not None):
            return self._with_running_statistics(input)
        return self._call(_ops.instance_norm, input, self.weight, self.bias, self.eps)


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

    def __reduce_ex__(self: Any, protocol: int) -> tuple[Any, ...]:
        # No module has this class, so a pickle names the original.
        return _new_converted, (cls,), self.__getstate__()

    namespace = {"__reduce_ex__": __reduce_ex__, "__module__": "vknorm.torch"}
    derived = type(cls.__name__, (REPLACEMENTS[base], cls), namespace)
    _converted[cls], ORIGINALS[derived] = derived, cls
    return derived


def _new_converted(cls: type[nn.Module]) -> Converted:
    """Saved models name this function, so it cannot move."""
    return object.__new__(converted_class(cls))


# Saved models name these classes by their public path.
for _class in REPLACEMENTS.values():
    if not _class.__name__.startswith("_"):
        _class.__module__ = "vknorm.torch"
