"""GLSL and SPIR-V as people have them, and the cache of compiled GLSL."""

import codecs
import hashlib
import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from kernel_support import cut_glslang_short, source
from support import raises

import vknorm
from vknorm._api.kernel import shader_of
from vknorm._shaders import glsl
from vknorm._shaders.macros import flag

Y = "layout(binding = 0) buffer Y { float y[]; };"
INCLUDING = source(f'#include "value.glsl"\n{Y}', "y[i] = VALUE;")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for name in "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA":
        monkeypatch.setenv(name, str(tmp_path / "cache"))
    return tmp_path / "cache"


def value(*args, **kwargs):
    vknorm.Kernel(*args, **kwargs)(y := np.zeros(4, np.float32), threads=4)
    return y[0]


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_text_bytes_and_their_paths(tmp_path):
    text = source(Y, "y[i] = 7;")
    code = shader_of(vknorm.Kernel(text)).code
    paths = saved(tmp_path / "a.glsl", text), saved(tmp_path / "a.bin", code)
    assert {value(given) for given in (text, code, bytearray(code), *paths, *map(str, paths))} == {
        7
    }


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: f"// größer, 更大\n{text}",
        lambda text: f"// größer\n{text}".encode("cp1252"),
        str.rstrip,
    ],
)
def test_a_file_as_people_save_it_compiles_the_same(tmp_path, save):
    def code(folder, save):
        saved(tmp_path / folder / "value.glsl", save("#define VALUE \\\n 3\n"))
        return shader_of(
            vknorm.Kernel(saved(tmp_path / folder / "-a b.comp", save(INCLUDING)))
        ).code

    quote = '"' if os.name == "posix" else "'"  # Windows allows no name with the first.
    assert code(f"my {quote}shäders{quote} 影; $x", save) == code("clean", str)


def test_utf_16_is_named(tmp_path):
    with pytest.raises(vknorm.ShaderError, match="if it is UTF-16, save it as UTF-8"):
        vknorm.Kernel(saved(tmp_path / "a.comp", INCLUDING.encode("utf-16")))


def test_includes_are_found_beside_their_file_and_then_in_the_folders(tmp_path):
    main = saved(tmp_path / "main" / "a.comp", INCLUDING)
    saved(tmp_path / "other" / "value.glsl", '#include "deep/inner.glsl"')
    saved(tmp_path / "other" / "deep" / "inner.glsl", '#include "last.glsl"')
    saved(tmp_path / "other" / "deep" / "last.glsl", "#define VALUE 1")
    assert value(main, include_dirs=[tmp_path / "other"]) == 1
    assert value(INCLUDING, include_dirs=str(tmp_path / "other")) == 1
    saved(tmp_path / "other" / "deep" / "last.glsl", "#define VALUE 2")
    assert value(main, include_dirs=[tmp_path / "other"]) == 2  # and not what the cache has
    saved(tmp_path / "main" / "value.glsl", "#define VALUE 3")
    assert value(main, include_dirs=[tmp_path / "other"]) == 3


def test_an_include_cycle_is_refused(tmp_path):
    saved(tmp_path / "value.glsl", '#include "value.glsl"')
    with pytest.raises(vknorm.ShaderError, match="includes itself, and has no #ifndef guard"):
        vknorm.Kernel(saved(tmp_path / "a.comp", INCLUDING))


def test_defines():
    text = source(Y, "y[i] = twice(N) + ON;")
    defines = {"twice(x)": "(2*(x))", "N": "1 + 2", "ON": True}
    assert [value(text, defines=defines | {"N": n}) for n in ("1 + 2", -0.25)] == [7, 0.5]


@pytest.mark.parametrize(
    "defines", [{"N": "1\n#error"}, {"N": "1 \\"}, {"N": "1 /*"}, {"N -o x": 1}, {"N=2": 1}, {1: 1}]
)
def test_a_define_stays_one_macro(defines):
    with pytest.raises(ValueError, match=r"must stay on one line|must be a macro"):
        vknorm.Kernel(source(Y, "y[i] = N;"), defines=defines)


def test_an_error_has_the_file_the_line_and_the_compilers_words(tmp_path):
    inner = saved(tmp_path / "value.glsl", "\n\nconst float VALUE = nothing;")
    with pytest.raises(vknorm.ShaderError) as caught:
        vknorm.Kernel(saved(tmp_path / "a.comp", INCLUDING))
    assert f"{inner}:3: 'nothing' : undeclared identifier" in str(caught.value)
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, vknorm.Error)
    with pytest.raises(vknorm.ShaderError, match=r"<source>:3: .*value\.glsl"):
        vknorm.Kernel(INCLUDING)


@pytest.mark.parametrize(("minor", "spirv"), [(0, 0), (1, 3), (2, 5), (3, 6)])
def test_targets(minor, spirv):
    text, target = source(Y, "y[i] = 7;"), f"vulkan1.{minor}"
    assert shader_of(vknorm.Kernel(text, target=target)).spirv_version == (1, spirv)
    assert value(text, target=target) == 7


def test_the_default_target_is_the_lowest_that_compiles():
    texts = source(Y, "y[i] = 1;"), source(Y, "y[i] = subgroupAdd(1);")
    assert [shader_of(vknorm.Kernel(text)).spirv_version for text in texts] == [(1, 0), (1, 3)]


@pytest.mark.drivers
def test_a_module_with_several_entry_points(tmp_path):
    for name, binding in (("one", 0), ("two", 5)):
        text = source(Y.replace("0", str(binding)), f"y[i] = {binding + 1};")
        glslang, environment = glsl.find_glslang()
        words = [glslang, "-V", "-e", name, "--source-entrypoint", "main", "-o", f"{name}.spv"]
        subprocess.run(
            [*words, saved(tmp_path / "a.comp", text)], env=environment, cwd=tmp_path, check=True
        )
    subprocess.run(["spirv-link", "one.spv", "two.spv", "-o", "both.spv"], cwd=tmp_path, check=True)
    assert [value(tmp_path / "both.spv", entry=name) for name in ("one", "two")] == [1, 6]
    with pytest.raises(vknorm.ShaderError, match=r"no entry point 'main'; it has \['one', 'two'\]"):
        vknorm.Kernel(tmp_path / "both.spv")
    assert value(source(Y, "y[i] = 4;").replace("main", "start"), entry="start") == 4


def test_wrong_sources(tmp_path):
    not_spirv = "this is not SPIR-V, which starts with the number 0x07230203"
    with raises(vknorm.ShaderError, not_spirv):
        vknorm.Kernel(INCLUDING.encode())
    with raises(vknorm.ShaderError, f"{tmp_path / 'a.spv'}: {not_spirv}"):
        vknorm.Kernel(saved(tmp_path / "a.spv", b""))
    with raises(TypeError, "source must be SPIR-V, GLSL or a path; got NoneType"):
        vknorm.Kernel(None)
    with pytest.raises(FileNotFoundError):
        vknorm.Kernel("missing.comp")
    with raises(ValueError, "defines, include_dirs and target are for GLSL; this is SPIR-V"):
        vknorm.Kernel(shader_of(vknorm.Kernel(source("", ""))).code, defines={"N": 1})


@pytest.mark.posix
def test_an_endless_file_is_refused():
    with pytest.raises(vknorm.ShaderError, match="is over 8 MiB"):
        vknorm.Kernel("/dev/zero")


def test_a_second_process_does_not_compile_and_opens_no_device(tmp_path):
    path = saved(tmp_path / "a.comp", source(Y, "y[i] = 7;"))
    script = (
        "import subprocess, sys, vknorm; subprocess.run = None;"
        "print(repr(vknorm.Kernel(sys.argv[1])));"
        "assert not any(vknorm._api.internal.live_objects().values())"
    ).replace("sys, vknorm", "sys, vknorm._api.internal")
    first = repr(vknorm.Kernel(path))
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == f"{first}\n"


def test_a_damaged_or_unwritable_cache_only_costs_time(cache):
    text = source(Y, "y[i] = 7;")
    value(text)
    (entry,) = (path for path in cache.rglob("*") if path.is_file())
    entry.write_bytes(entry.read_bytes().replace(np.float32(7).tobytes(), np.float32(8).tobytes()))
    assert value(text) == 7
    entry.unlink()
    entry.parent.rmdir()
    entry.parent.touch()
    assert value(text) == 7


@pytest.mark.posix
def test_another_compiler_is_used_and_has_a_cache_of_its_own(tmp_path, monkeypatch):
    monkeypatch.delenv("VKNORM_GLSLANG", raising=False)
    text = source(Y, "\n#ifdef OTHER\ny[i] = 2;\n#else\ny[i] = 1;\n#endif\n")
    assert value(text) == 1
    glslang, environment = glsl.find_glslang()
    libraries = (environment or os.environ).get("LD_LIBRARY_PATH", "")
    script = f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" exec "{glslang}" -DOTHER "$@"\n'
    saved(tmp_path / "other", script).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VKNORM_GLSLANG", "./other")
    assert value(text) == 2

    # The simulator compiles it again, for its lines, and must take the same compiler.
    called, y = vknorm.Kernel(text), np.zeros(4, np.float32)
    monkeypatch.setenv("VKNORM_GLSLANG", "absent")
    with vknorm.testing.simulated():
        called(y, threads=4)
    assert y[0] == 2
    with raises(vknorm.Error, "VKNORM_GLSLANG must be the path of a glslang program; got 'absent'"):
        vknorm.Kernel(text)


@pytest.mark.parametrize("behaviour", ["require", "enable"])
def test_an_extension_that_the_compiler_lacks_is_named(behaviour):
    text = f"#version 450\n#extension GL_EXT_next_year : {behaviour}\nvoid main() {{ novel(); }}"
    with pytest.raises(vknorm.ShaderError, match=r"lacks GL_EXT_next_year\. Set VKNORM_GLSLANG to"):
        vknorm.Kernel(text)


def test_spirv_needs_no_compiler(monkeypatch):
    code = shader_of(vknorm.Kernel(source(Y, "y[i] = 7;"))).code
    monkeypatch.setattr(glsl, "find_glslang", None)
    assert value(code) == 7


BODY = "#version 450\nlayout(binding = 0) buffer Y { float y[]; };\n"


def first_value(text, **options):
    vknorm.Kernel(BODY + text, **options)(y := np.zeros(1, np.float32), workgroups=1)
    return y[0]


def test_comments_hide_includes_and_extensions(tmp_path):
    (tmp_path / "a.glsl").write_text('/* Use it so:\n#include "a.glsl"\n*/ const float A = 3;')
    text = '// needs GL_GOOGLE_include_directive\n#include "a.glsl"\nvoid main() { y[0] = A; }'
    assert first_value(text, include_dirs=tmp_path) == 3


def test_glslang_finds_no_file_that_the_cache_does_not_know(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "a.glsl").write_text("const float A = 3;")
    with pytest.raises(vknorm.ShaderError, match=r"header name: \.\./a\.glsl"):
        first_value('#include "../a.glsl"\nvoid main() { y[0] = A; }')


def test_another_entry_point_beside_main():
    text = "void main() { y[0] = 1; }\nvoid other() { y[0] = 2; }"
    assert (first_value(text), first_value(text, entry="other")) == (1, 2)
    with pytest.raises(vknorm.ShaderError, match="has no entry point 'typo'"):
        first_value(text, entry="typo")


# In the second, the bytes before the backslash happen to be UTF-8.
@pytest.mark.parametrize(
    ("comment", "encoding"), [("表", "shift_jis"), ("の表", "shift_jis"), ("功", "big5")]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_comments_last_character_does_not_swallow_the_next_line(
    tmp_path, comment, encoding, newline
):
    def save(name, text):
        return saved(tmp_path / name, text.replace("\n", newline).encode(encoding))

    save("value.glsl", f"void add() {{ // {comment}\ny[0] += 10;\n}}\n")
    body = f"y[0] = 1; // {comment}\ny[0] += \\\n 2;\nadd();"
    main = save("a.comp", source(f'{Y}\n#include "value.glsl"', f"if (i == 0) {{ {body} }}"))
    assert value(main) == 13


def test_a_real_backslash_after_such_a_character_still_joins_lines(tmp_path):
    text = source(Y, "y[i] = 1; // 表\\\ny[i] = 2;\n")
    assert value(text) == value(saved(tmp_path / "a.comp", text.encode("shift_jis"))) == 1


@pytest.mark.parametrize(
    "number",
    [
        *(3_000_000_000, 2**31, 2**32 - 1, -(2**31), np.uint32(4e9), np.int8(-3), np.True_, False),
        *(np.inf, -np.inf, np.nan, -0.0, 1e20, -3e38, np.float16(0.1), Fraction(1, 4)),
    ],
    ids=repr,
)
def test_a_number_in_defines_keeps_its_value(number):
    text = source(f"{Y} const float C = V;", "y[i] = C;")
    np.testing.assert_equal(value(text, defines={"V": number}), np.float32(number))


@pytest.mark.parametrize(
    ("kind", "dtype", "number"),
    [
        ("int64_t", "i8", -3_000_000_000),
        ("int64_t", "i8", -(2**63)),
        ("int64_t", "i8", 3_000_000_000),
        ("int64_t", "i8", 2**40 + 2**31 + 5),
        ("uint64_t", "u8", 2**64 - 1),
        ("double", "f8", 1e300),
        ("double", "f8", -1e-300),
    ],
)
def test_a_wide_number_needs_a_wide_type(kind, dtype, number):
    declarations = f"layout(binding = 0) buffer Y {{ {kind} y[]; }};"
    called = vknorm.Kernel(source(declarations, "y[i] = V;"), defines={"V": number})
    assert np.array(number, dtype).tobytes() in shader_of(called).code
    if number != 3_000_000_000:
        with pytest.raises(vknorm.ShaderError, match="does not compile"):
            vknorm.Kernel(source(Y, "y[i] = V;"), defines={"V": number})


@pytest.mark.parametrize("number", [0.1, -3e38, 1e-30, 2])
def test_a_float32_in_defines_is_spelt_as_it_prints(number):
    assert flag("V", np.float32(number)) == f"-DV={np.float32(number)!s}"
    assert value(source(Y, "y[i] = V;"), defines={"V": np.float32(number)}) == np.float32(number)


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, Fraction(10**400, 3)])
def test_a_number_beyond_64_bits_is_refused(number):
    with pytest.raises(ValueError, match="the value of the macro V must fit 64 bits"):
        vknorm.Kernel(source(Y, "y[i] = 1;"), defines={"V": number})


@pytest.mark.parametrize("kept", [0, 64, -4, "one function"])
def test_output_that_a_full_disk_cut_short_is_not_cached(monkeypatch, cache, kept):
    text = source(f"{Y} float seven() {{ return 7; }}", "y[i] = seven();")
    with monkeypatch.context() as patch:
        cut_glslang_short(patch, kept)
        with pytest.raises(vknorm.Error, match=r"could not write all of <source> .*disk full\?"):
            vknorm.Kernel(text)
    assert not list(cache.rglob("*"))
    assert value(text) == 7


def test_an_entry_of_the_cache_that_holds_no_module_heals(cache):
    text = source(Y, "y[i] = 7;")
    value(text)
    (entry,) = (path for path in cache.rglob("*") if path.is_file())
    whole = entry.read_bytes()
    entry.write_bytes(hashlib.sha256(b"").digest())
    assert (value(text), entry.read_bytes()) == (7, whole)


def test_bytes_in_a_storage_buffer_need_no_feature_of_uniform_blocks():
    declarations = "layout(binding = 0) buffer Y { uint8_t y[]; };"
    text = source(declarations, "y[i] = uint8_t(i);")
    assert vknorm.Kernel(text).features - {"shaderInt8"} == {"storageBuffer8BitAccess"}
    assert shader_of(vknorm.Kernel(text, target="vulkan1.0")).spirv_version == (1, 0)
