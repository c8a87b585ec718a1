"""Each elementwise function and conversion against NumPy, on special and on seeded values."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import raises

import vknorm
from vknorm._api.array import unwrapped, wrap
from vknorm._execution import elementwise

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16

INTEGERS = "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"
FLOATS = "float32", "float16", "bfloat16"
SERIES = [
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tanh",
    "erf",
    "expit",
    "power",
]
OWN = {"erf": np.vectorize(math.erf), "expit": lambda a: 1 / (1 + np.exp(-a))}
UFUNCS = sorted(elementwise.FUNCTIONS - {"where", "clip", *OWN})
LEAST_NORMAL = 2.0**-126


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def up(a):
    return vknorm.asarray(a, a.dtype)


def apply(function, *operands, dtype=None):
    dtypes = [a.dtype.name for a in operands]
    arrays = unwrapped(map(up, operands))
    return wrap(elementwise.apply(function, arrays, (*dtypes, dtype or dtypes[-1]))).numpy()


def special(dtype):
    if dtype in FLOATS:
        sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 49, 2**23 + 1, 1e-30, 3e38, np.inf, np.nan]
        return np.array([*sizes, *np.negative(sizes, dtype=float)]).astype(dtype)
    edges = [2**bits + step for bits in (0, 3, 4, 5, 6, 7, 15, 31, 32, 62) for step in (-1, 0, 1)]
    return np.unique(np.array([*edges, *np.negative(edges), 2**63 - 1, -(2**63)]).astype(dtype))


def seeded(dtype, random, count=3000):
    """Values of every magnitude, and as many modest ones."""
    if dtype in FLOATS:
        powers = np.concatenate([random.uniform(-37, 38, count), random.uniform(-2, 2.1, count)])
        return (random.choice([-1, 1], 2 * count) * 10**powers).astype(dtype)
    bits = random.integers(-(2**63), 2**63, 2 * count)
    return (bits >> random.integers(0, 64, 2 * count)).astype(dtype)


def operands_for(dtype, count):
    random = np.random.default_rng(count)
    grids = np.meshgrid(*[special(dtype)] * count)
    return [np.concatenate([grid.ravel(), seeded(dtype, random)]) for grid in grids]


def assert_close(got, expected, share=0, operands=(), signed=True):
    """A device may flush what is subnormal in float32."""
    assert got.dtype == expected.dtype
    wrong = got != expected
    if got.dtype.name in FLOATS:
        got, expected = got.astype(float), expected.astype(float)
        wrong &= ~(abs(got - expected) <= share * abs(expected)) | np.isinf(expected)
        wrong |= signed & (np.signbit(got) != np.signbit(expected))
        wrong &= ~(np.isnan(got) & np.isnan(expected))
        wrong &= ~((got != expected) & (abs(got - expected) < LEAST_NORMAL))
    assert not wrong.any(), (wrong.sum(), [a[wrong][:4] for a in (*operands, got, expected)])


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_the_functions_that_are_exact(dtype):
    tried = 0
    for name in UFUNCS:
        ufunc = getattr(np, name)
        operands = operands_for(dtype, ufunc.nin)
        loop = "f" if dtype in FLOATS else np.dtype(dtype).char
        if not any(types.startswith(f"{loop * ufunc.nin}->") for types in ufunc.types):
            continue
        if dtype in FLOATS and name in SERIES:
            continue
        if name == "power":
            operands[1] = np.maximum(operands[1], 0)
        if name == "reciprocal" and dtype in INTEGERS:  # For 0, NumPy's depends on the processor.
            operands[0] = operands[0][operands[0] != 0]
        if dtype in FLOATS:
            expected = ufunc(*(a.astype("float32") for a in operands))
            expected = expected if expected.dtype == bool else expected.astype(dtype)
        else:
            expected = ufunc(*operands)
        got = apply(name, *operands, dtype=expected.dtype.name)
        divides = dtype == "float32" and name in ("divide", "floor_divide", "reciprocal", "sqrt")
        signed = name not in ("minimum", "maximum")  # as does NumPy's choice between two zeros
        assert_close(got, expected, 6e-7 * divides, [np.full(got.shape, name), *operands], signed)
        tried += 1
    assert tried >= 20


@pytest.mark.parametrize("name", SERIES)
def test_the_functions_that_are_bounded(name):
    operands = operands_for("float32", 2 if name == "power" else 1)
    random = np.random.default_rng(0)
    near_one = 1 + random.uniform(-1, 1, 9000) * 10 ** random.uniform(-7, 0, 9000)
    hard = [np.concatenate([near_one, np.linspace(-104, 89, 9001), np.arange(65000) * np.pi / 2])]
    if name == "power":  # Its results span all the floats.
        hard = [near_one, random.uniform(-87, 88, 9000) / np.log(near_one.astype("float32"))]
    operands = [
        np.concatenate([a, b], dtype="float32") for a, b in zip(operands, hard, strict=True)
    ]
    expected = (OWN.get(name) or getattr(np, name))(*(a.astype(float) for a in operands))
    assert_close(apply(name, *operands), expected.astype("float32"), 2e-6, operands)


def test_results_that_are_whole_come_out_so():
    a, b = np.meshgrid(*[np.arange(1, 300, dtype="float32")] * 2)
    assert_close(apply("divide", a * b, b), a)
    assert_close(apply("sqrt", a * a), a)
    assert_close(apply("power", a, np.full_like(a, 2)), a * a)
    exponents = np.arange(-126, 128, dtype="float32")
    powers = np.ldexp(np.float32(1), exponents.astype("int32"))
    assert_close(apply("exp2", exponents), powers)
    assert_close(apply("log2", powers), exponents)
    assert_close(
        apply("log10", 10 ** np.arange(11, dtype="float32")), np.arange(11, dtype="float32")
    )


@pytest.mark.parametrize("source", [*INTEGERS, *FLOATS])
def test_conversions(source):
    (values,) = operands_for(source, 1)
    for dtype in (*INTEGERS, *FLOATS):
        x = values
        if source in FLOATS and dtype in INTEGERS[1:]:  # What does not fit is undefined in NumPy.
            whole = np.trunc(x.astype(float))
            x = x[(np.iinfo(dtype).min <= whole) & (whole < np.iinfo(dtype).max + 1)]
        expected = (x.astype("float32") if dtype in FLOATS else x).astype(dtype)
        assert_close(up(x).astype(dtype).numpy(), expected, operands=[x])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_tie_and_its_neighbours_round_to_nearest(dtype):
    every = np.arange(1 << 15, dtype="uint16").view(dtype).astype(float)
    ties = ((every[:-1] + every[1:]) / 2).astype("float32")
    for x in ties, -np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([65519, 65520]):
        assert_close(up(x).astype(dtype).numpy(), x.astype(dtype), operands=[x])
        there_and_back = vknorm.capture(lambda a: a.astype(dtype).astype("float32"), x)
        assert_close(there_and_back(x), x.astype(dtype).astype("float32"), operands=[x])


def test_a_copy_keeps_the_bits_of_every_nan():
    bits = np.arange(1 << 16, dtype="uint16")
    assert np.array_equal(up(bits.view("float16"))[::-1].copy().numpy().view("uint16"), bits[::-1])


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float32"])
def test_where_and_clip(dtype):
    a, b, c = operands_for(dtype, 3)
    assert_close(apply("where", a != 0, b, c), np.where(a, b, c))
    assert_close(apply("clip", a, b, c), np.clip(a, b, c), signed=False)


def test_a_number_is_no_part_of_a_plan_and_is_recorded(device):
    x = up(np.arange(5))

    def plus(a, number):
        return wrap(elementwise.apply("add", (*unwrapped([a]), number), ("int64",) * 3))

    plus(x, 0)
    before = device.memory_stats()
    for number in -1, 3 << 40:
        assert_close(plus(x, number).numpy(), np.arange(5) + number)
    assert all(device.memory_stats()[name] == before[name] for name in ("plans", "pipelines"))
    graph = vknorm.capture(lambda a: plus(plus(a, 3 << 40), -1), x)
    assert_close(graph(x).numpy(), np.arange(5) + (3 << 40) - 1)


def test_a_negative_power_of_integers_raises_at_the_next_wait():
    message = "integers were raised to a negative integer power, in work queued before this"
    with raises(ValueError, message):
        apply("power", np.array([2, 2]), np.array([3, -1]))


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize(("mistake", "kind"), [(np.take, IndexError), (np.power, ValueError)])
def test_another_threads_wait_cannot_take_an_error_away(device, mistake, kind, in_graph):
    arrays = up(np.array([1, 2])), up(np.array([0, -3]))
    call = vknorm.capture(mistake, *arrays) if in_graph else mistake
    device.synchronize()
    with ThreadPoolExecutor(1) as culprit, ThreadPoolExecutor(1) as bystander:
        bystander.submit(device.synchronize).result()
        result = culprit.submit(call, *arrays).result()
        for wait in result.numpy, lambda: culprit.submit(result.numpy).result():
            with pytest.raises(kind, match="in work queued before this"):
                wait()
        for thread in culprit, bystander:
            assert thread.submit(arrays[0].tolist).result() == [1, 2]


@pytest.mark.parametrize("in_graph", [False, True])
def test_an_id_out_of_range_raises_once_and_touches_nothing_else(device, in_graph):
    def moved(whole, ids):
        table, ids = unwrapped([whole[2:6], ids])
        elementwise.scatter(table, ids, 0, 7.0)
        return wrap(elementwise.gather(table, ids, 0))

    message = "an Array of indices had one that is out of bounds, in work queued before this"
    for bad, wait in itertools.product((4, -5, 1 << 32), (device.synchronize, vknorm.Array.numpy)):
        arrays = up(np.zeros((8, 4), "float32")), up(np.array([1, bad, -1]))
        result = (vknorm.capture(moved, *arrays) if in_graph else moved)(*arrays)
        with raises(IndexError, message):
            wait(result) if wait is vknorm.Array.numpy else wait()
        assert arrays[0].numpy()[:, 0].tolist() == [0, 0, 0, 7, 0, 7, 0, 0]
