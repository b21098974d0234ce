"""Takes off the wrapping that IREE gives a function: buffer views, fences and encodings.

@f(%view: !hal.buffer_view, %fence)                  @f(%x: tensor<4xui8>)
  %0 = hal.tensor.import %view as tensor<4xi8>   →     %0 = abi.cast %x
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule, contents
from fusetune.compiler.frontends.mlir.memory import Memref
from fusetune.compiler.frontends.mlir.syntax import (
    BUFFER_VIEW,
    ENCODING,
    BasicBlock,
    Name,
    Op,
    Type,
)
from fusetune.compiler.ir.borders import Value

_ASYNC, _FENCE = "$async", "!hal.fence"


def is_twin(name: str, symbols: Mapping[str, Op]) -> bool:
    """Whether it does the work of another function, which only calls it and waits."""
    return name.endswith(_ASYNC) and name.removesuffix(_ASYNC) in symbols


def on_tensors(function: Op, symbols: Mapping[str, Op]) -> Op:
    name = function.attributes["sym_name"]
    function = symbols.get(name + _ASYNC, function)
    (arguments, (*ops, terminator)), *other_blocks = function.regions[0]
    outer = _viewed(ops)

    def cast(source: Name, result: Name) -> Op:
        return Op("abi.cast", function.place, (source,), (result,), frozenset(), {}, ())

    def unwrapped(op: Op) -> Op:
        if op.name == "hal.tensor.export":
            outer[op.results[0]] = Name(op.attributes["source_encoding"])
            return cast(op.operands[0], outer[op.results[0]])
        if op.name == "hal.tensor.import":
            return cast(outer[op.operands[0]], op.results[0])
        operands = tuple(outer.get(each, each) for each in op.operands if not _is_fence(each))
        return replace(op, operands=operands)

    ops = list(map(unwrapped, ops))
    given = _encoded(arguments, function.attributes.get("arg_attrs", ()))
    returned = _encoded(terminator.operands, function.attributes.get("res_attrs", ()))
    ops = [*map(cast, given.values(), given), *ops, *map(cast, returned, returned.values())]
    results = tuple(returned.get(each) or outer.get(each, each) for each in terminator.operands)
    if any(each.type.element == BUFFER_VIEW for each in results):
        raise RefusalError("it returns a buffer view whose type the file does not give")
    arguments = tuple(given.get(a) or outer.get(a, a) for a in arguments if not _is_fence(a))
    block = BasicBlock(arguments, (*ops, replace(terminator, operands=results)))
    attributes = function.attributes | {"sym_name": name}
    return replace(function, attributes=attributes, regions=((block, *other_blocks),))


def _viewed(ops: list[Op]) -> dict[Name, Name]:
    """What each buffer view holds. One that is written to is a memref."""
    written = {
        op.operands[-2 if _is_fence(op.operands[-1]) else -1]
        for op in ops
        if op.name == "hal.tensor.alias"
    }
    imports = {
        op.operands[0]: op.attributes["target_encoding"]
        for op in ops
        if op.name == "hal.tensor.import"
    }
    return {
        view: Name(held._replace(kind="memref") if view in written else held)
        for view, held in imports.items()
    }


def _encoded(names: tuple[Name, ...], notes: list[dict[str, Any]]) -> dict[Name, Name]:
    types: list[Type | None] = [each.get(ENCODING) for each in notes]
    return {name: Name(given) for name, given in zip(names, types, strict=False) if given}


def _is_fence(name: Name) -> bool:
    return name.type.element == _FENCE


def _cast(reader: Reader, op: Op, source: Value | Memref) -> Item:
    value, old, new = contents(source), op.operands[0].type, op.type
    if old.element == new.element or (value.dtype == new.dtype and value.dtype.is_integer):
        return value
    if not (value.dtype.is_integer and new.dtype.is_integer and value.dtype.bits == new.dtype.bits):
        raise RefusalError(f"{old.element} cannot stand for {new.element}")
    return reader.generate(value.shape, lambda at: reader.element(value, at).bitcast(new.dtype))


def _alias(reader: Reader, op: Op, value: Value, *rest: Item) -> Item:
    if not isinstance(storage := rest[-1], Memref) or storage.read().dtype != value.dtype:
        raise RefusalError("its storage must be an argument of the same type")
    reader.equate(value.size, storage.read().size)
    storage.write(reader.reshape(value, storage.shape))
    return value


def _dim(reader: Reader, op: Op, source: Value | Memref) -> Item:
    if op.attributes["index"] not in range(len(op.operands[0].type.shape)):
        raise RefusalError("the dimension must be less than the rank")
    return reader.body.index(reader.builder.resolve(source.shape[op.attributes["index"]]))


RULES: dict[str, Rule] = {
    "abi.cast": _cast,
    "hal.buffer_view.dim": _dim,
    "hal.tensor.alias": _alias,
    "hal.tensor.barrier": lambda _, __, *tensors: list(tensors),
}
