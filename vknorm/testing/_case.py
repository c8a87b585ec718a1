"""The cases of `vknorm check`, as other test suites see them."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vknorm._api.internal import DeviceLike, resolve
from vknorm.testing._members import MEMBERS
from vknorm.testing._runner import run_trial
from vknorm.testing._selection import select
from vknorm.testing._trial import Trial


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """A call with seeded inputs, and the plan to run it by. `cases` and `cases_for` list them.

    Attributes
    ----------
    name : str
        Unique, and a filter for ``vknorm check``.
    operation : str
        The name of the vknorm function.

    Examples
    --------
    >>> import vknorm.testing
    >>> case = vknorm.testing.cases("rms_norm")[0]
    >>> case.check()
    >>> result = getattr(vknorm, case.operation)(**case.arguments())
    >>> vknorm.testing.assert_accurate(result, case.operation, **case.arguments())
    """

    name: str
    operation: str
    _recipe: Mapping[str, Any] = field(default_factory=dict)
    _setup: str = "default"
    _quick: bool = False

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of the call, with fresh NumPy arrays of the same values.

        Some cases work in place: their ``out`` or ``sum_out`` is one of the inputs.
        """
        return self._trial.arguments()

    def check(self, device: DeviceLike = None) -> None:
        """Run the case as ``vknorm check`` does: by its plan, poisoned and between guards.

        One from `cases_for` calls its implementation instead.

        Parameters
        ----------
        device : Device, int or str, optional
            By default `vknorm.default_device()`. Its profile stays in force.

        Raises
        ------
        AssertionError
            With the shaders, their constants, the worst element and a command that repeats it.
        """
        __tracebackhide__ = True
        outcome = run_trial(resolve(device), self._trial)
        if outcome.problem:
            raise AssertionError(outcome.explanation)

    def __repr__(self) -> str:
        return self.name

    @property
    def _trial(self) -> Trial:
        return Trial(self.name, self.operation, self._recipe, self._setup)


def cases(*filters: str, quick: bool = False) -> list[Case]:
    """List the cases of ``vknorm check``, to parametrize a test with. This opens no device.

    Those of an Array's own members are left out, since they call no function. So are those that
    need bfloat16, unless ml_dtypes is installed.

    Parameters
    ----------
    *filters : str
        Keep the cases that any filter matches: a whole name, or else part of one, in which ``*``
        stands for anything.
    quick : bool
        Keep only a small subset, which still reaches every operation's shader variants.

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
    return [_case_of(t) for t in select(filters, quick)[0] if t.operation not in MEMBERS]


@functools.cache
def _case_of(trial: Trial) -> Case:
    return Case(trial.name, trial.operation, trial.recipe, trial.setup, trial.quick)
