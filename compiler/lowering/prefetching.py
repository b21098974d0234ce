"""While a tile's heaviest op computes, the next tile's memory is fetched in the background.

    for t in range(0, n, 8):                for t in range(0, n, 8):
      m = max of x[t:t+8]                     m = max of x[t:t+8]
      e = exp(x[t:t+8] - m)           →       e = exp(x[t:t+8] - m), fetching x[t+8:], y[t+8:]
      y[t:t+8] = e / sum of e                 y[t:t+8] = e / sum of e

The CPU's own prefetcher serves one cheap op that runs along rows. But it idles while an op works on
tile buffers, and it cannot follow a loop down the columns.

A packed weight is fetched ahead whatever its size, as the other layers have pushed it out. So is
any other packed operand that is larger than L2.
"""

import math
from collections.abc import Iterator, Set
from dataclasses import replace

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.loops import (
    Block,
    Buffer,
    Compute,
    Loop,
    Statement,
    Upcoming,
    When,
    buffers,
    walk,
)
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import Ranges, upper_bound
from fusetune.compiler.ir.work import body_work, is_contraction
from fusetune.compiler.planning.nests import shapes_of
from fusetune.compiler.target import Target

_ALIKE = 2  # a stream is within this factor of the points that it is fetched over
_MOST_STREAMS = 4  # with more, the ops are busy with memory as it is
_COSTLY = 16  # instructions for a point
_LEAD = 4096  # bytes


def prefetch_tiles(block: Block, is_wanted: bool, program: Program, target: Target) -> Block:
    def visit(statement: Statement, ranges: Ranges) -> Statement:
        if not isinstance(statement, Loop | When):
            return statement
        ranges = {**ranges, **statement.ranges}
        computes = [each for each in statement.body if isinstance(each, Compute)]
        if isinstance(statement, Loop) and len(computes) == len(statement.body):
            if any(view.buffer in packs for each in computes for view in each.inputs):
                fetching = tuple(
                    _fetching_packs(statement, c, packs, ranges, program) for c in computes
                )
                if any(each.ahead for each in fetching):
                    return replace(statement, body=fetching)
            if not is_wanted:
                return statement
            nest = computes[0].nest
            if len(computes) == 1 and (not nest or nest.vector_loop in nest.order[-1:]):
                own = _fetching_own(computes[0], ranges, program, target)
                return replace(statement, body=(own,))
            return replace(statement, body=_fetching(statement, computes, ranges, target))
        return replace(statement, body=tuple(visit(each, ranges) for each in statement.body))

    copies = (each for each in walk(block) if isinstance(each, Compute) and each.stage is None)
    packs = {each for each in buffers(block) if each.kind == "kept"} | {
        buffer
        for buffer, *_ in (view for each in copies for view in each.outputs)
        if buffer.kind == "shared"
        and program.estimate(buffer.size) * buffer.dtype.itemsize > target.caches[1]
    }
    return tuple(visit(each, {}) for each in block)


def _fetching_packs(
    tiles: Loop, compute: Compute, packs: Set[Buffer], ranges: Ranges, program: Program
) -> Compute:
    """The next tile's part of a packed operand is spread evenly over all steps of a product."""
    nest, op = compute.nest, compute.op
    if not nest or not is_contraction(op):
        return compute
    sizes = map(min, shapes_of(compute, ranges, program).extents, map(program.estimate, op.bounds))
    steps = [-(-size // nest.step(n)) for n, size in enumerate(sizes)]
    for stream, length in _next_stretches(compute, tiles, ranges):
        if stream.buffer in packs and math.isfinite(length):
            pace = [0] * len(steps)
            for n in (n for n in nest.order if steps[n] > 1):
                length /= steps[n]
                pace[n] = math.ceil(length / nest.step(n))
            return replace(compute, ahead=(stream._replace(pace=tuple(pace)),))
    return compute


def _fetching(tiles: Loop, computes: list[Compute], ranges: Ranges, target: Target) -> Block:
    def work(compute: Compute) -> float:
        return (body_work(compute.op.body) + len(compute.inputs)) * _points(compute, ranges)

    heaviest = max(computes, key=work)
    points, streams = _points(heaviest, ranges), dict[Buffer, tuple[Upcoming, float]]()
    for compute in computes:
        for stream, length in _next_stretches(compute, tiles, ranges):
            if length / _ALIKE < points < length * _ALIKE:
                # Of a stencil's reads, only the foremost comes to memory that is new.
                lead = stream.start - streams.setdefault(stream.buffer, (stream, length))[0].start
                if isinstance(lead, int) and lead > 0:
                    streams[stream.buffer] = stream, length
    size = sum(length * stream.buffer.dtype.itemsize for stream, length in streams.values())
    if size > target.caches[1] or len(streams) > _MOST_STREAMS:
        return tiles.body
    fetching = replace(heaviest, ahead=tuple(stream for stream, _ in streams.values()))
    return tuple(fetching if each is heaviest else each for each in computes)


def _fetching_own(compute: Compute, ranges: Ranges, program: Program, target: Target) -> Compute:
    """A costly pass keeps too few loads in flight to hide the wait for memory. L3's is hidden."""
    if not compute.nest or compute.nest.rows != 1 or body_work(compute.op.body) < _COSTLY:
        return compute
    touched = {view.buffer for view, _ in compute.accesses}
    if sum(program.estimate(n.size) * n.dtype.itemsize for n in touched) <= target.caches[2]:
        return compute
    points = _points(compute, ranges)
    ahead = {
        buffer: Upcoming(buffer, start + _LEAD // buffer.dtype.itemsize)
        for (buffer, start, _), length in _stretches(compute, ranges)
        if length == points
    }
    return replace(compute, ahead=(*ahead.values(),)) if len(ahead) <= _MOST_STREAMS else compute


def _points(compute: Compute, ranges: Ranges) -> float:
    return math.prod(upper_bound(span.size, ranges) for span in compute.box)


def _next_stretches(
    compute: Compute, tiles: Loop, ranges: Ranges
) -> Iterator[tuple[Upcoming, float]]:
    following = {tiles.variable: ix.variable(tiles.variable) + tiles.step}
    for stream, length in _stretches(compute, ranges):
        if (start := ix.substitute(stream.start, following)) != stream.start:
            yield stream._replace(start=start), length


def _stretches(compute: Compute, ranges: Ranges) -> Iterator[tuple[Upcoming, float]]:
    """What the op uses in a tile and how many elements, where that has few gaps."""
    sizes = {name: upper_bound(span.size, ranges) for name, span in compute.spans.items()}
    for view, address in compute.accesses:
        slopes = {name: ix.coefficient(address, name) for name in ix.variables(address) & {*sizes}}
        steps = {name: n for name, n in slopes.items() if isinstance(n, int) and n > 0}
        first = ix.substitute(address, {name: s.start for name, s in compute.spans.items()})
        is_streamed = compute.streams and view in compute.outputs
        if steps == slopes and view.buffer.kind != "private" and not is_streamed:
            length = 1 + sum(step * (sizes[name] - 1) for name, step in steps.items())
            if length < _ALIKE * math.prod(sizes[name] for name in steps):
                yield Upcoming(view.buffer, first), length
