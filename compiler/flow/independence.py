"""Proves that the steps of a loop may run in any order.

They may if all that the loop carries are tensors that it updates, and no step writes an element
that another reads or writes.
"""

from collections.abc import Iterable
from typing import NamedTuple

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.flow import Choice, Invoke, Repeat, Update
from fusetune.compiler.ir.ranges import Ranges, Span, are_apart
from fusetune.compiler.ir.regions import Access, reach
from fusetune.compiler.ir.structured import Barrier, Generic, Node

_LATER = "later"  # the number of another step


class _Touch(NamedTuple):
    tensor: int  # among those that are carried
    writes: bool
    spans: tuple[Span, ...]


def is_independent(loop: Repeat, ranges: Ranges) -> bool:
    """`ranges` has those of all local symbols."""
    tensors = {value: number for number, value in enumerate(loop.body.parameters)}
    touches: set[_Touch] = set()
    if loop.stops or not tensors or not _follow(loop.body.nodes, tensors, {}, touches):
        return False
    if [tensors.get(value) for value in loop.body.yields] != list(range(len(loop.results))):
        return False
    step = ix.variable(loop.step)
    both = {**ranges, _LATER: Span.between(step + 1, loop.count - 1)}

    def never_meet(first: _Touch, second: _Touch) -> bool:
        later = (span.substitute({loop.step: ix.variable(_LATER)}) for span in second.spans)
        return any(are_apart(a, b, both) for a, b in zip(first.spans, later, strict=False))

    return all(
        never_meet(one, other)
        for one in touches
        for other in touches
        if one.tensor == other.tensor and (one.writes or other.writes)
    )


def _follow(
    nodes: Iterable[Node], tensors: dict[Value, int], inner: Ranges, touches: set[_Touch]
) -> bool:
    """Notes each later value of the tensors, and each touch. False if one is used otherwise."""

    def touch(value: Value, writes: bool, access: Access) -> None:
        if value in tensors:
            touches.add(_Touch(tensors[value], writes, tuple(reach(access, inner))))

    def same(result: Value, *sources: Value) -> bool:
        if sources[0] in tensors:
            tensors[result] = tensors[sources[0]]
        return len(set(map(tensors.get, sources))) == 1

    for node in nodes:
        match node:
            case Generic():
                for value, indices in node.inputs:
                    touch(value, False, (indices, node.bounds))
            case Update(target, part, window, (result,)) if part not in tensors:
                touch(target, True, (window, part.shape))
                same(result, target)
            case Repeat(initial=initial, body=body, results=results):
                if not (
                    all(map(same, body.parameters, initial))
                    and _follow(body.nodes, tensors, {**inner, **node.symbols}, touches)
                    and all(map(same, results, initial, body.yields))
                ):
                    return False
            case Choice(_, (then, otherwise), results):
                if not (
                    _follow(then.nodes + otherwise.nodes, tensors, inner, touches)
                    and all(map(same, results, then.yields, otherwise.yields))
                ):
                    return False
            case _ if isinstance(node, Invoke) or not tensors.keys().isdisjoint(node.reads):
                return False
            case Barrier():
                inner = {**inner, **node.symbols}
    return True
