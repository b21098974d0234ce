"""Cuts a program at its barriers. The ops between two of them are a stretch.

    a = x * 2                          stretch 0: b = y + 1
    b = y + 1                          update t[0] with b
    update t[0] with b          →      stretch 1: a = x * 2; c = a + t
    c = a + t

An op waits until a barrier needs it, or would overwrite what it reads, so that it can fuse with
its readers. All stretches together make one flat program, in which none reads another's values:
the passes that fuse, plan and tune see only that.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from fusetune.compiler.flow.independence import is_independent
from fusetune.compiler.flow.rewriting import Rewriter, whole
from fusetune.compiler.ir.borders import Argument, Interface, Value
from fusetune.compiler.ir.checks import unchecked
from fusetune.compiler.ir.flow import Choice, Repeat, Update, rebuilt, renamed, typical_points
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import (
    Barrier,
    Constant,
    Node,
    Reshape,
    Scope,
    Weight,
    all_nodes,
    may_fail,
    needed_nodes,
    typical_count,
)
from fusetune.compiler.ir.trees import flat_tuple


@dataclass(frozen=True, eq=False)
class Stretch(Barrier):
    inputs: Mapping[Value, Value]  # by the argument of the flat program that stands for each
    results: tuple[Value, ...]
    points: int
    runs: int  # in a typical call

    @property
    def operands(self) -> tuple[Value, ...]:
        return tuple(self.inputs.values())


@dataclass(frozen=True, eq=False)
class Outline:
    program: Program  # with its loops rewritten
    scope: Scope  # of the same program, with stretches for its ops
    flat: Program
    stretches: tuple[Stretch, ...]  # that of each result of the flat program
    owners: Mapping[Value, Value]  # of the memory of each reshape
    independent: Mapping[str, int]  # the points of each such loop, by its symbol

    def stretches_of(self, fused: Program) -> dict[int, Stretch]:
        """By the id of each op, of what fusion has made of the flat program."""
        found = dict(zip(fused.results, self.stretches, strict=True))
        for node in reversed(fused.nodes):
            own = next(filter(None, map(found.get, node.results)))
            found |= dict.fromkeys(node.reads + node.results, own)
        return {op.id: found[op.results[0]] for op in fused.ops}


def cut_into_stretches(program: Program) -> Outline:
    cutter = _Cutter(program)
    scope = cutter.cut(Scope((), program.nodes, program.results), 1)
    arguments, results = tuple(cutter.arguments), tuple(cutter.stretches)
    names = tuple(f"argument {number}" for number in range(len(arguments)))
    interface = Interface(
        program.name,
        names,
        flat_tuple(len(names)),
        flat_tuple(len(results)),
        program.interface.layers,
        lines=program.interface.lines,
    )
    sizes = tuple(program.typical_values.items())
    flat = Program(arguments, results, interface, typical_sizes=sizes, nodes=tuple(cutter.nodes))
    loops = (node for node in all_nodes(program.nodes) if isinstance(node, Repeat))
    loops = (each for each in loops if is_independent(each, program.local_symbols))
    independent = {each.step: typical_points([each], program) for each in loops}
    return Outline(program, scope, flat, (*cutter.stretches.values(),), cutter.owners, independent)


class _Cutter(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.arguments: list[Argument] = []
        self.nodes: list[Node] = []
        self.stretches: dict[Value, Stretch] = {}
        self.owners: dict[Value, Value] = {}
        for node in all_nodes(program.nodes):
            if isinstance(node, Reshape):
                self.owners[node.result] = self._owner(node.source)

    def cut(self, scope: Scope, runs: int) -> Scope:
        ops = (node for node in scope.nodes if not isinstance(node, Constant | Weight))
        last: list[Node] = []
        yields = tuple(self._in_memory(value, last) for value in scope.yields)
        nodes = list(self._in_order([*self._with_constants_stored(ops), *last]))
        needed, found = set(map(self._owner, yields)), list[Node]()
        for is_barrier, run in groupby(reversed(nodes), lambda node: isinstance(node, Barrier)):
            if is_barrier:
                made = [self._with_scopes_cut(node, runs) for node in run]
            else:
                made = self._stretch(list(run)[::-1], needed, runs)
            needed.update(self._owner(value) for node in made for value in node.reads)
            found += made
        return Scope(scope.parameters, tuple(reversed(found)), yields)

    def _with_scopes_cut(self, node: Node, runs: int) -> Node:
        if isinstance(node, Repeat):
            runs *= max(typical_count(node.count, self.program.typical_values), 1)
        return rebuilt(node, scope=lambda scope: self.cut(scope, runs))

    def _with_constants_stored(self, nodes: Iterable[Node]) -> Iterator[Node]:
        for node in nodes:
            if isinstance(node, Barrier):
                fills: list[Node] = []
                node = rebuilt(node, lambda v: self._in_memory(v, fills), lambda same: same)  # noqa: B023
                yield from fills
            yield node

    def _in_memory(self, value: Value, nodes: list[Node]) -> Value:
        """A constant tensor gets an op that writes it out."""
        if not (self._constant(value) and (value.shape or value in self.owners)):
            return value
        nodes.append(self.pointwise(self.value(value.dtype, value.shape), [whole(value)]))
        return nodes[-1].results[0]

    def _in_order(self, nodes: Sequence[Node]) -> Iterator[Node]:
        waiting: list[Node] = []
        for node in nodes:
            if not isinstance(node, Barrier):
                waiting.append(node)
                continue
            spent, needed = set(map(self._owner, _may_overwrite(node))), set(node.reads)
            due, later = list[Node](), list[Node]()
            for op in reversed(waiting):
                is_due = not (
                    needed.isdisjoint(op.results) and spent.isdisjoint(map(self._owner, op.reads))
                )
                is_due |= isinstance(node, Repeat) and may_fail(op)  # or the loop may never end
                (due if is_due else later).append(op)
                needed.update(op.reads if is_due else ())
            waiting = later[::-1]
            yield from (*reversed(due), node)
        yield from waiting

    def _stretch(self, nodes: list[Node], needed: set[Value], runs: int) -> list[Node]:
        made = [value for node in nodes for value in node.results]
        results = [value for value in made if value in needed]
        results += unchecked(nodes, results)
        if not results:
            return []
        nodes, strides = list(needed_nodes(nodes, results)), dict(self.program.arguments)
        inputs, names = dict[Value, Value](), dict[Value, Value]()
        for value in dict.fromkeys(v for node in nodes for v in node.reads if v not in made):
            own = names[value] = self.value(value.dtype, value.shape)
            if constant := self._constant(value):
                self.nodes.append(replace(constant, result=own))
            else:
                self.arguments.append(Argument(own, strides.get(value)))
                inputs[own] = value
        self.nodes += (renamed(node, names) for node in nodes)
        stretch = Stretch(inputs, tuple(results), typical_points(nodes, self.program), runs)
        self.stretches |= dict.fromkeys(results, stretch)
        return [stretch]

    def _constant(self, value: Value) -> Constant | None:
        node = self.program.producers.get(self._owner(value))
        return node if isinstance(node, Constant) else None

    def _owner(self, value: Value) -> Value:
        return self.owners.get(value, value)


def _may_overwrite(node: Barrier) -> Iterable[Value]:
    if isinstance(node, Update):
        return [node.target]
    if isinstance(node, Choice):
        inner = (each for arm in node.arms for each in arm.nodes if isinstance(each, Barrier))
        spent = [v for each in inner for v in _may_overwrite(each)]
        return [v for v in (*spent, *node.arms[0].yields, *node.arms[1].yields) if v.shape]
    return [value for value in node.initial if value.shape] if isinstance(node, Repeat) else []
