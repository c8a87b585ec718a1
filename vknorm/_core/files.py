"""Writing a file, or a new folder, whole or not at all."""

import contextlib
import errno
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

_MOST_LINKS = 40
# Windows refuses to move or replace what is open, as in a reader or a virus scanner for a moment.
_SECONDS_BETWEEN_TRIES = (0.01, 0.03, 0.1, 0.3, 1, 1) if sys.platform == "win32" else ()


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name[:32]}.{uuid.uuid4().hex[:8]}")


def _patiently(move: Callable[[Path, Path], None], draft: Path, target: Path) -> None:
    for seconds in _SECONDS_BETWEEN_TRIES:
        with contextlib.suppress(PermissionError):
            move(draft, target)
            return
        time.sleep(seconds)
    move(draft, target)


@contextlib.contextmanager
def _blaming(path: Path, draft: Path) -> Iterator[None]:
    """Errors name the user's path, and not the draft that they never see."""
    try:
        yield
    except OSError as error:
        full = error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if full or str(error.filename).startswith(str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def _descriptor_of(path: Path) -> int | None:
    """Return the open file of this process that the path leads to, as /dev/stdout does."""
    folders = {os.path.realpath(f) for f in ("/dev/fd", "/proc/self/fd", "/proc/thread-self/fd")}
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) in folders:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a draft that takes the place of `path` if the block ends without an error.

    A link is followed, and permissions are kept. A pipe, a device or a file that this process was
    given open is written directly, from where it stands.
    """
    exists = path.exists()
    given = _descriptor_of(path)
    if exists and (given is not None or not path.is_file()):
        with _blaming(path, path), open(path if given is None else os.dup(given), "wb") as file:
            yield file
        return
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    target = Path(os.path.realpath(path))
    draft = _draft_of(target)
    with _blaming(path, draft):
        try:
            with draft.open("xb") as file:
                if exists:
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            _patiently(os.replace, draft, target)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def report_file(
    path: Path | None, subject: Path | None
) -> contextlib.AbstractContextManager[BinaryIO | None]:
    """For `--json`, which may be absent, and must not replace what it reports on."""
    if path and subject and path.is_file() and subject.exists() and path.samefile(subject):
        raise ValueError(f"--json {path} would replace the input; give it another name")
    return replacing(path) if path else contextlib.nullcontext()


@contextlib.contextmanager
def creating_folder(path: Path) -> Iterator[Path]:
    """Make a draft folder that becomes `path`, with any parents that it lacks, in one step."""
    top = target = Path(os.path.realpath(path))
    while not top.parent.exists() and top.parent != top:
        top = top.parent
    if not top.parent.is_dir():  # Windows would say that the folder exists, or has no name.
        number = errno.ENOTDIR if top.parent.exists() else errno.ENOENT
        raise OSError(number, os.strerror(number), str(path))
    draft = _draft_of(top)
    with _blaming(path, draft):
        try:
            inner = draft / target.relative_to(top)
            inner.mkdir(parents=True)
            yield inner
            _patiently(os.rename, draft, top)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
