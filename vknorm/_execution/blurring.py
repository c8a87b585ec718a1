"""Whether rounding a graph's wide argument to float32 would spoil a result.

The recorded calls get float32, so the host cannot take an offset off for them. Instead it follows
the argument through the copies and the arithmetic of the recording, once as it is and once rounded,
and compares the two wherever they reach an operation that depends on differences. Only an argument
whose values are large, or that the graph may enlarge, costs this work.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vknorm._core.host import seen_through
from vknorm._core.view import INTEGERS, View, dense
from vknorm._execution.calls import to_host
from vknorm._execution.engine import Resident, Storage
from vknorm._execution.recording import Recording
from vknorm._ops import wide
from vknorm._ops.coefficients import Coefficients
from vknorm._ops.elementwise import NAMES, Elementwise
from vknorm._ops.groups import measured_groups, scaled_groups
from vknorm._ops.indexed import Gather, Scatter
from vknorm._ops.integers import Floated, unfloated
from vknorm._planning.launch import Launch
from vknorm._planning.normalization import Moments, Normalize, ScaleShift
from vknorm._planning.softmax import Softmax
from vknorm._planning.strided import Copy

# Values as they should be and as they are after the rounding, along a first axis of length 2.
_Pair: TypeAlias = NDArray[Any]
_Arguments: TypeAlias = Mapping[Storage, tuple[View, Resident | NDArray[Any]]]

# NumPy lacks these. Functions with their slopes serve as well, since only differences count.
_STAND_INS: dict[str, Callable[[_Pair], _Pair]] = {
    "erf": np.tanh,
    "expit": lambda a: np.tanh(a / 2) / 2,
}
# None of these moves its result by more than its operands move.
_GENTLE = frozenset(
    {"add", "subtract", "positive", "negative", "absolute", "minimum", "maximum", "clip", "where"}
)
_NEGLIGIBLE_SCORE = -20  # this far below the largest, a score has no share worth keeping


def check_arguments(
    recording: Recording, inputs: Sequence[Resident], given: Sequence[Resident | NDArray[Any]]
) -> None:
    """Refuse a wide host argument that rounding would blur. `inputs` are the stand-ins."""
    arguments = {storage: (view, v) for (storage, view), v in zip(inputs, given, strict=True)}
    for slot, (stand_in, array) in enumerate(zip(inputs, given, strict=True)):
        if isinstance(array, Resident) or stand_in.view.dtype != "float32":
            continue
        if not (wide.is_wide(array.dtype) and array.size):
            continue
        eps = _smallest_eps(recording)
        if eps is None or not wide.can_blur(array, eps, _largest_gain(recording, stand_in.storage)):
            continue
        name = f"array {slot}"
        with np.errstate(all="ignore"):
            if _Follower(recording, arguments, stand_in, wide.exact(name, array)).blurs():
                raise ValueError(
                    f"{name} is {array.dtype} whose values lie too close together, for their "
                    "size, to stay apart in float32; subtract their offset first, such as their "
                    "mean"
                )


def _smallest_eps(recording: Recording) -> float | None:
    """What hides the least rounding, or None if no call depends on differences."""
    found = []
    for call, _ in recording.calls():
        match unfloated(call.problem):
            case Normalize(norm="STANDARD") | ScaleShift() | Coefficients():
                found.append(min(_eps(call.scalars), wide.DEFAULT_EPS))
            case Normalize() | Moments() | Softmax():
                found.append(wide.DEFAULT_EPS)
    return min(found, default=None)


def _eps(scalars: Mapping[str, float]) -> float:
    return scalars.get("eps") or wide.DEFAULT_EPS


def _largest_gain(recording: Recording, argument: Storage) -> float:
    """The most that an error in the argument may grow, up to a call that depends on differences."""
    gains: dict[object, float] = {argument: 1}
    largest = 1.0
    for call, buffers, reads, writes in recording.steps:
        gain = sum(gains.get(buffers[view.slot], 0) for view in reads)
        if not gain:
            continue
        match problem := unfloated(call.problem):
            case ScaleShift() | Coefficients():
                return math.inf  # Their factors are arrays, whose values may change.
            case Softmax():
                largest = max(largest, gain * abs(call.scalars["scale"]))
                continue
            case Moments() | Normalize():
                largest = max(largest, gain)
                total = getattr(problem, "sum", None)
                writes = [total] if total else []
            case Elementwise():
                gain *= _slope(problem, call.scalars)
            case Copy() | Gather() | Scatter() | Launch():
                pass
            case _:
                continue
        for view in writes:
            gains[buffers[view.slot]] = max(gain, gains.get(buffers[view.slot], 0))
    return largest


def _slope(problem: Elementwise, scalars: Mapping[str, float]) -> float:
    """A bound on the function's slope, which is at least 1, and infinite if none is known."""
    match problem.function, problem.operands:
        case "multiply", (None, _):
            slope = abs(_number(scalars[NAMES[0]]))
        case "multiply", (_, None):
            slope = abs(_number(scalars[NAMES[1]]))
        case "divide", (_, None) if divisor := _number(scalars[NAMES[1]]):
            slope = abs(1 / divisor)
        case function, _:
            slope = 1 if function in _GENTLE else math.inf
    return max(1, slope)


def _number(bits: float) -> float:
    return float(np.array(bits, np.uint32).view(np.float32))


class _Follower:
    """Follows one argument. What only the device will know counts as a neutral operand."""

    def __init__(
        self, recording: Recording, arguments: _Arguments, start: Resident, values: NDArray[Any]
    ) -> None:
        self._recording, self._arguments, self._dtype = recording, arguments, values.dtype
        self._reached: dict[object, _Pair] = {}  # the contents of each buffer that it has reached
        self._buffers: Sequence[object] = [start.storage]  # of the present call, by slot
        self._write(start.view._replace(slot=0), np.stack([values, values.astype(np.float32)]))

    def blurs(self) -> bool:
        for call, buffers in self._recording.calls():
            self._buffers = buffers
            if not any(buffer in self._reached for buffer in self._buffers):
                continue
            if isinstance(call.problem, Floated):
                for slot, view in enumerate(call.problem.integers, call.slots):
                    converted = dense("float32", view.shape, view.order)._replace(slot=slot)
                    # The copy is the call's own scratch memory, which the recording does not know.
                    self._buffers = [*self._buffers, object()]
                    self._reached[self._buffers[slot]] = np.zeros((2, view.size), self._dtype)
                    self._write(converted, self._read(view))
            if self._follow(unfloated(call.problem), call.scalars):
                return True
        return False

    def _follow(self, problem: object, scalars: Mapping[str, float]) -> bool:
        """Carry the values through one call. Return whether its result would be spoilt."""
        match problem:
            case Copy():
                self._write(problem.y, self._read(problem.x))
            case Elementwise():
                self._compute(problem, scalars)
            case Gather() | Scatter():
                self._move(problem)
            case Launch():
                self._launch(problem)
            case Moments():
                should, rounded = self._read(problem.x)
                return wide.differ(should, rounded, measured_groups(problem), _eps(scalars))
            case Normalize():
                return self._normalize(problem, _eps(scalars))
            case ScaleShift():
                return self._scale_shift(problem, _eps(scalars))
            case Softmax():
                return self._softmax(problem, scalars["scale"])
            case Coefficients():
                deviation = np.sqrt(self._read(problem.var, 1) + _eps(scalars))
                should, rounded = self._read(problem.mean) / deviation[0]
                return bool(np.any(abs(should - rounded) > wide.TOLERATED_SHARE))
        return False

    def _compute(self, problem: Elementwise, scalars: Mapping[str, float]) -> None:
        function, y = problem.function, problem.y
        if function == "arange" or problem.dtypes[-1] in INTEGERS:
            return self._forget(y)
        neutral = 0 if function in ("add", "subtract") else 1
        values = [
            self._read(view.broadcast(y.shape), neutral)
            if view
            else np.array(scalars[name], np.uint32).view(np.float32)
            for name, view in zip(NAMES, problem.operands, strict=False)
        ]
        self._write(y, (_STAND_INS.get(function) or getattr(np, function))(*values))

    def _move(self, problem: Gather | Scatter) -> None:
        table = self._read(problem.x if isinstance(problem, Gather) else problem.y).copy()
        axis = problem.axis + 1
        ids = self._read(problem.ids)[0].astype(np.int64) % table.shape[axis]
        key: Any = (*[slice(None)] * axis, ids)
        if isinstance(problem, Gather):
            return self._write(problem.y, table[key])
        table[key] = self._read(problem.x.broadcast(table[key].shape[1:])) if problem.x else 0
        self._write(problem.y, table)

    def _launch(self, problem: Launch) -> None:
        """What a user's kernel does is unknown, so it may copy to each array of the same size."""
        pairs = zip(problem.operands, problem.shader.interface.bindings, strict=True)
        views = [(operand.view, binding.written) for operand, binding in pairs if operand]
        sources = [view for view, _ in views if self._buffers[view.slot] in self._reached]
        for target in (view for view, written in views if written and view.size):
            if fitting := [self._read(view) for view in sources if view.size == target.size]:
                self._write(target, sum(v.reshape(2, *target.shape) for v in fitting))

    def _normalize(self, problem: Normalize, eps: float) -> bool:
        total = self._read(problem.x)
        for term in filter(None, (problem.residual, problem.pre_bias)):
            total = total + self._read(term)
        groups, centred = measured_groups(problem), problem.norm == "STANDARD"
        # The device rounds the sum too, so a large term may drown a small one.
        spoilt = wide.differ(total[0], total[1].astype(np.float32), groups, eps, centred)
        if problem.sum:
            self._write(problem.sum, total)
        self._forget(problem.y)
        return spoilt

    def _scale_shift(self, problem: ScaleShift, eps: float) -> bool:
        y, groups = self._read(problem.x), scaled_groups(problem)
        # An offset that the graph computes may cancel that of x.
        is_open = any(view and self._known(view) is None for view in (problem.mean, problem.bias))
        if is_open and wide.differ(y[0], y[1], groups, eps):
            return True
        if problem.mean and problem.var:
            y = (y - self._read(problem.mean)) / np.sqrt(self._read(problem.var, 1) + eps)
        if problem.weight:
            y = y * self._read(problem.weight, 1)
        if problem.bias:
            y = y + self._read(problem.bias)
        spoilt = wide.differ(y[0], y[1], groups, 1, centred=False)
        self._write(problem.y, y)
        return spoilt

    def _softmax(self, problem: Softmax, scale: float) -> bool:
        scores = self._read(problem.x) * scale
        if problem.mask and problem.mask.dtype == "bool":
            scores = np.where(self._read(problem.mask, 1), scores, -np.inf)
        elif problem.mask:
            scores = scores + self._read(problem.mask)
        should, rounded = (
            np.maximum(each - each.max(problem.axes, keepdims=True), _NEGLIGIBLE_SCORE)
            for each in scores
        )
        self._forget(problem.y)
        return bool(np.any(abs(should - rounded) > wide.TOLERATED_SHARE))

    def _read(self, view: View, neutral: float = 0) -> _Pair:
        known = self._known(view)
        values = np.asarray(neutral if known is None else known, self._dtype)
        return np.broadcast_to(values, (2, *view.shape))

    def _known(self, view: View) -> NDArray[Any] | None:
        """The values, unless a recorded call makes them from something else."""
        buffer = self._buffers[view.slot]
        if buffer in self._reached:
            return self._window(view)
        if not isinstance(buffer, Storage) or self._recording.is_written(buffer):
            return None
        if buffer in self._arguments:
            own, value = self._arguments[buffer]
            return seen_through(view, to_host(value) if isinstance(value, Resident) else value, own)
        return to_host(Resident(buffer, view._replace(slot=-1))) if buffer.span else None

    def _write(self, view: View, values: Any) -> None:
        buffer = self._buffers[view.slot]
        if buffer not in self._reached:
            length = self._recording.sizes[buffer] // view.itemsize
            self._reached[buffer] = np.zeros((2, length), self._dtype)
        self._window(view)[...] = values

    def _forget(self, view: View) -> None:
        """A result that was judged has no offset left."""
        if self._buffers[view.slot] in self._reached:
            self._write(view, 0)

    def _window(self, view: View) -> _Pair:
        contents, size = self._reached[self._buffers[view.slot]], self._dtype.itemsize
        strides = contents.strides[0], *(stride * size for stride in view.strides)
        return np.ndarray((2, *view.shape), self._dtype, contents, view.offset * size, strides)
