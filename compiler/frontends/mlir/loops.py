"""The loops of the `scf` and `affine` dialects."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from fusetune.compiler.frontends.mlir import tensor
from fusetune.compiler.frontends.mlir.carrying import branched, nested, repeated, written_by
from fusetune.compiler.frontends.mlir.function import Item, Reader, Rule
from fusetune.compiler.frontends.mlir.scalars import applied
from fusetune.compiler.frontends.mlir.shape_tensors import SizeFromArgumentsError
from fusetune.compiler.frontends.mlir.syntax import Op
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.flow import Require
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import Scalar, apply, select
from fusetune.compiler.ir.structured import ANY_LENGTH, FOREVER, all_nodes

_NO_STEP = "a step is not positive"


class _Range(NamedTuple):
    low: Scalar
    high: Scalar
    step: Scalar
    is_unsigned: bool = False

    def steps(self, reader: Reader) -> Index:
        """How many there are. A negative number stands for none."""
        low, high, step = (None if self.is_unsigned else reader.sized(n) for n in self[:3])
        if low is None or high is None or step is None:
            return self._counted(reader)
        reader.require(step - 1, _NO_STEP)
        return reader.builder.simplified(ix.ceil_divide(high - low, step))

    def at(self, reader: Reader, number: Index) -> Scalar:
        dtype, low, step = self.low.dtype, reader.index(self.low), reader.index(self.step)
        if low is None or step is None or self.is_unsigned:
            return self.low + reader.body.index(number).cast(dtype) * self.step
        return reader.narrowed(low + number * step, dtype)

    def _counted(self, reader: Reader) -> Index:
        dtype = self.low.dtype
        low, high, step = (n.bitcast(dtype.unsigned) if self.is_unsigned else n for n in self[:3])
        if not (step.constant is not None and step.constant > 0):
            reader.scope.check((step > 0) | (high <= low), _NO_STEP)
        gap, stride = (each.bitcast(dtype.unsigned).cast(DType.U64) for each in (high - low, step))
        count = select(high > low, apply("floor_divide", gap - 1, stride) + 1, 0)
        # No call lives to see so many steps.
        return reader.pinned(apply("minimum", count, ANY_LENGTH).bitcast(DType.I64), ANY_LENGTH, "")


def _loop(
    reader: Reader,
    op: Op,
    ranges: Sequence[_Range],
    initial: Sequence[Item],
    body: Callable[[list[Scalar], list[Item]], Sequence[Item]],
) -> list[Item]:
    """`body` takes the values of the induction variables and the carried items."""
    reader.expect_statement()
    counts, known = tuple(each.steps(reader) for each in ranges), len(reader.builder.nodes)
    steps: list[Index] = []

    def step(numbers: Shape, items: list[Item]) -> Sequence[Item]:
        steps.extend(numbers)
        return body([r.at(reader, n) for r, n in zip(ranges, numbers, strict=True)], items)

    results = nested(reader, counts, initial, step, written_by(reader, op))
    # An argument that bounds the indices into a tensor is a size. One check then serves all steps.
    checks = (node for node in all_nodes(reader.builder.nodes[known:]) if isinstance(node, Require))
    checked = {name for each in checks for name in ix.variables(each.condition)}
    for each, number in zip(ranges, steps, strict=False):
        if str(number) in checked and (arguments := reader.shapes.arguments_behind(each.high)):
            raise SizeFromArgumentsError(arguments)
    return results


def _plain_body(reader: Reader, op: Op, at: list[Scalar], items: list[Item]) -> list[Item]:
    return reader.run(op, [*at, *items])


def _for(reader: Reader, op: Op, low: Scalar, high: Scalar, step: Scalar, *initial: Item) -> Any:
    steps = _Range(low, high, step, "unsignedCmp" in op.attributes)
    return _loop(reader, op, [steps], initial, partial(_plain_body, reader, op))


def _affine_for(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    lower, upper, initial = _segments(op, operands)
    low = reduce(partial(apply, "maximum"), applied(reader, op.attributes["lowerBoundMap"], lower))
    high = reduce(partial(apply, "minimum"), applied(reader, op.attributes["upperBoundMap"], upper))
    steps = _Range(low, high, reader.body.index(op.attributes["step"]))
    return _loop(reader, op, [steps], initial, partial(_plain_body, reader, op))


def _forall(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    """Its steps run in order, unless the compiler finds for itself that they need not."""
    *dynamic, shared = _segments(op, operands)
    static = (op.attributes[f"static{name}"] for name in ("LowerBound", "UpperBound", "Step"))
    ends = (tensor.mixed(reader, s, iter(d)) for s, d in zip(static, dynamic, strict=True))
    names, (*_, terminator) = op.regions[0][0]

    def body(at: list[Scalar], items: list[Item]) -> list[Item]:
        reader.run(op, [*at, *items])
        reader.run_ops(terminator.regions[0][0].ops)
        return [reader.items[name] for name in names[len(at) :]]

    return _loop(reader, op, [_Range(*each) for each in zip(*ends, strict=True)], shared, body)


def _parallel_insert(reader: Reader, op: Op, piece: Value, shared: Value, *rest: Scalar) -> Any:
    reader.items[op.operands[1]] = tensor.insert_slice(reader, op, piece, shared, *rest)
    return []


def _parallel(reader: Reader, op: Op, *operands: Any) -> list[Item]:
    *ends, initial = _segments(op, operands)
    combiners = op.regions[0][0].ops[-1]

    def body(at: list[Scalar], items: list[Item]) -> list[Item]:
        pairs = enumerate(zip(items, reader.run(op, at), strict=True))
        return [reader.run(combiners, pair, number)[0] for number, pair in pairs]

    return _loop(reader, op, [_Range(*each) for each in zip(*ends, strict=True)], initial, body)


def _while(reader: Reader, op: Op, *initial: Item) -> list[Item]:
    """The test comes first, and then ends each step."""
    reader.expect_statement()
    memory = written_by(reader, op)
    starts, *first = reader.run(op, initial)

    def step(_: Index, items: list[Item]) -> list[Item]:
        goes_on, *following = reader.run(op, reader.run(op, items, 1))
        return [*following, ~goes_on]

    steps = partial(repeated, reader, FOREVER, first, step, memory, stops=True)
    return branched(reader, starts, steps, lambda: first, memory)


def _segments(op: Op, operands: Sequence[Any]) -> list[list[Any]]:
    rest = iter(operands)
    return [[next(rest) for _ in range(size)] for size in op.attributes["operandSegmentSizes"]]


LOOPS: dict[str, Rule] = {
    "affine.for": _affine_for,
    "scf.for": _for,
    "scf.forall": _forall,
    "scf.parallel": _parallel,
    "scf.while": _while,
}
RULES: dict[str, Rule] = {**LOOPS, "tensor.parallel_insert_slice": _parallel_insert}
