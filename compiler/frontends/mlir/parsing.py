"""Parses and verifies a file with MLIR's own bindings, and turns named ops into generic ones."""

import codecs
import operator
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from iree.compiler import ir, passmanager

from fusetune.compiler.frontends.mlir.bytecode import MAGIC, with_spare_properties
from fusetune.compiler.frontends.mlir.errors import MlirError
from fusetune.compiler.frontends.mlir.spelling import modernised, without_locations
from fusetune.compiler.frontends.mlir.syntax import DTYPES, AffineMap, BasicBlock, Name, Op, Type
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.index import Index

_AFFINE: dict[type, Callable[[Index, Index], Index]] = {
    ir.AffineAddExpr: operator.add,
    ir.AffineMulExpr: operator.mul,
    ir.AffineModExpr: ix.modulo,
    ir.AffineFloorDivExpr: ix.floor_divide,
    ir.AffineCeilDivExpr: ix.ceil_divide,
}
_LISTS = (ir.DenseI32ArrayAttr, ir.DenseI64ArrayAttr)
_VALUES = (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.FlatSymbolRefAttr)


def parse(path: Path) -> dict[str, Op]:
    """The functions and globals of a file, by name."""
    source = _read(path)
    with ir.Context() as context:
        context.enable_multithreading(False)
        context.allow_unregistered_dialects = True
        try:
            module = _module(source)
            converter = _Converter(path, module, isinstance(source, str))
            generalise = "builtin.module(linalg-generalize-named-ops)"
            passmanager.PassManager.parse(generalise).run(module.operation)
        except ir.MLIRError as error:
            raise MlirError(_diagnosis(path, source, error)) from None
        symbols: dict[str, Op] = {}
        for op in map(converter.op, _symbols(module.operation)):
            if symbols.setdefault(name := op.attributes["sym_name"], op) is not op:
                raise MlirError(f"{op.place}: another module in the file defines {name} too")
        return symbols


def _read(path: Path) -> str | bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise MlirError(f"cannot read {path}: {error.strerror or error}") from None
    if data.startswith(MAGIC):
        return data
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    if "\0" in text:
        raise MlirError(f"{path} is neither MLIR text nor MLIR bytecode")
    return without_locations(text.replace("\r\n", "\n"))


def _module(source: str | bytes) -> Any:
    try:
        return ir.Module.parse(source)
    except ir.MLIRError:
        newer = modernised(source) if isinstance(source, str) else with_spare_properties(source)
        return ir.Module.parse(newer)


def _diagnosis(path: Path, source: str | bytes, error: Any) -> str:
    if not error.error_diagnostics:
        return f"{path}: {error.message}"
    first = error.error_diagnostics[0]
    place, cause = _place(path, first.location, isinstance(source, str)), first.message
    if isinstance(source, str) and (line := _position(first.location)[1]):
        written = "".join(source.split("\n", line)[line - 1 : line])
        op = re.match(r'\s*(?:%[^=]*=\s*)?"?(\w+\.[\w.]+)', written)
        place += f": {op[1]}" if op and op[1] not in cause else ""
    return f"{place}: {cause.splitlines()[0][:300]}"


def _place(path: Path, location: Any, is_text: bool) -> str:
    """Bytecode has no lines, but may know those of the text that it was made from."""
    file, line = _position(location)
    if not line:
        return str(path)
    return f"{path}:{line}" if is_text else f"{path} (from {file}:{line})"


def _position(location: Any) -> tuple[str, int]:
    """The first file and line that a location names. The line is 0 if there is none."""
    found = re.search(r'"([^"]*)":(\d+):', str(location))
    return (found[1], int(found[2])) if found else ("", 0)


def _children(op: Any) -> Iterator[Any]:
    return (each.operation for region in op.regions for block in region for each in block)


def _symbols(module: Any) -> Iterator[Any]:
    for op in _children(module):
        if op.name == "builtin.module":
            yield from _symbols(op)
        elif op.name in ("func.func", "memref.global"):
            yield op


class _Converter:
    def __init__(self, path: Path, module: Any, is_text: bool) -> None:
        self._path, self._module, self._is_text = path, module, is_text
        self._names: dict[Any, Name] = {}
        self._written = {
            str(op.location): op.name
            for function in _symbols(module.operation)
            for op in _children(function)
            if op.name.startswith("linalg.")
        }

    def op(self, op: Any, outer: Any = None) -> Op:
        location = op.location if outer is None or _position(op.location)[1] else outer
        is_generalised = op.name == "linalg.generic" and _position(op.location)[1]
        written = self._written.get(str(location), op.name) if is_generalised else op.name
        return Op(
            op.name,
            f"{_place(self._path, location, self._is_text)}: {written}",
            tuple(map(self._name, op.operands)),
            tuple(map(self._name, op.results)),
            {name: self._attribute(op.attributes[name]) for name in op.attributes},
            tuple(tuple(self._block(each, location) for each in region) for region in op.regions),
        )

    def _block(self, block: Any, location: Any) -> BasicBlock:
        ops = tuple(self.op(each.operation, location) for each in block)
        return BasicBlock(tuple(map(self._name, block.arguments)), ops)

    def _name(self, value: Any) -> Name:
        if value not in self._names:
            self._names[value] = Name(_type(value.type))
        return self._names[value]

    def _attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, _VALUES):
            return attribute.value
        if isinstance(attribute, ir.StringAttr):
            return attribute.value_bytes.decode(errors="replace")
        if isinstance(attribute, _LISTS):
            return list(attribute)
        if isinstance(attribute, ir.ArrayAttr):
            return list(map(self._attribute, attribute))
        if isinstance(attribute, ir.AffineMapAttr):
            return _affine_map(attribute.value)
        if isinstance(attribute.type, ir.RankedTensorType):
            return self._array(attribute)
        return str(attribute)

    def _array(self, attribute: Any) -> Array | None:
        """None if the file does not hold the elements in a form that can be read."""
        shape, dtype = attribute.type.shape, DTYPES.get(str(attribute.type.element_type))
        if dtype is None:
            return None
        if 0 in shape:
            return np.empty(shape, dtype.numpy)
        if not isinstance(attribute, ir.DenseElementsAttr):
            key = re.match(r"dense_resource<(.*)> :", str(attribute))
            # A blob starts with its alignment, in four bytes.
            data = bytes.fromhex(self._resources.get(key[1], "") if key else "")[4:]
            is_whole = len(data) == np.prod(shape) * dtype.itemsize
            return np.frombuffer(data, dtype.numpy).reshape(shape) if is_whole else None
        if attribute.is_splat:
            bits = dtype.to_bits(attribute.get_splat_value().value)
            return np.broadcast_to(dtype.from_bits(bits), shape)
        return np.array(memoryview(attribute)).view(dtype.numpy)

    @cached_property
    def _resources(self) -> dict[str, str]:
        """The bindings give no other way to a resource's bytes than to print them."""
        section = self._module.operation.get_asm().rpartition("\n{-#\n")[2]
        return dict(re.findall(r'^ +(.+?): "0x(\w*)"', section, re.MULTILINE))


def _type(given: Any) -> Type:
    if not isinstance(given, ir.RankedTensorType | ir.MemRefType):
        return Type("scalar", str(given))

    def known(numbers: list[int]) -> tuple[int | None, ...]:
        return tuple(None if ir.ShapedType.is_dynamic_size(n) else n for n in numbers)

    element, shape = str(given.element_type), known(given.shape)
    if isinstance(given, ir.RankedTensorType):
        return Type("tensor", element, shape)
    layout = given.layout
    strides = known(layout.strides) if isinstance(layout, ir.StridedLayoutAttr) else None
    return Type("memref", element, shape, strides)


def _affine_map(given: Any) -> AffineMap:
    def index(expression: Any) -> Index:
        expression = expression.maybe_downcast()
        if isinstance(expression, ir.AffineConstantExpr):
            return int(expression.value)
        if type(expression) in _AFFINE:
            return _AFFINE[type(expression)](index(expression.lhs), index(expression.rhs))
        return ix.variable(str(expression))

    names = *(f"d{n}" for n in range(given.n_dims)), *(f"s{n}" for n in range(given.n_symbols))
    return AffineMap(names, tuple(map(index, given.results)))
