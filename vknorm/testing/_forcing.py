"""Forcing any plan, profile or limit onto a real device."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from vknorm._device import Device
from vknorm._planning.profiles import find_profile
from vknorm._planning.target import FORCED_PLANS, Target


def forced_target(
    target: Target, plan: str | None = None, profile: str | None = None, **limits: Any
) -> Target:
    """`plan` is a key of FORCED_PLANS, and `limits` are fields of Target."""
    if profile:
        target = target.capped(find_profile(profile))
    if plan:
        target = replace(target, tuning=FORCED_PLANS[plan])
    return replace(target, **limits)


@contextlib.contextmanager
def forcing(
    device: Device, plan: str | None = None, profile: str | None = None, **limits: Any
) -> Iterator[Device]:
    """Plan `device`'s calls for a forced target. Its compiled pipelines are kept."""
    engine = device._live_engine()
    before = engine.target
    engine.retarget(forced_target(before, plan, profile, **limits))
    try:
        yield device
    finally:
        engine.retarget(before)
