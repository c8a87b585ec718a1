"""Find an ONNX model's norms, and run them on Vulkan: as a backend, or in the reference evaluator.

Like `Backend`, this module itself can be handed to `onnx.backend.test.BackendTest`.

Standard operators, and their versions:

- GroupNormalization, 18 and 21. Scale and bias are per group before opset 21.
- InstanceNormalization and LpNormalization, up to 22. A zero vector gives zeros.
- LayerNormalization, 17, and onnxruntime's in earlier opsets. Mean and InvStdDev have the
  stash_type.
- RMSNormalization, 23, whose result has the scale's type. onnxruntime's
  SimplifiedLayerNormalization is taken in any opset.
- BatchNormalization, up to 15, in training mode too. Before opset 14, saved_mean and saved_var are
  the batch's mean and variance.
- LRN, up to 13. An even window has its extra channel after the centre.
- Softmax and LogSoftmax, up to 13. Before that they take `axis` and all later axes together.
- MeanVarianceNormalization, up to 29. Its epsilon is added outside the root.

In the domain com.microsoft:

- GroupNorm and SkipGroupNorm, which are channels-last by default. onnxruntime has no CPU kernels
  for them, so they are tested only against the formulas in their schemas.
- SkipLayerNormalization and SkipSimplifiedLayerNormalization, with their optional outputs.

The backend also takes Constant, and Identity, Cast and Transpose of floats. All arithmetic is in
float32, whatever the stash_type. float64 and wide integer NumPy data stays on the host between
nodes, so a large offset costs no accuracy.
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
