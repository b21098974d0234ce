"""Builds one Program from nodes of a functional graph of ATen ops."""

import operator
import re
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from fusetune.compiler.frontends.torch import rules  # noqa: F401 (which fills the table)
from fusetune.compiler.frontends.torch.builder import TensorBuilder
from fusetune.compiler.frontends.torch.sizes import Sizes, Source
from fusetune.compiler.frontends.torch.table import Call, UnsupportedError, rule_for
from fusetune.compiler.frontends.torch.tensors import (
    DTYPES,
    borrowed,
    dense_order,
    inverse,
    obstacle,
    typical,
)
from fusetune.compiler.ir.borders import Interface, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.program import Program

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


class Input(NamedTuple):
    node: Node
    order: tuple[int, ...] | None  # of its axes in the Program, if that is another


def is_view(node: Node) -> bool:
    """Whether it shows the memory of its first argument, in a way that a rule knows."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return rule_for(node.target) is not None and node.target.is_view


class Reader:
    """A node that was not added becomes an argument or a weight when it is read."""

    def __init__(self, weights: Container[Node], sources: dict[Any, Source]) -> None:
        self.builder = TensorBuilder()
        self.sizes = Sizes(self.builder, sources)
        self.arguments: list[Input] = []
        self._weight_nodes = weights
        self._weights: dict[int, Input] = {}  # by the identity of the array that stands in
        self._values: dict[Node, Any] = {}

    def add(self, node: Node) -> None:
        """Raises UnsupportedError, and then the node has to run elsewhere."""
        if (rule := rule_for(node.target)) is None:
            raise UnsupportedError("it has no rule")
        expected = node.meta["val"]
        is_single = isinstance(expected, torch.Tensor)
        tensors = [_checked(each) for each in ([expected] if is_single else expected)]
        shapes = list(map(self.sizes.shape, tensors))
        args, kwargs = map_arg((node.args, node.kwargs), self.read)
        builder, dtypes = self.builder, [DTYPES[each.dtype] for each in tensors]
        builder.layer = _layer(node)
        made: Any = rule(Call(builder, shapes, dtypes[0]), *args, **kwargs)
        results = [
            builder.cast(value if value.shape == shape else builder.resized(value, shape), dtype)
            for value, shape, dtype in zip(
                [made] if is_single else made, shapes, dtypes, strict=True
            )
        ]
        self._values[node] = results[0] if is_single else results

    def read(self, node: Node) -> Any:
        if node in self._values:
            return self._values[node]
        example = node.meta.get("val")
        if isinstance(example, SYMBOLIC):
            return self.sizes.number(example)
        if isinstance(example, int | float):
            return example
        if node.target is operator.getitem and (is_view(node) or node.args[0] in self._values):
            return self.read(node.args[0])[node.args[1]]
        if is_view(node):
            self.add(node)
        elif node.op == "get_attr":
            tensor = _checked(operator.attrgetter(node.target)(node.graph.owning_module))
            self._values[node] = self.builder.constant(borrowed(tensor))
        else:
            self.take(node, dense_order(_checked(example)))
        return self._values[node]

    def take(self, node: Node, order: tuple[int, ...] | None) -> None:
        """Make it an input that is row-major in this order of its axes, or has its own strides."""
        tensor, builder = _checked(node.meta["val"]), self.builder
        dtype, shape = DTYPES[tensor.dtype], self.sizes.shape(tensor)
        if order is None:
            steps = (
                n if isinstance(n, int) else builder.symbol(typical(n)) for n in tensor.stride()
            )
            self._values[node] = builder.argument(dtype, shape, tuple(steps))
            self.arguments.append(Input(node, None))
            return
        stored: Any = tuple(shape[axis] for axis in order)
        taken = Input(node, None if list(order) == sorted(order) else order)
        if node in self._weight_nodes and all(isinstance(size, int) for size in shape):
            stand_in = np.broadcast_to(np.zeros((), dtype.numpy), stored)
            value, self._weights[id(stand_in)] = builder.weight(stand_in), taken
        else:
            value = builder.argument(dtype, stored)
            self.arguments.append(taken)
        self._values[node] = builder.permute(value, inverse(order))

    def carry_sizes(self) -> list[Any]:
        """Add an empty argument for each symbol that is no argument's size, and list those."""
        shown = {n for each in self.arguments for n in self.sizes.shape(each.node.meta["val"])}
        missing = {theirs: ours for theirs, ours in self.sizes.symbols.items() if ours not in shown}
        for size in missing.values():
            self.builder.argument(DType.BOOL, (size, 0))
        return list(missing)

    def finish(
        self, results: Sequence[Value], interface: Interface, updated: Sequence[int] = ()
    ) -> tuple[Program, list[Input | None]]:
        """The program, and where each of its weights comes from: None if it has its numbers."""
        self.builder.layer = ""
        program = self.builder.finish(results, interface, updated)
        return program, [self._weights.get(id(each.known)) for each in program.weights]


def _checked(tensor: Any) -> Any:
    if not isinstance(tensor, torch.Tensor):
        raise UnsupportedError(f"it takes or gives a {type(tensor).__name__}")
    if reason := obstacle(tensor):
        raise UnsupportedError(reason)
    return tensor


def _layer(node: Node) -> str:
    """Such as `encoder.layer.0`, which Dynamo spells `L['self'].encoder._modules['layer'][0]`."""
    stack = node.meta.get("nn_module_stack") or {"": ("", None)}
    path = re.sub(r"^[LG]\['\w+'\]", "", next(reversed(stack.values()))[0])
    return ".".join(word for word in re.findall(r"\w+", path) if word != "_modules")
