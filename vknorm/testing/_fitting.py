"""Cases for someone else's implementation, fitted to the parameters that it names."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from vknorm._api.internal import (
    OPERATIONS,
    DeviceLike,
    Operation,
    default,
    resolve,
    simulator,
    watcher,
)
from vknorm._core.host import DTYPES, host_array, requested_dtype
from vknorm.testing._accuracy import operation_name
from vknorm.testing._case import Case
from vknorm.testing._context import repeat_command, setting
from vknorm.testing._guards import guarded
from vknorm.testing._runner import worst_of
from vknorm.testing._tensors import Tensor
from vknorm.testing._traps import traps

# It need not be named: an implementation without it normalizes the last axis.
_IMPLIED = "normalized_shape"


@dataclass(frozen=True, eq=False, repr=False)
class _Fitted(Case):
    _implementation: Callable[..., Any] = print
    _takes: frozenset[str] = frozenset()
    _trap: str = ""

    def arguments(self) -> dict[str, Any]:
        return {name: a for name, a in self._trial.arguments().items() if name in self._takes}

    def check(self, device: DeviceLike = None) -> None:
        __tracebackhide__ = True
        given = self.arguments()
        for name in given.keys() & OPERATIONS[self.operation].writes:
            given[name][...] = np.nan
        # The simulator needs no device, and there may be none.
        chosen = None if simulator.get() and device is None else resolve(device)
        given |= {"device": chosen} if "device" in self._takes else {}
        with contextlib.ExitStack() as stack, np.errstate(all="ignore"):
            if chosen:
                stack.enter_context(setting(default, chosen))
            # A `guarded` or `simulated` that is already on may allow more, and stays.
            if not (watcher.get() or simulator.get()):
                stack.enter_context(guarded())
            returned = self._implementation(**given)
        if problem := self._problem(given.get("out") if returned is None else returned, given):
            shown = (f"{n}={value!r}" for n, value in self._recipe.items() if n in self._takes)
            lines = [
                f"{self.name}: {problem}",
                f"  trap:   {self._trap}",
                f"  call:   {_name_of(self._implementation)}({', '.join(shown)})",
                f"  repeat: {repeat_command(chosen)}",
            ]
            raise AssertionError("\n".join(lines))

    def _problem(self, returned: Any, given: Mapping[str, Any]) -> str | None:
        operation, arguments = OPERATIONS[self.operation], self._trial.arguments()
        parts = (
            returned if operation.results[1:] and isinstance(returned, tuple | list) else [returned]
        )
        if len(parts) != len(operation.results) or any(part is None for part in parts):
            wanted = " and ".join(operation.results) if operation.results[1:] else "the result"
            return f"it must return {wanted}; got {type(returned).__name__}"
        outputs = {
            n: host_array("the result", a) for n, a in zip(operation.results, parts, strict=True)
        }
        dtype = arguments[operation.arrays[0]].dtype
        for array in outputs.values():
            # The bound follows the result's dtype, so a narrower one would loosen it.
            if array.dtype.name not in (dtype.name, "float32", "float64"):
                return f"the result must be {dtype} or wider; got {array.dtype}"
        outputs |= {name: given[name] for name in given.keys() & {"sum_out"}}
        try:
            worst = worst_of(self.operation, outputs, arguments)
        except AssertionError as wrong_shape:
            return str(wrong_shape).removeprefix(f"{self.operation}: ")
        return str(worst) if worst.ratio > 1 else None


def cases_for(
    operation: str | Callable[..., Any],
    implementation: Callable[..., Any],
    *,
    dtypes: Iterable[DTypeLike] = ("float32",),
    where: Callable[[dict[str, Any]], object] | None = None,
) -> list[Case]:
    """List an operation's hard cases for your own implementation of it. This opens no device.

    `case.check(device)` calls it with that device as the default and under `guarded`, and holds
    what it returns to the float64 formula and vknorm's bound. Under `simulated`, `case.check()`
    opens no device. The cases and their names may change between releases.

    Parameters
    ----------
    operation : str or callable
        A name, such as ``"group_norm"``, or the vknorm function.
    implementation : callable
        It gets dense NumPy arrays and numbers by keyword: exactly those of the operation's
        arguments that it names, with ones, zeros and defaults filled in. Cases that are about
        another argument are left out. Without `normalized_shape`, it takes the last axis. `x` has
        two axes, or four for an operation that has channels. It returns the result or the pair, in
        the dtype of `x` or a wider one, or else it fills `out`.
    dtypes : sequence of dtypes
    where : callable, optional
        Gets a dict of a case's arguments, with the operation's defaults, and says whether to
        keep it.

    Raises
    ------
    ValueError
        If no case is left.

    Examples
    --------
    >>> import numpy as np, vknorm.testing
    >>> def mine(x, eps):
    ...     x = x.astype(np.float64)
    ...     return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)
    >>> for case in vknorm.testing.cases_for("rms_norm", mine):
    ...     case.check()
    """
    declared = OPERATIONS[operation_name(operation)]
    named, takes_all = _parameters(declared, implementation)
    required = {n for n, p in declared.parameters.items() if p.default is p.empty} - {_IMPLIED}
    if not takes_all and (missing := sorted(required - named)):
        raise ValueError(
            f"no case of {declared.name} is left for {_name_of(implementation)}, since each needs "
            f"{' and '.join(missing)} among its parameters"
        )
    found: list[Case] = []
    for dtype in _dtypes(dtypes):
        for trap in traps(declared.name, dtype):
            known = {*declared.parameters} if takes_all else named
            if known.issuperset(trap.needs) and (
                "gate" in named or "gate_activation" not in trap.needs
            ):
                recipe = {n: v for n, v in trap.recipe.items() if n in known or n == _IMPLIED}
                recipe |= _neutral(declared, named - recipe.keys(), trap.recipe)
                shape = "x".join(map(str, recipe[declared.arrays[0]].shape))
                case = Case(f"{declared.name}-{dtype}-{shape}-{trap.label}", declared.name, recipe)
                takes = frozenset(named | recipe.keys() if takes_all else named)
                found.append(
                    _Fitted(
                        **vars(case),
                        _implementation=implementation,
                        _takes=takes,
                        _trap=trap.question,
                    )
                )
    kept = [case for case in found if where is None or where(_all_arguments(declared, case))]
    if not kept:
        raise ValueError(f"no case of {declared.name} is left: where refused all {len(found)}")
    return kept


def _name_of(implementation: object) -> str:
    return getattr(implementation, "__name__", type(implementation).__name__)


def _parameters(operation: Operation, implementation: Callable[..., Any]) -> tuple[set[str], bool]:
    """Return the operation's arguments that it names, and whether it has ``**kwargs``."""
    if not callable(implementation):
        raise TypeError(f"implementation must be callable; got {type(implementation).__name__}")
    named, takes_all = set(), False
    for name, p in inspect.signature(implementation).parameters.items():
        if p.kind == p.VAR_KEYWORD:
            takes_all = True
        elif name in operation.parameters and p.kind != p.POSITIONAL_ONLY:
            named.add(name)
        elif p.default is p.empty and (p.kind != p.VAR_POSITIONAL or name == "arrays"):
            raise TypeError(
                f"implementation must be a function that takes {operation.name}'s arguments by "
                f"keyword, among {', '.join(operation.parameters)}; "
                f"{_name_of(implementation)} needs {name!r}"
            )
    return named, takes_all


def _dtypes(dtypes: Any) -> list[str]:
    listed = [dtypes] if isinstance(dtypes, str | type | np.dtype) else list(dtypes)
    names = list(dict.fromkeys(map(requested_dtype, listed)))
    if not names or not set(names) <= set(DTYPES):
        raise ValueError(f"dtypes must be some of {', '.join(DTYPES)}; got {names}")
    return names


def _neutral(
    operation: Operation, names: set[str], recipe: Mapping[str, Any]
) -> Iterator[tuple[str, Any]]:
    """Values for arguments that a case is not about. A gate has no neutral one."""
    x = recipe[operation.arrays[0]]
    for name in (name for name in operation.parameters if name in names - {"device"}):
        if name == "pre_bias":
            yield name, Tensor((x.shape[recipe.get("channel_axis", 1)],), x.dtype, "zeros")
        elif name in operation.arrays:
            yield name, replace(x, values="normal" if name == "gate" else "zeros")
        elif name == "eps" and operation.name == "rms_norm":
            yield name, float(np.finfo(np.float32).eps)
        else:
            yield name, operation.parameters[name].default


def _all_arguments(operation: Operation, case: Case) -> dict[str, Any]:
    """With the defaults of those that the implementation does not name, for `where` to look at."""
    defaults = {n: p.default for n, p in operation.parameters.items() if p.default is not p.empty}
    return defaults | Case.arguments(case)
