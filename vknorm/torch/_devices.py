"""Devices as strings, which can pass through an operator's schema, a graph and a pickle."""

import uuid

from vknorm import Device
from vknorm._api.internal import DeviceLike, resolve

_named: dict[str, Device] = {}


def device_key(device: DeviceLike) -> str | None:
    """Check a `device=` argument, and return the string that stands for it."""
    if device is None:
        return None
    if not isinstance(device, Device):
        resolve(device)
        return str(device)
    known = (key for key, named in list(_named.items()) if named is device)
    key = next(known, None) or f"{device.info.name}\n{uuid.uuid4().hex}"
    _named[key] = device
    return key


def find_device(key: str | None) -> Device:
    """In another process, a Device's key selects by the name on its first line."""
    return resolve(None) if key is None else _named.get(key) or resolve(key.partition("\n")[0])
