"""The oracle against PyTorch in float64, and against values worked out by hand."""

import ast
import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

from vknorm import reference

pytestmark = pytest.mark.filterwarnings("error")

ACTIVATIONS = {
    None: lambda t: t,
    "relu": functional.relu,
    "silu": functional.silu,
    "SWISH": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda t: functional.gelu(t, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "hardswish": functional.hardswish,
    ("Leaky_ReLU", 0.25): lambda t: functional.leaky_relu(t, 0.25),
    ("clip", -0.5, 6): lambda t: t.clamp(-0.5, 6),
}

# Each operation that returns x's shape, on (N, 6, 4, 5): its arguments after x, PyTorch's
# version, and the elements that x[0, 2, 1, 1] takes part in.
SIX = np.linspace(0.5, 2, 6)
OPERATIONS = {
    "group_norm": ((3,), lambda t: functional.group_norm(t, 3), np.s_[0, 2:4]),
    "instance_norm": ((), functional.instance_norm, np.s_[0, 2]),
    "layer_norm": ((5,), lambda t: functional.layer_norm(t, (5,)), np.s_[0, 2, 1]),
    "rms_norm": ((5,), lambda t: functional.rms_norm(t, (5,), eps=2.0**-23), np.s_[0, 2, 1]),
    "batch_norm": (
        (SIX, SIX),
        lambda t: functional.batch_norm(t, torch.tensor(SIX), torch.tensor(SIX)),
        np.s_[0, 2, 1, 1],
    ),
    "local_response_norm": (
        (3,),
        lambda t: functional.local_response_norm(t, 3),
        np.s_[0, 1:4, 1, 1],
    ),
    "normalize": ((), functional.normalize, np.s_[0, :, 1, 1]),
    "scale_shift": ((SIX,), lambda t: t * torch.tensor(SIX)[:, None, None], np.s_[0, 2, 1, 1]),
}

every_operation = pytest.mark.parametrize("name", OPERATIONS)
both_layouts = pytest.mark.parametrize("channel_axis", [1, -1])
each_affine = pytest.mark.parametrize(
    ("weighted", "biased"), [(False, False), (True, False), (False, True), (True, True)]
)


@pytest.fixture
def normal():
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator, dtype=torch.float64)


def call(name, x, **kwargs):
    return getattr(reference, name)(x, *OPERATIONS[name][0], **kwargs)


def assert_same(got, expected):
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (np.float64, expected.shape)
    np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-11)


def test_imports_nothing_from_the_package():
    nodes = list(ast.walk(ast.parse(Path(reference.__file__).read_text())))
    modules = {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    modules |= {n.module for n in nodes if isinstance(n, ast.ImportFrom)}
    assert modules == {"__future__", "collections.abc", "math", "numpy", "numpy.typing", "typing"}


def test_the_table_covers_every_operation():
    others = "moments", "coefficients", "softmax", "log_softmax"  # which have tests of their own
    assert {*OPERATIONS, *others} == set(reference.__all__)


@every_operation
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_defaults_and_activations(normal, name, activation):
    x = 4 * normal(2, 6, 4, 5)
    expected = ACTIVATIONS[activation](OPERATIONS[name][1](x))
    assert_same(call(name, x, activation=activation, device="ignored"), expected)


@both_layouts
@each_affine
@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("spatial", [(), (7,), (5, 7), (2, 3, 5)])
def test_group_norm(normal, spatial, groups, weighted, biased, channel_axis):
    x = normal(2, 6, *spatial) + 3 * normal(6, *(1 for _ in spatial))
    weight, bias = normal(6) if weighted else None, normal(6) if biased else None
    # PyTorch's kernel does not take a bias on its own.
    expected = functional.group_norm(x, groups, weight if weighted else x.new_ones(6), bias, 1e-3)
    got = reference.group_norm(
        x.movedim(1, channel_axis), groups, weight, bias, 1e-3, channel_axis=channel_axis
    )
    assert_same(got, expected.movedim(1, channel_axis))


@both_layouts
@each_affine
def test_instance_norm(normal, weighted, biased, channel_axis):
    x = normal(2, 3, 5, 7)
    options = {"weight": normal(3) if weighted else None, "bias": normal(3) if biased else None}
    got = reference.instance_norm(
        x.movedim(1, channel_axis), **options, eps=0.1, channel_axis=channel_axis
    )
    assert_same(got, functional.instance_norm(x, **options, eps=0.1).movedim(1, channel_axis))


@each_affine
@pytest.mark.parametrize("tail", [(7,), (5, 7), (3, 5, 7)])
def test_layer_and_rms_norm(normal, tail, weighted, biased):
    x = normal(3, 5, 7) + 2
    weight, bias = normal(*tail) if weighted else None, normal(*tail) if biased else None
    arguments = x, tail, weight
    assert_same(
        reference.layer_norm(*arguments, bias, 0.1), functional.layer_norm(*arguments, bias, 0.1)
    )
    assert_same(reference.rms_norm(*arguments, 0.1), functional.rms_norm(*arguments, 0.1))


@each_affine
@pytest.mark.parametrize("channel_axis", [0, 1, 2, -1])
def test_batch_norm_and_scale_shift(normal, channel_axis, weighted, biased):
    x, mean, var = normal(2, 3, 5, 7), normal(3), normal(3).exp()
    weight, bias = normal(3) if weighted else None, normal(3) if biased else None
    expected = functional.batch_norm(x, mean, var, weight, bias, eps=0.1).movedim(1, channel_axis)
    x = x.movedim(1, channel_axis)
    got = reference.batch_norm(x, mean, var, weight, bias, eps=0.1, channel_axis=channel_axis)
    assert_same(got, expected)
    scale, shift = reference.coefficients(mean, var, weight, bias, 0.1)
    assert_same(reference.scale_shift(x, scale, shift, channel_axis=channel_axis), expected)


@pytest.mark.parametrize("channel_axis", [0, 1, 2, -1])
@pytest.mark.parametrize("size", [1, 2, 4, 5, 20])
def test_lrn_across_channels(normal, size, channel_axis):
    x, terms = normal(2, 7, 3, 5), (size, 0.7, 0.6, 2.0)
    expected = {
        "torch": functional.local_response_norm(x, *terms),
        "ONNX": functional.local_response_norm(x.flip(1), *terms).flip(1),
    }
    for window, y in expected.items():
        got = reference.local_response_norm(
            x.movedim(1, channel_axis), *terms, channel_axis=channel_axis, window=window
        )
        assert_same(got, y.movedim(1, channel_axis))


@both_layouts
@pytest.mark.parametrize(
    ("size", "window", "padding"),
    [(3, "torch", (1, 1)), (4, "torch", (2, 1)), (4, "onnx", (1, 2)), (9, "onnx", (4, 4))],
)
def test_lrn_within_a_channel(normal, size, window, padding, channel_axis):
    x = normal(2, 3, 5, 7)
    mean_square = functional.avg_pool2d(functional.pad(x * x, padding * 2), size, stride=1)
    options = {"channel_axis": channel_axis, "window": window, "within_channel": True}
    got = reference.local_response_norm(x.movedim(1, channel_axis), size, 0.7, **options)
    assert_same(got, (x / (1 + 0.7 * mean_square) ** 0.75).movedim(1, channel_axis))


@pytest.mark.parametrize("eps", [1e-12, 2.0])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("p", [1, 2])
def test_normalize(normal, p, axis, eps):
    x = normal(3, 4, 5)
    x[0] = 0
    assert_same(reference.normalize(x, p, axis, eps), functional.normalize(x, p, axis, eps))


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axes", [0, -1, (1, 2), (2, 0), (0, 1, 2)])
def test_moments(normal, axes, keepdims):
    x = normal(3, 4, 5) + 2
    var, mean = torch.var_mean(x, axes, correction=0, keepdim=keepdims)
    got = reference.moments(x, axes, keepdims=keepdims)
    assert_same(got[0], mean)
    assert_same(got[1], var)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_stages_make_group_norm(normal, weighted):
    x, bias = normal(2, 6, 5, 7) + 2, normal(6)
    weight = normal(6) if weighted else None
    terms = reference.coefficients(*reference.moments(x.reshape(2, 3, -1), -1), weight, bias)
    expected = functional.group_norm(x, 3, weight if weighted else x.new_ones(6), bias)
    assert_same(reference.scale_shift(x, *terms), expected)


@both_layouts
@pytest.mark.parametrize("name", ["group_norm", "instance_norm"])
@pytest.mark.parametrize("form", ["C", "1C", "NC", "as x"])
def test_fusions_by_channel(normal, name, form, channel_axis):
    x, residual, values = normal(2, 6, 4, 5), normal(1, 6, 4, 5), normal(3, 2, 6, 1, 1)
    values = values[:, :1] if form in ("C", "1C") else values
    s = x + residual + values[0]
    expected = functional.silu(OPERATIONS[name][1](s) * values[1] + values[2])

    def laid_out(t):
        return t.movedim(1, channel_axis)

    shapes = {"C": (6,), "1C": (1, 6), "NC": (2, 6), "as x": laid_out(values[0]).shape}
    pre_bias, weight, bias = values.reshape(3, *shapes[form])
    sum_out = np.empty(laid_out(x).shape)
    fused = {"residual": laid_out(residual), "pre_bias": pre_bias, "sum_out": sum_out}
    options = {"weight": weight, "bias": bias, "activation": "silu", "channel_axis": channel_axis}
    assert_same(call(name, laid_out(x), **fused, **options), laid_out(expected))
    assert_same(sum_out, laid_out(s))


def test_rank_three_values_align_as_in_numpy(normal):
    x, scale = normal(6, 6, 6, 6), normal(6, 1, 1)
    assert_same(reference.scale_shift(x, scale, channel_axis=-1), x * scale)


def test_batch_norm_takes_statistics_for_each_sample(normal):
    x = normal(2, 3, 5, 7)
    got = reference.batch_norm(x, *reference.moments(x, (2, 3)))
    assert_same(got, functional.instance_norm(x))


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize("shape", [(5,), (2, 1, 5)])
def test_fusions_by_row_update_in_place(normal, name, shape):
    x, residual, pre_bias, weight = normal(2, 3, 5), normal(2, 3, 5), normal(*shape), normal(*shape)
    s = x + residual + pre_bias
    x, residual = x.numpy(), residual.numpy()
    got = call(
        name, x, weight=weight, residual=residual, pre_bias=pre_bias, sum_out=residual, out=x
    )
    assert got is x
    assert_same(x, OPERATIONS[name][1](s) * weight)
    assert_same(residual, s)


@every_operation
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int8, bool])
def test_input_is_widened(normal, name, dtype):
    x = (4 * normal(2, 6, 4, 5)).numpy().astype(dtype)
    assert_same(call(name, x), OPERATIONS[name][1](torch.tensor(x.astype(np.float64))))


@every_operation
@pytest.mark.parametrize("dtype", [np.float64, np.float16, ml_dtypes.bfloat16])
def test_out_may_be_the_input(normal, name, dtype):
    x = normal(2, 6, 4, 5).numpy().astype(dtype)
    expected = call(name, x).astype(dtype)
    assert call(name, x, out=x) is x
    assert x.tobytes() == expected.tobytes()


def test_float64_and_integers_are_not_rounded():
    assert_same(reference.layer_norm([2**30, 2**30 + 2], 2, eps=0), [-1, 1])
    assert_same(reference.layer_norm([1, 1 + 2.0**-40], 2, eps=0), [-1, 1])


@every_operation
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_nan_spoils_its_own_group_only(normal, name, activation):
    x = normal(2, 6, 4, 5).numpy()
    expected = call(name, x, activation=activation)
    expected[OPERATIONS[name][2]] = x[0, 2, 1, 1] = np.nan
    np.testing.assert_array_equal(call(name, x, activation=activation), expected)


@every_operation
@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e300])
def test_extremes_touch_their_own_group_only(normal, name, value):
    x = normal(2, 6, 4, 5).numpy()
    expected = call(name, x).astype(np.float16)
    x[0, 2, 1, 1] = value
    got = call(name, x, out=np.empty_like(expected))
    got[OPERATIONS[name][2]] = expected[OPERATIONS[name][2]]
    np.testing.assert_array_equal(got, expected)


@every_operation
@pytest.mark.parametrize("shape", [(0, 6, 4, 5), (2, 6, 0, 5)])
def test_empty_input(name, shape):
    assert_same(call(name, np.empty(shape), activation="gelu"), np.empty(shape))


def test_moments_of_nothing_are_nan():
    for moment in reference.moments(np.empty((2, 0)), 1):
        assert_same(moment, [np.nan, np.nan])


@pytest.mark.parametrize("far", [100, 1e4, 1e300, math.inf])
def test_activations_reach_their_limits(far):
    limits = dict.fromkeys(["relu", "silu", "gelu", "gelu_tanh", "hardswish"], (0, far))
    limits |= {"sigmoid": (0, 1), "tanh": (-1, 1)}
    limits |= {("leaky_relu", 0.5): (-far / 2, far), ("clip", -1, 6): (-1, 6)}
    for activation, limit in limits.items():
        assert_same(reference.scale_shift([[-far, far]], [1, 1], activation=activation)[0], limit)


def test_constant_groups_give_the_bias(normal):
    x = np.full((1, 2, 513, 1025), 100.1, np.float32)
    assert np.unique(reference.group_norm(x, 2, bias=[3, 4])).tolist() == [3, 4]
    bias = normal(27)
    assert_same(reference.group_norm(normal(7, 27), 27, bias=bias), bias.expand(7, 27))
    zeros = np.zeros((2, 8), np.float16)
    assert_same(reference.layer_norm(zeros, 8, eps=1e-12), zeros)


def test_a_large_mean_cancels():
    assert_same(reference.layer_norm([1e9 - 1, 1e9 + 1], 2, eps=0), [-1, 1])


def test_eps_is_under_the_root():
    assert reference.layer_norm([-0.001, 0.001], 2).round(4).tolist() == [-0.3015, 0.3015]
    assert_same(reference.rms_norm(np.ones((2, 8)), 8, eps=3), np.full((2, 8), 0.5))
    assert_same(reference.rms_norm(np.ones((2, 8)), 8, eps=15), np.full((2, 8), 0.25))


@pytest.mark.parametrize(
    ("window", "divisors"), [("torch", [2, 6, 14, 26]), ("onnx", [6, 14, 26, 17])]
)
def test_even_lrn_windows(window, divisors):
    x = np.array([[1, 2, 3, 4]])
    assert_same(reference.local_response_norm(x, 2, 2, 1, 1, window=window), x / divisors)


def test_float16_lrn_does_not_overflow():
    y = reference.local_response_norm(np.full((1, 8, 2, 2), 300, np.float16), 5)
    assert np.unique(y[:, 2:6].round(2)).tolist() == [53.35]


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "message"),
    [
        ("group_norm", (4,), {}, "num_groups must divide the 6 channels, got 4"),
        ("group_norm", (2,), {"channel_axis": 0}, "channel_axis cannot be 0"),
        ("group_norm", (2,), {"channel_axis": 3}, "channel_axis 3 is out of range"),
        ("group_norm", (2, np.ones(5)), {}, r"shape \(5,\) do not fit axis 1"),
        ("group_norm", (2,), {"out": np.empty((1, 2, 6, 5))}, "out must have shape"),
        ("group_norm", (2,), {"activation": "leaky_relu"}, "unknown activation"),
        ("scale_shift", (np.ones((2, 2)),), {"channel_axis": 0}, "do not fit axis 0"),
        ("layer_norm", (6,), {}, "normalized_shape"),
        ("layer_norm", (5, np.ones((6, 5))), {}, r"need shape \(5,\) or rank 3"),
        ("local_response_norm", (3,), {"window": "caffe"}, "window"),
        ("local_response_norm", (3,), {"within_channel": True}, "rank 4"),
        ("normalize", (3,), {}, "p must be 1 or 2"),
    ],
)
def test_mistakes_are_refused(name, args, kwargs, message):
    with pytest.raises(ValueError, match=message):
        getattr(reference, name)(np.ones((2, 6, 5)), *args, **kwargs)


def test_complex_input_is_refused():
    with pytest.raises(TypeError, match="complex"):
        reference.normalize([[1j]])
