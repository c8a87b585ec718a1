"""A user's GLSL as SPIR-V, through glslang and a cache on disk.

glslang gets decoded copies of the files. So the cache's key covers exactly what it reads.
"""

import contextlib
import functools
import hashlib
import io
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs

from vknorm._core.errors import Error, ShaderError, size_text
from vknorm._core.files import replacing
from vknorm._shaders import macros, mutation
from vknorm._shaders.compiler import CompileError, find_glslang, trailing_backslashes, written
from vknorm._shaders.instructions import Instruction, instruction
from vknorm._shaders.reflection import size_qualifiers
from vknorm._shaders.spirv import MOST_BYTES, is_whole, parse

TARGETS = ("vulkan1.0", "vulkan1.1", "vulkan1.2", "vulkan1.3")
# glslang gives these capabilities for Vulkan 1.0 too. There a storage buffer is a kind of uniform
# buffer, whose 8-bit values need a feature that is rarer, and the memory model is invalid.
_FOR_VULKAN_1_1 = {"UniformAndStorageBuffer8BitAccess", "VulkanMemoryModel"}
_MOST_SECONDS = 60
_DEEPEST_INCLUDE = 64
_GAP = r"(?:[ \t]|\\\n|/\*[^*\n]*\*/)*"
_COMMENT = r"//(?:\\\n|.)*|/\*[\s\S]*?(?:\*/|\Z)"
# It matches comments too, so as to pass over what is in them.
_INCLUDE = re.compile(
    rf'(#{_GAP}include{_GAP})(?:"([^"\n]{{1,999}})"|<([^>\n]{{1,999}})>)|{_COMMENT}'
)
NAMELESS = "<source>"  # what messages call a source that is a string
_EXTENSION = "GL_GOOGLE_include_directive"
# What gives away another language, and how that becomes SPIR-V.
_OTHER_LANGUAGES = {
    r"\[\s*numthreads\s*\(": "HLSL or Slang, which `dxc -spirv` or `slangc -target spirv`",
    r"@compute\b": "WGSL, which `naga` or `tint`",
}


class Compiled(NamedTuple):
    code: bytes
    # This compiles the same texts once more, with their lines, even if the files have changed.
    with_lines: Callable[[], bytes]


class _Command(NamedTuple):
    """How to run glslang."""

    program: str
    environment: dict[str, str] | None
    flags: list[str]

    def plus(self, *flags: str) -> "_Command":
        return self._replace(flags=[*self.flags, *flags])


def read(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise ShaderError(f"{path} is over {size_text(MOST_BYTES)}, the most for a shader")
    return data


def decoded(data: bytes) -> str:
    """Read UTF-8. Comments may be in any encoding, since nothing of them matters but their end."""
    kept = bytearray(data)
    for at in trailing_backslashes(data):
        kept[at] = ord("?")
    return io.TextIOWrapper(io.BytesIO(kept), "utf-8-sig", "replace").read()


def compile_glsl(
    source: bytes,
    path: Path | None,
    defines: Mapping[str, object],
    folders: Sequence[Path],
    target: str | None,
    entry: str = "main",
    workgroup_size: Sequence[int] = (),
) -> Compiled:
    """`path` is where the source lies, if it is a file's. In the result, `entry` is main."""
    if target is not None and target not in TARGETS:
        raise ValueError(f"target must be one of {', '.join(TARGETS)}; got {target!r}")
    flags = [macros.flag(name, value) for name, value in defines.items()]
    with mutation.compiling(mutation.folder_in_use()) as compilation:
        files = _Files([*([path.parent] if path else []), *folders], compilation)
        files.add(source, path)
        if len(files.texts) > 1:
            flags.append(f"-P#extension {_EXTENSION} : enable")  # as glslc does
        if entry != "main":
            files.make_main(entry)
        sizes = zip("xyz", workgroup_size, strict=False)
        if qualifiers := [f"local_size_{axis} = {n}" for axis, n in sizes if n > 1]:
            flags += _layout_flags(qualifiers)
        command = _Command(*_chosen_glslang(), flags)
        code = _cached_or_compiled(files, command, target)
    return Compiled(code, functools.cache(lambda: _with_lines(files, command, target)))


def _chosen_glslang() -> tuple[str, dict[str, str] | None]:
    if chosen := os.environ.get("VKNORM_GLSLANG"):
        if found := shutil.which(chosen):
            return os.path.abspath(found), None
        raise Error(f"VKNORM_GLSLANG must be the path of a glslang program; got {chosen!r}")
    try:
        return find_glslang()
    except CompileError as error:
        raise Error(str(error)) from None


def _layout_flags(qualifiers: Sequence[str]) -> list[str]:
    """These put a workgroup's size ahead of the source. GLSL 4.20 needs the extension for it."""
    return ["-P#extension GL_ARB_compute_shader : enable", f"-Playout({', '.join(qualifiers)}) in;"]


def _with_lines(files: "_Files", command: _Command, target: str | None) -> bytes:
    module = parse(_cached_or_compiled(files, command.plus("-g"), target))
    names = {files.file(number): name for number, name in enumerate(files.names)}

    def renamed(each: Instruction) -> Instruction:
        if each.op == "OpString" and (name := names.get(each.operands[0].removeprefix("./"))):
            return instruction("OpString", name.encode(errors="replace").decode(), id=each.id)
        return each

    return module.with_declarations([*map(renamed, module.declarations)]).code


def _cached_or_compiled(files: "_Files", command: _Command, target: str | None) -> bytes:
    glslang, _, flags = command
    identity = glslang, os.path.getsize(glslang), os.path.getmtime(glslang)
    key = hashlib.sha256(ascii((identity, files.texts, flags, target)).encode()).hexdigest()
    kept = platformdirs.user_cache_path("vknorm", False) / "spirv-3" / key
    # An entry is its code's digest and then the code. The cache only ever saves time.
    with contextlib.suppress(OSError):
        stored = kept.read_bytes()
        digest, code = stored[:32], stored[32:]
        if digest == hashlib.sha256(code).digest() and is_whole(code):
            return code
    code = _compile(command, files, target)
    if not files.compilation.has_fault:  # Mutants would only fill the cache.
        with contextlib.suppress(OSError):
            kept.parent.mkdir(parents=True, exist_ok=True)
            with replacing(kept) as file:
                file.write(hashlib.sha256(code).digest() + code)
    return code


class _Files:
    """A source and all that it might include, each under its number."""

    def __init__(self, folders: Sequence[Path], compilation: mutation.Compilation) -> None:
        self.texts: list[str] = []
        self.names: list[str] = []
        self.compilation = compilation
        self._folders = folders
        self._size = 0
        self._numbers: dict[str, int] = {}
        self._open: list[tuple[int, bool]] = []  # (number, whether it has a condition)

    @staticmethod
    def file(number: int) -> str:
        return f"vknorm-source-{number}"

    def add(self, data: bytes, path: Path | None) -> int:
        """Take in a file and those that it includes, and return its number."""
        number = len(self.texts)
        name = str(path or NAMELESS)
        text = self.compilation.text_for(decoded(data) + "\n")
        self._size += len(data)
        if "\0" in text:
            raise ShaderError(
                f"{name} is neither SPIR-V nor UTF-8 text; if it is UTF-16, save it as UTF-8"
            )
        if self._size > MOST_BYTES or len(self._open) > _DEEPEST_INCLUDE:
            raise ShaderError(
                f"GLSL may have up to {size_text(MOST_BYTES)}, and includes {_DEEPEST_INCLUDE} deep"
            )
        self.texts.append("")
        self.names.append(name)
        if path:
            self._numbers[os.path.realpath(path)] = number
        self._open.append((number, bool(re.search(r"#\s*if", text))))
        self.texts[number] = _INCLUDE.sub(lambda found: self._included(found, path), text)
        self._open.pop()
        return number

    def make_main(self, entry: str) -> None:
        """GLSL can only start at main, so the two functions swap their names."""
        word = rf"\b(?:{re.escape(entry)}|main)\b"
        code = re.sub(_COMMENT, " ", "\n".join(self.texts))
        if not re.search(rf"\bvoid\s+{re.escape(entry)}\s*\(", code):
            _refuse_other_languages(self)
            raise ShaderError(f"{self.names[0]} has no entry point {entry!r}")
        swapped = {entry: "main", "main": entry}
        self.texts = [re.sub(word, lambda found: swapped[found[0]], text) for text in self.texts]

    def _included(self, found: re.Match[str], beside: Path | None) -> str:
        """One that is missing gets a number and no file: glslang knows whether it is needed."""
        directive, quoted, bracketed = found.groups()
        if not directive:  # a comment
            return found[0]
        line_start = found.string.rfind("\n", 0, found.start()) + 1
        starts_its_line = not found.string[line_start : found.start()].strip()
        folders = [beside.parent, *self._folders] if beside and quoted else self._folders
        name = Path(quoted or bracketed)
        paths = [name] if name.is_absolute() else [folder / name for folder in folders]
        path = next(filter(os.path.isfile, paths), None)
        number = self._numbers.get(os.path.realpath(path)) if path else None
        if path is None:
            number = len(self.texts)
            self.texts.append("")
            self.names.append(quoted or bracketed)
        elif number is None:
            number = self.add(read(path), path)
        elif (number, False) in self._open and starts_its_line:
            # glslang would go round until it ran out of memory.
            cycle = self._open[self._open.index((number, False)) :]
            if not any(guarded for _, guarded in cycle):
                raise ShaderError(f"{path} includes itself, and has no #ifndef guard")
        return f'{directive}"{self.file(number)}"'


def _compile(command: _Command, files: _Files, target: str | None) -> bytes:
    """Run glslang, and again where its first module shows that it needs to be told more."""
    targets: Sequence[str] = [target] if target else TARGETS
    first = command
    try:
        code = _run(first, files, targets)
    except ShaderError as error:
        if "gl_WorkGroupSize before" not in str(error):
            raise
        # Newer versions refuse what older ones take as 1. The last run below puts both right.
        first = command.plus("-Dgl_WorkGroupSize=uvec3(1)")
        code = _run(first, files, targets)
    if not target and not _FOR_VULKAN_1_1.isdisjoint(parse(code).capabilities):
        targets = TARGETS[1:]
        code = _run(first, files, targets)
    # glslang takes gl_WorkGroupSize as 1 until it has passed the layout that gives the size. Macros
    # and includes hide which comes first, so that layout is repeated ahead of the source.
    if any("gl_WorkGroupSize" in text for text in (*files.texts, *command.flags)):
        code = _run(command.plus(*_layout_flags(size_qualifiers(code))), files, targets)
    return code


def _run(command: _Command, files: _Files, targets: Sequence[str]) -> bytes:
    """Take the first target that glslang does not blame."""
    glslang, environment, flags = command
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(files.texts):
            if text:
                Path(folder, files.file(number)).write_bytes(text.encode())
        for target in targets:
            words = [glslang, "--quiet", *flags, "--target-env", target]
            words += ["-S", "comp", "-o", "out", files.file(0)]
            try:
                done = subprocess.run(
                    words, cwd=folder, env=environment, capture_output=True, timeout=_MOST_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise ShaderError(
                    f"{files.names[0]} did not compile in {_MOST_SECONDS} s"
                ) from None
            if not done.returncode:
                try:
                    return written(Path(folder, "out"), files.names[0])
                except CompileError as error:
                    raise Error(str(error)) from None
            output = (done.stdout + done.stderr).decode(errors="replace")
            # What follows "compilation terminated" says nothing new.
            said = re.findall(r"^ERROR: (?!\d+ compilation|.*terminated)(.*\S)", output, re.M)
            if not re.search(r"SPIR-V|[Vv]ulkan", "".join(said)):
                break
    _refuse_other_languages(files)
    message = (
        "\n".join(said[:8]) or output.strip() or f"glslang ended with status {done.returncode}"
    )
    message = re.sub(r"(?:\./)?vknorm-source-(\d+)", lambda n: files.names[int(n[1])], message)
    # One that is only enabled gives a warning, and then errors that do not name it.
    if lacking := dict.fromkeys(re.findall(r"extension not supported: (\w+)", output)):
        message += (
            f"\nThis glslang lacks {', '.join(lacking)}. Set VKNORM_GLSLANG to the path of a newer "
            "one, such as the Vulkan SDK's or conda-forge's."
        )
    raise ShaderError(f"{files.names[0]} does not compile:\n{message}")


def _refuse_other_languages(files: _Files) -> None:
    code = re.sub(_COMMENT, " ", "\n".join(files.texts))
    for sign, language in _OTHER_LANGUAGES.items():
        if re.search(sign, code) and not re.search(r"#\s*version", code):
            raise ShaderError(
                f"vknorm takes GLSL or SPIR-V, and {files.names[0]} looks like {language} can "
                "compile to SPIR-V"
            )
