"""Timing a replay by the device's own clock."""

import time
from collections.abc import Sequence
from typing import Any

from vknorm._execution.engine import Storage
from vknorm._execution.replay import Replay
from vknorm._execution.transfers import allocate
from vknorm._runtime import loader
from vknorm._runtime.session import in_session

_REPEATS = 5
_LONGEST_RUN = 0.1  # seconds; slow work makes do with fewer calls


@in_session
def microseconds(replay: Replay, calls: Sequence[Sequence[Any]], warm_up: float) -> list[float]:
    """The time of one call in each of several runs of `calls`, after some seconds of such runs.

    Each call waits for the one before it, as the layers of a model do.
    """
    job, call, stream = replay.job, replay.job.call, replay.session.stream
    hardware, queue, times = replay.engine.hardware, stream.queue, []
    inputs = [tuple(array.storage for array in replay.with_numbers(each)) for each in calls]
    # Each set of inputs has its own results and temporaries, so that those outgrow the caches too.
    results = {i: [allocate(replay.engine, size) for _, size in call.created] for i in set(inputs)}
    recorded = {given: replay.recorded() for given in results}

    def spans_of(given: tuple[Storage, ...]) -> list[Any]:
        made = [storage.span for storage in results[given]]
        return [*(s.span for s in given), *replay.live_spans, *made, *recorded[given].scratch]

    bound = [(recorded[given].program, spans_of(given)) for given in inputs]

    def period() -> float:
        """On Intel and AMD Macs it is measured anew, from one question to the next."""
        return loader.instance().timestamp_period(hardware.index)

    def run(count: int | None = None) -> None:
        for program, spans in bound[:count]:
            queue.barrier()
            stream.run(program, spans, job.push)

    for _ in range(2):  # the first may include the driver's own preparations
        start = time.perf_counter()
        run(1)
        stream.wait()
    del bound[int(_LONGEST_RUN / (time.perf_counter() - start)) + 1 :]
    start = time.perf_counter()
    while time.perf_counter() - start < warm_up:
        run()
        stream.submit()
        stream.wait(queue.submitted - 1)
    for _ in range(_REPEATS):
        if hardware.timestamp_bits:
            run()  # so that the device is busy while the timed run is recorded
            stream.submit()
            period()
            queue.timestamp(0)
            run()
            queue.timestamp(1)
            stream.wait()
            first, last = queue.timestamps()
            ticks = (last - first) % (1 << hardware.timestamp_bits)
            times.append(ticks * period() / 1e3)
        else:
            stream.wait()
            start = time.perf_counter()
            run()
            stream.wait()
            times.append((time.perf_counter() - start) * 1e6)
    return [taken / len(bound) for taken in times]
