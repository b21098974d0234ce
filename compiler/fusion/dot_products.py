"""A product of narrow numbers becomes one of 32-bit words, for the CPU's dot instructions.

    c[i, j] = sum over k of (a[i, k] + p) * (b[k, j] + q)
        →   A[i, w] = join(a[i, 4w], …, a[i, 4w + 3]);  B[w, j] likewise
            c[i, j] = sum over w of dot(A[i, w], B[w, j]) + q * sum of a[i] + p * (sum of b[j] + Kq)

A number of another sign than the instruction takes moves by half its range, and its offset moves
back. All of this holds modulo 2³², so integers stay exact, wrap-around included.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from fusetune.compiler.fusion.narrow_products import (
    Factor,
    NarrowProduct,
    narrow_products,
    sum_type,
)
from fusetune.compiler.fusion.setup import fixed_values, setup_ops
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.builder import identity_of
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.pieces import replaced
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import Span, is_nonnegative, simplify
from fusetune.compiler.ir.scalar import Scalar, apply, select
from fusetune.compiler.ir.structured import Generic, Node, Operand, Output, loop, loop_name
from fusetune.compiler.ir.words import DOTS, JOINS
from fusetune.compiler.schedule import DotProducts
from fusetune.compiler.target import Target

# Joining pays from sums of this length, and from this many uses of each element in a call.
_SHORTEST_SUM, _FEWEST_USES = 16, 4
_FEWEST_IF_NARROW = 32  # a sum of 8 or 16 bits has many lanes without it


def use_dot_products(
    program: Program, which: DotProducts, target: Target
) -> tuple[Program, list[str]]:
    """Also says what it has done."""
    products = [] if which == "none" else list(narrow_products(program, which == "all"))
    if not products:
        is_asked = which in ("integers", "all")
        return program, ["dot_products does nothing: no product has narrow factors"] * is_asked
    fixed = fixed_values(program, setup_ops(program))
    made, notes = _NewOps(program), list[str]()
    replacements: dict[int, list[Node]] = {}
    for product in products:
        rewrite, name = _Rewrite(product, program, made), _instruction(product, target)
        if name is None:
            notes.append(f"%{product.op.id} has narrow factors that this CPU has no dot product of")
        elif which == "paying" and not rewrite.pays(fixed):
            notes.append(f"%{product.op.id} is too short or too thin to gain by dot products")
        else:
            replacements[product.op.id] = rewrite.nodes(name, fixed)
            notes.append(f"%{product.op.id} sums {DOTS[name].parts} products at once, by {name}")
    nodes = (new for old in program.nodes for new in replacements.get(old.results[0].id, [old]))
    return program.with_nodes(nodes), notes


def _instruction(product: NarrowProduct, target: Target) -> str | None:
    """The narrowest that holds both factors."""
    bits = max(each.narrow.dtype.bits for each in product.factors)
    fitting = (
        name
        for name, dot in DOTS.items()
        if dot.result.is_float == product.is_float and dot.left.bits >= bits
    )
    return next((name for name in fitting if name in target.dot_bytes), None)


class _NewOps:
    """Products that share a factor share its words and its sums."""

    def __init__(self, program: Program) -> None:
        self.ids = itertools.count(program.next_id)
        self._known: dict[object, Value] = {}
        self._waiting: list[Node] = []

    def add(self, op: Generic) -> Value:
        if (key := identity_of(op)) not in self._known:
            self._known[key] = op.results[0]
            self._waiting.append(op)
        return self._known[key]

    def take(self) -> list[Node]:
        nodes, self._waiting = self._waiting, []
        return nodes


class _Rewrite:
    def __init__(self, product: NarrowProduct, program: Program, made: _NewOps) -> None:
        self.product, self.op, self.made = product, product.op, made
        self.extents = [program.estimate(bound) for bound in self.op.bounds]
        self.joined = max(reversed(self.op.reductions), key=self.extents.__getitem__)
        self.bounds = self.op.bounds

    def pays(self, fixed: frozenset[Value]) -> bool:
        uses = (
            math.prod(size for n, size in enumerate(self.extents) if n not in each.loops)
            for each in self.product.factors
            if not fixed.issuperset(self._alone(each.narrow).reads)
        )
        fewest = _FEWEST_USES if self.op.results[0].dtype.bits >= 32 else _FEWEST_IF_NARROW
        return self.extents[self.joined] >= _SHORTEST_SUM and all(n >= fewest for n in uses)

    def nodes(self, name: str, fixed: frozenset[Value]) -> list[Node]:
        op, body, dot = self.op, self.product.body, DOTS[name]
        length = ix.ceil_divide(op.bounds[self.joined], dot.parts)
        self.bounds = replaced(op.bounds, self.joined, length)
        # The first is the one to be unsigned. If that moves it, the other's sums are needed.
        factors = sorted(
            self.product.factors,
            key=lambda n: (n.narrow.dtype.is_signed, fixed.issuperset(self._alone(n.narrow).reads)),
        )
        (a, p), (b, q) = map(self._words, factors, dot[:2])
        wide, terms = sum_type(self.product.bits), list[Scalar]()
        if q:
            terms.append(q * self._sum(name, factors[0], a, self._ones(name)).cast(wide))
        if p:
            sums = self._sum(name, factors[1], self._ones(name), b).cast(wide)
            count = body.builder.index(ix.product(op.bounds[n] for n in op.reductions))
            terms.append(p * (sums + q * count.cast(wide) if q else sums))
        output, loops = op.outputs[0], range(len(op.bounds))
        if not terms and output.value.dtype == dot.result:
            whole = body.op(self.bounds, op.reductions, [(output, apply(name, a, b))])
            return [*self.made.take(), whole]
        total = self._stored(apply(name, a, b), loops, op.reductions).cast(wide)
        result = sum(terms, total).cast(output.value.dtype)
        last = body.op(op.bounds, (), [(output._replace(combiner=None), result)])
        return [*self.made.take(), _with_loops(last, op.parallel_loops)]

    def _words(self, factor: Factor, dtype: DType) -> tuple[Scalar, Scalar | None]:
        """A word of its numbers as `dtype`, and the offset that they then have."""
        (narrow, offset, loops), builder = factor, self.product.body.builder
        narrow = narrow.cast(dtype) if narrow.dtype.bits < dtype.bits else narrow
        moves = narrow.dtype != dtype and self.product.bits > dtype.bits
        half = moves << dtype.bits - 1
        if moves:
            back = builder.constant(half if dtype.is_signed else -half, sum_type(self.product.bits))
            offset = offset + back if offset else back
        while narrow.instruction.op == "bitcast" and narrow.args[0].dtype.is_integer:
            (narrow,) = narrow.args
        parts = [self._part(narrow, n, 32 // dtype.bits, half) for n in range(32 // dtype.bits)]
        word = apply(JOINS[len(parts)], *parts)
        return self._stored(word ^ _in_each_part(half, dtype) if moves else word, loops), offset

    def _part(self, narrow: Scalar, number: int, count: int, zero: int) -> Scalar:
        """The number at this place of each word. `zero` fills the last word."""
        body, name, length = self.product.body, loop_name(self.joined), self.op.bounds[self.joined]
        ranges = {name: Span(0, self.bounds[self.joined])}
        at = simplify(ix.minimum(count * loop(self.joined) + number, length - 1), ranges)
        (part,) = body.terms(self._alone(narrow), {name: at})
        exists = ix.ceil_divide(length - number, count) - 1 - loop(self.joined)
        if is_nonnegative(exists, ranges):
            return part
        return select(body.builder.nonnegative(exists), part, zero)

    def _ones(self, name: str) -> Scalar:
        return self.product.body.builder.constant(_in_each_part(1, DOTS[name].left), DType.I32)

    def _sum(self, name: str, factor: Factor, left: Scalar, right: Scalar) -> Scalar:
        kept = [number for number in factor.loops if number not in self.op.reductions]
        reductions = self.op.reductions
        return self._stored(apply(name, left, right), [*kept, *reductions], reductions)

    def _stored(
        self, element: Scalar, loops: Sequence[int], reductions: tuple[int, ...] = ()
    ) -> Scalar:
        """The same element, or its sum, as read from an op of its own over these loops."""
        body, kept = self.product.body, [n for n in loops if n not in reductions]
        value = Value(next(self.made.ids), element.dtype, tuple(self.bounds[n] for n in kept))
        output = Output(value, tuple(map(loop, kept)), "add" if reductions else None)
        op = _with_loops(body.op(self.bounds, reductions, [(output, element)]), loops)
        return body.element(Operand(self.made.add(op), output.map))

    def _alone(self, element: Scalar) -> Generic:
        return self.product.body.op(self.op.bounds, (), [(self.op.outputs[0], element)])


def _in_each_part(number: int, dtype: DType) -> int:
    return sum(number << shift for shift in range(0, 32, dtype.bits))


def _with_loops(op: Generic, loops: Sequence[int]) -> Generic:
    """The op over just these of its loops, in this order."""
    values: dict[str, Index] = {loop_name(old): loop(new) for new, old in enumerate(loops)}
    outputs = (
        each._replace(map=tuple(ix.substitute(index, values) for index in each.map))
        for each in op.outputs
    )
    return replace(
        op.with_indices(lambda index: ix.substitute(index, values)),
        bounds=tuple(op.bounds[number] for number in loops),
        reductions=tuple(map(loops.index, op.reductions)),
        outputs=tuple(outputs),
    )
