"""Finds the stages of a kernel that can advance together along one loop, a few rows at a time.

In a chain of stencils a producer then runs a little ahead of its readers, and keeps only the rows
that they have yet to read. In a blocked reduction it keeps one block.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.ranges import Span, lower_bound, upper_bound
from fusetune.compiler.ir.regions import producer_boxes
from fusetune.compiler.ir.structured import Generic, Operand, loop, loop_name

_FARTHEST = 64  # rows between a reader's own and one that it reads


class Pace(NamedTuple):
    """A stage's rows are given by their distance from those of the sweep's last stage."""

    loop: int
    first: int  # of all that it needs
    lead: int  # of those that it computes in one step


class Window(NamedTuple):
    axis: int
    spare: int  # rows that are kept from earlier steps


class Sweep(NamedTuple):
    paces: Mapping[int, Pace]  # by the number of each stage in it
    earlier: frozenset[int]  # the stages that it needs, and that run before it
    windows: Mapping[Value, Window]  # of what is read only inside it

    @property
    def last(self) -> int:
        return max(self.paces)

    @property
    def warm_up(self) -> int:
        """The rows by which it starts before its last stage does."""
        return max(pace.lead - pace.first for pace in self.paces.values())


@lru_cache(64)
def sweep_of(group: Group) -> Sweep | None:
    """Along the root's outermost loop with a halo, or else along a loop that no tile can cut."""
    ops, last = group.ops, len(group.ops) - 1
    rows = [n for n in group.root.parallel_loops if n in group.shared_loops][:-1]
    sliding = (_sweep(ops, last, number) for number in rows)
    found = next((each for each in sliding if each.warm_up and each.windows), None)
    blocked = (_sweep(ops, *each) for each in _uncut_loops(group))
    return found or next((each for each in blocked if each.windows), None)


def _uncut_loops(group: Group) -> Iterator[tuple[int, int]]:
    """Of each reduction before the root, last first: its outermost one, if its input follows."""
    root = group.root
    tiled = [n for n in root.parallel_loops if root.bounds[n] != 1]
    whole = [Span(0, bound) for bound in root.bounds]
    point = tuple(Span(ix.variable(f"t{n}"), 1) if n in tiled else s for n, s in enumerate(whole))
    boxes = producer_boxes(group.ops, point, {f"t{n}": whole[n] for n in tiled})
    made = {value for op in group.ops for value in op.results}
    for number, op in reversed(list(enumerate(group.ops[:-1]))):
        rows = (n.variables for n in op.inputs if n.value in made and n.map and op.reductions)
        for names in rows:
            for n in op.parallel_loops:
                is_whole = op.bounds[n] != 1 and boxes[number][n] == Span(0, op.bounds[n])
                if is_whole and loop_name(n) in names and op.outputs[0].map[0] == loop(n):
                    yield number, n


def _sweep(ops: Sequence[Generic], last: int, along: int) -> Sweep:
    paces, earlier, windows = {last: Pace(along, 0, 0)}, set[int](), dict[Value, Window]()
    for number, op in reversed(list(enumerate(ops[:last]))):
        reads = [
            (later, operand)
            for later in range(number + 1, len(ops))
            for operand in ops[later].inputs
            if operand.value in op.results
        ]
        inside = [(later, operand) for later, operand in reads if later in paces]
        reaches = [_reach(op, operand, ops[later], paces[later]) for later, operand in inside]
        loops = {each and each.loop for each in reaches}
        escapes = {operand.value for later, operand in reads if later not in paces}
        if any(later in earlier for later, _ in reads) or None in loops or len(loops) > 1:
            earlier.add(number)
        if number in earlier or not inside:
            continue
        known = [each for each in reaches if each]
        pace = Pace(known[0].loop, min(n.first for n in known), max(n.lead for n in known))
        is_whole = pace[1:] == (0, 0) and op.bounds[pace.loop] == ops[last].bounds[along]
        if escapes and not is_whole:
            earlier.add(number)
            continue
        paces[number], oldest = pace, min(each.oldest for each in known)
        for value, indices, _ in op.outputs:
            if value not in escapes:
                windows[value] = Window(indices.index(loop(pace.loop)), pace.lead - oldest)
    return Sweep(paces, frozenset(earlier), windows)


class _Reach(NamedTuple):
    """The rows of a producer that one reader needs."""

    loop: int
    first: int  # of all
    oldest: int  # in a step
    lead: int


def _reach(producer: Generic, operand: Operand, reader: Generic, pace: Pace) -> _Reach | None:
    written = producer.outputs[producer.results.index(operand.value)].map
    pairs = zip(written, operand.map or (), strict=False)
    moving = [pair for pair in pairs if loop_name(pace.loop) in ix.variables(pair[1])]
    loops = [n for n in producer.parallel_loops if [loop(n)] == [own for own, _ in moving]]
    if not loops:
        return None
    offset = moving[0][1] - loop(pace.loop)
    low, high = lower_bound(offset, reader.ranges), upper_bound(offset, reader.ranges)
    if max(-low, high) > _FARTHEST:
        return None
    return _Reach(loops[0], pace.first + int(low), pace.lead + int(low), pace.lead + int(high))
