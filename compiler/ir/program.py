"""The Program that crosses the compiler's borders: a graph that can be hashed, stored and shown."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Argument
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.printer import print_program, print_type
from fusetune.compiler.ir.serialize import program_from_json, program_hash, program_to_json
from fusetune.compiler.ir.structured import Graph, Node, Weight
from fusetune.compiler.lazy import cached_property


class Program(Graph):
    @cached_property
    def hash(self) -> str:
        return program_hash(self)

    def with_weights(self, arrays: Sequence[Array | None]) -> Self:
        """The same program, with other numbers for each of `weights`."""
        if len(arrays) != len(self.weights):
            raise ArgumentError(f"{self.name} has {len(self.weights)} weights, not {len(arrays)}")
        new: dict[Node, Node] = {}
        for number, (old, given) in enumerate(zip(self.weights, arrays, strict=True)):
            array, (_, dtype, shape) = (
                None if given is None else np.asarray(given, order="C"),
                old.result,
            )
            if array is not None and (array.dtype, array.shape) != (dtype.numpy, shape):
                raise ArgumentError(
                    f"weight {number} of {self.name} is {print_type(old.result)}, "
                    f"not {array.dtype}{list(array.shape)}"
                )
            new[old] = Weight(old.result, array)
        nodes = (new[node] if isinstance(node, Weight) else node for node in self.nodes)
        return replace(self, nodes=tuple(nodes))

    def without_weights(self) -> Self:
        return self.with_weights([None] * len(self.weights))

    def in_row_major(self) -> Self:
        """The same program, for arguments that have no strides of their own."""
        arguments = tuple(Argument(value) for value, _ in self.arguments)
        symbols = {name for value, _ in arguments for n in value.shape for name in ix.variables(n)}
        sizes = tuple(each for each in self.typical_sizes if each[0] in symbols)
        return replace(self, arguments=arguments, typical_sizes=sizes)

    def to_json(self) -> str:
        return program_to_json(self)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return program_from_json(text, cls)

    def __str__(self) -> str:
        return print_program(self)
