"""The manual's examples run, its links lead somewhere, and the README lists its pages."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))

each_page = pytest.mark.parametrize("page", [README, *DOCS], ids=lambda page: page.name)


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def script_of(page):
    """A page's Python blocks and `vknorm` commands as one program, each on its line of the page."""
    lines = {}
    for block in (token for token in tokens(page) if token.type == "fence"):
        numbered = enumerate(block.content.splitlines(), block.map[0] + 1)
        if block.info == "python":
            lines.update(numbered)
        elif block.info == "sh":
            for number, command in numbered:
                while command.endswith("\\"):
                    command += "\n" + next(numbered)[1]
                if command.startswith("vknorm "):
                    words = ["bash", "-e", "-o", "pipefail", "-c", command]
                    lines[number] = f"__import__('subprocess').run({words!r}, check=True)"
    return "".join(lines.get(number, "") + "\n" for number in range(max(lines, default=0) + 1))


def run_page(page, folder):
    """In a process of its own, since an example may close a device or set a variable."""
    script, empty = folder / f"{page.name}.py", folder / "empty"
    script.write_text(script_of(page), "utf-8")
    empty.mkdir()
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, script],
        cwd=empty,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def links(some_tokens):
    children = (child for token in some_tokens for child in token.children or ())
    return [link for c in children if (link := c.attrGet("href") or c.attrGet("src"))]


def anchors(page):
    """Its headings, as GitHub names them."""
    found = tokens(page)
    titles = (found[i + 1].content for i, t in enumerate(found) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    def works(url):
        target = page.parent / unquote(url.path) if url.path else page
        if not (target.exists() and url.fragment and target.suffix == ".md"):
            return target.exists()
        return unquote(url.fragment) in anchors(target)

    relative = (link for link in links(tokens(page)) if not urlsplit(link).scheme)
    return [link for link in relative if not works(urlsplit(link))]


def with_marks(page):
    needs_framework = re.search(
        r"^(import|from) (vknorm\.)?(torch|onnx)", page.read_text("utf-8"), re.M
    )
    marks = [pytest.mark.frameworks] if needs_framework else []
    if page.name not in ("README.md", "arrays.md", "kernels.md", "operations.md"):
        marks.append(pytest.mark.slow)
    if "['bash'," in script_of(page):
        marks.append(pytest.mark.posix)
    return pytest.param(page, marks=marks, id=page.name)


@pytest.mark.parametrize("page", [with_marks(page) for page in [README, *DOCS]])
def test_examples_run(page, tmp_path):
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_readmes_race_is_found_with_the_message_that_it_shows(tmp_path):
    (message,) = (token.content.strip() for token in tokens(README) if token.info == "text")
    blocks = [token.content for token in tokens(README) if token.info == "python"]
    (tmp_path / "test_race.py").write_text(f"import numpy as np, vknorm\n{blocks[-1]}", "utf-8")
    command = [sys.executable, "-m", "pytest", "-x"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert message in done.stdout


@each_page
def test_no_example_escapes_by_its_label(page):
    labels = {token.info for token in tokens(page) if token.type in ("fence", "code_block")}
    assert labels <= {"python", "sh", "console", "text", "json", "toml", "c", "cpp", "glsl", "diff"}


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *DOCS], ids=lambda page: page.name)
def test_links(page):
    assert broken_links(page) == []


def test_the_readmes_table_lists_every_page():
    found = tokens(README)
    cells = [found[i + 1] for i, token in enumerate(found) if token.type == "td_open"]
    assert DOCS
    assert {f"docs/{page.name}" for page in DOCS} - set(links(cells)) == set()


@pytest.mark.parametrize(
    ("ending", "line", "complaint"),
    [
        ("```python\nassert n == 2\n```", 5, "AssertionError"),
        pytest.param(
            "```sh\nmake\nvknorm \\\n  run | cat\n```",
            6,
            "required: OPERATION",
            marks=pytest.mark.posix,
        ),
    ],
)
def test_a_wrong_example_is_found_on_its_line(tmp_path, ending, line, complaint):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nn = 1\n```\n{ending}\n")
    done = run_page(page, tmp_path)
    assert done.returncode == 1
    assert f'page.md.py", line {line},' in done.stderr
    assert complaint in done.stderr


def test_a_wrong_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `a_b` flag\n[a](page.md#the-a_b-flag) [b](#c) ![d](e.png) [f](g.md#h)")
    assert broken_links(page) == ["#c", "e.png", "g.md#h"]


def test_quickstart(tmp_path, device):
    command = [sys.executable, ROOT / "examples" / "quickstart.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    rows = [line.split(maxsplit=1) for line in done.stdout.splitlines()]
    note = ["note"] * (device.info.kind == "cpu")
    assert [label for label, _ in rows] == ["device", "operation", "error", *["time"] * 3, *note]
    assert ("for tests, not for speed" in done.stdout) == bool(note)
    assert rows[0][1] == f"{device.info.name} ({device.info.kind})"
    assert 0 < float(rows[2][1].split()[0]) < 1e-5
    assert all(float(text.partition(" ms: ")[0]) > 0 for _, text in rows[3:6])
