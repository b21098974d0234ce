"""`linalg.generic`, as which the named ops are read too."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fusetune.compiler.frontends.mlir import memref
from fusetune.compiler.frontends.mlir.carrying import nested, written_by
from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule, contents
from fusetune.compiler.frontends.mlir.loops import LOOPS
from fusetune.compiler.frontends.mlir.memory import Memref
from fusetune.compiler.frontends.mlir.overlap import MemrefAccess, Overlap
from fusetune.compiler.frontends.mlir.recurrences import Recurrence
from fusetune.compiler.frontends.mlir.reductions import Destination, build_results
from fusetune.compiler.frontends.mlir.scope import Recall, Scope
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.ranges import image
from fusetune.compiler.ir.scalar import Scalar
from fusetune.compiler.ir.structured import identity_map, loop, loop_name

_STATEMENTS = {*LOOPS, "affine.store", "memref.store"}  # that no op of the IR can hold


class _LoopNest:
    """A `linalg.generic` and what its operands held before it."""

    def __init__(self, reader: Reader, op: Op, operands: Sequence[Any]) -> None:
        self.reader, self.op, self.operands = reader, op, operands
        self.count = count = len(operands) - len(op.regions[0][0].ops[-1].operands)  # of inputs
        self.maps = maps = [each.results for each in op.attributes["indexing_maps"]]
        self.items = [each if isinstance(each, Scalar) else contents(each) for each in operands]
        shaped = [pair for pair in zip(self.items, maps, strict=True) if isinstance(pair[0], Value)]
        self.bounds = bounds_of(reader, len(op.attributes["indexing_maps"][0].variables), shaped)
        self.targets = [
            _part_written(reader, contents(o), m)
            for o, m in zip(operands[count:], maps[count:], strict=True)
        ]

    def body(self, recall: Recall, carries: bool) -> list[Scalar]:
        """What a point yields. Unless it carries, a reduction too is read through `recall`."""
        reader, arguments = self.reader, []
        reader.scope.recall = recall
        for number, item in enumerate(self.items):
            output = number - self.count
            if output < 0:
                value = item if isinstance(item, Scalar) else _read(reader, item, self.maps[number])
            elif carries and self.targets[output].reductions(self.bounds):
                value = reader.body.emit("carried", item.dtype, attribute=output)
            else:
                value = reader.element(*self.targets[output])
            memory = self.operands[number]
            is_memory = isinstance(memory, Memref) and not (carries and output >= 0)
            arguments.append(recall(memory, self.maps[number], value) if is_memory else value)
        return reader.run(self.op, arguments)

    def results(self, scope: Scope, yields: Sequence[Scalar]) -> list[Value]:
        """The new contents of the outputs."""
        reader, count = self.reader, self.count
        if not self.targets:
            reader.assert_everywhere(scope)
        results = build_results(reader, scope, self.targets, yields)
        for number, (old, at) in enumerate(
            zip(self.operands[count:], self.maps[count:], strict=True)
        ):
            if self.targets[number].init != (whole := contents(old)):
                steps = (1,) * len(at)
                results[number] = pieces.insert(
                    reader.builder, whole, results[number], _starts(at), steps
                )
        return results

    def run_in_order(self) -> list[Item]:
        """As loops that load and store, in whose body anything may stand."""
        reader, count = self.reader, self.count
        operands = [Memref.holding(n) if isinstance(n, Value) else n for n in self.operands]

        def step(point: Shape, _: list[Item]) -> list[Item]:
            at = {loop_name(number): index for number, index in enumerate(point)}
            places = [[reader.body.index(ix.substitute(i, at)) for i in m] for m in self.maps]
            arguments = [
                each if isinstance(each, Scalar) else memref.load(reader, each, place)
                for each, place in zip(operands, places, strict=True)
            ]
            outer, reader.point = reader.point, point
            for number, scalar in enumerate(reader.run(self.op, arguments), count):
                memref.store(reader, scalar, operands[number], places[number])
            reader.point = outer
            return []

        memory = [*(each.buffer for each in operands[count:]), *written_by(reader, self.op)]
        nested(reader, self.bounds, [], step, [*dict.fromkeys(memory)])
        pairs = zip(operands[count:], self.operands[count:], strict=True)
        return [new.read() for new, old in pairs if new is not old]


def _generic(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    nest, reads = _LoopNest(reader, op, operands), list[MemrefAccess]()
    if any(each.name in _STATEMENTS for each in op.inner_ops()):
        return nest.run_in_order()

    def note(memory: Memref, indices: Shape, value: Scalar) -> Scalar:
        reads.append(MemrefAccess(memory, indices))
        return value

    outs = operands[nest.count :]
    pairs = enumerate(zip(outs, nest.maps[nest.count :], strict=True))
    stores = {number: MemrefAccess(*pair) for number, pair in pairs if isinstance(pair[0], Memref)}
    overlap = Overlap(reader, nest.bounds, stores)
    with reader.within(Scope(nest.bounds)) as scope:
        yields = nest.body(note, carries=True)
        # An output that meets only itself is a reduction, which needs nothing more.
        reads += [
            s for n, s in stores.items() if any(w.output != n for w in overlap.earlier_writes(s))
        ]
        is_recurrence = any(map(overlap.earlier_writes, reads))
        every = [*reads, *stores.values()] if is_recurrence else []
        writes = [write for read in every for write in overlap.earlier_writes(read)]
    if not is_recurrence:
        return deliver(outs, nest.results(scope, yields))
    recurrence = Recurrence(reader, overlap, writes)
    if len(stores) < len(outs) or not recurrence.is_short:
        return nest.run_in_order()
    recurrence.scan(partial(nest.body, carries=False))
    return []


def bounds_of(reader: Reader, rank: int, operands: Sequence[tuple[Any, Shape]]) -> Shape:
    """Each loop runs over the dimensions that it indexes by itself, which must agree."""
    bounds = []
    for index in identity_map(rank):
        sizes = [
            n
            for value, indices in operands
            for i, n in zip(indices, value.shape, strict=True)
            if i == index
        ]
        if not sizes:
            raise RefusalError(f"no operand gives the loop {index} a size")
        for size in sizes[1:]:
            reader.equate(sizes[0], size)
        bounds.append(min(reader.resolved(sizes), key=lambda size: not isinstance(size, int)))
    return reader.resolved(bounds)


def _read(reader: Reader, value: Value, indices: Shape) -> Scalar:
    """MLIR takes on trust that a window or a stride stays inside a dynamic size. We check."""
    bounds = reader.scope.bounds or ()
    if any(map(ix.calls, indices)):
        may_wrap = any(map(reader.magnitudes.may_wrap, indices))
        return reader.extract(
            value, [*map(reader.computed if may_wrap else reader.body.index, indices)]
        )
    for index, size in zip(indices, value.shape, strict=True):
        if ix.as_atom(index) is None and (span := image(index, reader.ranges)):
            for margin in (span.start, size - span.stop):
                reader.require(reader.unless_empty(margin, bounds), "an operand is too small")
    return reader.element(value, indices)


def _starts(indices: Shape) -> Shape:
    return tuple(index if isinstance(index, int) else 0 for index in indices)


def _part_written(reader: Reader, init: Value, indices: Shape) -> Destination:
    """A constant in an output's map picks one slice of it. The rest keeps its contents."""
    loops = [index for index in indices if not isinstance(index, int)]
    if len(set(loops)) < len(loops) or any(ix.calls(i) or not ix.as_atom(i) for i in loops):
        raise RefusalError("the map of an output must hold distinct loops and constants")
    shape = list(reader.resolved(init.shape))
    for axis, index in enumerate(indices):
        if isinstance(index, int):
            reader.require(ix.minimum(index, shape[axis] - 1 - index), "an output is too small")
            shape[axis] = 1
    if tuple(shape) != reader.resolved(init.shape):
        shifted = tuple(loop(axis) + start for axis, start in enumerate(_starts(indices)))
        init = reader.view(init, tuple(shape), shifted)
    return Destination(init, tuple(0 if isinstance(index, int) else index for index in indices))


def deliver(outs: Sequence[Value | Memref], results: Sequence[Value]) -> list[Item]:
    returned: list[Item] = []
    for out, result in zip(outs, results, strict=True):
        (out.write if isinstance(out, Memref) else returned.append)(result)
    return returned


def _index(reader: Reader, op: Op) -> Item:
    number = op.attributes["dim"]
    return reader.body.index(reader.point[number] if reader.scope.bounds is None else loop(number))


RULES: dict[str, Rule] = {"linalg.generic": _generic, "linalg.index": _index}
