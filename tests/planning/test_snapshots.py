"""tools/snapshot_plans.py shows a changed plan or shader, and stays quiet about a new name."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def replace_text(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


@pytest.mark.slow
def test_the_difference_between_two_commits(tmp_path):
    for folder in "vknorm", "shaders", "tools":
        ignored = shutil.ignore_patterns("__pycache__", "*.so")
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=ignored)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)

    def commit():
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in ["init", "-q"], ["add", "."], ["commit", "-qm", "A step"]:
            subprocess.run([*git, *words], cwd=tmp_path, check=True)

    def diff(*revisions):
        command = [sys.executable, "tools/snapshot_plans.py", "diff", *revisions, "--target=apple"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    commit()
    replace_text(
        tmp_path / "vknorm/_planning/rules.py", "workgroup: int = 128", "workgroup: int = 64"
    )
    replace_text(
        tmp_path / "shaders/lrn/lrn_window.comp", "void main() {", "void main() { barrier();"
    )
    replace_text(tmp_path / "shaders/reductions/merge.comp", "skipped", "passed_over")
    commit()

    changed = diff("HEAD~", "HEAD")
    lines = changed.stdout.splitlines()
    assert (changed.returncode, changed.stderr) == (1, "")
    assert lines[0] == "shader lrn_window: its code changed" and lines[1].endswith("plans differ")
    assert any(line.endswith("  row_norm: WORKGROUP") for line in lines)
    assert any(line.endswith(": 128 to 64") for line in lines)

    same = diff("HEAD", "HEAD")
    assert same.returncode == 0 and same.stdout.startswith("the same: ")
    assert "snapshot_plans: " in diff("no-such-commit").stderr


def test_showing_the_plans_that_the_architecture_page_explains():
    def show(words):
        command = [sys.executable, ROOT / "tools" / "show_plan.py", *words.split()]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    rows = show("discrete rms_norm 4096,4096 --dtype float16")
    assert "row_norm.subgroup.full, grid (4096, 1, 1)" in rows
    assert {"TEAM=128", "PACKS=4", "PACK_SIZE=8"} <= set(rows.split())

    columns = show("minimum group_norm 2,320,64,64 --groups 32 --layout NHWC --dtype float16")
    passes = [line.split(",")[0] for line in columns.splitlines() if ", grid " in line]
    assert passes == ["column_reduce.shared.lean", "copy", "copy", "column_apply.shared.lean"]
    assert {"tile_width=80", "TEAM=16", "slab_rows=384", "slab_rows=96"} <= set(columns.split())
