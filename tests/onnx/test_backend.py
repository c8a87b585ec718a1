"""Graphs of several nodes, their inputs and outputs, and what is refused."""

import dataclasses
import subprocess
import sys

import numpy as np
import onnx
import onnx.backend.base
import onnx.inliner
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_support import LAYER, assert_close, by_evaluator, by_onnxruntime, model, node, parsed
from support import normal, raises

import vknorm.onnx
from vknorm import reference
from vknorm.onnx import prepare, run_model, run_node
from vknorm.onnx._operators import OPERATORS

X = normal((2, 4, 3, 6), mean=1)
WEIGHTS = {"four": normal(4, "float32", 1, 0.2), "six": normal(6, "float32", 1, 0.2)}
CHAIN = model(
    [
        node("BatchNormalization", "x,four,four,old_mean,old_var", "a,mean,var", training_mode=1),
        node("LRN", "a", "b", size=3, alpha=0.5),
        node("MeanVarianceNormalization", "b", "c"),
        node("LayerNormalization", "c,six", "d,,inverse"),
        node("InstanceNormalization", "d,var,mean", "e"),
        node("LpNormalization", "e", "y"),
    ],
    {"x": X},
    ["y", "a", "inverse"],
    initializers=WEIGHTS | {"old_mean": -WEIGHTS["four"], "old_var": WEIGHTS["four"] + 1},
)
SCALED = model([node("LayerNormalization", "x,six")], {"x": X, "six": WEIGHTS["six"]})
EXPECTED = [reference.layer_norm(X, 6, WEIGHTS["six"])]
REFUSAL = "vknorm.onnx runs only normalization operators, and not "
HINT = (
    "; for a whole model, use onnx.reference.ReferenceEvaluator({}, new_ops=vknorm.onnx.new_ops())"
)


def changed(proto):
    return onnx.load_from_string(proto.SerializeToString())


def test_it_is_an_onnx_backend():
    assert issubclass(vknorm.onnx.Backend, onnx.backend.base.Backend)
    assert isinstance(prepare(SCALED), onnx.backend.base.BackendRep)
    assert vknorm.onnx.supports_device("CPU") and not vknorm.onnx.supports_device("CUDA")
    assert not vknorm.onnx.is_compatible(SCALED, "CUDA")


def test_values_stay_on_the_device_between_nodes(transfers):
    prepared = prepare(CHAIN)
    assert transfers == {"up": [(4,), (6,), (4,), (4,)], "down": []}
    results = prepared.run([X])
    assert transfers["down"] == [X.shape, X.shape, (2, 4, 3, 1)]
    assert transfers["up"].count(X.shape) == transfers["up"].count((6,)) == 1
    assert_close(results, by_onnxruntime(CHAIN, {"x": X}))
    for first, second in zip(results, prepared.run([X]), strict=True):
        np.testing.assert_array_equal(first, second)


def test_arrays_in_give_arrays_out(transfers):
    results = run_model(CHAIN, [vknorm.asarray(X)])
    assert not transfers["down"]
    assert_close([array.numpy() for array in results], run_model(CHAIN, [X]))


def test_a_value_is_freed_after_its_last_reader():
    x = normal((64, 4096))
    nodes = [node("LpNormalization", f"v{i}", f"v{i + 1}") for i in range(40)]
    with vknorm.Device() as device:
        run_model(model(nodes, {"v0": x}), [x], device)
        stats = device.memory_stats()
    assert 0 < stats["used_bytes"] + stats["cached_bytes"] < 10 * x.nbytes


def test_the_forms_of_inputs_and_outputs():
    prepared, six = prepare(SCALED), WEIGHTS["six"]
    for inputs in [X, six], (X.tolist(), six.astype(float)), {"six": six, "x": X}:
        results = prepared.run(inputs)
        assert results["y"] is results.y is results[0] and results.y.dtype == np.float32
        assert_close(results, EXPECTED)


def test_an_initializer_is_the_default_of_its_input():
    proto = changed(SCALED)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS["six"], "six"))
    prepared = prepare(proto)
    assert_close(prepared.run({"x": X, "six": -WEIGHTS["six"]}), [-EXPECTED[0]])
    assert_close(prepared.run(X), EXPECTED)


def test_a_symbolic_length_takes_any_value():
    proto = changed(SCALED)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    prepared = prepare(proto)
    assert_close(prepared.run([X[:1], WEIGHTS["six"]]), [EXPECTED[0][:1]])
    with raises(ValueError, "input 'x' must have shape ('batch', 4, 3, 6); got (2, 4, 2, 6)"):
        prepared.run([X[:, :, :2], WEIGHTS["six"]])


def test_bad_inputs():
    prepared, six = prepare(SCALED), WEIGHTS["six"]
    for inputs, got in [
        ([X], "1 of them"),
        ({"x": X}, "['x']"),
        ({"x": X, "six": six, "z": X}, "['x', 'six', 'z']"),
    ]:
        with raises(ValueError, f"the inputs are ['x', 'six']; got {got}"):
            prepared.run(inputs)
    with raises(ValueError, "input 'x' must have shape (2, 4, 3, 6); got (4, 3, 6)"):
        prepared.run([X[0], six])
    with raises(TypeError, "input 'x' must hold real numbers; got dtype complex64"):
        prepared.run([X * 1j, six])
    with raises(TypeError, "model must be an onnx.ModelProto, as from onnx.load; got str"):
        prepare("model.onnx")


def test_run_node_with_a_name_left_out_or_read_twice():
    six = WEIGHTS["six"]
    one = node("SkipLayerNormalization", "x,x,six,,six", "y,,,sum")
    expected = [reference.layer_norm(2 * X + six, 6, six, eps=1e-12), 2 * X + six]
    assert_close(run_node(one, [X, X, six, six]), expected)
    assert_close(run_node(one, {"x": X, "six": six}), expected)


def test_the_chosen_device_is_used():
    six = WEIGHTS["six"]
    for run in (
        lambda d: run_model(SCALED, [X, six], d),
        lambda d: run_node(SCALED.graph.node[0], [X, six], d),
        lambda d: ReferenceEvaluator(SCALED, new_ops=vknorm.onnx.new_ops(d)).run(
            None, {"x": X, "six": six}
        ),
    ):
        with vknorm.Device() as device:
            assert_close(run(device), EXPECTED)
            assert device.memory_stats()["plans"] == 1
    for run in vknorm.onnx.new_ops, lambda d: prepare(SCALED, d):
        with pytest.raises(vknorm.NoDeviceError, match="no device matches 'abacus'"):
            run("abacus")


def test_other_operators_are_refused_by_name():
    foreign = onnx.helper.make_node("LRN", ["c"], ["y"], domain="org.example")
    nodes = [node("Relu", "x", "a"), node("LpNormalization", "a", "b"), node("Abs", "b", "c")]
    proto = model([*nodes, foreign], {"x": X})
    # The evaluator would fail too, so it is not suggested.
    with raises(NotImplementedError, REFUSAL + "Abs, Relu, org.example.LRN"):
        prepare(proto)
    with raises(NotImplementedError, REFUSAL + "Relu" + HINT.format("model")):
        run_node(nodes[0], [X])
    assert not vknorm.onnx.is_compatible(proto)


def test_the_hint_for_written_out_norms_works(device_calls):
    proto = parsed(f"{LAYER} y = Relu(unit)")
    with raises(NotImplementedError, REFUSAL + "Relu" + HINT.format("vknorm.onnx.fuse(model)")):
        prepare(proto)
    assert_close(by_evaluator(vknorm.onnx.fuse(proto), {"x": X}), by_onnxruntime(proto, {"x": X}))
    assert len(device_calls) == 1


@pytest.mark.parametrize(
    "constant",
    ["value = float[6] {1, 2, 3, 4, 5, 6}", "value_floats = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]"],
)
def test_a_constant_is_like_an_initializer(constant):
    proto = parsed(f"c = Constant<{constant}>() y = LayerNormalization(x, c)", 17)
    assert_close(run_model(proto, X), [reference.layer_norm(X, 6, np.arange(1, 7))])


def test_what_stands_round_a_norm_must_be_of_floats():
    with raises(NotImplementedError, "Cast node: vknorm.onnx casts only to floats"):
        prepare(parsed("y = Cast<to = 7>(x)"))
    with raises(NotImplementedError, "vknorm.onnx runs Transpose only on floats, and 'x' has none"):
        prepare(parsed("y = Transpose(x)", 14, "int64[2] x", "int64[2] y"))
    with pytest.raises(ValueError, match=r"^a Constant node needs .*; got \['value_string'\]$"):
        prepare(parsed('y = Constant<value_string = "a">()'))


def test_fusing_leaves_the_other_nodes_at_their_opset():
    proto = parsed(f"{LAYER} y = Softmax<axis = 2>(unit)", 11)
    assert_close(run_model(proto, X), by_onnxruntime(proto, {"x": X}))


def test_without_onnxscript_only_fusing_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    need = "finding a model's norms needs the onnxscript package: pip install onnxscript"
    assert_close(run_model(SCALED, [X, WEIGHTS["six"]]), EXPECTED)
    proto = parsed("y = Relu(x)")
    assert not vknorm.onnx.is_compatible(proto)
    with raises(NotImplementedError, f"{REFUSAL}Relu{HINT.format('model')} ({need})"):
        prepare(proto)
    with raises(ModuleNotFoundError, need):
        vknorm.onnx.fuse(proto)


def test_onnxscript_is_not_imported_with_the_package():
    code = "import sys, vknorm.onnx; assert not {'onnxscript', 'onnx_ir'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_operator_that_changed_since_is_refused(monkeypatch):
    key = "", "GroupNormalization"
    monkeypatch.setitem(OPERATORS, key, dataclasses.replace(OPERATORS[key], newest=18))
    message = "GroupNormalization changed in opset 21, and vknorm.onnx knows it only as of opset 18"
    with raises(NotImplementedError, message):
        prepare(model([node("GroupNormalization", "x,x,x", num_groups=2)], {"x": X}))


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (node("LRN", "x", name="norm1"), "LRN node 'norm1' lacks the attribute 'size'"),
        (node("LRN", "x", size=3, k=2.0), "LRN node has the unknown attribute 'k'"),
        (node("LRN", "x,x", size=3), "LRN node has 2 inputs; the most is 1"),
        (node("LRN", "x", "y,z", size=3), "LRN node has 2 outputs; the most is 1"),
        (node("RMSNormalization", "x"), "RMSNormalization node lacks input 1 (scale)"),
        (node("RMSNormalization", ",x"), "RMSNormalization node lacks input 0 (x)"),
        (
            node("LRN", "z", size=3),
            "LRN node reads 'z', which is no input, dense initializer or output of an earlier node",
        ),
        (node("LRN", "x", "z", size=3), "nothing in the graph gives its output 'y'"),
    ],
)
def test_a_malformed_graph_is_refused_before_it_runs(one, message):
    proto = model([one], {"x": X}, ["y"])
    with raises(ValueError, message):
        prepare(proto)
    assert not vknorm.onnx.is_compatible(proto)


def test_the_opset_of_a_domain_must_be_imported():
    proto = changed(SCALED)
    proto.opset_import[0].domain = "ai.onnx"
    assert_close(run_model(proto, [X, WEIGHTS["six"]]), EXPECTED)
    del proto.opset_import[0]
    with raises(ValueError, "the model imports no opset for LayerNormalization's domain ''"):
        prepare(proto)


def test_the_evaluator_runs_a_whole_model_with_its_norms_on_the_device(device_calls):
    weights = WEIGHTS | {"kernel": normal((4, 4, 1, 1)), "matrix": normal((6, 6))}
    nodes = [
        node("Conv", "x,kernel", "a"),
        node("GroupNormalization", "a,four,four", "b", num_groups=2),
        node("Relu", "b", "c"),
        node("Reshape", "c,shape", "d"),
        node("MatMul", "d,matrix", "e"),
        node("SkipLayerNormalization", "e,d,six", "f,,,sum"),
        node("Clip", "f,,high", "g"),
        node("Add", "g,sum", "h"),
        node("RMSNormalization", "h,six", "y"),
    ]
    weights |= {"shape": np.int64([2, 12, 6]), "high": np.array(1, np.float32)}
    proto = model(nodes, {"x": X}, initializers=weights)
    assert_close(by_evaluator(proto, {"x": X}), by_onnxruntime(proto, {"x": X}))
    assert len(device_calls) == 3


def test_the_evaluator_reaches_subgraphs_and_inlined_functions(device_calls):
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 22, "local" : 1]>
        graph (bool flag, float[2] x) => (float[2] y) {
            a = local.Unit <order = 1> (x)
            y = If (flag) <
                then_branch = yes () => (float[2] b) { b = LpNormalization (a) },
                else_branch = no () => (float[2] c) { c = Identity (a) }>
        }
        <domain: "local", opset_import: ["" : 22]>
        Unit <order> (v) => (u) { u = LpNormalization <p: int = @order> (v) }
    """)
    proto, x = onnx.inliner.inline_local_functions(proto), np.float32([3, -4])
    assert_close(by_evaluator(proto, {"flag": np.array(False), "x": x}), [x / 7])
    assert_close(by_evaluator(proto, {"flag": np.array(True), "x": x}), [x / 5])
    assert len(device_calls) == 3
