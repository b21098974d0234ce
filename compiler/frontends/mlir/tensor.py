"""The `tensor` ops."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule
from fusetune.compiler.frontends.mlir.memory import Memref
from fusetune.compiler.frontends.mlir.slices import Slice
from fusetune.compiler.frontends.mlir.syntax import Op, Type
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.scalar import Scalar, select
from fusetune.compiler.ir.structured import Barrier, flat_index

_DYNAMIC = -(1 << 63)


def mixed(reader: Reader, static: Sequence[int | None], dynamic: Iterator[Scalar]) -> list[Scalar]:
    """A list of numbers, with the next operand in each place that it leaves open."""
    return [next(dynamic) if n is None or n == _DYNAMIC else reader.body.index(n) for n in static]


def shape_of(reader: Reader, static: Sequence[int | None], dynamic: Sequence[Scalar]) -> Shape:
    shape = tuple(map(reader.size, mixed(reader, static, iter(dynamic))))
    for size in shape:
        reader.require(size, "a size is negative")
    return shape


def slice_of(reader: Reader, op: Op, whole: Shape, part: Type, dynamic: Sequence[Scalar]) -> Slice:
    operands = iter(dynamic)
    offsets, sizes, steps = (
        mixed(reader, op.attributes[f"static_{name}"], operands)
        for name in ("offsets", "sizes", "strides")
    )
    # The type of the part may leave out dimensions of size one.
    static, kept = op.attributes["static_sizes"], list[int]()
    for axis, size in enumerate(static):
        is_next = part.shape[len(kept) :][:1] == (1,)
        if size != 1 or is_next or len(static) - axis == len(part.shape) - len(kept):
            kept.append(axis)
    return Slice(reader, whole, offsets, tuple(map(reader.size, sizes, whole)), steps, kept)


def with_element(reader: Reader, value: Value, scalar: Scalar, at: Sequence[Scalar]) -> Value:
    if not at:
        return reader.fill((), scalar)
    one = Slice(reader, value.shape, at, (1,) * len(at), [reader.body.index(1)] * len(at), ())
    return one.replace(value, reader.fill((), scalar))


def reshaped(reader: Reader, op: Op, source: Shape, operands: Sequence[Scalar]) -> Shape:
    """The shape after a `collapse_shape` or an `expand_shape`."""
    groups = op.attributes["reassociation"]
    if op.name.endswith("collapse_shape"):
        shape = tuple(ix.product(source[axis] for axis in group) for group in groups)
    else:
        shape = shape_of(reader, op.attributes["static_output_shape"], operands)
        for size, group in zip(source, groups, strict=False):
            reader.equate(size, ix.product(shape[axis] for axis in group))
    if not groups:
        reader.equate(ix.product(source), ix.product(shape))
    return shape


def padded(
    reader: Reader, value: Value, low: Shape, high: Shape, fill: Callable[[Shape], Scalar]
) -> Value:
    shape = tuple(map(ix.total, zip(low, value.shape, high, strict=True)))
    for size in shape:
        reader.require(size, "a size is negative")
    ground = reader.generate(shape, fill)
    if ground in reader.splats and (number := reader.splats[ground].constant) is not None:
        return pieces.pad(reader.builder, value, low, high, number)
    return pieces.insert(reader.builder, ground, value, low, (1,) * len(low))


def dim(reader: Reader, op: Op, source: Value | Memref, axis: Scalar) -> Item:
    number = reader.index(axis)
    if not isinstance(number, int) or number not in range(len(source.shape)):
        raise RefusalError("the dimension must be a constant, and less than the rank")
    return reader.body.index(reader.builder.resolve(source.shape[number]))


def rank(reader: Reader, op: Op, source: Value | Memref) -> Item:
    return reader.body.index(len(source.shape))


def empty(reader: Reader, op: Op, *sizes: Scalar) -> Value:
    """Its contents are undefined. If anything reads them, they are zeros."""
    return reader.zeros(shape_of(reader, op.type.shape, sizes), op.type.dtype)


def _extract(reader: Reader, op: Op, source: Value, *indices: Scalar) -> Item:
    return reader.extract(source, indices)


def same(reader: Reader, op: Op, source: Item) -> Item:
    """The reader itself holds every result to the sizes in its type."""
    return source


def _region(reader: Reader, op: Op) -> Callable[[Shape], Scalar]:
    return lambda at: reader.run(op, [reader.body.index(index) for index in at])[0]


def _generate(reader: Reader, op: Op, *sizes: Scalar) -> Item:
    return reader.generate(shape_of(reader, op.type.shape, sizes), _region(reader, op))


def _splat(reader: Reader, op: Op, scalar: Scalar, *sizes: Scalar) -> Item:
    return reader.fill(shape_of(reader, op.type.shape, sizes), scalar)


def _from_elements(reader: Reader, op: Op, *elements: Scalar) -> Item:
    if not elements:
        return empty(reader, op)
    shape = shape_of(reader, op.type.shape, ())

    def element(at: Shape) -> Scalar:
        position = reader.body.index(flat_index(at, row_major(shape)))
        numbers = range(1, len(elements))
        return reduce(
            lambda rest, n: select(position.equals(n), elements[n], rest), numbers, elements[0]
        )

    result = reader.generate(shape, element)
    if len(shape) == 1:
        reader.listed[result] = elements
    return result


def _insert(reader: Reader, op: Op, scalar: Scalar, destination: Value, *at: Scalar) -> Item:
    return with_element(reader, destination, scalar, at)


def _extract_slice(reader: Reader, op: Op, source: Value, *rest: Scalar) -> Item:
    part = slice_of(reader, op, source.shape, op.type, rest).read(source)
    may_change = source in reader.carried or isinstance(reader.builder.producer(source), Barrier)
    # A view that is read after an update would make that copy the whole tensor.
    return reader.builder.dense(part) if may_change and reader.is_in_flow else part


def insert_slice(reader: Reader, op: Op, piece: Value, destination: Value, *rest: Scalar) -> Value:
    part = slice_of(reader, op, destination.shape, op.operands[0].type, rest)
    return part.replace(destination, piece)


def _regroup(reader: Reader, op: Op, source: Value, *sizes: Scalar) -> Item:
    return reader.reshape(source, reshaped(reader, op, source.shape, sizes))


def _reshape(reader: Reader, op: Op, source: Value, sizes: Value) -> Item:
    axes = range(len(op.type.shape))
    stated = [
        reader.extract(sizes, [reader.body.index(axis)])
        for axis in axes
        if op.type.shape[axis] is None
    ]
    shape = shape_of(reader, op.type.shape, stated)
    reader.equate(source.size, ix.product(shape), "the number of elements changes")
    return reader.reshape(source, shape)


def _concat(reader: Reader, op: Op, *parts: Value) -> Item:
    axis = op.attributes["dim"]
    for part in parts[1:]:
        for number, sizes in enumerate(zip(parts[0].shape, part.shape, strict=True)):
            if number != axis:
                reader.equate(*sizes)
    return pieces.concatenate(reader.builder, parts, axis)


def _pad(reader: Reader, op: Op, source: Value, *rest: Scalar) -> Item:
    operands = iter(rest)
    low, high = (
        tuple(map(reader.size, mixed(reader, op.attributes[name], operands)))
        for name in ("static_low", "static_high")
    )
    return padded(reader, source, low, high, _region(reader, op))


RULES: dict[str, Rule] = {
    "tensor.cast": same,
    "tensor.collapse_shape": _regroup,
    "tensor.concat": _concat,
    "tensor.dim": dim,
    "tensor.empty": empty,
    "tensor.expand_shape": _regroup,
    "tensor.extract": _extract,
    "tensor.extract_slice": _extract_slice,
    "tensor.from_elements": _from_elements,
    "tensor.generate": _generate,
    "tensor.insert": _insert,
    "tensor.insert_slice": insert_slice,
    "tensor.pad": _pad,
    "tensor.rank": rank,
    "tensor.reshape": _reshape,
    "tensor.splat": _splat,
}
