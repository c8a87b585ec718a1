"""Arrays that come to a device, or leave it, outside any call."""

from typing import Any

from numpy.typing import NDArray

from vknorm._core.host import placement
from vknorm._core.view import View
from vknorm._execution.engine import Engine, Resident, Storage
from vknorm._execution.preparation import can_lend, check_size, host_signature, host_view
from vknorm._runtime.faults import Faults
from vknorm._runtime.session import in_session
from vknorm._runtime.transfer import Download, Upload


@in_session
def allocate(engine: Engine, size: int) -> Storage:
    return Storage(engine, engine.session.pool.take(size))


@in_session
def upload(engine: Engine, name: str, host: NDArray[Any], view: View | None = None) -> Resident:
    """Copy the argument `name` to the device, as the dense `view` or else as it is."""
    session, signature = engine.session, host_signature(host)
    view = view or host_view(name, signature)
    check_size(name, view, engine.max_bytes)
    lend = can_lend(signature, view) and session.pool is not session.host_pool
    with session.stream.queue.lending() as lending:
        transfer = Upload(session, host, placement(view), lending if lend else None, lasting=True)
        if view.size:
            transfer.send()
        if lend:  # the caller may change its array at once
            session.stream.wait()
    return Resident(Storage(engine, transfer.loan), view)


@in_session
def download(engine: Engine, array: Resident) -> NDArray[Any]:
    """`array` is dense, and starts where its storage does."""
    transfer = Download(engine.session, placement(array.view), array.storage.span)
    if array.view.size:
        transfer.request()
        engine.session.wait()
    return transfer.collect()


@in_session
def fault_word(engine: Engine, fault: int) -> Resident:
    """The word that a shader sets so that the next wait raises that error.

    The caller holds the session's lock until it has queued that shader, so that no other thread's
    wait comes in between.
    """
    session = engine.session
    session.faults = session.faults or Faults(session.context, session.host_pool)
    session.faults.note_thread()
    return Resident(Storage(engine, session.faults.loan), View("uint32", (), (), fault))
