"""Find an ONNX model's norms, and run them on Vulkan: as a backend, or in the reference evaluator.

Like `Backend`, this module itself can be handed to `onnx.backend.test.BackendTest`.
"""

from vknorm._core.extras import require as _require

_require("onnx")

from vknorm.onnx._backend import Backend, BackendRep  # noqa: E402
from vknorm.onnx._evaluator import new_ops  # noqa: E402
from vknorm.onnx._models import Report, fuse, report  # noqa: E402

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

__all__ = [
    "Backend",
    "BackendRep",
    "Report",
    "fuse",
    "is_compatible",
    "new_ops",
    "prepare",
    "report",
    "run_model",
    "run_node",
    "supports_device",
]
