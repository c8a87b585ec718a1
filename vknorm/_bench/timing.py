"""Timing calls on the device, by its own clock."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

import vknorm
from vknorm._call import call
from vknorm._describe import COPY

Pair = tuple[vknorm.Array, vknorm.Array]

# Under light load a GPU lowers its clock, and times come out several times too long.
WARM_UP_SECONDS = 0.25
_REPEATS = 5
# One warm-up is not always enough after a long pause. A round that gains less is the last.
_SETTLED_GAIN, _MOST_ROUNDS = 1.05, 4
# Calls between two timestamps: at most this many, and few enough for one submission.
_MOST_CALLS = 100
# Inputs and outputs are rotated until they are several times the size of the largest caches.
_ROTATED_BYTES = {"discrete": 400 << 20, "cpu": 0}
_ROTATED_BYTES_ELSEWHERE = 64 << 20


def copy(x: vknorm.Array, out: vknorm.Array | None = None) -> vknorm.Array:
    """The yardstick: a shader that reads and writes 16 bytes at a time."""
    result: vknorm.Array = call(COPY, (x, out), (x._view.dtype, x._view.order), None)
    return result


def rotation_length(kind: str, nbytes: int) -> int:
    wanted = _ROTATED_BYTES.get(kind, _ROTATED_BYTES_ELSEWHERE)
    return min(wanted // (2 * nbytes) + 1, _MOST_CALLS)


def rotation(x: vknorm.Array) -> list[Pair]:
    """Make pairs of (input, output) with x's values."""
    length = rotation_length(x.device.info.kind, x.nbytes)
    return [(copy(x) if index else x, copy(x)) for index in range(length)]


def device_microseconds(
    operation: Callable[[vknorm.Array, vknorm.Array], object],
    pairs: Sequence[Pair],
) -> float:
    """The median time of `operation(x, out)` with its barriers, in a run of such calls."""
    x = pairs[0][0]
    engine, hardware = x._engine, x.device._hardware
    rounds = min(engine.target.submission_bytes // (4 * x.nbytes), _MOST_CALLS) // len(pairs)
    calls = list(pairs) * (1 if hardware.kind == "cpu" else max(rounds, 1))

    def run() -> None:
        for pair in calls:
            operation(*pair)

    graph = vknorm.capture(run)
    session, times = engine.session, []
    with session.lock, session:
        stream, start = session.stream, time.perf_counter()
        while time.perf_counter() - start < WARM_UP_SECONDS:
            graph()
            stream.submit()
            stream.wait(stream.queue.submitted - 1)
        for _ in range(_REPEATS):
            if hardware.timestamp_bits:
                graph()  # so that the device is busy while the timed run is recorded
                stream.submit()
                stream.queue.timestamp(0)
                graph()
                stream.queue.timestamp(1)
                stream.wait()
                first, last = stream.queue.timestamps()
                ticks = (last - first) % (1 << hardware.timestamp_bits)
                times.append(ticks * hardware.timestamp_period / 1e3)
            else:
                stream.wait()
                start = time.perf_counter()
                graph()
                stream.wait()
                times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times) / len(calls)


def settled_microseconds(
    operations: Sequence[Callable[[vknorm.Array, vknorm.Array], object]], pairs: Sequence[Pair]
) -> list[float]:
    """Time the operations in turn, until another round makes none of them quicker."""
    best = [math.inf] * len(operations)
    for _ in range(_MOST_ROUNDS):
        before = best
        best = [
            min(t, device_microseconds(f, pairs)) for t, f in zip(best, operations, strict=True)
        ]
        if all(old < new * _SETTLED_GAIN for old, new in zip(before, best, strict=True)):
            break
    return best
