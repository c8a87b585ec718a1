"""ONNX's own single-node tests, with their own tolerances."""

import collections
import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.runner import Runner
from onnx_support import by_evaluator

import vknorm.onnx

# Each operator's module of tests, and how many that has in onnx 1.24.
SOURCES = {
    "BatchNormalization": ("batch_normalization", 4),
    "GroupNormalization": ("groupnormalization", 2),
    "InstanceNormalization": ("instance_normalization", 3),
    "LayerNormalization": ("layernormalization", 19),
    "LogSoftmax": ("logsoftmax", 20),
    "Softmax": ("softmax", 7),
    "LpNormalization": ("lpnormalization", 7),
    "LRN": ("lrn", 3),
    "MeanVarianceNormalization": ("meanvariancenormalization", 3),
    "RMSNormalization": ("rmsnormalization", 19),
}


def load_cases():
    # Importing a module makes its cases, with a fixed seed. Making all of ONNX's takes far longer.
    with np.errstate(invalid="ignore"):
        for module, _ in SOURCES.values():
            importlib.import_module(f"{node_cases.__name__}.{module}")
    return [
        case
        for case in node_cases._NodeTestCases
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in SOURCES
    ]


CASES = load_cases()


def through_prepare(model, inputs):
    assert vknorm.onnx.is_compatible(model, "CPU")
    return vknorm.onnx.prepare(model, "CPU").run(inputs)


def through_run_node(model, inputs):
    (node,), (opset,) = model.graph.node, model.opset_import
    return vknorm.onnx.run_node(node, inputs, opset_version=opset.version)


def through_new_ops(model, inputs):
    return by_evaluator(model, {i.name: a for i, a in zip(model.graph.input, inputs, strict=True)})


def test_all_were_found():
    found = collections.Counter(case.model.graph.node[0].op_type for case in CASES)
    known = collections.Counter({name: count for name, (_, count) in SOURCES.items()})
    assert known.total() == 87
    assert found == known if onnx.__version__.startswith("1.24.") else found >= known


@pytest.mark.parametrize("run", [through_prepare, through_run_node, through_new_ops])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case, run, device_calls):
    for inputs, expected in case.data_sets:
        outputs = run(case.model, list(inputs))
        Runner.assert_similar_outputs(expected, outputs, case.rtol, case.atol)
    assert device_calls
