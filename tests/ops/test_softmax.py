"""Softmax and the gate, beside PyTorch and beyond what the cases of `vknorm check` hold."""

import numpy as np
import pytest
from support import (
    AS_TENSOR,
    DTYPES,
    PLANS,
    TARGETS,
    checked,
    dense,
    normal,
    on,
    prepared,
    raises,
    table,
)

import vknorm
from vknorm.testing import assert_accurate

pytestmark = pytest.mark.filterwarnings("error")
NAMES = ["softmax", "log_softmax"]


@table(name=NAMES, axis=[0, 1, -1])
def test_the_reference_is_pytorchs(torch, name, axis):
    x, keep = normal((3, 4, 5), "float64"), normal((4, 5), seed=1) > -1
    keep[1] = keep[:, 2] = False
    scores = (torch.from_numpy(x) * 0.3).masked_fill(~torch.from_numpy(keep), -torch.inf)
    expected = getattr(torch, name)(scores, axis)
    for mask in keep, np.where(keep, 0, -np.inf):
        got = getattr(vknorm.reference, name)(x, axis, scale=0.3, mask=mask)
        np.testing.assert_allclose(got, expected, rtol=1e-12)


@table(every=3, name=NAMES, length=[2, 77, 256000], dtype=DTYPES, plan=[None, "gpu"])
def test_from_two_to_a_vocabulary(name, length, dtype, plan):
    with on(plan):
        assert checked(name, normal((2, length), dtype, deviation=6), scale=0.7).dtype == dtype


@table(every=4, name=NAMES, plan=PLANS, axis=[0, 1])
def test_what_is_hidden_is_exactly_zero_and_an_empty_row_is_nan(name, plan, axis):
    x, keep = normal((12, 12)), np.tri(12, k=-1, dtype=bool)
    x[~keep] = np.nan
    with on(plan):
        y = checked(name, x, axis, mask=keep)
    empty = np.broadcast_to(~keep.any(axis, keepdims=True), x.shape)
    np.testing.assert_array_equal(np.isnan(y), empty)
    assert (y[~keep & ~empty] == (0 if name == "softmax" else -np.inf)).all()


@table(name=NAMES, hidden=[-1e4, -1e9, float(np.finfo(np.float32).min)])
def test_a_large_mask_costs_the_rest_no_accuracy(name, hidden):
    x, mask = normal((4, 12)), np.float32([0] * 9 + [hidden] * 3)
    y = checked(name, x, mask=mask)
    assert_accurate(y[:, :9], name, x[:, :9])
    with pytest.raises(AssertionError):
        assert_accurate(y * np.float32(0.9999), name, x, mask=mask)


@table(every=2, plan=PLANS, axis=[0, 1])
def test_a_near_certain_class_keeps_its_small_logarithm(plan, axis):
    x = np.full((12, 12), -20, np.float32) + 20 * np.eye(12, dtype=np.float32)
    with on(plan):
        y = vknorm.log_softmax(x, axis)
    np.testing.assert_allclose(np.diag(y), -11 * np.exp(-20), rtol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("plan", "height"), [(None, 1024), ("reread", 8192), ("gpu", 8192)])
def test_high_columns_keep_the_bound_on_every_slope(plan, height):
    """Each new top rescales the sum so far, and on an even slope all those round the same way."""
    x = np.linspace(0, np.geomspace(1e-3, 25, 128), height, dtype=np.float32)
    with on(plan):
        checked("softmax", x, axis=0)


def test_the_bound_is_relative_for_small_shares():
    x = np.float32([[30, -30]])
    with pytest.raises(AssertionError, match=r"result\[0, 1\] is 0, exact 8.7"):
        assert_accurate(np.float32([[1, 0]]), "softmax", x)


@pytest.mark.parametrize("move", [np.asarray, list, lambda m: vknorm.asarray(m, bool), AS_TENSOR])
def test_a_boolean_mask_of_any_kind_keeps_what_is_true(move):
    y = vknorm.softmax([[1, 1, 9]], mask=move(np.array([True, True, False])))
    np.testing.assert_allclose(y, [[0.5, 0.5, 0]], rtol=1e-5)


@pytest.mark.parametrize("move", [np.int64, np.uint8, list, lambda m: vknorm.asarray(m, "int32")])
def test_an_integer_mask_is_refused(move):
    with pytest.raises(TypeError, match=r"^mask must be boolean, .* pass mask.astype\(bool\)"):
        vknorm.softmax([[1, 1, 9]], mask=move([1, 1, 0]))


def test_a_mask_in_a_graph():
    x, keep = normal((3, 4)), np.array([True, False, True, True])
    frozen = vknorm.capture(lambda x: vknorm.softmax(x, mask=keep), x)
    assert_accurate(frozen(x), "softmax", x, mask=keep)

    def masked(x, mask):
        return vknorm.softmax(x, mask=mask)

    graph = vknorm.capture(masked, x, vknorm.asarray(keep, bool))
    assert_accurate(graph(x, ~keep), "softmax", x, mask=~keep)
    for fn in masked, lambda x, mask: masked(x, mask.copy()):
        assert_accurate(vknorm.capture(fn, x, keep)(x, ~keep), "softmax", x, mask=~keep)
        with pytest.raises(ValueError, match=r"^array 1 must be float32 .*; got bool"):
            vknorm.capture(fn, x, x[0])(x, keep)


def test_boolean_masks_combine_into_one():
    a, b = vknorm.asarray([1, 1, 0], bool), vknorm.asarray([[1, 0, 1], [0, 0, 0]], bool)
    np.testing.assert_array_equal(a + b, a.numpy() + b.numpy(), strict=True)
    b *= a
    np.testing.assert_allclose(vknorm.softmax([1, 2, 3], mask=(a * b)[0]), [1, 0, 0], 1e-6)


@table(shape=[(0, 3), (3, 0), (1, 1)])
def test_no_rows_no_columns_and_one_element(shape):
    assert checked("softmax", np.ones(shape)).shape == shape


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"axis": 2}, "axis must be from -2 to 1 for x of shape (2, 3); got 2"),
        ({"axis": ()}, "axis must name at least one axis; got ()"),
        ({"scale": np.inf}, "scale must be a finite number; got inf"),
        ({"mask": np.ones(2)}, "mask must broadcast to x's shape (2, 3); got (2,)"),
    ],
)
def test_mistakes(arguments, message):
    with raises(ValueError, message):
        vknorm.softmax(np.ones((2, 3)), **arguments)


def test_the_gate_comes_last_as_in_pytorch(torch):
    x, gate, weight = normal((3, 40)), normal((3, 40), seed=1), normal(40, seed=2)
    y = checked("rms_norm", x, 40, weight, 1e-6, gate=gate, activation="relu")
    x, gate, weight = map(torch.from_numpy, (x, gate, weight))
    expected = torch.rms_norm(x, (40,), weight, 1e-6).relu() * torch.nn.functional.silu(gate)
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-5)


def test_the_gate_may_be_broadcast_a_view_or_the_output():
    packed = vknorm.asarray(normal((3, 80)))
    checked("rms_norm", packed[:, :40], 40, gate=packed[0, 40:])
    checked("rms_norm", packed[:, :40], 40, gate=packed[:, 40:], out=packed[:, 40:])
    with raises(ValueError, "gate must broadcast to x's shape (3, 80); got (40,)"):
        vknorm.rms_norm(packed, 80, gate=np.ones(40))
    with pytest.raises(ValueError, match=r"^gate_activation must be None, 'relu'"):
        vknorm.rms_norm(packed, 80, gate=packed, gate_activation="glu")


@table(target=["discrete", "integrated"])
def test_a_gate_or_a_mask_adds_no_pass(target):
    x, keep = dense("float16", (8, 12, 197, 197)), dense("bool", (8, 1, 1, 197))
    for name, arguments in (
        ("rms_norm", {"normalized_shape": 197, "gate": x}),
        ("softmax", {"mask": keep}),
        ("softmax", {"mask": keep, "axis": 1}),
    ):
        assert len(prepared(name, TARGETS[target], x=x, **arguments).plan.dispatches) == 1


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("group_norm", {"num_groups": 2, "weight": 2, "bias": -1.5, "pre_bias": np.float16(1)}),
        ("instance_norm", {"weight": np.arange(4), "bias": 3}),
        ("layer_norm", {"normalized_shape": 5, "weight": 0.5, "bias": np.arange(5)}),
        ("rms_norm", {"normalized_shape": 5, "weight": np.array(2.0)}),
        ("batch_norm", {"mean": 1, "var": 4, "weight": np.arange(4)}),
        ("scale_shift", {"scale": 1 / 255, "shift": -0.5}),
    ],
)
def test_a_scalar_serves_every_channel(name, arguments):
    x, channels = normal((2, 4, 3, 5)), 5 if "normalized_shape" in arguments else 4
    values = arguments.keys() - {"num_groups", "normalized_shape"}
    full = arguments | {key: np.full(channels, arguments[key]) for key in values}
    assert_accurate(checked(name, x, **arguments), name, x, **full)
    resident = arguments | {key: vknorm.asarray(arguments[key]) for key in values}
    assert_accurate(getattr(vknorm, name)(x, **resident), name, x, **full)


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ((1, 4), ()),
        ((1, 4, [1, 2, 3]), (3,)),
        (([[1, 2]], 4, 2, [1, 2, 3, 4]), (1, 4)),
        ((0, [4, 9], None, 1), (2,)),
    ],
)
def test_coefficients_of_scalars(arguments, shape):
    assert [part.shape for part in checked("coefficients", *arguments)] == [shape] * 2
