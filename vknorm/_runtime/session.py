"""One opening of a device: everything that goes when it is closed or lost."""

import atexit
import contextlib
import os
import threading
import traceback
import weakref
from types import TracebackType
from typing import Any, NoReturn

from vknorm import _native
from vknorm._errors import Error
from vknorm._runtime import failures, loader
from vknorm._runtime.hardware import Hardware
from vknorm._runtime.pages import Importer, ResultPool
from vknorm._runtime.pipelines import Pipelines
from vknorm._runtime.pool import Pool
from vknorm._runtime.stream import Stream

_WANTED_EXTENSIONS = ("VK_KHR_portability_subset", "VK_EXT_external_memory_host")

_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()
_exiting_thread: int | None = None


class Session:
    """All use goes inside `with session.lock, session:`, which refuses a closed, lost or forked
    session and translates the driver's errors. The lock is taken directly, because a Ctrl-C
    between its acquisition and the return of a Python `__enter__` would leave it held.
    """

    def __init__(self, hardware: Hardware, submission_work: int, staged: bool = False) -> None:
        _stop_if_exiting()
        self.hardware = hardware
        self.unified = hardware.unified and not staged
        self.closed = self.lost = False
        # Others' collections of programs, by owner. Closing empties them, to free the pipelines.
        self.dependents: weakref.WeakKeyDictionary[object, list[Any] | dict[Any, Any]]
        self.dependents = weakref.WeakKeyDictionary()
        self.lock = threading.RLock()
        extensions = [name for name in _WANTED_EXTENSIONS if name in hardware.extensions]
        if not hardware.import_alignment:
            extensions = [name for name in extensions if "memory_host" not in name]
        try:
            context = _native.Context(
                loader.instance(), hardware.index, hardware.family, extensions, hardware.int64
            )
            allowed = context.buffer_types()
        except _native.VulkanError as error:
            raise failures.translate(error, hardware.name) from None
        self.context = context
        software = hardware.kind == "cpu"
        # Polling would take a core from a software driver.
        self.stream = Stream(context, submission_work, spin=not software)
        self.pipelines = Pipelines(context, submission_work, freeze="SwiftShader" in hardware.name)
        self.importer = Importer(context, hardware)
        self.results = ResultPool(self.importer)
        self.host_pool = Pool(context, self.stream, hardware, hardware.host_memory(allowed), True)
        self.pool = self.host_pool
        if not self.unified:
            self.pool = Pool(context, self.stream, hardware, hardware.device_memory(allowed), False)
        # Results outlive a session that is merely dropped, and must not keep its device open.
        self._when_dropped = weakref.finalize(self, self.results.close)
        self._when_dropped.atexit = False
        _sessions.add(self)
        _stop_if_exiting()

    def __enter__(self) -> None:
        if self.closed:
            self._refuse()

    def _refuse(self) -> NoReturn:
        loader.check_not_forked()
        _stop_if_exiting()
        if self.lost:
            raise failures.lost(self.hardware.name) from None
        raise Error(
            f"this Device ({self.hardware.name}) was closed, and its arrays with it"
        ) from None

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is None:
            return
        if self.closed and isinstance(error, Exception):  # by a signal handler or a finalizer
            self._refuse()
        if isinstance(error, _native.VulkanError):
            if error.args[0] == failures.DEVICE_LOST or self.stream.broken:
                self.lost = True
                self.close()
                traceback.clear_frames(error.__traceback__)  # they hold the queue and its memory
                raise failures.lost(self.hardware.name) from None
            raise failures.translate(error, self.hardware.name) from None

    def close(self) -> None:
        """Finish the work in flight, and free every Vulkan object."""
        with self.lock:
            if self.closed:
                return
            if not self.lost:
                # Not left to the queue's destructor: a traceback may hold the queue, and this
                # wait lets other threads run.
                with contextlib.suppress(_native.VulkanError):
                    self.stream.wait(self.stream.queue.submitted)
            self.closed = True
            for programs in list(self.dependents.values()):
                programs.clear()
            self._when_dropped.detach()
            for pool in (self.results, self.pool, self.host_pool):
                pool.close()
            del self.results, self.importer, self.pool, self.host_pool
            del self.pipelines, self.stream, self.context


@atexit.register
def _close_all() -> None:
    """Drivers may unload before the interpreter would drop the last session."""
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    for session in list(_sessions):
        session.close()


def _stop_if_exiting() -> None:
    """End a daemon thread quietly: ended by the interpreter within the driver, it would abort."""
    if _exiting_thread not in (None, threading.get_ident()):
        raise SystemExit


def _abandon_all() -> None:
    """A forked child must reach its error, whichever thread held a lock."""
    for session in _sessions:
        session.lock = threading.RLock()
        session.closed = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_all)
