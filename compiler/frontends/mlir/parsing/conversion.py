"""From the objects of the bindings to plain data. Named ops become generic ones."""

import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from iree.compiler import ir

# The public module has this too, but importing it changes how PyYAML writes everyone's strings.
from iree.compiler._mlir_libs._mlirDialectsLinalg import get_indexing_maps

from fusetune.compiler.frontends.mlir import bfloat16
from fusetune.compiler.frontends.mlir.parsing.locations import Places, position_of
from fusetune.compiler.frontends.mlir.syntax import DTYPES, AffineMap, BasicBlock, Name, Op, Type
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.index import Index
from fusetune.compiler.lazy import cached_property

_AFFINE: dict[type, Callable[[Index, Index], Index]] = {
    ir.AffineAddExpr: operator.add,
    ir.AffineMulExpr: operator.mul,
    ir.AffineModExpr: ix.modulo,
    ir.AffineFloorDivExpr: ix.floor_divide,
    ir.AffineCeilDivExpr: ix.ceil_divide,
}
_LISTS = (ir.DenseI32ArrayAttr, ir.DenseI64ArrayAttr)
_VALUES = (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.FlatSymbolRefAttr)
_SYNONYMS = {"util.func": "func.func", "util.call": "func.call"}


def children(op: Any) -> Iterator[Any]:
    return (each.operation for region in op.regions for block in region for each in block)


class Converter:
    def __init__(self, module: Any, places: Places) -> None:
        self._module, self._places = module, places
        self._names: dict[Any, Name] = {}

    def op(self, op: Any, outer: Any = None) -> Op:
        layer = self._places.layer(op.location)
        location = op.location if outer is None or layer or position_of(op.location)[1] else outer
        attributes = {}
        for name in op.attributes:
            with suppress(TypeError):  # the bindings cannot give a location, and no rule reads one
                attributes[name] = self._attribute(op.attributes[name])
        # A named op has a body and maps, just as a generic one does.
        if (maps := get_indexing_maps(op)) is not None:
            attributes["indexing_maps"] = self._attribute(maps)
        regions = tuple(tuple(self._block(b, location) for b in region) for region in op.regions)
        # In a text, the location of an op with a body is not on the line where it starts.
        inner = (each.layer for region in regions for block in region for each in block.ops)
        return Op(
            _SYNONYMS.get(op.name, op.name) if maps is None else "linalg.generic",
            f"{self._places.place(location)}: {op.name}",
            tuple(map(self._name, op.operands)),
            tuple(map(self._name, op.results)),
            frozenset(map(self._name, _written(op))),
            attributes,
            regions,
            layer or next(inner, ""),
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
        if isinstance(attribute, ir.DictAttr):
            return {each.name: self._attribute(each.attr) for each in attribute}
        if isinstance(attribute, ir.TypeAttr):
            return _type(attribute.value)
        if isinstance(attribute, ir.AffineMapAttr):
            return _affine_map(attribute.value)
        if isinstance(attribute, ir.IntegerSetAttr):
            return _margins(str(attribute))
        if isinstance(attribute.type, ir.RankedTensorType):
            return self._array(attribute)
        return str(attribute)

    def _array(self, attribute: Any) -> Array | None:
        """None if the file does not hold the elements in a form that can be read."""
        shape, element = attribute.type.shape, str(attribute.type.element_type)
        if (dtype := DTYPES.get(element)) is None:
            return None
        if 0 in shape:
            return np.empty(shape, dtype.numpy)
        if not isinstance(attribute, ir.DenseElementsAttr):
            key = re.match(r"dense_resource<(.*)> :", str(attribute))
            # A blob starts with its alignment, in four bytes.
            return _from_hex(self._resources.get(key[1], "")[8:] if key else "", element, shape)
        if attribute.is_splat:
            bits = dtype.to_bits(attribute.get_splat_value().value)
            return np.broadcast_to(dtype.from_bits(bits), shape)
        if element == "bf16":  # for which the bindings have no buffer
            return _from_hex(_bfloat16_digits(str(attribute)), element, shape)
        return np.array(memoryview(attribute)).view(dtype.numpy)

    @cached_property
    def _resources(self) -> dict[str, str]:
        """The bindings give no other way to a resource's bytes than to print them."""
        section = self._module.get_asm().rpartition("\n{-#\n")[2]
        return dict(re.findall(r'^ +(.+?): "0x(\w*)"', section, re.MULTILINE))


def _from_hex(digits: str, element: str, shape: list[int]) -> Array | None:
    stored = np.dtype(np.uint16) if element == "bf16" else DTYPES[element].numpy
    if len(digits) != 2 * np.prod(shape) * stored.itemsize:
        return None
    array = np.frombuffer(bytes.fromhex(digits), stored).reshape(shape)
    return bfloat16.widened(array) if element == "bf16" else array


def _bfloat16_digits(text: str) -> str:
    """Many elements are printed in hex. Of a few, only those that are not finite are."""
    elements = text[len("dense<") : text.index(">")]
    if elements.startswith('"0x'):
        return elements[3:-1]

    def bits(word: str) -> int:
        if word.startswith("0x"):
            return int(word, 16)
        return (DTYPES["bf16"].to_bits(float(word)) + 0x8000) >> 16

    return np.array([*map(bits, re.findall(r"[^][, ]+", elements))], np.uint16).tobytes().hex()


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


def _margins(integer_set: str) -> AffineMap:
    """The map whose results are all at least 0 just in the set, which the bindings only print."""
    variables, _, constraints = integer_set.removeprefix("affine_set<").partition(" : (")
    found = re.findall(r"([^,]+) ([>=])= 0", constraints)
    margins = [each for each, _ in found] + [f"-({each})" for each, sign in found if sign == "="]
    text = f"affine_map<{variables} -> ({','.join(margins)})>"
    return _affine_map(ir.Attribute.parse(text).value)


def _written(op: Any) -> list[Any]:
    """The memrefs among its operands that it may write to. An op that does not say, may."""
    memrefs = [each for each in op.operands if isinstance(each.type, ir.MemRefType)]
    try:
        effects = ir.MemoryEffectsOpInterface(op).get_effects() if memrefs else []
    except ValueError:
        return memrefs
    targets = [each.value for each in effects if each.effect == ir.MemoryEffect.Write]
    return [each for each in memrefs if any(t is None or t == each for t in targets)]
