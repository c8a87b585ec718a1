"""`guarded` notices each way in which a kernel can go wrong, and nothing else."""

import re
import threading

import numpy as np
import pytest
from kernel_support import kernel, pair, scaling
from support import assert_same_bits, normal

import vknorm
from vknorm.testing import guarded

N = "layout(push_constant) uniform P { uint n; };"
BOTH = (
    "layout(binding = 0) readonly buffer X { %s x[]; }; layout(binding = 1) buffer Y { %s y[]; };"
)
kinds = pytest.mark.parametrize(
    "move", [np.copy, lambda a: vknorm.asarray(a, a.dtype)], ids=["numpy", "array"]
)


def run(declarations, body, x, y, threads=None, **options):
    with guarded(**options):
        kernel(declarations + N, body)(x, y, push={"n": x.size}, threads=threads or x.size)
    return y


def failure(*arguments, **options):
    before = np.array(arguments[3])
    with pytest.raises(AssertionError) as caught:
        run(*arguments, **options)
    np.testing.assert_array_equal(arguments[3], before)
    return str(caught.value).splitlines()[0].removeprefix("the kernel ")


@kinds
@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y[i] = x[i];", "wrote past the end of y, at element 6; it has 6"),
        ("if (i < n) y[i] = 0; y[9000] = 0;", "wrote past the end of y, at element 9000; it has 6"),
        ("if (i < n) y[int(i) - 1] = 0;", "wrote before the start of y, at element -1; it has 6"),
        ("if (i < n) y[i] = x[i - 1];", "read before the start of x: y[0, 0] is nan and then 8"),
        ("if (i + 2 < n) y[i] = x[i];", "never wrote y[1, 1], nor 1 more of its 6; guarded"),
        ("if (i < n) y[i] = x[i + 1];", "read past the end of x: y[1, 2] is nan and then 8"),
        (
            "if (i < n) y[i] = x[n] < -9 ? 0 : 1;",
            "read past the end of x: y[0, 0] is 1.0 and then 0.0",
        ),
    ],
)
def test_a_fault_is_named_and_changes_nothing(move, body, problem):
    found = failure(pair(), body, move(normal((2, 3))), move(np.zeros((2, 3), np.float32)))
    assert found.startswith(problem)


def test_the_whole_message(device, request):
    with pytest.raises(AssertionError) as caught:
        run(pair(), "if (i < n - 1) y[i] = x[i];", normal(6), normal(6))
    assert str(caught.value) == (
        "the kernel never wrote y[5]; guarded(partial=True) allows that\n"
        "  array:  y, float32 (6,), at set 0, binding 1\n"
        f"  call:   workgroups=(2, 1, 1) of (4, 1, 1), on {device.info.name}\n"
        f"  repeat: VKNORM_DEVICE={device.info.index} pytest {request.node.nodeid}"
    )


def test_a_write_that_lands_in_a_read_only_array(monkeypatch):
    """No driver here lets one binding reach another's memory, so the run is altered."""
    loaded = vknorm.testing._arena.Arena.loaded

    def overwriting(arena, *arguments):
        def run(memory):
            arena.bytes(end := loaded(arena, *arguments)(memory), 0)[9] ^= 1
            return end

        return run

    monkeypatch.setattr(vknorm.testing._arena.Arena, "loaded", overwriting)
    found = failure(pair(), "if (i < n) y[i] = x[i];", normal(6), normal(6))
    assert found == "wrote to x[2], which is read-only"


@pytest.mark.parametrize("repeatable", [True, False])
def test_integers_past_the_end_stay_small_enough_to_count_with(repeatable):
    body = "for (int k = 0; k < x[i]; k++) atomicAdd(y[0], 1);"
    found = failure(
        BOTH % ("int", "int"), body, np.int32([1, 2, 3]), np.int32([0]), repeatable=repeatable
    )
    assert found == "read past the end of x: y[0] is 10 and then 6, as what lies there changes"


@pytest.fixture
def racing(monkeypatch):
    """Whether real threads race is up to the machine, so each run's first result is changed."""
    loaded, count = vknorm.testing._arena.Arena.loaded, iter(range(1, 999))

    def varying(arena, *arguments):
        def run(memory):
            arena.bytes(end := loaded(arena, *arguments)(memory), 1)[0] += next(count)
            return end

        return run

    monkeypatch.setattr(vknorm.testing._arena.Arena, "loaded", varying)


def test_bits_that_differ(racing):
    arguments = pair(), "if (i < n) y[i] = 1;", normal(6), normal(6)
    found = failure(*arguments)
    assert re.match(r"is not repeatable: y\[0\] is 1.0000001 and then 1.0000005 in two runs", found)
    assert run(*arguments, repeatable=False).tolist() == [1] * 6
    found = failure(pair(), "if (i < n) y[i] = x[i + 1];", normal(6), normal(6), repeatable=False)
    assert found.startswith("read past the end of x: y[5] is nan and then")


HALVES = """uint s = i % 2 * 16, bits = packHalf2x16(vec2(x[i], 0)) << s;
if (i < n) { atomicAnd(y[i / 2], ~(0xffffu << s)); atomicOr(y[i / 2], bits); }"""


@kinds
@pytest.mark.parametrize(
    ("declarations", "body", "y"),
    [
        (BOTH % ("float", "float"), "if (i < n) { y[i] = x[i]; y[i] *= 2; }", normal(5)),
        (BOTH % ("float", "float"), "if (i < 2) y[i] += x[i];", normal(5)),
        (BOTH % ("float", "uint"), "if (i < n) atomicAdd(y[0], i);", np.uint32([7, 7])),
        (BOTH % ("float", "uint"), HALVES, normal(5, "float16")),
        (pair("float", "uint"), "if (2 * i < n) y[i] = 0x3c003c00u;", normal(5, "float16")),
        (pair(), "if (i < y.length()) y[i] = x.length();", normal(5)),
        (pair("float", "vec3"), "if (i < 2) y[i] = vec3(x[i]);", normal((2, 4))),
        (pair(), "if (i < n) y[i] = uintBitsToFloat(0x7fc27fc2u);", normal(5)),
        (pair(), "float v = x[i]; if (i < n) y[i] = v;", normal(5)),
        (pair(), "if (i < y.length()) y[i] = x[i];", normal(0)),
    ],
    ids=[
        "reads back",
        "accumulates",
        "counts",
        "shares a word",
        "half a word",
        "length",
        "padding",
        "poison",
        "idle read",
        "empty",
    ],
)
def test_no_false_alarm_and_the_same_result(move, declarations, body, y, device):
    x, plain, before = normal(5, seed=1), move(y), device.counters()
    kernel(declarations + N, body)(move(x), plain, push={"n": 5}, threads=5)
    between = device.counters()
    got = run(declarations, body, move(x), move(y))
    assert (
        device.counters()["dispatches"] - between["dispatches"]
        == between["dispatches"] - before["dispatches"]
    )
    assert_same_bits(got, plain)


def test_views_and_one_array_at_two_bindings():
    x = normal((3, 4))
    for move in np.copy, vknorm.asarray:
        a = move(x)
        with guarded():
            scaling()(a.T, a.T, push={"n": 6, "a": 2}, threads=6)
        np.testing.assert_array_equal(a, (x.T.ravel() * ([2] * 6 + [1] * 6)).reshape(4, 3).T)


def test_an_image_gets_poison():
    called = kernel(
        "layout(binding = 0, r32f) writeonly uniform image1D y;" + N,
        "if (i < n && i < imageSize(y)) imageStore(y, int(i), vec4(1));",
    )
    with guarded():
        called(normal((5, 1)), push={"n": 5}, threads=5)
        with pytest.raises(AssertionError, match=r"never wrote y\[4, 0\];"):
            called(normal((5, 1)), push={"n": 4}, threads=5)


def test_what_is_not_guarded():
    x, y = vknorm.asarray(np.ones(4)), vknorm.zeros(4)

    def half(x, y):
        scaling()(x, y, push={"n": 2, "a": 3}, threads=4)

    with guarded():
        with guarded(partial=True):
            half(x, y)
        vknorm.capture(half, x, y)(x, y)
        (thread := threading.Thread(target=half, args=(x, y[::-1]))).start()
        thread.join()
        with pytest.raises(AssertionError, match="never wrote"):
            half(x, y)
    half(x, y)
    assert y.numpy().tolist() == [3] * 4
