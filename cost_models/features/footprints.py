"""The memory that loops touch."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from fusetune.compiler.target import CACHE_LINE

PAGE = 4096

Move = tuple[int, float]  # a loop's stride in bytes, and its steps


class Footprint(NamedTuple):
    size: float  # bytes, in whole lines
    bursts: float  # separate stretches, each of which the prefetcher has to find anew
    pages: float
    room: float  # bytes of cache that it blocks, which is more if its rows share a few sets

    def times(self, count: float) -> "Footprint":
        size, bursts, pages, room = self
        return Footprint(size * count, bursts * count, pages * count, room * count)


def total(footprints: Iterable[Footprint]) -> Footprint:
    return Footprint(*map(sum, zip((0, 0, 0, 0), *footprints, strict=True)))


def footprint(width: int, moves: Iterable[Move]) -> Footprint:
    """Of an element of `width` bytes that loops move."""
    length: float = width
    rows, spacing, reach = 1.0, 0, 0.0  # between the nearest rows, and over the farthest
    pages, last = 0.0, 0
    for stride, count in sorted(move for move in moves if move[0] and move[1] > 1):
        if not spacing and stride <= length + CACHE_LINE:
            length += stride * (count - 1)
            continue
        # A step that is shorter than the rows so far, as from a tile to the next, shares some.
        grown = 1 + (count - 1) * (min(stride / last, 1) if last else 1)
        spacing, rows = spacing or stride, rows * grown
        pages = pages or 1 + (length - width) / PAGE
        reach = (reach or length) + stride * (count - 1)
        pages, last = min(pages * grown, 1 + reach / PAGE), round(reach)
    aligned = math.gcd(spacing, PAGE)
    lines = length + CACHE_LINE - min(aligned, CACHE_LINE) if spacing else length
    lines = min(max(lines, CACHE_LINE), spacing or math.inf)
    room = rows * max(lines, 0.8 * aligned * bool(spacing))
    return Footprint(rows * lines, rows, pages or 1 + (length - width) / PAGE, room)
