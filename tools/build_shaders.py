"""Compile shaders/ to SPIR-V in the folder given. CMake runs this when the package is built."""

import importlib
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

if __name__ == "__main__":
    # Importing vknorm itself would need NumPy, which the build does without.
    sys.path.insert(0, str(ROOT / "vknorm" / "_shaders"))
    compiler = importlib.import_module("compiler")
    try:
        compiler.compile_folder(ROOT / "shaders", Path(sys.argv[1]))
    except compiler.CompileError as error:
        sys.exit(str(error))
