"""Copies of shaders/ for tests to edit. They list only a few variants, to compile quickly."""

import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def copy_shaders(folder, table="coefficients lean|full\ncopy\nprobe shared|subgroup\n"):
    shutil.copytree(ROOT / "shaders", folder)
    (folder / "variants.txt").write_text(table)
    return folder


def edit(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1
    path.write_text(text.replace(old, new))


def break_last_line(path):
    """Append a line that does not compile, and return what glslang says of it."""
    lines = [*path.read_text().splitlines(), "uint broken = missing;", ""]
    path.write_text("\n".join(lines))
    return f"ERROR: {path.as_posix()}:{len(lines) - 1}: 'missing' : undeclared identifier"
