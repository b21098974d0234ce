"""Estimates what each op of a kernel brings into each cache.

A loop whose every iteration fits a cache fetches each of its lines once. Any other loop fetches
again in each iteration. Nothing is fetched that is still there from an earlier op or call.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from fusetune.compiler.ir.loops import Buffer
from fusetune.compiler.target import CACHE_LINE, Target
from fusetune.cost_models.features.accesses import Access
from fusetune.cost_models.features.footprints import PAGE, Footprint, footprint, total
from fusetune.cost_models.features.threads import Sharing
from fusetune.cost_models.features.tiles import TiledOp, TileLoop

_USABLE = 0.85  # the share of a cache at which half of the data is pushed out
_TLB_PAGES = 80, 2500
_NEAR = 4 * CACHE_LINE  # reads that lie closer together make one stream

Misses = tuple[float, ...]  # the chance of a miss in L1, L2, L3 and the two TLBs


class Stream:
    """The accesses of an op that go through one buffer side by side, as a stencil's do."""

    def __init__(self, op: TiledOp, accesses: Sequence[Access]) -> None:
        nest = op.nest
        first, extents = accesses[0], op.kinds[0].extents
        self.buffer, self.width = first.buffer, first.buffer.dtype.itemsize
        self.is_written = any(each.is_written for each in accesses)
        starts = sorted(each.start * self.width for each in accesses)
        self._spread = starts[-1] - starts[0]
        self.places = 1 + sum(b - a > _NEAR for a, b in pairwise(starts))
        self.strides = [abs(1 if s is None else s) * self.width for s in first.strides]
        self._tile = list(zip(self.strides, extents, strict=True))
        self._around = [
            (n * self.width, each.tiles)
            for n, each in zip(first.tile_strides, op.loops, strict=True)
        ]
        # What one register tile touches, and then each loop around it, from the inside.
        moves: list[tuple[int, float]] = [
            (s, min(nest.step(n), size)) for n, (s, size) in enumerate(self._tile)
        ]
        self.levels = [self._footprint(moves)]
        for number in _stepping(op):
            moves[number] = self._tile[number]
            self.levels.append(self._footprint(moves) if moves[number][0] else self.levels[-1])
        for move in reversed(self._around):
            moves.append(move)
            self.levels.append(self._footprint(moves) if move[0] else self.levels[-1])

    def inside(self, depth: int) -> Footprint:
        """What it touches in one iteration of the outermost `depth` tile loops."""
        return self.levels[-1 - depth]

    def of_one_thread(self, threads: float) -> Footprint:
        around = []
        for stride, count in self._around:
            around.append((stride, max(count / threads, 1)))
            threads = max(threads / count, 1)
        return self._footprint([*self._tile, *around])

    def _footprint(self, moves: Sequence[tuple[int, float]]) -> Footprint:
        one = footprint(self.width, moves)
        if not self._spread:
            return one
        # The places are apart at first, and in the end they overlap but for their ends.
        return one.times(min(self.places, 1 + self._spread / one.size))


class Traffic:
    def __init__(
        self, ops: Sequence[TiledOp], accesses: Sequence[Sequence[Access]], target: Target
    ) -> None:
        self.ops, self.target = ops, target
        self.streams = [_streams(*pair) for pair in zip(ops, accesses, strict=True)]
        touched = defaultdict[TileLoop | None, dict[Buffer, Footprint]](dict)
        for op, streams in zip(ops, self.streams, strict=True):
            for depth, loop in enumerate((None, *op.loops)):
                for stream in streams:
                    own = stream.inside(depth)
                    touched[loop][stream.buffer] = max(own, touched[loop].get(stream.buffer, own))
        # In one iteration of each tile loop, and under None in the whole kernel.
        self.touched = {loop: total(each.values()) for loop, each in touched.items()}

    def features(self, sharings: Sequence[Sharing], in_play: float) -> list[dict[str, float]]:
        """For each op. `in_play` is the bytes that are touched from one call to the next."""
        last_used: dict[Buffer, TiledOp] = {}
        is_threaded = any(each.pool_starts for each in sharings)
        found: list[dict[str, float]] = []
        for op, streams, sharing in zip(self.ops, self.streams, sharings, strict=True):
            own = [total(each.levels[n] for each in streams) for n in range(len(_stepping(op)) + 1)]
            features = self._traits(op, streams, own)
            bodies = [*own[:-1], *(self.touched[each] for each in reversed(op.loops))]
            trips = [*_stepping(op).values(), *(each.tiles for each in reversed(op.loops))]
            loops = list(zip(trips, map(self._misses, bodies), strict=True))
            # An op may skip some tiles, or do more in them than in the one that was looked at.
            share = op.points / math.prod([*op.kinds[0].extents, *(n.tiles for n in op.loops)])
            for stream in streams:
                if earlier := last_used.get(stream.buffer):
                    common = [None, *(each for each in op.loops if each in earlier.loops)]
                    is_gone = self._misses(self.touched[common[-1]])
                else:
                    mine = in_play / sharing.threads
                    near = self._misses(Footprint(mine, 0, mine / PAGE, mine))
                    is_gone = (*near[:2], _miss(in_play, self.target.caches[2]), *near[3:])
                last_used[stream.buffer] = op
                _add_fetches(features, stream, loops, [share * each for each in is_gone])
                _add_handovers(features, stream, sharing, is_threaded, op, share)
            found.append(features)
        return found

    def _misses(self, between: Footprint) -> Misses:
        """For something that was last used before `between` was touched."""
        return _misses(between, self.target.caches)

    def _traits(
        self, op: TiledOp, streams: Sequence[Stream], own: Sequence[Footprint]
    ) -> defaultdict[str, float]:
        nest = op.nest
        l1, l2, _ = self.target.caches
        tile, inner = self.touched[(None, *op.loops)[-1]], next(iter(_stepping(op)), None)
        far = [each for each in streams if each.buffer.kind != "private"]

        def shortest_run(is_written: bool) -> float:
            tiles = (s.inside(len(op.loops)) for s in far if s.is_written == is_written)
            runs = (t.size / t.bursts / CACHE_LINE for t in tiles if t.size > own[-1].size / 16)
            return min(runs, default=0)

        steps = (
            [] if inner is None else [each.strides[inner] * nest.step(inner) for each in streams]
        )
        return defaultdict(
            float,
            streams=sum(max(each.levels[0].bursts, each.places) for each in far),
            inner_stride_lines=max(steps, default=0) / CACHE_LINE,
            sweep_over_l1=own[:2][-1].room / l1,
            crowding=own[-1].room / own[-1].size,
            tile_over_l1=tile.size / l1,
            tile_over_l2=tile.size / l2,
            read_run_lines=shortest_run(False),
            written_run_lines=shortest_run(True),
        )


def _stepping(op: TiledOp) -> dict[int, float]:
    """The op's loops that take several steps, from the inside, and how many."""
    nest = op.nest
    trips = {n: op.kinds[0].extents[n] / nest.step(n) for n in reversed(nest.order)}
    return {number: count for number, count in trips.items() if count > 1}


def _streams(op: TiledOp, accesses: Sequence[Access]) -> list[Stream]:
    alike = defaultdict[object, list[Access]](list)
    for each in accesses:
        alike[each.buffer, each.strides].append(each)
    return [Stream(op, each) for each in alike.values()]


def _miss(used: float, capacity: float) -> float:
    return float(1 - 1 / (1 + (used / (_USABLE * capacity)) ** 4))


@lru_cache(256)
def _misses(between: Footprint, caches: tuple[int, int, int]) -> Misses:
    return (
        *(_miss(between.room, n) for n in caches),
        *(_miss(between.pages, n) for n in _TLB_PAGES),
    )


def _add_fetches(
    features: defaultdict[str, float],
    stream: Stream,
    loops: Sequence[tuple[float, Misses]],
    is_gone: Sequence[float],
) -> None:
    def fetched(cache: int, measure: int) -> float:
        amount = stream.levels[0][measure]
        for (trips, misses), once in zip(loops, stream.levels[1:], strict=True):
            # A stretch that goes on in the next step is not found anew, whatever the cache holds.
            amount = once[measure] + misses[cache] * max(trips * amount - once[measure], 0)
        return amount * is_gone[cache]

    for level in (1, 2, 3):
        size = fetched(level - 1, 0)
        features[f"l{level}_bytes"] += size
        features[f"l{level}_written_bytes"] += size * stream.is_written
        features[f"l{level}_bursts"] += fetched(level - 1, 1)
    for level in (1, 2):
        features[f"tlb{level}_misses"] += fetched(2 + level, 2)


def _add_handovers(
    features: defaultdict[str, float],
    stream: Stream,
    sharing: Sharing,
    is_threaded: bool,
    op: TiledOp,
    share: float,
) -> None:
    if stream.buffer.kind == "private":
        return
    size = stream.inside(0).size * share
    features["written_bytes"] += size * stream.is_written
    features["shared_bytes"] += size * (is_threaded and stream.buffer.kind == "shared")
    if stream.is_written and sharing.threads > 1:
        depth = op.loops.index(sharing.loops[-1]) + 1
        features["task_edges"] += stream.inside(depth).bursts * sharing.tasks * share
        features["thread_edges"] += stream.of_one_thread(sharing.threads).bursts * share
