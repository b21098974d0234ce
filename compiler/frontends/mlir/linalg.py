"""`linalg.generic`, which the named ops have become, and the few that cannot become one."""

from collections.abc import Sequence
from typing import Any

from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Memref, Reader, Rule, contents
from fusetune.compiler.frontends.mlir.reductions import Destination, build_results
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.frontends.mlir.tensor import mixed, padded
from fusetune.compiler.frontends.mlir.values import Scope, Yield
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import image
from fusetune.compiler.ir.scalar import Scalar, apply
from fusetune.compiler.ir.structured import COMBINERS, Shape, Value, identity_map, loop


def _generic(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    count = op.attributes["operandSegmentSizes"][0]
    maps = [each.results for each in op.attributes["indexing_maps"]]
    items = [each if isinstance(each, Scalar) else contents(each) for each in operands]
    shaped = [pair for pair in zip(items, maps, strict=True) if isinstance(pair[0], Value)]
    bounds = _bounds(reader, len(op.attributes["iterator_types"]), shaped)
    targets = [
        _part_written(reader, contents(o), m)
        for o, m in zip(operands[count:], maps[count:], strict=True)
    ]
    with reader.within(Scope(bounds)) as scope:
        arguments = [
            item if isinstance(item, Scalar) else _read(reader, item, indices)
            for item, indices in zip(items[:count], maps, strict=False)
        ]
        arguments += [
            reader.body.emit("carried", each.init.dtype, attribute=number)
            if each.reductions(bounds)
            else reader.element(*each)
            for number, each in enumerate(targets)
        ]
        yields = reader.run(op, arguments)
    if not targets:  # only its assertions are left
        passed = scope.checked(reader.body.constant(1, DType.BOOL))
        reader.asserting += reader.generic(bounds, [Yield(passed, identity_map(len(bounds)))])
    results = build_results(reader, scope, targets, yields)
    for number, (old, indices) in enumerate(zip(operands[count:], maps[count:], strict=True)):
        if targets[number].init != (whole := contents(old)):
            steps = (1,) * len(indices)
            results[number] = pieces.insert(
                reader.builder, whole, results[number], _starts(indices), steps
            )
    return _deliver(operands[count:], results)


def _bounds(reader: Reader, rank: int, operands: Sequence[tuple[Any, Shape]]) -> Shape:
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
        return reader.extract(value, [reader.body.index(index) for index in indices])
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


def _deliver(outs: Sequence[Value | Memref], results: Sequence[Value]) -> list[Item]:
    returned: list[Item] = []
    for out, result in zip(outs, results, strict=True):
        (out.write if isinstance(out, Memref) else returned.append)(result)
    return returned


def _index(reader: Reader, op: Op) -> Item:
    return reader.body.index(loop(op.attributes["dim"]))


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
    return _deliver([out], [builder.elementwise(x.shape, [powers, total], lambda _, a, b: a / b)])


def _scan(reader: Reader, op: Op, source: Value | Memref, *outs: Value | Memref) -> list[Item]:
    """torch-mlir's cumulative sum or product. Its second result is the last running value."""
    x, axes = contents(source), [op.attributes["dimension"]]
    everywhere = identity_map(len(x.shape))
    with reader.within(Scope(x.shape)):
        pair = [reader.body.emit("carried", x.dtype, attribute=0), reader.element(x, everywhere)]
        combiner, _, args, _ = reader.run(op, pair)[0].instruction
    is_plain = combiner in COMBINERS and set(args) == {each.position for each in pair}
    if not (is_plain and op.attributes["inclusive"]):
        raise RefusalError("only an inclusive scan by one op, such as addf, is supported")
    (running,) = reader.generic(x.shape, [Yield(pair[1], everywhere, combiner)], axes)
    return _deliver(outs, [running, reader.builder.reduce(combiner, x, axes)])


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
    return _deliver([out], [reader.generate(out.shape, lambda _: reader.element(value, indices))])


def _unpack(
    reader: Reader, op: Op, source: Value | Memref, out: Value | Memref, *rest: Scalar
) -> list[Item]:
    tiles, order = _tiling(reader, op, rest, source.shape)
    for axis, size in zip(order, source.shape, strict=False):
        reader.require(size * tiles.get(axis, 1) - out.shape[axis], "the source has too few tiles")
    outer = (loop(axis) // tiles.get(axis, 1) for axis in order)
    indices = *outer, *(loop(axis) % size for axis, size in tiles.items())
    value = contents(source)
    return _deliver([out], [reader.generate(out.shape, lambda _: reader.element(value, indices))])


RULES: dict[str, Rule] = {
    "linalg.generic": _generic,
    "linalg.index": _index,
    "linalg.softmax": _softmax,
    "linalg.pack": _pack,
    "linalg.unpack": _unpack,
    "tm_tensor.scan": _scan,
}
