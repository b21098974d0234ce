"""Loops and branches on a function's scalars, tensors and memory, as those of the IR on tensors.

A scalar is carried as a tensor of rank 0, and a memref as what its allocation holds.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader
from fusetune.compiler.frontends.mlir.memory import Allocation, Memref
from fusetune.compiler.frontends.mlir.syntax import Name, Op
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.flow import renamed
from fusetune.compiler.ir.flow_builder import close_branch, close_loop
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import Scalar
from fusetune.compiler.ir.structured import STEP, Scope, identity_map

# From the number of a step, or those of a nest of loops, and the carried items to the next ones.
Step: TypeAlias = Callable[[Any, list[Any]], Sequence[Item]]


def written_by(reader: Reader, op: Op) -> list[Allocation]:
    """The memory from outside that an op or its regions may write to."""
    items = (reader.buffers.get(name) or reader.items[name] for name in _written_names(op))
    return [*dict.fromkeys(each.buffer for each in items if isinstance(each, Memref))]


def repeated(
    reader: Reader,
    count: Index,
    initial: Sequence[Item],
    step: Step,
    memory: Sequence[Allocation] = (),
    stops: bool = False,
) -> list[Any]:
    """If it `stops`, a step gives one more scalar, which ends the loop."""
    builder = reader.builder
    if isinstance(count, int) and count <= 1:
        return list(step(0, list(initial))[: len(initial)] if count == 1 else initial)
    reader.settle_assertions()
    state = _State(reader, initial, memory)
    first = state.stored(initial)
    with reader.inside(draft := builder.draft(is_certain=not stops)):
        symbol = builder.local_symbol(STEP, count)
        parameters = [builder.new_value(each.dtype, each.shape) for each in first]
        reader.carried.update(parameters)
        items: Sequence[Any] = step(ix.variable(symbol), state.restored(parameters))
        last = state.stored(items[: len(initial)], [each.shape for each in first])
        stop = list(map(reader.stored, items[len(initial) :]))
    # What no step changes is read where it is. Carrying it would copy it.
    fixed = {p: value for p, value, new in zip(parameters, first, last, strict=True) if new == p}
    kept = [number for number, each in enumerate(parameters) if each not in fixed]
    body = Scope(
        tuple(parameters[n] for n in kept),
        tuple(renamed(node, fixed) for node in draft.nodes),
        tuple(fixed.get(each, each) for each in (*(last[n] for n in kept), *stop)),
    )
    results = iter(close_loop(builder, symbol, count, [first[n] for n in kept], body))
    return state.restored([fixed.get(each) or next(results) for each in parameters])


def nested(
    reader: Reader,
    counts: Shape,
    initial: Sequence[Item],
    step: Step,
    memory: Sequence[Allocation],
    outer: Shape = (),
) -> list[Any]:
    if not counts:
        return list(step(outer, list(initial)))

    def inner(number: Index, items: list[Item]) -> list[Item]:
        return nested(reader, counts[1:], items, step, memory, (*outer, number))

    return repeated(reader, counts[0], initial, inner, memory)


def branched(
    reader: Reader,
    condition: Scalar,
    then: Callable[[], Sequence[Item]],
    otherwise: Callable[[], Sequence[Item]],
    memory: Sequence[Allocation],
) -> list[Item]:
    builder = reader.builder
    if isinstance(truth := reader.index(condition), int):
        return list(then() if truth else otherwise())
    reader.settle_assertions()
    chosen, before = reader.stored(condition), [each.contents for each in memory]
    with reader.inside(first := builder.draft()):
        state = _State(reader, items := then(), memory)
        ones = state.stored(items)
    own = first.ranges.keys() - builder.ranges.keys()
    if any(own & ix.variables(size) for each in ones for size in each.shape):
        raise RefusalError("the size of a result comes from data")
    for allocation, contents in zip(memory, before, strict=True):
        allocation.contents = contents
    with reader.inside(second := builder.draft()):
        others = state.stored(otherwise(), [each.shape for each in ones])
    arms = first.scope((), ones), second.scope((), others)
    return state.restored(close_branch(builder, chosen, *arms))


class _State(NamedTuple):
    """Items like the models, and the memory, as tensors that lie in buffers of their own."""

    reader: Reader
    models: Sequence[Item]
    memory: Sequence[Allocation]

    def stored(self, items: Sequence[Item], shapes: Sequence[Shape] = ()) -> list[Value]:
        reader, values = self.reader, []
        for item, model in zip(items, self.models, strict=True):
            if not isinstance(item, Memref):
                values.append(reader.stored(item) if isinstance(item, Scalar) else item)
            elif item is not model:
                raise RefusalError("it can pass on only the memref that it was given")
        values += (each.contents for each in self.memory)
        return list(map(self._fitted, values, shapes or [each.shape for each in values]))

    def restored(self, values: Sequence[Value]) -> list[Item]:
        rest = iter(values)

        def item(model: Item) -> Item:
            if isinstance(model, Scalar):
                return self.reader.element(next(rest), ())
            return model if isinstance(model, Memref) else next(rest)

        items = list(map(item, self.models))
        for allocation, contents in zip(self.memory, rest, strict=True):
            allocation.contents = contents
        return items

    def _fitted(self, value: Value, shape: Shape) -> Value:
        reader, builder = self.reader, self.reader.builder
        for sizes in zip(value.shape, shape, strict=True):
            reader.equate(*sizes, "a tensor must keep its size in every step or side")
        if reader.resolved(value.shape) != reader.resolved(shape):
            value = builder.view(value, shape, identity_map(len(shape)))
        return builder.dense(builder.unviewed(value))


def _written_names(op: Op) -> list[Name]:
    """A write to what an op or a block is given may be one to any operand."""

    def shaped(each: Op) -> list[Name]:
        return [name for name in each.operands if name.type.kind != "scalar"]

    found = [name for name in op.operands if name in op.written]
    for block in (block for region in op.regions for block in region):
        names: list[Name] = []
        for each in reversed(block.ops):
            if any(name in each.results for name in names):
                names = [name for name in names if name not in each.results] + shaped(each)
            names = [*dict.fromkeys(names + _written_names(each))]
        found += [name for name in names if name not in block.arguments]
        found += shaped(op) if any(name in block.arguments for name in names) else []
    return found
