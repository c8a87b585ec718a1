"""Copies of weights on the device, which follow the tensors that they were made from."""

import threading
import weakref
from collections.abc import Hashable

import torch

import vknorm
from vknorm._api.internal import engine_of, unwrapped
from vknorm._core.host import host_array

# A checkpoint may hold all its tensors in one storage.
_MOST_VIEWS = 4096

# Keyed by storage: `torch.utils.swap_tensors` refuses a tensor that has a weak reference.
_copies: weakref.WeakKeyDictionary[object, dict[Hashable, tuple[bytes, vknorm.Array]]]
_copies = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def on_device(name: str, tensor: torch.Tensor, device: vknorm.Device) -> vknorm.Array:
    """Return the tensor's values on `device`, uploading them only if they have changed.

    The bytes are compared, since a tensor's version counter misses edits through `.data` or NumPy.
    """
    host = host_array(name, tensor)
    content = host.tobytes()
    key = device, tensor.dtype, tensor.storage_offset(), host.shape, host.strides
    with _lock:
        views = _copies.setdefault(tensor.untyped_storage(), {})
        known = views.get(key)
        # A device that was lost has a new engine, and none of its old arrays.
        if (
            known
            and known[0] == content
            and unwrapped([known[1]])[0].storage.engine is engine_of(device)
        ):
            return known[1]
        if not known and len(views) >= _MOST_VIEWS:
            del views[next(iter(views))]
        array = vknorm.asarray(host, device=device)
        views[key] = content, array
        return array
