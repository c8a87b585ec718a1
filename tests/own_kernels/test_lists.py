"""Arrays of bindings, which take a list, on the default device and in the simulator."""

import numpy as np
import pytest
from kernel_support import kernel, refused, runnable, source
from numpy.testing import assert_array_equal
from support import raises

import vknorm

Y = "layout(binding = 1) writeonly buffer Y { float y[]; };"
XS = np.arange(12, dtype=np.float32).reshape(3, 4) ** 2


def xs(length="3"):
    return f"layout(binding = 0) readonly buffer X {{ float v[]; }} xs[{length}];"


def summing(length="3", before=""):
    body = "float s = 0; for (int k = 0; k < n; k++) s += xs[k].v[i] * (k + 1); y[i] = s;"
    push = "layout(push_constant) uniform P { int n; };"
    return kernel(before + xs(length) + Y + push, body, extensions=("GL_EXT_nonuniform_qualifier",))


def weighted(arrays):
    return sum((k + 1) * x for k, x in enumerate(arrays))


@pytest.mark.parametrize("length", ["3", "", "N"])
def test_a_length_is_declared_or_a_constant_or_that_of_the_list(anywhere, length):
    called = runnable(summing(length, "layout(constant_id = 0) const int N = 1;"))
    for count in (3,) if length == "3" else (3, 1, 2):
        y = np.zeros(4, np.float32)
        called([*XS[:count]], y, push={"n": count}, constants={"N": count}, threads=4)
        assert_array_equal(y, weighted(XS[:count]))


def test_it_is_shown_as_one_binding():
    assert [(b.names[0], b.type) for b in summing().bindings] == [
        ("xs", "3 of float[]"),
        ("y", "float[]"),
    ]
    assert summing().features == {"shaderStorageBufferArrayDynamicIndexing"}
    assert kernel(xs() + Y, "y[i] = xs[2].v[i];").features == set()


def test_each_invocation_may_choose_its_own(anywhere):
    body = "y[i] = xs[nonuniformEXT(i % 3)].v[0] + 1000 * xs[1].v.length();"
    y = np.zeros(4, np.float32)
    runnable(kernel(xs() + Y, body))([XS[0, 3:], XS[1, 2:], XS[2, 1:]], y, threads=4)
    assert_array_equal(y, [2009, 2036, 2081, 2009])


def test_uniform_blocks_and_images(anywhere):
    declarations = """
        layout(binding = 0) uniform U { float a; } us[2];
        layout(binding = 1) uniform sampler1D xs[2];
        layout(set = 1, binding = 0, r32f) writeonly uniform image1D ys[2];
        layout(set = 1, binding = 1) buffer Unused { float v[]; } unused[2];"""
    body = "".join(
        f"imageStore(ys[{k}], int(i), us[{k}].a * texelFetch(xs[{1 - k}], int(i), 0));"
        for k in range(2)
    )
    ys = np.zeros((2, 4, 1), np.float32)
    called = kernel(declarations, body)
    called([{"a": 2}, {"a": 3}], [*XS[:2, :, None]], [*ys], None, threads=4)
    assert_array_equal(ys[..., 0], [2 * XS[1], 3 * XS[0]])


def test_written_ones_in_a_graph():
    declarations = "layout(binding = 0) buffer B { float v[]; } bs[2];"
    swap = kernel(declarations, "float t = bs[0].v[i]; bs[0].v[i] = bs[1].v[i]; bs[1].v[i] = t;")

    def rotated(a, b, c):
        a, b, c = a + 0, b + 0, c + 0
        swap([a, b], threads=4)
        swap(bindings={"bs": (b, c)}, threads=4)
        return a, b, c

    graph = vknorm.capture(rotated, *XS)
    for k in (1, 2):
        assert_array_equal(graph(*(k * XS)), np.roll(k * XS, -1, 0))


def test_mistakes():
    called, y = summing(), np.zeros(4, np.float32)
    takes = "xs is an array of bindings, and takes a list of 3 arrays; got"
    for given, kind, message in [
        (XS, TypeError, f"{takes} ndarray"),
        ([*XS[:2]], ValueError, f"{takes} 2"),
        ([XS[0], None, XS[1]], TypeError, "xs[1] needs an array; got none"),
        (None, TypeError, "xs needs an array; got none"),
    ]:
        with refused(called, kind, message):
            called(given, y, push={"n": 1}, threads=4)
    with pytest.raises(ValueError, match="takes a list of one or more arrays; got 0"):
        summing("")([], y, push={"n": 0}, threads=4)
    with raises(vknorm.ShaderError, "a shader may have up to 4096 bindings; this has 100001"):
        vknorm.Kernel(source(xs("100000") + Y, ""))
    too_many = pytest.raises(vknorm.UnsupportedError, match="5 storage buffers, and the limit is 4")
    with vknorm.Device(profile="minimum") as held, too_many:
        kernel(xs("4") + Y, "y[i] = xs[0].v[i];")([y] * 4, y, threads=4, device=held)


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("bs[1].v[i + 1] = 1;", r"writes `bs\[1\].v\[4\]`, past the end of its 4 elements"),
        (
            "bs[nonuniformEXT(i)].v[0] = 1;",
            r"invocation 3 writes `bs\[3\]`, outside its 3 elements",
        ),
        ("bs[0].v[i] = i + 1; bs[2].v[3 - i] = 9;", r"a race on `bs\[2\].v\[3\]`"),
    ],
)
def test_the_simulator_follows_each_element(body, finding):
    called = kernel("layout(binding = 0) buffer B { float v[]; } bs[3];", body)
    a, b = np.zeros((2, 4), np.float32)
    with vknorm.testing.simulated(), pytest.raises(AssertionError, match=finding):
        called([a, b, a], threads=4)


def test_the_driver_is_asked_between_guards_too(monkeypatch):
    monkeypatch.setattr("vknorm.testing._guards._Runs.judge", lambda *_: False)
    declarations = "layout(binding = 0) buffer B { float v[]; } bs[2];"
    called = kernel(declarations, "bs[0].v[i] = 1; bs[1].v[int(i) - 1] = 1;")
    finding = r"writes `bs\[1\]\[-1\]`, before the start"
    with vknorm.testing.guarded(partial=True), pytest.raises(AssertionError, match=finding):
        called([*np.zeros((2, 4), np.float32)], threads=4)


def test_an_export_names_it(tmp_path):
    called = kernel(xs("1") + Y, "y[i] = xs[0].v[i];")
    graph = vknorm.capture(lambda x, y: called([x], y, threads=4), *XS[:2])
    message = "a plan binds only storage buffers, and its xs is an array of bindings"
    with raises(vknorm.UnsupportedError, f"the kernel cannot be exported: {message}"):
        graph.export(tmp_path / "out")
