"""Programs as JSON, and the hashes under which programs and kernels are stored."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from fusetune.compiler.errors import FormatError, InvalidProgramError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Argument, Interface, Requirement, Shape, Value
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.flow import BARRIERS, parts_of
from fusetune.compiler.ir.index import Expr, Index
from fusetune.compiler.ir.scalar import READS_LOOPS, Body, Instruction
from fusetune.compiler.ir.structured import (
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
    literal,
    loop_name,
)
from fusetune.compiler.ir.trees import read_static, read_tree, write_static, write_tree
from fusetune.compiler.ir.verifier import verify

FORMAT_VERSION = 2

G = TypeVar("G", bound=Graph)

_LABELS = "layers", "argument_forms", "result_forms"  # of an Interface
_DAMAGE = (
    ArithmeticError, AttributeError, InvalidProgramError, LookupError, RecursionError, SyntaxError,
    StopIteration, TypeError, ValueError,
)  # fmt: skip


def program_to_json(program: Graph) -> str:
    interface = program.interface
    return _dump({
        "version": FORMAT_VERSION,
        "name": interface.name,
        "argument_names": interface.argument_names,
        "parameters": write_tree(interface.parameters),
        "returns": write_tree(interface.returns),
        **{name: getattr(interface, name) for name in _LABELS},
        "typical_sizes": dict(program.typical_sizes),
        **_write_computation(program),
        "weights": [_write_weight(each.known) for each in program.weights],
    })  # fmt: skip


def program_from_json(text: str, cls: type[G]) -> G:
    try:
        data = json.loads(text)
        if data["version"] > FORMAT_VERSION:
            raise FormatError(
                f"the stored program has format {data['version']}, but this fusetune reads only "
                f"up to {FORMAT_VERSION}: upgrade fusetune"
            )
        program = _read_program(data, cls)
        verify(program)
    except _DAMAGE as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise FormatError(f"the stored program is damaged ({cause})") from error
    return program


def program_hash(program: Graph) -> str:
    """Of what is computed: not the interface, the weights, the typical sizes or any wording."""
    conditions = list(dict.fromkeys(each.condition for each in program.requirements))
    return _digest({**_write_computation(program), "requirements": conditions})


def structure_key(ops: Sequence[Generic]) -> str:
    """Equal for groups of ops that differ only in the ids of values and the names of symbols."""
    return _structure_key(tuple(ops))


@lru_cache(maxsize=1024)
def _structure_key(ops: tuple[Generic, ...]) -> str:
    values = dict.fromkeys(value for op in ops for value in op.reads + op.results)
    numbers = {value: number for number, value in enumerate(values)}
    loops = {loop_name(number) for op in ops for number in range(len(op.bounds))}
    names: dict[str, Index] = {}

    def rename(index: Index) -> Index:
        for name in sorted(ix.variables(index) - loops):
            names.setdefault(name, ix.variable(f"n{len(names)}"))
        return ix.substitute(index, names)

    # Lone symbols are named first, as the order of those within an expression follows their names.
    sizes = [size for value in values for size in value.shape]
    for size in sorted(sizes, key=lambda size: len(ix.variables(size))):
        rename(size)
    types = [(value.dtype, [*map(rename, value.shape)]) for value in values]
    return _digest([types, [_write_generic(op, numbers.__getitem__, rename) for op in ops]])[:12]


def _dump(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), default=_write_expression)


def _digest(data: object) -> str:
    return hashlib.sha256(_dump(data).encode()).hexdigest()


def _write_expression(index: object) -> str:
    if not isinstance(index, Expr):
        raise TypeError(f"a program cannot hold {index!r}")
    return str(index)


def _write_computation(program: Graph) -> dict[str, object]:
    return {
        "values": program.values,
        "arguments": [(value.id, strides) for value, strides in program.arguments],
        "nodes": list(map(_write_node, program.nodes)),
        "results": [value.id for value in program.results],
        "updated": program.updated,
        "requirements": program.requirements,
    }


def _write_node(node: Node) -> dict[str, object]:
    if isinstance(node, Barrier):
        parts = {name: _write_part(part) for name, part in parts_of(node).items()}
        return {"barrier": type(node).__name__.lower(), **parts}
    if isinstance(node, Reshape):
        return {"reshape": node.source.id, "result": node.result.id}
    if isinstance(node, Weight):
        return {"weight": node.id}
    if isinstance(node, Constant):
        return {"constant": base64.b64encode(node.data).decode(), "result": node.id}
    return _write_generic(node, lambda value: value.id, lambda index: index)


def _write_part(part: Any) -> object:
    if isinstance(part, Scope):
        ends = {"parameters": _write_part(part.parameters), "yields": _write_part(part.yields)}
        return {"nodes": [*map(_write_node, part.nodes)], **ends}
    if isinstance(part, Value | Expr):
        return {"value": part.id} if isinstance(part, Value) else {"index": part}
    return [*map(_write_part, part)] if isinstance(part, tuple) else part


def _write_weight(array: Array | None) -> str | None:
    return None if array is None else base64.b64encode(array.tobytes()).decode()


def _write_generic(
    op: Generic, number: Callable[[Value], int], rename: Callable[[Index], Index]
) -> dict[str, object]:
    return {
        "bounds": [*map(rename, op.bounds)],
        "reductions": op.reductions,
        "inputs": [(number(value), at and [*map(rename, at)]) for value, at in op.inputs],
        "outputs": [(number(value), at, combiner) for value, at, combiner in op.outputs],
        "body": [
            (name, dtype, args, (rename if name in READS_LOOPS else write_static)(attribute))
            for name, dtype, args, attribute in op.body.instructions
        ],
        "yields": op.body.yields,
    }


def _read_program(data: Any, cls: type[G]) -> G:
    values = {n: Value(n, DType(dtype), _read_shape(shape)) for n, dtype, shape in data["values"]}
    trees = read_tree(data["parameters"]), read_tree(data["returns"])
    labels = (tuple((int(n), str(text)) for n, text in data.get(name, ())) for name in _LABELS)
    weights = iter(data.get("weights", ()))
    nodes = tuple([_read_node(node, values, weights) for node in data["nodes"]])
    return cls(
        tuple(Argument(values[n], _read_map(strides)) for n, strides in data["arguments"]),
        tuple(values[n] for n in data["results"]),
        Interface(data["name"], tuple(data["argument_names"]), *trees, *labels),
        tuple(data["updated"]),
        tuple(Requirement(_read_index(each), message) for each, message in data["requirements"]),
        tuple((name, int(size)) for name, size in data["typical_sizes"].items()),
        nodes=nodes,
    )


def _read_node(data: Any, values: dict[int, Value], weights: Iterator[str | None]) -> Node:
    def read(part: Any) -> Any:
        match part:
            case {"nodes": nodes, "parameters": parameters, "yields": yields}:
                inner = tuple([_read_node(each, values, weights) for each in nodes])
                return Scope(read(parameters), inner, read(yields))
            case {"value": number}:
                return values[number]
            case {"index": text}:
                return _read_index(text)
        return tuple(map(read, part)) if isinstance(part, list) else part

    if "barrier" in data:
        parts = {name: read(part) for name, part in data.items() if name != "barrier"}
        return BARRIERS[data["barrier"]](**parts)  # type: ignore[no-any-return]
    if "reshape" in data:
        return Reshape(values[data["reshape"]], values[data["result"]])
    if "weight" in data:
        result, text = values[data["weight"]], next(weights)
        held = None if text is None else Constant(result, base64.b64decode(text, validate=True))
        return Weight(result, None if held is None else held.array)
    if "constant" in data:
        return literal(values[data["result"]], base64.b64decode(data["constant"], validate=True))
    return Generic(
        _read_shape(data["bounds"]),
        tuple(data["reductions"]),
        tuple(Operand(values[n], _read_map(at)) for n, at in data["inputs"]),
        tuple(Output(values[n], _read_shape(at), combiner) for n, at, combiner in data["outputs"]),
        Body(tuple(_read_instruction(*each) for each in data["body"]), tuple(data["yields"])),
    )


def _read_instruction(name: str, dtype: str, args: list[int], attribute: Any) -> Instruction:
    read = _read_index if name in READS_LOOPS else read_static
    return Instruction(name, DType(dtype), tuple(args), read(attribute))


@lru_cache(maxsize=1024, typed=True)
def _read_index(data: int | str) -> Index:
    return data if isinstance(data, int) else ix.parse(data)


def _read_shape(data: Iterable[int | str]) -> Shape:
    return tuple(map(_read_index, data))


def _read_map(data: Iterable[int | str] | None) -> Shape | None:
    return None if data is None else _read_shape(data)
