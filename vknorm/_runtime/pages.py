"""Ordinary host memory that the device reaches directly: users' arrays, and large results."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vknorm._runtime import _native, failures
from vknorm._runtime.hardware import Hardware
from vknorm._runtime.pool import size_class

# Below this, copying is quicker than importing, and fresh pages cost little.
LARGE = 1 << 20

_PAGE = 4096
_MOST_RESULT_BYTES = 2 << 30
_MOST_RESULTS = 64


class Importer:
    def __init__(self, context: _native.Context, hardware: Hardware) -> None:
        self.alignment = hardware.import_alignment  # 0 where the driver cannot import
        self._context, self._hardware = context, hardware

    def pages(self, address: int, size: int, owner: object) -> tuple[_native.Buffer, int] | None:
        """Import the pages round those bytes: (buffer, their offset in it), or None if refused."""
        if not self.alignment:
            return None
        offset = address % self.alignment
        start, size = address - offset, -(-(offset + size) // self.alignment) * self.alignment
        try:
            allowed = self._context.import_types(start) & self._context.buffer_types()
            memory = self._hardware.import_memory(allowed)
            if memory is None or size > self._hardware.max_allocation:
                return None
            return self._context.import_pages(start, size, memory.index, owner), offset
        except _native.VulkanError as error:
            if error.args[0] == failures.DEVICE_LOST:
                raise
            return None


class Pages:
    """Host memory for a result. `span` is the device's view of it, if it could be imported."""

    def __init__(self, size: int, importer: Importer) -> None:
        page = max(importer.alignment, _PAGE)
        self.size = size
        self._memory = np.empty(size + 2 * page, np.uint8)
        self.address: int = self._memory.ctypes.data + -self._memory.ctypes.data % page
        imported = importer.pages(self.address, size, self._memory)
        self.buffer = imported[0] if imported else None
        self.span = _native.Span(*imported) if imported else None

    def release(self) -> None:
        """Cut the tie to the device. The memory lasts as long as any array over it."""
        if self.buffer:
            self.buffer.release()


class _Holder:
    """The base of a result array: it keeps the loan."""

    def __init__(self, loan: _native.Loan[Pages]) -> None:
        self._loan = loan
        data = loan.item.address, False
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "typestr": "|u1",
            "shape": (loan.item.size,),
            "data": data,
        }


class ResultPool:
    """Reuses the pages of dropped results: faulting in fresh ones costs more than the operation."""

    def __init__(self, importer: Importer) -> None:
        self._importer = importer
        self._all: list[Pages] = []
        self._free: list[Pages] = []

    @property
    def reserved(self) -> int:
        return sum(pages.size for pages in self._all)

    def take(self, size: int) -> tuple[NDArray[np.uint8], _native.Span | None] | None:
        """Lend (bytes, the device's view of them), unless users' results fill the pool."""
        size = size_class(size)
        pages = next((pages for pages in reversed(self._free) if pages.size == size), None)
        if pages:
            self._free.remove(pages)
        else:
            while self._free and not self._has_room(size):
                oldest = self._free.pop(0)
                self._all.remove(oldest)
                oldest.release()
            if not self._has_room(size):
                return None
            self._all.append(pages := Pages(size, self._importer))
        return np.asarray(_Holder(_native.Loan(self._free, pages))), pages.span

    def _has_room(self, size: int) -> bool:
        return len(self._all) < _MOST_RESULTS and self.reserved + size <= _MOST_RESULT_BYTES

    def close(self) -> None:
        for pages in self._all:
            pages.release()
        self._all.clear()
        self._free.clear()
