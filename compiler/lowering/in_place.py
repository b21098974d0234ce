"""Finds the results that can be written straight over the tensors that they replace.

For an updated argument the code still takes it and the result as two arrays. Where this pass
allows it, a call may hand over the same array for both, and so save a copy.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.flow import Update
from fusetune.compiler.ir.loops import Block, Buffer, Compute, Loop, View, When, map_computes, walk
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import Ranges
from fusetune.compiler.ir.regions import may_overlap, operand_region
from fusetune.compiler.ir.structured import Operand, may_fail
from fusetune.compiler.lowering.piecewise import split_pieces
from fusetune.compiler.lowering.tile_ops import output_region
from fusetune.compiler.lowering.tiling import depth_of

_Placed = tuple[Compute, tuple[Loop, ...]]


def allow_overwriting(
    program: Program, memory: Mapping[Value, View], kernels: Sequence[Block]
) -> tuple[list[Block], tuple[int, ...]]:
    """The kernels with those writers marked, and the numbers of the arguments."""
    blocks, numbers = list(kernels), []
    # A call that fails must leave the arguments as they were.
    updated = () if any(map(may_fail, program.ops)) else program.updated
    for number, result in zip(updated, program.results[-len(updated) :], strict=False):
        argument, strides = program.arguments[number]
        own = memory[result].buffer
        if strides is None and (found := written_over(blocks, own, memory[argument], None, {})):
            blocks = found
            numbers.append(number)
    return blocks, tuple(numbers)


def written_over(
    kernels: Sequence[Block], result: Buffer, place: View, update: Update | None, ranges: Ranges
) -> list[Block] | None:
    """The kernels, if no element of `place` is read after `result` has been written there.

    It is a whole tensor, or the window of an `update`. They then write to that window.
    """
    placed = [each for block in kernels for each in _computes(block, ())]
    positions = [n for n, (each, _) in enumerate(placed) if result in _buffers(each.outputs)]
    if len(positions) != 1 or (update and any(result in _buffers(n.inputs) for n, _ in placed)):
        return None
    writer, its_loops = placed[positions[0]]
    number = _buffers(writer.outputs).index(result)
    output, own = writer.op.outputs[number], writer.outputs[number]
    if update and own != View.dense(result, update.part.shape):
        return None
    place = place if update else own._replace(buffer=place.buffer)

    def meets(view: View, operand: Operand, bounds: Shape) -> bool:
        if view.buffer != place.buffer or not update or operand.value.shape != update.target.shape:
            return view.buffer == place.buffer
        return may_overlap((operand.map, bounds), (update.window, update.part.shape), ranges)

    def reads(compute: Compute) -> list[tuple[View, Operand]]:
        pairs = zip(compute.inputs, compute.op.inputs, strict=True)
        return [pair for pair in pairs if meets(*pair, compute.op.bounds)]

    for piece in (each for each in walk(split_pieces(writer, {})) if isinstance(each, Compute)):
        for view, (_, indices) in reads(piece):
            is_same = indices is not None and view.address(indices) == place.address(output.map)
            if output.combiner or not is_same:
                return None
    written, is_read = output_region(output, writer.box), bool(reads(writer))
    for position, (reader, loops) in enumerate(placed):
        common = [loop for loop in loops if any(loop is each for each in its_loops)]
        for _, operand in reads(reader) if reader is not writer else ():
            is_alike = not (update or output.combiner) and operand.value.shape == output.value.shape
            if position > positions[0] or (common and not is_alike):
                return None
            # Along the tile loops around both, the reader must stay within the writer's tile.
            read = operand_region(operand, reader.box, {}) if common else written
            if any(depth_of((w,), common) and r != w for r, w in zip(read, written, strict=True)):
                return None
            is_read |= bool(common)
    outputs = tuple(place if update and each is own else each for each in writer.outputs)
    overwrites = writer.overwrites or is_read  # what it has just read is in the cache anyway
    streams = writer.streams and not overwrites
    changed = replace(writer, outputs=outputs, overwrites=overwrites, streams=streams)

    def redirected(compute: Compute, _: Ranges) -> Block:
        ahead = tuple(each for each in compute.ahead if not update or each.buffer != result)
        return (replace(changed if compute is writer else compute, ahead=ahead),)

    return [map_computes(block, redirected) for block in kernels]


def _buffers(views: Sequence[View]) -> list[Buffer]:
    return [view.buffer for view in views]


def _computes(block: Block, loops: tuple[Loop, ...]) -> Iterator[_Placed]:
    for statement in block:
        if isinstance(statement, Compute):
            yield statement, loops
        elif isinstance(statement, Loop | When):
            inner = (*loops, statement) if isinstance(statement, Loop) else loops
            yield from _computes(statement.body, inner)
