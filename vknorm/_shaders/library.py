"""Find the compiled shaders: those that were built with the package, or an edited copy."""

import functools
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from vknorm._core.errors import Error
from vknorm._shaders import compiler
from vknorm._shaders.shader import Shader

_CHECKOUT = Path(__file__).resolve().parents[2]


class Library:
    """A folder of compiled variants, each read when first used.

    `edited` is the user's own copy of the sources, if they come from one.
    """

    def __init__(self, folder: Path, edited: Path | None = None) -> None:
        self.edited = edited
        index: dict[str, Any] = json.loads((folder / compiler.INDEX).read_text())
        self.digest: str = index["digest"]
        self.names: list[str] = index["variants"]
        self._codes: dict[str, int] = index["codes"]
        self._folder = folder
        self._loaded: dict[str, Shader] = {}

    def __getitem__(self, name: str) -> Shader:
        if name not in self._loaded:
            if name not in self.names:
                raise Error(f"{compiler.TABLE} does not list the shader variant {name}")
            self._loaded[name] = Shader(self._read(name), name, self._codes)
        return self._loaded[name]

    def _read(self, name: str) -> bytes:
        return (self._folder / f"{name}.spv").read_bytes()

    def load_all(self) -> "Library":
        """Read every variant now, so that the folder may go."""
        for name in self.names:
            self[name]
        return self


@functools.cache
def library() -> Library:
    """Return the shaders of this process.

    They are those in the folder that VKNORM_SHADERS names, else those of the checkout that the
    package runs from, else the ones built into it. Sources that differ from the built ones are
    compiled here, so an edit needs no other step.
    """
    if named := os.environ.get("VKNORM_SHADERS"):
        return compile_edited(Path(named))
    folders = (Path(path, "_spirv") for path in sys.modules["vknorm"].__path__)
    built = next((Library(path) for path in folders if (path / compiler.INDEX).exists()), None)
    source = _CHECKOUT / "shaders"
    if (source / compiler.TABLE).exists() and (_CHECKOUT / "pyproject.toml").exists():
        digest = compiler.digest(source)
        if built is None or built.digest != digest:
            return _compile_in_checkout(source, _CHECKOUT / "build" / "spirv" / digest)
    if built is None:
        raise Error("this copy of vknorm has no compiled shaders; install it with `pip install .`")
    return built


def compile_edited(source: Path) -> Library:
    """Compile a user's copy of shaders/, leaving no files behind."""
    if not (source / compiler.TABLE).is_file():
        raise Error(f"{source} is not a copy of vknorm's shaders/: it has no {compiler.TABLE}")
    return _compile_in_memory(source, edited=source)


def _compile(source: Path, target: Path) -> None:
    try:
        compiler.compile_folder(source, target)
    except compiler.CompileError as error:
        raise Error(str(error)) from None


def _compile_in_memory(source: Path, edited: Path | None = None) -> Library:
    with tempfile.TemporaryDirectory() as folder:
        _compile(source, Path(folder))
        return Library(Path(folder), edited).load_all()


def _compile_in_checkout(source: Path, cache: Path) -> Library:
    if not cache.exists():
        try:
            cache.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=cache.parent))
        except OSError:  # a read-only checkout
            return _compile_in_memory(source)
        try:
            _compile(source, draft)
            if compiler.digest(source) != cache.name:  # edited meanwhile, so not fit to keep
                return Library(draft).load_all()
            draft.rename(cache)
        except OSError:
            if not cache.exists():  # otherwise another process was first
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return Library(cache)
