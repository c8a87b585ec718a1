"""Integer Arrays that float32 cannot hold keep their differences in the norms and in softmax."""

import numpy as np
import pytest
from support import affine, on, table

import vknorm
from vknorm import reference

SHAPE = 2, 6, 5, 4
OFFSETS = np.random.default_rng(0).integers(0, 12, SHAPE)
STARTS = {"int32": -2_000_000_000, "uint32": 4_000_000_000, "int64": 1_700_000_000_123_456_789}
CALLS = {
    "layer_norm": {"normalized_shape": (5, 4), **affine((5, 4))},
    "group_norm": {"num_groups": 3, "activation": "relu"},
    "instance_norm": {"channel_axis": -1},
    "softmax": {"axis": 1, "scale": -0.5},
    "log_softmax": {"axis": (1, 3)},
}


def up(x, dtype="int64"):
    return vknorm.asarray(np.asarray(x).astype(dtype), dtype)


def assert_close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


@table(every=3, name=CALLS, dtype=STARTS)
def test_an_offset_changes_nothing(name, dtype):
    # Each sample has its own, and the Array is a view with gaps.
    times = STARTS[dtype] + OFFSETS + np.reshape([0, 100_000_001], (2, 1, 1, 1))
    x = up(times.repeat(2, -1), dtype)[..., 1::2]
    result = getattr(vknorm, name)(x, **CALLS[name])
    assert_close(result, getattr(reference, name)(OFFSETS, **CALLS[name]))


@table(plan=("minimum", "chunked"))
def test_in_a_graph_on_a_small_device(plan):
    x = up(STARTS["int64"] + OFFSETS.reshape(4, -1).repeat(3, 0))
    with on(plan):
        graph = vknorm.capture(lambda a: (vknorm.layer_norm(a, 60), vknorm.softmax(a)), x)
        normalized, shares = graph(x)
    assert_close(normalized[::3], reference.layer_norm(OFFSETS.reshape(4, -1), 60))
    assert_close(shares[::3], reference.softmax(OFFSETS.reshape(4, -1)))


def test_groups_that_cross_packed_channels():
    options = {"num_groups": 4, "channel_axis": (1, -1)}
    group = (np.arange(6)[:, None, None] * 4 + np.arange(4)) // 6
    result = vknorm.group_norm(up(STARTS["int64"] + group * 10**12 + OFFSETS), **options)
    assert_close(result, reference.group_norm(OFFSETS, **options))


def test_an_outlier_is_no_origin():
    x = STARTS["int64"] + np.random.default_rng(1).integers(0, 10**6, (1, 1 << 18))
    x[0, 0] = STARTS["int64"] - 10**12
    result = vknorm.layer_norm(up(x), x.size)
    np.testing.assert_allclose(result, reference.layer_norm(x - x[0, 1], x.size), 2e-6, 1e-7)


def test_the_whole_range_of_int64():
    x = np.array([[-(2**63), 2**63 - 1, 2**63 - 1, 5]])
    assert_close(vknorm.layer_norm(up(x), 4), reference.layer_norm(x / 2**63, 4, eps=0))
    assert_close(vknorm.softmax(up(x)), [[0, 0.5, 0.5, 0]])


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_terms_are_added_exactly(name):
    bias, total = np.float32([0.5, 1, 0, 2]), vknorm.empty(SHAPE)
    x, residual = up(STARTS["int64"] + OFFSETS), up([-STARTS["int64"]])
    result = getattr(vknorm, name)(x, 4, residual=residual, pre_bias=bias, sum_out=total)
    assert_close(result, getattr(reference, name)(OFFSETS + bias, 4))
    np.testing.assert_array_equal(total, OFFSETS + bias)


def test_a_float_x_with_a_residual_of_times():
    x, total = up(OFFSETS[::-1], "float16"), vknorm.empty(SHAPE)
    result = vknorm.layer_norm(x, 4, residual=up(STARTS["int32"] + OFFSETS), sum_out=total)
    expected = reference.layer_norm(OFFSETS + OFFSETS[::-1], 4)
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, expected, atol=1e-3)
    np.testing.assert_array_equal(x, OFFSETS[::-1])
    assert_close(total, np.full(SHAPE, STARTS["int32"]))


def test_moments():
    mean, var = vknorm.moments(up(STARTS["int64"] + OFFSETS).transpose(3, 1, 2, 0), (1, 2))
    np.testing.assert_array_equal(mean, np.full((4, 2), STARTS["int64"], np.float32))
    assert_close(var, OFFSETS.T.var((1, 2)))


@table(dtype=("int64", "float32"))
def test_batch_norm(dtype):
    mean, var = 2**31 + 256 * np.arange(6), np.arange(1, 7, dtype=np.float32)
    result = vknorm.batch_norm(up(mean[:, None, None] + OFFSETS), up(mean, dtype), var)
    assert_close(result, reference.batch_norm(OFFSETS, 0 * var, var))


@table(dtype=("int32", "int64"))
def test_a_shift_cancels_the_offset(dtype):
    times = 1_700_000_000 + OFFSETS
    scale = np.float32([1, -1, 0.001, 1 / 60, 0.7, 0])
    shift = -1.7e9 * scale
    exact = times * scale[:, None, None].astype(float) + shift[:, None, None]
    with on("minimum"):
        result = vknorm.scale_shift(up(times, dtype), scale, shift, activation=("leaky_relu", 0.5))
    assert_close(result, np.maximum(exact, exact / 2))


def test_a_shift_of_integers():
    x = up(1_700_000_000_123 + OFFSETS)
    graph = vknorm.capture(lambda x: vknorm.scale_shift(x, 1, -x[0, 0, 0, 0]), x)
    assert_close(graph(x), OFFSETS - OFFSETS[0, 0, 0, 0])
    assert np.isposinf(vknorm.scale_shift(x, 1e30, 1).numpy()).all()


@table(hidden=(False, -np.inf, -1e30))
def test_a_hidden_score_is_no_origin(hidden):
    x = np.array([[2**62, 5, 6, 7], [2**62, 2**61, 2**61 + 1, 2**61 + 2]])
    mask = np.arange(4) > 0 if hidden is False else np.float32([hidden, 0, 0, 0])
    assert_close(vknorm.softmax(up(x), mask=mask), reference.softmax([[-np.inf, 0, 1, 2]] * 2))
