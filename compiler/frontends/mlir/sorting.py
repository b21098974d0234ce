"""Sort and top-k. Both ways to sort are stable, and take any comparator."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from fusetune.compiler.frontends.mlir.carrying import repeated
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule, contents
from fusetune.compiler.frontends.mlir.generic import deliver
from fusetune.compiler.frontends.mlir.scope import Scope
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.frontends.mlir.values import Yield
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.pieces import replaced
from fusetune.compiler.ir.scalar import Scalar, apply, checked, select
from fusetune.compiler.ir.structured import IN_ORDER, identity_map, loop

# Whether one element of each operand goes before another. Equal ones may give either answer.
_Comparator: TypeAlias = Callable[[Sequence[Scalar], Sequence[Scalar]], Scalar]

_LONGEST_COUNTED = 128
_MOST_PASSES = 48


def _sorted(
    reader: Reader, operands: Sequence[Value], axis: int, length: Index, compare: _Comparator
) -> list[Value]:
    """The first `length` of each."""
    shape = operands[0].shape
    for each in operands[1:]:
        for sizes in zip(shape, each.shape, strict=True):
            reader.equate(*sizes)
    if reader.proves(_LONGEST_COUNTED - shape[axis]):
        return _counted(reader, operands, axis, length, compare)
    size = reader.builder.resolve(shape[axis])
    passes = (size - 1).bit_length() if isinstance(size, int) else _MOST_PASSES
    merge = partial(_merged, reader, axis, compare)
    first = replaced(shape, axis, length), identity_map(len(shape))
    return [reader.view(n, *first) for n in repeated(reader, passes, operands, merge, stops=True)]


def _merged(
    reader: Reader, axis: int, compare: _Comparator, number: Index, operands: list[Value]
) -> list[Item]:
    """Merges each two sorted runs of `2**number` elements, and says whether just one is left.

    It is a scan that carries the place of the left run's next element. The right one's follows.
    """
    shape, body = operands[0].shape, reader.body
    everywhere, size = identity_map(len(shape)), body.index(shape[axis])
    here, width = body.index(loop(axis)), body.index(1) << body.index(number)
    start = here & -2 * width
    middle, end = (apply("minimum", start + n * width, size) for n in (1, 2))
    left = select(here.equals(start), start, body.emit("carried", DType.I64, attribute=0))
    right = middle + here - left

    def elements(place: Scalar) -> list[Scalar]:
        positions = list(map(body.index, everywhere))
        positions[axis] = apply("minimum", place, size - 1)
        return [reader.extract(each, positions) for each in operands]

    with reader.within(Scope(shape)) as scope:
        ones, others = elements(left), elements(right)
        one, other = _with_nan_greatest(compare, ones, others)
        overtakes = compare(other, one) & ~compare(one, other)
        takes_right = scope.checked((right < end) & ((left >= middle) | overtakes))
    taken = map(partial(select, takes_right), others, ones)
    place = Yield(left + (~takes_right).cast(DType.I64), replaced(everywhere, axis), IN_ORDER)
    made = [place, *(Yield(each, everywhere, IN_ORDER) for each in taken)]
    return [*reader.generic(shape, made, [axis])[1:], 2 * width >= size]


def _counted(
    reader: Reader, operands: Sequence[Value], axis: int, length: Index, compare: _Comparator
) -> list[Value]:
    """An element's place is the number of those that go before it. That runs on vectors."""
    shape, body = operands[0].shape, reader.body
    here, other = identity_map(len(shape)), loop(len(shape))
    there, bounds = replaced(here, axis, other), (*shape, shape[axis])
    with reader.within(Scope(bounds)) as scope:
        own, others = ([reader.element(each, at) for each in operands] for at in (here, there))
        own, others = _with_nan_greatest(compare, own, others)
        wins, loses = compare(others, own), compare(own, others)
        goes_before = select(wins ^ loses, wins, body.index(other) < body.index(loop(axis)))
        term = scope.checked(goes_before).cast(DType.I64)
    (places,) = reader.generic(bounds, [Yield(term, here, "add")], [len(shape)])
    shape = replaced(shape, axis, length)
    is_here = reader.element(places, there).equals(body.index(loop(axis)))
    number = Yield(select(is_here, body.index(other), -1), here, "maximum")
    (sources,) = reader.generic((*shape, bounds[-1]), [number], [len(shape)])

    def moved(value: Value) -> Value:
        def element(at: Shape) -> Scalar:
            source, positions = reader.element(sources, at), list(map(body.index, at))
            positions[axis] = apply("maximum", source, 0)
            found = reader.extract(value, positions)
            return checked(source >= 0, found, "the comparator of a sort gives no order")

        return reader.generate(shape, element)

    return list(map(moved, operands))


def _with_nan_greatest(
    compare: _Comparator, one: Sequence[Scalar], other: Sequence[Scalar]
) -> tuple[list[Scalar], list[Scalar]]:
    """Where a comparator cannot tell NaN from a number, it gets 1 and 0 in their place."""
    left, right, zeros = list(one), list(other), [each.like(0) for each in one]
    for number, (a, b) in enumerate(zip(one, other, strict=True)):
        if a.dtype.is_float:
            probe = [*zeros[:number], a.like(math.nan), *zeros[number + 1 :]]
            is_blind = ~(compare(probe, zeros) ^ compare(zeros, probe))
            nans = apply("isnan", a), apply("isnan", b)
            stands_in = is_blind & (nans[0] | nans[1])
            left[number] = select(stands_in, nans[0].cast(a.dtype), a)
            right[number] = select(stands_in, nans[1].cast(a.dtype), b)
    return left, right


def _sort(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    """It sorts its inputs, or its outputs if it has none."""
    count, axis = len(op.regions[0][0].arguments) // 2, op.attributes["dimension"]

    def compare(one: Sequence[Scalar], other: Sequence[Scalar]) -> Scalar:
        pairs = zip(one, other, strict=True)
        answer: Scalar = reader.run(op, [each for pair in pairs for each in pair])[0]
        return answer

    values = list(map(contents, operands[:count]))
    return deliver(operands[-count:], _sorted(reader, values, axis, values[0].shape[axis], compare))


def _topk(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    """What the outputs hold takes part. Of equal values, the one with the lower index wins."""
    source, *given, best, places = map(contents, operands)
    axis = op.attributes["dimension"]
    indices = given or [
        reader.generate(source.shape, lambda at: reader.body.index(at[axis]).cast(places.dtype))
    ]
    for number, sizes in enumerate(zip(source.shape, best.shape, strict=True)):
        reader.equate(sizes[0], sizes[number != axis])

    def compare(one: Sequence[Scalar], other: Sequence[Scalar]) -> Scalar:
        wins, loses = (reader.run(op, [a[0], b[0]])[0] for a, b in ((one, other), (other, one)))
        return select(wins ^ loses, wins, one[1] < other[1])

    pairs = (best, source), (places, indices[0])
    joined = [pieces.concatenate(reader.builder, pair, axis) for pair in pairs]
    return deliver(operands[-2:], _sorted(reader, joined, axis, best.shape[axis], compare))


RULES: dict[str, Rule] = {
    f"{dialect}.{name}": rule
    for dialect in ("iree_linalg_ext", "tm_tensor")
    for name, rule in (("sort", _sort), ("topk", _topk))
}
