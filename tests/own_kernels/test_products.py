"""Cooperative matrices, bfloat16 and integer dot products, where compiler and device have them."""

import numpy as np
import pytest
from kernel_support import runnable, source
from numpy.testing import assert_array_equal

import vknorm
from vknorm._api.internal import engine_of, shader_of
from vknorm._core.host import numpy_dtype
from vknorm._shaders.matrices import SUBGROUP, WORKGROUP, MatrixProduct
from vknorm._shaders.parameters import Parameters

MATRICES = (
    "GL_KHR_cooperative_matrix",
    "GL_KHR_memory_scope_semantics",
    "GL_EXT_shader_explicit_arithmetic_types",
)
OPERANDS = """
layout(binding = 0) readonly buffer A { IN a[]; };
layout(binding = 1) readonly buffer B { IN b[]; };
layout(binding = 2) buffer Y { OUT y[]; };
"""
PRODUCT = """
coopmat<IN, SCOPE, M, K, gl_MatrixUseA> left;
coopmat<IN, SCOPE, K, N, gl_MatrixUseB> right;
coopmat<OUT, SCOPE, M, N, gl_MatrixUseAccumulator> sum = coopmat<OUT, SCOPE, M, N, 2>(0);
for (uint k = 0; k < 4 * K; k += K) {
    coopMatLoad(left, a, k, 4 * K, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(right, b, k, 4 * K, gl_CooperativeMatrixLayoutColumnMajor);
    sum = coopMatMulAdd(left, right, sum);
}
coopMatStore(sum, y, 0, N, gl_CooperativeMatrixLayoutRowMajor);
"""


def compiled(declarations, body, extensions, size=4, **defines):
    text = source(declarations, body, f"local_size_x = {size}", extensions)
    try:
        return vknorm.Kernel(text, defines=defines)
    except vknorm.ShaderError as error:
        if "This glslang lacks" not in str(error):
            raise
        pytest.skip(str(error).splitlines()[-1])


def product_of(sizes, given, result, size, scope=SUBGROUP):
    extensions = [*MATRICES, *["GL_EXT_bfloat16"] * (given == "bfloat16")]
    defines = dict(zip("MNK", sizes, strict=True), IN=f"{given}_t", OUT=f"{result}_t", SCOPE=scope)
    return compiled(OPERANDS, PRODUCT, extensions, size, **defines)


def offered(device, given, result, scope=SUBGROUP):
    """The first of the device's shapes for those dtypes, and a workgroup size for it."""
    size = device.info.limits["subgroup_size"]
    runnable(product_of((16, 16, 16), given, result, size, scope))
    for each in engine_of(device).hardware.matrix_products:
        if (each.dtypes, each.scope) == ((given, given, result, result), scope):
            return each.sizes, each.invocations or size
    return pytest.skip(f"the device multiplies no matrices of {given} into {result}")


def operands(sizes, given, result):
    """Small integers, whose products and sums are exact in every dtype."""
    m, n, k = sizes
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, 4 * k)) for rows in (m, n + 1))
    dtype = numpy_dtype(given)
    return a.astype(dtype), b[:n].astype(dtype), np.zeros((m, n), result), a @ b[:n].T


@pytest.mark.parametrize(
    ("given", "result", "scope"),
    [
        ("float16", "float32", SUBGROUP),
        ("float16", "float16", SUBGROUP),
        ("int8", "int32", SUBGROUP),
        ("bfloat16", "float32", SUBGROUP),
        ("float16", "float32", WORKGROUP),
    ],
)
def test_a_product_of_cooperative_matrices(device, given, result, scope):
    sizes, size = offered(device, given, result, scope)
    called = product_of(sizes, given, result, size, scope)
    *arrays, expected = operands(sizes, given, result)
    called(*arrays, workgroups=1)
    assert_array_equal(arrays[-1], expected)
    assert [binding.written for binding in called.bindings] == [False, False, True]


def test_the_guards_use_the_driver_and_an_export_is_refused(device, tmp_path):
    sizes, size = offered(device, "float16", "float32")
    called = product_of(sizes, "float16", "float32", size)
    a, b, y, expected = operands(sizes, "float16", "float32")
    with vknorm.testing.guarded():
        with pytest.warns(RuntimeWarning, match="it uses the capability CooperativeMatrixKHR"):
            called(a, b, y, workgroups=1)
        with pytest.raises(AssertionError, match="out of bounds: some invocation writes `y"):
            called(a, b, y[:-1], workgroups=1)
    assert_array_equal(y, expected)
    graph = vknorm.capture(lambda *arrays: called(*arrays, workgroups=1), a, b, y)
    with pytest.raises(
        vknorm.UnsupportedError, match=r"cannot be exported: .* cooperative matrices"
    ):
        graph.export(tmp_path / "out")


def test_a_shape_or_a_workgroup_that_the_device_lacks_is_refused(device):
    sizes, size = offered(device, "float16", "float32")
    *arrays, _ = operands(sizes, "float16", "float32")
    has = f"{'x'.join(map(str, sizes))} of float16 into float32"
    with pytest.raises(vknorm.UnsupportedError, match=f"of 3x5x7 of float16 into float32, .*{has}"):
        product_of((3, 5, 7), "float16", "float32", size)(*arrays, workgroups=1)
    with pytest.raises(vknorm.UnsupportedError, match=f"need whole subgroups of {size} along x"):
        product_of(sizes, "float16", "float32", size + 1)(*arrays, workgroups=1)


def test_a_flexible_shape_serves_its_multiples_in_its_workgroup():
    flexible = MatrixProduct((32, 16, 16), ("float16",) * 4, WORKGROUP, True, 128)

    def serves(sizes, invocations):
        return flexible.serves(MatrixProduct(sizes, flexible.dtypes, WORKGROUP), invocations)

    assert serves((64, 48, 16), 128)
    assert not serves((48, 48, 16), 128) and not serves((64, 48, 16), 256)


def test_a_buffer_that_only_a_callback_reads_is_bound(device):
    sizes, size = offered(device, "float16", "float32")
    declarations = """
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(binding = 1) writeonly buffer Y { float y[]; };
        float of_row(const in uint row, const in uint column, const in float v) {
            return x[row];
        }"""
    body = """
        coopmat<float, gl_ScopeSubgroup, M, N, 2> m = coopmat<float, gl_ScopeSubgroup, M, N, 2>(0);
        coopMatPerElementNV(m, m, of_row);
        coopMatStore(m, y, 0, N, gl_CooperativeMatrixLayoutRowMajor);"""
    extensions = [*MATRICES, "GL_NV_cooperative_matrix2"]
    called = runnable(compiled(declarations, body, extensions, size, M=sizes[0], N=sizes[1]))
    x, y = np.arange(sizes[0], dtype=np.float32), np.zeros(sizes[:2], np.float32)
    called(x, y, workgroups=1)
    assert_array_equal(y, np.broadcast_to(x[:, None], y.shape))


def test_bfloat16_in_buffers_and_push_constants():
    push = "layout(push_constant) uniform P { bfloat16_t scale; };"
    body = "y[i] = bfloat16_t(float(a[i]) * float(scale) + float(b[i]));"
    called = compiled(OPERANDS + push, body, ["GL_EXT_bfloat16"], IN="bfloat16_t", OUT="bfloat16_t")
    assert [binding.type for binding in called.bindings] == ["bfloat16_t[]"] * 3
    dtype = numpy_dtype("bfloat16")
    y = np.zeros(4, dtype)
    # Both the second array and the scale are converted, which takes 1.999 to 2.
    runnable(called)(
        np.arange(4).astype(dtype), [2.0**100, 1, 2, 3], y, push={"scale": 1.999}, threads=4
    )
    assert_array_equal(y.astype(np.float32), np.float32([2.0**100, 3, 6, 9]))


def test_bfloat16_values_are_rounded_to_the_nearest():
    """This needs no device that has the type."""
    push = "layout(push_constant) uniform P { bf16vec4 v; };"
    constant = "layout(constant_id = 0) const bfloat16_t C = bfloat16_t(-2.5);"
    body = "y[i] = bfloat16_t(float(a[i]) * float(v[i]) * float(C));"
    declarations, kinds = OPERANDS + push + constant, {"IN": "bfloat16_t", "OUT": "bfloat16_t"}
    called = compiled(declarations, body, ["GL_EXT_bfloat16"], **kinds)
    assert called.constants["C"].default == -2.5
    values = [1.999, 1 + 2**-8, 1 + 3 * 2**-8, -3e38]
    expected = np.float32(values).astype(numpy_dtype("bfloat16"))
    parameters = Parameters(shader_of(called))
    assert parameters.push({"v": values}) == expected.tobytes()
    assert parameters.contents[0].from_host(values).tobytes() == expected.tobytes()


def test_integer_dot_products(anywhere):
    body = "y[i] = dotPacked4x8EXT(a[i], b[i]);"
    called = compiled(OPERANDS, body, ["GL_EXT_integer_dot_product"], IN="int", OUT="int")
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 4, 4), np.int8)
    y = np.zeros(4, np.int32)
    runnable(called)(a.view(np.int32), b.view(np.int32), y, threads=4)
    assert_array_equal(y, (a.astype(int) * b).sum(1))
