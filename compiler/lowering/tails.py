"""Tails: what a loop does when its step does not divide its range. For 0 to 23 in steps of 8:

peel         0, 8 │ 16 (the 7 that are left)
continuous   0, 8 │ 16 (step 4) │ 20 (step 2) │ 22 (step 1)
overlap      0, 8 │ 15 (a full step, of which one element was done before)
mask         0, 8, 16 (the last step is cut short; in a vector loop, by a mask)
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from fusetune.compiler.errors import ScheduleError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Block, Compute, Loop, Statement, View, When, bind, walk
from fusetune.compiler.ir.ranges import Ranges, Span, is_nonnegative, upper_bound
from fusetune.compiler.schedule import Tail


class Segment(NamedTuple):
    """A stretch of a loop's range in which every step has the same size."""

    start: Index
    stop: Index
    size: Index
    once: bool = False  # a condition, not a loop
    conditions: tuple[Index, ...] = ()  # for such a segment: it runs if none of them is negative
    repeated: Index = 0  # how many of its first elements an earlier segment has done

    @property
    def is_certain(self) -> bool:
        return self.once and not self.conditions


def segments(
    span: Span, step: Index, tail: Tail, single_iter: bool, ranges: Ranges
) -> list[Segment]:
    """Split a range so that the first segment has only full steps. None is given that never runs.

    A segment whose size is less than `step` under `peel`, `mask` or `overlap` is the remainder.
    """
    if not isinstance(step, int) or step < 1:
        raise ScheduleError(f"a loop's step must be a positive constant, not {step}")
    if span.size % step == 0:
        whole = _decided(Segment(span.start, span.stop, step), ranges)
        return [whole] if whole else []
    size = span.size if is_nonnegative(span.size, ranges) else ix.maximum(span.size, 0)
    rest = size % step if upper_bound(size, ranges) >= step else size
    split = span.stop - rest
    found = [Segment(span.start, split, step)]
    if tail == "continuous":
        smaller = step
        while smaller > 1:
            smaller = 1 << (smaller - 1).bit_length() - 1
            left = rest % smaller
            segment = Segment(span.stop - rest, span.stop - left, smaller)
            found.append(_once(segment, rest - left - 1) if single_iter else segment)
            rest = left
    elif tail == "overlap":
        full = Segment(span.stop - step, span.stop, step, repeated=step - rest)
        found.append(_once(full, rest - 1, span.size - step))
        found.append(
            _once(Segment(span.start, span.stop, span.size), span.size - 1, step - 1 - span.size)
        )
    else:
        found.append(_once(Segment(split, span.stop, rest), rest - 1))
    return [segment for segment in (_decided(each, ranges) for each in found) if segment]


def _once(segment: Segment, *conditions: Index) -> Segment:
    return segment._replace(once=True, conditions=conditions)


def _decided(segment: Segment, ranges: Ranges) -> Segment | None:
    needs = segment.conditions if segment.once else (segment.stop - segment.start - 1,)
    if any(is_nonnegative(-condition - 1, ranges) for condition in needs):
        return None
    return segment._replace(
        conditions=tuple(c for c in segment.conditions if not is_nonnegative(c, ranges))
    )


def split_tile_loops(block: Block, tail: Tail, single_iter: bool) -> Block:
    """Give the tile loops their tails, so that tile sizes become constants.

    Inside a remainder, inner loops keep their short last tile: code grows by sums, not products.
    """
    split: list[Statement] = []
    for statement in block:
        if not isinstance(statement, Loop | When):
            split.append(statement)
            continue
        inner = split_tile_loops(statement.body, tail, single_iter)
        if isinstance(statement, When) or statement.size is None or tail in ("mask", "pad"):
            split.append(replace(statement, body=inner))
            continue
        own_tail = tail if tail == "peel" or allows(statement, tail) else "peel"
        span = Span(statement.start, statement.stop - statement.start)
        for number, segment in enumerate(segments(span, statement.step, own_tail, single_iter, {})):
            body = bind(statement.body if number else inner, {statement.size: segment.size})
            if segment.once:
                split.append(When(segment.conditions, body, statement.variable, segment.start))
            else:
                assert isinstance(segment.size, int)
                parallel = statement.parallel and not number
                split.append(
                    Loop(
                        statement.variable,
                        segment.start,
                        segment.stop,
                        segment.size,
                        body,
                        parallel,
                    )
                )
    return tuple(split)


def allows(loop: Loop, tail: Tail) -> bool:
    """Whether the tiles of this loop may be cut up, or moved back and computed twice."""
    computes = [each for each in walk(loop.body) if isinstance(each, Compute)]

    def is_numbered(views: Iterable[View]) -> bool:
        """Whether a buffer has a place for each tile, found by the tile's number."""
        return any(ix.coefficient(view.offset, loop.variable) is None for view in views)

    if any(each.op.reductions and is_numbered(each.outputs) for each in computes):
        return False
    repeats_harm = any(
        each.resumes or each.overwrites or is_numbered(each.inputs + each.outputs)
        for each in computes
    )
    return tail != "overlap" or not repeats_harm
