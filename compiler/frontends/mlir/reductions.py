"""Builds the results of a `linalg.generic`, whose reductions start from the tensors in `outs`.

Ours start from a combiner's neutral element, so another start is combined in afterwards. A body
that is no plain combiner runs in order, and chooses the start at its first point.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.frontends.mlir.scope import Scope
from fusetune.compiler.frontends.mlir.values import Values, Yield
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.scalar import Instruction, Scalar, apply, select
from fusetune.compiler.ir.structured import COMBINERS, IN_ORDER, loop, neutral_element


class Destination(NamedTuple):
    init: Value
    map: Shape

    def reductions(self, bounds: Shape) -> tuple[int, ...]:
        """The loops that come back to the same element, whatever the file calls them."""
        return tuple(number for number in range(len(bounds)) if loop(number) not in self.map)


def build_results(
    values: Values, scope: Scope, outs: Sequence[Destination], yields: Sequence[Scalar]
) -> list[Value]:
    """Results that may be reordered get an op apart from those that may not.

    So the maximum beside an unused argmax is a plain reduction.
    """
    bounds = scope.bounds or ()
    # A reduction of bf16 works in f32, and is rounded once.
    wide = [values.unrounded(scalar, *COMBINERS) for scalar in yields]
    terms = [_term(values, scope, number, scalar) for number, scalar in enumerate(wide)]
    groups = defaultdict[tuple[tuple[int, ...], bool], list[int]](list)
    for number, out in enumerate(outs):
        groups[out.reductions(bounds), terms[number] is None].append(number)
    results: dict[int, Value] = {}
    for (reductions, _), numbers in groups.items():
        plain = {n: term for n in numbers if (term := terms[n])}
        if plain:
            combiners = {n: wide[n].instruction.op for n in numbers}
            made = [Yield(term, outs[n].map, combiners[n]) for n, term in plain.items()]
            for n, value in zip(numbers, values.generic(bounds, made, reductions), strict=True):
                results[n] = _combined(values, combiners[n], outs[n].init, value)
                if wide[n] is not yields[n]:
                    results[n] = rounded_all(values, results[n])
        else:
            checked = [scope.checked(scalar) for scalar in yields]
            results |= _in_order(values, bounds, outs, checked, numbers)
        if scope.assertions:
            values.asserting += [results[number] for number in numbers[:1]]
    return [results[number] for number in range(len(outs))]


def rounded_all(values: Values, value: Value) -> Value:
    return values.generate(value.shape, lambda at: values.rounded(values.element(value, at)))


def _carried(values: Values, scalars: Sequence[Scalar]) -> set[int]:
    return {
        each.attribute for each in values.body.finish(scalars).instructions if each.op == "carried"
    }


def _term(values: Values, scope: Scope, number: int, scalar: Scalar) -> Scalar | None:
    """The x of `combiner(this result so far, x)`."""
    if scalar.instruction.op in COMBINERS:
        left, right = scalar.args
        own = Instruction("carried", scalar.dtype, (), number)
        for so_far, term in ((left, right), (right, left)):
            term = scope.checked(values.unrounded(term, "multiply"))
            if so_far.instruction == own and not _carried(values, [term]):
                return term
    return None


def _start(values: Values, init: Value, indices: Shape) -> Scalar:
    return values.splats.get(init) or values.element(init, indices)


def _is_all(values: Values, init: Value, number: float) -> bool:
    constant = Instruction("constant", init.dtype, (), init.dtype.to_bits(number))
    return init in values.splats and values.splats[init].instruction == constant


def _combined(values: Values, combiner: str, init: Value, reduced: Value) -> Value:
    if _is_all(values, init, neutral_element(combiner, init.dtype)):
        return reduced
    return values.generate(
        reduced.shape,
        lambda at: apply(combiner, values.element(reduced, at), _start(values, init, at)),
    )


def _in_order(
    values: Values,
    bounds: Shape,
    outs: Sequence[Destination],
    yields: Sequence[Scalar],
    wanted: Sequence[int],
) -> dict[int, Value]:
    """With no reduction loops, this is a parallel op."""
    numbers = list(wanted)
    while more := _carried(values, [yields[n] for n in numbers]).difference(numbers):
        numbers += sorted(more)
    # A result that reduces nothing, and reads one that does, keeps its running value: a scan.
    reductions = max((outs[number].reductions(bounds) for number in numbers), key=len)
    if any(outs[number].reductions(bounds) not in (reductions, ()) for number in numbers):
        raise RefusalError("results that depend on each other must reduce the same loops")
    body = values.body
    is_later = body.nonnegative(ix.total(map(loop, reductions)) - 1)

    def started(old: Instruction, _: list[Scalar]) -> Scalar | None:
        if old.op != "carried":
            return None
        so_far = body.emit("carried", old.dtype, attribute=numbers.index(old.attribute))
        init, indices = outs[old.attribute]
        if _is_all(values, init, 0):
            return so_far
        return select(is_later, so_far, _start(values, init, indices))

    def unless_empty(out: Destination, result: Value) -> Value:
        init, steps = out.init, [bounds[number] for number in out.reductions(bounds)]
        if all(values.proves(size - 1) for size in steps) or _is_all(values, init, 0):
            return result
        ran = body.nonnegative(ix.product(steps) - 1)
        return values.generate(
            result.shape,
            lambda at: select(ran, values.element(result, at), _start(values, init, at)),
        )

    scalars = body.inline(body.finish([yields[number] for number in numbers]), started)
    combiner = IN_ORDER if reductions else None
    made = [Yield(s, outs[n].map, combiner) for n, s in zip(numbers, scalars, strict=True)]
    results = zip(wanted, values.generic(bounds, made, reductions), strict=False)
    return {number: unless_empty(outs[number], value) for number, value in results}
