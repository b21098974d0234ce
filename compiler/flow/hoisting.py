"""Moves before a loop the costly ops that give the same in every step.

    repeat: y = y + sin(x)     →     s = sin(x); repeat: y = y + s

A cheap one stays, since it fuses with its reader and then needs no memory.
"""

from dataclasses import replace

from fusetune.compiler.flow.rewriting import Rewriter
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.flow import Choice, Repeat, Require, rebuilt
from fusetune.compiler.ir.structured import (
    Barrier,
    Generic,
    Node,
    Reshape,
    Scope,
    all_nodes,
    may_fail,
    needed_nodes,
)
from fusetune.compiler.ir.work import body_work

_COSTLY = 9


def hoist_invariants(loop: Repeat, _: Rewriter) -> list[Node] | None:
    inside = list(all_nodes([loop]))
    own = {name for node in inside if isinstance(node, Barrier) for name in node.symbols}
    known = set(loop.body.free)
    invariant: list[Node] = []

    def collect(scope: Scope) -> None:
        for node in scope.nodes:
            if isinstance(node, Require) and own.isdisjoint(ix.variables(node.condition)):
                return  # what follows may rely on it
            for arm in node.arms if isinstance(node, Choice) else ():
                collect(arm)
            is_fixed = isinstance(node, Generic | Reshape) and own.isdisjoint(node.variables)
            if is_fixed and known.issuperset(node.reads) and not may_fail(node):
                invariant.append(node)
                known.update(node.results)

    collect(loop.body)
    stored = {node.source for node in inside if isinstance(node, Reshape)}
    ops = [node for node in inside if isinstance(node, Generic)]
    stored |= {value for op in ops for value, indices in op.inputs if indices is None}
    wanted = [value for node in invariant for value in node.results if _pays(node, value, stored)]
    moved = {value for node in needed_nodes(invariant, wanted) for value in node.results}
    before = [node for node in invariant if not moved.isdisjoint(node.results)]
    gone = set(map(id, before))

    def without(scope: Scope) -> Scope:
        kept = (node for node in scope.nodes if id(node) not in gone)
        nodes = (rebuilt(n, scope=without) if isinstance(n, Choice) else n for n in kept)
        return replace(scope, nodes=tuple(nodes))

    return [*before, replace(loop, body=without(loop.body))] if before else None


def _pays(node: Node, value: Value, stored: set[Value]) -> bool:
    if not isinstance(node, Generic) or not node.bounds:
        return False
    return value in stored or bool(node.reductions) or body_work(node.body) >= _COSTLY
