"""Small shaders for the tests of users' kernels."""

import contextlib
import functools
import re
import subprocess
import sys
from pathlib import Path

import pytest

import vknorm
from vknorm._api.kernel import shader_of
from vknorm._shaders.compiler import find_glslang
from vknorm._shaders.instructions import instruction

# A driver, a compiler, layers and headers that are newer than Debian's.
NEWER = Path(sys.prefix, "conda-forge")
Y_OF_UINT = "layout(binding = 0) buffer Y { uint y[]; };"
EXTENSIONS = {
    "float16_t": "GL_EXT_shader_explicit_arithmetic_types",
    "f16vec": "GL_EXT_shader_explicit_arithmetic_types",
    "int8_t": "GL_EXT_shader_explicit_arithmetic_types",
    "int16_t": "GL_EXT_shader_explicit_arithmetic_types",
    "int64_t": "GL_EXT_shader_explicit_arithmetic_types",
    "subgroupAdd": "GL_KHR_shader_subgroup_arithmetic",
    "layout(scalar": "GL_EXT_scalar_block_layout",
    "buffer_reference": "GL_EXT_buffer_reference",
    "nonuniformEXT": "GL_EXT_nonuniform_qualifier",
}


@functools.cache
def has_newer_glslang():
    """Where the pinned one has no wheel, the tests get a glslang of their machine's."""
    glslang, environment = find_glslang()
    about = subprocess.check_output([glslang, "--version"], env=environment, text=True)
    return int(re.search(r"Glslang Version: \d+:(\d+)", about)[1]) > 13


def source(declarations, body, size="local_size_x = 4", extensions=()):
    """`i` is the invocation's number along x."""
    names = {name for word, name in EXTENSIONS.items() if word in declarations + body}
    lines = [f"#extension {name} : require" for name in sorted({*names, *extensions})]
    main = f"void main() {{ uint i = gl_GlobalInvocationID.x; {body} }}"
    return "\n".join(["#version 450", *lines, f"layout({size}) in;", declarations, main, ""])


@functools.cache
def kernel(*args, **kwargs):
    return vknorm.Kernel(source(*args, **kwargs))


def runnable(called):
    """Return the kernel, or skip the test if the default device lacks what it needs."""
    if lacking := called.features - vknorm.default_device().info.features:
        pytest.skip(f"the device lacks {', '.join(sorted(lacking))}")
    return called


def pair(kind="float", result=None):
    return (
        f"layout(binding = 0) readonly buffer X {{ {kind} x[]; }};\n"
        f"layout(binding = 1) writeonly buffer Y {{ {result or kind} y[]; }};\n"
    )


def copying(kind="float"):
    return kernel(pair(kind), "if (i < y.length()) y[i] = x[i];")


def scaling():
    """y = x * a"""
    declarations = pair() + "layout(push_constant) uniform P { uint n; float a; };"
    return kernel(declarations, "if (i < n) y[i] = x[i] * a;")


@contextlib.contextmanager
def refused(called, kind, message):
    """Expect that message with the kernel's table, and that nothing reached the device."""
    before = vknorm.default_device().counters()
    with pytest.raises(kind) as caught:
        yield
    assert (type(caught.value), str(caught.value)) == (kind, f"{message}\n\n{called}")
    assert vknorm.default_device().counters() == before


def code_of(text):
    return shader_of(vknorm.Kernel(text)).code


def cut_glslang_short(monkeypatch, kept):
    """As on a full disk, it succeeds and leaves only so many bytes, or only "one function"."""
    run = subprocess.run

    def cutting(words, **options):
        done = run(words, **options)
        path = Path(options.get("cwd", ""), words[words.index("-o") + 1])
        code, end = path.read_bytes(), instruction("OpFunctionEnd").code
        path.write_bytes(code[: code.index(end) + 4 if kept == "one function" else kept])
        return done

    monkeypatch.setattr(subprocess, "run", cutting)
