"""Estimates what a kernel's loops bring into each cache.

A loop whose every iteration fits a cache fetches each of its lines once. Any other loop fetches
again in each iteration.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusetune.compiler.ir.loops import Buffer
from fusetune.compiler.planning.nests import Strides
from fusetune.compiler.target import CACHE_LINE

USABLE = 0.8  # the share of a cache that data can fill before lines push each other out
_PAGE = 4096


class Footprint(NamedTuple):
    """The memory that something touches."""

    size: float  # bytes, in whole lines
    bursts: float  # separate stretches, each of which the prefetcher has to find anew
    room: float  # bytes of cache that it blocks, which is more if its rows share a few sets

    def times(self, count: float) -> "Footprint":
        return Footprint(self.size * count, self.bursts * count, self.room * count)


@dataclass(frozen=True)
class Traffic:
    touched: dict[Buffer, Footprint]
    fetched: tuple[Footprint, ...]  # for each cache

    @property
    def total(self) -> Footprint:
        return _sum(list(self.touched.values()))

    def repeated(
        self, count: float, touched: dict[Buffer, Footprint], capacities: Sequence[float]
    ) -> "Traffic":
        """A loop around this, which touches `touched` in all."""
        once, room = _sum(list(touched.values())), self.total.room
        pairs = zip(self.fetched, capacities, strict=True)
        return Traffic(
            touched, tuple(once if room <= fits else old.times(count) for old, fits in pairs)
        )

    @staticmethod
    def in_turn(parts: Sequence["Traffic"], capacities: Sequence[float]) -> "Traffic":
        touched = largest([item for part in parts for item in part.touched.items()])
        levels = range(len(capacities))
        apart = Traffic(touched, tuple(_sum([part.fetched[n] for part in parts]) for n in levels))
        return apart.repeated(1, touched, capacities)


def nest_traffic(
    accesses: Sequence[tuple[Buffer, Strides]],
    extents: Sequence[int],
    loops: Sequence[tuple[int, int]],
    capacities: Sequence[float],
) -> Traffic:
    """`loops` holds each loop's number and step, outermost first."""
    box = [min(step, extents[number]) for number, step in sorted(loops)]

    def touched() -> dict[Buffer, Footprint]:
        return largest([(each, footprint(each, strides, box)) for each, strides in accesses])

    innermost = touched()
    traffic = Traffic(innermost, (_sum(list(innermost.values())),) * len(capacities))
    for number, step in reversed(loops):
        if extents[number] > step:
            box[number] = extents[number]
            traffic = traffic.repeated(extents[number] / step, touched(), capacities)
    return traffic


def largest(footprints: Sequence[tuple[Buffer, Footprint]]) -> dict[Buffer, Footprint]:
    """Reads of one buffer mostly overlap, so the largest stands for all."""
    return dict(sorted(footprints, key=lambda pair: pair[1].size))


def footprint(buffer: Buffer, strides: Strides, box: Sequence[int]) -> Footprint:
    width = buffer.dtype.itemsize
    moves = ((abs(1 if s is None else s) * width, n) for s, n in zip(strides, box, strict=True))
    length, rows, spacing = width, 1, 0
    for stride, count in sorted(move for move in moves if move[0] and move[1] > 1):
        if rows == 1 and stride <= length + CACHE_LINE:
            length += stride * (count - 1)
        else:
            rows, spacing = rows * count, spacing or math.gcd(stride, _PAGE)
    length = max(length, CACHE_LINE) + CACHE_LINE // 2 * (spacing % CACHE_LINE != 0)
    return Footprint(rows * length, rows, rows * max(length, USABLE * spacing))


def _sum(footprints: Sequence[Footprint]) -> Footprint:
    return Footprint(*map(sum, zip((0, 0, 0), *footprints, strict=True)))
