"""Finds the checks that fusion would drop, along with the elements that nothing reads."""

from collections.abc import Callable, Iterable, Sequence

from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.structured import Barrier, Generic, Node, identity_map, may_fail


def unchecked(
    nodes: Sequence[Node], stored: Iterable[Value], resolve: Callable[[Index], Index] = lambda n: n
) -> list[Value]:
    """The results that can fail, and would not be computed in full if only `stored` were."""
    whole, found = set(stored), []
    for node in reversed(nodes):
        if whole.isdisjoint(node.results) and not isinstance(node, Barrier):
            if not may_fail(node):
                continue
            found.append(node.results[0])
        if not isinstance(node, Generic):
            whole.update(node.reads)
        elif not node.body.uses("nonnegative"):
            whole.update(_read_in_full(node, resolve))
    return found


def _read_in_full(op: Generic, resolve: Callable[[Index], Index]) -> Iterable[Value]:
    bounds = dict(zip(identity_map(len(op.bounds)), map(resolve, op.bounds), strict=True))
    for value, indices in op.inputs if 0 not in op.bounds else ():
        pairs = [(i, n) for i, n in zip(indices or (), value.shape, strict=False) if n != 1]
        is_covered = all(bounds.get(index) == resolve(size) for index, size in pairs)
        if indices is not None and is_covered and len(dict(pairs)) == len(pairs):
            yield value
