"""Timing calls on the device, by its own clock."""

import math
from collections.abc import Callable, Sequence

import vknorm
from vknorm._api.internal import ASSIGN, COPY, call, engine_of, microseconds, replay_of, unwrapped

Pair = tuple[vknorm.Array, vknorm.Array]

# Under light load a GPU lowers its clock, and times come out several times too long.
WARM_UP_SECONDS = 0.25
# One warm-up is not always enough after a long pause. A round that gains less is the last.
_SETTLED_GAIN, _MOST_ROUNDS = 1.05, 4
# Calls between two timestamps: at most this many, and few enough for one submission.
_MOST_CALLS = 100
# Inputs and outputs are rotated until they are several times the size of the largest caches.
_ROTATED_BYTES = {"discrete": 400 << 20, "cpu": 0}
_ROTATED_BYTES_ELSEWHERE = 64 << 20


def copy(x: vknorm.Array, out: vknorm.Array) -> None:
    """The yardstick: a shader that reads and writes 16 bytes at a time."""
    call(ASSIGN, (x, out), ())


def rotation_length(kind: str, nbytes: int) -> int:
    wanted = _ROTATED_BYTES.get(kind, _ROTATED_BYTES_ELSEWHERE)
    return min(wanted // (2 * nbytes) + 1, _MOST_CALLS)


def rotation(x: vknorm.Array) -> list[Pair]:
    """Make pairs of (input, output) with x's values."""
    length = rotation_length(x.device.info.kind, x.nbytes)
    options = x.dtype.name, unwrapped([x])[0].view.order
    arrays = [x, *(call(COPY, (x,), options) for _ in range(2 * length - 1))]
    return list(zip(arrays[::2], arrays[1::2], strict=True))


def device_microseconds(
    operation: Callable[[vknorm.Array, vknorm.Array], object],
    pairs: Sequence[Pair],
) -> float:
    """The median time of `operation(x, out)` with its barriers, in a run of such calls."""
    x = pairs[0][0]
    rounds = min(engine_of(x.device).target.submission_bytes // (4 * x.nbytes), _MOST_CALLS)
    calls = list(map(unwrapped, pairs))
    calls *= 1 if x.device.info.kind == "cpu" else max(rounds // len(pairs), 1)

    def run(x: vknorm.Array, out: vknorm.Array) -> None:
        operation(x, out)

    return microseconds(replay_of(vknorm.capture(run, *pairs[0])), calls, WARM_UP_SECONDS)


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
