"""`Graph.export`: what runs from C is what the graph computes."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import contents
from export.replaying import ROOT, Engine, Plan, replay
from kernel_support import kernel, scaling, source
from numpy.testing import assert_array_equal
from support import assert_same_bits, forcing, normal, raises

import vknorm
from vknorm._core.view import INTEGERS
from vknorm._runtime.features import STRUCTURES
from vknorm._shaders import glsl
from vknorm.testing import assert_accurate

pytestmark = pytest.mark.drivers

Y = "layout(binding = 0) buffer Y { float y[]; };"


def from_c(graph, **inputs):
    """Both formats, which must give the same bits."""
    for form in ("json", "c"):
        graph.export("out", format=form)
    outputs, (others,) = replay("out", inputs), Engine("out").run([(0, {}, inputs)])
    assert outputs.keys() == others.keys()
    for name, values in outputs.items():
        assert_same_bits(values, others[name])
    return outputs


def roles():
    return [f"{buffer['name']}:{buffer['role']}" for buffer in Plan("out")["buffers"]]


def running(called, y, **options):
    """A graph that runs a kernel on one array."""
    return vknorm.capture(lambda y: called(y, **{"threads": 4} | options), y)


def test_numpys_functions():
    table = vknorm.asarray(normal((9, 6)))

    def fn(ids, mask):
        x = np.pad(np.tanh(table[ids]) @ table.T, 1, "reflect")
        x[np.arange(2, like=ids) * 3] = 2
        x = np.where(mask, x - x.mean(-1, keepdims=True), 0)
        return x, np.concatenate([x.argmax(1), ids * 2**40])

    ids, mask = np.int64([8, 0, -2, 0]), np.arange(11) % 3 > 0
    outputs = from_c(vknorm.capture(fn, ids, mask), ids=ids, mask=mask)
    table = table.numpy()
    x, integers = fn(ids, mask)
    np.testing.assert_allclose(outputs["out0"], x, atol=1e-5)
    assert_same_bits(outputs["out1"], integers)


def test_kernels_norms_and_weights():
    weight, bias, x = vknorm.asarray(np.zeros(33)), normal(33, seed=1), normal((7, 33))

    def block(h, skip):
        scaled = vknorm.empty(h.shape)
        scaling()(h, scaled, push={"n": h.size, "a": 4}, threads=h.size)
        return vknorm.layer_norm(scaled, 33, weight, bias, residual=skip)

    graph = vknorm.capture(block, x, x)
    weight[...] = values = normal(33, seed=2)  # it goes in as it is at the export
    skip = normal(x.shape, seed=3)
    out = from_c(graph, h=x, skip=skip)["out"]
    assert_accurate(out, "layer_norm", 4 * x, 33, values, bias, residual=skip)
    assert (
        " ".join(roles()) == "h:input skip:input out:output constant0:constant constant1:constant"
    )
    needs = Plan("out")["requires"]
    assert (needs["vulkan_version"], needs["features"], needs["extensions"]) == ([1, 0], [], [])
    assert Plan("out")["version"] == 2


def test_every_tensor_is_dense_and_in_c_order_whatever_the_graph_saw():
    table = vknorm.asarray(values := normal((9, 6), seed=1))

    def block(a, b, unused):
        b += 1
        total = a + table[4:8, ::-1]
        zeros = vknorm.zeros(3)
        return {"a": total, "b": [total, total.transpose(1, 0), total[1::2, 1:]], 0: (b, zeros)}

    a, b = normal((4, 6)), normal((3, 5), "float16")
    graph = vknorm.capture(block, np.asfortranarray(a), np.asfortranarray(b), np.ones((0, 2)))
    outputs = from_c(graph, a=a, b=b, unused=np.ones((0, 2), np.float32))
    total = a + values[4:8, ::-1]
    expected = total, total, total.T, total[1::2, 1:], b + 1, np.zeros(3, np.float32)
    assert list(outputs) == ["b", *(f"out{i}" for i in range(6))]
    for found, wanted in zip(outputs.values(), (b + 1, *expected), strict=True):
        assert_array_equal(found, wanted, strict=True)


def test_integers_keep_their_bits():
    inputs = {f"in{i}": np.arange(-7, 8).reshape(3, 5).astype(t) for i, t in enumerate(INTEGERS)}
    arrays = (vknorm.asarray(a, a.dtype) for a in inputs.values())
    outputs = from_c(vknorm.capture(lambda *all: [a[::2, 1:] for a in all], *arrays), **inputs)
    for found, given in zip(outputs.values(), inputs.values(), strict=True):
        assert_array_equal(found, given[::2, 1:], strict=True)


def test_a_state_starts_from_its_value_and_can_be_carried_on():
    total, x = vknorm.asarray([10.0, 20.0, 30.0]), np.float32([1, 2, 3])

    def accumulate(x):
        total[...] += x
        return total

    assert from_c(vknorm.capture(accumulate, x), x=x)["out"].tolist() == [11, 22, 33]
    assert roles() == ["x:input", "out:output", "state0:state"]
    replay("out", {"x": x}, None, "-o", "state0", "saved")
    assert replay("out", {"x": x}, None, "-i", "state0", "saved")["out"].tolist() == [12, 24, 36]
    assert total.numpy().tolist() == [10, 20, 30]


def test_sets_constants_three_axes_an_unused_binding_and_no_push_block():
    called = kernel(
        "layout(set = 0, binding = 2) buffer Unused { float unused[]; };"
        "layout(set = 3, binding = 1) readonly buffer X { float x[]; };"
        "layout(set = 3, binding = 7) writeonly buffer Y { float y[]; };"
        "layout(constant_id = 9) const float A = 1;",
        "i += 4 * gl_GlobalInvocationID.y + 24 * gl_GlobalInvocationID.z; y[i] = A * x[i];",
        "local_size_x = 2, local_size_y = 3, local_size_z = 4",
    )

    def block(x):
        y = vknorm.empty(x.shape)
        called(None, x, y, constants={"A": -2}, threads=(4, 6, 12))
        return y

    x = normal((12, 6, 4))
    assert_array_equal(from_c(vknorm.capture(block, x), x=x)["out"], -2 * x)
    (pipeline,), needs = Plan("out")["pipelines"], Plan("out")["requires"]
    assert (pipeline["bindings"], pipeline["push_size"]) == ([[0, 2], [3, 1], [3, 7]], 0)
    assert (needs["workgroup_size_yz"], needs["workgroup_count_yz"]) == ([3, 4], [2, 3])


def test_names_stay_text():
    """A kernel's file, its entry point and a function's parameters are all the user's."""
    entry = '*/"\\??/\n#error @%s'
    Path("a.comp").write_text(source(Y, "y[i] += 1;"))
    glslang, environment = glsl.find_glslang()
    words = glslang, "-V", "-e", entry, "--source-entrypoint", "main", "a.comp", "-o", "a.spv"
    subprocess.run(words, env=environment, check=True)
    called = vknorm.Kernel(Path("a.spv").rename('.. é"*\n.spv'), entry=entry)

    def block(größe, out, constant0):
        called(größe, threads=4)

    y = np.float32([1, 2, 3, 4])
    outputs = from_c(vknorm.capture(block, y, y, y), größe=y, in1=y, in2=y)
    assert outputs["größe"].tolist() == [2, 3, 4, 5]
    (pipeline,) = Plan("out")["pipelines"]
    assert pipeline["entry"] == entry and re.fullmatch(r"\w[\w.]+", pipeline["module"], re.ASCII)
    assert Path("out/plan.h").read_text().isascii()


@pytest.mark.parametrize("profile", ["minimum", "Apple"])
def test_the_plan_is_the_profiles_and_not_the_devices(profile, device):
    x, weight = normal((2, 4, 3000)), normal(4, seed=1)
    for folder, forced in {"out": "exchange", "other": "software"}.items():
        with forcing(device, forced):
            graph = vknorm.capture(lambda x: vknorm.group_norm(x, 2, weight, weight), x)
        graph.export(folder, profile=profile)
    assert contents("out") == contents("other")
    plan = Plan("out")
    assert plan["about"]["profile"] == profile.lower()
    assert (plan["requires"]["binding_count"] > 4) == (profile != "minimum")
    assert bool(plan["requires"]["subgroup_operations"]) == (profile != "minimum")
    assert_accurate(replay("out", {"x": x})["out"], "group_norm", x, 2, weight, weight)


def test_float16_is_rounded_to_nearest_whatever_the_profiles_driver_does():
    x = normal(64)
    graph = vknorm.capture(lambda x: x.astype(np.float16), x)
    graph.export("out", profile="adreno")
    graph.export("cautious", profile="minimum")
    # This driver may round well by itself, so the plan must show that it does not count on that.
    (own,), (cautious,) = (Plan(folder)["pipelines"] for folder in ("out", "cautious"))
    assert own["constants"][1:] == cautious["constants"][1:]  # The first is the workgroup size.
    assert_same_bits(replay("out", {"x": x})["out"], x.astype(np.float16))


ADDING = "y[i] += 1;"
# A kernel that adds 1 to four floats, and its Vulkan version, features and extensions.
FEATURES = {
    "double": (source(Y, "y[i] = float(double(y[i]) + 1.0lf);"), {}, "1.0 shaderFloat64"),
    "half": (
        source(Y, "y[i] = float(float16_t(y[i]) + float16_t(1));"),
        {},
        "1.1 shaderFloat16 VK_KHR_shader_float16_int8",
    ),
    "half_in_1.2": (
        source(Y, "y[i] = float(float16_t(y[i]) + float16_t(1));"),
        {"target": "vulkan1.2"},
        "1.2 shaderFloat16",
    ),
    "bytes": (
        source(
            Y + "layout(binding = 0) buffer B { uint8_t b[]; };",
            "y[i] += 1 + uint(b[4 * i]);",
            extensions=("GL_EXT_shader_8bit_storage",),
        ),
        {"target": "vulkan1.1"},
        "1.1 storageBuffer8BitAccess VK_KHR_8bit_storage",
    ),
    "scalar": (
        source(
            "layout(scalar, binding = 0) buffer Y { float a; vec3 y[]; };",
            "if (i == 0) { a += 1; y[0] += 1; }",
        ),
        {},
        "1.1 scalarBlockLayout VK_EXT_scalar_block_layout",
    ),
    "relaxed": (
        source(
            "layout(scalar, binding = 0) buffer Y { float a; vec3 y; };",
            "if (i == 0) { a += 1; y += 1; }",
        ),
        {},
        "1.1",
    ),
    "storage_class": (
        source("#pragma use_storage_buffer\n" + Y, ADDING),
        {"target": "vulkan1.0"},
        "1.1",
    ),
    "subgroups": (source(Y, "y[i] += subgroupAdd(1.0) / subgroupAdd(1.0);"), {}, "1.1"),
    "spirv_1.6": (source(Y, ADDING), {"target": "vulkan1.3"}, "1.3"),
}


@pytest.fixture(scope="module")
def lavapipe():
    with vknorm.Device("llvmpipe") as device:
        yield device


@pytest.mark.parametrize("name", FEATURES)
def test_what_a_kernel_needs_is_listed_and_suffices(name, lavapipe):
    text, options, listed = FEATURES[name]
    y = np.float32([1, 2, 3, 4])
    running(vknorm.Kernel(text, **options), vknorm.asarray(y, device=lavapipe)).export("out")
    needs = Plan("out")["requires"]
    version = "{}.{}".format(*needs["vulkan_version"])
    assert " ".join([version, *needs["features"], *needs["extensions"]]) == listed
    assert needs["subgroup_operations"] == 0b101 * (name == "subgroups")
    assert replay("out", {"y": y})["y"].tolist() == [2, 3, 4, 5]


def test_the_example_knows_every_feature_that_an_exported_kernel_can_need():
    words = "cc", "-E", ROOT / "examples/replay/optional.h", "-w"
    known = set(re.findall(r'\{"(\w+)", VK_', subprocess.check_output(words, text=True)))
    offered = {name for structure in STRUCTURES for name in structure.members.split()}
    own = {"-", "subgroupSizeControl", "computeFullSubgroups", "pipelineRobustness"}
    not_exported = "Image|^uniformBuffer|Array|DeviceAddress|^cooperativeMatrix"
    # The example builds with headers from before bfloat16, and refuses such a plan by name.
    assert known == {n for n in offered - own if not re.search(f"{not_exported}|BFloat16", n)}


@pytest.mark.parametrize(
    ("declaration", "body", "value", "kind"),
    [
        ("uniform U { float a; } extra", "y[0] = extra.a;", {"a": 1}, "a uniform block"),
        (
            "uniform sampler2D extra",
            "y[0] = texture(extra, vec2(0)).x;",
            np.ones((2, 2, 1), "f4"),
            "a sampled image",
        ),
        (
            "layout(r32f) readonly uniform image2D extra",
            "y[0] = imageLoad(extra, ivec2(0)).x;",
            np.ones((2, 2, 1), "f4"),
            "an image",
        ),
    ],
)
def test_images_and_uniform_blocks_are_refused_by_name(declaration, body, value, kind):
    Path("blur.comp").write_text(source(f"{Y} layout(binding = 1) {declaration};", body))
    vknorm.capture(vknorm.normalize, np.ones((1, 4))).export("out")
    graph = running(vknorm.Kernel("blur.comp"), np.ones(4), bindings={"extra": value})
    before = contents()
    message = "blur.comp cannot be exported: a plan binds only storage buffers, and its extra is "
    for form in ("json", "c"):
        with raises(vknorm.UnsupportedError, message + kind):
            graph.export("out", format=form)
    assert contents() == before


def test_a_kernel_is_held_to_the_profiles_limits():
    graph = running(kernel(Y, "if (i < 4) y[i] += 1;", "local_size_x = 256"), np.ones(4))
    with raises(
        vknorm.UnsupportedError,
        "the kernel cannot be exported for the profile minimum: it needs 256 invocations in a "
        "workgroup, and the limit is 128",
    ):
        graph.export("out")
    assert contents() == {}
    graph.export("out", profile="mali")
    assert Plan("out")["requires"]["workgroup_size"] == 256


def test_mistakes():
    graph = vknorm.capture(vknorm.normalize, x := np.ones((1, 4)))
    with raises(ValueError, "format must be 'json' or 'c'; got 'h'"):
        graph.export("out", format="h")
    with pytest.raises(ValueError, match=r"profile must be one of 'minimum', .*; got None"):
        graph.export("out", profile=None)
    with raises(vknorm.Error, "a Graph cannot be exported inside vknorm.capture"):
        vknorm.capture(lambda _: graph.export("out"), x)
    with raises(ValueError, "this Graph does no work on the device, so there is nothing to export"):
        vknorm.capture(lambda _: None, x).export("out")
    with vknorm.Device() as closed:
        graph = vknorm.capture(lambda x: vknorm.rms_norm(x, 4, np.ones(4)), x, device=closed)
    with pytest.raises(vknorm.Error, match="closed"):
        graph.export("out")
    assert contents() == {}


def test_old_weights_go_only_when_the_new_export_is_whole(monkeypatch):
    weight = vknorm.asarray(np.ones(4))
    graph = vknorm.capture(lambda x: vknorm.rms_norm(x, 4, weight), np.ones((1, 4)))
    graph.export("out")
    before, rename = contents("out"), os.replace
    weight[...] = 2

    def interrupted(draft, path):
        if path.name == "plan.json":
            raise KeyboardInterrupt
        rename(draft, path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", interrupted)
        graph.export("out")
    assert contents("out") == before
    graph.export("out")
    graph.export("fresh")
    assert contents("out") == contents("fresh") != before


@pytest.mark.models
def test_the_sentence_encoder_replays_from_c():
    script, sentences = ROOT / "examples/embed/embed.py", ["A cat.", "It sat on the mat all day."]
    subprocess.run([sys.executable, script, *sentences, "--export", "out"], check=True)
    forms = Plan("out").tensors("input")
    inputs = {n: np.fromfile(f"out/{n}.bin", t).reshape(shape) for n, (t, shape) in forms.items()}
    assert not inputs["mask"].all()
    example = runpy.run_path(str(script))
    expected = example["embed"](*example["load"](example["MODEL"]), sentences)
    np.testing.assert_allclose(replay("out", inputs)["out"], expected, 0, 1e-5)


def test_a_number_is_an_input_unless_the_host_computes_with_it():
    x = normal((5, 4))
    vknorm.capture(lambda x, row, scale: x[row] * scale, x, 0, 1.0).export("out")
    inputs = {"x": x, "row": np.array(3), "scale": np.array(0.5, np.float32)}
    np.testing.assert_array_equal(replay("out", inputs)["out"], x[3] / 2)
    with pytest.raises(vknorm.UnsupportedError, match="computes with its number arguments"):
        vknorm.capture(lambda x, row: x[row + 1], x, 0).export("out")
