"""Structured ops on tensors, after MLIR's Linalg: a program is a list of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Borders, Shape, Value
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.index import Expr, Index
from fusetune.compiler.ir.ops import OPS
from fusetune.compiler.ir.ranges import Span
from fusetune.compiler.ir.scalar import READS_INPUT, READS_LOOPS, Body, BodyBuilder, relocate
from fusetune.compiler.lazy import cached_property

COMBINERS = frozenset(op.name for op in OPS.values() if op.combines)
# The combiner of a reduction that cannot be reordered: the body reads the value so far with
# `carried` (zero at the first point), and yields the next.
IN_ORDER = "in_order"


def loop_name(number: int) -> str:
    return f"d{number}"


def loop(number: int) -> Expr:
    """The index of an op's loop, for use in its maps and its body."""
    return ix.variable(loop_name(number))


def identity_map(rank: int) -> Shape:
    return tuple(map(loop, range(rank)))


def reduced_map(rank: int, axes: Sequence[int], keepdims: bool) -> Shape:
    """The output map of a reduction over `axes`."""
    return tuple(0 if a in axes else loop(a) for a in range(rank) if keepdims or a not in axes)


@lru_cache(4096)
def flat_index(indices: Shape, strides: Shape) -> Index:
    return ix.recombined(ix.total(i * n for i, n in zip(indices, strides, strict=True)))


def neutral_element(combiner: str, dtype: DType) -> float:
    """Where a reduction starts, and what an empty one gives."""
    if combiner in ("add", "bitwise_or", "bitwise_xor", IN_ORDER):
        return 0
    if combiner in ("multiply", "bitwise_and"):
        return 1 if combiner == "multiply" else -1
    if combiner in ("fmax", "fmin") and dtype.is_float:
        return math.nan
    is_maximum = "max" in combiner
    if dtype.is_integer:
        return np.iinfo(dtype.numpy).min if is_maximum else np.iinfo(dtype.numpy).max
    return (-math.inf if is_maximum else math.inf) if dtype.is_float else not is_maximum


class Operand(NamedTuple):
    """An input, and the element of it that each point of the loops reads.

    Without a map it is a table, which the body reads with `gather`.
    """

    value: Value
    map: Shape | None

    def substitute(self, values: Mapping[str, Index]) -> Operand:
        if self.map is None:
            return self
        return Operand(self.value, tuple(ix.substitute(index, values) for index in self.map))

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*map(ix.variables, self.map or ()))


class Output(NamedTuple):
    """A result. Each entry of its map is a loop, or 0 for a dimension of size one.

    `combiner` names the instruction that folds what the body yields over the reduction loops. If
    the map names those too, the result keeps the running value at each point: a scan.
    """

    value: Value
    map: Shape
    combiner: str | None = None


@dataclass(frozen=True)
class Generic:
    """A nest of loops that runs a scalar body at each point."""

    bounds: Shape
    reductions: tuple[int, ...]  # the other loops are parallel
    inputs: tuple[Operand, ...]
    outputs: tuple[Output, ...]
    body: Body

    @property
    def id(self) -> int:
        return self.outputs[0].value.id

    @cached_property
    def reads(self) -> tuple[Value, ...]:
        return tuple(operand.value for operand in self.inputs)

    @cached_property
    def results(self) -> tuple[Value, ...]:
        return tuple(output.value for output in self.outputs)

    @property
    def iterators(self) -> tuple[str, ...]:
        loops = range(len(self.bounds))
        return tuple("reduction" if number in self.reductions else "parallel" for number in loops)

    @cached_property
    def parallel_loops(self) -> tuple[int, ...]:
        return tuple(n for n in range(len(self.bounds)) if n not in self.reductions)

    @property
    def ranges(self) -> dict[str, Span]:
        return {loop_name(number): Span(0, bound) for number, bound in enumerate(self.bounds)}

    @cached_property
    def variables(self) -> frozenset[str]:
        """The symbols that it uses."""
        indices = [*self.bounds, *(index for each in self.inputs for index in each.map or ())]
        indices += [each.attribute for each in self.body.instructions if each.op in READS_LOOPS]
        return frozenset().union(*map(ix.variables, indices)).difference(self.ranges)

    @cached_property
    def is_ordered(self) -> bool:
        """Whether the reduction loops must run one point after another."""
        reduced = set(map(loop, self.reductions))
        return any(
            output.combiner == IN_ORDER or (output.combiner and not reduced.isdisjoint(output.map))
            for output in self.outputs
        )

    def with_indices(self, change: Callable[[Index], Index]) -> Generic:
        """Apply `change` to the input maps and to the index expressions in the body."""
        builder = BodyBuilder()
        yields = builder.inline(
            self.body,
            lambda old, _: (
                builder.emit(old.op, old.dtype, attribute=change(old.attribute))
                if old.op in READS_LOOPS
                else None
            ),
        )
        inputs = tuple(
            Operand(value, None if indices is None else tuple(map(change, indices)))
            for value, indices in self.inputs
        )
        return replace(self, inputs=inputs, body=builder.finish(yields))

    def tidied(self) -> Generic:
        """The same op, with each distinct input once and none that the body ignores."""
        read = {each.attribute for each in self.body.instructions if each.op in READS_INPUT}
        kept = dict.fromkeys(each for number, each in enumerate(self.inputs) if number in read)
        if len(kept) == len(self.inputs):
            return self
        numbers = {operand: number for number, operand in enumerate(kept)}
        builder = BodyBuilder()
        moved = relocate(builder, {}, [numbers.get(operand, -1) for operand in self.inputs])
        return replace(self, inputs=(*kept,), body=builder.finish(builder.inline(self.body, moved)))

    def keeping(self, results: Sequence[int]) -> Generic:
        """The op that computes only these results, and those that they are carried with."""
        numbers = sorted(results)
        builder = BodyBuilder()
        yields = builder.inline(self.body)
        while True:
            body = builder.finish(yields[number] for number in numbers)
            carried = {each.attribute for each in body.instructions if each.op == "carried"}
            if carried <= set(numbers):
                break
            numbers = sorted(carried.union(numbers))
        instructions = tuple(
            each._replace(attribute=numbers.index(each.attribute)) if each.op == "carried" else each
            for each in body.instructions
        )
        outputs = tuple(self.outputs[number] for number in numbers)
        return replace(self, outputs=outputs, body=Body(instructions, body.yields)).tidied()


@dataclass(frozen=True)
class Reshape:
    """The same elements, in row-major order, under another shape. It moves no data."""

    source: Value
    result: Value

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*map(ix.variables, self.result.shape))

    @property
    def reads(self) -> tuple[Value, ...]:
        return (self.source,)

    @property
    def results(self) -> tuple[Value, ...]:
        return (self.result,)


@dataclass(frozen=True)
class Constant:
    result: Value
    data: bytes = field(repr=False)  # row-major; a splat holds its one element once

    reads = inputs = ()

    @property
    def id(self) -> int:
        return self.result.id

    @property
    def results(self) -> tuple[Value, ...]:
        return (self.result,)

    @property
    def is_splat(self) -> bool:
        return len(self.data) == self.result.dtype.itemsize

    @property
    def array(self) -> Array:
        flat = np.frombuffer(self.data, self.result.dtype.numpy)
        shape = [ix.evaluate(size, {}) for size in self.result.shape]
        return np.broadcast_to(flat[0], shape) if self.is_splat else flat.reshape(shape)


@dataclass(frozen=True)
class Weight:
    """A tensor that is the same in every call. Its numbers are no part of the code or the hash."""

    result: Value
    known: Array | None = field(compare=False, repr=False)  # row-major. A database has none.

    reads = inputs = ()

    @property
    def id(self) -> int:
        return self.result.id

    @property
    def results(self) -> tuple[Value, ...]:
        return (self.result,)

    @cached_property
    def array(self) -> Array:
        """Random numbers stand in for those that are not known, and 0 for what may be an index."""
        if self.known is not None:
            return self.known
        shape = [ix.evaluate(size, {}) for size in self.result.shape]
        scale = 0.1 if self.result.dtype.is_float else 8 * (self.result.dtype.itemsize == 1)
        draws = np.random.default_rng(self.id).random(shape, np.float32)
        return np.asarray(draws * scale, self.result.dtype.numpy)


class Barrier:
    """A node that nothing fuses across, and that keeps its place among the others: `flow.py`."""

    results: tuple[Value, ...]

    @property
    def operands(self) -> tuple[Value, ...]:
        return ()

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return ()

    @property
    def symbols(self) -> dict[str, Span]:
        """The one that it defines, for its scopes or for the nodes after it."""
        return {}

    @cached_property
    def reads(self) -> tuple[Value, ...]:
        return (*self.operands, *(value for each in self.scopes for value in each.free))

    @property
    def has_to_run(self) -> bool:
        """Whether it matters even if no result is used."""
        return may_fail(self)

    def keeping(self, results: Sequence[int]) -> Self:
        return self


Node: TypeAlias = Generic | Reshape | Constant | Weight | Barrier


@dataclass(frozen=True)
class Scope:
    """The body of a loop, or an arm of a branch. It may read the values around it."""

    parameters: tuple[Value, ...]
    nodes: tuple[Node, ...]
    yields: tuple[Value, ...]

    @cached_property
    def reads(self) -> tuple[Value, ...]:
        return (*dict.fromkeys((*(v for node in self.nodes for v in node.reads), *self.yields)),)

    @cached_property
    def free(self) -> tuple[Value, ...]:
        own = {*self.parameters, *(value for node in self.nodes for value in node.results)}
        return tuple(value for value in self.reads if value not in own)

    def yielding(self, yields: Iterable[Value]) -> Scope:
        yields = tuple(yields)
        return Scope(self.parameters, needed_nodes(self.nodes, yields, keeps_checks=True), yields)


def all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """With those in their scopes."""
    for node in nodes:
        yield node
        for scope in node.scopes if isinstance(node, Barrier) else ():
            yield from all_nodes(scope.nodes)


def may_fail(node: Node) -> bool:
    if isinstance(node, Barrier):
        inner = (each for scope in node.scopes for each in scope.nodes)
        return hasattr(node, "message") or any(map(may_fail, inner))
    return isinstance(node, Generic) and node.body.uses("gather", "check")


def needed_nodes(
    nodes: Iterable[Node], wanted: Iterable[Value], keeps_checks: bool = False
) -> tuple[Node, ...]:
    """Without the nodes, and the results of them, that `wanted` does not depend on."""
    needed = set(wanted)
    kept: list[Node] = []
    for node in reversed(list(nodes)):
        used = [number for number, value in enumerate(node.results) if value in needed]
        if isinstance(node, Barrier) and (used or node.has_to_run):
            node = node.keeping(used)
        elif not (used or (keeps_checks and may_fail(node))):
            continue
        elif isinstance(node, Generic) and 0 < len(used) < len(node.outputs):
            node = node.keeping(used)
        kept.append(node)
        needed.update(node.reads)
    return tuple(reversed(kept))


def in_order(nodes: Sequence[Node]) -> Iterator[Node]:
    """Each after those that it reads, and otherwise as they are given."""
    waiting = {value: node for node in nodes for value in node.results}
    stack = list(reversed(nodes))
    while stack:
        if missing := [waiting[value] for value in stack[-1].reads if value in waiting]:
            stack += reversed(missing)
        elif (node := stack.pop()).results[0] in waiting:
            for value in node.results:
                del waiting[value]
            yield node


_FEWEST_IN_A_WEIGHT = 16


def is_weight(dtype: DType, count: int) -> bool:
    """Many floats or bytes are a weight. Wider integers may be indices, which must be kept."""
    is_learned = dtype.is_float or (dtype.is_integer and dtype.itemsize == 1)
    return is_learned and count >= _FEWEST_IN_A_WEIGHT


def literal(result: Value, data: bytes) -> Constant | Weight:
    constant, count = Constant(result, data), len(data) // result.dtype.itemsize
    return Weight(result, constant.array) if is_weight(result.dtype, count) else constant


STEP, DEFINED = "k", "m"  # how the name of a local symbol begins: a loop's, or one from data
FOREVER = 1 << 62  # the count of a loop that only its own condition ends
ANY_LENGTH = 1 << 40  # the most of a symbol that nothing else bounds
_USUAL_STEPS, _USUAL_LENGTH = 64, 32


def typical_count(count: Index, values: Mapping[str, int]) -> int:
    return _USUAL_STEPS if count == FOREVER else max(ix.evaluate(count, values), 0)


def typical_value(name: str, span: Span, values: Mapping[str, int]) -> int:
    """Half of the range. What data decides in a loop is taken to be its share for one step."""
    size = typical_count(span.size, values)
    if name.startswith(STEP) or size > ANY_LENGTH:
        return min(size, _USUAL_LENGTH) if size > ANY_LENGTH else size // 2
    steps = max((2 * value for each, value in values.items() if each.startswith(STEP)), default=0)
    return max(size // 2 // (steps or 1), min(size // 2, _USUAL_LENGTH))


@dataclass(frozen=True)
class Graph(Borders):
    """What to compute. Results are distinct, and each is an op's result or a reshape of one."""

    nodes: tuple[Node, ...] = field(kw_only=True)

    @cached_property
    def ops(self) -> tuple[Generic, ...]:
        """The ops that compute, in execution order, and also those in loops and branches."""
        return tuple(node for node in all_nodes(self.nodes) if isinstance(node, Generic))

    @cached_property
    def has_flow(self) -> bool:
        return any(isinstance(node, Barrier) for node in self.nodes)

    @cached_property
    def values(self) -> tuple[Value, ...]:
        """All that it defines."""
        found = [argument.value for argument in self.arguments]
        for node in all_nodes(self.nodes):
            for scope in node.scopes if isinstance(node, Barrier) else ():
                found += scope.parameters
            found += node.results
        return tuple(found)

    @cached_property
    def local_symbols(self) -> dict[str, Span]:
        """Those that get their values while it runs, with their ranges."""
        barriers = (node for node in all_nodes(self.nodes) if isinstance(node, Barrier))
        return {name: span for node in barriers for name, span in node.symbols.items()}

    @cached_property
    def typical_values(self) -> dict[str, int]:
        """Of each symbol, local ones too."""
        values = dict(self.typical_sizes)
        for name, span in self.local_symbols.items():
            values[name] = typical_value(name, span, values)
        return values

    @cached_property
    def weights(self) -> tuple[Weight, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Weight))

    @cached_property
    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.results}

    @property
    def next_id(self) -> int:
        return max((value.id for value in self.values), default=-1) + 1

    def estimate(self, index: Index) -> int:
        """The value of an expression of sizes in a typical call."""
        return index if isinstance(index, int) else ix.evaluate(index, self.typical_values)

    def with_nodes(self, nodes: Iterable[Node]) -> Self:
        """The program with these nodes, less those and the results of them that nothing needs."""
        return replace(self, nodes=needed_nodes(nodes, self.results))
