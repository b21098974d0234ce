"""What a program takes and gives. A native library is loaded with this much, so it stays light."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.trees import Tree

Shape: TypeAlias = tuple[Index, ...]


def row_major(shape: Shape) -> Shape:
    return tuple(ix.product(shape[axis + 1 :]) for axis in range(len(shape)))


class Value(NamedTuple):
    """A tensor. A dimension is a number, or an expression of the symbols n0, n1, …"""

    id: int
    dtype: DType
    shape: Shape

    @property
    def size(self) -> Index:
        return ix.product(self.shape)

    def __str__(self) -> str:
        return f"%{self.id}"


class Argument(NamedTuple):
    value: Value
    strides: Shape | None = None  # in elements; None is row-major


class Requirement(NamedTuple):
    """A condition on the symbolic sizes that each call checks: `index >= 0`."""

    condition: Index
    message: str


@dataclass(frozen=True)
class Interface:
    """How Python sees a program. It has no effect on what is computed, or on the hash."""

    name: str
    argument_names: tuple[str, ...]
    parameters: Tree  # how the positional arguments of a call hold the program's arguments
    returns: Tree
    layers: tuple[tuple[int, str], ...] = ()  # by an op's id: where in a model it comes from
    # By position: those that Python sees in another form, of which `forms.py` has the list.
    argument_forms: tuple[tuple[int, str], ...] = ()
    result_forms: tuple[tuple[int, str], ...] = ()
    lines: tuple[tuple[int, str], ...] = ()  # by an op's id: FILE:LINE. JSON does not keep them.


@dataclass(frozen=True)
class Borders:
    arguments: tuple[Argument, ...]
    results: tuple[Value, ...]
    interface: Interface = field(compare=False)
    # The arguments that are overwritten, in this order, by the last results.
    updated: tuple[int, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    # A typical value for each symbol. It guides the schedule and never limits a call.
    typical_sizes: tuple[tuple[str, int], ...] = ()

    @property
    def name(self) -> str:
        return self.interface.name

    @property
    def signature(self) -> str:
        """Such as "f32[64,197], f32[197]"."""
        values = (argument.value for argument in self.arguments)
        return ", ".join(f"{each.dtype}[{','.join(map(str, each.shape))}]" for each in values)
