"""The loops and conditions around a scalar, and what has been asserted there."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from fusetune.compiler.frontends.mlir.memory import Memref
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.scalar import Scalar, checked

# Gives what a body finds in a memref at some indices, from what was there before its op began.
Recall: TypeAlias = Callable[[Memref, Shape, Scalar], Scalar]


class Assertion(NamedTuple):
    condition: Scalar
    message: str


@dataclass
class Scope:
    """Where a scalar is computed: between the ops, or in the body of one with these loops."""

    bounds: Shape | None = None
    guard: Scalar | None = None  # of the `scf.if` ops around it whose sides are both computed
    assertions: list[Assertion] = field(default_factory=list)
    recall: Recall | None = None

    @property
    def is_unconditional(self) -> bool:
        return self.bounds is None and self.guard is None

    def implied(self, condition: Scalar) -> Scalar:
        """True also in the side of an `scf.if` that is not taken."""
        return ~self.guard | condition if self.guard else condition

    def check(self, condition: Scalar, message: str) -> None:
        self.assertions.append(Assertion(self.implied(condition), message))

    def checked(self, scalar: Scalar) -> Scalar:
        for condition, message in self.assertions:
            scalar = checked(condition, scalar, message)
        return scalar
