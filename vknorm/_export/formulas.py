"""Working formulas out: for many sizes at once, as bounds, and as an engine's steps."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vknorm._core.symbols import OPERATORS, Formula, Tracer, formula_of


def evaluator(
    tracer: Tracer, symbols: Mapping[str, Any], apply: Callable[[str, Any, Any], Any]
) -> Callable[[Formula], Any]:
    """`apply(operator, a, b)` takes ints, and whatever the symbols stand for."""

    @functools.cache
    def product(atoms: tuple[int, ...]) -> Any:
        if len(atoms) > 1:
            return apply("*", product(atoms[:-1]), product(atoms[-1:]))
        name, a, b = tracer.atoms[atoms[0]]
        return symbols[a] if name == "symbol" else apply(name, value(a), value(b))

    @functools.cache
    def value(formula: Formula) -> Any:
        terms = [
            factor
            if not atoms
            else product(atoms)
            if factor == 1
            else apply("*", product(atoms), factor)
            for atoms, factor in sorted(formula, reverse=True)
        ]
        return functools.reduce(functools.partial(apply, "+"), terms) if terms else 0

    return value


def on_arrays(name: str, a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):  # dividing by 0 gives 0, as it must in an engine
        return np.asarray(np.frexp(a)[1] if name == "bits" else OPERATORS[name](a, b), np.int64)


def on_bounds(name: str, a: Any, b: Any) -> tuple[float, float]:
    """Each is an int, or its least and its greatest value."""
    a, b = ((n, n) if isinstance(n, int) else n for n in (a, b))
    if name == "==":
        return a[0] == a[1] == b[0] == b[1], a[0] <= b[1] and b[0] <= a[1]
    if name == "%" and b[0] > 0:
        within = b[0] == b[1] and a[0] // b[0] == a[1] // b[0]
        return (a[0] % b[0], a[1] % b[0]) if within else (0, b[1] - 1)
    monotone = {"/": b[0] > 0, "%": False, "<<": 0 <= b[0] <= b[1] < 64, "bits": a[0] >= 0}
    if not monotone.get(name, True) or (name != "<" and not all(map(math.isfinite, (*a, *b)))):
        return -math.inf, math.inf
    corners = [OPERATORS[name](*pair) for pair in itertools.product(a, b)]
    return min(corners), max(corners)


class Value(NamedTuple):
    """One of the symbols, or of the results that follow them."""

    number: int


class Program:
    """The operations that give an engine the numbers of a bundle, each from earlier ones."""

    def __init__(self, tracer: Tracer, symbols: Mapping[str, object]) -> None:
        self.operations: dict[tuple[str, int | Value, int | Value], Value] = {}
        self._first = len(symbols)
        names = {name: Value(number) for number, name in enumerate(symbols)}
        self._value = evaluator(tracer, names, self._apply)

    def _apply(self, *operation: Any) -> Value:
        return self.operations.setdefault(operation, Value(self._first + len(self.operations)))

    def __call__(self, number: Any) -> Any:
        """The `Value` of a Size or a formula. An int stays as it is."""
        if isinstance(number, int):
            return int(number)
        return self._value(number if isinstance(number, frozenset) else formula_of(number))
