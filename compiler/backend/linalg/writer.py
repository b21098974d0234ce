"""Collects the lines of one MLIR function, and computes each constant and size once."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from fusetune.compiler.backend.linalg import syntax
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Call, Index


class Tensor(NamedTuple):
    name: str
    type: str

    @staticmethod
    def of(value: Value) -> "Tensor":
        return Tensor(str(value), syntax.tensor_type(value.dtype, value.shape))


class _Region(NamedTuple):
    lines: list[str]
    known: dict[str, str]  # the name of each pure op's result


class MlirWriter:
    def __init__(
        self, arguments: Sequence[Value], local_symbols: Iterable[str], tags: Mapping[int, str]
    ) -> None:
        self.tags = tags
        self.local_symbols = set(local_symbols)
        self.maps: dict[str, str] = {}
        self.strides: set[str] = set()  # the symbols in use that are no argument's dimension
        self._scopes = [_Region([], {})]
        self._numbers = itertools.count()
        self._loops: frozenset[str] = frozenset()
        self._is_in_body = False
        self._dimensions: dict[str | None, tuple[Tensor, int]] = {}
        for value in arguments:
            for axis, size in enumerate(value.shape):
                self._dimensions.setdefault(ix.as_atom(size), (Tensor.of(value), axis))

    @property
    def lines(self) -> list[str]:
        return self._scopes[-1].lines

    @contextmanager
    def region(self) -> Iterator[list[str]]:
        """Collect its lines apart, and indent them. Constants and sizes still go before the op."""
        self._scopes.append(_Region([], {}))
        yield self.lines
        lines = self._scopes.pop().lines
        lines[:] = [f"  {line}" for line in lines]

    @contextmanager
    def body(self, loops: Sequence[str]) -> Iterator[list[str]]:
        """The region of a generic op."""
        self._loops, self._is_in_body = frozenset(loops), True
        with self.region() as lines:
            yield lines
        self._loops, self._is_in_body = frozenset(), False

    def fresh(self) -> str:
        return f"%v{next(self._numbers)}"

    def value(self, text: str, needs: Iterable[str] | None = None, name: str | None = None) -> str:
        """The result of a pure op. If it `needs` only some variables, it may stand further out."""
        if needs is None or not self._loops.isdisjoint(needs):
            depth = -1
        else:
            depth = 0 if self.local_symbols.isdisjoint(needs) else -1 - self._is_in_body
        lines, known = self._scopes[depth]
        if text not in known:
            known[text] = name or self.fresh()
            lines.append(f"{known[text]} = {text}")
        return known[text]

    def check(self, condition: str, message: str) -> None:
        self.lines.append(f"cf.assert {condition}, {syntax.quoted(message)}")

    def map(self, rank: int, indices: Shape) -> str:
        return self.maps.setdefault(syntax.affine_map(rank, indices), f"#map{len(self.maps)}")

    def constant(self, bits: int, dtype: DType) -> str:
        suffix = "" if dtype == DType.BOOL else f" : {syntax.scalar_type(dtype)}"
        return self.value(f"arith.constant {syntax.literal(bits, dtype)}{suffix}", ())

    def empty(self, dtype: DType, shape: Shape) -> Tensor:
        sizes = syntax.listed(self.index(size) for size in shape if not isinstance(size, int))
        type_ = syntax.tensor_type(dtype, shape)
        return Tensor(self.value(f"tensor.empty({sizes}) : {type_}"), type_)

    def mixed(self, indices: Sequence[Index]) -> str:
        """A list in which the numbers stay numbers."""
        return f"[{syntax.listed(i if isinstance(i, int) else self.index(i) for i in indices)}]"

    def nonnegative(self, index: Index) -> str:
        return self.value(f"arith.cmpi sge, {self.index(index)}, {self.index(0)} : index")

    def index(self, index: Index) -> str:
        if isinstance(index, int):
            return self.value(f"arith.constant {index} : index", (), f"%c{index}")
        needs = index.variables

        def fold(op: str, values: Sequence[str]) -> str:
            return reduce(lambda a, b: self.value(f"arith.{op} {a}, {b} : index", needs), values)

        def term(atoms: ix.Monomial, factor: int) -> str:
            scale = [self.index(factor)] if factor != 1 or not atoms else []
            return fold("muli", [*map(self._atom, atoms), *scale])

        return fold("addi", [term(*each) for each in reversed(index.terms)])

    def _atom(self, atom: str) -> str:
        if atom in self._loops:
            return self.value(f"linalg.index {atom[1:]} : index")
        if isinstance(atom, Call):
            return self._call(atom)
        if atom in self.local_symbols:
            return f"%{atom}"
        if atom not in self._dimensions:
            self.strides.add(atom)
            return f"%{atom}"
        tensor, axis = self._dimensions[atom]
        text = f"tensor.dim {tensor.name}, {self.index(axis)} : {tensor.type}"
        return self.value(text, (), f"%{atom}")

    def _call(self, call: Call) -> str:
        if call.function == "%":
            quotient = ix.from_atom(Call("//", call.left, call.right))
            return self.index(call.left - quotient * call.right)
        # A symbolic divisor may be 0 where the result does not matter.
        right = ix.maximum(call.right, 1) if call.function == "//" else call.right
        op = "floordiv" if call.function == "//" else call.function
        text = f"arith.{op}si {self.index(call.left)}, {self.index(right)} : index"
        return self.value(text, ix.atom_variables(call))
