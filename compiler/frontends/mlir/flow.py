"""The `flow` and `util` ops of IREE's input. A `flow` op lists its dynamic sizes last."""

from collections.abc import Sequence

from fusetune.compiler.frontends.mlir import scalars, tensor
from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule
from fusetune.compiler.frontends.mlir.slices import Slice
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.scalar import Scalar


def _result_shape(reader: Reader, op: Op, rest: Sequence[Scalar]) -> Shape:
    return tensor.shape_of(reader, op.type.shape, rest[len(rest) - op.type.shape.count(None) :])


def _reshape(reader: Reader, op: Op, source: Value, *rest: Scalar) -> Item:
    shape = _result_shape(reader, op, rest)
    reader.equate(source.size, ix.product(shape), "the number of elements changes")
    return reader.reshape(source, shape)


def _splat(reader: Reader, op: Op, scalar: Scalar, *rest: Scalar) -> Item:
    return reader.fill(_result_shape(reader, op, rest), scalar)


def _box(reader: Reader, whole: Value, starts: Sequence[Scalar], sizes: Shape) -> Slice:
    rank = len(sizes)
    return Slice(
        reader, whole.shape, starts[:rank], sizes, [reader.body.index(1)] * rank, range(rank)
    )


def _slice(reader: Reader, op: Op, source: Value, *rest: Scalar) -> Item:
    starts = rest[op.operands[0].type.shape.count(None) :]
    return _box(reader, source, starts, _result_shape(reader, op, rest)).read(source)


def _update(reader: Reader, op: Op, target: Value, *rest: Scalar | Value) -> Item:
    (piece,) = (each for each in rest if isinstance(each, Value))
    starts = [each for each in rest if isinstance(each, Scalar)][op.type.shape.count(None) :]
    return _box(reader, target, starts, piece.shape).replace(target, piece)


def _load(reader: Reader, op: Op, source: Value, *rest: Scalar) -> Item:
    return reader.extract(source, rest[len(rest) - len(source.shape) :])


def _store(reader: Reader, op: Op, scalar: Scalar, target: Value, *rest: Scalar) -> Item:
    return tensor.with_element(reader, target, scalar, rest[len(rest) - len(target.shape) :])


def _unchanged(reader: Reader, op: Op, *operands: Item) -> list[Item]:
    return list(operands[: len(op.results)])


def _dispatch(reader: Reader, op: Op, *_: Item) -> Item:
    raise RefusalError("the file is already cut into executables: use --compile-to=input")


def _load_global(reader: Reader, op: Op) -> Item:
    name = op.attributes["global"]
    for each in reader.symbols.values():
        ops = each.regions[0][0].ops if each.name == "util.initializer" else ()
        stores = any(o.name == "util.global.store" and o.attributes["global"] == name for o in ops)
        if stores and each not in reader.initializers:
            reader.initializers.append(each)
            reader.calls.append(each)
            with reader.outside():
                reader.run(each, [])
            reader.calls.pop()
    if name in reader.globals:
        return reader.globals[name]
    if (value := reader.symbols[name].attributes.get("initial_value")) is None:
        raise RefusalError(
            f"the file does not hold the elements of {name}; if they are in a parameter archive, "
            "bring them in with iree-opt --iree-io-import-parameters"
        )
    return scalars.constant_item(reader, op, value)


def _store_global(reader: Reader, op: Op, value: Item) -> list[Item]:
    if not (reader.calls and reader.calls[-1].name == "util.initializer"):
        raise RefusalError("a program keeps no state between calls: pass it in and return it")
    if reader.builder.is_in_scope or not reader.scope.is_unconditional:
        raise RefusalError("a global cannot be set in a loop or under a condition")
    reader.globals[op.attributes["global"]] = value
    return []


RULES: dict[str, Rule] = {
    **dict.fromkeys(
        (f"flow.tensor.{name}" for name in ("barrier", "clone", "tie_shape", "transfer")),
        _unchanged,
    ),
    **dict.fromkeys(["util.assume.int", "util.optimization_barrier"], _unchanged),
    **dict.fromkeys(
        ["flow.tensor.constant", "flow.tensor.dynamic_constant", "util.unfoldable_constant"],
        scalars.RULES["arith.constant"],
    ),
    "flow.dispatch": _dispatch,
    "flow.dispatch.region": lambda reader, op, *_: reader.run(op, []),
    "flow.tensor.empty": tensor.empty,
    "flow.tensor.load": _load,
    "flow.tensor.reshape": _reshape,
    "flow.tensor.slice": _slice,
    "flow.tensor.splat": _splat,
    "flow.tensor.store": _store,
    "flow.tensor.update": _update,
    "util.global.load": _load_global,
    "util.global.store": _store_global,
}
