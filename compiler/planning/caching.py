"""Whether a kernel's arrays are so large that it fetches them ahead, or writes past the caches."""

from dataclasses import replace

from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.ir.loops import Nest
from fusetune.compiler.ir.program import Program
from fusetune.compiler.planning.nests import Shapes
from fusetune.compiler.schedule import Knobs
from fusetune.compiler.target import CACHE_LINE

_LONG_LINES = 8
_MOST_IN_A_LINE = 4  # vectors, for which a step is lengthened


def touched_bytes(group: Group, program: Program) -> int:
    """Outside its tile buffers."""
    staged = {value for op in group.ops[:-1] for value in op.results}
    values = {value for op in group.ops for value in op.reads + op.results} - staged
    return sum(program.estimate(value.size) * value.dtype.itemsize for value in values)


def prefetches(knobs: Knobs, share_of_l3: float) -> bool:
    return share_of_l3 > 0.5 if knobs.prefetch is None else knobs.prefetch


def streaming_nest(root: Shapes, nest: Nest, knobs: Knobs, share_of_l3: float) -> Nest | None:
    """None if it does not stream. Only whole lines do, so the knob may lengthen a step."""
    line = CACHE_LINE // min(each.dtype.itemsize for each in root.op.results)
    vectors = max(line // nest.lanes, 1)
    if knobs.stream_stores and vectors <= _MOST_IN_A_LINE:
        nest = replace(nest, unroll=-(-nest.unroll // vectors) * vectors)
    fills_lines = nest.unroll % vectors == 0
    return nest if fills_lines and _streams(root, nest, knobs, share_of_l3, line) else None


def _streams(root: Shapes, nest: Nest, knobs: Knobs, share_of_l3: float, line: int) -> bool:
    """With default tiles: rows that L3 could not keep anyway, and that can all be aligned.

    A plain store among streamed ones holds them up while it fetches its line. So rows that end
    within a line must be long, and go one at a time, whatever the knob says.
    """
    along, down = nest.vector_loop, nest.row_loop
    if root.op.reductions or along is None:
        return False
    run = root.run(along, down)
    steps = [run, *(n for strides in root.outputs for n in strides if n not in (0, 1))]
    has_whole_lines = all(each and each % line == 0 for each in steps)
    if run < _LONG_LINES * line and not has_whole_lines:
        return False
    if down is not None and any((strides[down] or 1) % line for strides in root.outputs):
        return False
    if knobs.stream_stores is not None or knobs.tile_sizes is not None:
        return bool(knobs.stream_stores)
    are_dense = all(strides[along] == 1 for strides in root.outputs)
    least = _LONG_LINES * line // 2 if has_whole_lines else 2 * _LONG_LINES * line
    return share_of_l3 > 1 and are_dense and run >= least
