"""The few Linalg ops that have no body and maps, and the scan of torch-mlir and IREE."""

from collections.abc import Sequence

from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule, contents
from fusetune.compiler.frontends.mlir.generic import deliver
from fusetune.compiler.frontends.mlir.memory import Memref
from fusetune.compiler.frontends.mlir.reductions import rounded_all
from fusetune.compiler.frontends.mlir.scope import Scope
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.frontends.mlir.tensor import mixed, padded
from fusetune.compiler.frontends.mlir.values import Yield
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.pieces import replaced
from fusetune.compiler.ir.scalar import Scalar, apply, select
from fusetune.compiler.ir.structured import COMBINERS, IN_ORDER, identity_map, loop


def _softmax(reader: Reader, op: Op, source: Value | Memref, out: Value | Memref) -> list[Item]:
    x = contents(source)
    if not x.dtype.is_float or x.dtype != contents(out).dtype:
        raise RefusalError("its input and its output must have the same float type")
    for size, other in zip(x.shape, out.shape, strict=True):
        reader.equate(size, other)
    builder, axes = reader.builder, [op.attributes["dimension"]]
    greatest = builder.reduce("maximum", x, axes, keepdims=True)
    powers = builder.elementwise(x.shape, [x, greatest], lambda _, a, b: apply("exp", a - b))
    total = builder.reduce("add", powers, axes, keepdims=True)
    result = builder.elementwise(x.shape, [powers, total], lambda _, a, b: a / b)
    return deliver(
        [out], [rounded_all(reader, result) if op.operands[1].type.is_bfloat16 else result]
    )


def _scan(reader: Reader, op: Op, source: Value | Memref, *outs: Value | Memref) -> list[Item]:
    """A running sum or the like. Its second result is the last running value."""
    x, axis, start = contents(source), op.attributes["dimension"], contents(outs[1])
    everywhere, is_inclusive = identity_map(len(x.shape)), op.attributes["inclusive"]
    across = replaced(everywhere, axis)
    for sizes in zip(replaced(x.shape, axis), start.shape, strict=True):
        reader.equate(*sizes)
    at = everywhere if is_inclusive else replaced(everywhere, axis, ix.maximum(loop(axis) - 1, 0))
    with reader.within(Scope(x.shape)) as scope:
        pair = [reader.body.emit("carried", x.dtype, attribute=0), reader.element(x, at)]
        step = scope.checked(reader.run(op, pair)[0])
    combiner, _, args, _ = (wide := reader.unrounded(step, *COMBINERS)).instruction
    if is_inclusive and combiner in COMBINERS and set(args) == {each.position for each in pair}:
        (running,) = reader.generic(x.shape, [Yield(pair[1], everywhere, combiner)], [axis])
        results = [running, reader.builder.reduce(combiner, x, [axis])]
        return deliver(
            outs, [each if wide is step else rounded_all(reader, each) for each in results]
        )
    first = pair[1] if is_inclusive else reader.element(start, across)
    step = select(reader.body.nonnegative(loop(axis) - 1), step, first)
    made = ([Yield(step, indices, IN_ORDER)] for indices in (everywhere, across))
    return deliver(outs, [reader.generic(x.shape, each, [axis])[0] for each in made])


def _tiling(
    reader: Reader, op: Op, dynamic: Sequence[Scalar], packed: Shape
) -> tuple[dict[int, Index], list[int]]:
    """The tile size of each tiled dimension, and the order of the outer dimensions."""
    sizes = list(
        map(reader.size, mixed(reader, op.attributes["static_inner_tiles"], iter(dynamic)))
    )
    rank = len(packed) - len(sizes)
    for size, inner in zip(sizes, packed[rank:], strict=True):
        reader.require(size - 1, "a tile is empty")
        reader.equate(size, inner)
    tiles = dict(zip(op.attributes["inner_dims_pos"], sizes, strict=True))
    return tiles, op.attributes.get("outer_dims_perm") or list(range(rank))


def _pack(
    reader: Reader, op: Op, source: Value | Memref, out: Value | Memref, *rest: Scalar
) -> list[Item]:
    has_padding = op.attributes["operandSegmentSizes"][2]
    tiles, order = _tiling(reader, op, rest[has_padding:], out.shape)
    value, outer = contents(source), [order.index(axis) for axis in range(len(order))]
    high = tuple(out.shape[outer[a]] * tiles.get(a, 1) - n for a, n in enumerate(value.shape))
    for axis, extra in enumerate(high):
        reader.require(extra, "the tiles do not cover the source")
        if not (has_padding and axis in tiles):
            reader.require(-extra, "the tiles do not fit the source, and there is no padding value")
    if has_padding:
        value = padded(reader, value, (0,) * len(high), high, lambda _: rest[0])
    inner = {axis: loop(number) for number, axis in enumerate(tiles, len(order))}
    indices = tuple(loop(n) * tiles.get(a, 1) + inner.get(a, 0) for a, n in enumerate(outer))
    return deliver([out], [reader.generate(out.shape, lambda _: reader.element(value, indices))])


def _unpack(
    reader: Reader, op: Op, source: Value | Memref, out: Value | Memref, *rest: Scalar
) -> list[Item]:
    tiles, order = _tiling(reader, op, rest, source.shape)
    for axis, size in zip(order, source.shape, strict=False):
        reader.require(size * tiles.get(axis, 1) - out.shape[axis], "the source has too few tiles")
    outer = (loop(axis) // tiles.get(axis, 1) for axis in order)
    indices = *outer, *(loop(axis) % size for axis, size in tiles.items())
    value = contents(source)
    return deliver([out], [reader.generate(out.shape, lambda _: reader.element(value, indices))])


RULES: dict[str, Rule] = {
    "linalg.softmax": _softmax,
    "linalg.pack": _pack,
    "linalg.unpack": _unpack,
    "iree_linalg_ext.scan": _scan,
    "tm_tensor.scan": _scan,
}
