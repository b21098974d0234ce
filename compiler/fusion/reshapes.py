"""Folds reshapes into the ops beside them, so that fusion can see across.

    b = reshape(a[2, 3] to [6]);  y[i] = b[i] + c[i]

    by expansion        y'[i, j] = a[i, j] + c'[i, j], where c' and y' are c and y as [2, 3]
    by linearisation    y[i] = a[i // 3, i % 3] + c[i]

While the pass runs there are no reshape nodes: an operand names its tensor's id with the shape that
it sees. A reshape is folded once that is the shape which the tensor has.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import simplify
from fusetune.compiler.ir.structured import (
    Constant,
    Generic,
    Node,
    Operand,
    Output,
    Reshape,
    loop,
    loop_name,
)
from fusetune.compiler.schedule import ReshapeFolding

Factors = list[Shape]  # for each dimension of a shape, the dimensions that it splits into

_MOST_ROUNDS = 8


def fold_reshapes(program: Program, method: ReshapeFolding, fold_unit_dims: bool) -> Program:
    if method == "none" or not any(isinstance(node, Reshape) for node in program.nodes):
        return program
    folder = _Folder(program, fold_unit_dims)
    for _ in range(_MOST_ROUNDS if method == "expansion" else 0):
        before = list(folder.nodes)
        folder.expand_consumers()
        folder.expand_producers()
        if folder.nodes == before:
            break
    return folder.finish(linearise=method == "linearisation")


def only_drops_unit_dims(reshape: Reshape) -> bool:
    before, after = reshape.source.shape, reshape.result.shape
    return len(after) < len(before) and _without_units(before) == _without_units(after)


class _Folder:
    def __init__(self, program: Program, fold_unit_dims: bool) -> None:
        self.program, self.fold_unit_dims = program, fold_unit_dims
        self.strided = {value.id for value, strides in program.arguments if strides is not None}
        self.tensors = {value.id: value for value, _ in program.arguments}
        self.nodes: list[Node] = []
        seen: dict[Value, Value] = {}
        for node in program.nodes:
            if isinstance(node, Reshape) and (fold_unit_dims or not only_drops_unit_dims(node)):
                seen[node.result] = node.result._replace(id=node.source.id)
                continue
            if isinstance(node, Generic):
                inputs = (
                    Operand(seen.get(value, value), indices) for value, indices in node.inputs
                )
                node = replace(node, inputs=tuple(inputs))
            self.nodes.append(node)
            self.tensors |= {value.id: value for value in node.results}
        self.results = [seen.get(value, value) for value in program.results]

    def expand_consumers(self) -> None:
        """An op that reads a collapsed tensor splits its loops until it sees the tensor's shape."""
        for position, op in enumerate(self.nodes):
            for number in range(len(op.inputs)) if isinstance(op, Generic) else ():
                assert isinstance(op, Generic)
                value, indices = op.inputs[number]
                factors = _factors(value.shape, self.tensors[value.id].shape, self.fold_unit_dims)
                if indices is not None and factors:
                    op = self._split(position, op, value.shape, indices, factors)

    def expand_producers(self) -> None:
        """An op whose result is expanded splits its loops until it writes that shape."""
        wanted = {value.id: [value.shape] for value in self.results}
        for position, op in reversed(list(enumerate(self.nodes))):
            if not isinstance(op, Generic):
                continue
            for number, result in enumerate(op.results):
                for shape in wanted.get(result.id, ()):
                    value, written, _ = op.outputs[number]
                    if factors := _factors(value.shape, shape, keep_units=False):
                        op = self._split(position, op, value.shape, written, factors)
            for value, indices in op.inputs:
                if indices is not None:
                    wanted.setdefault(value.id, []).append(value.shape)

    def finish(self, linearise: bool) -> Program:
        """Move what can be moved into the maps, and make the other reshapes nodes again."""
        nodes: list[Node] = []
        made: dict[Value, Value] = {}
        ids = itertools.count(self.program.next_id)
        producers = {value.id: node for node in self.nodes for value in node.results}

        def real(value: Value) -> Value:
            if value != self.tensors[value.id] and value not in made:
                made[value], node = value._replace(id=next(ids)), producers.get(value.id)
                if isinstance(node, Constant):
                    nodes.append(Constant(made[value], node.data))
                else:
                    nodes.append(Reshape(self.tensors[value.id], made[value]))
            return made.get(value, value)

        def folded(operand: Operand, op: Generic) -> Operand:
            (value, indices), tensor = operand, self.tensors[operand.value.id]
            is_alike = _without_units(value.shape) == _without_units(tensor.shape)
            in_the_way = is_alike and isinstance(producers.get(value.id), Generic)
            if (
                value == tensor
                or indices is None
                or 0 in value.shape
                or not (linearise or in_the_way)
            ):
                return Operand(real(value), indices)
            moved = _reindexed(indices, value.shape, tensor.shape)
            return Operand(tensor, tuple(simplify(index, op.ranges) for index in moved))

        for node in self.nodes:
            if isinstance(node, Generic):
                node = replace(
                    node, inputs=tuple(folded(each, node) for each in node.inputs)
                ).tidied()
            elif isinstance(node, Reshape):
                node = Reshape(self.tensors[node.source.id], node.result)
            nodes.append(node)
        results = tuple(map(real, self.results))
        return replace(self.program, results=results).with_nodes(nodes)

    def _split(
        self, position: int, op: Generic, shape: Shape, indices: Shape, factors: Factors
    ) -> Generic:
        """Split the loops that index these dimensions, where they run over the whole of them."""
        whole = _whole_loops(op)
        splits = {
            whole[index, size]: parts
            for index, size, parts in zip(indices, shape, factors, strict=True)
            if len(parts) > 1 and (index, size) in whole
        }
        if splits:
            op = self.nodes[position] = _split_loops(op, splits, self.strided)
            self.tensors |= {value.id: value for value in op.results}
        return op


def _whole_loops(op: Generic) -> dict[tuple[Index, Index], int]:
    """Each loop's number, by its index and its bound."""
    return {(loop(n), bound): n for n, bound in enumerate(op.bounds)}


def _split_loops(op: Generic, splits: Mapping[int, Shape], strided: set[int]) -> Generic:
    """Each loop in `splits` becomes several. Operands that it indexes are reshaped to match."""
    parts = [splits.get(number, (bound,)) for number, bound in enumerate(op.bounds)]
    firsts = list(itertools.accumulate(map(len, parts), initial=0))
    numbers = [range(first, stop) for first, stop in itertools.pairwise(firsts)]
    whole = _whole_loops(op)
    old_loops = {
        loop_name(n): _flat(tuple(map(loop, new)), parts[n]) for n, new in enumerate(numbers)
    }

    def reshaped(value: Value, indices: Shape) -> tuple[Value, Shape]:
        dims: list[tuple[Index, Index]] = []
        for index, size in zip(indices, value.shape, strict=True):
            if (n := whole.get((index, size))) is not None and value.id not in strided:
                dims += zip(parts[n], map(loop, numbers[n]), strict=True)
            else:
                dims.append((size, ix.substitute(index, old_loops)))
        return value._replace(shape=tuple(d[0] for d in dims)), tuple(d[1] for d in dims)

    return Generic(
        bounds=tuple(itertools.chain(*parts)),
        reductions=tuple(new for old in op.reductions for new in numbers[old]),
        inputs=tuple(e if e.map is None else Operand(*reshaped(e.value, e.map)) for e in op.inputs),
        outputs=tuple(Output(*reshaped(e.value, e.map), e.combiner) for e in op.outputs),
        body=op.with_indices(lambda index: ix.substitute(index, old_loops)).body,
    )


def _factors(shape: Shape, other: Shape, keep_units: bool) -> Factors | None:
    """How `shape` splits so that no dimension straddles two of `other`. None if it cannot."""
    if shape == other or 0 in shape:
        return None
    pending, factors = list(other), []
    for size in shape:
        parts: list[Index] = []
        if size == 1 and pending[:1] == [1]:
            pending.pop(0)
        while size != 1 and pending:
            if pending[0] == 1:
                parts += [pending.pop(0)][: int(keep_units)]
            elif size % pending[0] == 0:
                parts.append(pending[0])
                size //= pending.pop(0)
            elif pending[0] % size == 0:
                parts.append(size)
                size, pending[0] = 1, pending[0] // size
            else:
                return None
        if size != 1:
            return None
        factors.append(tuple(parts))
    if keep_units and factors and factors[-1]:
        factors[-1] += tuple(pending)
    return factors


def _reindexed(indices: Shape, shape: Shape, other: Shape) -> Shape:
    """The indices of the same element under the shape `other`."""
    moved: list[Index] = []
    for own, others in _matching_runs(shape, other):
        flat, sizes = _flat(indices[own], shape[own]), other[others]
        for axis, (size, stride) in enumerate(zip(sizes, row_major(sizes), strict=True)):
            is_outermost = not _without_units(sizes[:axis])
            moved.append(
                0 if size == 1 else flat // stride if is_outermost else flat // stride % size
            )
    return tuple(moved)


def _matching_runs(shape: Shape, other: Shape) -> Iterator[tuple[slice, slice]]:
    """Runs of dimensions, in the one shape and the other, that hold the same elements."""
    ends = {ix.product(other[:end]): end for end in range(len(other) + 1)}
    start = other_start = 0
    for end in range(1, len(shape)):
        other_end = ends.get(ix.product(shape[:end]), 0)
        if other_start < other_end < len(other):
            yield slice(start, end), slice(other_start, other_end)
            start, other_start = end, other_end
    yield slice(start, None), slice(other_start, None)


def _flat(indices: Shape, shape: Shape) -> Index:
    steps = zip(indices, row_major(shape), shape, strict=True)
    return ix.total(index * stride for index, stride, size in steps if size != 1)


def _without_units(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
