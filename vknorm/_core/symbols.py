"""Sizes that are known only at run time, as the planner sees them.

A `Size` stands in for an int. It has a value, so ordinary code runs on it, and a formula. Whatever
that code decides by it is noted as a condition, so its result holds wherever those conditions do.
"""

import contextlib
import dataclasses
import numbers
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

# A formula is a sum of terms: (the numbers of the atoms that it multiplies, a factor).
Formula = frozenset[tuple[tuple[int, ...], int]]
# What is no sum or product: ("symbol", name, None), or an operator and its operands.
Atom = tuple[str, Any, Any]
_Thing = TypeVar("_Thing")
_noting = ContextVar("noting", default=True)

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "<": operator.lt,
    "==": operator.eq,
    "<<": operator.lshift,
    "bits": lambda a, _: a.bit_length(),
}


def formula_of(value: Any) -> Formula:
    return value.formula if type(value) is Size else _summed([((), operator.index(value))])


def _summed(terms: Iterable[tuple[tuple[int, ...], int]]) -> Formula:
    sums: Counter[tuple[int, ...]] = Counter()
    for atoms, factor in terms:
        sums[atoms] += factor
    return frozenset(term for term in sums.items() if term[1])


class Tracer:
    """The atoms of some formulas, and the conditions of the present run: none of those may be 0."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.conditions: dict[Formula, None] = {}
        self._numbers: dict[Atom, int] = {}

    def symbol(self, name: str, value: int) -> Any:
        return self.atom(("symbol", name, None), value)

    def atom(self, atom: Atom, value: int) -> Any:
        if atom not in self._numbers:
            self._numbers[atom] = len(self.atoms)
            self.atoms.append(atom)
        return Size(self, frozenset([((self._numbers[atom],), 1)]), value)

    def size(self, terms: Iterable[tuple[tuple[int, ...], int]], value: int) -> Any:
        """A plain int if the symbols cancel."""
        formula = _summed(terms)
        return Size(self, formula, value) if any(atoms for atoms, _ in formula) else value

    def applied(self, name: str, a: Any, b: Any) -> Any:
        value = OPERATORS[name](concrete(a), concrete(b))
        if Size not in (type(a), type(b)):
            return value
        return self.atom((name, formula_of(a), formula_of(b)), int(value))

    def divided(self, a: Any, b: Any) -> tuple[Any, Any]:
        """Terms that are plainly multiples of `b` leave the division."""
        (quotient, remainder), rest = divmod(concrete(a), concrete(b)), set(formula_of(a))
        if formula_of(a) == formula_of(b):
            return 1, 0
        whole = []
        for divisors, divisor in formula_of(b) if len(formula_of(b)) == 1 else ():
            for atoms, factor in formula_of(a):
                if factor % divisor == 0 and Counter(divisors) <= Counter(atoms):
                    left = tuple((Counter(atoms) - Counter(divisors)).elements())
                    whole.append((left, factor // divisor))
                    rest.remove((atoms, factor))
        if not rest:
            return self.size(whole, quotient), 0
        if type(b) is not Size and [atoms for atoms, _ in rest] == [()]:
            return self.size([*whole, ((), rest.pop()[1] // b)], quotient), remainder
        operands = frozenset(rest), formula_of(b)
        whole += self.atom(("/", *operands), 0).formula
        return self.size(whole, quotient), self.atom(("%", *operands), remainder)


@numbers.Integral.register
class Size:
    __slots__ = ("formula", "tracer", "value")

    def __init__(self, tracer: Tracer, formula: Formula, value: int) -> None:
        self.tracer, self.formula, self.value = tracer, formula, value

    def __add__(self, other: Any) -> Any:
        return self.tracer.size([*self.formula, *formula_of(other)], self.value + concrete(other))

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int | Size):
            return NotImplemented
        pairs = ((a, b) for a in self.formula for b in formula_of(other))
        terms = ((tuple(sorted(a[0] + b[0])), a[1] * b[1]) for a, b in pairs)
        return self.tracer.size(terms, self.value * concrete(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __divmod__(self, other: Any) -> Any:
        return self.tracer.divided(self, other)

    def __floordiv__(self, other: Any) -> Any:
        return self.tracer.divided(self, other)[0]

    def __rfloordiv__(self, other: Any) -> Any:
        return self.tracer.divided(other, self)[0]

    def __mod__(self, other: Any) -> Any:
        return self.tracer.divided(self, other)[1]

    def __rmod__(self, other: Any) -> Any:
        return self.tracer.divided(other, self)[1]

    def __rdivmod__(self, other: Any) -> Any:
        return self.tracer.divided(other, self)

    def __lshift__(self, other: Any) -> Any:
        return self.tracer.applied("<<", self, other)

    def __rlshift__(self, other: Any) -> Any:
        return self.tracer.applied("<<", other, self)

    def bit_length(self) -> Any:
        return self.tracer.applied("bits", self, 0)

    def __lt__(self, other: Any) -> Any:
        return self.tracer.applied("<", 0, other - self)

    def __le__(self, other: Any) -> Any:
        return self < other + 1

    def __gt__(self, other: Any) -> Any:
        return self.tracer.applied("<", 0, self - other)

    def __ge__(self, other: Any) -> Any:
        return self > other - 1

    def __eq__(self, other: Any) -> Any:
        return isinstance(other, int | Size) and self.tracer.applied("==", self - other, 0)

    def __ne__(self, other: Any) -> Any:
        return not isinstance(other, int | Size) or 1 - (self == other)

    def __bool__(self) -> bool:
        if _noting.get():
            self.tracer.conditions[self.formula if self.value else (self == 0).formula] = None
        return self.value != 0

    def __index__(self) -> int:
        """For code that needs the number itself. Its result holds for that number alone."""
        bool(self == self.value)
        return self.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


@contextlib.contextmanager
def unnoted() -> Iterator[None]:
    """For a search whose answer is checked afterwards."""
    token = _noting.set(False)
    try:
        yield
    finally:
        _noting.reset(token)


def require(condition: object) -> None:
    """Note a condition that holds for the present values. An `assert` could be switched off."""
    if not condition:
        raise AssertionError("the planner chose a schedule that is not legal")


def is_symbolic(*numbers: object) -> bool:
    return Size in map(type, numbers)


def concrete(thing: _Thing) -> _Thing:
    """Put its value in place of each Size, with no condition: for choices that are all legal."""
    made: Any = thing
    if type(thing) is Size:
        made = made.value
    elif isinstance(thing, tuple):
        made = tuple.__new__(type(thing), map(concrete, thing))
    elif isinstance(thing, dict):
        made = {key: concrete(value) for key, value in thing.items()}
    elif type(thing) is not int and dataclasses.is_dataclass(thing):
        made = dataclasses.replace(made, **concrete(vars(thing)))
    return made  # type: ignore[no-any-return]
