"""A generic op as a `linalg.generic`, with the slices and the initial values that it needs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from fusetune.compiler.backend.linalg.scalars import legalised, write_instruction
from fusetune.compiler.backend.linalg.syntax import (
    is_affine,
    listed,
    quoted,
    scalar_type,
    tensor_type,
)
from fusetune.compiler.backend.linalg.writer import MlirWriter, Tensor
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import is_nonnegative
from fusetune.compiler.ir.scalar import READS_INPUT, BodyBuilder, apply
from fusetune.compiler.ir.structured import (
    IN_ORDER,
    Generic,
    Operand,
    Output,
    identity_map,
    loop,
    neutral_element,
)

# A reduction that may be reordered promises no sign of zero, so it can be MLIR's own op.
_REORDERED = {"maximum": "maximum_signed_zero", "minimum": "minimum_signed_zero"}


class _Mapped(NamedTuple):
    """An operand of the `linalg.generic`."""

    tensor: Tensor
    dtype: DType
    map: Shape
    element: str  # the body's argument


class AxisSlice(NamedTuple):
    """A slice along one axis, and the index into that slice."""

    offset: Index
    size: Index
    step: int
    at: Index


def write_generic(out: MlirWriter, op: Generic) -> None:
    if any(isinstance(bound, int) and bound <= 0 for bound in op.bounds):
        for output in op.outputs:  # MLIR would check the maps of these loops at index -1
            filled = _filled(out, output._replace(combiner=output.combiner or "add"))
            out.lines.append(f"{output.value} = {filled}")
        return
    tag, (op, accumulators) = out.tags.get(op.id), _with_accumulators(op)
    inputs = {n: found for n, each in enumerate(op.inputs) if (found := _input(out, op, each))}
    outs = [_output(out, each, tag and f"{tag}.start{n}") for n, each in enumerate(op.outputs)]
    ins = list(inputs.values())
    tables = {n: _table(out, each) for n, each in enumerate(op.inputs) if n not in inputs}
    named = {index for each in ins + outs for index in each.map}
    if unbounded := [n for n in range(len(op.bounds)) if loop(n) not in named]:
        extent = out.empty(DType.BOOL, tuple(op.bounds[n] for n in unbounded))
        ins.append(_Mapped(extent, DType.BOOL, tuple(map(loop, unbounded)), out.fresh()))
    with out.body(list(op.ranges)) as body:
        _write_body(out, op, inputs, tables, [outs[n].element for n in accumulators])

    results = listed(value if value.id >= 0 else out.fresh() for value in op.results)
    maps = listed(out.map(len(op.bounds), each.map) for each in ins + outs)
    iterators = listed(map(quoted, op.iterators))
    out.lines.extend(
        [
            f"{results} = linalg.generic "
            f"{{indexing_maps = [{maps}], iterator_types = [{iterators}]}}",
            f"    {_group('ins', ins)}{_group('outs', outs)}{_tagged(tag, 'attrs = ')}{{",
            f"^bb0({listed(f'{e.element}: {scalar_type(e.dtype)}' for e in ins + outs)}):",
            *body,
            f"}} -> ({listed(each.tensor.type for each in outs)})",
        ]
    )


def _group(keyword: str, operands: list[_Mapped]) -> str:
    tensors = [each.tensor for each in operands]
    names, types = listed(each.name for each in tensors), listed(each.type for each in tensors)
    return f"{keyword}({names} : {types}) " if operands else ""


def _with_accumulators(op: Generic) -> tuple[Generic, list[int]]:
    """The op with its combiners in its body, and the output that holds each one's value so far.

    A scan gets a second, nameless output for that, which the reduction loops do not index.
    """
    builder = BodyBuilder()
    yields, outputs = builder.inline(op.body), list(op.outputs)
    accumulators = list(range(len(outputs)))
    for number, (value, indices, combiner) in enumerate(op.outputs):
        if combiner and combiner != IN_ORDER:
            name = combiner if op.is_ordered else _REORDERED.get(combiner, combiner)
            so_far = builder.emit("carried", value.dtype, attribute=number)
            yields[number] = apply(name, so_far, yields[number])
        if combiner and any(loop(n) in indices for n in op.reductions):
            kept = op.parallel_loops
            carry = value._replace(id=-1, shape=tuple(op.bounds[n] for n in kept))
            accumulators[number] = len(outputs)
            outputs[number] = Output(value, indices)
            outputs.append(Output(carry, tuple(map(loop, kept)), combiner))
            yields.append(yields[number])
    body = legalised(builder.finish(yields))
    return replace(op, outputs=tuple(outputs), body=body), accumulators


def _tagged(tag: str | None, keyword: str = "") -> str:
    return f"{keyword}{{tag = {quoted(tag)}}} " if tag else ""


def _filled(out: MlirWriter, output: Output, tag: str | None = None) -> str:
    (_, dtype, shape), _, combiner = output
    assert combiner
    start = out.constant(dtype.to_bits(neutral_element(combiner, dtype)), dtype)
    name, type_ = out.empty(dtype, shape)
    operands = f"ins({start} : {scalar_type(dtype)}) outs({name} : {type_})"
    return f"linalg.fill {_tagged(tag)}{operands} -> {type_}"


def _output(out: MlirWriter, output: Output, tag: str | None) -> _Mapped:
    tensor = out.empty(output.value.dtype, output.value.shape)
    if output.combiner:
        tensor = tensor._replace(name=out.value(_filled(out, output, tag)))
    return _Mapped(tensor, output.value.dtype, output.map, out.fresh())


def _input(out: MlirWriter, op: Generic, operand: Operand) -> _Mapped | None:
    """None if no slice and no affine map can express it, so that the body has to extract."""
    if (axes := windows(op, operand)) is None:
        return None
    value = operand.value
    tensor, sizes = Tensor.of(value), tuple(axis.size for axis in axes)
    offsets, steps = [axis.offset for axis in axes], [axis.step for axis in axes]
    if sizes != value.shape or any(offset != 0 for offset in offsets) or any(n > 1 for n in steps):
        type_ = tensor_type(value.dtype, sizes)
        window = " ".join(map(out.mixed, (offsets, sizes, steps)))
        text = f"tensor.extract_slice {tensor.name}{window} : {tensor.type} to {type_}"
        tensor = Tensor(out.value(text), type_)
    return _Mapped(tensor, value.dtype, tuple(axis.at for axis in axes), out.fresh())


def windows(op: Generic, operand: Operand) -> list[AxisSlice] | None:
    """For each axis, the slice that the op is handed. None if its body has to extract."""
    shape = operand.value.shape
    found = [_axis(op, index, size) for index, size in zip(operand.map or (), shape, strict=False)]
    return None if operand.map is None or None in found else [*filter(None, found)]


def _axis(op: Generic, index: Index, size: Index) -> AxisSlice | None:
    loops = dict(zip(identity_map(len(op.bounds)), op.bounds, strict=True))
    moving = [each for each in loops if str(each) in ix.variables(index)]
    if not moving:
        return AxisSlice(index, 1, 1, 0)
    step = ix.coefficient(index, str(moving[0]))
    if len(moving) == 1 and isinstance(step, int) and step > 0:
        return AxisSlice(index - moving[0] * step, loops[moving[0]], step, moving[0])
    has_symbols = len(ix.variables(index)) > len(moving)
    return AxisSlice(0, size, 1, index) if is_affine(index) and not has_symbols else None


def _table(out: MlirWriter, operand: Operand) -> Tensor:
    """The tensor to extract from. If it may be empty, a clamped index needs an element to read."""
    value, indices = operand
    tensor, shape = Tensor.of(value), list(value.shape)
    for axis, index in enumerate(indices or ()):
        is_clamped = any(call.function in ("min", "max") for call in ix.calls(index))
        if is_clamped and not is_nonnegative(shape[axis] - 1, {}):
            shape[axis] = ix.maximum(shape[axis], 1)
    if tuple(shape) == value.shape:
        return tensor
    high = [new - old for new, old in zip(shape, value.shape, strict=True)]
    type_ = tensor_type(value.dtype, tuple(shape))
    text = (
        f"tensor.pad {tensor.name} low{[0] * len(shape)} high{out.mixed(high)} {{ "
        f"^bb0({listed(f'%i{axis}: index' for axis in range(len(shape)))}): "
        f"tensor.yield {out.constant(0, value.dtype)} : {scalar_type(value.dtype)} "
        f"}} : {tensor.type} to {type_}"
    )
    return Tensor(out.value(text), type_)


def _write_body(
    out: MlirWriter,
    op: Generic,
    inputs: Mapping[int, _Mapped],
    tables: Mapping[int, Tensor],
    carried: list[str],
) -> None:
    instructions = op.body.instructions
    values: list[str] = []
    for instruction in instructions:
        name, _, positions, attribute = instruction
        args = [values[position] for position in positions]
        if name == "carried":
            values.append(carried[attribute])
        elif name == "input" and attribute in inputs:
            values.append(inputs[attribute].element)
        elif name in READS_INPUT:
            values.append(_extract(out, tables[attribute], op.inputs[attribute], args))
        else:
            types = [instructions[position].dtype for position in positions]
            values.append(write_instruction(out, instruction, args, types))
    yielded = listed(values[position] for position in op.body.yields)
    types_yielded = listed(scalar_type(value.dtype) for value in op.results)
    out.lines.append(f"linalg.yield {yielded} : {types_yielded}")


def _extract(out: MlirWriter, table: Tensor, operand: Operand, gathered: list[str]) -> str:
    value, indices = operand
    at = [out.index(index) for index in indices or ()]
    for number, size in zip(gathered, value.shape, strict=False):
        at.append(out.value(f"arith.index_cast {number} : i64 to index"))
        inside = out.value(f"arith.cmpi ult, {at[-1]}, {out.index(size)} : index")
        out.check(inside, "an index is out of range")
    return out.value(f"tensor.extract {table.name}[{listed(at)}] : {table.type}")
