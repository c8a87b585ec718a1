"""Running the `vknorm` command inside the test's process, which keeps its compiled pipelines."""

import contextlib
import io
import os
import shlex
from pathlib import Path
from typing import NamedTuple

from vknorm._cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def vknorm_command(line):
    """Run `vknorm LINE`."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split = True
    words.escape = ""  # On Windows, a backslash is part of a path.
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main(list(words))
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


def contents(folder="."):
    """Every file and folder below `folder`, hidden ones too, with each file's bytes."""
    paths = Path(folder).rglob("*")
    return {p.relative_to(folder).as_posix(): p.is_file() and p.read_bytes() for p in paths}


def succeeds(line):
    assert vknorm_command(line) == (0, "", "")


def is_refused(line, message, status=1):
    """The command says just `message`, and changes nothing in the working directory."""
    before = contents()
    outcome = vknorm_command(line)
    assert outcome[:2] == (status, ""), outcome
    said, expected = (text.replace(os.sep, "/") for text in (outcome.err, str(message)))
    assert said == f"vknorm: error: {expected}\n", said
    assert contents() == before
