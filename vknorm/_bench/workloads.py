"""What is timed, and its data."""

import csv
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vknorm import Array, zeros
from vknorm._core.host import numpy_dtype, placement
from vknorm._core.view import View, dense

# The table's name for each operation that can be timed -> vknorm's
FUNCTIONS = {
    "group_norm": "group_norm",
    "instance_norm": "instance_norm",
    "layer_norm": "layer_norm",
    "rms_norm": "rms_norm",
    "normalize": "normalize",
    "batch_norm": "batch_norm",
    "lrn": "local_response_norm",
    "lrn_within": "local_response_norm",
    "softmax": "softmax",
    "masked_softmax": "softmax",
    "log_softmax": "log_softmax",
    "gated_rms_norm": "rms_norm",
    "add": "add",
    "multiply": "multiply",
}
# An Array's operators, which have no function: the first has two tensors, the second a number.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda x, other: x + other,
    "multiply": lambda x: x * 1.5,
}
_WITHOUT_WEIGHTS = "softmax", "log_softmax", "normalize", *ARITHMETIC
# The arguments that are as large as x, and count among the bytes of the copy.
TENSORS = ("x", "gate", "other")
LRN_SIZE = 5
# The mean and the deviation of an argument's values, where they are not 0 and 1.
_VALUES = {"x": (0.5, 2), "weight": (1, 0.1), "bias": (0, 0.1), "mean": (0.5, 0.1), "var": (4, 0.1)}

_DRAWN = 1_000_003  # values, which then repeat; a prime, so that no two groups are the same
# The float64 reference takes seconds beyond this, so larger results are checked in parts.
_CHECKED_WHOLE = 1 << 22

Arguments = dict[str, Any]

CHANNEL_BLOCKS = {"NC4HW4": 4, "NC8HW8": 8, "NC16HW16": 16}
_INSIDE = np.s_[..., 1:-1, 1:-1]
# A layout that is a view -> the argument, the shape of the array round it, and its index in that
VIEWS: dict[str, tuple[str, Callable[..., tuple[int, ...]], Any]] = {
    "heads": ("x", lambda batch, tokens, *rest: (batch, tokens, 3, *rest), np.s_[:, :, 1]),
    "cropped": ("x", lambda n, c, h, w: (n, c, h + 2, w + 2), _INSIDE),
    "padded": ("out", lambda n, c, h, w: (n, c, h + 2, w + 2), _INSIDE),
    "some channels": ("x", lambda n, c, *rest: (n, c + 64, *rest), np.s_[:, 32:-32]),
    "some samples": ("x", lambda n, *rest: (2 * n, *rest), np.s_[::2]),
}


@dataclass(frozen=True)
class Workload:
    """`shape` is channels-first, whatever the layout in memory.

    The layout "columns" is for an operation over the last of three axes, which is the second in
    memory. With "in place", the output is x.
    """

    name: str
    op: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    layout: str = "NCHW"
    groups: int = 0
    activation: str | None = None
    channel_add: bool = False

    @property
    def function(self) -> str:
        return FUNCTIONS[self.op]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * numpy_dtype(self.dtype).itemsize

    @property
    def trailing(self) -> bool:
        return self.function in ("layer_norm", "rms_norm", *_WITHOUT_WEIGHTS)

    @property
    def unit(self) -> float:
        """The distance from 1 to the next number of the dtype."""
        return {"float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}[self.dtype]

    @property
    def is_dense(self) -> bool:
        return self.layout in ("NCHW", "NHWC")

    @property
    def channel_block(self) -> int:
        return CHANNEL_BLOCKS.get(self.layout, 0)

    def housed(self, name: str, x: Array) -> Array:
        """An array in which `within` finds x's values, in the layout of the argument `name`."""
        if self.channel_block:
            batch, channels, *rest = self.shape
            if self.trailing:
                raise ValueError(f"{self.op} has no channels to pack")
            if channels % self.channel_block:
                raise ValueError(f"{self.layout} needs a multiple of {self.channel_block} channels")
            split = x.reshape(batch, -1, self.channel_block, *rest)
            x = split.transpose(0, 1, *range(3, split.ndim), 2)
            house = zeros(x.shape, x.dtype, x.device)
        elif self.layout == "NCHW to NHWC" and name == "out":
            batch, channels, height, width = self.shape
            house = zeros((batch, height, width, channels), x.dtype, x.device).transpose(0, 3, 1, 2)
        elif self.layout in VIEWS and name == VIEWS[self.layout][0]:
            house = zeros(VIEWS[self.layout][1](*self.shape), x.dtype, x.device)
        else:
            return x
        self.within(name, house)[...] = x
        return house

    def within(self, name: str, house: Array) -> Array:
        argument, _, index = VIEWS.get(self.layout, ("", None, None))
        return house[index] if name == argument else house

    def arguments(self) -> Arguments:
        """Make the call's keyword arguments. NHWC data is a channels-first view of such memory."""
        random, made = np.random.default_rng(0), self.views()
        for name, view in made.items():
            if not isinstance(view, View):
                continue
            where = placement(view)
            if name == "mask":  # each sample has its own length
                lengths = random.integers(1, view.shape[-1] + 1, (*view.shape[:-1], 1))
                made[name] = np.arange(view.shape[-1]) < lengths
            else:
                count = where.size // view.itemsize
                values = random.standard_normal(min(count, _DRAWN), np.float32)
                mean, deviation = _VALUES.get(name, (0, 1))
                values *= deviation
                values += mean
                made[name] = where.over(np.resize(values.astype(where.dtype), count).view(np.uint8))
        return made

    def views(self) -> Arguments:
        """The call's keyword arguments, with a View in place of each array."""
        shape, rank = self.shape, len(self.shape)
        is_turned = self.layout in ("NHWC", "columns")
        x = dense(self.dtype, shape, (0, *range(2, rank), 1) if is_turned else None)
        arguments: Arguments = {"x": x}
        if self.op in ("add", "gated_rms_norm"):
            arguments["other" if self.op == "add" else "gate"] = x
        if self.op == "masked_softmax":
            mask = dense("bool", (shape[0], *[1] * (rank - 2), shape[-1]))
            arguments |= {"mask": mask, "scale": 0.125}
        if self.op == "normalize":
            arguments["axis"] = -1
        if self.function in _WITHOUT_WEIGHTS:
            if self.activation:
                raise ValueError(f"{self.op} takes no activation")
            return arguments
        arguments["activation"] = self.activation
        if self.op in ("lrn", "lrn_within"):
            within = {"within_channel": True} if self.op == "lrn_within" else {}
            return arguments | {"size": LRN_SIZE, **within}
        channels = shape[-1 if self.trailing else 1]
        arguments["weight"] = each = dense(self.dtype, (channels,))
        if self.function != "rms_norm":
            arguments["bias"] = each
        if self.trailing:
            arguments["normalized_shape"] = channels
        if self.op == "group_norm":
            arguments["num_groups"] = self.groups
        if self.op == "batch_norm":
            arguments |= {"mean": each, "var": each}
        if self.channel_add:
            arguments["pre_bias"] = dense(self.dtype, (shape[0], channels))
        return arguments

    def parts(
        self, arguments: Arguments, y: NDArray[Any]
    ) -> Iterator[tuple[NDArray[Any], Arguments]]:
        """Yield (result, arguments) for the whole call, or for its first and last part."""
        x = arguments["x"]
        if x.size <= _CHECKED_WHOLE:
            yield y, arguments
            return
        for end in (0, -1):
            part = dict(arguments)
            if self.trailing:
                count = max(_CHECKED_WHOLE // 4 // x.shape[-1], 1)
                rows = slice(-count, None) if end else slice(count)
                for name in part.keys() & {*TENSORS, "mask"}:
                    part[name] = np.broadcast_to(part[name], x.shape).reshape(-1, x.shape[-1])[rows]
                yield y.reshape(-1, x.shape[-1])[rows], part
                continue
            channels = slice(None)
            if self.op in ("group_norm", "instance_norm") and x[0].size > _CHECKED_WHOLE // 2:
                width = x.shape[1] // self.groups if self.groups else 1
                channels = slice(-width, None) if end else slice(width)
                part |= {name: part[name][channels] for name in ("weight", "bias")}
                part |= {"num_groups": 1} if self.groups else {}
            if self.channel_add:
                part["pre_bias"] = part["pre_bias"][end, channels]
            part["x"] = x[end, None, channels]
            yield y[end, None, channels], part


def standard_workloads(
    dtypes: tuple[str, ...] = ("float32", "float16"), file: str = "workloads.csv"
) -> list[Workload]:
    table = resources.files(__package__).joinpath(file).read_text("utf-8").splitlines()
    return [
        Workload(
            row["name"],
            row["op"],
            tuple(map(int, row["shape"].split("x"))),
            dtype,
            row["layout"] or "NCHW",
            int(row["groups"] or 0),
            row["activation"] or None,
            row["channel_add"] == "yes",
        )
        for row in csv.DictReader(table)
        for dtype in dtypes
    ]


def further_workloads(dtypes: tuple[str, ...] = ("float32", "float16")) -> list[Workload]:
    """These are kept out of the standard ones, whose mean is compared across releases."""
    return standard_workloads(dtypes, "further.csv")
