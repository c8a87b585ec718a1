"""Compile shaders/ to SPIR-V in the folder given. CMake runs this when the package is built."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parent.parent

if __name__ == "__main__":
    # Importing vknorm itself would need NumPy, which the build does without.
    package = sys.modules["vknorm"] = ModuleType("vknorm")
    package.__path__ = [str(ROOT / "vknorm")]
    compiler = importlib.import_module("vknorm._shaders.compiler")
    try:
        compiler.compile_folder(ROOT / "shaders", Path(sys.argv[1]))
    except compiler.CompileError as error:
        sys.exit(str(error))
