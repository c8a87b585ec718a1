"""What the host can learn of an Array: its attributes and, after a wait, its values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vknorm._api.device import Device
from vknorm._api.promotion import is_number
from vknorm._core.host import numpy_dtype
from vknorm._core.view import Shape, View
from vknorm._execution.calls import to_host
from vknorm._execution.engine import Resident
from vknorm._execution.recording import recording


class Readable:
    """The base of `Array`, which holds its state."""

    __slots__ = ("__weakref__", "_read_only", "_resident")

    _resident: Resident  # a storage and a view
    _read_only: bool

    @property
    def shape(self) -> Shape:
        return self._resident.view.shape

    @property
    def ndim(self) -> int:
        return len(self._resident.view.shape)

    @property
    def size(self) -> int:
        return self._view.size

    @property
    def itemsize(self) -> int:
        return self._view.itemsize

    @property
    def nbytes(self) -> int:
        return self._view.size * self._view.itemsize

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._view.dtype)

    @property
    def strides(self) -> Shape:
        """Steps in bytes, as in NumPy."""
        return tuple(stride * self._view.itemsize for stride in self._view.strides)

    @property
    def device(self) -> Device:
        device: Device = self._resident.storage.device
        return device

    def numpy(self) -> NDArray[Any]:
        """Wait for the queued work, and return a copy on the host in the same memory order."""
        return to_host(self._resident)

    def item(self, *index: Any) -> Any:
        """Wait, and return one element as a Python number."""
        return self.numpy().item(*index)

    def tolist(self) -> Any:
        """Wait, and return the elements as nested lists."""
        return self.numpy().tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an Array lives on its device, so NumPy cannot have it without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """For `torch.as_tensor` and its like: a copy on the host."""
        if options.get("copy") is False:
            raise BufferError(
                "an Array lives on its device, so DLPack cannot have it without a copy"
            )
        if self._view.dtype == "bfloat16":
            raise BufferError("NumPy's DLPack has no bfloat16; pass the Array's .astype('float32')")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU, where that copy is

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._number(), ndigits)

    def __index__(self) -> int:
        if not is_integer(self):
            raise TypeError(
                f"only an integer Array with no axes is an index; got {self.dtype} {self.shape}"
            )
        return int(self)

    def __format__(self, specification: str) -> str:
        return format(self._read_only_copy(), specification) if specification else str(self)

    def __str__(self) -> str:
        return self._shown(str)

    def __repr__(self) -> str:
        return self._shown(repr)

    @property
    def _view(self) -> View:
        return self._resident.view

    @property
    def _is_scalar(self) -> bool:
        """Whether NumPy would have a scalar here, which unlike an array never changes."""
        return self._read_only and not self._resident.view.shape

    def _number(self) -> Any:
        if self.size != 1:
            raise TypeError(f"only an Array of one element is a number; got shape {self.shape}")
        return self.item()

    def _read_only_copy(self) -> Any:
        """A copy on the host that refuses writes, since they would never reach the device."""
        host = self.numpy()
        host.flags.writeable = False
        return host[()] if self._is_scalar else host

    def _shown(self, spell: Callable[[object], str]) -> str:
        storage = self._resident.storage
        if is_number(self._resident):
            return "<a number that changes between replays>"
        if recording() or storage.span is None or storage.engine.session.closed:
            name = storage.engine.hardware.name
            return f"<vknorm.Array {self._view.dtype} {self.shape} on {name}>"
        return spell(self._read_only_copy())


def is_integer(value: Any) -> bool:
    """Whether it is an Array of integers that has no axes."""
    return isinstance(value, Readable) and not value.shape and value.dtype.kind in "iu"
