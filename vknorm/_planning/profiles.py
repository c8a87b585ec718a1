"""Named sets of limits that a device can be held to.

Each has the limits that a modest member of its family reports. Only the minimum also limits the
optional features, apart from subgroups.
"""

from dataclasses import replace
from typing import Any

from vknorm._planning.target import LIMITS, Target

_KIB, _MIB = 1 << 10, 1 << 20
_WHOLE_RANGE = (1 << 32) - 1


def _limits(*limits: int, subgroups: bool) -> Target:
    """Invocations, workgroups, shared bytes, bindings, bytes in one, and push bytes."""
    named: dict[str, Any] = dict(zip(LIMITS, limits, strict=True))
    named |= {"vulkan": (1, 3), "features": None, "other_limits": {}}
    return Target(**named, subgroups=subgroups, truncates_halves=False)


PROFILES = {
    "minimum": Target(),
    # Mesa's V3DV
    "raspberry-pi-5": _limits(256, 65535, 16 * _KIB, 8, 1024 * _MIB, 128, subgroups=True),
    # Mali-G71 under Vulkan 1.0, with the guaranteed grid and bindings
    "mali": replace(
        _limits(384, 65535, 32 * _KIB, 4, 256 * _MIB - 1, 256, subgroups=False), vulkan=(1, 0)
    ),
    # Adreno 610's shared memory, and the binding range that even an Adreno 730 has
    "adreno": _limits(1024, 65535, 16 * _KIB, 16, 128 * _MIB, 128, subgroups=False),
    # HD Graphics 520 and 630: the lower of what Windows and Mesa report
    "intel": _limits(1024, 65535, 32 * _KIB, 64, 1024 * _MIB, 128, subgroups=True),
    # M1 under MoltenVK
    "apple": _limits(1024, 1 << 30, 32 * _KIB, 31, _WHOLE_RANGE, 4096, subgroups=True),
    # The commonest of each family among the reports at vulkan.gpuinfo.org, up to May 2025
    "adreno-740": _limits(1024, 65535, 32 * _KIB, 1 << 24, 128 * _MIB, 256, subgroups=True),
    "mali-g57": _limits(512, _WHOLE_RANGE, 32 * _KIB, 500_000, 256 * _MIB, 256, subgroups=True),
    "powervr": _limits(512, 65536, 16 * _KIB, 64, 128 * _MIB, 128, subgroups=False),
}


def find_profile(name: object, source: str = "profile") -> Target:
    if isinstance(name, str) and name.lower() in PROFILES:
        return PROFILES[name.lower()]
    raise ValueError(f"{source} must be one of {', '.join(map(repr, PROFILES))}; got {name!r}")
