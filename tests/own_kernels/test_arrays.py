"""What a shader sees of its arrays, and what comes back."""

import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import given, settings
from kernel_support import copying, kernel, pair, refused, scaling
from numpy.testing import assert_array_equal
from support import BFLOAT16, assert_same_bits, normal

import vknorm
from vknorm.testing import simulated

PLACES = {"host": np.array, "device": lambda a: vknorm.asarray(a, a.dtype)}
placed = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
BOTH = "layout(binding = 0) buffer A { float a[]; }; layout(binding = 1) buffer B { float b[]; };"


@st.composite
def views(draw, shape):
    """A function that cuts `shape` out of a flat array of 4096 elements."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    whole = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    start = draw(st.sampled_from([0, 0, 1, 64, 100]))
    key = tuple(slice(None, None, step) for step in steps)
    back = tuple(map(int, np.argsort(order)))
    return lambda a: a[start : start + int(np.prod(whole))].reshape(whole)[key].transpose(back)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_any_view_is_seen_in_c_order(data):
    shape = data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))
    read, written = data.draw(views(shape)), data.draw(views(shape))
    places = [PLACES[data.draw(st.sampled_from(list(PLACES)))] for _ in range(2)]
    x, y = normal(4096), normal(4096, seed=1)
    own_x = places[0](x)
    own_y, y = (own_x, x.copy()) if data.draw(st.booleans()) else (places[1](y), y)
    adding = kernel(pair(), "if (i < y.length()) y[i] = x[i] + i;")
    adding(read(own_x), written(own_y), threads=read(x).size)
    written(y)[...] = read(x) + np.arange(read(x).size, dtype=np.float32).reshape(shape)
    assert_same_bits(own_y, y)


@placed
def test_what_is_not_written_is_kept_and_can_be_read(place):
    a, b = place(np.float32([1, 2, 3, 4])), place(np.float32([5, 6, 7, 8]))
    assert kernel(BOTH, "if (i < 2) { a[i] += b[i]; b[i + 2] = 0; }")(a, b, workgroups=1) is None
    assert_array_equal([a, b], [[6, 8, 3, 4], [5, 6, 0, 0]])


@placed
@pytest.mark.parametrize("view", [np.s_[:4], np.s_[::-2]])
def test_one_array_may_serve_two_bindings(place, view):
    a = place(np.zeros(8, np.float32))
    kernel(BOTH, "if (i < 2) a[i] = 1; else b[i] = 2;")(a[view], a[view], workgroups=1)
    assert_array_equal(a[view], [1, 1, 2, 2])


@placed
def test_written_arrays_must_not_overlap_otherwise(place):
    a, writing = place(np.zeros(8, np.float32)), kernel(BOTH, "a[i] = 1; b[i] = 2;")
    message = (
        "a and b are both written, so they must not overlap, unless they are buffers of the very "
        "same elements"
    )
    with refused(writing, ValueError, message):
        writing(a[:4], a[2:6], workgroups=1)
    writing(a[::2], a[1::2], workgroups=1)
    assert_array_equal(a, [1, 2] * 4)


@placed
def test_every_bit_survives_the_copies_of_a_view(place):
    bits = np.uint32([0x7F800001, 1, 0xFFFFFFFF, 0x80000000] * 2)
    x, y = place(bits.view(np.float32)), place(np.zeros(8, np.float32))
    as_words = pair("uint") + (
        "layout(binding = 0) readonly buffer F { float f[]; };"
        "layout(binding = 1) buffer G { float g[]; };"
    )
    kernel(as_words, "y[i] = x[i];")(x[::-1], y[::-1], threads=8)
    assert_array_equal(np.asarray(y).view(np.uint32), bits)


def test_only_a_call_that_writes_numpy_waits(device):
    x, y, push = normal(4), vknorm.empty(4), {"n": 4, "a": 2}
    device.synchronize()
    before = device.counters()
    scaling()(x, y, push=push, threads=4)
    expected, x[:] = 2 * x, 0  # the caller may change its array at once
    assert device.counters()["submissions"] == before["submissions"]
    scaling()(y, x, push=push, threads=4)
    assert_array_equal(x, 2 * expected)
    gained = {name: count - before[name] for name, count in device.counters().items()}
    assert gained.pop("barriers") >= 1
    assert gained == {"dispatches": 2, "submissions": 1, "uploads": 2, "downloads": 1}


def test_large_host_arrays():
    x = normal(1 << 19)
    y = np.zeros_like(x)
    kernel(pair("vec4"), "y[i] = x[i];", "local_size_x = 128")(x, y, threads=x.size // 4)
    assert_array_equal(y, x)


@pytest.mark.parametrize(
    "x", [[1, 2], (1.0, 2.0), np.int64([1, 2]), np.float64([1, 2]), np.array([1, 2], ">f4")]
)
def test_read_only_host_data_becomes_floats(x):
    copying()(x, y := np.zeros(2, np.float32), threads=2)
    assert_array_equal(y, [1, 2])


def test_integers_are_converted_if_they_fit():
    copying("int")(np.int64([-(2**31), 7]), y := np.zeros(2, np.int32), threads=2)
    assert_array_equal(y, [-(2**31), 7])
    copying("int")([True, False], y, threads=2)
    assert_array_equal(y, [1, 0])
    with refused(copying("uint"), ValueError, "x must fit uint32; got values from -1 to 7"):
        copying("uint")([-1, 7], y.view(np.uint32), threads=2)
    with refused(copying("int"), TypeError, "x must be int32; got float64"):
        copying("int")([1.0, 2.0], y, threads=2)


def test_other_dtypes_are_refused():
    x, y, called = normal(4), np.zeros(4, np.float32), copying()
    half = vknorm.asarray(x, "float16")
    with refused(called, TypeError, "y must be float32; got float64"):
        called(x, np.zeros(4), threads=4)
    with refused(called, TypeError, "y must be float32; got >f4"):
        called(x, np.zeros(4, ">f4"), threads=4)
    with refused(called, TypeError, "x must be float32; got an Array of float16"):
        called(half, y, threads=4)
    with refused(called, TypeError, "x must hold real numbers; got dtype complex128"):
        called([1j], y, threads=4)


def test_what_is_written_must_be_writable():
    x, called = normal(4), copying()
    x.flags.writeable = False
    with refused(called, ValueError, "y must be writable; got a read-only array"):
        called(x, x, threads=4)
    with refused(called, ValueError, "y must be a NumPy array or a vknorm.Array; got list"):
        called(x, [0.0] * 4, threads=4)
    # Without `readonly`, it still takes one if the code only reads.
    kernel(BOTH, "b[i] = a[i];")(x, y := np.zeros(4, np.float32), threads=4)
    assert_array_equal(y, x)


@placed
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_words_take_packed_halves_and_spare_an_odd_neighbour(place, dtype):
    x, y = place(np.arange(8).astype(dtype)), place(np.full(8, -1).astype(dtype))
    copying("uint")(x[:5], y[:5], threads=3)
    assert_array_equal(np.asarray(y).astype(int), [0, 1, 2, 3, 4, -1, -1, -1])


def test_structs_take_any_dtype_as_bytes():
    particles = np.zeros(6, [("at", "f4", 2), ("hits", "i4"), ("mass", "f4"), ("v", "f4", 2)])
    particles["v"], particles["mass"] = normal((6, 2)), 3
    called = kernel(
        "struct P { vec2 at; int hits; float mass; vec2 v; };"
        "layout(binding = 0) buffer B { P p[]; };",
        "if (i < p.length()) { p[i].at += p[i].v; p[i].hits++; }",
    )
    called(particles[::2], threads=3)
    assert_array_equal(particles["at"][::2], particles["v"][::2])
    assert_array_equal(particles["hits"], [1, 0] * 3)
    mixed = "layout(binding = 0) buffer M { uint n; float x[]; };"
    mixed += "layout(binding = 1) buffer Y { float y[]; };"
    reading, y = kernel(mixed, "y[i] = n + x[i];"), np.zeros(4, np.float32)
    reading(np.uint32(2).tobytes() + np.float32([1, 2, 3, 4]).tobytes(), y, threads=4)
    assert_array_equal(y, [3, 4, 5, 6])
    message = "M is taken as bytes, so it must be an array with the dtype that you mean; got list"
    with refused(reading, TypeError, message):
        reading([2, 1.0], y, threads=4)


@placed
def test_length_is_the_arrays_own(place):
    called = kernel(pair("float", "int"), "y[0] = x.length();", "local_size_x = 1")
    for size in (0, 1, 3, 65):
        called(place(normal(100))[:size], y := np.full(1, -1, np.int32), workgroups=1)
        assert y[0] == size


@pytest.mark.parametrize(
    "where", ["simulator", pytest.param("llvmpipe", marks=pytest.mark.drivers)]
)
def test_an_empty_array_of_bytes_is_refused_only_if_its_length_is_asked_for(where):
    def run(kind, body, threads=1):
        x, y = np.zeros(0, kind), np.full(1, -1, np.int32)
        called = kernel(pair(f"{kind}_t", "int"), body, "local_size_x = 1")
        with simulated() if where == "simulator" else vknorm.Device(where) as opened:
            called(x, y, threads=threads, device=None if where == "simulator" else opened)
        return y[0]

    with pytest.raises(ValueError, match=r"^x must not be empty: the shader asks for its length"):
        run("uint8", "y[0] = x.length();")
    assert run("uint8", "y[0] = x.length();", threads=0) == -1
    assert run("uint8", "y[0] = i > 0 ? x[0] : y.length();") == 1
    assert run("uint16", "y[0] = x.length();") == 0


def test_an_array_must_cover_the_fixed_part_of_its_block():
    called = kernel("layout(binding = 0) buffer A { float a[8]; };", "a[i] = 1;")
    with refused(called, ValueError, "a must have at least 32 bytes; got 28"):
        called(np.zeros(7, np.float32), threads=4)


def test_a_uniform_block_takes_a_dict_or_an_array():
    called = kernel(
        "layout(binding = 0) uniform U { float a; vec2 b; float c[2]; } u;"
        "layout(binding = 1) buffer Y { float y[]; };",
        "y[i] = vec4(u.a, u.b.y, u.c[0], u.c[1])[i];",
    )
    laid_out = np.float32([1, 0, 0, 2, 3, 0, 0, 0, 4])
    shifted = vknorm.asarray(np.append(0, laid_out))[1:]
    for block in ({"a": 1, "b": (0, 2), "c": [3, 4]}, laid_out, vknorm.asarray(laid_out), shifted):
        called(block, y := np.zeros(4, np.float32), threads=4)
        assert_array_equal(y, [1, 2, 3, 4])
    with refused(called, ValueError, "u must be a dict of ['a', 'b', 'c']; got ['a']"):
        called({"a": 1}, y, threads=4)
    with refused(called, ValueError, "u must have at least 36 bytes; got 20"):
        called([1, 0, 2, 3, 4], y, threads=4)


def test_arrays_of_two_devices_are_refused():
    with vknorm.Device() as other:
        x, y = vknorm.asarray(normal(4)), vknorm.empty(4, device=other)
        with pytest.raises(ValueError, match="y lives on another Device"):
            copying()(x, y, threads=4)
        copying()(x.numpy(), y, threads=4)
        assert_array_equal(y, x)
    with pytest.raises(vknorm.Error, match="was closed"):
        copying()(x.numpy(), y, threads=4)


def test_one_array_at_two_bindings_may_be_read_only_at_the_first():
    y = np.float32([1, 2])
    scaling()(np.broadcast_to(y, (1, 2)), y, push={"n": 2, "a": 3}, threads=2)
    assert y.tolist() == [3, 6]


def test_bytes_are_the_buffers_own_values():
    y = np.zeros(2, np.float32)
    copying()(np.float32([1.5, 2]).tobytes(), y, threads=2)
    assert y.tolist() == [1.5, 2]
    with refused(copying(), TypeError, "x must be float32; got 3 bytes"):
        copying()(b"abc", y, threads=2)


def test_capture_does_not_turn_a_structs_integers_into_floats():
    declarations = "layout(binding = 0) readonly buffer X { uint n; int ids[]; };"
    called = kernel(declarations + "layout(binding = 1) buffer Y { float y[]; };", "y[i] = ids[i];")

    def convert(ids):
        called(ids, y := vknorm.empty(4), threads=4)
        return y

    ids = np.int32([4, 1, 2, 3, 4])
    assert vknorm.capture(convert, ids)(ids).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("length", [0, -1])
def test_an_array_that_a_constant_empties_never_reaches_the_driver(length):
    shared = "layout(constant_id = 3) const int N = 2; shared float s[2 * N];"
    called, y = kernel(pair() + shared, "s[0] = x[0]; y[0] = s[0];"), np.zeros(1, np.float32)
    with refused(called, ValueError, "with these constants, an array has a length of less than 1"):
        called([1], y, constants={"N": length}, threads=1)


def test_a_read_only_view_may_serve_beside_the_written_array():
    y = np.float32([1, 2, 3, 4])
    x = y.reshape(2, 2)
    x.flags.writeable = False
    kernel(pair(), "if (i < y.length()) y[i] = 2 * x[i];")(x, y, threads=4)
    assert_array_equal(y, [2, 4, 6, 8])
