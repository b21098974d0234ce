"""Finds where a mask holds, as a vector whose length is a symbol of the running program.

Vectors pack the mask into words of 64 bits, and a loop takes each word's bits one after another.
So a sparse mask costs little, and a dense one no jump that is hard to predict.
"""

from typing import NamedTuple

from fusetune.compiler.frontends.numpy.recording import builder, refuse
from fusetune.compiler.frontends.numpy.rules.limits import has_fallback
from fusetune.compiler.frontends.numpy.rules.updates import filled
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow_builder import define, repeat, write
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, apply, select
from fusetune.compiler.ir.structured import Operand, identity_map, loop, loop_name

_BITS = 64
_MISCOUNTED = "a mask holds in more places than were counted"


class Mask(NamedTuple):
    value: Value
    rarity: int = 1  # it is known to hold for one element in so many at most

    @property
    def rank(self) -> int:
        return len(self.value.shape)

    @property
    def key(self) -> tuple[Operand, Shape]:
        """The same for masks that are computed alike from the same values."""
        shape = tuple(map(builder().resolve, self.value.shape))
        return builder().through_view(Operand(self.value, identity_map(self.rank))), shape

    @property
    def is_given(self) -> bool:
        """Whether NumPy has it without computing it."""
        return builder().producer(self.key[0].value) is None

    def total(self) -> Value:
        axes = range(self.rank)
        return builder().reduce("add", self.value, axes, term=lambda _, e: e.cast(DType.I64))

    def positions(self) -> list[Value]:
        """As `np.nonzero` gives them."""
        if has_fallback() and not builder().is_in_scope:
            refuse("this use of a selection, whose length depends on values", "")
        flat = builder().once((Mask, self.key, self.rarity), self._flat_positions)
        shape = self.value.shape

        def along(axis: int) -> Value:
            def build(body: BodyBuilder, position: Scalar) -> Scalar:
                if axis < self.rank - 1:
                    position = apply("quotient", position, body.index(row_major(shape)[axis]))
                size = body.index(shape[axis])
                return position - apply("quotient", position, size) * size if axis else position

            return builder().elementwise(flat.shape, [flat], build)

        return list(map(along, range(self.rank))) if self.rank > 1 else [flat]

    def picked(self, whole: Value) -> Value:
        """`whole[mask]`. A view is read where it lies."""
        positions, rank = self.positions(), self.rank
        table, window = builder().through_view(Operand(whole, identity_map(len(whole.shape))))
        shape = (*positions[0].shape, *whole.shape[rank:])
        moved = {
            loop_name(a): 0 if a < rank else loop(a - rank + 1) for a in range(len(whole.shape))
        }

        def build(body: BodyBuilder, *places: Scalar) -> Scalar:
            def at(index: Index) -> Scalar:
                start = ix.substitute(index, moved)
                terms = [] if start == 0 and index != 0 else [body.index(start)]
                for axis, place in enumerate(places):
                    if (slope := ix.coefficient(index, loop_name(axis))) != 0:
                        assert slope is not None, "the map of a view is linear"
                        terms.append(place if slope == 1 else place * body.index(slope))
                return sum(terms[1:], terms[0])

            return body.emit("gather", whole.dtype, *map(at, window or ()), attribute=rank)

        inputs = [*(Operand(each, (loop(0),)) for each in positions), Operand(table, None)]
        return builder().generic(shape, inputs, [(identity_map(len(shape)), None)], build)[0]

    def _flat_positions(self) -> Value:
        program, words = builder(), self._words()
        count = define(program, self.total(), self.value.size // self.rarity, _MISCOUNTED)

        def word_step(number: Index, found: Value, done: Value) -> list[Value]:
            word = program.copy(program.view(words, (), (number,)))
            ones = define(program, program.elementwise((), [word], _ones), _BITS, _MISCOUNTED)
            first = define(program, done, count - ones, _MISCOUNTED)

            def lowest(body: BodyBuilder, bits: Scalar) -> Scalar:
                return _ones(body, ~bits & (bits - 1)) + body.index(number * _BITS)

            def bit_step(turn: Index, found: Value, bits: Value) -> list[Value]:
                place = program.elementwise((), [bits], lowest)
                others = program.elementwise((), [bits], lambda _, bits: bits & (bits - 1))
                return [write(program, found, place, (first + turn,)), others]

            after = program.elementwise((), [], lambda body: body.index(first + ones))
            return [repeat(program, ones, [found, word], bit_step)[0], after]

        initial = [filled(shape, 0, DType.I64) for shape in ((count,), ())]
        return repeat(program, words.shape[0], initial, word_step)[0]

    def _words(self) -> Value:
        size = builder().resolve(self.value.size)
        flat, full = builder().reshape(self.value, (size,)), size // _BITS

        def bit(body: BodyBuilder, holds: Scalar) -> Scalar:
            one = body.constant(1, DType.U64)
            return select(holds, one << body.index(loop(1)).cast(DType.U64), 0)

        def packed(first: Index, count: Index, width: Index) -> Value:
            inputs = [Operand(flat, ((first + loop(0)) * _BITS + loop(1),))]
            outputs = [((loop(0),), "bitwise_or")]
            return builder().generic((count, width), inputs, outputs, bit, [1])[0]

        parts = [packed(0, full, _BITS), packed(full, 1, size % _BITS)]
        return pieces.concatenate(builder(), parts, 0)


def _ones(_: BodyBuilder, word: Scalar) -> Scalar:
    return apply("bitwise_count", word).cast(DType.I64)
