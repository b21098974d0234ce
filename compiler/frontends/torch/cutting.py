"""Cuts a functional graph of ATen ops into Programs, and ops that run in PyTorch between them.

Views and arithmetic on sizes belong to neither side. Each Program that reads one works it out, and
PyTorch does so for its own ops and for the outputs, which therefore alias what they should.
"""

import operator
from collections.abc import Container
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from fusetune.compiler.float_mode import default_float_mode
from fusetune.compiler.frontends.torch.reader import SYMBOLIC, Input, Reader, is_view
from fusetune.compiler.frontends.torch.sizes import Source, symbol_sources
from fusetune.compiler.frontends.torch.table import UnsupportedError
from fusetune.compiler.frontends.torch.tensors import dense_order, typical
from fusetune.compiler.ir import trees
from fusetune.compiler.ir.borders import Interface
from fusetune.compiler.ir.program import Program

# The result of one of these lies in a copy of all the memory that its first argument is a view of.
_KEEP_STORAGE = "aten.copy.", "aten.slice_scatter.", "aten.select_scatter."


class Part(NamedTuple):
    """A Program, and the nodes that it stands between."""

    program: Program
    arguments: list[Input]
    sizes: list[Source]  # each is passed after those, as an empty array of that many rows
    weights: list[Input | None]  # None for one whose numbers the program has
    results: list[Input]


class Cut(NamedTuple):
    steps: list[Part | Node]  # in order, from the inputs to the output
    reasons: dict[Node, str]  # why each op that computes in PyTorch does so


@default_float_mode()
def cut(graph: Graph, weights: Container[Node], name: str) -> Cut:
    sources = symbol_sources(graph.find_nodes(op="placeholder"))
    sees_storage = any("as_strided" in str(node.target) for node in graph.nodes)
    reader = Reader(weights, sources)
    steps: list[Reader | Node] = []
    homes: dict[Node, Reader] = {}
    reasons: dict[Node, str] = {}
    for node in graph.nodes:
        if node.target is operator.getitem and node.args[0] in homes:
            homes[node] = homes[node.args[0]]
            continue
        if is_free(node):
            continue
        if node.op == "call_function" and node.target is not operator.getitem:
            try:
                if sees_storage and str(node.target).startswith(_KEEP_STORAGE):
                    raise UnsupportedError("as_strided may read the memory around its result")
                reader.add(node)
                homes[node] = reader
                continue
            except UnsupportedError as error:
                reasons[node] = str(error)
        # An op that needs nothing of the open Program runs ahead of it.
        if any(homes.get(each) is reader for each in _needs(node)):
            steps.append(reader)
            reader = Reader(weights, sources)
        steps.append(node)
    return Cut(_finished(steps, homes, sources, name), reasons)


def _finished(
    steps: list[Reader | Node], homes: dict[Node, Reader], sources: dict[Any, Source], name: str
) -> list[Part | Node]:
    """Give each Program the results that later steps read, and PyTorch the free nodes."""
    needed: dict[Node, None] = {}
    backwards: list[Part | Node] = []
    for step in reversed(steps):
        if isinstance(step, Node):
            free = [each for each in _needs(step) if is_free(each)]
            backwards += [step, *reversed(free)]
            needed.update(dict.fromkeys(each for each in _needs(step) if not is_free(each)))
        elif results := [node for node in needed if homes.get(node) is step]:
            backwards.append(_part(step, results, sources, name))
            needed.update(dict.fromkeys(each.node for each in step.arguments))
    ordered = {id(step): step for step in reversed(backwards)}
    return list(ordered.values())


def _part(reader: Reader, nodes: list[Node], sources: dict[Any, Source], name: str) -> Part:
    results, values = [], []
    for node in nodes:
        order = dense_order(node.meta["val"]) or _stride_order(node.meta["val"])
        results.append(Input(node, None if list(order) == sorted(order) else order))
        values.append(reader.builder.permute(reader.read(node), order))
    sizes = [sources[symbol] for symbol in reader.carry_sizes()]
    names = *(each.node.name for each in reader.arguments), *(each.node.name for each in sizes)
    interface = Interface(name, names, trees.flat_tuple(len(names)), trees.flat_tuple(len(values)))
    program, weights = reader.finish(values, interface)
    return Part(program, reader.arguments, sizes, weights, results)


def _stride_order(tensor: Any) -> tuple[int, ...]:
    return tuple(sorted(range(tensor.ndim), key=lambda axis: -typical(tensor.stride(axis))))


def is_free(node: Node) -> bool:
    if node.op != "call_function":
        return False
    if is_view(node):
        return True
    is_op = isinstance(node.target, torch._ops.OperatorBase)
    is_arithmetic = node.target.__name__.startswith("sym_") or not is_op
    return is_arithmetic and isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def _needs(node: Node) -> list[Node]:
    """What it reads, and what the free nodes among those read, each after its own inputs."""
    found: dict[Node, None] = {}

    def visit(user: Node) -> None:
        for each in user.all_input_nodes:
            if each not in found:
                if is_free(each):
                    visit(each)
                found[each] = None

    visit(node)
    return list(found)
