"""What the families of cases share: shapes, kinds of values, and the usual calls."""

from typing import Any

from vknorm.testing._tensors import Tensor
from vknorm.testing._trial import Trial
from vknorm.testing._trial import named_trial as _case

F32, F16, BF16 = "float32", "float16", "bfloat16"

GPU_PLANS = ("one_pass", "one_pass_shared", "reread", "split", "split_merge")
ROW_PLANS = ("software", "software_split", *GPU_PLANS)
HARD = ("large_mean", "far", "constant", "tiny", "huge", "outliers", "nonfinite")

# Groups of 429 and of 1,748 elements, with planes that end inside a pack.
ROWS, COLUMNS = (3, 6, 11, 13), (2, 19, 23, 12)


def affine(*shape: int, dtype: str = F32) -> dict[str, Any]:
    return {"weight": Tensor(shape, dtype, "near_one"), "bias": Tensor(shape, dtype)}


def nchw(x: Tensor, setup: str, label: str = "", groups: int = 2, **more: Any) -> Trial:
    return _case("group_norm", x, setup, label, num_groups=groups, **(affine(x.shape[1]) | more))


def nhwc(x: Tensor, setup: str, label: str = "", groups: int = 3, **more: Any) -> Trial:
    more = affine(x.shape[-1]) | more
    label = f"nhwc-{label}".strip("-")
    return _case("group_norm", x, setup, label, num_groups=groups, channel_axis=-1, **more)


def layer(x: Tensor, setup: str, label: str = "", **more: Any) -> Trial:
    more = affine(x.shape[-1], dtype=x.dtype) | more
    return _case("layer_norm", x, setup, label, normalized_shape=x.shape[-1], **more)


def lrn(x: Tensor, size: int, setup: str = "default", label: str = "", **more: Any) -> Trial:
    """With alpha so large that a wrong window shows."""
    options: dict[str, Any] = {"size": size, "alpha": 2.0, "k": 1.5} | more
    return _case("local_response_norm", x, setup, f"size{size}-{label}".strip("-"), **options)
