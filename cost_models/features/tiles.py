"""Finds the tiles that each op of a kernel runs on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Block, Compute, Loop, Nest, When, map_computes
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import Ranges, Span
from fusetune.compiler.lazy import cached_property
from fusetune.compiler.lowering.piecewise import split_pieces
from fusetune.compiler.lowering.tails import allows, segments
from fusetune.compiler.pipeline import TiledKernel
from fusetune.compiler.planning.nests import Shapes, shapes_of
from fusetune.compiler.schedule import Tail

_MOST_CUTS = 16  # an op of more pieces counts as one: cutting it takes as long as compiling it
_MANY_TILES = 24  # beside so many whole tiles, a short one is not looked at by itself
_SAMPLES = 4  # of whole tiles, if an op has more to do in some, as a piece of a concatenation has
_MOST_PLACES, _MOST_KINDS = 32, 6  # tiles that are looked at, and that are counted, for one op

Bindings = dict[str, int]


class Place(NamedTuple):
    """One tile, which stands for several."""

    values: Bindings
    tiles: float
    unknown: frozenset[str | None]  # the tile sizes that are known only at run time
    is_remainder: bool


@dataclass(frozen=True, eq=False)
class TileLoop:
    loop: Loop
    extent: int
    tail: Tail

    @property
    def has_short_tile(self) -> bool:
        """Whether one body serves tiles of several sizes."""
        return self.loop.size is not None and self.tail in ("mask", "pad")

    @cached_property
    def remainders(self) -> list[int]:
        """The sizes of the tiles after the last whole one."""
        step, span = self.loop.step, Span(0, self.extent)
        last = (each for each in segments(span, step, self.tail, True, {}) if each.once)
        return [ix.evaluate(each.size, {}) for each in last]

    @cached_property
    def tiles(self) -> float:
        """A short tile counts for its share, unless it is the only one."""
        return max(self.extent / self.loop.step, 1)

    def places(self, outer: Place, samples: int) -> Iterator[Place]:
        """Some of the whole tiles, and then the remainders."""
        if outer.is_remainder and self.tail != "mask":  # in which loops get no tails of their own
            yield from replace(self, tail="mask").places(outer, samples)
            return
        step, rest = self.loop.step, self.remainders
        whole = self.extent // step
        unknown = outer.unknown | ({self.loop.size} if self.has_short_tile else set())

        def place(start: int, size: int, share: float, is_last: bool = False) -> Place:
            values = outer.values | {self.loop.variable: start, self.loop.size or "": size}
            is_remainder = outer.is_remainder or (is_last and not self.has_short_tile)
            return Place(values, outer.tiles * share, unknown, is_remainder)

        samples, is_long = min(samples, whole), whole >= _MANY_TILES
        for number in range(samples):
            start = (2 * number + 1) * whole // (2 * samples) * step
            yield place(start, step, (whole + is_long * sum(rest) / step) / samples)
        for number, size in enumerate([] if is_long else rest):
            yield place(self.extent - sum(rest[number:]), size, 1, is_last=True)


class Tiles(NamedTuple):
    """Tiles that are alike."""

    extents: tuple[int, ...]
    is_dynamic: tuple[bool, ...]  # for each loop, whether the code does without knowing its extent
    number: float
    values: Bindings  # of the variables in one of them

    @property
    def points(self) -> float:
        return math.prod(self.extents) * self.number


@dataclass(frozen=True)
class TiledOp:
    compute: Compute
    loops: tuple[TileLoop, ...]  # around it, outermost first
    shapes: Shapes
    kinds: list[Tiles]  # those with the most points first

    @property
    def nest(self) -> Nest:
        assert self.compute.nest
        return self.compute.nest

    @cached_property
    def points(self) -> float:
        return sum(each.points for each in self.kinds)

    @cached_property
    def coverage(self) -> float:
        """Its points ÷ what they would be if every tile were of the first kind."""
        return self.points / math.prod([*self.kinds[0].extents, *(n.tiles for n in self.loops)])

    @cached_property
    def stepping(self) -> dict[int, float]:
        """Its loops that take several steps in such a tile, from the inside, and how many."""
        trips = {n: self.kinds[0].extents[n] / self.nest.step(n) for n in self.nest.order[::-1]}
        return {number: count for number, count in trips.items() if count > 1}


def tiled_ops(kernel: TiledKernel, program: Program) -> list[TiledOp]:
    """In execution order, and without those that never run."""
    sizes, tail = dict(program.typical_sizes), kernel.plan.tile_tail

    def visit(
        block: Block, ranges: Ranges, loops: tuple[TileLoop, ...], conditions: tuple[Index, ...]
    ) -> Iterator[TiledOp]:
        for each in block:
            if isinstance(each, Loop):
                own: Tail = tail if tail in ("mask", "pad") or allows(each, tail) else "peel"
                loop = TileLoop(each, max(ix.evaluate(each.stop - each.start, sizes), 0), own)
                yield from visit(each.body, {**ranges, **each.ranges}, (*loops, loop), conditions)
            elif isinstance(each, When):
                yield from visit(each.body, ranges, loops, conditions + each.conditions)
            elif isinstance(each, Compute) and (kinds := _kinds(each, loops, conditions, sizes)):
                yield TiledOp(each, loops, shapes_of(each, ranges, program), kinds)

    return list(visit(map_computes(kernel.block, _pieces), {}, (), ()))


def _pieces(compute: Compute, ranges: Ranges) -> Block:
    """A ring counts as a straight buffer, of which no more can be touched than it holds."""
    inputs, outputs = (
        tuple(view._replace(ring=None) if view.ring else view for view in views)
        for views in (compute.inputs, compute.outputs)
    )
    compute = replace(compute, inputs=inputs, outputs=outputs)
    cuts = sum(each.op == "nonnegative" for each in compute.op.body.instructions)
    return split_pieces(compute, ranges) if 0 < cuts <= _MOST_CUTS else (compute,)


def _kinds(
    compute: Compute, loops: tuple[TileLoop, ...], conditions: tuple[Index, ...], sizes: Bindings
) -> list[Tiles]:
    sizes_of = [ix.variables(span.size) for span in compute.box]
    places = [Place(sizes, 1, frozenset(), False)]
    for loop in loops:
        samples = _SAMPLES if any(loop.loop.variable in each for each in sizes_of) else 1
        places = [inner for outer in places for inner in loop.places(outer, samples)]
        if len(places) > _MOST_PLACES:  # the commonest stand in for the rest
            places.sort(key=lambda each: -each.tiles)
            scale = sum(n.tiles for n in places) / sum(n.tiles for n in places[:_MOST_PLACES])
            places = [each._replace(tiles=each.tiles * scale) for each in places[:_MOST_PLACES]]
    found: dict[object, Tiles] = {}
    for values, number, unknown, _ in places:
        extents = tuple(ix.evaluate(span.size, values) for span in compute.box)
        if min(extents, default=1) > 0 and all(ix.evaluate(c, values) >= 0 for c in conditions):
            known = {each.loop.size for each in loops} - unknown
            kind = extents, tuple(bool(names - known) for names in sizes_of)
            old = found.get(kind, Tiles(*kind, 0, values))
            found[kind] = old._replace(number=old.number + number)
    kinds = sorted(found.values(), key=lambda each: -each.points)
    points = [each.points for each in kinds]
    scale = sum(points) / (sum(points[:_MOST_KINDS]) or 1)
    return [each._replace(number=each.number * scale) for each in kinds[:_MOST_KINDS]]
