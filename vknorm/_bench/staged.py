"""A workload on a device: its arrays, its call, and a check of its result."""

from typing import Any

import numpy as np

import vknorm
from vknorm._api.internal import check_size, rotation
from vknorm._bench.workloads import ARITHMETIC, TENSORS, Arguments, Workload
from vknorm._core.view import dense
from vknorm.testing import assert_accurate


def on_device(arguments: Arguments, device: vknorm.Device) -> Arguments:
    return {
        name: vknorm.asarray(a, a.dtype, device) if isinstance(a, np.ndarray) else a
        for name, a in arguments.items()
    }


class Staged:
    """Each of `sets` is what a call takes: first an array to copy, and last the output."""

    def __init__(
        self, workload: Workload, device: vknorm.Device, host: Arguments | None = None
    ) -> None:
        limit = device.info.limits["max_tensor_bytes"]
        check_size("x", dense(workload.dtype, workload.shape), limit)
        self.workload, self._host = workload, host or workload.arguments()
        self._arguments = on_device(self._host, device)
        self._names = [name for name in TENSORS if name in self._arguments]
        x, *others = (self._arguments.pop(name) for name in self._names)
        arrays = [workload.housed("x", x), *others, workload.housed("out", x)]
        if others:  # a second input adds half to the bytes that move
            arrays.insert(0, vknorm.zeros(x.size * 3 // 2, x.dtype, device))
        elif arrays[0].size != x.size:
            arrays.insert(0, x)
        self.sets = rotation(arrays)

    def __call__(self, *arrays: vknorm.Array) -> Any:
        workload = self.workload
        x, *others, out = arrays[-1 - len(self._names) :]
        given = dict(zip(self._names, [workload.within("x", x), *others], strict=True))
        if workload.op in ARITHMETIC:
            return ARITHMETIC[workload.op](**given)
        if workload.layout == "in place":
            out = x
        arguments = {**given, **self._arguments, "out": workload.within("out", out)}
        if workload.channel_block:
            arguments["channel_axis"] = 1, -1
        return getattr(vknorm, workload.function)(**arguments)

    def result(self) -> vknorm.Array:
        """Run on an output that is all NaN."""
        self.sets[0][-1][...] = np.nan
        result: vknorm.Array = self(*self.sets[0])
        return result

    def result_in_place(self) -> vknorm.Array:
        """Run on a copy of x that is the output too. The workload must be dense."""
        x, *others, out = self.sets[0][-1 - len(self._names) :]
        out[...] = x
        result: vknorm.Array = self(out, *others, out)
        return result

    def fault(self) -> str:
        """Say what is wrong with the result."""
        workload, y = self.workload, self.result().numpy()
        if workload.channel_block:
            y = np.moveaxis(y, -1, 2).reshape(workload.shape)
        if np.isnan(y).any():
            return "some elements are NaN, or were not written"
        try:
            for result, part in workload.parts(self._host, y):
                if workload.op in ARITHMETIC:
                    exact = ARITHMETIC[workload.op](**{n: a.astype("f8") for n, a in part.items()})
                    np.testing.assert_allclose(result.astype("f8"), exact, workload.unit, 2**-24)
                else:
                    assert_accurate(result, workload.function, **part)
        except AssertionError as error:
            return " ".join(str(error).split())
        return ""
