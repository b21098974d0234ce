"""Reads what `torch.export` has captured as one Program."""

import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.export.pt2_archive._package import load_pt2
from torch.fx import Node

from fusetune.compiler.errors import TraceError
from fusetune.compiler.float_mode import default_float_mode
from fusetune.compiler.frontends.torch.assumptions import Assumptions, with_reads_checked
from fusetune.compiler.frontends.torch.cutting import is_free
from fusetune.compiler.frontends.torch.decompositions import decompositions_of_exports
from fusetune.compiler.frontends.torch.reader import Input, Reader
from fusetune.compiler.frontends.torch.sizes import symbol_sources
from fusetune.compiler.frontends.torch.table import UnsupportedError
from fusetune.compiler.ir import trees
from fusetune.compiler.ir.borders import Interface, Value
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.program import Program

# What these assert has been worked out, or is among the ranges of the sizes.
_SETTLED = "aten._assert_tensor_metadata", "aten.sym_constrain_range"


@default_float_mode()
def read_file(path: Path) -> Program:
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            saved = load_pt2(file).exported_programs["model"]
            exported = saved.run_decompositions(decompositions_of_exports())
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # PyTorch has no one kind for a damaged or foreign file
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise TraceError(f"PyTorch cannot read {path} as an exported program: {cause}") from None
    try:
        return _program(exported, saved._guards_code, path.stem)
    except UnsupportedError as error:
        raise TraceError(f"{path}: {error}") from None


def _program(exported: Any, guards: list[str], name: str) -> Program:
    graph, signature = exported.graph, exported.graph_signature
    state = exported.state_dict | exported.constants
    specs = dict(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    outputs = list(zip(graph.output_node().args[0], signature.output_specs, strict=True))
    written = {spec.target: node for node, spec in outputs if spec.kind != OutputKind.USER_OUTPUT}
    names = {node: spec.target or node.name for node, spec in specs.items()}
    given = [node for node, spec in specs.items() if spec.kind == InputKind.USER_INPUT]
    arguments = [node for node in given if isinstance(node.meta.get("val"), torch.Tensor)]
    arguments += [node for node in specs if node not in given and names[node] in written]

    reader = Reader(specs.keys() - {*given, *arguments}, symbol_sources(arguments))
    for node in arguments:
        with _blaming(f"the argument {names[node]}"):
            reader.take(node, tuple(range(node.meta["val"].ndim)))
    assumptions = Assumptions(reader, {node.name: reader.read(node) for node in arguments})
    assumptions.require_ranges(exported.range_constraints)
    for guard in guards:
        assumptions.require_guard(guard)
    for node in graph.nodes:
        if node.op != "call_function" or is_free(node) or node.target is operator.getitem:
            continue
        with _blaming(str(node.target)):
            if node.target is torch.ops.aten._assert_scalar.default:
                assumptions.require_true(node.args[0])
            elif not str(node.target).startswith(_SETTLED):
                reader.add(node)

    returned = [node for node, spec in outputs if spec.kind == OutputKind.USER_OUTPUT]
    returned = [node for node in returned if node is not None]
    updated = [number for number, node in enumerate(arguments) if names[node] in written]
    results = [*returned, *(written[names[arguments[number]]] for number in updated)]
    returns = 0 if len(returned) == 1 else trees.flat_tuple(len(returned))
    parameters = trees.flat_tuple(len(arguments))
    interface = Interface(name, tuple(map(names.__getitem__, arguments)), parameters, returns)
    with _blaming("a result"):
        values = [_tensor(reader, each) for each in results]
    program, weights = reader.finish(values, interface, updated)
    numbers = [
        _numbers(state[names[source.node]], source) if source else weight.array
        for weight, source in zip(program.weights, weights, strict=True)
    ]
    return with_reads_checked(program.with_weights(numbers))


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot compile {culprit}: {error}") from None


def _tensor(reader: Reader, result: Any) -> Value:
    value = reader.read(result) if isinstance(result, Node) else result
    if not isinstance(value, Value):
        raise UnsupportedError("it is no tensor")
    return value


def _numbers(tensor: Any, source: Input) -> Array:
    array: Array = tensor.detach().numpy()
    return np.asarray(array.transpose(source.order or range(array.ndim)), order="C")
