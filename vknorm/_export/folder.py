"""Writing an export. At no moment does its folder hold part of one.

A new folder appears whole. In an existing one, the new files are written first, under names that
hold a hash of their content, and plan.json is then replaced in one step. Processes take turns at
that, and the last one's export stays. Only the files of the replaced plan are removed.
"""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from vknorm._core.files import creating_folder, replacing
from vknorm._export.as_c import HEADER_FILE, MARK, header
from vknorm._export.as_json import FORMAT, PLAN_FILE, files_of, json_files
from vknorm._export.bundle import Bundle

FORMS = "json", "c"
_LOCK_FILE = ".vknorm.lock"
_LOCK_SECONDS = 120
_ADVICE = "move it, or export to another folder"


def write_export(folder: Path, bundle: Bundle, form: str, about: Mapping[str, str]) -> None:
    """Make `folder`, or replace the export of that form in it."""
    bundle = replace(bundle, about=about)
    files = json_files(bundle) if form == "json" else {HEADER_FILE: header(bundle)}
    if _create(folder, files):
        return
    if not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))
    if form == "json":
        with _locked(folder):
            _replace_plan(folder, files)
    else:
        _replace_header(folder, files)


def _create(folder: Path, files: Mapping[str, bytes]) -> bool:
    """Make the folder with those files, or return False if it exists."""
    while not os.path.exists(os.path.realpath(folder)):
        try:
            with creating_folder(folder) as draft:
                _write(draft, files)
            return True
        except OSError as error:
            # These two mean that another process has just made the folder, or one of its parents.
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
    return False


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other exports out, which would remove files that this one's plan names.

    A soft lock leaves no file behind, and takes over from a dead process of the same machine.
    """
    import filelock  # It is slow to import, and few programs export.

    path = folder / _LOCK_FILE
    try:
        with filelock.SoftFileLock(path, timeout=_LOCK_SECONDS):
            yield
    except filelock.Timeout:
        problem = f"another export is writing here; if none is running, remove {path}"
        raise OSError(errno.EBUSY, problem, str(folder)) from None


def _replace_header(folder: Path, files: Mapping[str, bytes]) -> None:
    """A header is one file, which is replaced in one step, so it needs no lock."""
    path = folder / HEADER_FILE
    if path.exists() and MARK.encode() not in path.read_bytes()[:200]:
        raise ValueError(f"{path} is not a vknorm plan; {_ADVICE}")
    _write(folder, files)


def _replace_plan(folder: Path, files: Mapping[str, bytes]) -> None:
    """The plan is the last of the files, and so commits the rest."""
    present = set(os.listdir(folder))
    earlier = _files_of(folder / PLAN_FILE) & present if PLAN_FILE in present else set()
    try:
        _write(folder, files)
    finally:
        # Asking the file settles an interruption that comes just as it is replaced.
        listed = _files_of(folder / PLAN_FILE) if (folder / PLAN_FILE).exists() else set()
        for name in (earlier | (set(files) - present)) - listed - {PLAN_FILE}:
            with contextlib.suppress(OSError):
                (folder / name).unlink()


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)


def _files_of(path: Path) -> set[str]:
    try:
        return FORMAT.read(path, files_of)
    except ValueError as error:
        raise ValueError(f"{error}; {_ADVICE}") from None
