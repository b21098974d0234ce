"""Integer expressions: dimensions, indexing maps, loop bounds and addresses are all made of them.

An expression is a polynomial in one canonical form, so equal values mostly compare equal, and one
that comes out constant is a plain `int`. Its atoms are variables and calls of //, %, min and max.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any, TypeAlias

Monomial: TypeAlias = tuple[str, ...]


class Call(str):
    """An atom that is no variable. Being its own text, it sorts and hashes like one."""

    function: str
    left: Index
    right: Index

    def __new__(cls, function: str, left: Index, right: Index) -> Call:
        if function in ("min", "max"):
            text = f"{function}({left}, {right})"
        else:
            text = f"({_grouped(left)} {function} {_grouped(right)})"
        atom = super().__new__(cls, text)
        atom.function, atom.left, atom.right = function, left, right
        return atom

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.function, self.left, self.right)


class Expr:
    __slots__ = ("_hash", "terms", "variables")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)
        self.variables: frozenset[str] = frozenset(
            name for monomial, _ in terms for atom in monomial for name in atom_variables(atom)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __add__(self, other: Index) -> Index:
        return _add(self, other)

    def __mul__(self, other: Index) -> Index:
        return _multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Index) -> Index:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return floor_divide(other, self)

    def __mod__(self, other: Index) -> Index:
        return modulo(self, other)

    def __rmod__(self, other: Index) -> Index:
        return modulo(other, self)

    def __repr__(self) -> str:
        text = ""
        for monomial, factor in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            shown = () if abs(factor) == 1 and monomial else (str(abs(factor)),)
            text += f" {'-' if factor < 0 else '+'} {'*'.join(shown + monomial)}"
        return text[3:] if text[1] == "+" else "-" + text[3:]


Index: TypeAlias = int | Expr


# A search plans one program hundreds of times, mostly with the same few expressions.
_REMEMBERED = 4096
_shared = lru_cache(_REMEMBERED)(Expr)


def variable(name: str) -> Expr:
    return from_atom(name)


def terms(index: Index) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(index, Expr):
        return index.terms
    return (((), index),) if index else ()


def from_terms(addends: Iterable[tuple[Monomial, int]]) -> Index:
    sums: dict[Monomial, int] = {}
    for monomial, factor in addends:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = sorted(term for term in sums.items() if term[1])
    if kept and kept[-1][0]:
        return _shared(tuple(kept))
    return kept[0][1] if kept else 0


def from_atom(atom: str) -> Expr:
    return _shared((((atom,), 1),))


def as_atom(index: Index) -> str | None:
    """The variable or call that `index` consists of, if it is nothing more."""
    match terms(index):
        case (((atom,), 1),):
            return atom
    return None


def variables(index: Index) -> frozenset[str]:
    return index.variables if isinstance(index, Expr) else frozenset()


def atom_variables(atom: str) -> Iterable[str]:
    return variables(atom.left) | variables(atom.right) if isinstance(atom, Call) else (atom,)


def calls(index: Index) -> list[Call]:
    """The outermost calls in `index`."""
    return [atom for monomial, _ in terms(index) for atom in monomial if isinstance(atom, Call)]


@lru_cache(_REMEMBERED)
def all_calls(index: Index) -> tuple[Call, ...]:
    """Each call in `index`, at any depth and as often as it stands there."""
    return tuple(n for c in calls(index) for n in (c, *all_calls(c.left), *all_calls(c.right)))


def length(index: Index) -> int:
    """How many terms it has, with those inside its calls."""
    sides = (side for call in all_calls(index) for side in (call.left, call.right))
    return sum(len(terms(each)) or 1 for each in (index, *sides))


def call_depth(index: Index) -> int:
    """How deep calls stand inside one another."""
    return max((1 + max(map(call_depth, (c.left, c.right))) for c in calls(index)), default=0)


def constant_term(index: Index) -> int:
    return next((factor for monomial, factor in terms(index) if not monomial), 0)


def total(addends: Iterable[Index]) -> Index:
    return from_terms(term for addend in addends for term in terms(addend))


def product(factors: Iterable[Index]) -> Index:
    result: Index = 1
    for factor in factors:
        result = result * factor
    return result


def floor_divide(left: Index, right: Index) -> Index:
    """`left // right`, for a divisor that is positive wherever the result matters."""
    quotient, rest = _divide(left, right)
    if isinstance(rest, int) and (isinstance(right, int) or rest == 0):
        return quotient
    inner = as_atom(rest)
    if isinstance(inner, Call) and inner.function == "//":
        return quotient + floor_divide(inner.left, inner.right * right)
    return quotient + from_atom(Call("//", rest, right))


def modulo(left: Index, right: Index) -> Index:
    _, rest = _divide(left, right)
    if isinstance(rest, int) and (isinstance(right, int) or rest == 0):
        return rest
    return from_atom(Call("%", rest, right))


def ceil_divide(left: Index, right: Index) -> Index:
    return floor_divide(left + right - 1, right)


def minimum(left: Index, right: Index) -> Index:
    gap = left - right
    if isinstance(gap, int):
        return left if gap <= 0 else right
    return from_atom(Call("min", *sorted((left, right), key=str, reverse=True)))


def maximum(left: Index, right: Index) -> Index:
    gap = left - right
    if isinstance(gap, int):
        return left if gap >= 0 else right
    return from_atom(Call("max", *sorted((left, right), key=str, reverse=True)))


FUNCTIONS: dict[str, Callable[[Index, Index], Index]] = {
    "//": floor_divide,
    "%": modulo,
    "min": minimum,
    "max": maximum,
}


def map_atoms(index: Index, change: Callable[[str], Index]) -> Index:
    return total(product(map(change, monomial)) * factor for monomial, factor in terms(index))


def substitute(index: Index, values: Mapping[str, Index]) -> Index:
    """Replace variables, all at once. With a number for each, this evaluates `index`."""
    if isinstance(index, int):
        return index
    known = tuple([(name, values[name]) for name in index.variables if name in values])
    return _substitute(index, known) if known else index


@lru_cache(_REMEMBERED)
def _substitute(index: Expr, known: tuple[tuple[str, Index], ...]) -> Index:
    values = dict(known)

    def replace(atom: str) -> Index:
        if isinstance(atom, Call):
            sides = substitute(atom.left, values), substitute(atom.right, values)
            return FUNCTIONS[atom.function](*sides)
        return values.get(atom, variable(atom))

    atom = as_atom(index)
    return replace(atom) if atom else map_atoms(index, replace)


def evaluate(index: Index, values: Mapping[str, int]) -> int:
    result = substitute(index, values)
    if not isinstance(result, int):
        raise KeyError(f"{result} has no value")
    return result


@lru_cache(_REMEMBERED)
def coefficient(index: Index, name: str) -> Index | None:
    """How far `index` moves when the variable grows by one, or None if that varies."""
    slope = []
    for monomial, factor in terms(index):
        users = [atom for atom in monomial if name in atom_variables(atom)]
        if users == [name]:
            slope.append((tuple(atom for atom in monomial if atom != name), factor))
        elif users:
            return None
    return from_terms(slope)


def recombined(index: Index) -> Index:
    """The same value, without the parts `c * (x // c) + x % c` that only make up x again."""
    for call in dict.fromkeys(calls(index)):
        if call.function == "%":
            rest = call.left - call.right * (call.left // call.right)
            other = map_atoms(index, lambda atom: rest if atom == call else from_atom(atom))  # noqa: B023
            if len(calls(other)) < len(calls(index)):
                return recombined(other)
    return index


def parse(text: str) -> Index:
    """The inverse of `str`. Raises SyntaxError for anything else."""
    operators: dict[type, Callable[[Index, Index], Index]] = {
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.FloorDiv: floor_divide,
        ast.Mod: modulo,
    }

    def read(node: ast.expr) -> Index:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return variable(name)
            case ast.UnaryOp(ast.USub(), operand):
                return -read(operand)
            case ast.BinOp(left, symbol, right) if type(symbol) in operators:
                return operators[type(symbol)](read(left), read(right))
            case ast.Call(ast.Name("min" | "max" as function), [_, _] as sides):
                return reduce(FUNCTIONS[function], map(read, sides))
        raise SyntaxError(f"not an index expression: {text}")

    return read(ast.parse(text, mode="eval").body)


@lru_cache(_REMEMBERED)
def _add(left: Expr, right: Index) -> Index:
    return from_terms(left.terms + terms(right))


@lru_cache(_REMEMBERED)
def _multiply(left: Expr, right: Index) -> Index:
    return from_terms((tuple(sorted(a + b)), c * d) for a, c in left.terms for b, d in terms(right))


def _divide(left: Index, right: Index) -> tuple[Index, Index]:
    """Take the plain multiples of `right` out of `left`: their quotient, and the rest."""
    if right == 0:  # only in a loop that never runs
        return 0, 0
    if left == right:
        return 1, 0
    if len(terms(right)) != 1:
        return 0, left
    ((divisor, scale),) = terms(right)
    quotient = []
    for monomial, factor in terms(left):
        if all(monomial.count(atom) >= divisor.count(atom) for atom in divisor):
            others = list(monomial)
            for atom in divisor:
                others.remove(atom)
            if factor % scale == 0 or not monomial:
                quotient.append((tuple(others), factor // scale))
    whole = from_terms(quotient)
    return whole, left - whole * right


def _grouped(index: Index) -> str:
    return str(index) if isinstance(index, int) or as_atom(index) else f"({index})"
