"""Finds the updated arguments whose new contents can be written straight over the old.

The code still takes the argument and the result as two arrays. Where this pass allows it, a call
may hand over the same array for both, and so save a copy.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fusetune.compiler.ir.loops import Block, Compute, Loop, View, When, map_computes, walk
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.regions import operand_region
from fusetune.compiler.ir.structured import Value
from fusetune.compiler.lowering.piecewise import split_pieces
from fusetune.compiler.lowering.tile_ops import output_region
from fusetune.compiler.lowering.tiling import depth_of

_Placed = tuple[Compute, tuple[Loop, ...]]


def allow_overwriting(
    program: Program, memory: Mapping[Value, View], kernels: Sequence[Block]
) -> tuple[list[Block], tuple[int, ...]]:
    """The kernels with those writers marked, and the numbers of the arguments."""
    # A call that fails must leave the arguments as they were.
    if not program.updated or any(op.body.uses("gather", "check") for op in program.ops):
        return list(kernels), ()
    placed = [each for block in kernels for each in _computes(block, ())]
    writers: dict[int, Compute] = {}
    for number, result in zip(
        program.updated, program.results[-len(program.updated) :], strict=True
    ):
        argument, strides = program.arguments[number]
        if strides is None and (writer := _safe_writer(placed, argument, memory, result)):
            writers[number] = writer

    def marked(compute: Compute, _: object) -> Block:
        return (replace(compute, overwrites=any(compute is each for each in writers.values())),)

    return [map_computes(block, marked) for block in kernels], tuple(writers)


def _computes(block: Block, loops: tuple[Loop, ...]) -> Iterator[_Placed]:
    for statement in block:
        if isinstance(statement, Compute):
            yield statement, loops
        elif isinstance(statement, Loop | When):
            inner = (*loops, statement) if isinstance(statement, Loop) else loops
            yield from _computes(statement.body, inner)


def _safe_writer(
    placed: list[_Placed], argument: Value, memory: Mapping[Value, View], result: Value
) -> Compute | None:
    """The one op that writes the result, if no element of the argument is read after that."""
    old, new = memory[argument], memory[result]
    positions = [n for n, (each, _) in enumerate(placed) if new in each.outputs]
    if len(positions) != 1:
        return None
    writer, its_loops = placed[positions[0]]
    output = writer.op.outputs[writer.outputs.index(new)]
    if output.combiner:
        return None
    written = output_region(output, writer.box)
    for piece in (each for each in walk(split_pieces(writer, {})) if isinstance(each, Compute)):
        for view, (_, indices) in zip(piece.inputs, piece.op.inputs, strict=True):
            if view.buffer == old.buffer and view.address(indices or ()) != new.address(output.map):
                return None
    for position, (reader, loops) in enumerate(placed):
        common = [loop for loop in loops if any(loop is each for each in its_loops)]
        for view, operand in zip(reader.inputs, reader.op.inputs, strict=True):
            if view.buffer != old.buffer or reader is writer:
                continue
            if position > positions[0] or (common and operand.value != argument):
                return None
            # Along the tile loops around both, the reader must stay within the writer's tile.
            read = operand_region(operand, reader.box, {}) if common else written
            if any(depth_of((w,), common) and r != w for r, w in zip(read, written, strict=True)):
                return None
    return writer
