"""Arrays on the device, and their views as input and as `out`."""

import gc
import pickle

import numpy as np
import pytest
from support import (
    DTYPES,
    SHAPED,
    affine,
    assert_same_bits,
    checked,
    example,
    normal,
    on,
    raises,
    table,
)

import vknorm
from vknorm._api.device import engine_of

pytestmark = pytest.mark.filterwarnings("error")

# How to take a view of shape (2, 6, 3, 5) from memory of each shape.
VIEWS = {
    "padded rows": ((2, 6, 3, 7), lambda a: a[..., 1:6]),
    "channel slice": ((2, 9, 3, 5), lambda a: a[:, 1:7]),
    "transpose": ((2, 3, 5, 6), lambda a: a.transpose(0, 3, 1, 2)),
    "every other": ((2, 6, 3, 10), lambda a: a[..., 1::2]),
    "reversed": ((2, 6, 3, 5), lambda a: a[::-1, :, :, ::-1]),
    "odd start": ((183,), lambda a: a[1:181].reshape(2, 6, 3, 5)),
    "aligned start": ((256,), lambda a: a[8:188].reshape(2, 6, 3, 5)),
}
SHAPE = (2, 6, 3, 5)


@table(dtype=DTYPES)
def test_attributes(device, dtype):
    x = normal((2, 3, 5), dtype).transpose(1, 0, 2)
    a = vknorm.asarray(x)
    for name in "shape", "ndim", "size", "nbytes", "dtype", "strides":
        assert getattr(a, name) == getattr(x, name)
    assert (len(a), a.device) == (3, device)
    assert a.numpy().strides == x.strides
    assert_same_bits(a, x)


def test_reading_gives_a_copy():
    a = vknorm.asarray([1, 2])
    a.numpy()[0] = np.asarray(a)[1] = 9
    assert_same_bits(np.asarray(a, np.float64), np.float64([1, 2]))
    with raises(ValueError, "an Array lives on its device, so NumPy cannot have it without a copy"):
        a.__array__(copy=False)


@table(source=DTYPES, target=DTYPES, kind=["numpy", "device"])
def test_asarray_converts(source, target, kind):
    x = np.arange(-7, 8).reshape(3, 5).astype(DTYPES[source]).T
    a = vknorm.asarray(vknorm.asarray(x) if kind == "device" else x, DTYPES[target])
    assert a.strides == x.astype(DTYPES[target]).strides
    assert_same_bits(a, x.astype(DTYPES[target]))


def test_asarray_returns_an_array_that_already_fits(device):
    a = vknorm.asarray([1, 2], "float16")
    assert vknorm.asarray(a) is a
    assert vknorm.asarray(a, np.float16, device) is a
    assert vknorm.asarray(a, device=device.info.index) is a


def test_asarray_moves_between_devices():
    with vknorm.Device() as other:
        moved = vknorm.asarray(vknorm.asarray([1, 2]), device=other)
        assert moved.device is other
        assert vknorm.normalize(moved, axis=0).device is other
        assert moved.numpy().tolist() == [1, 2]


@table(shape=[(), 3, (2, 3), [2, 0, 3]], dtype=DTYPES)
def test_empty(shape, dtype):
    a, expected = vknorm.empty(shape, dtype), np.empty(shape, DTYPES[dtype])
    assert (a.shape, a.dtype, a.numpy().shape) == (expected.shape, expected.dtype, expected.shape)
    assert a.size == 0 or a.strides == expected.strides


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[1],
        lambda a: a[-1, np.int64(2), 3],
        lambda a: a[:, None, ::-2, 1:],
        lambda a: a[..., 3],
        lambda a: a[5:],
        lambda a: a[()],
        lambda a: a.T[1:, 0],
        lambda a: a.transpose(),
        lambda a: a.transpose([1, -1, 0]),
        lambda a: a.reshape(-1, 5)[1::2],
        lambda a: a.reshape((5, 6)).T,
        lambda a: a.T.reshape(-1),
        lambda a: a[:, 1:].reshape(2, 2, 5, 1),
        lambda a: a[0, 0, :1].reshape(()),
        lambda a: a[:0].reshape(-1, 5),
    ],
)
@table(dtype=["float32", "float16"])
def test_views_are_numpys(view, dtype):
    x = normal((2, 3, 5), dtype)
    assert_same_bits(view(vknorm.asarray(x)), view(x))


def test_dlpack_gives_a_copy():
    x = normal((2, 3), "float16").T
    assert_same_bits(np.from_dlpack(vknorm.asarray(x)), x)


def test_dlpack_says_how_to_get_bfloat16():
    message = "NumPy's DLPack has no bfloat16; pass the Array's .astype('float32')"
    with raises(BufferError, message):
        np.from_dlpack(vknorm.zeros(2, "bfloat16"))


def test_pytorch_gets_a_copy(torch):
    x = normal((2, 3), "float16").T
    assert_same_bits(torch.as_tensor(vknorm.asarray(x)), x)
    assert_same_bits(torch.from_dlpack(vknorm.asarray(x)), x)


def test_iteration_gives_the_rows():
    assert [row.numpy().tolist() for row in vknorm.asarray([[1, 2], [3, 4]])] == [[1, 2], [3, 4]]


def test_a_view_shares_and_keeps_its_memory():
    a = vknorm.asarray(np.zeros((2, 4)))
    view = a.reshape(4, 2).T[1:]
    vknorm.scale_shift(np.ones((1, 4)), [1, 2, 3, 4], out=view)
    assert a.numpy().tolist() == [[0, 1, 0, 2], [0, 3, 0, 4]]
    del a
    gc.collect()
    assert not vknorm.asarray(np.zeros((2, 4))).numpy().any()
    assert view.numpy().tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda a: a[2], IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        (lambda a: a.reshape(4), ValueError, "cannot reshape an Array of shape (2, 3) into (4,)"),
        (
            lambda a: a.reshape(-1, -1),
            ValueError,
            "cannot reshape an Array of shape (2, 3) into (-1, -1)",
        ),
        (
            lambda a: a.transpose(0),
            ValueError,
            "axes must name all 2 axes of shape (2, 3); got (0,)",
        ),
        (lambda a: a.transpose(0, 0), ValueError, "repeated axis in `axes` argument"),
        (
            lambda a: len(a[0, 0]),
            TypeError,
            "an Array with no axes has no length; another library may need an Array's .numpy()",
        ),
        (lambda a: type(a)(), TypeError, "make an Array with vknorm.asarray or vknorm.empty"),
        (lambda a: type(a)([1.0]), TypeError, "make an Array with vknorm.asarray or vknorm.empty"),
        (pickle.dumps, TypeError, "an Array cannot be pickled; use its .numpy()"),
    ],
)
def test_mistakes(mistake, kind, message):
    with raises(kind, message):
        mistake(vknorm.empty((2, 3)))


@table(
    x_kind=["numpy", "device"], weight_kind=["numpy", "device"], out_kind=[None, "numpy", "device"]
)
def test_the_result_is_of_outs_kind_or_else_xs(x_kind, weight_kind, out_kind):
    move = {"numpy": np.copy, "device": vknorm.asarray, None: lambda _: None}
    x, out = move[x_kind](normal(SHAPE)), move[out_kind](np.zeros(SHAPE, np.float32))
    y = checked("group_norm", x, 2, move[weight_kind](affine(6)["weight"]), out=out)
    assert type(y) is type(x if out is None else out)


def test_calls_on_arrays_are_queued_without_waiting(device):
    x = normal(SHAPE)
    a, weight = vknorm.asarray(x), affine(6)["weight"]

    def chain(x):
        return vknorm.local_response_norm(vknorm.group_norm(x, 2, weight), 5)

    expected = chain(x)
    queue = engine_of(device).session.stream.queue
    submitted = queue.submitted
    y = chain(a)
    assert queue.submitted == submitted
    assert_same_bits(y, expected)


@pytest.mark.slow
@table(every=4, name=SHAPED, view=VIEWS, dtype=["float32", "float16"])
def test_a_view_as_input_and_as_out(name, view, dtype):
    shape, take = VIEWS[view]
    host, arguments = normal(shape, dtype), example(name, SHAPE)
    memory = vknorm.asarray(host)
    checked(name, take(memory), **arguments)
    assert_same_bits(memory, host)
    for x in vknorm.asarray(normal(SHAPE, dtype, seed=1)), take(memory):
        take(host)[...] = checked(name, x, **arguments, out=take(memory)).numpy()
        assert_same_bits(memory, host)


@pytest.mark.slow
@table(
    every=2,
    plan=["software", "software_split", "gpu", "split", "minimum"],
    name=["group_norm", "layer_norm", "scale_shift", "local_response_norm"],
    axis=[1, -1],
)
def test_the_other_half_of_the_last_word_is_kept(plan, name, axis):
    shape, host = (3, 5, 67), normal(1024, "float16")
    memory = vknorm.asarray(host)
    view = memory[8:1013].reshape(shape)
    with on(plan):
        checked(name, view, **example(name, shape, channel_axis=axis), out=view)
    host[8:1013] = view.numpy().ravel()
    assert_same_bits(memory, host)


@pytest.mark.slow
@table(view=VIEWS, plan=[None, "minimum"])
def test_a_view_as_the_residual_stream(view, plan):
    shape, take = VIEWS[view]
    host, x = normal(shape, "float16"), normal(SHAPE, "float16", seed=1)
    host, x = np.rint(host * 8), np.rint(x * 8)  # so that the sums are exact
    memory = vknorm.asarray(host)
    with on(plan):
        checked("rms_norm", vknorm.asarray(x), 5, residual=take(memory), sum_out=take(memory))
    take(host)[...] += x
    np.testing.assert_array_equal(memory, host)


@table(dtype=["float32", "float16"])
def test_views_as_parameters(dtype):
    packed = vknorm.asarray(normal((2, 19), dtype, mean=1, deviation=0.1))
    checked(
        "group_norm",
        normal(SHAPE),
        2,
        packed[:, 1:7],
        packed[1, 17:5:-2],
        pre_bias=packed[::-1, 7:13],
    )


OVERLAPS = {
    "ahead": lambda a: (a[:-8], a[8:]),
    "behind": lambda a: (a[8:], a[:-8]),
    "by one": lambda a: (a[:-8], a[1:-7]),
    "reversed": lambda a: (a[:-8], a[:-8][::-1]),
}


@table(every=2, name=SHAPED, overlap=OVERLAPS, plan=[None, "gpu"])
def test_out_may_overlap_x_in_any_way(name, overlap, plan):
    shape = (64, 6, 3, 5)
    x, out = (a.reshape(shape) for a in OVERLAPS[overlap](vknorm.asarray(normal(64 * 90 + 8))))
    with on(plan):
        checked(name, x, **example(name, shape), out=out)


@table(plan=[None, "gpu", "split", "minimum"])
def test_outputs_may_be_other_inputs(plan):
    def fresh(seed):
        return vknorm.asarray(normal((64, 64), mean=1, deviation=0.2, seed=seed))

    with on(plan):
        x = fresh(0)
        checked("layer_norm", x, 64, out=x.T)
        checked("layer_norm", x, 64, x[0], x[:, 3], out=x)
        x, residual = fresh(1), fresh(2)
        checked("layer_norm", x, 64, residual=residual[:1], out=residual)
        for shifted in (False, True):
            x, residual = fresh(1), fresh(2)
            total, sum_out = x.numpy() + residual.numpy(), x[::-1] if shifted else x
            checked("layer_norm", x, 64, residual=residual, sum_out=sum_out, out=residual)
            np.testing.assert_allclose(sum_out, total, rtol=1.2e-7)
