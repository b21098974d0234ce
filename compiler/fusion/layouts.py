"""Lays out the tensors between layers so that a product's vectors run along its weight's columns.

    y[n, o, h, w] += x[n, c, h + i, w + j] * k[o, c, i, j]
        →     y'[p, o] += x'[p // W + i, p % W + j, c] * k[o, c, i, j]

The channels go last, and short loops over rows become one, so that register tiles are full. An op
that reads such a tensor along its channels hands the layout on. Arguments and results keep theirs.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.products import weight_product
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import simplify
from fusetune.compiler.ir.scalar import READS_LOOPS
from fusetune.compiler.ir.structured import (
    Generic,
    Node,
    Operand,
    Output,
    Reshape,
    flat_index,
    loop,
    loop_name,
)
from fusetune.compiler.ir.work import is_contraction

Runs = tuple[tuple[int, ...], ...]  # for each new axis or loop, the old ones that make it up


class _Layout(NamedTuple):
    value: Value  # as it lies in memory
    runs: Runs

    def indices(self, old: Shape, shape: Shape) -> Shape:
        parts = ([tuple(each[axis] for axis in run) for each in (old, shape)] for run in self.runs)
        return tuple(flat_index(indices, row_major(sizes)) for indices, sizes in parts)


def choose_layouts(program: Program, fixed: Container[Value], short_rows: int) -> Program:
    pinned = {*program.results, *(n.source for n in program.nodes if isinstance(n, Reshape))}
    pinned |= {value for op in program.ops for value, indices in op.inputs if indices is None}
    layouts: dict[Value, _Layout] = {}
    nodes: list[Node] = []
    for node in program.nodes:
        if isinstance(node, Generic) and not any(value in fixed for value in node.results):
            is_free = pinned.isdisjoint(node.results) and not node.is_ordered
            runs = _parallel_runs(node, fixed, layouts, short_rows) if is_free else None
            node = _reading(node, layouts)
            if runs and runs != tuple((n,) for n in node.parallel_loops):
                node = _relaid(node, runs, layouts)
        nodes.append(node)
    return program.with_nodes(nodes) if layouts else program


def _parallel_runs(
    op: Generic, fixed: Container[Value], layouts: dict[Value, _Layout], short_rows: int
) -> Runs | None:
    """The op's parallel loops in the order that its results should have."""
    if product := weight_product(op, fixed):
        units = [n for n in op.parallel_loops if op.bounds[n] == 1]
        rows = (
            [product.rows]
            if _are_short(op, product.rows, layouts, short_rows)
            else [(n,) for n in product.rows]
        )
        last = [*product.batch, *product.columns]
        if len(rows) == len(product.rows) and min(last) > max(product.rows):
            return None
        return (*((n,) for n in units), *rows, *((n,) for n in last))
    laid = (each for each in op.inputs if each.value in layouts and not is_contraction(op))
    if not (leader := max(laid, key=lambda each: len(each.variables), default=None)):
        return None
    found: list[tuple[int, ...]] = []
    for run in layouts[leader.value].runs:
        names = [sorted(ix.variables((leader.map or ())[axis])) for axis in run]
        loops = [n for each in names for n in op.parallel_loops if loop_name(n) in each]
        loops = [n for n in dict.fromkeys(loops) if not any(n in each for each in found)]
        is_whole = [op.bounds[n] for n in loops] == [leader.value.shape[axis] for axis in run]
        found += (
            [tuple(loops)]
            if is_whole and _stays_affine(op, loops, layouts)
            else [(n,) for n in loops]
        )
    return (*((n,) for n in op.parallel_loops if not any(n in each for each in found)), *found)


def _are_short(op: Generic, rows: Sequence[int], layouts: dict[Value, _Layout], limit: int) -> bool:
    """Whether the rows may be, and can be one loop without a division by a dynamic size."""
    *outer, last = (op.bounds[n] for n in rows)
    if isinstance(last, int) and last >= limit:
        return False
    return not any(map(ix.variables, [*outer, last][1:])) or _stays_affine(op, rows, layouts)


def _stays_affine(op: Generic, loops: Sequence[int], layouts: dict[Value, _Layout]) -> bool:
    """Whether these loops, as one, would need no division in an address."""
    if op.body.uses(*READS_LOOPS):
        return len(loops) == 1
    steps = row_major(tuple(op.bounds[n] for n in loops))
    for value, indices in _reading(op, layouts).inputs:
        address = flat_index(indices or (), row_major(value.shape)) if indices else 0
        slopes = [ix.coefficient(address, loop_name(n)) for n in loops]
        if slopes[-1] is None or slopes != [step * slopes[-1] for step in steps]:
            return len(loops) == 1
    return True


def _reading(op: Generic, layouts: dict[Value, _Layout]) -> Generic:
    def moved(operand: Operand) -> Operand:
        if not (layout := layouts.get(operand.value)):
            return operand
        return Operand(layout.value, layout.indices(operand.map or (), operand.value.shape))

    return replace(op, inputs=tuple(map(moved, op.inputs)))


def _relaid(op: Generic, parallel: Runs, layouts: dict[Value, _Layout]) -> Generic:
    """The op with these parallel loops. The layouts of its results are added."""
    runs = (*parallel, *((n,) for n in op.reductions))
    old_loops: dict[str, Index] = {}
    for number, run in enumerate(runs):
        sizes = tuple(op.bounds[n] for n in run)
        for position, (n, step) in enumerate(zip(run, row_major(sizes), strict=True)):
            index = loop(number) // step
            old_loops[loop_name(n)] = index % op.bounds[n] if position else index
    bounds = tuple(ix.product(op.bounds[n] for n in run) for run in runs)

    def written(output: Output) -> Output:
        value, indices, combiner = output
        units = [(axis,) for axis, index in enumerate(indices) if index == 0]
        axes = [tuple(indices.index(loop(n)) for n in run) for run in parallel]
        new = value._replace(shape=(*[1] * len(units), *bounds[: len(axes)]))
        layouts[value] = _Layout(new, (*units, *axes))
        return Output(new, (*[0] * len(units), *map(loop, range(len(axes)))), combiner)

    reductions = tuple(range(len(parallel), len(runs)))
    op = replace(op, bounds=bounds, reductions=reductions, outputs=tuple(map(written, op.outputs)))
    return op.with_indices(
        lambda i: simplify(ix.recombined(ix.substitute(i, old_loops)), op.ranges)
    )
