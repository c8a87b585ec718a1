"""One row of the benchmark: check its result, then time it and a copy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import vknorm
from vknorm._api.internal import check_size, rotation, timed
from vknorm._bench.workloads import Arguments, Workload
from vknorm._core.view import dense
from vknorm.testing import assert_accurate


@dataclass(frozen=True)
class Row:
    """`status` is "ok", or "skipped" or "failed" with a reason and no times."""

    workload: Workload
    status: str = "ok"
    reason: str = ""
    microseconds: float = 0.0
    copy_microseconds: float = 0.0

    @property
    def copies(self) -> float:
        return self.microseconds / self.copy_microseconds

    @property
    def gigabytes_per_second(self) -> float:
        """Counting one read and one write of the tensor."""
        return 2 * self.workload.nbytes / self.microseconds / 1e3


def on_device(arguments: Arguments, device: vknorm.Device) -> Arguments:
    return {
        name: vknorm.asarray(value, device=device) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }


def measure(workload: Workload, device: vknorm.Device, host: Arguments | None = None) -> Row:
    """`host` is the workload's arguments, if they are at hand."""
    function = getattr(vknorm, workload.function)
    try:
        check_size(
            "x", dense(workload.dtype, workload.shape), device.info.limits["max_tensor_bytes"]
        )
        host = host or workload.arguments()
        arguments = on_device(host, device)
        pairs = rotation([arguments.pop("x")] * 2)

        def operation(x: vknorm.Array, out: vknorm.Array) -> Any:
            return function(x, out=out, **arguments)

        x, out = pairs[0]
        vknorm.scale_shift(x, np.full(x.shape[-1], np.nan), channel_axis=-1, out=out)
        if reason := _fault(workload, host, operation(x, out).numpy()):
            return Row(workload, "failed", reason)
        timing = timed(operation, pairs)
        return Row(workload, "ok", "", timing.microseconds, timing.copy_microseconds)
    except MemoryError as error:
        return Row(workload, "skipped", str(error) or "the host is out of memory")


def _fault(workload: Workload, arguments: Arguments, y: Any) -> str:
    """Say what is wrong with a result that was all NaN before the call."""
    if np.isnan(y).any():
        return "some elements are NaN, or were not written"
    try:
        for result, part in workload.parts(arguments, y):
            assert_accurate(result, workload.function, **part)
    except AssertionError as error:
        return str(error)
    return ""
