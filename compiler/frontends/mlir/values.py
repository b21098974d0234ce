"""The tensors and scalars of a function that is being read.

A tensor is a Value. All scalars, inside the bodies of ops or between them, are instructions of one
long body, from which each op takes those that it needs. So a body can use a scalar from outside.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fusetune.compiler.frontends.mlir import bfloat16
from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.magnitudes import Magnitudes
from fusetune.compiler.frontends.mlir.scope import Scope
from fusetune.compiler.frontends.mlir.shape_tensors import (
    LONGEST_SHAPE,
    ShapeTensors,
    SizeFromArgumentsError,
)
from fusetune.compiler.frontends.mlir.sizes import as_index
from fusetune.compiler.frontends.mlir.syntax import Origin
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.builder import Draft, ProgramBuilder
from fusetune.compiler.ir.dtypes import Array, DType
from fusetune.compiler.ir.flow import Require
from fusetune.compiler.ir.flow_builder import define
from fusetune.compiler.ir.index import Call, Index
from fusetune.compiler.ir.ranges import Span, ends, is_nonnegative
from fusetune.compiler.ir.scalar import (
    READS_INPUT,
    BodyBuilder,
    Instruction,
    Scalar,
    apply,
    select,
)
from fusetune.compiler.ir.structured import Operand, identity_map, loop, loop_name

OUT_OF_RANGE = "an index is out of range"
_VAST = 1 << 36
_CALLS = {"//": "floor_divide", "%": "remainder", "min": "minimum", "max": "maximum"}


class Yield(NamedTuple):
    scalar: Scalar
    map: Shape
    combiner: str | None = None


class Values:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        # Linalg is kept op for op, for whoever wrote it. In what the passes have written, fills
        # fold into their readers, and transposes, broadcasts and unit dimensions into their maps.
        self.tidies = origin is not Origin.LINALG
        self.builder = ProgramBuilder()
        self.body = BodyBuilder()
        self.scope = Scope()
        self.place = ""  # of the op that is being read
        self.splats: dict[Value, Scalar] = {}
        self.listed: dict[Value, Sequence[Scalar]] = {}  # the elements of what may be a shape
        self.asserting: list[Value] = []  # the results of ops with an assertion in their body
        self.counts: set[Index] = set()  # of the elements of each tensor
        self.carried: set[Value] = set()  # the parameters of loops
        self._symbols: dict[int, Scalar] = {}  # by the position of what `pinned` was given
        self._required: set[Index] = set()
        self._operands: list[Operand] = []
        self._unknowns: dict[str, Scalar] = {}
        self._unrounded: dict[int, Scalar] = {}  # by the position of what `rounded` gave
        self.shapes = ShapeTensors(self.builder, self.body, self._operands)

    @property
    def ranges(self) -> dict[str, Span]:
        bounds = self.resolved(self.scope.bounds or ())
        around = {n: Span(0, self.builder.resolve(s.size)) for n, s in self.builder.ranges.items()}
        return around | {loop_name(number): Span(0, bound) for number, bound in enumerate(bounds)}

    @property
    def is_in_flow(self) -> bool:
        """Whether this is between the ops of a loop's body or a branch's arm."""
        return self.builder.is_in_scope and self.scope.is_unconditional

    @property
    def magnitudes(self) -> Magnitudes:
        return Magnitudes(self.ranges, self.builder.resolve, self.counts, self._required)

    @contextmanager
    def within(self, scope: Scope) -> Iterator[Scope]:
        outer, self.scope = self.scope, scope
        scope.guard = scope.guard or outer.guard
        yield scope
        self.scope = outer

    @contextmanager
    def inside(self, draft: Draft | None) -> Iterator[None]:
        """What is demanded or found out in a loop's body or a branch's arm holds only there."""
        outer = self.scope, self.asserting, self._symbols, self._required
        self.scope, self.asserting = Scope(), []  # a scope of the IR keeps each op that can fail
        self._symbols, self._required = (dict(outer[2]), set(outer[3])) if draft else ({}, set())
        with self.builder.inside(draft):
            yield
            self.settle_assertions()
        self.scope, self.asserting, self._symbols, self._required = outer

    def outside(self) -> AbstractContextManager[None]:
        """Adds the next ops before the loops and branches that are being read."""
        return self.inside(None) if self.builder.is_in_scope else nullcontext()

    def settle_assertions(self) -> None:
        """Check here those that have been made so far, and not along with the results."""
        scope = self.scope
        if not self.builder.is_in_scope:
            for condition, message in scope.assertions:
                define(self.builder, self.stored((~condition).cast(DType.I64)), 0, message)
        elif scope.assertions:  # unlike a barrier, an op lets the loop run on vectors
            self.stored(scope.checked(self.body.constant(1, DType.BOOL)))
        scope.assertions.clear()

    def resolved(self, shape: Iterable[Index]) -> Shape:
        return tuple(map(self.builder.resolve, shape))

    def proves(self, condition: Index) -> bool:
        return is_nonnegative(self.builder.resolve(condition), self.ranges)

    def moves(self, step: Index) -> bool:
        """Whether a step is surely not 0, and of a known sign."""
        return step != 0 if isinstance(step, int) else self.proves(step - 1)

    def require(self, condition: Index, fault: str) -> None:
        """Demand `condition >= 0` of every call that gets here."""
        if condition in self._required:
            return
        if self._is_futile(condition):
            self.builder.append(Require(-1, f"{self.place}: {fault}"))
            return
        if self.tidies:
            self._required.add(condition)
        if not self.builder.require(condition, f"{self.place}: {fault}") or self.proves(
            -1 - condition
        ):
            raise RefusalError(fault)

    def equate(self, one: Index, other: Index, fault: str = "") -> None:
        fault = fault or "sizes that must agree differ"
        if not self.builder.equate(one, other, f"{self.place}: {fault}"):
            raise RefusalError(f"{fault} ({' and '.join(map(str, self.resolved([one, other])))})")

    def index(self, scalar: Scalar) -> Index | None:
        """The scalar as an expression of the loops and sizes, if it is one."""
        scalar = self.symbolic(scalar)
        scalar = self.shapes.inlined(scalar) if self.tidies else scalar
        return as_index(self.body.finish([scalar]), self.magnitudes)

    def stored(self, scalar: Scalar) -> Value:
        """As a tensor of rank 0, which is computed here."""
        op, _, _, number = scalar.instruction
        is_stored = op == "input" and not self._operands[number].value.shape
        value = self._operands[number].value if is_stored else self.fill((), scalar)
        return self.builder.dense(self.builder.unviewed(value))

    def pinned(self, scalar: Scalar, most: Index, message: str) -> Index:
        """A symbol for an `i64` from data. The call fails unless that is from 0 to `most`."""
        symbol = define(self.builder, self.stored(scalar), most, message)
        self._symbols[scalar.position] = self.body.index(symbol)
        return symbol

    def symbolic(self, scalar: Scalar) -> Scalar:
        """The same number, as its symbol if it has been pinned."""
        return self._symbols.get(scalar.position, scalar)

    def narrowed(self, index: Index, dtype: DType) -> Scalar:
        """An index that is known to fit this type."""
        if dtype != DType.I64:
            limits, index = np.iinfo(dtype.numpy), self.builder.resolve(index)
            self._required |= {index - limits.min, limits.max - index}
        return self.body.index(index).cast(dtype)

    def rounded(self, scalar: Scalar) -> Scalar:
        """To bf16."""
        self._unrounded[(result := bfloat16.rounded(scalar)).position] = scalar
        return result

    def unrounded(self, scalar: Scalar, *ops: str) -> Scalar:
        """As it was before `rounded`, if one of these instructions made it."""
        before = self._unrounded.get(scalar.position, scalar)
        return before if before.instruction.op in ops and before.dtype == scalar.dtype else scalar

    def unknown(self, scalar: Scalar) -> Index:
        """A variable for a scalar that is at least 0. It is for proofs and `computed` alone."""
        self._unknowns[name := f"u{scalar.position}"] = scalar
        return ix.variable(name)

    def has_unknowns(self, index: Index) -> bool:
        return not self._unknowns.keys().isdisjoint(ix.variables(index))

    def computed(self, index: Index, variables: Mapping[str, Scalar] | None = None) -> Scalar:
        """The expression, in `i64` arithmetic. Its variables are those given, or our own."""
        given = variables or self._unknowns

        def atom(name: str) -> Scalar:
            if isinstance(name, Call):
                sides = (self.computed(side, variables) for side in (name.left, name.right))
                return apply(_CALLS[name.function], *sides)
            return given.get(name) or self.body.index(ix.variable(name))

        terms = (
            reduce(operator.mul, map(atom, monomial), self.body.index(factor))
            for monomial, factor in ix.terms(index)
        )
        return reduce(operator.add, terms, self.body.index(0))

    def known(self, scalar: Scalar) -> Any:
        """Its value if it is a constant, or an element of a tensor of one constant. Else None."""
        op, _, _, number = scalar.instruction
        splat = self.splats.get(self._operands[number].value) if op == "input" else None
        return (splat or scalar).constant

    def sized(self, scalar: Scalar) -> Index | None:
        """As `index`, but it may demand of a call that no size wraps around."""

        def assume(condition: Index) -> None:
            self.require(condition, "a size does not fit its type")

        for each in (self.symbolic(scalar), self.shapes.inlined(scalar)):
            if (size := as_index(self.body.finish([each]), self.magnitudes, assume)) is not None:
                return size
        return None

    def size(self, scalar: Scalar, most: Index | None = None) -> Index:
        """It may come from data if it has a limit: `most`, or the other side of a minimum."""
        size = self.sized(scalar)
        if size is not None and (most is None or not self._is_boundless(size)):
            return size
        if numbers := self.shapes.arguments_behind(scalar):
            raise SizeFromArgumentsError(numbers)
        sides = map(self.index, scalar.args if scalar.instruction.op == "minimum" else ())
        if not (limits := [each for each in (*sides, most) if each is not None]):
            raise RefusalError(
                "a size must follow from shapes and integer arguments, or else have a limit"
            )
        fault = f"{self.place}: a size is negative or too large"
        return self.pinned(scalar.cast(DType.I64), reduce(ix.minimum, limits), fault)

    def constant(self, array: Array) -> Value:
        value = self.builder.constant(array)
        if array.size == 1 or (array.size and not any(array.strides)):
            self.splats[value] = self.body.constant(array.flat[0], value.dtype)
        if value.dtype.is_integer and array.ndim == 1 and array.size <= LONGEST_SHAPE:
            self.listed[value] = [self.body.constant(each, value.dtype) for each in array]
        return value

    def element(self, value: Value, indices: Shape) -> Scalar:
        """The element at indices that are known to be in range."""
        splat = self.splats.get(value)
        if splat and self.tidies and splat.constant is not None:
            return splat
        if splat and not value.shape and value.dtype.is_integer and self.index(splat) is not None:
            return splat  # exporters compute sizes in tensors of rank 0
        self._operands.append(Operand(value, indices))
        return self.body.input(len(self._operands) - 1, value.dtype)

    def extract(self, value: Value, positions: Sequence[Scalar]) -> Scalar:
        """The element at any indices. Those that are out of range fail the call."""
        scalar = self._extracted(value, positions)
        if self.is_in_flow and value.shape:  # read now, or an update would have to copy the tensor
            return self.element(self.stored(scalar), ())
        return scalar

    def _extracted(self, value: Value, positions: Sequence[Scalar]) -> Scalar:
        indices = tuple(each for each in map(self.index, positions) if each is not None)
        if len(indices) == len(positions):
            margins = [*indices, *(n - 1 - i for i, n in zip(indices, value.shape, strict=True))]
            is_demanded = self.scope.is_unconditional and not any(map(self._is_futile, margins))
            if is_demanded:
                for margin in margins:
                    self.require(margin, OUT_OF_RANGE)
            if is_demanded or all(map(self.proves, margins)):
                if value in self.listed and isinstance(indices[0], int):
                    return self.listed[value][indices[0]]
                return self.element(value, indices)
        if guard := self.scope.guard:
            positions = [select(guard, each, 0) for each in positions]
        self._operands.append(Operand(value, None))
        return self.body.emit("gather", value.dtype, *positions, attribute=len(self._operands) - 1)

    def extract_where(self, condition: Scalar, value: Value, indices: Shape) -> Scalar:
        """The element at indices that are in range where the condition holds."""
        if 0 in value.shape:
            return self.body.constant(0, value.dtype)
        positions = list(map(self.computed, indices))
        margins = [*indices, *(n - 1 - i for i, n in zip(indices, value.shape, strict=True))]
        if all(map(self.proves, margins)):
            return self.extract(value, positions)
        return self.extract(self.never_empty(value), [select(condition, p, 0) for p in positions])

    def never_empty(self, value: Value) -> Value:
        """With one more element along each dynamic dimension, there is always one to read."""
        spare = tuple(int(not is_nonnegative(size - 1, {})) for size in self.resolved(value.shape))
        return pieces.pad(self.builder, value, (0,) * len(spare), spare, 0) if any(spare) else value

    def generic(
        self, bounds: Shape, yields: Sequence[Yield], reductions: Sequence[int] = ()
    ) -> tuple[Value, ...]:
        cone = self.body.finish([each.scalar for each in yields])
        if self.tidies and not reductions and [each.op for each in cone.instructions] == ["input"]:
            source = self._operands[cone.instructions[0].attribute]
            return tuple(self._copied(source, bounds, each.map) for each in yields)
        read = sorted({each.attribute for each in cone.instructions if each.op in READS_INPUT})

        def build(body: BodyBuilder, *_: Scalar) -> list[Scalar]:
            def renumber(old: Instruction, args: list[Scalar]) -> Scalar | None:
                if old.op not in READS_INPUT:
                    return None
                return body.emit(old.op, old.dtype, *args, attribute=read.index(old.attribute))

            return body.inline(cone, renumber)

        inputs = [self._operands[number] for number in read]
        outputs = [(each.map, each.combiner) for each in yields]
        results = self.builder.generic(self.resolved(bounds), inputs, outputs, build, reductions)
        for value, (scalar, _, combiner) in zip(results, yields, strict=True):
            if combiner is None and (scalar.constant is not None or not bounds):
                self.splats[value] = scalar
        return results

    def generate(self, shape: Shape, element: Callable[[Shape], Scalar]) -> Value:
        """The tensor that has `element(indices)` at those indices."""
        identity = identity_map(len(shape))
        with self.within(Scope(shape)) as scope:
            scalar = scope.checked(element(identity))
        (result,) = self.generic(shape, [Yield(scalar, identity)])
        if scope.assertions:
            self.asserting.append(result)
        return result

    def assert_everywhere(self, scope: Scope) -> None:
        """Run the loops of a scope for the sake of its assertions alone."""
        bounds, passed = scope.bounds or (), scope.checked(self.body.constant(1, DType.BOOL))
        self.asserting += self.generic(bounds, [Yield(passed, identity_map(len(bounds)))])

    def fill(self, shape: Shape, scalar: Scalar) -> Value:
        return self.generate(shape, lambda _: scalar)

    def zeros(self, shape: Shape, dtype: DType) -> Value:
        return self.fill(shape, self.body.constant(0, dtype))

    def view(self, value: Value, shape: Shape, indices: Shape) -> Value:
        return self._rearranged(value, self.builder.view(value, shape, indices))

    def reshape(self, value: Value, shape: Shape) -> Value:
        if self.resolved(shape) == self.resolved(value.shape):
            return value
        if self.tidies:
            old, new = ([n for n in self.resolved(s) if n != 1] for s in (value.shape, shape))
            if value in self.splats:
                return self.fill(shape, self.splats[value])
            if old == new:
                loops = (loop(axis) for axis, n in enumerate(self.resolved(shape)) if n != 1)
                at = tuple(0 if n == 1 else next(loops) for n in self.resolved(value.shape))
                return self.view(value, shape, at)
        return self._rearranged(value, self.builder.reshape(value, shape))

    def unless_empty(self, condition: Index, bounds: Shape) -> Index:
        """What is at least 0 if the condition is, or if one of the bounds is 0."""
        if self.proves(condition):
            return 0
        empty = (-bound for bound in self.resolved(bounds) if not self.proves(bound - 1))
        return reduce(ix.maximum, dict.fromkeys(empty), condition)

    def _is_boundless(self, size: Index) -> bool:
        """Whether it grows with a loop whose end data decides. No buffer would be large enough."""
        builder = self.builder
        return builder.is_local(size) and builder.estimate(ends(size, self.ranges)[1]) > _VAST

    def _is_futile(self, condition: Index) -> bool:
        """Whether it cannot hold, which is no fault in a place that no call need reach."""
        return self.builder.is_in_scope and self.proves(-1 - condition)

    def _copied(self, source: Operand, bounds: Shape, written: Shape) -> Value:
        """As a view, the result of an op that only moves elements."""
        sizes = dict(zip(identity_map(len(bounds)), self.resolved(bounds), strict=True))
        value, at = source.substitute({str(i): loop(a) for a, i in enumerate(written) if i != 0})
        return self.view(value, tuple(sizes.get(index, 1) for index in written), at or ())

    def _rearranged(self, source: Value, result: Value) -> Value:
        if source in self.splats:
            self.splats[result] = self.splats[source]
        return result
