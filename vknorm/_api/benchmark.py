"""Timing calls on the device, by its own clock, beside a copy."""

import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from vknorm._api.array import Array, unwrapped, wrap
from vknorm._api.creation import asarray
from vknorm._api.device import engine_of
from vknorm._api.graph import capture, replay_of
from vknorm._api.promotion import is_number
from vknorm._core.errors import Error
from vknorm._execution.calls import copy
from vknorm._execution.recording import recording
from vknorm._execution.timing import microseconds

# Under light load a GPU lowers its clock, and times come out several times too long.
WARM_UP_SECONDS = 0.25
# One warm-up is not always enough after a long pause. A round that gains less is the last.
_SETTLED_GAIN, _MOST_ROUNDS = 1.05, 4
# Calls between two timestamps: at most this many, and few enough for one submission.
_MOST_CALLS = 100
# Inputs and outputs are rotated until they are several times the size of the largest caches.
_ROTATED_BYTES = {"discrete": 400 << 20, "cpu": 0}
_ROTATED_BYTES_ELSEWHERE = 64 << 20


@dataclass(frozen=True)
class Timing:
    """The device's time for one call, and for one copy of its first array.

    `spread` is how many microseconds the slowest run of that call took more than the quickest.
    """

    microseconds: float
    copy_microseconds: float
    spread: float = 0.0

    @property
    def copies(self) -> float:
        return self.microseconds / self.copy_microseconds


def benchmark(fn: Callable[..., Any], *arrays: Any) -> Timing:
    """Time the work that `capture(fn, *arrays)` records, as `vknorm bench` does.

    It runs many times, on copies of `arrays` that together outgrow the caches. Other Arrays that
    `fn` writes to are written each time.

    Returns
    -------
    Timing
        `microseconds`; `copy_microseconds`, for a shader that reads and writes the first array
        once; their ratio, `copies`; and `spread`, the range of the runs in microseconds. Two
        times that differ by less than that may differ by chance.

    Examples
    --------
    >>> import numpy as np, vknorm
    >>> vknorm.benchmark(lambda x: vknorm.rms_norm(x, 64), np.ones((64, 64))).copies > 0
    True
    """
    if recording():
        raise Error("vknorm.benchmark cannot run inside vknorm.capture")
    if not callable(fn):
        raise TypeError(f"fn must be callable; got {type(fn).__name__}")
    home = next((array.device for array in arrays if isinstance(array, Array)), None)
    resident = [
        a if isinstance(a, Array) or is_number(a) else asarray(a, device=home) for a in arrays
    ]
    if not (resident and isinstance(resident[0], Array) and resident[0].size):
        raise ValueError("benchmark needs a first array that is not empty, to time a copy of it")
    return timed(fn, rotation(resident))


def timed(fn: Callable[..., Any], sets: Sequence[Sequence[Array]]) -> Timing:
    copies, rounds = settled_rounds([_yardstick, fn], sets)
    best = min(rounds, key=statistics.median)
    # Earlier rounds may have met a slow clock. The last two show the noise from round to round.
    runs = [*best, *rounds[-2], *rounds[-1]]
    return Timing(statistics.median(best), _least_median(copies), max(runs) - min(runs))


def _least_median(rounds: Sequence[Sequence[float]]) -> float:
    return min(map(statistics.median, rounds))


def _yardstick(x: Array, *_: Array) -> None:
    """A shader that reads and writes 16 bytes at a time."""
    copy(*unwrapped([x]))


def rotation_length(kind: str, nbytes: int) -> int:
    wanted = _ROTATED_BYTES.get(kind, _ROTATED_BYTES_ELSEWHERE)
    return min(wanted // (2 * nbytes) + 1, _MOST_CALLS)


def rotation(arguments: Sequence[Any]) -> list[list[Any]]:
    """Make several sets of dense copies. Numbers stay as they are."""
    arrays = [each for each in arguments if isinstance(each, Array)]
    nbytes = max(arrays[0].nbytes, sum(array.nbytes for array in arrays) // 2)
    length = rotation_length(arrays[0].device.info.kind, nbytes)
    return [
        [each if is_number(each) else wrap(copy(each)) for each in unwrapped(arguments)]
        for _ in range(length)
    ]


def device_microseconds(
    fn: Callable[..., Any], sets: Sequence[Sequence[Array]], warm_up: float = WARM_UP_SECONDS
) -> float:
    """The median time of `fn` with its barriers, in a run of such calls."""
    return statistics.median(device_runs(fn, sets, warm_up))


def device_runs(
    fn: Callable[..., Any], sets: Sequence[Sequence[Array]], warm_up: float
) -> list[float]:
    x = sets[0][0]
    rounds = min(engine_of(x.device).target.submission_bytes // (4 * x.nbytes), _MOST_CALLS)
    calls = list(map(unwrapped, sets))
    calls *= 1 if x.device.info.kind == "cpu" else max(rounds // len(sets), 1)

    def run(*arrays: Array) -> None:
        """Return nothing, since returning an argument would add a copy."""
        results, record = fn(*arrays), recording()
        assert record
        record.timed = [array.storage for array in unwrapped(_arrays_in(results))]

    replay = replay_of(capture(run, *sets[0]))
    if not replay.job.program.parts:
        raise ValueError("fn queues no work on the device, so there is nothing to time")
    return microseconds(replay, calls, warm_up)


def _arrays_in(value: Any) -> list[Array]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [array for item in value for array in _arrays_in(item)]
    return [value] if isinstance(value, Array) else []


def settled_rounds(
    operations: Sequence[Callable[..., Any]], sets: Sequence[Sequence[Array]]
) -> list[list[list[float]]]:
    """Time the operations in turn, until another round makes none of them quicker.

    Return the rounds of each operation, at least two, with the microseconds of each run.
    """
    # After the first, each finds the device busy.
    warm_ups = itertools.chain([WARM_UP_SECONDS], itertools.repeat(WARM_UP_SECONDS / 8))
    timings = [[device_runs(fn, sets, next(warm_ups))] for fn in operations]
    for _ in range(_MOST_ROUNDS - 1):
        for fn, rounds in zip(operations, timings, strict=True):
            rounds.append(device_runs(fn, sets, next(warm_ups)))
        if all(_least_median(r[:-1]) < _least_median(r) * _SETTLED_GAIN for r in timings):
            break
    return timings
