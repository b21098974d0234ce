"""Padding and packing: an op works on copies of its operands' tiles, in boxes of a fixed size.

                                           a' = zeros[4, 7];  a'[:, :s] = a[t:t+4, u:u+s]
    c[…] += a[t:t+4, u:u+s] @ b[…]    →    b' = zeros[7, 5];  b'[:s, :] = b[u:u+s, v:v+5]
                                           c[…] += a' @ b'

A copy that is lifted out of loops that it depends on gets a place for each of their tiles. That of
a weight is lifted out of the call itself.
"""

import math
from dataclasses import replace

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Block, Buffer, Compute, Loop, Statement, View, When, guarded
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import Ranges, Span, image, upper_bound
from fusetune.compiler.ir.regions import Box, largest_size, operand_region
from fusetune.compiler.ir.structured import Operand, loop_name
from fusetune.compiler.lowering.padding_values import padding_values
from fusetune.compiler.lowering.tile_ops import copy, fill, tile_view
from fusetune.compiler.lowering.tiling import depth_of
from fusetune.compiler.planning.kernels import KernelPlan, axis_order
from fusetune.compiler.target import Target

_MANY_READS = 7


def pad_and_pack(
    block: Block, plan: KernelPlan, program: Program, target: Target
) -> tuple[Block, Block, list[str]]:
    """Also gives the copies of weights, and the reason for each op that is not padded as asked."""
    padder = _Padder(plan, program, target)
    return padder.block(block, []), tuple(padder.once), padder.notes


class _Padder:
    def __init__(self, plan: KernelPlan, program: Program, target: Target) -> None:
        self.plan, self.program = plan, program
        self.near_bytes = target.caches[2] // 4
        self.notes: list[str] = []
        self.once: list[Statement] = []
        self.levels: list[list[Statement]] = []  # what stands so far in each enclosing loop
        self.written_at: dict[Buffer, int] = {}

    def block(self, block: Block, loops: list[Loop]) -> Block:
        if len(block) == 1 and isinstance(guard := block[0], When):
            return (replace(guard, body=self.block(guard.body, loops)),)
        self.levels.append([])
        for statement in block:
            if isinstance(statement, Loop):
                statement = replace(statement, body=self.block(statement.body, [*loops, statement]))
            if isinstance(statement, Compute) and statement.stage is not None:
                self._compute(statement, statement.stage, loops)
            else:
                self.levels[-1].append(statement)
        return tuple(self.levels.pop())

    def _compute(self, compute: Compute, number: int, loops: list[Loop]) -> None:
        op, stage, fixed = compute.op, self.plan.stages[number], self.plan.group.fixed
        ranges = {name: span for each in loops for name, span in each.ranges.items()}
        self.written_at |= {view.buffer: len(loops) for view in compute.outputs}
        outputs = [Operand(value, indices) for value, indices, _ in op.outputs]
        box, values = compute.box, [0.0] * len(op.inputs)
        if self.plan.tile_tail == "pad":
            found = self._padding(compute, outputs, ranges)
            if isinstance(found, str):
                self.notes.append(f"%{op.id} is not padded: {found}")
            else:
                box, values = found

        def grows(operand: Operand) -> bool:
            return any(_grows(index, compute.box, box) for index in operand.map or ())

        def staged(name: str, operand: Operand, level: int) -> tuple[View, Box, Box, list[Loop]]:
            """A buffer for the operand's tile, the tile, its padded box, and the loops crossed."""
            valid = operand_region(operand, compute.box, ranges)
            bounding = _bounding_box(operand, compute.box, box, ranges)
            assert bounding
            padded, sizes = bounding
            order = axis_order(operand.map or (), stage.nest, operand.value in fixed)
            view = tile_view(
                name, operand.value.dtype, padded, sizes, order, stage.nest.lanes, level
            )
            crossed = [each for each in loops[level:] if depth_of(valid + padded, [each])]
            return _with_places(view, crossed), valid, padded, crossed

        def is_static(operand: Operand) -> bool:
            """Whether its copy is of the same elements in every call."""
            view, valid, padded, crossed = staged("", operand, 0)
            sizes = [view.buffer.size, view.offset, *(n for span in valid + padded for n in span)]
            named = {name for each in crossed for name in each.ranges}
            return all(ix.variables(size) <= named for size in sizes)

        inputs = list(compute.inputs)
        for position, operand in enumerate(op.inputs):
            if stage.packs[position] or grows(operand):
                hoist = stage.hoists[position] if stage.hoists else None
                level = self._level(operand, compute, inputs[position], loops, hoist, ranges)
                name = f"pack{op.id}_{position}"
                is_kept = hoist is None and operand.value in fixed and is_static(operand)
                view, valid, padded, crossed = staged(name, operand, 0 if is_kept else level)
                if is_kept:
                    view, level = view._replace(buffer=view.buffer._replace(kind="kept")), 0
                elif hoist is None and crossed and not self._pays(view, loops[level:], crossed):
                    level = max(depth_of(valid + padded, loops), self.plan.parallel_loops)
                    view, valid, padded, crossed = staged(name, operand, level)
                body = _filled(view, operand, valid, padded, values[position])
                body += (copy(inputs[position], view, operand.value, valid),)
                for each in reversed(crossed):
                    threaded = level == 0 and self.plan.parallel_loops > 0
                    body = (replace(each, body=body, parallel=threaded),)
                (self.once if is_kept else self.levels[level]).extend(body)
                inputs[position] = view

        after: list[Statement] = []

        def written(name: str, operand: Operand, real: View) -> View:
            if not grows(operand):
                return real
            view, valid, padded, _ = staged(name, operand, len(loops))
            if compute.resumes:
                self.levels[-1] += _filled(view, operand, valid, padded, 0)
                self.levels[-1].append(copy(real, view, operand.value, valid))
            after.append(copy(view, real, operand.value, valid))
            return view

        results = zip(outputs, compute.outputs, strict=True)
        errors = zip(outputs, compute.errors, strict=False)
        compute = replace(
            compute,
            box=box,
            inputs=tuple(inputs),
            outputs=tuple(written(f"padded{o.value.id}", o, view) for o, view in results),
            errors=tuple(view and written(f"lost{o.value.id}", o, view) for o, view in errors),
        )
        self.levels[-1] += [compute, *after]

    def _pays(self, pack: View, left: list[Loop], crossed: list[Loop]) -> bool:
        """A copy that is no nearer than its source must be read many times."""
        estimate, buffer = self.program.estimate, pack.buffer
        reads = math.prod(estimate(each.stop) / each.step for each in left if each not in crossed)
        size = estimate(buffer.size) * buffer.dtype.itemsize
        return size <= self.near_bytes or reads >= _MANY_READS

    def _padding(
        self, compute: Compute, outputs: list[Operand], ranges: Ranges
    ) -> tuple[Box, list[float]] | str:
        """The static box and a value to pad each input with, or why there are none."""
        op = compute.op
        box = tuple(Span(span.start, largest_size(span, span.size, ranges)) for span in compute.box)
        box = tuple(
            Span(span.start, min(span.size, bound))
            if isinstance(span.size, int) and isinstance(bound, int)
            else span
            for span, bound in zip(box, op.bounds, strict=True)
        )
        values = padding_values(op, [n for n, span in enumerate(box) if span != compute.box[n]])
        for position, operand in enumerate([*op.inputs, *outputs]):
            region = operand_region(operand, compute.box, ranges)
            if all(isinstance(span.size, int) for span in region):
                continue
            is_output = position >= len(op.inputs)
            name = f"{'output' if is_output else 'input'} {operand.value}"
            if region == tuple(Span(0, size) for size in operand.value.shape):
                return f"{name} has a dynamic shape and is no slice of anything"
            if self.plan.pad_inputs_only if is_output else values is None:
                return f"{name} has a dynamic tile and no padding value"
        if not all(isinstance(span.size, int) for span in box):
            return "its tile has no static bounding box"
        for operand in op.inputs:
            if not _bounding_box(operand, compute.box, box, ranges):
                return f"input {operand.value} has no static bounding box"
        return "no value leaves its result as it is" if values is None else (box, values)

    def _level(
        self,
        operand: Operand,
        compute: Compute,
        source: View,
        loops: list[Loop],
        hoist: int | None,
        ranges: Ranges,
    ) -> int:
        """How many tile loops stand around the copy."""
        if hoist is not None:
            level = len(loops) - hoist
        else:
            region = operand_region(operand, compute.box, ranges)
            repeating = (n for n, each in enumerate(loops) if not depth_of(region, [each]))
            level = next(repeating, len(loops))
        lowest = min(self.written_at.get(source.buffer, 0), len(loops))  # a sweep may have ended
        level = max(level, lowest)
        # Nothing can stand between two loops that share their threads.
        if 0 < level < self.plan.parallel_loops:
            return self.plan.parallel_loops if lowest else 0
        return level


def _grows(index: Index, box: Box, padded: Box) -> bool:
    return any(
        loop_name(n) in ix.variables(index) for n, span in enumerate(box) if span != padded[n]
    )


def _bounding_box(
    operand: Operand, box: Box, padded: Box, ranges: Ranges
) -> tuple[Box, Shape] | None:
    """What the padded loops read of an operand, and sizes that hold it in every tile."""
    region = list(operand_region(operand, box, ranges))
    limits = list(operand.value.shape)
    for axis, index in enumerate(operand.map or ()):
        if _grows(index, box, padded):
            span = image(index, {loop_name(n): span for n, span in enumerate(padded)})
            if span is None or math.isinf(most := upper_bound(span.size, ranges)):
                return None
            region[axis], limits[axis] = span, int(most)
    return tuple(region), tuple(map(largest_size, region, limits, [ranges] * len(region)))


def _with_places(view: View, crossed: list[Loop]) -> View:
    """Give the buffer a place for each tile of these loops."""
    buffer, offset, strides, _ = view
    for each in reversed(crossed):
        # A tail may cut the last tile up, so a reader finds the tile that its own start lies in.
        number = ix.variable(each.variable) // each.step
        whole = {each.variable: number * each.step}
        if each.size:
            whole[each.size] = ix.minimum(each.step, each.stop - number * each.step)
        offset = ix.substitute(offset, whole) + number * buffer.size
        buffer = buffer._replace(size=buffer.size * ix.ceil_divide(each.stop, each.step))
    return View(buffer, offset, strides)


def _filled(view: View, operand: Operand, valid: Box, padded: Box, number: float) -> Block:
    """Set the box to the padding value, unless the tile fills it."""
    missing = ix.total(box.size - tile.size for box, tile in zip(padded, valid, strict=True))
    return guarded([missing - 1], (fill(view, operand.value, padded, number),), {})
