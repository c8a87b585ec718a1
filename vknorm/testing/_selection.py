"""Choosing among the cases."""

import functools
from collections.abc import Sequence
from fnmatch import fnmatchcase

from vknorm._host import numpy_dtype
from vknorm._planning.target import Target
from vknorm.testing._case import Case
from vknorm.testing._table import all_cases


def cases(*filters: str, quick: bool = False) -> list[Case]:
    """List the cases of ``vknorm check``, to parametrize a test with. This opens no device.

    Those that need bfloat16 are left out unless ml_dtypes is installed.

    Parameters
    ----------
    *filters : str
        Keep the cases that any filter matches: a whole name, or else part of one, in which ``*``
        stands for anything.
    quick : bool
        Keep only a small subset, which still reaches every shader variant.

    Raises
    ------
    ValueError
        If a filter matches no case.

    Examples
    --------
    >>> import vknorm.testing
    >>> {case.operation for case in vknorm.testing.cases("layer_norm*float16")}
    {'layer_norm'}
    """
    return select(filters, quick)[0]


def select(
    filters: Sequence[str], quick: bool = False, target: Target | None = None
) -> tuple[list[Case], list[Case]]:
    """Return the chosen cases that can run, and those that need ml_dtypes.

    With a `target`, a filter also matches the names of the shaders that a case runs there.
    """
    chosen = [case for case in all_cases() if case._quick or not quick]
    shaders = functools.cache(lambda case: shaders_of(case, target) if target else ())
    kept: set[Case] = set()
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
        left_out = [case for case in chosen if case._needs("bfloat16")]
        return [case for case in chosen if case not in left_out], left_out
    return chosen, []


def shaders_of(case: Case, target: Target) -> set[str]:
    """Name the variants that `case` runs on a device with that target."""
    return {dispatch.shader for dispatch in case._prepare(target).plan.dispatches}
