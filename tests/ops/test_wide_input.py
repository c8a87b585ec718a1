"""float64 and large integers keep their differences, or are refused."""

import numpy as np
import pytest
from command_line import succeeds
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_support import kernel
from support import assert_same_bits, checked, normal, raises, table

import vknorm
from vknorm import reference
from vknorm.testing import assert_accurate

STEPS = np.array([[0, 10, 20, 30]])
TIMES = 1.7e9 + STEPS
STANDARDIZED = (STEPS - 15) / np.sqrt(125)
BLURRED = (
    "{} is float64 whose values lie too close together, for their size, to stay apart in float32; "
    "subtract their offset first, such as their mean"
)


def assert_close(got, expected):
    np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-5, atol=1e-5)


def offsets(shape, seed=1):
    """Large and different, and yet exact when small multiples of 1/1024 are added."""
    return np.round(normal(shape, "float64", seed=seed) * 1e9)


def detail(shape, seed=0):
    return np.round(normal(shape, "float64", seed=seed) * 1024) / 1024


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        TIMES.tolist(),
        TIMES.astype(">f8"),
        TIMES.astype(np.longdouble),
        TIMES.astype(np.int32),
        TIMES.astype(np.uint32),
        TIMES.astype(np.int64),
    ],
)
def test_times_keep_their_spread(times):
    y = vknorm.layer_norm(times, 4)
    assert y.dtype == np.float32
    assert_close(y, STANDARDIZED)


@pytest.mark.parametrize(
    "times",
    [
        1_700_000_000_000_000_001 + STEPS,
        np.uint64(2**64 - 31) + STEPS.astype(np.uint64),
        -(2**63) + STEPS,
    ],
)
def test_integers_beyond_float64_keep_their_spread_or_are_refused(times):
    if np.finfo(np.longdouble).nmant >= 63:
        assert_close(vknorm.layer_norm(times, 4), STANDARDIZED)
    else:  # as on Windows, and on macOS for Arm
        with pytest.raises(ValueError, match=r"x has integers beyond 2\*\*53"):
            vknorm.layer_norm(times, 4)


def test_the_test_tools_judge_against_the_unrounded_times():
    for name, *arguments in (
        ("layer_norm", 4),
        ("moments", 1),
        ("softmax",),
        ("batch_norm", 1.7e9, 100),
        ("scale_shift", 1, -1.7e9),
    ):
        checked(name, TIMES, *arguments)
        rounded = getattr(vknorm, name)(TIMES.astype(np.float32), *arguments)
        with pytest.raises(AssertionError, match=name):
            assert_accurate(rounded, name, TIMES, *arguments)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    groups=st.sampled_from([1, 2, 3, 4, 6, 12]),
    layout=st.sampled_from(["first", "last", "packed", "fortran"]),
    seed=st.integers(0, 1000),
)
def test_each_group_has_an_offset_of_its_own(groups, layout, seed):
    small = detail((2, 12, 5), seed)
    x = small + offsets((2, groups, 1), seed + 1).repeat(12 // groups, axis=1)
    arrange, axis = {
        "first": (lambda a: a, 1),
        "fortran": (np.asfortranarray, 1),
        "last": (lambda a: a.transpose(0, 2, 1).copy(), -1),
        "packed": (lambda a: a.reshape(2, 3, 4, 5).transpose(0, 1, 3, 2).copy(), (1, -1)),
    }[layout]
    weight = np.linspace(0.5, 1.5, 12)
    y = vknorm.group_norm(arrange(x), groups, weight, channel_axis=axis)
    assert_close(y, arrange(reference.group_norm(small, groups, weight)))
    assert y.strides == arrange(x).astype(np.float32).strides


def test_a_group_that_is_not_finite_leaves_the_others_right():
    x = np.concatenate([TIMES, [[np.nan, 1, 2, 3]], [[np.inf, 1, 2, 3]], TIMES * 0 + 1e12])
    y = vknorm.layer_norm(x, 4)
    assert_close(y[[0, 3]], [STANDARDIZED[0], [0, 0, 0, 0]])
    assert np.isnan(y[1:3]).all()


def test_ordinary_data_gives_the_bits_of_its_float32_copy():
    x = normal((3, 8, 20), "float64", mean=2)
    for call in vknorm.instance_norm, vknorm.softmax, lambda x: vknorm.scale_shift(x, 2, 1):
        assert_same_bits(call(x), call(x.astype(np.float32)))


@table(name=["layer_norm", "rms_norm"], term=["residual", "pre_bias"], place=["host", "device"])
def test_an_offset_may_cancel_in_the_fused_sum(name, term, place):
    start = np.full(4, -1.7e9) if place == "host" else vknorm.asarray(np.full(4, -1.7e9))
    y = getattr(vknorm, name)(TIMES, 4, **{term: start})
    assert_close(y, getattr(reference, name)(STEPS, 4))


def test_per_channel_offsets_cancel():
    small, start = detail((2, 4, 6)), offsets((2, 4))
    y = vknorm.group_norm(small + start[..., None], 2, pre_bias=-start)
    assert_close(y, reference.group_norm(small, 2))


@table(dtype=["float32", "float16"])
def test_the_times_may_be_the_residual(dtype):
    y = vknorm.layer_norm(STEPS.astype(dtype), 4, residual=TIMES)
    assert y.dtype == dtype
    np.testing.assert_allclose(y, STANDARDIZED, rtol=1e-5 + np.finfo(dtype).eps)


def test_the_sum_stays_unshifted():
    residual, out = TIMES.copy(), np.empty((1, 4))
    assert vknorm.layer_norm(STEPS, 4, residual=residual, sum_out=residual, out=out) is out
    assert_close(out, STANDARDIZED)
    assert_same_bits(residual, TIMES + STEPS)

    x, total = TIMES.copy(), vknorm.empty((1, 4))
    vknorm.layer_norm(x, 4, sum_out=total, out=x)
    assert_close(x, STANDARDIZED)
    assert_same_bits(total, TIMES.astype(np.float32))


@table(name=["softmax", "log_softmax"], scale=[0.1, -0.1])
def test_softmax_takes_off_the_largest_unmasked_score(name, scale):
    x = np.append(TIMES, [[9e15, -9e15]], axis=1)
    keep = np.arange(6) < 4
    expected = getattr(reference, name)(STEPS, scale=scale)
    for mask in keep, np.where(keep, 0, -np.inf), vknorm.asarray(keep, bool):
        y = getattr(vknorm, name)(x, scale=scale, mask=mask)
        assert_close(y[:, :4], expected)
        assert (y[:, 4:] == (0 if name == "softmax" else -np.inf)).all()


def test_softmax_of_scores_beyond_float32():
    y = vknorm.softmax([[1e300, -1e300, -np.inf], [-np.inf] * 3])
    assert y[0].tolist() == [1, 0, 0] and np.isnan(y[1]).all()


def test_moments_are_float64_so_that_batch_norm_can_subtract_them():
    small, start = detail((50, 3)), offsets(3)
    mean, var = vknorm.moments(small + start, 0)
    assert (mean.dtype, var.dtype) == (np.float64, np.float64)
    assert_close(mean - start, small.mean(0))
    assert_close(var, small.var(0))
    expected = reference.batch_norm(small, small.mean(0), small.var(0))
    assert_close(vknorm.batch_norm(small + start, mean, var), expected)


@table(dtype=["f8", "i4", "i8", "f4", "f2", "i2", "?"])
def test_the_dtype_of_moments_follows_that_of_x_alone(dtype):
    expected = np.float64 if dtype in ("f8", "i4", "i8") else np.float32
    for x in np.ones((2, 3), dtype), np.ones((0, 3), dtype):
        assert [part.dtype for part in vknorm.moments(x, 1)] == [expected] * 2


def test_given_values_may_be_arrays():
    start = vknorm.asarray([1_700_000_000], np.int64)
    assert_close(vknorm.batch_norm(TIMES.T, start, vknorm.asarray([100]), eps=0), STEPS.T / 10)
    assert_close(vknorm.scale_shift(TIMES.T, 0.5, -0.85e9), STEPS.T / 2)


def test_the_command_line_keeps_the_spread_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", TIMES.T)
    succeeds("run moments x.npy -o mean.npy var.npy --axes 0")
    succeeds("run batch_norm x.npy -o y.npy --mean mean.npy --var var.npy")
    assert_close(np.load("y.npy").T, STANDARDIZED)
    np.save("x.npy", TIMES.astype(np.int64))
    succeeds("run layer_norm x.npy -o y.npy --normalized-shape 4")
    assert_close(np.load("y.npy"), STANDARDIZED)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: vknorm.layer_norm(x, 4),
        lambda x: vknorm.layer_norm(x * 2, 4),
        lambda x: vknorm.softmax(x.reshape(2, 1, 4)),
        lambda x: vknorm.moments(x.T, 0)[1],
        lambda x: vknorm.layer_norm(x[:, :3] * 2, 3),
        lambda x: vknorm.layer_norm(x[:1] * 1, 4),
        lambda x: vknorm.layer_norm(x[::-1, ::-1].copy(), 4),
        lambda x: vknorm.instance_norm((vknorm.asarray(np.zeros((4, 2))) + x.T).T[None]),
        lambda x: vknorm.layer_norm(x[:, :1] * 0 + x[0], 4),
        lambda x: vknorm.rms_norm(x - x[:, :1], 4),
        lambda x: vknorm.layer_norm(x * 0, 4, residual=x),
        lambda x: vknorm.layer_norm(vknorm.scale_shift(x, 2), 4),
        lambda x: vknorm.softmax(x * 0, mask=x),
        lambda x: vknorm.scale_shift(x[:1], 1, -1.7e9),
        lambda x: vknorm.batch_norm(x[:1], 1.7e9, 100),
    ],
)
def test_a_graph_refuses_an_argument_that_rounding_would_blur(function):
    rows = np.concatenate([TIMES, TIMES + 1e9])
    graph = vknorm.capture(function, rows)
    with raises(ValueError, BLURRED.format("array 0")):
        graph(rows)
    ordinary = normal((2, 4), "float64", deviation=1e6)
    assert_same_bits(graph(ordinary), graph(ordinary.astype(np.float32)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, t: vknorm.layer_norm(x, 4) + t * 1e-9,
        lambda x, t: vknorm.layer_norm(x, 4) * t,
        lambda x, t: vknorm.layer_norm(x, 4, t[0]),
        lambda x, t: vknorm.layer_norm(x + t * 1e-9, 4),
        lambda x, t: vknorm.scale_shift(t, 1e-9, 1.0),
        lambda x, t: vknorm.layer_norm(t.T * x, 4),
    ],
)
def test_a_graph_takes_times_whose_rounding_spoils_nothing(function):
    x = STEPS.astype(np.float32)
    graph = vknorm.capture(function, x, TIMES)
    assert_same_bits(graph(x, TIMES), graph(x, TIMES.astype(np.float32)))


def test_a_graph_follows_an_argument_through_a_kernel_and_into_the_statistics():
    doubling = kernel(
        "layout(binding = 0) readonly buffer X { float x[]; };"
        "layout(binding = 1) buffer Y { float y[]; };",
        "if (i < 4) y[i] = 2 * x[i];",
    )

    def through_kernel(x):
        doubling(x, y := vknorm.empty((1, 4)), threads=4)
        return vknorm.layer_norm(y, 4)

    with raises(ValueError, BLURRED.format("array 0")):
        vknorm.capture(through_kernel, TIMES * 1.0)(TIMES)
    start = np.full(4, 1.7e9)  # float32 holds it, but not its sum with the steps
    graph = vknorm.capture(lambda x, b: vknorm.layer_norm(x, 4, pre_bias=b), STEPS, start)
    with raises(ValueError, BLURRED.format("array 1")):
        graph(STEPS, start)
    x, mean = TIMES.astype(np.float32), TIMES[0]
    for function in (
        lambda x, mean: vknorm.batch_norm(x, mean, 100),
        lambda x, mean: vknorm.coefficients(mean, 100),
    ):
        with raises(ValueError, BLURRED.format("array 1")):
            vknorm.capture(function, x, mean)(x, mean)


@table(eps=[1e-5, 1e-12, 0])
def test_a_graph_takes_ordinary_data(eps):
    def chain(x):
        y = vknorm.group_norm(x[:, ::-1] / 255 - 0.5, 2, eps=eps)
        z = vknorm.batch_norm(x, *vknorm.moments(x, (0, 2)), eps=eps)
        return vknorm.softmax(x * 3), vknorm.rms_norm(y + x, 16), vknorm.scale_shift(z, 2, 1)

    x = normal((3, 4, 16), "float64")
    graph = vknorm.capture(chain, x)
    for data in x, x * 30, x * 50 + 128, np.round(x * 8000 + 30000).astype(np.int64), x * 1000:
        assert_same_bits(graph(data), graph(data.astype(np.float32)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: vknorm.layer_norm(x * 1e9, 4),
        lambda x: vknorm.layer_norm(1e3 * (1e6 * x), 4),
        lambda x: vknorm.rms_norm((x - 1) / 1e-9, 4),
        lambda x: vknorm.layer_norm(x * np.full(4, 1e9, np.float32), 4),
        lambda x: vknorm.moments(np.exp(20 * x), 1),
        lambda x: vknorm.softmax(x, scale=1e9),
        lambda x: vknorm.scale_shift(x, np.float32(1e9), np.float32(-1e9)),
    ],
)
def test_a_graph_refuses_a_small_argument_whose_rounding_it_would_enlarge(function):
    x = 1 + 1e-10 * STEPS
    with raises(ValueError, BLURRED.format("array 0")):
        vknorm.capture(function, x)(x)


def test_a_graph_takes_ordinary_masks():
    x, mask = normal((2, 4), "float64"), np.array([[0, 0, -1e9 - 0.1, -np.inf], [-1e9] * 4])
    graph = vknorm.capture(lambda x, mask: vknorm.softmax(x, mask=mask), x, mask)
    assert_same_bits(graph(x, mask), graph(x, mask.astype(np.float32)))


def test_a_graph_without_a_subtraction_takes_the_times():
    assert_close(vknorm.capture(lambda x: vknorm.rms_norm(x, 4), TIMES)(TIMES), np.ones((1, 4)))


BESIDE_X = {
    "residual": ("layer_norm", -1.7e9, {"normalized_shape": 4, "residual": TIMES}),
    "pre_bias": ("rms_norm", -1.7e9, {"normalized_shape": 4, "pre_bias": TIMES[0]}),
    "mean": ("batch_norm", 1.7e9, {"mean": TIMES[0], "var": 100}),
    "shift": ("scale_shift", -1.7e9, {"scale": 1, "shift": TIMES[0]}),
    "mask": ("softmax", -1.7e9, {"mask": 1.7e9 + STEPS / 10}),
}


@table(argument=list(BESIDE_X), place=[np.asarray, vknorm.asarray])
def test_the_offset_may_be_in_an_argument_beside_a_float32_x(argument, place):
    name, start, arguments = BESIDE_X[argument]
    x = place(np.full((1, 4), start, np.float32))
    y = getattr(vknorm, name)(x, **arguments)
    assert type(y) is type(x)
    assert_close(y, getattr(reference, name)(np.asarray(x), **arguments))


def test_an_array_keeps_its_dtype_and_its_outputs_beside_a_large_offset():
    x = vknorm.asarray(STEPS, np.float16)
    y = vknorm.layer_norm(x, 4, pre_bias=1.7e9)
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, STANDARDIZED, rtol=1e-3)
    x, total = vknorm.asarray(STEPS, np.float32), np.empty((1, 4))
    assert vknorm.layer_norm(x, 4, residual=TIMES, sum_out=total, out=x) is x
    assert_close(x, STANDARDIZED)
    assert_same_bits(total, TIMES + STEPS)


def test_ordinary_arguments_leave_an_array_on_the_device(transfers):
    x, row = vknorm.asarray(STEPS), normal(4, "float64")
    vknorm.layer_norm(x, 4, residual=row, pre_bias=row)
    vknorm.batch_norm(x, row + 120, vknorm.asarray([3600.0] * 4))
    vknorm.scale_shift(x, 58.4, 123.675)
    vknorm.softmax(x, mask=[0, 0, -1e9, -np.inf])
    assert transfers["down"] == []


@table(argument=["residual", "pre_bias", "mean", "shift"])
def test_capture_refuses_to_freeze_an_offset_that_rounding_would_blur(argument):
    name, _, arguments = BESIDE_X[argument]
    with pytest.raises(ValueError, match=f"^{argument} is float64 with an offset that float32"):
        vknorm.capture(lambda x: getattr(vknorm, name)(x, **arguments), STEPS)


def test_a_frozen_mask_loses_its_offset():
    x, mask = detail((3, 4)), np.concatenate([TIMES, np.full((1, 4), -1e9), [[0, 1, -1e9, 2]]])
    graph = vknorm.capture(lambda x: vknorm.softmax(x, mask=mask), x)
    assert_close(graph(x), reference.softmax(x, mask=mask))
    assert_close(vknorm.softmax(x, mask=mask), reference.softmax(x, mask=mask))


def test_coefficients_refuse_a_mean_that_their_shift_cannot_cancel():
    with pytest.raises(ValueError, match=r"^mean is float64, and too large beside the deviation"):
        vknorm.coefficients(*vknorm.moments(TIMES, 1))


def test_empty_wide_statistics_give_empty_coefficients():
    scale, shift = vknorm.coefficients(np.zeros(0), np.zeros(0))
    assert (scale.shape, shift.shape) == ((0,), (0,))
    assert scale.dtype == shift.dtype == np.float32
