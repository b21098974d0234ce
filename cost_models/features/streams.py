"""What an op touches of each buffer, inside each of the loops around its register tile."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from fusetune.compiler.ir import index as ix
from fusetune.compiler.target import CACHE_LINE
from fusetune.cost_models.features.accesses import Access
from fusetune.cost_models.features.footprints import Footprint, Move, footprint
from fusetune.cost_models.features.tiles import TiledOp

_NEAR = 4 * CACHE_LINE  # the prefetcher follows reads that lie closer together as one


class Stream:
    """The accesses of an op that go through one buffer side by side, as a stencil's do."""

    def __init__(self, op: TiledOp, accesses: Sequence[Access]) -> None:
        first = accesses[0]
        self.buffer, width = first.buffer, first.buffer.dtype.itemsize
        self.is_written = any(each.is_written for each in accesses)
        starts = sorted(each.start * width for each in accesses)
        self.places = 1 + sum(after - before > _NEAR for before, after in pairwise(starts))
        self._spread = starts[-1] - starts[0]
        is_scratch = self.buffer.kind in ("private", "shared")
        size = ix.evaluate(self.buffer.size, op.kinds[0].values) if is_scratch else math.inf
        self._capacity = size * width + CACHE_LINE
        self.strides = [abs(1 if n is None else n) * width for n in first.strides]
        self._in_tile: list[Move] = list(zip(self.strides, op.kinds[0].extents, strict=True))
        around = zip(first.tile_strides, op.loops, strict=True)
        self._around = [(stride * width, loop.tiles) for stride, loop in around]

        # What one register tile touches, and then each loop around it, from the inside.
        moves = [(s, min(size, op.nest.step(n))) for n, (s, size) in enumerate(self._in_tile)]
        self.levels = [self._footprint(moves)]
        for number in op.stepping:
            moves[number] = self._in_tile[number]
            self.levels.append(self._footprint(moves) if moves[number][0] else self.levels[-1])
        for move in reversed(self._around):
            moves.append(move)
            self.levels.append(self._footprint(moves) if move[0] else self.levels[-1])

    def inside(self, depth: int) -> Footprint:
        """What it touches in one iteration of the outermost `depth` tile loops."""
        return self.levels[-1 - depth]

    def stretches(self, sharers: float) -> float:
        """Of one among so many that share the outer tile loops.

        Gaps within its own block do not count: another piece of a concatenation fills them.
        """
        moves, cuts = [*self._in_tile], []
        for stride, count in self._around:
            moves.append((stride, max(count / sharers, 1)))
            cuts += [stride] * (round(sharers, 3) > 1 and count > 1 and stride > 0)
            sharers = max(sharers / count, 1)
        block = min(cuts, default=self.buffer.dtype.itemsize)
        return footprint(block, (each for each in moves if each[0] >= block)).bursts

    def _footprint(self, moves: Sequence[Move]) -> Footprint:
        one = footprint(self.buffer.dtype.itemsize, moves)
        # The places are apart at first, and in the end they overlap but for their ends.
        one = one.times(min(self.places, 1 + self._spread / one.size)) if self._spread else one
        return one.times(self._capacity / one.size) if one.size > self._capacity else one


def streams_of(op: TiledOp, accesses: Sequence[Access]) -> list[Stream]:
    alike = defaultdict[object, list[Access]](list)
    for each in accesses:
        alike[each.buffer, each.strides].append(each)
    return [Stream(op, each) for each in alike.values()]
