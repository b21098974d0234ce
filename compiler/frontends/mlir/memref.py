"""The `memref` ops. A write makes a new tensor, and a view passes it on to what it is a view of."""

from collections.abc import Sequence

from fusetune.compiler.frontends.mlir import tensor
from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule
from fusetune.compiler.frontends.mlir.memory import IndexChange, Memref
from fusetune.compiler.frontends.mlir.scalars import applied
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.frontends.mlir.values import OUT_OF_RANGE
from fusetune.compiler.ir import flow_builder
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import Scalar
from fusetune.compiler.ir.structured import flat_index, identity_map, loop, loop_name


def _alloc(reader: Reader, op: Op, *sizes: Scalar) -> Item:
    return Memref.holding(tensor.empty(reader, op, *sizes))


def _get_global(reader: Reader, op: Op) -> Item:
    attributes = reader.symbols[op.attributes["name"]].attributes
    array = attributes.get("initial_value")
    if "constant" not in attributes or array is None or isinstance(array, str):
        raise RefusalError("the global must be a constant whose elements are in the file")
    return Memref.holding(reader.constant(array))


def _copy(reader: Reader, op: Op, source: Memref, target: Memref) -> list[Item]:
    for sizes in zip(source.shape, target.shape, strict=True):
        reader.equate(*sizes)
    target.write(source.read())
    return []


def load(reader: Reader, source: Memref, at: Sequence[Scalar]) -> Scalar:
    if reader.is_in_flow:
        return reader.extract(source.buffer.contents, _in_buffer(reader, source, at))

    def index(position: Scalar, size: Index) -> Index:
        known = reader.index(position)
        is_inside = known is not None and reader.proves(known) and reader.proves(size - 1 - known)
        return known if known is not None and is_inside else reader.unknown(position)

    before, recall = reader.extract(source.read(), at), reader.scope.recall
    return recall(source, tuple(map(index, at, source.shape)), before) if recall else before


def store(reader: Reader, scalar: Scalar, target: Memref, at: Sequence[Scalar]) -> list[Item]:
    if reader.is_in_flow:
        at, buffer = _in_buffer(reader, target, at), target.buffer
        buffer.contents = tensor.with_element(reader, buffer.contents, scalar, at)
    else:
        target.write(tensor.with_element(reader, target.read(), scalar, at))
    return []


def _in_buffer(reader: Reader, memory: Memref, at: Sequence[Scalar]) -> Sequence[Scalar]:
    """The element's place in the allocation. Through the views, a step would copy all they show."""
    if not memory.views:
        return at

    def index(position: Scalar, size: Index) -> Index:
        if (known := reader.index(position)) is None:
            reader.scope.check((position >= 0) & (position < reader.body.index(size)), OUT_OF_RANGE)
            return reader.unknown(position)
        for margin in (known, size - 1 - known):
            reader.require(margin, OUT_OF_RANGE)
        return known

    return list(map(reader.computed, memory.in_buffer(tuple(map(index, at, memory.shape)))))


def _affine_load(reader: Reader, op: Op, source: Memref, *args: Scalar) -> Item:
    return load(reader, source, applied(reader, op.attributes["map"], args))


def _affine_store(reader: Reader, op: Op, x: Scalar, target: Memref, *args: Scalar) -> list[Item]:
    return store(reader, x, target, applied(reader, op.attributes["map"], args))


def _subview(reader: Reader, op: Op, base: Memref, *rest: Scalar) -> Item:
    part = tensor.slice_of(reader, op, base.shape, op.type, rest)

    def write(value: Value) -> None:
        window = view.in_buffer(identity_map(len(part.shape))) if base.views else None
        if window is not None and reader.is_in_flow and _is_window(reader, window, part.shape):
            for sizes in zip(part.shape, value.shape, strict=True):
                reader.equate(*sizes)
            base.buffer.contents = flow_builder.write(
                reader.builder, base.buffer.contents, value, window
            )
        else:
            base.write(part.replace(base.read(), value))

    change = IndexChange(part.to_source, part.from_source)
    view = base.viewed(part.shape, change, lambda: part.read(base.read()), write)
    return view


def _is_window(reader: Reader, indices: Shape, shape: Shape) -> bool:
    """Whether an `Update` can write there."""
    slopes = [[ix.coefficient(i, loop_name(axis)) for i in indices] for axis in range(len(shape))]
    is_linear = all(None not in row and any(n and reader.moves(n) for n in row) for row in slopes)
    return is_linear and not any(map(reader.has_unknowns, indices))


def _regroup(reader: Reader, op: Op, base: Memref, *sizes: Scalar) -> Item:
    shape = tensor.reshaped(reader, op, base.shape, sizes)

    def moved(indices: Shape, old: Shape, new: Shape) -> Shape:
        flat = flat_index(indices, row_major(reader.resolved(old)))
        new = reader.resolved(new)
        steps = enumerate(row_major(new))
        return tuple(flat // step % new[axis] if axis else flat // step for axis, step in steps)

    return base.viewed(
        shape,
        IndexChange(
            lambda at: moved(at, shape, base.shape), lambda at: moved(at, base.shape, shape)
        ),
        lambda: reader.reshape(base.read(), shape),
        lambda value: base.write(reader.reshape(value, base.shape)),
    )


def _transpose(reader: Reader, op: Op, base: Memref) -> Item:
    order, axes = op.attributes["permutation"].results, identity_map(len(base.shape))
    shape = tuple(base.shape[axes.index(index)] for index in order)
    inverse = tuple(loop(order.index(index)) for index in axes)
    return base.viewed(
        shape,
        IndexChange(
            lambda at: tuple(at[order.index(index)] for index in axes),
            lambda at: tuple(at[axes.index(index)] for index in order),
        ),
        lambda: reader.view(base.read(), shape, inverse),
        lambda value: base.write(reader.view(value, base.shape, order)),
    )


def _materialize(reader: Reader, op: Op, source: Value, target: Value | Memref) -> list[Item]:
    if isinstance(target, Memref):
        return _copy(reader, op, Memref.holding(source), target)
    return [source]


def _to_tensor(reader: Reader, op: Op, memory: Memref) -> Item:
    reader.buffers[op.results[0]] = memory
    return memory.read()


def _to_buffer(reader: Reader, op: Op, value: Value) -> Item:
    return reader.buffers.get(op.operands[0]) or Memref.holding(value)


RULES: dict[str, Rule] = {
    "affine.load": _affine_load,
    "affine.store": _affine_store,
    "memref.alloc": _alloc,
    "memref.alloca": _alloc,
    "memref.assume_alignment": tensor.same,
    "memref.cast": tensor.same,
    "memref.collapse_shape": _regroup,
    "memref.copy": _copy,
    "memref.dealloc": lambda *_: [],
    "memref.dim": tensor.dim,
    "memref.expand_shape": _regroup,
    "memref.get_global": _get_global,
    "memref.load": lambda reader, _, source, *at: load(reader, source, at),
    "memref.rank": tensor.rank,
    "memref.store": lambda reader, _, scalar, target, *at: store(reader, scalar, target, at),
    "memref.subview": _subview,
    "memref.transpose": _transpose,
    "bufferization.materialize_in_destination": _materialize,
    "bufferization.to_buffer": _to_buffer,
    "bufferization.to_tensor": _to_tensor,
}
