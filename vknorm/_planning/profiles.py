"""Named sets of limits that a device can be held to."""

from vknorm._planning.target import Target

PROFILES = {"minimum": Target()}


def find_profile(name: object) -> Target:
    if isinstance(name, str) and name.lower() in PROFILES:
        return PROFILES[name.lower()]
    raise ValueError(f"profile must be one of {', '.join(map(repr, PROFILES))}; got {name!r}")
