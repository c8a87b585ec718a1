"""What the tests of vknorm.onnx share."""

import numpy as np
import onnxruntime
from onnx import ValueInfoProto, helper
from onnx.numpy_helper import from_array
from onnx.reference import ReferenceEvaluator

import vknorm.onnx

MICROSOFT = "com.microsoft"


def node(op_type, inputs, outputs="y", **attributes):
    """Names are separated by commas, so that one can be empty."""
    domain = MICROSOFT if op_type.startswith("Skip") or op_type == "GroupNorm" else ""
    names = inputs.split(","), outputs.split(",")
    return helper.make_node(op_type, *names, domain=domain, **attributes)


def model(nodes, feeds, outputs=None, opset=23, initializers=None):
    """A model whose inputs have the types and shapes of `feeds`."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feeds.items()
    ]
    results = [ValueInfoProto(name=name) for name in outputs or nodes[-1].output if name]
    constants = [from_array(a, name) for name, a in (initializers or {}).items()]
    graph = helper.make_graph(nodes, "graph", inputs, results, constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def by_onnxruntime(proto, feeds):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)


def by_backend(proto, feeds):
    return vknorm.onnx.run_model(proto, feeds)


def by_evaluator(proto, feeds):
    return ReferenceEvaluator(proto, new_ops=vknorm.onnx.new_ops()).run(None, feeds)


def assert_close(results, expected):
    """Hold results to vknorm's bound, with one more unit in the last place for 16 bits."""
    for got, wanted in zip(results, expected, strict=True):
        assert type(got) is np.ndarray and got.shape == np.shape(wanted)
        ulp = {"float16": 2**-10, "bfloat16": 2**-7}.get(got.dtype.name, 0)
        wanted = np.asarray(wanted, np.float64)
        np.testing.assert_allclose(got.astype(np.float64), wanted, 1e-5 + ulp, 1e-5, False)
