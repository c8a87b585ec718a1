"""Choosing among the cases."""

import functools
from collections.abc import Sequence
from fnmatch import fnmatchcase

from vknorm._api.internal import Target
from vknorm._core.host import numpy_dtype
from vknorm.testing._table import all_cases
from vknorm.testing._trial import Trial


def select(
    filters: Sequence[str], quick: bool = False, target: Target | None = None
) -> tuple[list[Trial], list[Trial]]:
    """Return the chosen cases that can run, and those that need ml_dtypes.

    With a `target`, a filter also matches the names of the shaders that a case runs there.
    """
    chosen = [case for case in all_cases() if case.quick or not quick]
    shaders = functools.cache(lambda case: shaders_of(case, target) if target else ())
    kept: set[Trial] = set()
    for text in filters:
        if not isinstance(text, str):
            raise TypeError(f"a filter must be a string; got {text!r}")
        pattern = f"*{text.lower()}*"
        found = [case for case in chosen if case.name == text] or [
            case
            for case in chosen
            if fnmatchcase(case.name, pattern)
            or any(fnmatchcase(shader, pattern) for shader in shaders(case))
        ]
        if not found:
            among = "quick case" if quick else "case"
            raise ValueError(f"no {among} matches {text!r}; `vknorm check --list` names them all")
        kept.update(found)
    if filters:
        chosen = [case for case in chosen if case in kept]
    try:
        numpy_dtype("bfloat16")
    except TypeError:
        left_out = [case for case in chosen if case.needs("bfloat16")]
        return [case for case in chosen if case not in left_out], left_out
    return chosen, []


def shaders_of(case: Trial, target: Target) -> set[str]:
    """Name the variants that `case` runs on a device with that target."""
    return {dispatch.shader.name for dispatch in case.prepare(target).plan.dispatches}
