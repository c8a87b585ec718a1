"""Each mistake gets its whole message, and changes nothing."""

import sys

import numpy as np
import pytest
from support import SHAPED, assert_same_bits, example, normal, raises, table

import vknorm

pytestmark = pytest.mark.filterwarnings("error")

SHAPE = (2, 6, 5, 4)
ones = np.ones
KNOWN_DTYPES = (
    "dtype must be one of float32, float16, bfloat16, bool, int8, uint8, int16, uint16, int32, "
    "uint32, int64; got"
)
NOT_NEGATIVE = "must be a finite number that is not negative; got"
PER_CHANNEL = (
    "must have shape (6,) or (2, 6) or (2, 6, 1, 1) for x of shape (2, 6, 5, 4) "
    "with channels on axis 1; got"
)
PER_ELEMENT = "must have shape (4,), or have 4 axes and broadcast to x's shape (2, 6, 5, 4); got"
NHWC, NCHW = "(NHWC data? pass channel_axis=-1)", "(NCHW data? pass channel_axis=1)"
ACTIVATION = (
    "activation must be None, 'relu', 'silu', 'swish', 'gelu', 'gelu_tanh', 'sigmoid', 'tanh', "
    "'hardswish', ('leaky_relu', slope) or ('clip', low, high); got"
)
CLIP = (
    "activation ('clip', low, high) needs two numbers, which may be infinite, with low <= high; got"
)
DIVIDE = "num_groups must divide the {} channels on axis {} of x's shape (2, 6, 5, 4); got"
AXIS = "must be from -4 to 3 for x of shape (2, 6, 5, 4); got"
TRAILING = "normalized_shape must be the last axes of x's shape (2, 6, 5, 4); got"

VALUE_ERRORS = {
    "group_norm": [
        ({"num_groups": 5}, f"{DIVIDE.format(6, 1)} 5"),
        ({"num_groups": 4}, f"{DIVIDE.format(6, 1)} 4 {NHWC}"),
        ({"num_groups": 3, "channel_axis": -1}, f"{DIVIDE.format(4, 3)} 3 {NCHW}"),
        ({"num_groups": 0}, "num_groups must be an integer of at least 1; got 0"),
        ({"num_groups": 2.0}, "num_groups must be an integer of at least 1; got 2.0"),
        ({"num_groups": True}, "num_groups must be an integer of at least 1; got True"),
        ({"num_groups": {2}}, "num_groups cannot be a set; got {2}"),
        ({"channel_axis": 4}, f"channel_axis {AXIS} 4"),
        ({"channel_axis": "NHWC"}, "channel_axis must be an integer; got 'NHWC'"),
        ({"channel_axis": -4}, "channel_axis cannot be axis 0, which is the batch; got -4"),
        ({"weight": ones(3)}, f"weight {PER_CHANNEL} (3,)"),
        ({"weight": ones(4)}, f"weight {PER_CHANNEL} (4,) {NHWC}"),
        ({"bias": ones((6, 1))}, f"bias {PER_CHANNEL} (6, 1)"),
        ({"pre_bias": ones(SHAPE)}, f"pre_bias {PER_CHANNEL} (2, 6, 5, 4)"),
        (
            {"channel_axis": -1},
            "weight must have shape (4,) or (2, 4) or (2, 1, 1, 4) for x of shape (2, 6, 5, 4) "
            f"with channels on axis 3; got (6,) {NCHW}",
        ),
        ({"residual": ones(6)}, "residual must broadcast to x's shape (2, 6, 5, 4); got (6,)"),
        (
            {"residual": ones((1, *SHAPE))},
            "residual must broadcast to x's shape (2, 6, 5, 4); got (1, 2, 6, 5, 4)",
        ),
        ({"sum_out": ones(4)}, "sum_out must have x's shape (2, 6, 5, 4); got (4,)"),
        ({"sum_out": ones(SHAPE, int)}, "sum_out must have a floating-point dtype; got int64"),
        ({"eps": -1e-5}, f"eps {NOT_NEGATIVE} -1e-05"),
        ({"eps": np.nan}, f"eps {NOT_NEGATIVE} nan"),
        ({"eps": np.inf}, f"eps {NOT_NEGATIVE} inf"),
        ({"eps": 1e39}, f"eps {NOT_NEGATIVE} 1e+39"),
        ({"eps": 10**400}, f"eps {NOT_NEGATIVE} {10**400}"),
        ({"eps": None}, f"eps {NOT_NEGATIVE} None"),
        ({"eps": "1e-5"}, f"eps {NOT_NEGATIVE} '1e-5'"),
        ({"activation": "mish"}, f"{ACTIVATION} 'mish'"),
        ({"activation": "leaky_relu"}, f"{ACTIVATION} 'leaky_relu'"),
        ({"activation": ("relu", 6)}, f"{ACTIVATION} ('relu', 6)"),
        ({"activation": ()}, f"{ACTIVATION} ()"),
        ({"activation": abs}, f"{ACTIVATION} <built-in function abs>"),
        ({"activation": ("clip", 6, 0)}, f"{CLIP} ('clip', 6, 0)"),
        ({"activation": ("clip", 0, None)}, f"{CLIP} ('clip', 0, None)"),
        ({"activation": ("clip", np.nan, 1)}, f"{CLIP} ('clip', nan, 1)"),
        (
            {"activation": ("leaky_relu", np.inf)},
            "leaky_relu's slope must be a finite number; got inf",
        ),
    ],
    "instance_norm": [
        ({"channel_axis": 0}, "channel_axis cannot be axis 0, which is the batch; got 0"),
        ({"eps": -1}, f"eps {NOT_NEGATIVE} -1"),
    ],
    "layer_norm": [
        ({"normalized_shape": 6}, f"{TRAILING} (6,)"),
        ({"normalized_shape": ()}, f"{TRAILING} ()"),
        ({"normalized_shape": (1, *SHAPE)}, f"{TRAILING} (1, 2, 6, 5, 4)"),
        ({"normalized_shape": -1}, f"{TRAILING} (-1,)"),
        ({"normalized_shape": (5, 4.5)}, "each of normalized_shape must be an integer; got 4.5"),
        ({"bias": ones(5)}, f"bias {PER_ELEMENT} (5,)"),
        (
            {"weight": ones((2, 4))},
            f"weight {PER_ELEMENT} (2, 4) (one set for each sample? reshape it to (2, 1, 1, 4))",
        ),
    ],
    "rms_norm": [
        ({"eps": -1}, f"eps {NOT_NEGATIVE} -1"),
        ({"pre_bias": ones((5, 4))}, f"pre_bias {PER_ELEMENT} (5, 4)"),
    ],
    "batch_norm": [
        ({"mean": ones(5)}, f"mean {PER_CHANNEL} (5,)"),
        ({"var": ones(4)}, f"var {PER_CHANNEL} (4,) {NHWC}"),
        ({"eps": -1}, f"eps {NOT_NEGATIVE} -1"),
    ],
    "scale_shift": [
        ({"shift": ones(5)}, f"shift {PER_CHANNEL} (5,)"),
        (
            {"channel_axis": 0, "scale": ones((2, 2))},
            "scale must have shape (2,) or (2, 1, 1, 1) for x of shape (2, 6, 5, 4) with channels "
            "on axis 0; got (2, 2) (there are no per-sample values when the channel axis is 0)",
        ),
    ],
    "local_response_norm": [
        ({"size": 0}, "size must be an integer of at least 1; got 0"),
        ({"alpha": -1}, f"alpha {NOT_NEGATIVE} -1"),
        ({"k": np.inf}, f"k {NOT_NEGATIVE} inf"),
        ({"beta": np.nan}, "beta must be a finite number; got nan"),
        ({"window": "caffe"}, "window must be 'torch' or 'onnx'; got 'caffe'"),
        ({"within_channel": "no"}, "within_channel must be True or False; got 'no'"),
        (
            {"within_channel": True, "channel_axis": 2},
            "within_channel needs NCHW or NHWC data: 4 axes, with channel_axis 1 or -1, or 5 with "
            "(1, -1); got shape (2, 6, 5, 4) with channel_axis=2",
        ),
    ],
    "normalize": [
        ({"p": 3}, "p must be 1 or 2; got 3"),
        ({"p": True}, "p must be 1 or 2; got True"),
        ({"axis": -5}, f"axis {AXIS} -5"),
        ({"axis": ()}, "axis must name at least one axis; got ()"),
        ({"eps": -1}, f"eps {NOT_NEGATIVE} -1"),
    ],
    "moments": [
        ({"axes": (0, 4)}, f"axes {AXIS} 4"),
        ({"axes": (3, -1)}, "axes must name each axis once; got (3, -1)"),
        ({"keepdims": "yes"}, "keepdims must be True or False; got 'yes'"),
    ],
}


@pytest.mark.parametrize("move", [np.copy, vknorm.asarray])
@pytest.mark.parametrize(
    ("name", "wrong", "message"),
    [
        pytest.param(name, wrong, message, id=f"{name}-{'-'.join(wrong)}-{index}")
        for name, rows in VALUE_ERRORS.items()
        for index, (wrong, message) in enumerate(rows)
    ],
)
def test_a_bad_argument_is_refused_and_changes_nothing(name, wrong, message, move):
    x, out = move(normal(SHAPE)), move(normal(SHAPE, seed=1))
    for outputs in [{}] if name == "moments" else [{"out": out}, {"out": x}]:
        with raises(ValueError, message):
            getattr(vknorm, name)(x, **example(name, SHAPE) | wrong, **outputs)
    assert_same_bits(x, normal(SHAPE))
    assert_same_bits(out, normal(SHAPE, seed=1))


def assert_a_misplaced_weight_is_named(weight):
    x = vknorm.asarray(normal(SHAPE))
    for name in "layer_norm", "rms_norm":
        message = (
            "normalized_shape must be the lengths of x's last axes; got an array of floats "
            f"(a weight? it comes third, as in {name}(x, x.shape[-1], weight))"
        )
        with raises(ValueError, message):
            getattr(vknorm, name)(x, weight)
    with raises(ValueError, "num_groups must be an integer of at least 1; got an array of floats"):
        vknorm.group_norm(x, weight)
    with raises(ValueError, f"eps {NOT_NEGATIVE} an array of floats"):
        vknorm.rms_norm(x, 4, None, weight)


@pytest.mark.parametrize("move", [np.copy, np.ndarray.tolist, vknorm.asarray])
@table(shape=[(4,), (5, 4)])
def test_a_weight_in_the_place_of_an_option(shape, move):
    assert_a_misplaced_weight_is_named(move(normal(shape)))


def test_a_tensor_in_the_place_of_an_option(torch):
    assert_a_misplaced_weight_is_named(torch.nn.LayerNorm(4).weight)


def read_only(array):
    array.flags.writeable = False
    return array


@table(name=SHAPED)
@pytest.mark.parametrize(
    ("out", "message"),
    [
        (ones((2, 6, 20)), "out must have x's shape (2, 6, 5, 4); got (2, 6, 20)"),
        (ones(SHAPE, np.int32), "out must have a floating-point dtype; got int32"),
        (ones(SHAPE, np.complex64), "out must have a floating-point dtype; got complex64"),
        (read_only(ones(SHAPE)), "out must be writable; got a read-only array"),
        (
            np.lib.stride_tricks.as_strided(ones(4), SHAPE, (0, 0, 0, 8)),
            "out must have its own memory for each element; got a broadcast view",
        ),
        (ones(SHAPE).tolist(), "out must be a NumPy array or a vknorm.Array; got list"),
    ],
    ids=["shape", "integer", "complex", "read-only", "broadcast", "list"],
)
def test_a_bad_out(name, out, message):
    with raises(ValueError, message):
        getattr(vknorm, name)(normal(SHAPE), **example(name, SHAPE), out=out)
    assert (np.asarray(out) == 1).all()


@table(name=SHAPED)
def test_a_tensor_is_a_bad_out(name, torch):
    test_a_bad_out(
        name, torch.ones(SHAPE), "out must be a NumPy array or a vknorm.Array; got Tensor"
    )


@pytest.mark.parametrize("move", [np.copy, vknorm.asarray])
def test_out_and_sum_out_must_not_overlap(move):
    both = move(ones((3, 4), np.float32))
    for out, sum_out in (both[:2], both[:2]), (both[:2], both[1:]):
        message = "out and sum_out must not overlap; sum_out may be x or residual instead"
        with raises(ValueError, message):
            vknorm.layer_norm(normal((2, 4)), 4, sum_out=sum_out, out=out)
    assert (np.asarray(both) == 1).all()


def test_a_bad_out_leaves_sum_out_alone():
    stream = vknorm.asarray(ones((2, 4)))
    with raises(ValueError, "out must have x's shape (2, 4); got (4,)"):
        vknorm.rms_norm(stream, 4, residual=stream, sum_out=stream, out=ones(4))
    assert (stream.numpy() == 1).all()


@pytest.mark.parametrize("argument", ["x", "weight", "residual"])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (ones(2, np.complex64), "{} must hold real numbers; got dtype complex64"),
        (ones(2, object), "{} must hold real numbers; got dtype object"),
        ([1, None], "{} must hold real numbers; got dtype object"),
        (["1", "2"], "{} must hold real numbers; got dtype <U1"),
        (b"12", "{} must hold real numbers; got dtype |S2"),
        (ones(2, "m8[s]"), "{} must hold real numbers; got dtype timedelta64[s]"),
        (ones(2, [("a", "f4")]), "{} must hold real numbers; got dtype [('a', '<f4')]"),
        (np.zeros(2, "V4"), "{} must hold real numbers; got dtype |V4"),
        (np.ma.ones(2), "{0} is a masked array, whose mask would be ignored; use {0}.filled()"),
    ],
)
def test_data_that_is_not_real(argument, value, message):
    with raises(TypeError, message.format(argument)):
        vknorm.layer_norm(**{"x": ones(2), "normalized_shape": 2, argument: value})
    with raises(TypeError, message.format("a")):
        vknorm.asarray(value)


@pytest.mark.parametrize("argument", ["x", "weight", "residual"])
def test_tensors_that_cannot_be_read(argument, torch):
    conjugated, meta = torch.ones(2, dtype=torch.complex64).conj(), torch.ones(2, device="meta")
    test_data_that_is_not_real(
        argument, conjugated, "{} must hold real numbers; got dtype complex64"
    )
    test_data_that_is_not_real(argument, meta, "{0} is a tensor on meta; pass {0}.cpu()")


def test_a_ragged_list():
    with pytest.raises(ValueError, match="inhomogeneous") as numpys:
        np.asarray([[1, 2], [3]])
    with raises(ValueError, f"x is not a rectangular array: {numpys.value}"):
        vknorm.layer_norm([[1, 2], [3]], 2)


def test_dlpack_that_the_host_cannot_read():
    class Elsewhere:
        def __dlpack__(self, **_):
            raise BufferError("not in host memory")

    with raises(TypeError, "x cannot be read on the host through DLPack: not in host memory"):
        vknorm.layer_norm(Elsewhere(), 2)


@pytest.mark.parametrize(
    ("name", "arguments", "missing"),
    [
        ("layer_norm", (None, 2), "x"),
        ("batch_norm", ([[1]], None, [1]), "mean"),
        ("batch_norm", ([[1]], [1], None), "var"),
        ("scale_shift", ([[1]], None, [1]), "scale"),
        ("coefficients", (None, [1]), "mean"),
        ("coefficients", ([1], None), "var"),
        ("asarray", (None,), "a"),
    ],
)
def test_a_missing_array(name, arguments, missing):
    with raises(TypeError, f"{missing} must be an array; got None"):
        getattr(vknorm, name)(*arguments)


FITS = (
    "must have shape (C,) or (N, C), with the N and C of the other arguments and C a multiple of "
    "the 3 groups of mean's shape (2, 3); got"
)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        (
            "group_norm",
            (ones(4), 2),
            "x must have at least 2 axes, such as (N, C, H, W); got shape (4,)",
        ),
        ("normalize", (ones(4),), "axis must be from -1 to 0 for x of shape (4,); got 1"),
        (
            "moments",
            (1.0, 0),
            "axes must be an axis, which a scalar does not have, for x of shape (); got 0",
        ),
        (
            "moments",
            (ones((2, 0)), 1),
            "axes must not include an empty axis of x's shape (2, 0); got 1",
        ),
        (
            "layer_norm",
            (ones((2, 2, 4)), 4, ones((2, 4))),
            "weight must have shape (4,), or have 3 axes and broadcast to x's shape (2, 2, 4); "
            "got (2, 4) (one set for each sample? reshape it to (2, 1, 4))",
        ),
        (
            "local_response_norm",
            (ones((1, 20000)), 16385),
            "size must give a window of at most 16384 elements; got 16385",
        ),
        (
            "coefficients",
            (ones((1, 1, 1)), 1),
            "mean must have shape (G,) or (N, G); got (1, 1, 1)",
        ),
        ("coefficients", (ones(3), ones(2)), "var must have mean's shape (3,); got (2,)"),
        ("coefficients", (*ones((2, 2, 3)), ones(4)), f"weight {FITS} (4,)"),
        ("coefficients", (*ones((2, 2, 3)), ones((3, 6))), f"weight {FITS} (3, 6)"),
        ("coefficients", (*ones((2, 2, 3)), ones(6), ones(3)), f"bias {FITS} (3,)"),
        ("coefficients", (ones(3), ones(3), None, None, -1), f"eps {NOT_NEGATIVE} -1"),
        ("asarray", ([1], "float64"), f"{KNOWN_DTYPES} float64"),
        ("empty", (3, "half32"), f"{KNOWN_DTYPES} 'half32'"),
        ("empty", ((2, -1),), "each of shape must be an integer of at least 0; got -1"),
    ],
)
def test_a_bad_shape_or_dtype(name, arguments, message):
    with raises(ValueError, message):
        getattr(vknorm, name)(*arguments)


def test_an_earlier_good_call_does_not_let_a_bad_one_through():
    vknorm.group_norm(ones((1, 2)), 1)
    for wrong in 1.0, True:
        with raises(ValueError, f"num_groups must be an integer of at least 1; got {wrong}"):
            vknorm.group_norm(ones((1, 2)), wrong)


def test_bfloat16_without_ml_dtypes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with raises(TypeError, "bfloat16 needs the ml_dtypes package: `pip install ml_dtypes`"):
        vknorm.empty(2, "bfloat16")


def test_arrays_of_two_devices(device):
    with vknorm.Device() as other:
        x, weight = vknorm.asarray(ones(2)), vknorm.asarray(ones(2), device=other)
        with raises(
            ValueError,
            f"weight lives on another Device ({other!r}) than the arrays before it ({device!r}); "
            "move it with vknorm.asarray(weight, device=...)",
        ):
            vknorm.layer_norm(x, 2, weight)
