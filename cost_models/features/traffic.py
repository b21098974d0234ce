"""Estimates what each op of a kernel brings into each cache.

A loop whose every iteration fits a cache fetches each of its lines once. Any other loop fetches
again in each iteration. Nothing is fetched that is still there from an earlier op or call.
A streamed store fetches no line and leaves none in a cache.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import filterfalse

from fusetune.compiler.ir.loops import Buffer
from fusetune.compiler.target import CACHE_LINE, Target
from fusetune.cost_models.features.accesses import Access
from fusetune.cost_models.features.footprints import PAGE, Footprint, total
from fusetune.cost_models.features.streams import Stream, streams_of
from fusetune.cost_models.features.threads import Sharing
from fusetune.cost_models.features.tiles import TiledOp, TileLoop

_USABLE = 0.85  # the share of a cache at which half of the data is pushed out
_TLB_PAGES = 80, 2500
_SIZE, _BURSTS, _PAGES = range(3)  # of a footprint

Misses = tuple[float, ...]  # the chance of a miss in L1, L2, L3 and the two TLBs


class Traffic:
    def __init__(
        self,
        ops: Sequence[TiledOp],
        accesses: Sequence[Sequence[Access]],
        sharings: Sequence[Sharing],
        target: Target,
        interface_bytes: int,
        streamed: Collection[Buffer] = (),
    ) -> None:
        self._caches, self._streamed = target.caches, streamed
        self._ops = list(zip(ops, map(streams_of, ops, accesses), sharings, strict=True))
        passing = dict[Buffer, float]()
        self._is_threaded = any(each.pool_starts for each in sharings)
        touched = defaultdict[TileLoop | None, dict[Buffer, Footprint]](dict, {None: {}})
        for op, streams, _ in self._ops:
            passing |= {s.buffer: s.inside(0).size for s in streams if self._passes(s)}
            for depth, loop in enumerate((None, *op.loops)):
                for stream in filterfalse(self._passes, streams):
                    own = stream.inside(depth)
                    touched[loop][stream.buffer] = max(own, touched[loop].get(stream.buffer, own))
        # In one iteration of each tile loop, and under None in the whole kernel.
        self._touched: dict[TileLoop | None, Footprint]
        self._touched = {n: total(touched[n].values()) for op in ops for n in op.loops}
        self._touched[None] = total(touched[None].values())
        self.size = self._touched[None].size
        results = sum(size for buffer, size in passing.items() if buffer.kind != "shared")
        self.in_play = max(self.size, interface_bytes - results)  # from one call to the next

    def features(self) -> Iterator[dict[str, float]]:
        """For each op. With streamed buffers, just the counts."""
        last_used: dict[Buffer, TiledOp] = {}
        for op, streams, sharing in self._ops:
            cached = list(filterfalse(self._passes, streams))
            own = [total(each.levels[n] for each in cached) for n in range(len(op.stepping) + 1)]
            bodies = [*own[:-1], *(self._touched[each] for each in reversed(op.loops))]
            trips = [*op.stepping.values(), *(each.tiles for each in reversed(op.loops))]
            loops = list(zip(trips, map(self._misses, bodies), strict=True))
            counts = defaultdict[str, float](float)
            for stream in streams:
                is_gone = self._is_gone(op, last_used.get(stream.buffer), sharing)
                last_used[stream.buffer] = op
                moved = _fetches(stream, loops, is_gone)
                moved = self._passed(op, stream) if self._passes(stream) else moved
                for name, count in (*moved, *self._handovers(op, stream, sharing)):
                    counts[name] += count * op.coverage
            yield counts if self._streamed else counts | self._traits(op, streams, own)

    def _passes(self, stream: Stream) -> bool:
        return stream.is_written and stream.buffer in self._streamed

    def _passed(self, op: TiledOp, stream: Stream) -> Iterator[tuple[str, float]]:
        size, tile = stream.inside(0).size, stream.inside(len(op.loops))
        yield "streamed_bytes", size
        yield "streamed_bursts", tile.bursts * size / tile.size
        if stream.buffer.kind == "shared":
            yield "evicted_bytes", size * (1 - _miss(self.size + size, self._caches[2]))

    def _misses(self, between: Footprint) -> Misses:
        """For something that was last used before `between` was touched."""
        caches = (_miss(between.room, size) for size in self._caches)
        return *caches, *(_miss(between.pages, size) for size in _TLB_PAGES)

    def _is_gone(self, op: TiledOp, earlier: TiledOp | None, sharing: Sharing) -> Misses:
        """For a buffer that an earlier op has used, or else the last call."""
        if earlier:
            common = [None, *(each for each in op.loops if each in earlier.loops)]
            return self._misses(self._touched[common[-1]])
        mine = self.in_play / sharing.threads  # each thread has its own of all but L3
        near = self._misses(Footprint(mine, 0, mine / PAGE, mine))
        return *near[:2], _miss(self.in_play, self._caches[2]), *near[3:]

    def _handovers(
        self, op: TiledOp, stream: Stream, sharing: Sharing
    ) -> Iterator[tuple[str, float]]:
        if stream.buffer.kind == "shared" and self._is_threaded:
            yield "shared_bytes", stream.inside(0).size
        if stream.buffer.kind != "private" and stream.is_written:
            yield "written_bytes", stream.inside(0).size
            if sharing.threads > 1:
                outer = op.loops[: op.loops.index(sharing.loops[-1]) + 1]
                tasks = math.prod(each.tiles for each in outer)
                yield "task_edges", stream.stretches(tasks) * sharing.tasks
                yield "thread_edges", stream.stretches(sharing.threads)

    def _traits(
        self, op: TiledOp, streams: Sequence[Stream], own: Sequence[Footprint]
    ) -> dict[str, float]:
        far = [each for each in streams if each.buffer.kind != "private"]

        def shortest_run(is_written: bool) -> float:
            tiles = (each.inside(len(op.loops)) for each in far if each.is_written == is_written)
            large = (each for each in tiles if each.size > own[-1].size / 16)
            return min((each.size / each.bursts / CACHE_LINE for each in large), default=0)

        tile = self._touched[(None, *op.loops)[-1]]
        steps = (s.strides[n] * op.nest.step(n) for n in [*op.stepping][:1] for s in streams)
        return {
            "streams": sum(max(each.levels[0].bursts, each.places) for each in far),
            "inner_stride_lines": max(steps, default=0) / CACHE_LINE,
            "sweep_over_l1": own[:2][-1].room / self._caches[0],
            "crowding": own[-1].room / own[-1].size,
            "tile_over_l1": tile.size / self._caches[0],
            "tile_over_l2": tile.size / self._caches[1],
            "read_run_lines": shortest_run(False),
            "written_run_lines": shortest_run(True),
        }


def _miss(used: float, capacity: float) -> float:
    return 1 - 1 / (1 + (used / (_USABLE * capacity)) ** 4)


def _fetches(
    stream: Stream, loops: Sequence[tuple[float, Misses]], is_gone: Misses
) -> Iterator[tuple[str, float]]:
    """`loops` has the trips of each loop from the inside, and the misses after one of them."""

    def fetched(cache: int, measure: int) -> float:
        amount = stream.levels[0][measure]
        for (trips, misses), once in zip(loops, stream.levels[1:], strict=True):
            amount = once[measure] + misses[cache] * max(trips * amount - once[measure], 0)
        return amount * is_gone[cache]

    for cache, name in enumerate(("l1", "l2", "l3")):
        yield f"{name}_bytes", (size := fetched(cache, _SIZE))
        yield f"{name}_written_bytes", size * stream.is_written
        yield f"{name}_bursts", fetched(cache, _BURSTS)
    for cache, name in enumerate(("tlb1", "tlb2"), 3):
        yield f"{name}_misses", fetched(cache, _PAGES)
