"""A loop of small independent steps becomes ops with one more loop, and so runs on vectors.

repeat k < n: update y[k] with sum over j of a[k, j]     →     y[i] = sum over j of a[i, j]
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fusetune.compiler.flow.folding import fold_scalar_loop
from fusetune.compiler.flow.independence import is_independent
from fusetune.compiler.flow.rewriting import Rewriter, whole
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.flow import Choice, Repeat, Update, renamed
from fusetune.compiler.ir.flow_builder import speculated
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import simplify
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, select
from fusetune.compiler.ir.structured import Generic, Node, Operand, Output, loop, loop_name

_LARGEST_STEP = 1 << 12  # elements of a tensor. Beyond that, a step fills vectors by itself.
_FEWEST_STEPS = 4
_MOST_WASTED = 64  # points of an op that is computed even where its branch is not taken


class _NoWideningError(Exception):
    pass


def widen_loop(repeat: Repeat, rewriter: Rewriter) -> list[Node] | None:
    is_short = isinstance(repeat.count, int) and repeat.count < _FEWEST_STEPS
    if is_short or not is_independent(repeat, rewriter.ranges):
        return None
    try:
        names: dict[Value, Value] = {}
        nodes = list(_straightened(repeat.body.nodes, names, rewriter, ()))
        yields = [names.get(value, value) for value in repeat.body.yields]
        return list(_widened(repeat, nodes, yields, rewriter))
    except _NoWideningError:
        return None


def _straightened(
    nodes: Sequence[Node],
    names: dict[Value, Value],
    rewriter: Rewriter,
    conditions: tuple[tuple[Value, bool], ...],
) -> Iterator[Generic | Update]:
    """Without loops and branches. The `conditions` of the arms around them become selects."""
    for node in (renamed(each, names) for each in nodes):
        if isinstance(node, Repeat) and (folded := fold_scalar_loop(node, rewriter)):
            yield from _straightened(folded, names, rewriter, conditions)
        elif isinstance(node, Choice):
            yield from _both_arms(node, names, rewriter, conditions)
        elif isinstance(node, Update):
            part = node.part
            for condition, expected in conditions:
                sides = [whole(part), Operand(node.target, node.window)][:: 1 if expected else -1]
                part = rewriter.value(part.dtype, part.shape)
                yield rewriter.pointwise(part, [whole(condition), *sides], _selected)
            yield replace(node, part=part)
        elif isinstance(node, Generic):
            is_long = rewriter.program.estimate(ix.product(node.bounds)) > _MOST_WASTED
            if conditions and (is_long or node.body.uses("gather")):
                raise _NoWideningError
            for condition, expected in conditions:
                node = speculated(node, condition, expected)
            yield node
        else:
            raise _NoWideningError


def _both_arms(
    choice: Choice,
    names: dict[Value, Value],
    rewriter: Rewriter,
    conditions: tuple[tuple[Value, bool], ...],
) -> Iterator[Generic | Update]:
    """The second arm goes on with the tensors as the first has left them."""
    origins: dict[Value, Value] = {}
    latest: dict[Value, Value] = {}
    ends = []
    for arm, expected in zip(choice.arms, (True, False), strict=True):
        own = dict(latest)
        inner = (*conditions, (choice.condition, expected))
        for node in _straightened(arm.nodes, own, rewriter, inner):
            if isinstance(node, Update):
                origins[node.results[0]] = origin = origins.get(node.target, node.target)
                if latest.get(origin, origin) != node.target:
                    raise _NoWideningError
                latest[origin] = node.results[0]
            yield node
        ends.append([own.get(value, value) for value in arm.yields])
    sources = [{origins.get(value, value) for value in pair} for pair in zip(*ends, strict=True)]
    for result, one, other, source in zip(choice.results, *ends, sources, strict=True):
        if len(source) == 1 and sources.count(source) == 1 and latest.keys() >= source:
            names[result] = latest[origins.get(one, one)]
        elif latest.keys().isdisjoint(source):
            yield rewriter.pointwise(
                result, [*map(whole, (choice.condition, one, other))], _selected
            )
        else:
            raise _NoWideningError
    if len(latest) > sum(result in names for result in choice.results):
        raise _NoWideningError


def _widened(
    repeat: Repeat, nodes: Sequence[Generic | Update], yields: Sequence[Value], rewriter: Rewriter
) -> Iterator[Node]:
    count = simplify(ix.maximum(repeat.count, 0), rewriter.ranges)
    names = dict(zip(repeat.body.parameters, repeat.initial, strict=True))
    carried = set(names.values()) | set(repeat.results)
    names |= zip(yields, repeat.results, strict=True)
    if len(names) < 2 * len(yields) or not set(repeat.body.free).isdisjoint(repeat.initial):
        raise _NoWideningError
    wide: dict[Value, Value] = {}

    def moved(rank: int) -> dict[str, Index]:
        return {repeat.step: loop(0), **{loop_name(n): loop(n + 1) for n in range(rank)}}

    def widened(value: Value) -> Value:
        is_large = rewriter.program.estimate(value.size) > _LARGEST_STEP
        if is_large or any(repeat.step in ix.variables(size) for size in value.shape):
            raise _NoWideningError
        return wide.setdefault(value, rewriter.value(value.dtype, (count, *value.shape)))

    def operand(old: Operand) -> Operand:
        if old.value in wide and old.map is None:
            raise _NoWideningError
        return Operand(wide[old.value], (loop(0), *(old.map or ()))) if old.value in wide else old

    for node in (renamed(each, names) for each in nodes):
        if isinstance(node, Update):
            values = moved(len(node.part.shape))
            window = tuple(ix.substitute(index, values) for index in node.window)
            slopes = [ix.coefficient(index, loop_name(0)) for index in window]
            if node.target not in carried or None in slopes:
                raise _NoWideningError
            carried.update(node.results)
            if node.part not in wide:
                spread = whole(node.part).substitute(values)
                yield rewriter.pointwise(part := widened(node.part), [spread])
                del wide[node.part]
            else:
                part = wide[node.part]
            yield Update(node.target, part, window, node.results)
        elif repeat.step in node.variables or not wide.keys().isdisjoint(node.reads):
            if any(repeat.step in ix.variables(bound) for bound in node.bounds):
                raise _NoWideningError
            values = moved(len(node.bounds))
            op = node.with_indices(lambda index: ix.substitute(index, values))  # noqa: B023
            outputs = tuple(
                Output(widened(value), (loop(0), *(ix.substitute(n, values) for n in at)), combiner)
                for value, at, combiner in op.outputs
            )
            reductions = tuple(number + 1 for number in op.reductions)
            yield Generic(
                (count, *op.bounds), reductions, (*map(operand, op.inputs),), outputs, op.body
            )
        else:
            yield node


def _selected(_: BodyBuilder, condition: Scalar, one: Scalar, other: Scalar) -> Scalar:
    return select(condition, one, other)
