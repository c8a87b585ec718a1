"""The one executor: it runs prepared calls on an open device, and caches them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vknorm import _describe, _native
from vknorm._describe import Operation
from vknorm._planning.target import Target, Tuning
from vknorm._prepare import Call, Host, Signature, prepare
from vknorm._runtime import failures
from vknorm._runtime.hardware import Hardware
from vknorm._runtime.session import Session
from vknorm._runtime.stream import Part
from vknorm._runtime.transfer import Download, Upload

_MOST_CALLS = 1024

Loaded = tuple[Call, list[Part]]


class Engine:
    """Its methods are called inside `with session.lock, session:`."""

    def __init__(self, hardware: Hardware, target: Target, staged: bool = False) -> None:
        self.session = Session(hardware, target.submission_bytes, staged)
        self.target = target
        self.max_bytes = hardware.max_tensor_bytes
        self.calls: dict[Hashable, Loaded] = {}
        self._subgroups_checked = False
        self.session.dependents[self] = self.calls

    def retarget(self, target: Target) -> None:
        """Plan for other limits from now on."""
        self.target = target
        self.calls.clear()

    def load(
        self,
        key: Hashable,
        operation: Operation,
        signatures: Sequence[Signature],
        options: Sequence[Any],
    ) -> Loaded:
        """Prepare a call, make its pipelines, and remember both under `key`."""
        call = prepare(operation, signatures, options, self.target, self.max_bytes)
        fast = any(".subgroup" in dispatch.shader for dispatch in call.plan.dispatches)
        try:
            trusted = not fast or self._subgroups_work()
            parts = self.session.pipelines.load(call.plan) if trusted else []
        except _native.VulkanError as error:
            if (
                not fast
                or failures.is_out_of_memory(error)
                or error.args[0] == failures.DEVICE_LOST
            ):
                raise
            trusted = False
        if not trusted:
            # Some drivers report subgroups, then reject them or get them wrong.
            self.retarget(replace(self.target, subgroups=False))
            return self.load(key, operation, signatures, options)
        if len(self.calls) >= _MOST_CALLS:
            del self.calls[next(iter(self.calls))]
        self.calls[key] = call, parts
        return call, parts

    def run(self, loaded: Loaded, arguments: Sequence[Any]) -> dict[int, Any]:
        """Run a call on `arguments`: a span for each that is on the device, else its array.

        Returns, by slot, a loan for each new result on the device and each array on the host.
        """
        (call, parts), session = loaded, self.session
        spans: list[_native.Span | None] = [None] * call.slots
        results: dict[int, Any] = {}
        for slot in call.resident:
            spans[slot] = arguments[slot]
        for slot, _, size in call.created:
            results[slot] = loan = session.pool.take(size)
            spans[slot] = loan.item.span
        scratch = [session.pool.take(size) for size in call.plan.scratch]
        for loan in scratch:
            spans.append(loan.item.span)
        if not (call.uploads or call.downloads):
            session.stream.run(parts, spans)
            return results

        uploads, downloads = [], []
        for slot, placement, lend in call.uploads:
            uploads.append(upload := Upload(session, arguments[slot], placement, lend))
            spans[slot] = upload.span
        for slot, placement in call.downloads:
            downloads.append((slot, download := Download(session, placement)))
            spans[slot] = download.span
        for upload in uploads:
            upload.send(barrier=upload is uploads[0])
        session.stream.run(parts, spans)
        if downloads and parts:
            for _, download in downloads:
                download.request()
            session.stream.wait()
        for slot, download in downloads:
            results[slot] = download.collect(arguments[slot] if slot < len(arguments) else None)
        return results

    def _subgroups_work(self) -> bool:
        """Normalize a few rows with a known answer, once, with teams wider than a subgroup."""
        if not self._subgroups_checked:
            signs = np.repeat([1, -1], 256)
            x = np.array([signs + 5, 2 * signs, 3 * signs - 9], np.float32)
            target = replace(self.target, tuning=Tuning(serial=False, method="one_pass", team=128))
            signatures = [Host(x.dtype, x.shape, x.strides), *[None] * 6]
            call = prepare(
                _describe.layer_norm, signatures, (512, 0.0, None), target, self.max_bytes
            )
            (y,) = self.run((call, self.session.pipelines.load(call.plan)), [x]).values()
            self._subgroups_checked = bool(np.allclose(y, signs, rtol=0, atol=1e-4))
        return self._subgroups_checked
