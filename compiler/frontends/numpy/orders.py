"""The order in which the axes of an array lie in memory."""

from collections.abc import Sequence

from fusetune.compiler.frontends.numpy.tracer import TracedArray
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, row_major


def axis_order(shape: Shape, strides: Shape) -> tuple[int, ...]:
    """The outermost in memory first. An axis of size one keeps its place."""
    moving = [axis for axis, size in enumerate(shape) if size != 1]
    ranked = iter(sorted(moving, key=lambda axis: -magnitude(strides[axis])))
    return tuple(next(ranked) if axis in moving else axis for axis in range(len(shape)))


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    strides = dict(zip(order, row_major(tuple(shape[axis] for axis in order)), strict=True))
    return tuple(strides[axis] for axis in range(len(shape)))


def dense_order(tracer: TracedArray) -> tuple[int, ...] | None:
    """Its axis order, if it has no gaps and runs forwards."""
    shape, strides = tracer.dims, tracer.layout
    if strides is None:
        return None
    order = axis_order(shape, strides)
    pairs = zip(shape, strides, dense_strides(shape, order), strict=True)
    resolve = tracer.parts[0].storage.recording.builder.resolve  # type: ignore[union-attr]
    return order if 0 in shape or all(n == 1 or resolve(a - b) == 0 for n, a, b in pairs) else None


def magnitude(stride: ix.Index) -> int:
    return abs(ix.evaluate(stride, dict.fromkeys(ix.variables(stride), 1 << 20)))
