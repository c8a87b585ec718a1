"""The workgroup size that runs, and that the code sees, is the one that the source means."""

import pickle
import subprocess

import numpy as np
import pytest
from kernel_support import Y_OF_UINT, code_of, has_newer_glslang, source

import vknorm
from vknorm._api.kernel import shader_of

# Each invocation writes what it sees of the size, so the count of them shows the real size.
SHARING = source(
    f"layout(constant_id = 4) const uint N = 8;\n{Y_OF_UINT}",
    "y[i] = 100 * N + gl_WorkGroupSize.x;",
    "local_size_x_id = 4",
)
EIGHT = [808] * 8 + [0] * 8


def result(called, **options):
    called(y := np.zeros(16, np.uint32), workgroups=1, **options)
    return y.tolist()


def through(tool, code):
    return subprocess.run(
        [*tool, "-", "-o", "-"], input=code, capture_output=True, check=True
    ).stdout


@pytest.mark.parametrize("target", ["vulkan1.0", "vulkan1.3"])
@pytest.mark.parametrize("kind", ["uint", "int"])
def test_a_size_takes_the_default_of_the_constant_with_its_id(target, kind):
    called = vknorm.Kernel(SHARING.replace("uint N", f"{kind} N"), target=target)
    assert (called.workgroup_size, called.constants["N"].default) == ((8, 1, 1), 8)
    assert result(called) == result(called, constants={4: 8}) == EIGHT
    assert result(called, constants={"N": 2}) == [202] * 2 + [0] * 14
    assert result(pickle.loads(pickle.dumps(called))) == EIGHT


def test_the_default_that_is_listed_is_the_one_that_runs():
    called = vknorm.Kernel(SHARING.replace("local_size_x_id", "local_size_x = 2, local_size_x_id"))
    assert (called.constants["N"].default, result(called)) == (8, EIGHT)


@pytest.mark.drivers
def test_a_shared_default_needs_no_names():
    called = vknorm.Kernel(through(["spirv-opt", "--strip-debug"], code_of(SHARING)))
    assert (called.constants[4].default, result(called)) == (8, EIGHT)


@pytest.mark.drivers
def test_linked_entry_points_keep_their_own_defaults(tmp_path):
    for name, default in ("one", 3), ("two", 5):
        text = source(f"layout(constant_id = 0) const uint N = {default};{Y_OF_UINT}", "y[0] = N;")
        listing = through(["spirv-dis"], code_of(text)).replace(b'"main"', f'"{name}"'.encode())
        (tmp_path / name).write_bytes(through(["spirv-as", "--target-env", "spv1.0"], listing))
    subprocess.run(["spirv-link", "one", "two", "-o", "both"], cwd=tmp_path, check=True)
    assert [result(vknorm.Kernel(tmp_path / "both", entry=e))[0] for e in ("one", "two")] == [3, 5]


def test_a_graph_and_its_export_run_with_the_shared_default(tmp_path):
    called = vknorm.Kernel(SHARING)
    graph = vknorm.capture(lambda y: called(y, workgroups=1), vknorm.empty(16, np.uint32))
    graph(y := vknorm.asarray(np.zeros(16, np.uint32), np.uint32))
    assert y.numpy().tolist() == EIGHT
    graph.export(tmp_path / "out")
    (module,) = (tmp_path / "out").glob("*kernel*.spv")
    assert result(vknorm.Kernel(module)) == EIGHT


EARLY = "uint size() { return 10 * gl_WorkGroupSize.x + gl_WorkGroupSize.y; }\n"
MAIN = f"{Y_OF_UINT}\nvoid main() {{ y[0] = size(); }}\n"


def sees_the_size(text, constants=None, **options):
    """A newer glslang may refuse such code, but none may give it a wrong size."""
    try:
        called = vknorm.Kernel(text, **options)
    except vknorm.ShaderError as error:
        assert has_newer_glslang() and "before a fixed workgroup size" in str(error)
    else:
        assert result(called, constants=constants)[0] == 42


@pytest.mark.parametrize("target", ["vulkan1.0", "vulkan1.3"])
@pytest.mark.parametrize(
    ("text", "constants"),
    [
        (EARLY + "layout(local_size_x = 4, local_size_y = 2) in;", None),
        ("layout(local_size_x = 4) in;" + EARLY + "layout(local_size_y = 2) in;", None),
        (EARLY + "const uint N = 2; layout(local_size_x = 2 * N, local_size_y = N) in;", None),
        (EARLY + "layout(local_size_x_id = 7, local_size_y = 2) in;", {7: 4}),
        (EARLY + "layout(local_size_x = 4, local_size_x_id = 0, local_size_y_id = 1) in;", {1: 2}),
        ("#define SIZE layout(local_size_x = 4, local_size_y = 2) in;\n" + EARLY + "SIZE", None),
        ('#include "early.glsl"\nlayout(local_size_x = 4, local_size_y = 2) in;', None),
    ],
)
def test_code_above_the_layout_sees_the_size(tmp_path, text, constants, target):
    (tmp_path / "early.glsl").write_text(EARLY)
    sees_the_size(f"#version 450\n{text}\n{MAIN}", constants, include_dirs=tmp_path, target=target)


@pytest.mark.parametrize(
    "start",
    [
        "#version 310 es\n#extension GL_EXT_control_flow_attributes : require",
        "#version 420\n#extension GL_ARB_compute_shader : require\n"
        "#extension GL_ARB_shader_storage_buffer_object : require",
    ],
)
def test_so_it_does_in_other_versions_of_glsl(start):
    early = EARLY.replace("10", "10u")
    text = f"{start}\n{early}layout(local_size_x = 4, local_size_y = 2) in;\n{MAIN}"
    sees_the_size(text)


WITHOUT_SIZE = """#version 450
%s
layout(binding = 0) buffer Y { uint y[]; };
void main() { atomicAdd(y[0], %s); }"""


def invocations(called):
    called(y := np.zeros(1, np.uint32), workgroups=1)
    return y[0]


@pytest.mark.parametrize("target", ["vulkan1.0", "vulkan1.3"])
@pytest.mark.parametrize(
    "layout",
    [
        "",
        "layout(local_size_x_id = 0, local_size_y_id = 1) in;"
        "layout(constant_id = 0) const int N = 2;",
    ],
)
def test_a_size_can_be_given_to_glsl_and_to_spirv(anywhere, layout, target):
    text = WITHOUT_SIZE % (layout, "gl_WorkGroupSize.y")
    called = vknorm.Kernel(text, workgroup_size=(8, 3), target=target)
    assert (called.workgroup_size, invocations(called)) == ((8, 3, 1), 72)
    code = shader_of(vknorm.Kernel(WITHOUT_SIZE % (layout, "1"), target=target)).code
    called = pickle.loads(pickle.dumps(vknorm.Kernel(code, workgroup_size=[5, 2])))
    assert (called.workgroup_size, invocations(called)) == ((5, 2, 1), 10)


def test_a_given_size_may_not_contradict_the_shaders_own():
    text = WITHOUT_SIZE % ("layout(local_size_x = 4) in;", "1")
    code = shader_of(vknorm.Kernel(text, workgroup_size=4)).code
    with pytest.raises(vknorm.ShaderError, match="cannot change previously set size"):
        vknorm.Kernel(text, workgroup_size=8)
    for given in (text, code):
        with pytest.raises(
            ValueError, match=r"be \(1, 1, 1\): the shader has its own, \(4, 1, 1\)"
        ):
            vknorm.Kernel(given, workgroup_size=1)
    for wrong in (0, 1.5, (), (1, 1, 1, 1), 1 << 32):
        with pytest.raises(ValueError, match="workgroup_size must be"):
            vknorm.Kernel(code, workgroup_size=wrong)
