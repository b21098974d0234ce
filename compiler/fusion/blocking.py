"""Reductions that depend on each other go through their elements once, block by block.

    m = max over j of x[j]                   p[b] = max over j in block b of x[j]
    s = sum over j of exp(x[j] - m)    →     t[b] = sum over j in block b of exp(x[j] - p[b])
                                             m = max of p;  s = sum of exp(p[b] - m) * t[b]

What only they read is computed by blocks too, so a sweep over b needs to keep just one block of it.
"""

import itertools
import math
import operator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from fusetune.compiler.fusion.blocks import Blocks
from fusetune.compiler.fusion.dependent_sums import DependentSum, Family, families
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.inlining import Inliner
from fusetune.compiler.ir.pieces import replaced
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.scalar import Scalar, apply
from fusetune.compiler.ir.structured import (
    Generic,
    Operand,
    Output,
    identity_map,
    in_order,
    loop,
    loop_name,
    needed_nodes,
)

_WHOLE_VECTORS = 64  # elements of which a long block is a multiple


def block_reductions(program: Program, length: int) -> tuple[Program, list[str]]:
    """`length` is about how many elements a block is to have. Also says what it has done."""
    notes = []
    for first in [family.first.id for family in families(program)] if length else []:
        family = next((each for each in families(program) if each.first.id == first), None)
        if family and (parts := _parts(family.first, length)):
            program = _Blocker(program, family, parts).program()
            names = ", ".join(f"%{each.op.id}" for each in family.sums)
            blocks = " and ".join(f"{count} of {size}" for _, count, size in parts)
            notes.append(f"%{first} and {names} run in one pass, in blocks: {blocks}")
    if length and not notes:
        notes.append("reduction_block does nothing: no sum waits for a reduction of two blocks")
    return program, notes


def longest_dependence(program: Program) -> int:
    """The most elements that a reduction has for which a sum waits."""
    return max((_count(each.first) for each in families(program)), default=0)


def _count(op: Generic) -> int:
    return ix.evaluate(ix.product(op.bounds[number] for number in op.reductions), {})


def _cut_loop(op: Generic) -> int:
    return next((n for n in op.reductions if op.bounds[n] != 1), op.reductions[0])


def _parts(op: Generic, length: int) -> list[tuple[int, int, int]]:
    """The start, number and length of the whole blocks, and of a shorter one if none fit evenly."""
    size = ix.evaluate(op.bounds[_cut_loop(op)], {})
    wanted = max(length * size // _count(op), 1)
    if size < 2 * wanted:
        return []
    grain = _WHOLE_VECTORS if wanted >= 2 * _WHOLE_VECTORS else 1
    near = range(
        grain * math.ceil(wanted / 1.5 / grain), min(wanted * 3 // 2, size // 2) + 1, grain
    )
    even = (each for each in near if size % each == 0)
    block = min(even, key=lambda each: abs(each - wanted), default=wanted // grain * grain)
    count, rest = divmod(size, block)
    return [(0, count, block), *[(size - rest, 1, rest)] * bool(rest)]


class _Blocker:
    def __init__(self, program: Program, family: Family, parts: list[tuple[int, int, int]]) -> None:
        self.source, self.family, self.first = program, family, family.first
        members = {self.first.id, *(each.op.id for each in family.sums)}
        self.nodes = [node for node in program.nodes if node.results[0].id not in members]
        alive = {v for node in needed_nodes(self.nodes, program.results) for v in node.results}
        gone = (op for op in program.ops if op.id not in members and op.results[0] not in alive)
        self.own = {op.results[0]: op for op in gone if len(op.results) == 1 and not op.is_ordered}
        self.ids = itertools.count(program.next_id)
        self.parts = [Blocks(*each, self.own, self._like, self.nodes.append) for each in parts]
        self.number = _cut_loop(self.first)
        self.provisional = self.first.results[0]  # whose copies hold each block's own result

    def program(self) -> Program:
        first, sums = self.first, self.family.sums
        for part in self.parts:
            part.split(first, self.number)
        exponentials = self._exponentials() if self.family.is_exponential else None
        for each in sums:
            self._correct(each, self._by_blocks(each, exponentials))
        body = Inliner({})
        indices = first.outputs[0].map
        terms = (body.element(p.of(self.provisional, indices, self.number)) for p in self.parts)
        self._total(first, self.number, body, list(terms), [])
        return self.source.with_nodes(in_order(self.nodes))

    def _exponentials(self) -> Value:
        """All sums share them."""
        first, body = self.first, Inliner({})
        centre = _finite(body.element(Operand(*first.outputs[0][:2])))
        value = self._like(first.results[0], first.bounds)
        result = Output(value, identity_map(len(first.bounds)))
        element = apply("exp", body.element(first.inputs[0]) - centre)
        self.own[value] = body.op(first.bounds, (), [(result, element)])
        return value

    def _by_blocks(self, dependent: DependentSum, exponentials: Value | None) -> list[Value]:
        """Its sums about each block's own centre."""
        op, body, loops = dependent[:3]
        own = body.element(Operand(*self.first.outputs[0][:2]).substitute(loops))
        if exponentials:
            point = Operand(exponentials, identity_map(len(loops))).substitute(loops)
            terms = [reduce(operator.mul, dependent.factors, body.element(point))]
        else:
            terms = [body.element(self.first.inputs[0].substitute(loops))]
            terms[0] -= own / body.element(self._lengths())
            terms.append(terms[0] * terms[0])
        output = op.outputs[0]
        results = [(output._replace(value=self._like(output.value)), each) for each in terms]
        if len(self.family.sums) == 1 and op.bounds == self.first.bounds and _is_plain(loops):
            # One op then gives all that is kept of a block, and so can be the root of a kernel.
            self.provisional = self._like(self.provisional)
            results.append((Output(self.provisional, self.first.outputs[0].map, "maximum"), own))
        for part in self.parts:
            part.split(body.op(op.bounds, op.reductions, results), self._cut_in(dependent))
        return [each.value for each, _ in results]

    def _lengths(self) -> Operand:
        """Stands for the number of elements in a block."""
        value, body = self._like(self.first.results[0], ()), Inliner({})
        for part in self.parts:
            copy = part.copies[value, None] = self._like(value, (part.count,))
            count = body.builder.constant(self._elements(part), value.dtype)
            self.nodes.append(body.op(copy.shape, (), [(Output(copy, (loop(0),)), count)]))
        return Operand(value, ())

    def _correct(self, dependent: DependentSum, sums: list[Value]) -> None:
        op, body, loops, centre, _, divisors = dependent
        number, terms = self._cut_in(dependent), []
        at = Operand(*self.first.outputs[0][:2]).substitute(loops).map or ()
        for part in self.parts:
            own = part.of(self.provisional, at, number)
            first, *others = (body.element(part.of(n, op.outputs[0].map, number)) for n in sums)
            if self.family.is_exponential:
                weight = apply("exp", _finite(body.element(own)) - centre)
                bounds = replaced(op.bounds, number, part.count)
                terms.append(body.element(self._stored(body, weight, bounds, own)) * first)
            else:
                count = self._elements(part)
                shift = body.element(own) / count - centre
                squares = others[0] + shift * (first + first + shift * count)
                terms.append(apply("maximum", squares, 0))
        self._total(op, number, body, terms, divisors)

    def _total(
        self, op: Generic, number: int, body: Inliner, terms: list[Scalar], divisors: list[Scalar]
    ) -> None:
        """Gives `op`'s result from a term for the blocks of each part."""
        output, totals = op.outputs[0], list[Scalar]()
        assert output.combiner
        for part, term in zip(self.parts, terms, strict=True):
            if part.count == 1:
                totals.append(term)
                continue
            is_all = len(terms) == 1 and not divisors
            own = output if is_all else output._replace(value=self._like(output.value))
            whole = body.op(replaced(op.bounds, number, part.count), (number,), [(own, term)])
            self.nodes.append(_without_loops(whole, {*op.reductions} - {number}))
            if is_all:
                return
            totals.append(body.element(Operand(own.value, own.map)))
        result = reduce(operator.truediv, divisors, reduce(partial(apply, output.combiner), totals))
        last = body.op(op.bounds, (), [(output._replace(combiner=None), result)])
        self.nodes.append(_without_loops(last, {*op.reductions}))

    def _stored(self, body: Inliner, element: Scalar, bounds: Shape, like: Operand) -> Operand:
        """An op of its own, over just the loops that `like` moves with."""
        loops = [n for n in range(len(bounds)) if loop_name(n) in like.variables]
        value = self._like(like.value, tuple(bounds[n] for n in loops))
        output = Output(value, tuple(map(loop, loops)))
        whole = body.op(bounds, (), [(output, element)])
        self.nodes.append(_without_loops(whole, {*range(len(bounds))} - {*loops}))
        return Operand(value, output.map)

    def _cut_in(self, dependent: DependentSum) -> int:
        loops = identity_map(len(dependent.op.bounds))
        return loops.index(dependent.loops[loop_name(self.number)])

    def _elements(self, part: Blocks) -> int:
        return _count(self.first) // ix.evaluate(self.first.bounds[self.number], {}) * part.length

    def _like(self, value: Value, shape: Shape | None = None) -> Value:
        return Value(next(self.ids), value.dtype, value.shape if shape is None else shape)


def _finite(centre: Scalar) -> Scalar:
    """A block of -inf alone must add nothing, and not NaN."""
    largest = float(np.finfo(centre.dtype.numpy).max)
    return apply("minimum", apply("maximum", centre, -largest), largest)


def _is_plain(loops: dict[str, Index]) -> bool:
    return all(name == str(index) for name, index in loops.items())


def _without_loops(op: Generic, dropped: set[int]) -> Generic:
    """Each of them stays at 0."""
    kept = [n for n in range(len(op.bounds)) if n not in dropped]
    values: dict[str, Index] = dict.fromkeys(map(loop_name, dropped), 0)
    values |= {loop_name(old): loop(new) for new, old in enumerate(kept)}
    outputs = (
        each._replace(map=tuple(ix.substitute(index, values) for index in each.map))
        for each in op.outputs
    )
    return replace(
        op.with_indices(lambda index: ix.substitute(index, values)),
        bounds=tuple(op.bounds[n] for n in kept),
        reductions=tuple(map(kept.index, op.reductions)),
        outputs=tuple(outputs),
    )
