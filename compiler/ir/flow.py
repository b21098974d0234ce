"""The nodes that give a program its flow: loops, branches, updates, checks and library calls.

Values stay immutable. An update names the tensor that it replaces, and a loop those that it
carries, so it is for the compiler to find out what can happen in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.index import Expr, Index
from fusetune.compiler.ir.library import DIRECT
from fusetune.compiler.ir.ranges import Span
from fusetune.compiler.ir.structured import (
    Barrier,
    Generic,
    Graph,
    Node,
    Operand,
    Reshape,
    Scope,
    typical_count,
)

N = TypeVar("N", bound=Node)


@dataclass(frozen=True)
class Repeat(Barrier):
    """A loop, in which the symbol `step` counts from 0.

    The body yields the carried values. If it `stops`, a last yield says whether to end the loop.
    """

    step: str
    count: Index
    initial: tuple[Value, ...]
    body: Scope
    results: tuple[Value, ...]
    stops: bool = False

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.initial

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return (self.body,)

    @property
    def symbols(self) -> dict[str, Span]:
        return {self.step: Span(0, self.count)}

    @property
    def has_to_run(self) -> bool:
        return self.stops or super().has_to_run  # it may never end

    def keeping(self, results: Sequence[int]) -> Self:
        kept, stop = sorted(results), self.body.yields[len(self.results) :]
        while True:
            body = self.body.yielding(_picked(self.body.yields, kept) + stop)
            read = {n for n, value in enumerate(body.parameters) if value in body.reads}
            if read <= set(kept):
                break
            kept = sorted(read.union(kept))
        return replace(
            self,
            initial=_picked(self.initial, kept),
            body=replace(body, parameters=_picked(body.parameters, kept)),
            results=_picked(self.results, kept),
        )


@dataclass(frozen=True)
class Choice(Barrier):
    """A branch: its results are what the first arm yields if the condition holds, or the other."""

    condition: Value
    arms: tuple[Scope, Scope]
    results: tuple[Value, ...]

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.condition,)

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return self.arms

    def keeping(self, results: Sequence[int]) -> Self:
        then, otherwise = (arm.yielding(_picked(arm.yields, results)) for arm in self.arms)
        return replace(self, arms=(then, otherwise), results=_picked(self.results, results))


@dataclass(frozen=True)
class Update(Barrier):
    """`target`, with the element of `part` at (d0, d1, …) in place of that at `window`.

    The window is linear in those loops, and reaches no element twice.
    """

    target: Value
    part: Value
    window: Shape
    results: tuple[Value]

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.target, self.part


@dataclass(frozen=True)
class Define(Barrier):
    """Makes a symbol of an i64, for the nodes after it. The call fails unless it is 0 to `most`."""

    symbol: str
    value: Value
    most: Index
    message: str
    results: tuple[()] = ()

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.value,)

    @property
    def symbols(self) -> dict[str, Span]:
        return {self.symbol: Span(0, self.most + 1)}


@dataclass(frozen=True)
class Require(Barrier):
    """The call fails if it gets here and `condition` is negative."""

    condition: Index
    message: str
    results: tuple[()] = ()


@dataclass(frozen=True)
class Invoke(Barrier):
    """Calls a function of `library.py`. `recipe` says how the operands become its arguments."""

    function: str
    recipe: str
    inputs: tuple[Value, ...]
    results: tuple[Value, ...]

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.inputs

    @property
    def is_direct(self) -> bool:
        return self.function.startswith(f"{DIRECT}.")

    @property
    def message(self) -> str:
        return f"{self.function} has failed"


BARRIERS: dict[str, type[Any]] = {
    each.__name__.lower(): each for each in (Repeat, Choice, Update, Define, Require, Invoke)
}


def parts_of(node: Barrier) -> dict[str, Any]:
    return {each.name: getattr(node, each.name) for each in fields(node)}  # type: ignore[arg-type]


def rebuilt(
    node: N,
    value: Callable[[Value], Value] = lambda each: each,
    scope: Callable[[Scope], Scope] | None = None,
    index: Callable[[Index], Index] = lambda each: each,
) -> N:
    """With another for each value that it reads or defines, and for a barrier's indices.

    Its scopes are rebuilt alike, unless `scope` says how.
    """

    def changed(part: Any) -> Any:
        if isinstance(part, Value):
            return value(part)
        if isinstance(part, Scope):
            if scope:
                return scope(part)
            nodes = tuple(rebuilt(each, value, None, index) for each in part.nodes)
            return Scope(changed(part.parameters), nodes, changed(part.yields))
        if isinstance(part, tuple):
            return tuple(map(changed, part))
        return index(part) if isinstance(part, Expr) else part

    made: Any
    if isinstance(node, Barrier):
        made = type(node)(**{name: changed(part) for name, part in parts_of(node).items()})
    elif isinstance(node, Generic):
        inputs = tuple(Operand(value(each), indices) for each, indices in node.inputs)
        outputs = tuple(each._replace(value=value(each.value)) for each in node.outputs)
        made = replace(node, inputs=inputs, outputs=outputs)
    elif isinstance(node, Reshape):
        made = Reshape(value(node.source), value(node.result))
    else:
        made = replace(node, result=value(node.results[0]))
    return made  # type: ignore[no-any-return]


def renamed(node: N, names: Mapping[Value, Value]) -> N:
    if not any(value in names for value in (*node.reads, *node.results)):
        return node
    return rebuilt(node, lambda value: names.get(value, value))


def map_ops(nodes: Iterable[Node], change: Callable[[Generic], Generic]) -> tuple[Node, ...]:
    """At any depth."""

    def changed(node: Node) -> Node:
        if isinstance(node, Barrier):
            return rebuilt(node, scope=lambda old: replace(old, nodes=map_ops(old.nodes, change)))
        return change(node) if isinstance(node, Generic) else node

    return tuple(map(changed, nodes))


def typical_points(nodes: Iterable[Node], program: Graph, least: int = 1) -> int:
    """About how many points their ops run in all, and each the `least`.

    A branch counts with its longer arm.
    """

    def points(node: Node) -> int:
        if isinstance(node, Generic):
            return max(program.estimate(ix.product(node.bounds)), least)
        if not isinstance(node, Barrier):
            return 0
        once = max(
            (typical_points(each.nodes, program, least) for each in node.scopes), default=least
        )
        if isinstance(node, Repeat):
            return once * typical_count(node.count, program.typical_values)
        return once

    return sum(map(points, nodes))


def _picked(values: Sequence[Value], numbers: Iterable[int]) -> tuple[Value, ...]:
    return tuple(values[number] for number in numbers)
