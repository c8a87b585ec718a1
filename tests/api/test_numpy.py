"""What random programs do not reach: scalars, host operands, the host's copy and refusals."""

import collections
import operator

import numpy as np
import pytest
import scipy.special
from kernel_support import scaling
from support import assert_same_bits, checked, normal, raises, table

import vknorm

X = np.float32([[1, -2, 3], [4, 5, -6]])


def assert_follows(expression, *hosts):
    """It stays on the device, and gives NumPy's result in the device's dtypes."""
    got, expected = expression(*map(vknorm.asarray, hosts)), np.asarray(expression(*hosts))
    assert type(got) is vknorm.Array
    dtype = {"float64": "float32", "uint64": "int64"}.get(expected.dtype.name, expected.dtype)
    assert (got.shape, got.dtype) == (expected.shape, dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
    else:
        np.testing.assert_allclose(got, expected, rtol=2e-6)


@pytest.mark.parametrize(
    "expression",
    [
        lambda a: a + X,
        lambda a: X[0].astype(float) - a,
        lambda a: np.float64(2) * a,
        lambda a: [1, 2, 3] + a,  # noqa: RUF005
        lambda a: divmod(a, 4)[1],
        lambda a: X.T @ a,
        lambda a: a.dot(X[0]),
        lambda a: np.dot(a, np.stack([a.T, a.T])),
        lambda a: np.dot(2, a),
        lambda a: np.round(a / 7, 2),
        lambda a: a.clip(max=2),
        lambda a: a.sum(dtype=np.int32),
        lambda a: np.sum(a, 0, out=np.empty_like(a[0])),
        lambda a: np.linalg.norm(a, 1, axis=0),
        lambda a: np.concatenate([a[1:], a[:1]], out=a[...] if type(a) is vknorm.Array else None),
        lambda a: np.arange(-1, 1, 0.25, like=a),
        lambda a: np.arange(9, 0, -2, like=a),
        lambda a: np.pad(a, 1, constant_values=((1, 2), (3, 4))),
        lambda a: a.astype(float).flatten(),
        lambda a: a[None, None][0, :, [1, 0, 1]],
    ],
)
def test_expressions(expression):
    assert_follows(expression, X)


@pytest.mark.parametrize(
    "expression",
    [
        lambda t: t - t[0],
        lambda t: t < 1_700_000_000.5,
        lambda t: np.float64(1_700_000_001) == t,
        lambda t: t > 2**70,
        lambda t: t != np.nan,
    ],
)
def test_times_stay_exact(expression):
    assert_follows(expression, np.int64([1_700_000_000, 1_700_000_001]))


def test_scipys_functions_are_known_by_name():
    special = pytest.importorskip("scipy.special")
    for function in special.erf, special.expit:
        assert_follows(function, X)


def test_a_huge_python_integer_is_a_float_in_every_call():
    a = vknorm.asarray(X)
    for _ in range(2):  # The second call finds its loop in a cache.
        assert_same_bits(a * 10**30, X * 10**30)
        with pytest.warns(RuntimeWarning, match="overflow"):
            assert np.isposinf((a + 10**40).numpy()).all()


@table(reduce=[np.sum, np.mean, np.var])
def test_halves_are_reduced_into_a_wider_out_without_rounding(reduce):
    halves, out = np.float16([60000, 50016, 1]), vknorm.empty(())
    assert reduce(vknorm.asarray(halves), out=out) is out
    assert out.item() == pytest.approx(reduce(halves.astype(float)), rel=1e-6)


def test_an_integer_out_refuses_a_result_of_floats():
    times, out = vknorm.asarray([1_700_000_001, 1_700_000_003]), vknorm.empty((), np.int64)
    with raises(TypeError, "out must have a floating-point dtype for this result; got int64"):
        np.mean(times, out=out)


@pytest.mark.parametrize(
    "expression",
    [
        lambda a: a.T + a.reshape(3, 2),
        lambda a: a.T + a.T,
        lambda a: np.where(a.T[0] > 0, a.T, a.reshape(3, 2)),
        lambda a: a.T[:, None] * a[0, :2, None],
        lambda a: -np.broadcast_to(a.T, (2, 3, 2)),
    ],
)
def test_a_result_lies_as_numpys_so_that_a_write_to_its_ravel_arrives(expression):
    def written(a):
        result = expression(a)
        result.ravel()[1] = 99
        return result

    assert_follows(written, X)
    assert expression(vknorm.asarray(X)).strides == expression(X).strides


def test_an_element_is_a_scalar_that_never_changes():
    v = vknorm.asarray([1, 2])
    v[0], v[1] = v[1], v[0]
    first = total = v[0]
    total += 0.5
    v[0] += 5
    assert (v.tolist(), first.item(), total.item()) == ([7, 1], 2, 2.5)
    assert len({*vknorm.asarray([3, 4, 3]), 4}) == 2
    v[1, ...][...] = 9
    assert v.tolist() == [7, 9]


@table(spell=[repr, str, "{}".format, "{:.2f}".format, bool, int, float, round])
def test_a_scalar_is_read_as_numpys(spell):
    assert spell(vknorm.asarray(X)[1, 2]) == spell(X[1, 2])


def test_an_array_is_read_as_numpys(device):
    a = vknorm.asarray(X)
    assert (repr(a), f"{a}", a.item(4), 5 in a, 7 in a) == (repr(X), str(X), 5, True, False)
    assert "abc"[a[0].argmax()] == "c"
    assert {a: 1, a.copy(): 2}[a] == 1
    with pytest.raises(ValueError, match="truth value of an array with more than one element"):
        bool(a)
    shown = []
    vknorm.capture(lambda a: shown.append(repr(a)), a)
    assert shown == [f"<vknorm.Array float32 (2, 3) on {device.info.name}>"]


def test_shapes_read_nothing_back(transfers):
    a = vknorm.asarray(X)
    assert (np.shape(a), np.ndim(a), np.size(a), np.size(a, 1)) == ((2, 3), 2, 6, 3)
    assert np.shares_memory(a, np.transpose(a)) and not np.shares_memory(a[0], a[1])
    np.ravel(a)[0] = 9
    assert transfers["down"] == []
    assert a.item(0) == 9


def test_an_index_on_the_device_gives_a_view_or_refuses_writes():
    def clear_largest(a):
        a[a[:, 0].argmax()][...] = 0

    clear_largest(a := vknorm.asarray(X))
    assert a.tolist() == [[1, -2, 3], [0, 0, 0]]
    with pytest.raises(ValueError, match="read-only"):
        vknorm.capture(clear_largest, a)


def test_ids_on_the_device_are_checked_by_the_next_wait():
    a, ids = vknorm.asarray(X), vknorm.asarray([0, 2])
    with pytest.raises(IndexError):
        a[ids].numpy()
    assert_same_bits(a, X)


def test_a_numpy_array_on_the_left_is_filled():
    x = same = np.full(3, 2.0**40)
    x += vknorm.asarray(X[0])
    assert x is same and (x - 2**40).tolist() == [1, -2, 3]


@pytest.mark.parametrize(
    ("name", "expression"),
    [
        ("cumsum", lambda a: np.cumsum(a, axis=1)),
        ("arctan", np.arctan),
        ("add.reduce", np.add.reduce),
        ("add", lambda a: a + 1j),
        ("sum", lambda a: a.sum(0, where=X > 0)),
        ("vstack", lambda a: np.vstack(collections.deque([a, a]))),
        ("where", lambda a: np.where(a)[1]),
        ("pad", lambda a: np.pad(a, 1, "wrap")),
        ("matmul", lambda a: a.astype(int) @ a.astype(int).T),
        ("equal", lambda a: a == "text"),
    ],
)
def test_the_rest_runs_on_the_host_but_not_inside_capture(name, expression):
    result = expression(vknorm.asarray(X))
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, expression(X), strict=True)
    message = "runs on the host with these arguments, so it cannot take an Array inside"
    advice = "If it writes to a NumPy array, make that an Array"
    with raises(vknorm.Error, f"numpy.{name} {message} vknorm.capture. {advice}"):
        vknorm.capture(expression, X)


def test_other_kinds_of_array_keep_their_own_arithmetic():
    class Deferring:
        __array_ufunc__ = None

        def __radd__(self, other):
            return "mine"

    a = vknorm.asarray(X)
    assert a + Deferring() == "mine"
    assert (a + np.ma.masked_less(X, 0)).mask.tolist() == (X < 0).tolist()


@pytest.mark.parametrize(
    "write",
    [
        lambda a: np.fill_diagonal(a, 0),
        lambda a: np.put(a, 0, 0),
        lambda a: np.add.at(a, 0, 1),
        lambda a: np.arctan(a, out=a),
        lambda a: np.cumsum(a, 0, None, a),
        lambda a: np.add(a, 1, out=a, where=X > 0),
        lambda a: np.atleast_3d(a).fill(0),
        lambda a: operator.iadd(np.broadcast_to(a, (4, 2, 3))[0], 1),
        lambda a: vknorm.normalize(a, out=np.broadcast_to(a[0], (2, 3))),
        lambda a: vknorm.capture(lambda b: operator.iadd(b, 1), a)(np.broadcast_to(a, (2, 3))),
    ],
)
def test_a_write_is_never_lost(write):
    a = vknorm.asarray(X)
    with pytest.raises(ValueError, match="read-only"):
        write(a)
    assert_same_bits(a, X)


def test_a_kernel_cannot_write_to_a_scalar():
    a = vknorm.asarray(X)
    with pytest.raises(TypeError, match="is a scalar, which cannot be written"):
        scaling()(a, a[0, 0], push={"n": 1, "a": 2}, threads=1)


@table(name=["layer_norm", "softmax"])
def test_an_operation_reads_a_broadcast_view(name):
    arguments = {"normalized_shape": 8} if name == "layer_norm" else {}
    for shape in (1, 8), (4, 1):
        checked(name, np.broadcast_to(vknorm.asarray(normal(shape)), (3, 4, 8)), **arguments)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a: a[a > 0], "a boolean mask cannot select from an Array"),
        (lambda a: a[[0, 1], [0, 1]], "takes one array among its indices; got 2"),
        (lambda a: a[:, [3]], "index 3 is out of bounds for an axis with size 3"),
        (lambda a: a[a], "as indices; got float32"),
        (lambda a: a.__setitem__(a > 0, [1, 2, 3, 4]), "an Array takes one number"),
        (lambda a: a.__setitem__(a[0] > 0, 1), r"axes that it covers, \(2,\); got \(3,\)"),
    ],
)
def test_other_indices_are_refused(mistake, message):
    with pytest.raises(IndexError, match=message):
        mistake(vknorm.asarray(X))


@table(name=["erf", "expit"])
def test_scipys_functions_stay_on_the_device(name):
    function, x = getattr(scipy.special, name), np.linspace(-9, 9, 37, dtype=np.float32)
    result = function(vknorm.asarray(x))
    assert (type(result), result.dtype, result.itemsize) == (vknorm.Array, x.dtype, 4)
    np.testing.assert_allclose(result, function(x.astype(np.float64)), rtol=2e-6)


@pytest.mark.parametrize(
    "expression",
    [
        lambda t, start: t - 1.7e9,
        lambda t, start: t - start,
        lambda t, start: 1700000015.25 - t,
        lambda t, start: -1700000015.25 + t,
        lambda t, start: t - np.float64(1700000015.25),
        lambda t, start: t + np.linspace(-1700000015.25, -1700000100, 4),
        lambda t, start: start - np.arange(1700000000, 1700000004),
        lambda t, start: t + np.array([np.inf, -np.inf, np.nan, -1700000015.25]),
        lambda t, start: np.subtract(t, 1700000015.25, out=np.zeros_like(t, np.float32)),
    ],
)
def test_a_float_that_cancels_large_integers_leaves_their_last_digits(expression):
    times, start = 1_700_000_000 + np.array([0, 10, 20, 31]), np.float32([1.7e9])
    for _ in range(2):  # A repeated call may take a shorter way.
        assert_follows(expression, times, start)
    graph = vknorm.capture(expression, times, start)
    np.testing.assert_array_equal(graph(times, start), np.float32(expression(times, start)))
