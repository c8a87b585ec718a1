"""SPIR-V as DXC and Slang write it, and what vknorm cannot take."""

import subprocess

import numpy as np
import pytest
from drivers.processes import VALIDATION, run_silently
from kernel_support import Y_OF_UINT, code_of, kernel, source
from support import raises

import vknorm
from vknorm._cli import main
from vknorm._shaders.instructions import instruction
from vknorm._shaders.spirv import parse

ANNOTATED = """
OpCapability Shader
OpExtension "SPV_GOOGLE_decorate_string" OpExtension "SPV_GOOGLE_hlsl_functionality1"
OpExtension "SPV_GOOGLE_user_type" OpExtension "SPV_KHR_non_semantic_info"
OpExtension "SPV_KHR_no_integer_wrap_decoration"
%notes = OpExtInstImport "NonSemantic.Notes" %std = OpExtInstImport "GLSL.std.450"
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main" OpExecutionMode %main LocalSize 1 1 1
%words = OpString "a note" OpName %note "note"
OpDecorate %y DescriptorSet 0 OpDecorate %y Binding 0
OpDecorate %B BufferBlock OpMemberDecorate %B 0 Offset 0 OpDecorate %sum NoSignedWrap
OpDecorateString %y UserTypeGOOGLE "rwstructuredbuffer:<int>"
OpMemberDecorateString %B 0 UserSemantic "VALUE" OpDecorateId %y CounterBuffer %y
%void = OpTypeVoid %F = OpTypeFunction %void %int = OpTypeInt 32 1 %B = OpTypeStruct %int
%zero = OpConstant %int 0 %one = OpConstant %int 1
%PB = OpTypePointer Uniform %B %P = OpTypePointer Uniform %int %y = OpVariable %PB Uniform
%note = OpExtInst %void %notes 1 %words
%main = OpFunction %void None %F %start = OpLabel
%inner = OpExtInst %void %notes 2 %note
%p = OpAccessChain %P %y %zero %old = OpLoad %int %p %size = OpExtInst %int %std SAbs %old
%sum = OpIAdd %int %size %one OpStore %p %sum OpReturn OpFunctionEnd
%last = OpExtInst %void %notes 3 %main
"""
DRIVERS = pytest.mark.parametrize("driver", ["swiftshader", "llvmpipe"])


def annotated():
    words = "spirv-as", "--target-env", "spv1.0", "-", "-o", "-"
    return vknorm.Kernel(subprocess.check_output(words, input=ANNOTATED.encode()))


def declaring(code, *instructions):
    module = parse(code)
    return vknorm.Kernel(module.with_declarations([*instructions, *module.declarations]).code)


def run_annotated():
    annotated()(y := np.int32([-6]), threads=1)
    assert y.tolist() == [7]


@pytest.mark.drivers
@DRIVERS
def test_annotations_are_clean_under_the_validation_layers(driver):
    run_silently(run_annotated, VKNORM_DEVICE=driver, **VALIDATION)


@pytest.mark.drivers
def test_an_export_has_no_annotations_and_needs_no_extension_for_them(tmp_path):
    called = annotated()
    vknorm.capture(lambda y: called(y, threads=1), vknorm.empty(1, np.int32)).export(tmp_path / "a")
    (module,) = (tmp_path / "a").glob("*kernel*.spv")
    subprocess.run(["spirv-val", "--target-env", "vulkan1.0", module], check=True)
    assert b"SPV_" not in module.read_bytes()
    assert "VK_" not in (tmp_path / "a" / "plan.json").read_text()
    vknorm.Kernel(module)(y := np.int32([-6]), threads=1)
    assert y.tolist() == [7]


def run_printing():
    printing()(np.uint32([7]), threads=1)


def printing():
    body = 'if (i == 0) debugPrintfEXT("%u", y[0]++);'
    return kernel(Y_OF_UINT, body, extensions=("GL_EXT_debug_printf",))


@pytest.mark.drivers
@DRIVERS
def test_printf_is_clean_under_the_validation_layers(driver):
    run_silently(run_printing, VKNORM_DEVICE=driver, **VALIDATION)


def test_an_export_keeps_printf_and_lists_its_extension(tmp_path):
    graph = vknorm.capture(lambda y: printing()(y, threads=1), vknorm.empty(1, np.uint32))
    graph.export(tmp_path / "a")
    (module,) = (tmp_path / "a").glob("*kernel*.spv")
    assert b"NonSemantic.DebugPrintf" in module.read_bytes()
    assert "VK_KHR_shader_non_semantic_info" in (tmp_path / "a" / "plan.json").read_text()


def run_writing_an_image():
    text = source(
        "layout(binding = 0, r32f) readonly uniform image1D x;"
        "layout(binding = 1) uniform image1D y;",
        "imageStore(y, int(i), 2 * imageLoad(x, int(i)));",
        extensions=("GL_EXT_shader_image_load_formatted",),
    )
    called = declaring(code_of(text), instruction("OpCapability", "StorageImageReadWithoutFormat"))
    assert "shaderStorageImageReadWithoutFormat" not in called.features
    called([[1], [2], [3], [4]], y := np.zeros((4, 1), np.float32), threads=4)
    assert y.ravel().tolist() == [2, 4, 6, 8]


@pytest.mark.drivers
@DRIVERS
def test_an_image_that_is_only_written_needs_no_reads_without_a_format(driver):
    run_silently(run_writing_an_image, VKNORM_DEVICE=driver, **VALIDATION)


def test_one_that_is_read_does_need_them():
    called = kernel(
        "layout(binding = 0) uniform image1D y;",
        "imageStore(y, 0, imageLoad(y, 1));",
        extensions=("GL_EXT_shader_image_load_formatted",),
    )
    assert called.features == {f"shaderStorageImage{use}WithoutFormat" for use in ("Read", "Write")}


def test_what_vknorm_does_not_know_is_not_blamed_on_the_device(tmp_path, capsys):
    extension = instruction("OpExtension", "SPV_KHR_ray_query")
    code = code_of(source(Y_OF_UINT, "y[i] = 1;"))
    called = declaring(code, instruction("OpCapability", "RayQueryKHR"), extension)
    reason = (
        "it needs SPIR-V capability 4472, SPV_KHR_ray_query, which vknorm does not "
        "support on any device"
    )
    with raises(vknorm.UnsupportedError, f"the kernel cannot run: {reason}"):
        called(np.zeros(4, np.uint32), threads=4)
    (tmp_path / "a.spv").write_bytes(called.__getstate__()[1])
    main(["inspect", str(tmp_path / "a.spv")])
    verdicts = capsys.readouterr().out.partition("profiles:\n")[2].splitlines()
    assert {line.split(None, 1)[1] for line in verdicts} == {f"no: {reason}"}


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("RWStructuredBuffer<float> y;\n[numthreads(4, 1, 1)] void main() { y[0] = 1; }", "HLSL"),
        ("@compute @workgroup_size(4)\nfn main() {}", "WGSL"),
    ],
)
@pytest.mark.parametrize("entry", ["main", "start"])
def test_another_language_is_named(text, language, entry):
    with pytest.raises(
        vknorm.ShaderError, match=f"GLSL or SPIR-V, and <source> looks like {language}"
    ):
        vknorm.Kernel(text.replace("main", entry), entry=entry)
