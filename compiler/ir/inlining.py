"""Builds bodies in which the elements of some tensors are computed, and not read."""

from collections.abc import Callable, Mapping, Sequence

from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, relocate
from fusetune.compiler.ir.structured import Generic, Operand, Output


class Inliner:
    """`producers` have no reduction and one result. `placed` may change each operand that stays."""

    def __init__(
        self,
        producers: Mapping[Value, Generic],
        placed: Callable[[Operand], Operand] = lambda each: each,
    ) -> None:
        self.builder, self._producers, self._placed = BodyBuilder(), producers, placed
        self._numbers: dict[Operand, int] = {}
        self._known: dict[Operand, Scalar] = {}

    def element(self, operand: Operand) -> Scalar:
        if (op := self._producers.get(operand.value)) is None:
            return self.builder.input(self._number(operand), operand.value.dtype)
        if operand not in self._known:
            pairs = zip(op.outputs[0].map, operand.map or (), strict=True)
            (self._known[operand],) = self.terms(op, {str(n): at for n, at in pairs if n != 0})
        return self._known[operand]

    def terms(self, op: Generic, loops: dict[str, Index]) -> list[Scalar]:
        """What `op` yields where its loops have these values."""
        inputs = (each.substitute(loops) for each in op.inputs)
        sources = [self._number(n) if n.map is None else self.element(n) for n in inputs]
        return self.builder.inline(op.body, relocate(self.builder, loops, sources))

    def operand_of(self, value: Scalar) -> Operand | None:
        op, _, _, number = value.instruction
        return list(self._numbers)[number] if op == "input" else None

    def op(
        self, bounds: Shape, reductions: tuple[int, ...], results: Sequence[tuple[Output, Scalar]]
    ) -> Generic:
        outputs, yields = zip(*results, strict=True)
        body = self.builder.finish(yields)
        return Generic(bounds, reductions, tuple(self._numbers), outputs, body).tidied()

    def _number(self, operand: Operand) -> int:
        return self._numbers.setdefault(self._placed(operand), len(self._numbers))
