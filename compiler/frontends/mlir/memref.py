"""The `memref` ops. A write makes a new tensor, and a view passes it on to what it is a view of."""

from fusetune.compiler.frontends.mlir import tensor
from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Memref, Reader, Rule
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.ir.scalar import Scalar
from fusetune.compiler.ir.structured import Value, identity_map, loop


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


def _store(reader: Reader, op: Op, scalar: Scalar, target: Memref, *at: Scalar) -> list[Item]:
    target.write(tensor.with_element(reader, target.read(), scalar, at))
    return []


def _subview(reader: Reader, op: Op, base: Memref, *rest: Scalar) -> Item:
    part = tensor.slice_of(reader, op, base.shape, op.type, rest)
    return Memref(
        part.shape,
        lambda: part.read(base.read()),
        lambda value: base.write(part.replace(base.read(), value)),
    )


def _regroup(reader: Reader, op: Op, base: Memref, *sizes: Scalar) -> Item:
    shape = tensor.reshaped(reader, op, base.shape, sizes)
    return Memref(
        shape,
        lambda: reader.reshape(base.read(), shape),
        lambda value: base.write(reader.reshape(value, base.shape)),
    )


def _transpose(reader: Reader, op: Op, base: Memref) -> Item:
    order, axes = op.attributes["permutation"].results, identity_map(len(base.shape))
    shape = tuple(base.shape[axes.index(index)] for index in order)
    inverse = tuple(loop(order.index(index)) for index in axes)
    return Memref(
        shape,
        lambda: reader.view(base.read(), shape, inverse),
        lambda value: base.write(reader.view(value, base.shape, order)),
    )


def _materialize(reader: Reader, op: Op, source: Value, target: Value | Memref) -> list[Item]:
    if isinstance(target, Memref):
        return _copy(reader, op, Memref.holding(source), target)
    return [source]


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
    "memref.load": tensor.extract,
    "memref.store": _store,
    "memref.subview": _subview,
    "memref.transpose": _transpose,
    "bufferization.materialize_in_destination": _materialize,
    "bufferization.to_buffer": lambda _, __, value: Memref.holding(value),
    "bufferization.to_tensor": lambda _, __, memory: memory.read(),
}
