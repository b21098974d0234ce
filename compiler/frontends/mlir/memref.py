"""The `memref` ops. A write makes a new tensor, and a view passes it on to what it is a view of."""

from fusetune.compiler.frontends.mlir import tensor
from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule
from fusetune.compiler.frontends.mlir.memory import IndexChange, Memref
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import Scalar
from fusetune.compiler.ir.structured import Shape, Value, flat_index, identity_map, loop, row_major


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


def _load(reader: Reader, op: Op, source: Memref, *at: Scalar) -> Item:
    def index(position: Scalar, size: Index) -> Index:
        known = reader.index(position)
        is_inside = known is not None and reader.proves(known) and reader.proves(size - 1 - known)
        return known if known is not None and is_inside else reader.unknown(position)

    before, recall = reader.extract(source.read(), at), reader.scope.recall
    return recall(source, tuple(map(index, at, source.shape)), before) if recall else before


def _store(reader: Reader, op: Op, scalar: Scalar, target: Memref, *at: Scalar) -> list[Item]:
    target.write(tensor.with_element(reader, target.read(), scalar, at))
    return []


def _subview(reader: Reader, op: Op, base: Memref, *rest: Scalar) -> Item:
    part = tensor.slice_of(reader, op, base.shape, op.type, rest)
    return base.viewed(
        part.shape,
        IndexChange(part.to_source, part.from_source),
        lambda: part.read(base.read()),
        lambda value: base.write(part.replace(base.read(), value)),
    )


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
    "memref.load": _load,
    "memref.rank": tensor.rank,
    "memref.store": _store,
    "memref.subview": _subview,
    "memref.transpose": _transpose,
    "bufferization.materialize_in_destination": _materialize,
    "bufferization.to_buffer": _to_buffer,
    "bufferization.to_tensor": _to_tensor,
}
