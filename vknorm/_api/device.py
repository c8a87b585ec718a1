"""Listing, choosing and opening devices."""

from __future__ import annotations

import numbers
import os
import sys
import threading
import warnings
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from vknorm._api.first_use import vet
from vknorm._api.tuning import winners_for
from vknorm._core.errors import NoDeviceError
from vknorm._execution.engine import Engine
from vknorm._planning.profiles import find_profile
from vknorm._planning.target import LIMITS, Target
from vknorm._runtime import loader
from vknorm._runtime.hardware import KINDS, Hardware, all_hardware

_BEST_FIRST = ("discrete", "integrated", "virtual", "other", "cpu")
_SHORT_DISPATCH_BYTES = 16 << 20
# Where the driver does not count its cores: a small device of each kind.
_CORES = {"discrete": 24, "cpu": os.cpu_count() or 1}


@dataclass(frozen=True)
class DeviceInfo:
    """What a device is and what it can do.

    Attributes
    ----------
    index : int
        Its position in `devices()`, and a selector for it.
    name, driver, api_version : str
    kind : str
        "discrete", "integrated", "virtual", "cpu" or "other".
    limits : mapping of str to int
        max_invocations, max_workgroups, max_shared_bytes, max_bindings, max_binding_bytes,
        max_push_bytes, max_tensor_bytes and subgroup_size.
    features : frozenset of str
        Those it has of "subgroups", "unified_memory", "host_import" and "timestamps"; and by
        Vulkan's names, such as "shaderFloat16", those that a `Kernel` may need.
    """

    index: int
    name: str
    kind: str
    driver: str
    api_version: str
    limits: Mapping[str, int] = field(repr=False, hash=False)
    features: frozenset[str] = field(repr=False)


def target_of(hardware: Hardware) -> Target:
    return Target(
        kind=hardware.kind,
        # Most PowerVRs report every operation, for subgroups of one.
        subgroups={"subgroupBasic", "subgroupShuffle"} <= hardware.features
        and hardware.subgroup_size > 1,
        int64="shaderInt64" in hardware.features and hardware.kind == "cpu",
        truncates_halves="rounds_halves" not in hardware.quirks,
        prefers_exchange="exchange_is_fast" in hardware.quirks,
        workgroups_progress="workgroups_progress" in hardware.quirks,
        slow_wide_multiply="slow_wide_multiply" in hardware.quirks,
        few_registers="few_registers" in hardware.quirks,
        dispatch_bytes=_SHORT_DISPATCH_BYTES if "short_dispatches" in hardware.quirks else None,
        cores=hardware.cores or _CORES.get(hardware.kind, Target.cores),
        **{
            name: getattr(hardware, name)
            for name in (*LIMITS, "vulkan", "features", "other_limits")
        },
    )


def _info(hardware: Hardware, target: Target) -> DeviceInfo:
    limits = {name: getattr(target, name) for name in LIMITS}
    limits |= {n: getattr(hardware, n) for n in ("max_tensor_bytes", "subgroup_size")}
    features = {
        "subgroups": target.subgroups,
        "unified_memory": hardware.unified,
        "host_import": hardware.import_alignment,
        "timestamps": hardware.timestamp_bits,
    }
    version = hardware.api_version
    return DeviceInfo(
        hardware.index,
        hardware.name,
        hardware.kind,
        hardware.driver.strip() or f"version {hardware.driver_version:#x}",
        f"{version >> 22 & 127}.{version >> 12 & 1023}.{version & 4095}",
        limits,
        frozenset(name for name, has in features.items() if has).union(target.features or ()),
    )


def devices() -> list[DeviceInfo]:
    """List the Vulkan devices of this machine.

    Raises
    ------
    NoDeviceError
        If there is no Vulkan loader or driver. The message says what to install.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.devices()[0].index
    0
    """
    return [_info(hardware, target_of(hardware)) for hardware in all_hardware()]


def select(selector: object, usage: str = "device must be a Device,") -> Hardware:
    """Find the best device that matches. None means VKNORM_DEVICE, or else any device."""
    source = ""
    if selector is None and os.environ.get("VKNORM_DEVICE"):
        selector = os.environ["VKNORM_DEVICE"]
        source = "VKNORM_DEVICE="
    if isinstance(selector, bool) or not isinstance(selector, str | numbers.Integral | None):
        raise ValueError(f"{usage} an index, a kind or part of a name; got {selector!r}")
    found = sorted(all_hardware(), key=lambda hardware: _BEST_FIRST.index(hardware.kind))
    text = str(selector).strip().lower()
    if selector is None:
        _warn_if_software(found[0])
    elif not isinstance(selector, str) or text.isdecimal():
        found = [hardware for hardware in found if hardware.index == int(text)]
    elif text in (*KINDS, "gpu"):
        found = [h for h in found if h.kind == text or (text == "gpu" and h.kind != "cpu")]
    else:
        found = [hardware for hardware in found if text and text in hardware.name.lower()]
    if not found:
        listed = "; ".join(f"{h.index}: {h.name} ({h.kind})" for h in all_hardware())
        raise NoDeviceError(f"no device matches {source}{selector!r}. The devices are {listed}")
    return found[0]


_warned = False


def _warn_if_software(hardware: Hardware) -> None:
    global _warned
    if hardware.kind == "cpu" and not _warned:
        _warned = True
        message = (
            f"vknorm found no GPU, and runs on the software driver {hardware.name}; "
            "set VKNORM_DEVICE=cpu to choose it without this warning"
        )
        level, frame = 1, sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "vknorm":
            level, frame = level + 1, frame.f_back
        warnings.warn(message, RuntimeWarning, stacklevel=level)


class Device:
    """An open device, with its own queue, memory and caches. Threads may share it.

    Parameters
    ----------
    selector : int or str, optional
        An index into `devices()`, a kind or "gpu", or part of a name. By default the device that
        VKNORM_DEVICE selects, else the best GPU, else a software driver.
    profile : str, optional
        "minimum" holds the device to what Vulkan guarantees; "raspberry-pi-5", "mali", "mali-g57",
        "adreno", "adreno-740", "powervr", "intel" and "apple" to the limits of such a GPU. By
        default VKNORM_PROFILE.

    Examples
    --------
    >>> import vknorm
    >>> with vknorm.Device(profile="minimum") as device:
    ...     vknorm.normalize([[3, 4]], device=device).round(3)
    array([[0.6, 0.8]], dtype=float32)
    """

    def __init__(self, selector: int | str | None = None, *, profile: str | None = None) -> None:
        limits = None
        if profile is not None:
            limits = find_profile(profile)
        elif profile := os.environ.get("VKNORM_PROFILE"):
            limits = find_profile(profile, "VKNORM_PROFILE")
        hardware = select(selector, "selector must be")
        target = target_of(hardware).capped(limits) if limits else target_of(hardware)
        target = replace(target, winners=winners_for(hardware, target))
        self._engine = Engine(self, hardware, target, target_of(hardware), False, vet)

    @property
    def info(self) -> DeviceInfo:
        """Its name, kind, limits and features, as its profile leaves them."""
        return _info(self._engine.hardware, self._engine.target)

    def synchronize(self) -> None:
        """Wait until all queued work is done."""
        engine_of(self).synchronize()

    def memory_stats(self) -> dict[str, int]:
        """Count what the device holds.

        Returns
        -------
        dict
            `used_bytes` in arrays, `cached_bytes` kept for reuse, `host_bytes` for staging and
            NumPy results, and the numbers of `allocations`, `pipelines` and `plans`.
        """
        return engine_of(self).memory_stats()

    def counters(self) -> dict[str, int]:
        """Count the work that was queued since the device was opened.

        Returns
        -------
        dict
            The numbers of `dispatches`, `barriers` and `submissions`, and of the arrays that went
            to the device and came from it: `uploads` and `downloads`.
        """
        return engine_of(self).counters()

    def close(self) -> None:
        """Free the device and its arrays. NumPy results stay valid. Closing again does nothing."""
        session = self._engine.session
        with session.lock:
            session.close()
            session.lost = False  # so that nothing opens it afresh
        if self._engine.session is not session:  # another thread just did
            self.close()

    def __copy__(self) -> Device:
        return self

    def __enter__(self) -> Device:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<vknorm.Device {self._engine.hardware.index}: {self._engine.hardware.name}>"


DeviceLike: TypeAlias = Device | int | str | None


def open_device(hardware: Hardware, target: Target, staged: bool = False) -> Device:
    """Open with any limits and plan; with `staged`, move data as a discrete GPU must."""
    device = Device.__new__(Device)
    device._engine = Engine(device, hardware, target, target_of(hardware), staged, vet)
    return device


def engine_of(device: Device) -> Engine:
    """The engine for new arrays: a fresh one if the device was lost."""
    old = device._engine
    if old.session.lost:
        with old.session.lock:
            if device._engine is old and old.session.lost:
                device._engine = Engine(
                    device, old.hardware, old.first_target, old.unprofiled_target, old.staged, vet
                )
    return device._engine


def picks(device: object, own: Engine) -> bool:
    """Whether a `device=` argument means that engine's. A selector need only pick its hardware."""
    return device is own.owner() if isinstance(device, Device) else select(device) is own.hardware


def check_device(device: object, own: Engine) -> None:
    if not picks(device, own):
        raise ValueError(
            f"device={device!r} is another Device than the one that the arrays live on "
            f"({own.owner()!r}); leave device out, or move them with vknorm.asarray(a, device=...)"
        )


default: ContextVar[Device | None] = ContextVar("default", default=None)  # while a test runs
_shared: dict[tuple[int, str], Device] = {}  # by hardware and profile
_shared_lock = threading.Lock()
_resolved: dict[tuple[object, object, object], Device] = {}  # by selector and variables


def resolve(device: object) -> Device:
    """Turn a `device=` argument into a Device. Selectors of the same hardware share one."""
    if isinstance(device, Device):
        return device
    if device is None and (chosen := default.get()):
        return chosen
    if not (device is None or type(device) is str or type(device) is int):
        return _share(device)
    key = device, os.environ.get("VKNORM_DEVICE"), os.environ.get("VKNORM_PROFILE")
    found = _resolved.get(key)
    if found is None or found._engine.session.closed:
        found = _resolved[key] = _share(device)
    return found


def _share(selector: object) -> Device:
    loader.check_not_forked()
    key = select(selector).index, os.environ.get("VKNORM_PROFILE", "").lower()
    with _shared_lock:
        found = _shared.get(key)
        if found is None or (found._engine.session.closed and not found._engine.session.lost):
            found = _shared[key] = Device(key[0])
        return found


def default_device() -> Device:
    """Return the device that calls use when neither `device=` nor an Array chooses one.

    That is VKNORM_DEVICE if it is set, else the best GPU, else a software driver, with one warning.

    Examples
    --------
    >>> import vknorm
    >>> vknorm.asarray([1.0]).device is vknorm.default_device()
    True
    """
    return resolve(None)
