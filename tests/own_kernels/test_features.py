"""Optional types and operations run where the device has them, and are refused where it has not."""

import re
import subprocess
import sys

import numpy as np
import pytest
from drivers.processes import VALIDATION, run, run_silently
from edited_shaders import ROOT
from kernel_support import NEWER, copying, kernel, pair, source
from numpy.testing import assert_array_equal
from support import raises, shader_of

import vknorm

Y = "layout(binding = 0) buffer Y { float y[]; };"
LOOP = "and the limit is 65535; start fewer, and let each invocation loop over several elements"
TYPES = {"float16_t": "f2", "double": "f8"}
TYPES |= {f"{u}int{8 * n}_t": f"{u or 'i'}{n}" for u in ("", "u") for n in (1, 2, 8)}


def typed(kind):
    """In a buffer, in the push block, as a constant and in arithmetic."""
    more = f"layout(push_constant) uniform P {{ {kind} a; }};"
    more += f"layout(constant_id = 0) const {kind} C = {kind}(1);"
    dtype = np.dtype(TYPES[kind])
    big = np.iinfo(dtype).max - 9 if dtype.kind in "iu" else 0.5 + float(np.finfo(dtype).eps) * 8
    constant = -big if dtype.kind == "i" else big
    x, y = np.arange(5).astype(dtype), np.zeros(10, dtype)
    arguments = {"push": {"a": 2}, "constants": {"C": constant}, "threads": 5}
    called = kernel(pair(kind) + more, "if (i < 5) y[i] = x[i] * a + C;")
    return called, (x, y[::2]), arguments, x * dtype.type(2) + dtype.type(constant)


def float_atomics():
    called = kernel(Y, "atomicAdd(y[0], 0.5);", extensions=("GL_EXT_shader_atomic_float",))
    return called, (np.ones(1, np.float32),), {"threads": 16}, [9]


def long_atomics():
    declarations = "layout(binding = 0) buffer Y { uint64_t y[]; };"
    called = kernel(
        declarations, "atomicAdd(y[0], 1ul << 40);", extensions=("GL_EXT_shader_atomic_int64",)
    )
    return called, (np.ones(1, np.uint64),), {"threads": 4}, [2**42 + 1]


def subgroups():
    called = kernel(Y, "float sum = subgroupAdd(1.0); y[i] = sum / subgroupAdd(2.0);")
    return called, (np.zeros(4, np.float32),), {"threads": 4}, [0.5] * 4


def scalar_layout():
    called = kernel("layout(scalar, binding = 0) buffer Y { vec3 y[]; };", "y[i] = vec3(i);")
    return called, (np.zeros(12, np.float32),), {"threads": 4}, np.repeat(range(4), 3)


def spirv_1_6():
    called = vknorm.Kernel(source(Y, "y[i] = i;"), target="vulkan1.3")
    return called, (np.zeros(4, np.float32),), {"threads": 4}, range(4)


FEATURES = {kind: lambda kind=kind: typed(kind) for kind in TYPES}
FEATURES |= {
    f.__name__: f for f in (float_atomics, long_atomics, subgroups, scalar_layout, spirv_1_6)
}


def runs(name):
    called, arrays, arguments, expected = FEATURES[name]()
    if lacking := called.features - vknorm.default_device().info.features:
        with pytest.raises(vknorm.UnsupportedError, match=f"it needs {', '.join(sorted(lacking))}"):
            called(*arrays, **arguments)
    else:
        called(*arrays, **arguments)
        assert_array_equal(arrays[-1], expected, name)
    return not lacking


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_runs_or_is_refused(name):
    runs(name)
    called, arrays, arguments, _ = FEATURES[name]()
    with vknorm.Device(profile="minimum") as held, pytest.raises(vknorm.UnsupportedError):
        called(*arrays, **arguments, device=held)


def run_every_feature():
    assert [name for name in FEATURES if not runs(name)] in ([], ["float_atomics"])  # Mesa 22


@pytest.mark.drivers
def test_lavapipe_has_the_features():
    run_silently(run_every_feature, VKNORM_DEVICE="llvmpipe", **VALIDATION)


def run_the_tests_of_kernels(*names):
    files = [str(ROOT / "tests" / "own_kernels" / f"test_{name}.py") for name in names]
    assert pytest.main(["-qs", "-rfs", "-p", "no:cacheprovider", *files]) == 0


@pytest.mark.drivers
@pytest.mark.parametrize("driver", ["swiftshader", "llvmpipe"])
def test_kernels_are_clean_under_the_validation_layers(driver):
    names = "arrays", "arguments", "images", "chains", "addresses", "lists"
    done = run(run_the_tests_of_kernels, *names, VKNORM_DEVICE=driver, **VALIDATION)
    assert not re.search("VUID|SYNC-|Validation", done.stdout + done.stderr), done.stdout


@pytest.mark.drivers
def test_the_newer_features_are_clean_on_a_newer_lavapipe():
    if not NEWER.exists():
        pytest.skip(f"{NEWER} is missing; tools/test --full makes it where there is micromamba")
    variables = {
        "VKNORM_DEVICE": "llvmpipe",
        "VKNORM_GLSLANG": str(NEWER / "bin" / "glslang"),
        "VK_DRIVER_FILES": str(next(NEWER.glob("share/vulkan/icd.d/lvp_icd.*.json"))),
        "VK_LAYER_PATH": str(NEWER / "share" / "vulkan" / "explicit_layer.d"),
        "LD_LIBRARY_PATH": str(NEWER / "lib"),
        "VK_LAYER_ENABLES": None,
    }
    names = "addresses", "lists", "products"
    done = run(run_the_tests_of_kernels, *names, **VALIDATION | variables)
    assert not re.search("VUID|SYNC-|Validation", done.stdout + done.stderr), done.stdout
    skipped = re.findall("^SKIPPED.*", done.stdout, re.M)
    assert all(re.search("BFloat16|WorkgroupScope", line) for line in skipped), skipped


def buffers(count):
    return "".join(
        f"layout(binding = {i}) buffer B{i} {{ float b{i}[]; }};" for i in range(1, count)
    )


@pytest.mark.parametrize(
    ("declarations", "size", "arguments", "needs"),
    [
        ("", 129, {}, "129 invocations in a workgroup, and the limit is 128"),
        ("", 1, {"workgroups": 65536}, f"65536 workgroups along x, {LOOP}"),
        (
            "",
            1,
            {"workgroups": (1, 1, 2**40)},
            f"{2**40} workgroups along z, {LOOP}",
        ),
        ("", 1, {"constants": {"N": 4097}}, "16388 bytes of shared memory, and the limit is 16384"),
        (buffers(5), 1, {}, "5 storage buffers, and the limit is 4"),
        (
            "layout(set = 4, binding = 0) buffer B { float b; };",
            1,
            {},
            "5 descriptor sets, and the limit is 4",
        ),
        (
            "layout(push_constant) uniform P { float p[33]; };",
            1,
            {"push": bytes(132)},
            "132 bytes of push constants, and the limit is 128",
        ),
    ],
)
def test_a_limit_is_named_with_both_figures(declarations, size, arguments, needs):
    shared = "layout(constant_id = 0) const int N = 1; shared float s[N];"
    called = kernel(Y + shared + declarations, "s[0] = 1; y[0] = s[0];", f"local_size_x = {size}")
    with vknorm.Device(profile="minimum") as held:
        message = f"the kernel cannot run on {held.info.name} under its profile: it needs {needs}"
        with raises(vknorm.UnsupportedError, message):
            called(
                bindings={"y": np.zeros(1, np.float32)},
                **({"workgroups": 1} | arguments),
                device=held,
            )
        assert held.memory_stats()["pipelines"] == 0


def test_the_limits_of_buffers_and_images():
    with vknorm.Device(profile="minimum") as held:
        large = vknorm.empty((128 << 18) + 1, device=held)
        with pytest.raises(vknorm.UnsupportedError, match="134217732 bytes in a buffer, and the"):
            copying()(large, large, threads=1)
        called = kernel(
            "layout(binding = 0, r32f) uniform image3D y;", "imageStore(y, ivec3(0), vec4(1));"
        )
        with pytest.raises(vknorm.UnsupportedError, match="257 texels along an axis of a 3-D"):
            called(large[:257, None], threads=1)


@pytest.mark.drivers
@pytest.mark.parametrize(("driver", "count"), [("swiftshader", 3), ("llvmpipe", 8)])
def test_the_example_runs_each_variant_that_the_driver_can(driver, count, monkeypatch):
    monkeypatch.setenv("VKNORM_DEVICE", driver)
    script = ROOT / "examples" / "coefficients" / "variants.py"
    lines = subprocess.check_output([sys.executable, script], text=True).splitlines()[1:]
    errors = {line: float(line.split()[-1]) for line in lines if "largest error" in line}
    assert (len(lines), len(errors)) == (8, count)
    assert all(error < (4e-3 if "HALF" in line else 1e-6) for line, error in errors.items())
    assert all("it needs" in line for line in lines if line not in errors)


def test_a_huge_binding_number_or_offset_is_refused_before_anything_is_allocated():
    y = np.zeros(1, np.float32)
    far = kernel("layout(binding = 7) buffer Y { float y[]; };", "y[0] = 1;")
    decoration = np.uint32([33, 7]).tobytes()
    code = shader_of(far).code.replace(decoration, np.uint32([33, 1 << 30]).tobytes())
    with pytest.raises(vknorm.UnsupportedError, match="1073741824 as a binding's number"):
        vknorm.Kernel(code)(y, threads=1)
    block = "layout(push_constant) uniform P { layout(offset = 2000000000) float a; };"
    with pytest.raises(ValueError, match="push has 2000000004 bytes, and values can fill up to"):
        kernel(Y + block, "y[0] = a;")(y, push={"a": 1}, threads=1)
