"""Swapping a model's norms, swapping them back, and saying which are which."""

import copy
import functools
import re
import sys
import warnings
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import fx, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.parametrize import is_parametrized

from vknorm._api.internal import DeviceLike
from vknorm.torch._converted import Converted
from vknorm.torch._devices import device_key
from vknorm.torch._functional import NORMS
from vknorm.torch._modules import METHODS, ORIGINALS, REPLACEMENTS, converted_class, norm_base
from vknorm.torch._own_forward import OwnForward
from vknorm.torch._reach import functions_reached

Model = TypeVar("Model", bound=nn.Module)

# A name swaps nothing: it only gets a module listed. WeightNorm and SpectralNorm act on weights.
_NAMED_LIKE_A_NORM = re.compile(r"(?<!weight)(?<!spectral)norm(?!al)|lrn", re.IGNORECASE)
_LAYERS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d

_REPLACE_IT = (
    "to run it on Vulkan, put one of vknorm's norms in its place, such as vknorm.torch.RMSNorm"
)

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

    A norm is one of PyTorch's, or a subclass of one. It stays the same object, with its
    parameters, buffers and hooks, and takes on vknorm's subclass of its class. A `forward` of its
    own still runs, and its calls of `torch.nn.functional`'s norms go to vknorm.
    `report` lists what stays in PyTorch, and why. If no norm is swapped, there is a warning.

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

    Notes
    -----
    These stay in PyTorch: a class that derives from none of PyTorch's norms, a subclass whose
    `forward` calls none of those functions, a lazy module before its first call, a module with a
    parametrization or with a `forward` that was replaced on the instance, TorchScript, and graphs
    from `torch.export`. In a subclass's own `forward`, a call that vknorm does not take runs in
    PyTorch, with a warning outside `torch.compile`: one on float64, nested or GPU tensors or on a
    subclass of `Tensor`, with a negative `eps`, or that updates running statistics.

    Results keep the dtype and the strides that they had before, also under autocast. `LayerNorm`
    and `RMSNorm` take nested tensors. A weight is uploaded at its first use, and each call compares
    its bytes with those, so that even an edit through ``.data`` is noticed.

    RuntimeError is raised by `backward`, by forward-mode gradients, and in training mode if an
    input or a weight needs a gradient or the norm would update its statistics.

    The fast path of `nn.TransformerEncoder` is switched off, since it bypasses the norms. Padded
    positions then hold computed values, as on PyTorch's slow path. What
    `torch.ao.quantization.fuse_modules` fuses is PyTorch's again. For a subclass's own `forward`,
    a strict `torch.export` warns of a side effect, which is vknorm's `TorchFunctionMode`.

    A `Device` given here stays open until it is closed. In another process, a saved one becomes the
    shared device of the same name, without its profile.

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
    classes = {
        module: converted_class(type(module))
        for module in modules
        if norm_base(type(module)) and not isinstance(module, Converted) and not _obstacle(module)
    }
    for module, cls in classes.items():
        module.__class__ = cls
    norms = report(model)
    if not norms.swapped:
        found = f"vknorm.torch.report(model) says why it left {len(norms.skipped)} alone"
        found = found if norms.skipped else "none of the model's modules is one"
        warnings.warn(f"vknorm swapped no norm; {found}", stacklevel=2)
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
            vars(module).pop("_vknorm_reached", None)
        if "_vknorm_fused" in vars(module):
            setattr(module, *vars(module).pop("_vknorm_fused"))
    return model


def report(model: nn.Module) -> Report:
    """Say which of a model's norms run on Vulkan, and why the others do not. Nothing changes.

    It runs no `forward`. A subclass counts as swapped if its latest call outside `torch.compile`
    reached vknorm or, before its first call, if its code names a norm of `torch.nn.functional`. A
    norm that neither derives from one of PyTorch's nor is named like one is not listed.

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
    modules, norms = _modules(model), _norms(model)
    for name, module in modules.items():
        kind = getattr(module, "original_name", type(module).__name__)  # TorchScript's
        if module not in norms:
            continue
        if reason := norms[module]:
            skipped[name] = f"{kind} {reason}"
        else:
            swapped[name] = kind
    return Report(swapped, skipped)


def _modules(model: nn.Module) -> dict[str, nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module; got {type(model).__name__}")
    return dict(model.named_modules())


def _norms(model: nn.Module) -> dict[nn.Module, str | None]:
    """Each module that is a norm or looks like one, with the reason if it is not on Vulkan."""
    found: dict[nn.Module, str | None] = {}

    @functools.cache
    def visit(module: nn.Module) -> bool:
        """Return whether it is a norm or holds one."""
        if isinstance(module, torch.jit.ScriptModule):
            found[module] = "is TorchScript; convert the model that it was made from"
            return True
        if isinstance(module, fx.GraphModule) and any(map(_calls_a_norm, module.graph.nodes)):
            found[module] = "has norms in its graph; convert the model that it was made from"
        holds_norms = any([visit(child) for child in module.children()])
        if norm_base(type(module)):
            found[module] = _why_in_pytorch(module)
        elif _is_named_like_a_norm(module) and not holds_norms:
            found[module] = f"derives from none of PyTorch's norms; {_REPLACE_IT}"
        return module in found or holds_norms

    visit(model)
    return found


def _calls_a_norm(node: fx.Node) -> bool:
    name = getattr(node.target, "__name__", "")
    return "_norm" in name and not str(node.target).startswith("vknorm.")


def _is_named_like_a_norm(module: nn.Module) -> bool:
    # A graph has the name of the module that was traced, and is judged by its nodes.
    if isinstance(module, fx.GraphModule):
        return False
    # A block is often named after its parts, as Wav2Vec2NoLayerNormConvLayer is.
    if any(isinstance(part, _LAYERS) for part in module.modules()):
        return False
    return bool(_NAMED_LIKE_A_NORM.search(type(module).__name__))


def _obstacle(norm: nn.Module) -> str | None:
    """Why a change of its class would not bring it to Vulkan."""
    if any(method in vars(norm) for method in METHODS):
        return "has a method that was replaced on the instance"
    if isinstance(norm, Converted):
        return None
    # PyTorch swaps the classes of these two itself, and would undo or trip over ours.
    if isinstance(norm, LazyModuleMixin):
        return "is lazy; run the model once, then convert it"
    if is_parametrized(norm):
        return "has a parametrization; remove it, then convert the model"
    return None


def _why_in_pytorch(norm: nn.Module) -> str | None:
    if obstacle := _obstacle(norm):
        return obstacle
    if not isinstance(norm, Converted):
        return "has not been converted"
    cls: type = type(norm)
    if not isinstance(norm, OwnForward):
        # A user's subclass of one of vknorm's modules may have replaced `forward`.
        if Converted._vk_forward in functions_reached(cls):
            return None
        return "has a forward that does not call the one that it inherits from vknorm"
    if norm._vknorm_reached:
        return None
    own_class: Any = next(base for base in cls.__mro__ if not issubclass(base, Converted))
    if functions_reached(own_class).isdisjoint(NORMS):
        return f"has a forward that names none of torch.nn.functional's norms; {_REPLACE_IT}"
    if norm._vknorm_reached is None:
        return None
    return "ran wholly in PyTorch in its latest call"


def _fuse(fuser: Any, is_qat: bool, *modules: nn.Module) -> Any:
    return fuser(is_qat, *(revert(copy.deepcopy(module)) for module in modules))


# `torch.ao.quantization.fuse_modules` looks up exact classes, so it is told of ours.
_mappings = sys.modules.get("torch.ao.quantization.fuser_method_mappings")
_fusers = getattr(_mappings, "_DEFAULT_OP_LIST_TO_FUSER_METHOD", {})
for _classes, _fuser in list(_fusers.items()):
    _ours = tuple(REPLACEMENTS.get(cls, cls) for cls in _classes)
    _fusers.setdefault(_ours, functools.partial(_fuse, _fuser))
