"""Programs as text for people. Broken ones print too, for the verifier to show."""

import json
from collections import Counter
from typing import NamedTuple

from fusetune.compiler.ir.borders import Argument, Shape, Value
from fusetune.compiler.ir.flow import Choice, Define, Invoke, Repeat, Require, Update
from fusetune.compiler.ir.ops import OPS
from fusetune.compiler.ir.scalar import MAY_CONTRACT, Instruction
from fusetune.compiler.ir.structured import (
    FOREVER,
    Barrier,
    Constant,
    Generic,
    Graph,
    Node,
    Reshape,
    Scope,
    Weight,
    loop_name,
)

# Python's operators, by how tightly they bind.
_LEVELS = "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* /"
_BINDING = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_UNARY, _ATOM = 7, 8

_LONGEST_EXPRESSION = 56
_MOST_ELEMENTS = 8


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding > binding else f"({self.text})"


def print_program(program: Graph) -> str:
    names = dict(enumerate(program.interface.argument_names))
    lines = [_argument(each, names.get(number)) for number, each in enumerate(program.arguments)]
    lines += [f"require {each} >= 0, {_quoted(message)}" for each, message in program.requirements]
    for node in program.nodes:
        lines += print_op(node)
    returned = len(program.results) - len(program.updated)
    for number, value in zip(program.updated, program.results[returned:], strict=False):
        lines.append(f"update {program.arguments[number].value} = {value}")
    lines.append(f"return {', '.join(map(str, program.results[:returned]))}".rstrip())
    return "\n  ".join([f"program {program.name}", *lines])


def print_op(op: Node) -> list[str]:
    results = ", ".join(map(_declaration, op.results))
    if isinstance(op, Barrier):
        first, *others = _barrier(op)
        return [f"{results} = {first}" if results else first, *others]
    if isinstance(op, Reshape):
        return [f"{results} = reshape {op.source}"]
    if isinstance(op, Weight):
        return [f"{results} = weight"]
    if isinstance(op, Constant):
        return [f"{results} = constant {_elements(op)}"]
    loops = ", ".join(
        f"{'reduce ' if number in op.reductions else ''}{loop_name(number)} < {bound}"
        for number, bound in enumerate(op.bounds)
    )
    contracts = any(each.attribute == MAY_CONTRACT for each in op.body.instructions)
    head = f"{results} = generic {loops}".rstrip() + "  # may contract" * contracts
    return [head, *(f"  {line}" for line in _body(op))]


def print_type(value: Value) -> str:
    return f"{value.dtype}[{','.join(map(str, value.shape))}]"


def _barrier(node: Barrier) -> list[str]:
    match node:
        case Repeat(step, count, initial, body, _, stops):
            pairs = zip(body.parameters, initial, strict=False)
            carried = "".join(f", {_declaration(own)} = {first}" for own, first in pairs)
            steps = step if count == FOREVER else f"{step} < {count}"
            ending = [f"  stop if {each}" for each in body.yields[-1:] if stops]
            return [f"repeat {steps}{carried}", *_scope(body, len(initial)), *ending]
        case Choice(condition, (then, otherwise), results):
            other = _scope(otherwise, len(results))
            return [f"if {condition}", *_scope(then, len(results)), *["else"] * bool(other), *other]
        case Update(target, part, window):
            return [f"update {target}{_subscript(window)} with {part}"]
        case Define(symbol, value, most, message):
            return [f"define {symbol} = {value}, from 0 to {most}, {_quoted(message)}"]
        case Require(condition, message):
            return [f"require {condition} >= 0, {_quoted(message)}"]
    assert isinstance(node, Invoke)
    return [f"call {node.function}({', '.join(map(str, node.inputs))})  # {node.recipe}"]


def _scope(scope: Scope, count: int) -> list[str]:
    lines = [line for node in scope.nodes for line in print_op(node)]
    lines += [f"yield {', '.join(map(str, scope.yields[:count]))}"] * bool(count)
    return [f"  {line}" for line in lines]


def _declaration(value: Value) -> str:
    return f"{value}: {print_type(value)}"


def _argument(argument: Argument, name: str | None) -> str:
    layout = "" if argument.strides is None else f", strides {_subscript(argument.strides)}"
    return f"{_declaration(argument.value)} = argument {name or ''}".rstrip() + layout


def _subscript(indices: Shape) -> str:
    return f"[{', '.join(map(str, indices))}]"


def _quoted(message: object) -> str:
    return json.dumps(str(message), ensure_ascii=False)


def _elements(constant: Constant) -> str:
    dtype, data = constant.result.dtype, constant.data
    starts = range(0, len(data), dtype.itemsize)
    shown = [
        str(dtype.from_bits(int.from_bytes(data[start : start + dtype.itemsize], "little")))
        for start in starts[:_MOST_ELEMENTS]
    ]
    if constant.is_splat:
        return shown[0]
    return f"[{', '.join(shown)}{', ...' if len(starts) > _MOST_ELEMENTS else ''}]"


def _body(op: Generic) -> list[str]:
    """Expressions, with a name for each part that is used twice or has grown long."""
    instructions, yields = op.body.instructions, op.body.yields
    uses = Counter(position for each in instructions for position in each.args)
    inner = set(uses)
    uses.update(yields)
    texts: dict[int, _Text] = {}
    lines: list[str] = []

    def text_of(position: int) -> _Text:
        return texts.get(position, _Text("?"))

    for position, instruction in enumerate(instructions):
        text = _expression(op, instruction, list(map(text_of, instruction.args)))
        is_long = position in inner and len(text.text) > _LONGEST_EXPRESSION
        if is_long or (instruction.args and uses[position] != 1):
            name = f"t{len(lines)}"
            lines.append(f"{name} = {text.text}")
            text = _Text(name)
        texts[position] = text
    for (value, indices, combiner), position in zip(op.outputs, yields, strict=False):
        lines.append(f"{value}{_subscript(indices)} {combiner or ''}= {text_of(position).text}")
    return lines


def _expression(op: Generic, instruction: Instruction, args: list[_Text]) -> _Text:
    name, dtype, _, attribute = instruction
    listed = ", ".join(arg.text for arg in args)
    symbol = OPS[name].symbol if name in OPS else ""
    match name, args:
        case "input" | "gather", _ if attribute in range(len(op.inputs)):
            value, indices = op.inputs[attribute]
            return _Text(
                f"{value}[{listed}]" if indices is None else f"{value}{_subscript(indices)}"
            )
        case "constant", [] if isinstance(attribute, int) and 0 <= attribute < 1 << dtype.bits:
            return _Text(str(dtype.from_bits(attribute)))
        case "carried", [] if attribute in range(len(op.outputs)):
            return _Text(f"carried({op.outputs[attribute].value})")
        case "nonnegative", []:
            return _Text(f"{attribute} >= 0", 0)
        case "cast", _:
            return _Text(f"{dtype}({listed})")
        case "bitcast", _:
            return _Text(f"bitcast({listed}, {dtype})")
        case "check", _:
            return _Text(f"check({listed}, {_quoted(attribute)})")
        case _, [left, right] if symbol in _BINDING:
            binding = _BINDING[symbol]
            leftmost = left.within(max(binding - 1, 0))  # comparisons do not chain
            return _Text(f"{leftmost} {symbol} {right.within(binding)}", binding)
        case _, [only] if symbol:
            return _Text(symbol + only.within(_UNARY), _UNARY)
    return _Text(f"{name}({listed if args else attribute})")
