"""Checks that a program keeps the rules of `docs/ir.md`."""

import re
from collections.abc import Iterable, Iterator

from fusetune.compiler.errors import InvalidProgramError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow import Choice, Define, Invoke, Repeat, Require, Update
from fusetune.compiler.ir.index import Expr, Index
from fusetune.compiler.ir.library import is_known, takes
from fusetune.compiler.ir.ops import OPS, for_dtype
from fusetune.compiler.ir.printer import print_op, print_type
from fusetune.compiler.ir.ranges import is_nonnegative
from fusetune.compiler.ir.scalar import READS_INPUT, READS_LOOPS, Instruction
from fusetune.compiler.ir.structured import (
    COMBINERS,
    DEFINED,
    IN_ORDER,
    STEP,
    Barrier,
    Constant,
    Generic,
    Graph,
    Node,
    Operand,
    Output,
    Reshape,
    Scope,
    Weight,
    identity_map,
    loop,
    loop_name,
)
from fusetune.compiler.ir.words import DOTS, JOINS

Faults = Iterator[str]


def verify(program: Graph) -> None:
    """Raise InvalidProgramError for the first broken rule."""
    sizes = (size for value, strides in program.arguments for size in value.shape + (strides or ()))
    symbols = {atom for atom in map(ix.as_atom, sizes) if atom and atom.startswith("n")}
    defined: dict[int, Value] = {}
    _report(_argument_faults(program, symbols, defined), program)
    for node in program.nodes:
        _report(_node_faults(node, symbols, defined), program, node)
    _report(_result_faults(program), program)


def _report(faults: Faults, program: Graph, node: Node | None = None) -> None:
    # Only the first fault is drawn, so each check may rely on those before it.
    if fault := next(faults, None):
        shown = print_op(node) if node else []
        raise InvalidProgramError("\n  ".join([f"invalid program {program.name}: {fault}", *shown]))


def _unknown_variables(indices: Iterable[Index], known: set[str]) -> Faults:
    for index in indices:
        if not isinstance(index, int | Expr):
            yield f"{index!r} is not an index expression"
        elif unknown := ix.variables(index) - known:
            yield f"{min(unknown)} is not a known loop or size"


def _define(value: Value, symbols: set[str], defined: dict[int, Value]) -> Faults:
    if value.id in defined:
        yield f"{value} is defined twice"
    yield from _unknown_variables(value.shape, symbols)
    if any(isinstance(size, int) and size < 0 for size in value.shape):
        yield f"{value} has a negative dimension"
    defined[value.id] = value


def _argument_faults(program: Graph, symbols: set[str], defined: dict[int, Value]) -> Faults:
    for value, strides in program.arguments:
        yield from _define(value, symbols, defined)
        yield from _unknown_variables(strides or (), symbols)
        if strides is not None and len(strides) != len(value.shape):
            yield f"{value} has rank {len(value.shape)}, but {len(strides)} strides"
    yield from _unknown_variables((each.condition for each in program.requirements), symbols)


def _result_faults(program: Graph) -> Faults:
    owners: set[Value] = set()
    for value in program.results:
        owner = value
        while isinstance(node := program.producers.get(owner), Reshape):
            owner = node.source
        if not isinstance(node, Generic | Barrier):
            yield f"result {value} is neither an op's result nor a reshape of one"
        if owner in owners:
            yield f"result {value} shares its memory with another result"
        owners.add(owner)
    updated = program.updated
    if len(set(updated) & set(range(len(program.arguments)))) != len(updated):
        yield f"the updated arguments {list(updated)} are not distinct arguments"
    if len(updated) > len(program.results):
        yield "there are more updated arguments than results"
    for number, value in zip(reversed(updated), reversed(program.results), strict=False):
        old = program.arguments[number].value
        if (old.dtype, old.shape) != (value.dtype, value.shape):
            yield f"{value}: {print_type(value)} cannot update {old}: {print_type(old)}"


def _node_faults(node: Node, symbols: set[str], defined: dict[int, Value]) -> Faults:
    for value in node.reads:
        if value.id not in defined:
            yield f"{value} is used before it is defined"
        if defined[value.id] != value:
            yield f"{value} is {print_type(defined[value.id])}, but is used as {print_type(value)}"
    if isinstance(node, Barrier):
        yield from _barrier_faults(node, symbols, defined)
    for value in node.results:
        yield from _define(value, symbols, defined)
    if isinstance(node, Generic):
        yield from _generic_faults(node, symbols)
    elif isinstance(node, Weight):
        if not isinstance(node.result.size, int):
            yield "a weight needs a static shape"
    elif isinstance(node, Constant):
        size = node.result.size
        if not isinstance(size, int):
            yield "a constant needs a static shape"
        if not node.is_splat and len(node.data) != size * node.result.dtype.itemsize:
            yield f"{len(node.data)} bytes do not fill {print_type(node.result)}"
    elif isinstance(node, Reshape):
        gap = node.source.size - node.result.size
        if node.source.dtype != node.result.dtype or (isinstance(gap, int) and gap):
            yield f"{print_type(node.source)} cannot be reshaped to {print_type(node.result)}"


def _barrier_faults(node: Barrier, symbols: set[str], defined: dict[int, Value]) -> Faults:
    def types(values: Iterable[Value]) -> list[str]:
        return list(map(print_type, values))

    def scope_faults(scope: Scope, parameters: Iterable[Value], yields: list[str]) -> Faults:
        inner, known = dict(defined), symbols.union(node.symbols)
        for value in scope.parameters:
            yield from _define(value, known, inner)
        for each in scope.nodes:
            if isinstance(each, Constant | Weight):
                yield "a constant or a weight stands inside a loop or a branch"
            yield from _node_faults(each, known, inner)
        if types(scope.parameters) != types(parameters) or types(scope.yields) != yields:
            yield f"a scope takes {types(scope.parameters)} and yields {types(scope.yields)}"

    for name, span in node.symbols.items():
        yield from _unknown_variables([span.size], symbols)
        if name in symbols or not re.fullmatch(rf"[{STEP}{DEFINED}]\d+", name):
            yield f"{name} cannot be the name of a new symbol"
    match node:
        case Repeat(_, _, initial, body, results, stops):
            if types(initial) != types(results):
                yield "a loop's results are not of the types that it carries"
            yield from scope_faults(body, initial, types(results) + ["bool[]"] * stops)
        case Choice(condition, arms, results):
            if print_type(condition) != "bool[]" or len(arms) != 2:
                yield "a branch needs one bool and two arms"
            for arm in arms:
                yield from scope_faults(arm, (), types(results))
        case Update(target, part, window, results):
            loops = list(map(loop_name, range(len(part.shape))))
            yield from _unknown_variables(window, symbols.union(loops))
            is_linear = all(ix.coefficient(i, name) is not None for i in window for name in loops)
            fits = types(results) == types([target]) and part.dtype == target.dtype
            if not (fits and is_linear and len(window) == len(target.shape)):
                yield f"{part} cannot be written to that window of {target}"
        case Define(symbol, value):
            if print_type(value) != "i64[]":
                yield f"{symbol} is defined by {print_type(value)}"
            symbols.add(symbol)
        case Require(condition):
            yield from _unknown_variables([condition], symbols)
        case Invoke(function) if not is_known(function):
            yield f"{function} is not among the functions that a program may call"
        case Invoke(function, _, inputs, results) if node.is_direct:
            if not takes(function, results + inputs):
                yield f"{function} does not take {types(inputs)} and give {types(results)}"


def _generic_faults(op: Generic, symbols: set[str]) -> Faults:
    yield from _unknown_variables(op.bounds, symbols)
    if list(op.reductions) != sorted(set(op.reductions) & set(range(len(op.bounds)))):
        yield f"the reductions {list(op.reductions)} are not distinct loops in order"
    if not op.outputs or len(op.outputs) != len(op.body.yields):
        yield f"the body yields {len(op.body.yields)} values for {len(op.outputs)} outputs"
    known = symbols.union(op.ranges)
    for value, indices in [*op.inputs, *(output[:2] for output in op.outputs)]:
        if indices is not None and len(indices) != len(value.shape):
            yield f"{value} has rank {len(value.shape)}, but its map has {len(indices)} entries"
        yield from _unknown_variables(indices or (), known)
    for position, instruction in enumerate(op.body.instructions):
        if not all(0 <= arg < position for arg in instruction.args):
            yield f"{instruction.op} uses a value before it is defined"
        if instruction.op in READS_LOOPS:
            yield from _unknown_variables([instruction.attribute], known)
        yield from _instruction_faults(op, instruction)
    for output, position in zip(op.outputs, op.body.yields, strict=True):
        if position not in range(len(op.body.instructions)):
            yield f"the body yields nothing for {output.value}"
        if (dtype := op.body.instructions[position].dtype) != output.value.dtype:
            yield f"the body yields {dtype} for {output.value}"
        yield from _output_faults(op, output)
    if not any(is_nonnegative(-bound, {}) for bound in op.bounds):
        for operand in op.inputs:
            yield from _access_faults(op, operand)


def _output_faults(op: Generic, output: Output) -> Faults:
    value, indices, combiner = output
    sizes: dict[Index, Index] = dict(zip(identity_map(len(op.bounds)), op.bounds, strict=True))
    named = [index for index in indices if index != 0]
    if len(sizes.keys() & named) != len(named):
        yield f"the map of {value} must hold distinct loops, or 0"
    if value.shape != tuple(sizes.get(index, 1) for index in indices):
        yield f"the shape of {value} differs from the bounds of its loops"
    if left_out := sizes.keys() - named:
        if left_out != set(map(loop, op.reductions)):
            yield f"the map of {value} must name every parallel loop, and all reductions or none"
        if combiner is None:
            yield f"{value} is reduced, but has no combiner"
    if combiner is not None and combiner != IN_ORDER:
        pair = value.dtype, value.dtype
        if combiner not in COMBINERS or _result_dtype(combiner, pair) != value.dtype:
            yield f"{combiner} is not a combiner for {value.dtype}"


def _access_faults(op: Generic, operand: Operand) -> Faults:
    """Try the two corners of the loops at which each index is likely to be least and greatest."""
    for axis, (index, size) in enumerate(zip(operand.map or (), operand.value.shape, strict=False)):
        spans = {name: span for name, span in op.ranges.items() if name in ix.variables(index)}
        rises = {name: is_nonnegative(ix.coefficient(index, name) or 0, {}) for name in spans}
        for greatest in (False, True):
            corner = {n: span.last if rises[n] == greatest else 0 for n, span in spans.items()}
            reached = ix.substitute(index, corner)
            if is_nonnegative(reached - size, {}) or is_nonnegative(-1 - reached, {}):
                yield f"{operand.value} is read at {reached} along axis {axis}, of size {size}"


def _instruction_faults(op: Generic, instruction: Instruction) -> Faults:
    name, dtype, args, attribute = instruction
    types = tuple(op.body.instructions[position].dtype for position in args)
    if name in READS_INPUT:
        if attribute not in range(len(op.inputs)):
            yield f"there is no input {attribute}"
        value, indices = op.inputs[attribute]
        if (indices is None) != (name == "gather"):
            yield f"{value} is read with {name}, but has {'no' if indices is None else 'a'} map"
        rank = len(value.shape) if indices is None else 0
        fits = dtype == value.dtype and types == (DType.I64,) * rank
    elif name == "carried":
        if attribute not in range(len(op.outputs)) or op.outputs[attribute].combiner != IN_ORDER:
            yield f"output {attribute} is carried, but is not {IN_ORDER}"
        fits = not types and dtype == op.outputs[attribute].value.dtype
    elif name == "constant":
        fits = not types and isinstance(attribute, int) and 0 <= attribute < 1 << dtype.bits
    elif name in ("cast", "bitcast"):
        fits = len(types) == 1 and (name == "cast" or types[0].bits == dtype.bits)
    else:
        fits = _result_dtype(name, types) == dtype
    if not fits:
        yield f"there is no instruction {name}({', '.join(types)}) that gives {dtype}"


def _result_dtype(name: str, types: tuple[DType, ...]) -> DType | None:
    match name, types:
        case "index", ():
            return DType.I64
        case "nonnegative", ():
            return DType.BOOL
        case "check", (DType.BOOL, dtype):
            return dtype
        case "select", (DType.BOOL, dtype, other) if dtype == other:
            return dtype
        case _, (DType.I32, DType.I32) if name in DOTS:
            return DOTS[name].result
        case _, (dtype, *_) if name == JOINS.get(4 // dtype.itemsize) and dtype.is_integer:
            return DType.I32 if types == (dtype,) * (4 // dtype.itemsize) else None
    op = OPS.get(name)
    if op is None or op.is_internal or len(types) != op.arity or len(set(types)) != 1:
        return None
    return None if for_dtype(op.lowering, types[0]) is None else op.result or types[0]
