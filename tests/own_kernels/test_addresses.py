"""Arrays that a kernel gets by their addresses, on the default device and in the simulator."""

import gc
import pickle

import numpy as np
import pytest
from kernel_support import kernel, refused, runnable
from numpy.testing import assert_array_equal
from support import raises

import vknorm
from vknorm.testing import guarded, simulated

REFERENCES = """
layout(buffer_reference) readonly buffer In { float v[]; };
layout(buffer_reference) writeonly buffer Out { float v[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer One { float v; };
"""
HOLDERS = {"push": "layout(push_constant) uniform", "uniform": "layout(binding = 0) uniform"}
X = np.arange(64, dtype=np.float32)


def pushing(members, body, extensions=()):
    return kernel(f"{REFERENCES} {HOLDERS['push']} P {{ {members} }};", body, extensions=extensions)


@pytest.fixture(params=HOLDERS)
def add(request):
    """y = x + a, with both addresses in one kind of block."""
    block = f"{HOLDERS[request.param]} P {{ float a; In x; Out y; }};"
    called = runnable(kernel(REFERENCES + block, "y.v[i] = x.v[i] + a;"))

    def call(x, y, a=1):
        values = {"a": a, "x": x, "y": y}
        if request.param == "push":
            called(push=values, threads=y.size)
        else:
            called(values, threads=y.size)

    return call


def test_numpy_arrays(add, anywhere):
    y = np.zeros(128, np.float32)
    add(X[::-1].astype(np.float64), y[::2])
    assert_array_equal(y.reshape(64, 2).T, [X[::-1] + 1, 0 * X])


def test_large_numpy_arrays():
    """Their pages are imported where the driver can, and imports have no address."""
    x = np.arange(1 << 18, dtype=np.float32).reshape(1, -1)
    y = np.zeros_like(x)
    called = pushing("In x; Out y;", "for (uint j = i; j < 1 << 18; j += 256) y.v[j] = x.v[j];")
    runnable(called)(push={"x": x, "y": y}, threads=256)
    assert_array_equal(y, x)


@pytest.mark.parametrize("start", [0, 1, 64])
def test_views(add, start):
    whole = vknorm.asarray(expected := np.arange(200, dtype=np.float32))
    add(whole[start + 8 : start + 72], whole[start : start + 64])
    expected[start : start + 64] = expected[start + 8 : start + 72] + 1
    assert_array_equal(whole.numpy(), expected)


def test_calls_wait_for_each_other_and_keep_their_arrays(add):
    h = vknorm.asarray(X)
    for _ in range(20):
        add(h, y := vknorm.empty(64))
        h = y * 1
        del y  # The pool hands its memory to the next call.
    assert_array_equal(h.numpy(), X + 20)


def test_barriers_follow_readonly(device):
    called = runnable(pushing("In x; Out y;", "y.v[i] = x.v[i];"))
    x, y, z = (vknorm.asarray(X) + k for k in range(3))

    def barriers(source, target):
        before = device.counters()["barriers"]
        called(push={"x": source, "y": target}, threads=64)
        return device.counters()["barriers"] - before

    barriers(z, y)
    assert [barriers(y, z), barriers(y, x), barriers(x, y), barriers(z, y)] == [1, 0, 1, 1]


def test_a_graph_takes_new_arguments_and_keeps_what_it_refers_to(add):
    def steps(x, out):
        for _ in range(4):  # Those in the middle are recorded once.
            add(x, y := vknorm.empty(64))
            x = y
        add(live, extra := vknorm.empty(64), 0)
        add(X, frozen := vknorm.empty(64), 0)
        add(x * 2 + extra + frozen, out)
        return x

    live = vknorm.asarray(100 * X)
    graph = vknorm.capture(steps, X, 0 * X)
    live = None
    gc.collect()
    calls = [(vknorm.asarray(X * k), vknorm.empty(64)) for k in range(3)]
    results = [graph(*arguments) for arguments in calls]
    for k, (result, (_, out)) in enumerate(zip(results, calls, strict=True)):
        assert_array_equal(result.numpy(), X * k + 4)
        assert_array_equal(out.numpy(), (X * k + 4) * 2 + 101 * X + 1)


def test_references_in_structs_and_arrays(anywhere):
    members = "Term terms[2]; In unused; Out ys[2];"
    body = "for (int k = 0; k < 2; k++) ys[k].v[i] = terms[k].x.v[i] * terms[1 - k].a;"
    declarations = f"{REFERENCES} struct Term {{ float a; In x; }};"
    called = kernel(f"{declarations} {HOLDERS['push']} P {{ {members} }};", body)
    ys = np.zeros((2, 64), np.float32)
    terms = [{"a": 2, "x": X}, {"a": 3, "x": -X}]
    push = {"terms": terms, "unused": None, "ys": [*ys]}
    runnable(pickle.loads(pickle.dumps(called)))(push=push, threads=64)
    assert_array_equal(ys, [3 * X, -2 * X])
    assert terms[0]["x"] is X


@pytest.mark.parametrize(
    ("kind", "address", "extensions"),
    [
        ("uint64_t", "y + 4 * (i + skip)", ()),
        ("uvec2", "y + uvec2(4 * (i + skip.x), skip.y)", ("GL_EXT_buffer_reference_uvec2",)),
    ],
)
def test_an_integer_takes_an_array_or_a_number(anywhere, kind, address, extensions):
    called = pushing(f"{kind} y, skip;", f"One({address}).v = i;", extensions)
    y, skip = np.zeros(6, np.float32), np.uint32([2, 0]) if kind == "uvec2" else np.uint64(2)
    runnable(called)(push={"y": y, "skip": skip}, threads=4)
    assert_array_equal(y, [0, 0, 0, 1, 2, 3])


def test_an_integer_is_not_written_by_a_shader_that_writes_to_no_address():
    declarations = REFERENCES + "layout(binding = 0) buffer Y { float y[]; };"
    called = kernel(
        f"{declarations} {HOLDERS['push']} P {{ uvec2 x; }};",
        "y[i] = In(x).v[i];",
        extensions=("GL_EXT_buffer_reference_uvec2",),
    )
    y = np.zeros(64, np.float32)
    runnable(called)(y, push={"x": np.broadcast_to(np.float32(7), 64)}, threads=64)
    assert (y == 7).all()


def test_a_block_that_refers_to_its_own_type_with_atomics(anywhere):
    node = "layout(buffer_reference) buffer Node; layout(buffer_reference) buffer Node"
    called = kernel(
        f"{node} {{ Node next; uint count; }}; {HOLDERS['push']} P {{ Node first; }};",
        "atomicAdd(first.count, 1);",
    )
    record = np.zeros(1, [("next", "u8"), ("count", "u4"), ("padding", "u4")])
    runnable(called)(push={"first": record}, threads=8)
    assert record["count"] == 8


def test_mistakes():
    called = runnable(pushing("In x; Out ys[2];", "ys[0].v[i] = ys[1].v[i] = x.v[i];"))
    y = np.zeros(8, np.float32)
    for x, ys, kind, message in [
        (4096, [y, y], TypeError, "x is a reference, and takes an array or None; got 4096"),
        (X, y, ValueError, "ys must be a list of 2 arrays, for Out[2]"),
        (X, [y, np.zeros(8)], TypeError, "ys[1] must be float32; got float64"),
        (
            X,
            [y, np.broadcast_to(y, 8)],
            ValueError,
            "ys[1] must be writable; got a read-only array",
        ),
    ]:
        with refused(called, kind, message):
            called(push={"x": x, "ys": ys}, threads=4)
    with pytest.raises(ValueError, match=r"ys\[0\] and ys\[1\] are both written"):
        called(push={"x": X, "ys": [y[:4], y[2:6]]}, threads=4)
    lacking = pytest.raises(vknorm.UnsupportedError, match="it needs bufferDeviceAddress")
    with vknorm.Device(profile="minimum") as held, lacking:
        called(push={"x": X, "ys": [y, y]}, threads=4, device=held)


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("y.v[i + 1] = 1;", r"invocation 3 writes `y\[4\]`, past the end of its 4 elements"),
        ("y.v[i] = One(uint64_t(x) - 4).v;", r"reads `x\[-1\]`, before the start"),
        ("y.v[i] = none.v[i];", "invocation 0 reads through a pointer to nothing"),
        ("y.v[i] = In(~uint64_t(0) >> i).v[0];", "reads through a pointer to nothing"),
        ("y.v[i] = One(uint64_t(x) + 2).v;", "misaligned address: .* 4 bytes at byte 2 of `x`"),
        ("Out(x).v[i] = 1;", r"writes `x\[0\]`, which is read-only"),
        ("y.v[i / 2] = i;", r"a race on `y\[0\]`"),
        ("y.v[i] = i + 1; z[3 - i] = 9;", r"a race on `z\[3\]`"),
        ("if (i != 2) y.v[i] = 1;", r"never wrote `y\[2\]`"),
    ],
)
def test_the_simulator_follows_addresses(body, finding):
    declarations = REFERENCES + "layout(binding = 0) buffer Z { float z[]; };"
    called = kernel(f"{declarations} {HOLDERS['push']} P {{ In x, none; Out y; }};", body)
    y = np.zeros(4, np.float32)
    with simulated(), pytest.raises(AssertionError, match=rf"<source>:\d+: .*{finding}"):
        called(y, push={"x": X, "none": None, "y": y}, threads=4)


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_driver_is_asked_between_guards_too(holder, monkeypatch):
    monkeypatch.setattr("vknorm.testing._guards._Runs.judge", lambda *_: False)
    called = runnable(kernel(f"{REFERENCES} {HOLDERS[holder]} P {{ Out y; }};", "y.v[i] = 1;"))

    def call(y):
        arguments = {"push": {"y": y}} if holder == "push" else {"bindings": {"P": {"y": y}}}
        called(**arguments, threads=4)

    with guarded():
        call(np.zeros(4, np.float32))
        with pytest.raises(
            AssertionError, match=r"some invocation writes `y(\.y)?\[3\]`, past the"
        ):
            call(np.zeros(3, np.float32))


def test_an_export_names_the_address(tmp_path):
    called = runnable(pushing("Out y;", "y.v[i] = 1;"))
    graph = vknorm.capture(lambda y: called(push={"y": y}, threads=64), X)
    message = "a plan binds only storage buffers, and its y is an address"
    with raises(vknorm.UnsupportedError, f"the kernel cannot be exported: {message}"):
        graph.export(tmp_path / "out")
