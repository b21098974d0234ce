"""Tile buffers, and the small ops that transforms add around them: fills, copies and sums."""

from collections.abc import Sequence

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Buffer, Compute, View
from fusetune.compiler.ir.ranges import Span
from fusetune.compiler.ir.regions import Box
from fusetune.compiler.ir.scalar import Body, Instruction
from fusetune.compiler.ir.structured import Generic, Operand, Output, identity_map
from fusetune.compiler.planning.kernels import tile_strides

# A float sum adds this many terms one after another, and no more, to keep its error small.
LONGEST_RUN = 32


def tile_view(
    name: str,
    dtype: DType,
    region: Box,
    sizes: Shape,
    order: Sequence[int],
    lanes: int,
    level: int,
    ring: tuple[int, int] | None = None,
) -> View:
    """A new buffer that holds `region` of a tensor, and is filled inside `level` tile loops."""
    if ring:
        axis, rows = ring
        sizes = (*sizes[:axis], rows, *sizes[axis + 1 :])
        region = (*region[:axis], Span(0, rows), *region[axis + 1 :])
    strides, size = tile_strides(sizes, order, lanes)
    origin = ix.total(span.start * stride for span, stride in zip(region, strides, strict=True))
    return View(Buffer(name, dtype, size, "private" if level else "shared"), -origin, strides, ring)


def output_region(output: Output, box: Box) -> Box:
    spans = dict(zip(identity_map(len(box)), box, strict=True))
    return tuple(spans.get(index, Span(0, 1)) for index in output.map)


def fill(view: View, value: Value, region: Box, number: float) -> Compute:
    body = Body((Instruction("constant", value.dtype, (), value.dtype.to_bits(number)),), (0,))
    op = Generic(value.shape, (), (), (Output(value, identity_map(len(region))),), body)
    return Compute(op, region, (), (view,))


def copy(source: View, destination: View, value: Value, region: Box) -> Compute:
    identity = identity_map(len(region))
    inputs, outputs = (Operand(value, identity),), (Output(value, identity),)
    op = Generic(value.shape, (), inputs, outputs, _passing_on(value.dtype))
    return Compute(op, region, (source,), (destination,))


def reduce_leading(
    combiner: str, source: View, count: Index, result: View, value: Value
) -> Compute:
    """Combine `count` tensors like `value`, which lie along the first dimension of `source`."""
    bounds = (count, *value.shape)
    identity = identity_map(len(bounds))
    inputs = (Operand(value._replace(shape=bounds), identity),)
    outputs = (Output(value, identity[1:], combiner),)
    op = Generic(bounds, (0,), inputs, outputs, _passing_on(value.dtype))
    return Compute(op, tuple(Span(0, bound) for bound in bounds), (source,), (result,))


def _passing_on(dtype: DType) -> Body:
    return Body((Instruction("input", dtype, (), 0),), (0,))
