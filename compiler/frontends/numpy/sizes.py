"""Dimensions as the traced function sees them: ints, or Sizes where each call decides."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from fusetune.compiler.frontends.numpy.recording import builder, current, refuse, users_line
from fusetune.compiler.frontends.numpy.tracer import COMPARISONS, Traced, call
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.index import Call, Expr, Index
from fusetune.compiler.ir.ranges import is_nonnegative, simplify


def index_of(number: Any) -> Index:
    if type(number) is Size:
        return builder().resolve(number.index)
    return number if isinstance(number, Expr) else operator.index(number)


def shape_of(sizes: Any) -> Shape:
    """A shape as NumPy takes it: one size, or a sequence of them."""
    is_sequence = isinstance(sizes, tuple | list) or bool(getattr(sizes, "ndim", None))
    return tuple(map(index_of, sizes if is_sequence else [sizes]))


def public(index: Index) -> Any:
    return index if isinstance(index, int) else Size(index)


def static(index: Index) -> int:
    return operator.index(public(index))


def at_least_zero(index: Index) -> Index:
    """`max(index, 0)`, in one form for every way to slice the same number of elements off."""
    offset = ix.constant_term(index)
    inner = ix.as_atom(index - offset)
    if isinstance(inner, Call) and inner.function == "max" and inner.right == 0 and offset <= 0:
        index = inner.left + offset
    return clamped(ix.maximum, index, 0)


def clamped(function: Callable[[Index, Index], Index], index: Index, limit: Index) -> Index:
    """`ix.minimum` or `ix.maximum`. In a loop it is `index`, if calls can be held to that."""
    if not builder().is_in_scope:
        return simplify(function(index, limit), {})
    room = limit - index if function is ix.minimum else index - limit
    return index if builder().holds(room) else builder().simplified(function(index, limit))


def from_start(position: Index, size: Index) -> Index:
    """In a loop: a position whose sign may change, counted from the end while it is negative."""
    if builder().holds(position):
        return position
    if builder().holds(-position - 1):
        return position + size
    return position - size * ix.maximum(ix.minimum(position, 0), -1)


def equate(one: Index, other: Index, message: str, error: type[Exception] = ValueError) -> None:
    """Raise now if two sizes differ, or have each call check that they do not."""
    if one != other and not builder().equate(one, other, message):
        raise error(message)


def require(condition: Index, message: str, error: type[Exception] = ValueError) -> None:
    if not builder().require(condition, message):
        raise error(message)


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape:
    """A dynamic size must equal the one that it meets, unless that one is a static 1."""
    distinct = list(dict.fromkeys(shapes))
    if len(distinct) == 1:
        return distinct[0]
    result: list[Index] = [1] * max(map(len, distinct), default=0)
    for shape in distinct:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                listed = " ".join(map(str, distinct))
                equate(result[axis], size, f"shapes {listed} cannot be broadcast together")
    return tuple(map(builder().resolve, result))


def is_negative(index: Index) -> bool:
    """The sign of a position or an offset. One that may be either must not be negative."""
    if is_nonnegative(-index - 1, {}):
        return True
    if not is_nonnegative(index, {}):
        if is_nonnegative(-index, {}):
            require(-index - 1, f"{users_line()}{index} must be negative")
            return True
        require(index, f"{users_line()}{index} must not be negative")
    return False


def _arithmetic(name: str, reflected: bool = False) -> Callable[[Size, Any], Any]:
    """An operator that gives a Size where it can, and otherwise a traced Python number."""

    def method(self: Size, other: Any) -> Any:
        sides = (other, self) if reflected else (self, other)
        if type(other) in (int, bool, Size):
            left, right = map(index_of, sides)
            if name in ("floordiv", "mod"):
                require(right - 1, f"a size is divided by {right}, which must be positive")
            if name in ("add", "sub", "mul", "floordiv", "mod"):
                return public(getattr(operator, name)(left, right))
            if name == "pow" and isinstance(right, int) and right >= 0:
                return public(ix.product([left] * right))
        elif isinstance(other, tuple | list | str):
            return NotImplemented
        return call(getattr(operator, name), sides)

    return method


def _comparison(name: str) -> Callable[[Size, Any], Any]:
    compare = getattr(operator, name)

    def method(self: Size, other: Any) -> Any:
        if type(other) in (int, bool, Size):
            gap = index_of(self) - index_of(other)
            cases = ((-1, gap), (1, -gap))
            signs = [sign for sign, excluded in cases if not is_nonnegative(excluded, {})]
            if not (is_nonnegative(gap - 1, {}) or is_nonnegative(-gap - 1, {})):
                signs.append(0)
            if len(answers := {compare(sign, 0) for sign in signs}) == 1:
                return answers.pop()
        return call(compare, (self, other))

    return method


class Size(Traced):
    """A Python int that depends on dynamic dimensions."""

    __class__ = int  # type: ignore[assignment]

    def __init__(self, index: Expr) -> None:
        self.index = index

    def __index__(self) -> int:
        if builder().is_local(self.index):
            refuse("a number that changes from step to step, where a fixed one is needed", "")
        return current().plain_size(self.index)

    __int__ = __hash__ = __index__

    def __float__(self) -> float:
        return float(self.__index__())

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __repr__(self) -> str:
        return str(self.index)

    def __neg__(self) -> Any:
        return public(-self.index)


for _name in ("add", "sub", "mul", "floordiv", "mod", "pow"):
    setattr(Size, f"__{_name}__", _arithmetic(_name))
    setattr(Size, f"__r{_name}__", _arithmetic(_name, reflected=True))
for _name in COMPARISONS:
    setattr(Size, f"__{_name}__", _comparison(_name))
