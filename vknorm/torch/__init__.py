"""Run a PyTorch model's norms on Vulkan, for inference.

Importing this package also registers the operations as `torch.ops.vknorm`. They have the meanings
and defaults of vknorm's functions, with channels on axis 1 and no `out` or `sum_out`.
`normalized_shape` and `axes` are lists, and `device` and `activation` are strings, such as
"leaky_relu(0.1)".
"""

from vknorm._core.extras import require as _require

_require("torch")

from vknorm.torch._convert import Report, convert, report, revert  # noqa: E402
from vknorm.torch._modules import (  # noqa: E402
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    LocalResponseNorm,
    RMSNorm,
    SyncBatchNorm,
)

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "LocalResponseNorm",
    "RMSNorm",
    "Report",
    "SyncBatchNorm",
    "convert",
    "report",
    "revert",
]
