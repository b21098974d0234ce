"""A program as a `func.func`. Tensors keep the numbers that they have in the structured IR."""

from collections.abc import Iterable, Mapping

from fusetune.compiler.backend.linalg.barriers import write_barrier
from fusetune.compiler.backend.linalg.generic import write_generic
from fusetune.compiler.backend.linalg.syntax import elements, listed, quoted, symbol
from fusetune.compiler.backend.linalg.writer import MlirWriter, Tensor
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Barrier, Constant, Generic, Node, Reshape, Weight


def print_mlir(program: Program, tags: Mapping[int, str] | None = None) -> str:
    """The new values of updated arguments are the last results. `tags` go by the ids of ops."""
    arguments = [argument.value for argument in program.arguments]
    out = MlirWriter(arguments, program.local_symbols, tags or {})
    for condition, message in program.requirements:
        out.check(out.nonnegative(condition), message)
    _write_nodes(out, program.nodes)
    types = listed(Tensor.of(value).type for value in program.results)
    out.lines.append(f"return {listed(program.results)} : {types}" if types else "return")

    parameters = [f"{name}: {type_}" for name, type_ in map(Tensor.of, arguments)]
    for number, name in enumerate(program.interface.argument_names[: len(parameters)]):
        parameters[number] += f" loc({quoted(name)})"
    parameters += [f"%{stride}: index" for stride in sorted(out.strides)]
    return "\n".join(
        [
            *(f"{alias} = {text}" for text, alias in out.maps.items()),
            f"func.func {symbol(program.name)}({listed(parameters)}) -> ({types}) {{",
            *(f"  {line}" for line in out.lines),
            "}\n",
        ]
    )


def _write_nodes(out: MlirWriter, nodes: Iterable[Node]) -> None:
    for node in nodes:
        if isinstance(node, Weight):
            node = Constant(node.result, node.array.tobytes())
        if isinstance(node, Generic):
            write_generic(out, node)
        elif isinstance(node, Barrier):
            write_barrier(out, node, _write_nodes)
        elif isinstance(node, Constant):
            name, type_ = Tensor.of(node.result)
            out.lines.append(f"{name} = arith.constant {elements(node)} : {type_}")
        else:
            out.lines.append(f"{node.result} = {_reshape(out, node)}")


def _reshape(out: MlirWriter, node: Reshape) -> str:
    (name, before), after = Tensor.of(node.source), Tensor.of(node.result).type
    old, new = node.source.shape, node.result.shape
    if (groups := _groups(old, new)) is not None:
        return f"tensor.collapse_shape {name} {groups} : {before} into {after}"
    if (groups := _groups(new, old)) is not None:
        sizes = f"output_shape {out.mixed(new)}"
        return f"tensor.expand_shape {name} {groups} {sizes} : {before} into {after}"
    shape_type = f"tensor<{len(new)}xindex>"
    shape = out.value(f"tensor.from_elements {listed(map(out.index, new))} : {shape_type}")
    return f"tensor.reshape {name}({shape}) : ({before}, {shape_type}) -> {after}"


def _groups(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """For each coarse dimension, the run of fine ones that makes it up, if there are such runs."""
    if len(fine) <= len(coarse) or 0 in fine:
        return None
    groups, start = [], 0
    for size in coarse:
        stops = range(start + 1, len(fine) + 1)
        stop = next((each for each in stops if ix.product(fine[start:each]) == size), None)
        if stop is None:
            return None
        groups.append(list(range(start, stop)))
        start = stop
    if groups:
        groups[-1] += range(start, len(fine))
    return groups if ix.product(fine[start:]) == 1 else None
