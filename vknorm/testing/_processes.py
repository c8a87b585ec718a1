"""Running a command that may hang or crash, on POSIX and on Windows."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

Log = IO[bytes] | int  # a file, or subprocess.DEVNULL
# On Windows a crash's status is its exception's code, such as 0xC0000005. Those above these come
# from an ordinary exit with a negative number.
_EXCEPTIONS = range(0x8000_0000, 0xF000_0000)


def is_crash(status: int) -> bool:
    return status < 0 or status in _EXCEPTIONS


def status_of(
    command: Sequence[str], variables: Mapping[str, str], seconds: float | None, log: Log
) -> int | None:
    """Return the exit status, or None if time ran out. Nothing that the command starts survives."""
    try:
        process = subprocess.Popen(
            command,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    except OSError as error:  # Windows does not name the program.
        raise OSError(error.errno, os.strerror(error.errno or 0), command[0]) from None
    with process, _ending_with_its_children(process.pid):
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None


if sys.platform == "win32":
    _MAY_JOIN_A_JOB = 0x101  # PROCESS_SET_QUOTA | PROCESS_TERMINATE

    @contextlib.contextmanager
    def _ending_with_its_children(pid: int) -> Iterator[None]:
        """A job holds a process's descendants, also after that process has gone."""
        system = ctypes.WinDLL("kernel32")
        job = ctypes.c_void_p(system.CreateJobObjectW(None, None))
        process = ctypes.c_void_p(system.OpenProcess(_MAY_JOIN_A_JOB, False, pid))
        try:
            system.AssignProcessToJobObject(job, process)
            yield
        finally:
            system.TerminateJobObject(job, 1)
            system.TerminateProcess(process, 1)  # in case it could not join
            system.CloseHandle(job)
            system.CloseHandle(process)

else:

    @contextlib.contextmanager
    def _ending_with_its_children(pid: int) -> Iterator[None]:
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
