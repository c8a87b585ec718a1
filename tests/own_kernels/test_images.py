"""Storage and sampled images."""

import numpy as np
import pytest
from kernel_support import kernel, refused
from numpy.testing import assert_allclose, assert_array_equal
from support import normal

import vknorm

ONE = "local_size_x = 1"
AT = {1: "int(i)", 2: "ivec2(gl_GlobalInvocationID)", 3: "ivec3(gl_GlobalInvocationID)"}
ENDINGS = {"float32": "32f", "float16": "16f", "uint8": "8"}


def sampling(axes, format):
    declarations = (
        f"layout(binding = 0) uniform sampler{axes}D x;"
        f"layout(binding = 1, {format}) writeonly uniform image{axes}D y;"
    )
    return kernel(declarations, f"imageStore(y, {AT[axes]}, texelFetch(x, {AT[axes]}, 0));", ONE)


@pytest.mark.parametrize("dtype", ENDINGS)
@pytest.mark.parametrize(("axes", "channels"), [(1, 1), (2, 2), (2, 4), (3, 1), (3, 4)])
def test_each_shape_and_dtype_goes_in_and_out(axes, channels, dtype):
    shape = (3, 5, 7, channels)[-1 - axes :]
    x = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    called = sampling(axes, "rgba"[:channels] + ENDINGS[dtype])
    called(x, y := np.zeros_like(x), threads=shape[-2::-1])
    assert_array_equal(y, x)
    resident = vknorm.empty(shape[::-1], dtype).T
    called(vknorm.asarray(x, dtype)[::-1], resident, threads=shape[-2::-1])
    assert_array_equal(resident, x[::-1])


def test_axes_are_width_height_and_depth_from_the_last():
    called = kernel(
        "layout(binding = 0, rgba32f) uniform image3D y;",
        f"ivec3 at = {AT[3]};"
        "if (i > 0) imageStore(y, at, imageLoad(y, at) + vec4(at, imageSize(y).x));",
        ONE,
    )
    called(y := np.ones((2, 3, 5, 4), np.float32), threads=(5, 3, 2))
    assert (y[1, 2, 4].tolist(), y[1, 2, 0].tolist()) == ([5, 3, 2, 6], [1, 1, 1, 1])


@pytest.mark.parametrize("separate", [False, True])
def test_samplers_are_nearest_and_clamp_and_bytes_are_fractions(separate):
    declarations = "layout(binding = 0) buffer Y { float y[]; };" + (
        "layout(binding = 1) uniform texture2D t; layout(binding = 2) uniform sampler s;"
        if separate
        else "layout(binding = 1) uniform sampler2D t;"
    )
    sampled = "sampler2D(t, s)" if separate else "t"
    called = kernel(
        declarations, f"y[i] = textureLod({sampled}, vec2(vec4(-3, .45, .55, 7)[i], .5), 0).r;"
    )
    called(y := np.zeros(4, np.float32), np.uint8([[51], [255]]), *[None] * separate, threads=4)
    assert_allclose(y, [0.2, 0.2, 1, 1], rtol=1e-6)


def test_integer_images_and_their_atomics():
    called = kernel(
        "layout(binding = 0, r32ui) uniform uimage1D y;", "imageAtomicAdd(y, int(i % 2), i);"
    )
    called(y := np.uint32([[100], [200]]), threads=8)
    assert y.tolist() == [[112], [216]]


def test_queued_calls_do_not_see_each_others_images():
    x, called = normal((6, 4, 5, 4)), sampling(2, "rgba32f")
    a, b, c = vknorm.asarray(x), vknorm.empty(x.shape), vknorm.empty(x.shape)

    def chain(a, c):
        for index in range(len(x)):
            called(a[index], b[index], threads=(5, 4))
            called(b[index], c[-1 - index], threads=(5, 4))

    chain(a, c)
    assert_array_equal(c, x[::-1])
    vknorm.capture(chain, a, c)(2 * x, y := np.zeros_like(x))
    assert_array_equal(y, 2 * x[::-1])


def test_two_like_images_of_one_call_are_apart_and_an_unused_one_takes_none():
    declarations = "".join(
        f"layout(binding = {i}, r32f) uniform image2D {n};" for i, n in enumerate("abc")
    )
    called = kernel(
        declarations, f"imageStore(b, {AT[2]}, imageLoad(b, {AT[2]}) - imageLoad(a, {AT[2]}));", ONE
    )
    called([[1], [2]], b := np.float32([[10], [20]]), None, threads=2)
    assert b.tolist() == [[9], [18]]


def test_wrong_images():
    called, y = sampling(2, "r32f"), np.zeros((2, 2, 1), np.float32)
    start = "must have a shape (H, W, C) with C of"
    for shape in ((2, 2, 3), (4,), (1, 2, 2, 1), (0, 2, 1)):
        with refused(called, ValueError, f"x {start} 1 or 2 or 4, and not be empty; got {shape}"):
            called(np.zeros(shape), y, threads=1)
    with refused(called, ValueError, f"y {start} 1, and not be empty; got (2, 2)"):
        called(y, np.zeros((2, 2), np.float32), threads=1)
    with refused(called, TypeError, "y must be float32; got float16"):
        called(y, y.astype(np.float16), threads=1)
