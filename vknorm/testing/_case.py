"""One call of an operation, with the plan and the limits that it is run under."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import vknorm
from vknorm._describe import OPERATIONS
from vknorm._device import DeviceLike, resolve
from vknorm._planning.target import FORCED_PLANS, Target, Tuning
from vknorm._prepare import Call, prepare
from vknorm._view import View
from vknorm.testing._tensors import Same, Tensor

# "gpu" is what the planner chooses for a GPU, on any driver.
_PLANS = {**FORCED_PLANS, "gpu": Tuning(serial=False)}

# Caps on a device's own limits; they never raise one.
_CAPS: dict[str, dict[str, int]] = {
    "shared": {"subgroups": False},
    "narrow": {"int64": False},
    "lean": {"max_bindings": 4},
    "small": {"max_binding_bytes": 4096, "max_workgroups": 5},
}


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """A call with seeded inputs, and the plan to run it by. `cases` lists them.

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
    _setup: str = "default"  # a plan, then any caps: "split+lean"
    _quick: bool = False

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of the call, with fresh NumPy arrays of the same values.

        Some cases work in place: their ``out`` or ``sum_out`` is one of the inputs.
        """
        made = dict(self._recipe)
        for name, value in self._recipe.items():
            if isinstance(value, Tensor):
                made[name] = value.make(zlib.crc32(name.encode()))
        return made | {name: made[v.name] for name, v in made.items() if isinstance(v, Same)}

    def check(self, device: DeviceLike = None) -> None:
        """Run the case as ``vknorm check`` does: by its plan, poisoned and between guards.

        Parameters
        ----------
        device : Device, int or str, optional
            By default `vknorm.default_device()`. Its profile stays in force.

        Raises
        ------
        AssertionError
            With the shaders, their constants, the worst element and a command that repeats it.
        """
        from vknorm.testing._runner import run_case  # which imports this module

        __tracebackhide__ = True
        outcome = run_case(resolve(device), self)
        if outcome.problem:
            raise AssertionError(outcome.explanation)

    def __repr__(self) -> str:
        return self.name

    def _call_text(self) -> str:
        return f"{self.operation}({', '.join(f'{k}={v!r}' for k, v in self._recipe.items())})"

    def _needs(self, dtype: str) -> bool:
        return any(isinstance(v, Tensor) and v.dtype == dtype for v in self._recipe.values())

    def _target(self, own: Target) -> Target:
        """Apply the case's plan and caps to a device's target."""
        plan, *caps = self._setup.split("+")
        target = own if plan == "default" else replace(own, tuning=_PLANS[plan])
        for cap in caps:
            if cap == "minimum":
                target = target.capped(Target())
            elif cap == "discrete":
                target = replace(target, kind="discrete")
            else:
                lower: dict[str, Any] = {
                    name: min(most, getattr(target, name)) for name, most in _CAPS[cap].items()
                }
                target = replace(target, **lower)
        return target

    def _prepare(self, own: Target) -> Call:
        """Plan the call with every array on the device. This needs no Vulkan."""
        operation = OPERATIONS[self.operation]
        bound = inspect.signature(getattr(vknorm, self.operation)).bind(**self._recipe)
        bound.apply_defaults()

        def signature(value: Tensor | Same | None) -> View | None:
            if isinstance(value, Same):
                view: View = self._recipe[value.name].view()
                return view._replace(slot=operation.arrays.index(value.name))
            return value.view() if value else None

        signatures = [signature(bound.arguments[name]) for name in operation.arrays]
        options = [bound.arguments[name] for name in operation.options]
        return prepare(operation, signatures, options, self._target(own), own.submission_bytes)
