"""Swapping a model's norms, swapping them back, and saying which are which."""

import re
from dataclasses import dataclass
from typing import TypeVar

from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.parametrize import is_parametrized

from vknorm._api.internal import DeviceLike
from vknorm.torch._devices import device_key
from vknorm.torch._modules import ORIGINALS, Converted, converted_class, norm_base

Model = TypeVar("Model", bound=nn.Module)

# Such as LlamaRMSNorm and FrozenBatchNorm2d, which derive from none of PyTorch's norms.
# WeightNorm and SpectralNorm act on weights.
_NAMED_LIKE_A_NORM = re.compile(r"(?<!Weight)(?<!Spectral)Norm(?![a-z])|LRN")

# PyTorch's fused encoder reads its norms' weights and never calls them. These switch it off.
_FUSED_PATHS = {
    nn.TransformerEncoderLayer: "activation_relu_or_gelu",
    nn.TransformerEncoder: "use_nested_tensor",
}


@dataclass(frozen=True)
class Report:
    """A model's norms, by their names in `named_modules()`. Printing it gives a line to each.

    Attributes
    ----------
    swapped : dict of str to str
        The class name of each norm that runs on Vulkan.
    skipped : dict of str to str
        For each other norm, why it does not.
    """

    swapped: dict[str, str]
    skipped: dict[str, str]

    def __str__(self) -> str:
        lines = [f"{len(self.swapped)} swapped, {len(self.skipped)} skipped"]
        for verb, entries in ("swapped", self.swapped), ("skipped", self.skipped):
            lines += [f"{verb} {name or '(the model)'}: {text}" for name, text in entries.items()]
        return "\n".join(lines)


def convert(model: Model, *, device: DeviceLike = None) -> Model:
    """Make a model's norms run on Vulkan, in place, for inference.

    Each GroupNorm, InstanceNorm, LayerNorm, RMSNorm, BatchNorm and LocalResponseNorm stays the same
    object, with its parameters, buffers and hooks, and takes on vknorm's subclass of its class.
    One with a `forward` of its own is left alone; `report` lists those.

    Parameters
    ----------
    model : torch.nn.Module
        On the CPU. It may itself be a norm, and may have been converted before.
    device : Device, int or str, optional
        By default, `vknorm.default_device()` at the time of each call.

    Returns
    -------
    torch.nn.Module
        `model`.

    Examples
    --------
    >>> import torch, vknorm.torch
    >>> model = vknorm.torch.convert(torch.nn.LayerNorm(2)).eval()
    >>> with torch.inference_mode():
    ...     model(torch.tensor([[1.0, 3.0]])).round(decimals=3)
    tensor([[-1.,  1.]])
    """
    modules, key = _modules(model).values(), device_key(device)
    # Making a class can fail, so all are made before anything changes.
    classes = [(m, converted_class(type(m))) for m in modules if _can_swap(m)]
    for module, cls in classes:
        module.__class__ = cls
    for module in modules:
        if isinstance(module, Converted):
            module._vknorm_device = key
        for parent, switch in _FUSED_PATHS.items():
            if isinstance(module, parent) and getattr(module, switch, False):
                vars(module)["_vknorm_fused"] = switch, getattr(module, switch)
                setattr(module, switch, False)
    return model


def revert(model: Model) -> Model:
    """Undo `convert`, in place, and return the model: to train it, or to save it without vknorm.

    Examples
    --------
    >>> import torch, vknorm.torch
    >>> type(vknorm.torch.revert(vknorm.torch.convert(torch.nn.LayerNorm(2))))
    <class 'torch.nn.modules.normalization.LayerNorm'>
    """
    modules = _modules(model)
    for name, module in modules.items():
        if isinstance(module, Converted) and type(module) not in ORIGINALS:
            raise ValueError(
                f"cannot revert {name or 'the model'}: {type(module).__name__} derives from one of "
                "vknorm's modules, by a parametrization or as a subclass"
            )
    for module in modules.values():
        if type(module) in ORIGINALS:
            module.__class__ = ORIGINALS[type(module)]
            vars(module).pop("_vknorm_device", None)
        if "_vknorm_fused" in vars(module):
            setattr(module, *vars(module).pop("_vknorm_fused"))
    return model


def report(model: nn.Module) -> Report:
    """Say which of a model's norms run on Vulkan, and why the others do not. Nothing changes.

    Examples
    --------
    >>> import torch, vknorm.torch
    >>> model = torch.nn.Sequential(torch.nn.GroupNorm(2, 4), torch.nn.LazyBatchNorm2d())
    >>> print(vknorm.torch.report(vknorm.torch.convert(model)))
    1 swapped, 1 skipped
    swapped 0: GroupNorm
    skipped 1: LazyBatchNorm2d is lazy; run the model once, then convert it
    """
    swapped, skipped = {}, {}
    for name, module in _modules(model).items():
        kind = type(module).__name__
        if isinstance(module, Converted):
            swapped[name] = kind
        elif base := norm_base(type(module)):
            skipped[name] = f"{kind} {_obstacle(module, base) or 'has not been converted'}"
        elif _NAMED_LIKE_A_NORM.search(kind) and next(module.children(), None) is None:
            skipped[name] = f"{kind} derives from none of the norms that vknorm replaces"
    return Report(swapped, skipped)


def _modules(model: nn.Module) -> dict[str, nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module; got {type(model).__name__}")
    return dict(model.named_modules())


def _can_swap(module: nn.Module) -> bool:
    base = norm_base(type(module))
    return not (base is None or isinstance(module, Converted) or _obstacle(module, base))


def _obstacle(module: nn.Module, base: type[nn.Module]) -> str | None:
    for method in ("forward", "_apply_instance_norm"):
        inherited = getattr(type(module), method, None) is getattr(base, method, None)
        if method in vars(module) or not inherited:
            return f"has its own {method}"
    # PyTorch swaps the classes of these two itself, and would undo or trip over ours.
    if isinstance(module, LazyModuleMixin):
        return "is lazy; run the model once, then convert it"
    if is_parametrized(module):
        return "has a parametrization; remove it, then convert the model"
    return None
