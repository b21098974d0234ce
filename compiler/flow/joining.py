"""Undoes the cut into stretches: puts their fused ops back between the barriers.

The compiler has no need of it. It is for those who read or print a fused program.
"""

from collections import defaultdict
from dataclasses import replace

from fusetune.compiler.flow.rewriting import Rewriter
from fusetune.compiler.flow.stretches import Outline, Stretch
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.flow import rebuilt, renamed
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Constant, Node, Reshape, Scope, Weight


def join_stretches(outline: Outline, fused: Program) -> Program:
    """`fused` is what fusion has made of the flat program."""
    return join_and_rename(outline, fused)[0]


def join_and_rename(outline: Outline, fused: Program) -> tuple[Program, dict[Value, Value]]:
    """Also gives the values that have got other ids."""
    program, flat = outline.program, outline.flat
    rewriter = Rewriter(replace(flat, nodes=(*program.nodes, *outline.scope.nodes, *flat.nodes)))
    names, known = dict(zip(fused.results, flat.results, strict=True)), set(flat.values)
    for value in fused.values:  # an id may be in use outside the flat program, or for another shape
        if value not in names and (value not in known or value in outline.owners):
            names[value] = rewriter.value(value.dtype, value.shape)
    homes = dict(zip(fused.results, outline.stretches, strict=True))
    members = defaultdict[Stretch, list[Node]](list)
    for node in reversed(fused.nodes):
        home = next(filter(None, map(homes.get, node.results)))
        homes |= dict.fromkeys(node.reads, home)
        members[home].append(renamed(node, names))
    fixed: list[Node] = [each for each in program.nodes if isinstance(each, Constant | Weight)]

    def joined(scope: Scope) -> Scope:
        nodes: list[Node] = []

        def read(value: Value) -> Value:
            """The cut has left out each reshape, as it has no memory of its own."""
            if value not in outline.owners:
                return value
            nodes.append(Reshape(outline.owners[value], rewriter.value(value.dtype, value.shape)))
            return nodes[-1].results[0]

        for node in scope.nodes:
            if not isinstance(node, Stretch):
                nodes.append(rebuilt(node, read, joined))
                continue
            inputs = {own: read(value) for own, value in node.inputs.items()}
            for each in reversed(members[node]):
                (fixed if isinstance(each, Constant) else nodes).append(renamed(each, inputs))
        yields = tuple(map(read, scope.yields))
        return Scope(scope.parameters, tuple(nodes), yields)

    whole = joined(outline.scope)
    used = [node for node in fixed if isinstance(node, Weight) or node.results[0] in whole.free]
    return replace(program, nodes=(*used, *whole.nodes), results=whole.yields), names
