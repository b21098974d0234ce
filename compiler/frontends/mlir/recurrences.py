"""Builds a `linalg.generic` whose points read what earlier points wrote through another operand.

If the writes are a few steps back, a scan carries them, and the other loops stay parallel.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from fusetune.compiler.frontends.mlir.memory import Memref
from fusetune.compiler.frontends.mlir.overlap import MemrefAccess, Overlap, WritingPoint
from fusetune.compiler.frontends.mlir.scope import Recall, Scope
from fusetune.compiler.frontends.mlir.values import Values, Yield
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import lower_bound, upper_bound
from fusetune.compiler.ir.scalar import Scalar, select
from fusetune.compiler.ir.structured import IN_ORDER, flat_index, identity_map, loop

LONGEST_LAG = 64


class Recurrence(NamedTuple):
    """`writes` are the earlier writes of what a point reads. Its methods run between the ops."""

    values: Values
    overlap: Overlap
    writes: Sequence[WritingPoint]

    @property
    def loops(self) -> list[int]:
        """Those along which one point needs another. The rest stay parallel."""
        numbers = range(len(self.overlap.bounds))
        return [n for n in numbers if any(write.point[n] != loop(n) for write in self.writes)]

    @property
    def is_short(self) -> bool:
        return all(self._lags(write)[1] <= LONGEST_LAG for write in self.writes)

    def scan(self, body: Callable[[Recall], Sequence[Scalar]]) -> None:
        """Each output keeps what every point yields, and carries what the last few did."""
        values, bounds, loops = self.values, self.overlap.bounds, self.loops
        outputs, longest = self.overlap.outputs, int(max(self._lags(w)[1] for w in self.writes))

        def carried(output: int, lag: int, dtype: DType) -> Scalar:
            return values.body.emit("carried", dtype, attribute=(lag - 1) * len(outputs) + output)

        def recall(memory: Memref, indices: Shape, value: Scalar) -> Scalar:
            nearest = values.body.index(longest)
            for write in self.overlap.earlier_writes(MemrefAccess(memory, indices)):
                least, most = map(int, self._lags(write))
                lag = values.computed(self.overlap.lag(write.point, loops))
                written = carried(write.output, least, value.dtype)
                for n in range(least + 1, most + 1):
                    written = select(lag.equals(n), carried(write.output, n, value.dtype), written)
                is_latest = self._holds(write.margins) & (lag <= nearest)
                value, nearest = select(is_latest, written, value), select(is_latest, lag, nearest)
            return value

        with values.within(Scope(bounds)) as scope:
            yields = [scope.checked(each) for each in body(recall)]
        everywhere = identity_map(len(bounds))
        parallel = tuple(index for n, index in enumerate(everywhere) if n not in loops)
        made = [Yield(each, everywhere, IN_ORDER) for each in yields] + [
            Yield(carried(output, lag, each.dtype), parallel, IN_ORDER)
            for lag in range(1, longest)
            for output, each in enumerate(yields)
        ]
        histories = values.generic(bounds, made, loops)
        values.asserting += histories[: bool(scope.assertions)]
        for memory, _ in outputs.values():
            memory.write(self._final(memory, histories))

    def _final(self, memory: Memref, histories: Sequence[Value]) -> Value:
        """What the last point to write each element yielded, through whichever output."""
        values, bounds, old = self.values, self.overlap.bounds, memory.read()

        def element(at: Shape) -> Scalar:
            value, latest = values.element(old, at), values.body.index(0)
            for output, point, margins in self.overlap.last_writes(MemrefAccess(memory, at)):
                time = values.computed(flat_index(point, row_major(bounds)))
                is_written = self._holds((*margins, *point))
                written = values.extract_where(is_written, histories[output], point)
                wins = is_written & (time >= latest)
                value, latest = select(wins, written, value), select(wins, time, latest)
            return value

        return values.generate(old.shape, element)

    def _lags(self, write: WritingPoint) -> tuple[float, float]:
        """The least and the most steps by which it is back, wherever it happens."""
        lag, ranges = self.overlap.lag(write.point, self.loops), self.overlap.ranges
        steps = ix.product(self.overlap.bounds[number] for number in self.loops)
        most = min(upper_bound(lag, ranges), upper_bound(steps - 1, {}))
        least = max(lower_bound(lag, ranges), 1)
        return least, max(least, most)

    def _holds(self, margins: Iterable[Index]) -> Scalar:
        values = self.values
        open_ones = (each for each in dict.fromkeys(margins) if not values.proves(each))
        truths = (values.computed(each) >= 0 for each in open_ones)
        return reduce(operator.and_, truths, values.body.constant(1, DType.BOOL))
