"""Takes apart the elementwise ops with several results that could be inlined into one reader.

Only an op with one result is inlined. Yet if each part of a complex number had an op from the
start, both would share all that comes before them, and that would be stored.

    a, b = f(x)              a = f0(x)
    c, d = g(a, b)     →     b = f1(x)
                             c, d = g(a, b)

What `f0` and `f1` have in common is computed just once when they meet in one body.
"""

from collections import defaultdict
from dataclasses import replace

from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.flow import rebuilt
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import (
    Barrier,
    Generic,
    Node,
    Operand,
    Scope,
    identity_map,
    loop_name,
)

# The op that something would be inlined into, and where in that op's loops it is read.
_Place = tuple[Generic, Shape] | None


def separate_results(program: Program) -> Program:
    if all(len(op.outputs) == 1 for op in program.ops):
        return program
    return program.with_nodes(_separated(Scope((), program.nodes, program.results)).nodes)


def _separated(scope: Scope) -> Scope:
    places: defaultdict[Value, list[_Place]] = defaultdict(list)
    places.update((value, [None]) for value in scope.yields)
    nodes: list[Node] = []
    for node in reversed(scope.nodes):
        if not isinstance(node, Generic):
            nodes.append(rebuilt(node, scope=_separated) if isinstance(node, Barrier) else node)
            places.update((value, [None]) for value in node.reads)
            continue
        place = _only_place(node, [each for value in node.results for each in places[value]])
        home, point = place or (node, ())
        loops = {loop_name(number): index for number, index in enumerate(point)}
        for value, indices in (each.substitute(loops) for each in node.inputs):
            places[value].append(None if indices is None else (home, indices))
        numbers = reversed(range(len(node.outputs)))
        nodes += [node.keeping([number]) for number in numbers] if place else [node]
    return replace(scope, nodes=tuple(reversed(nodes)))


def _only_place(op: Generic, places: list[_Place]) -> _Place:
    """The one place where it is needed, if no element would be computed there twice."""
    first, identity = next(iter(places), None), identity_map(len(op.bounds))
    if first is None or op.reductions or any(each.map != identity for each in op.outputs):
        return None
    home, point = first
    if any(each is None or each[0] is not home or each[1] != point for each in places):
        return None
    moving = {loop_name(number) for number, bound in enumerate(home.bounds) if bound != 1}
    return first if moving <= Operand(op.results[0], point).variables else None
