"""Carries a tuned schedule over to a program that differs in sizes, numbers, layout or machine.

Ops are paired by their order, and kernels by what they compute. Planning then makes it legal.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from fusetune.autotune.shipping.winners import Likeness, Machine, Winner, gap, shaping_sizes
from fusetune.compiler import pipeline
from fusetune.compiler.fusion.grouping import Group
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Generic, Operand
from fusetune.compiler.pipeline import Partition
from fusetune.compiler.schedule import Knobs, Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.choice import Estimator

# These come and go as a size is fixed or open, and as a number is passed or built in.
_INCIDENTAL = {"input", "constant", "index", "cast", "bitcast", "nonnegative", "check"}
_OTHER_LAYOUT = 3.0  # as a distance
_LEAST_COVERED = 0.5  # of the predicted time
_ANY_ROWS = 1_000_000
_CLEAR_GAIN = 0.95  # of a variant, over the knobs as they were tuned
_MISJUDGED = 0.8  # how much slower the model may think a winner is than its own, where it has won


class Carried(NamedTuple):
    schedule: Schedule
    seconds: float  # predicted
    distance: float

    def is_clearly_beaten(self, seconds: float) -> bool:
        """A measurement outweighs the model, but less so the further away it was made."""
        allowed = 1.05 + _MISJUDGED * math.exp(-self.distance / 2)
        return bool(self.distance) and self.seconds > allowed * seconds


def winner_of(program: Program, schedule: Schedule, target: Target) -> Winner:
    planned = pipeline.plan(program, schedule, target)
    parts, schedule = planned.partition, planned.explicit(planned.schedule)
    places = _places(program, schedule)
    named = {end for edge in schedule.edges for end in edge.split("->")}
    return Winner(
        program.name,
        program.signature,
        shaping_sizes(program),
        Machine.of(target),
        program.hash,
        family_of(program),
        schedule,
        {name: place for name in sorted(named - {"*"}) if (place := places(int(name))) is not None},
        {group.key: _likeness(group, parts) for group in parts.groups},
    )


def family_of(program: Program) -> str:
    return _digest([_work(op) for op in program.ops if op.bounds])


def carry_over(winner: Winner, estimator: Estimator) -> Carried | None:
    """None if too few of the program's kernels are like the winner's."""
    fusions = [fusion := _fusion(winner, estimator.program)]
    if estimator.program.weights:  # its rows may be short where the winner's were not, or long
        fusions += [replace(fusion, short_rows=each) for each in (0, _ANY_ROWS)]
    return next(filter(None, (_carried(winner, each, estimator) for each in fusions)), None)


def _carried(winner: Winner, fusion: Schedule, estimator: Estimator) -> Carried | None:
    parts, machine = estimator.partition(fusion), Machine.of(estimator.target)
    kernels, total, covered, distance = dict[str, Knobs](), 0.0, 0.0, 0.0
    for group in {group.key: group for group in parts.groups}.values():
        own = _likeness(group, parts)
        alike = {
            key: gap(own.extents, each.extents) + _OTHER_LAYOUT * (each.layout != own.layout)
            for key, each in winner.kernels.items()
            if each.family == own.family
        }
        if key := min(alike, key=lambda each: (alike[each], each != group.key), default=None):
            apart = alike[key] + winner.machine.distance(machine)
            variants = [*_variants(winner, key, group, own, machine)]
            first, *others = estimator.kernels(parts, group, variants if apart else variants[:1])
            clear = (each for each in others if each.seconds < _CLEAR_GAIN * first.seconds)
            chosen = min(clear, key=lambda each: each.seconds, default=first)
        else:
            chosen, apart = estimator.default(parts, group), 0
        seconds = chosen.seconds * sum(parts.runs(n) for n in parts.groups if n.key == group.key)
        kernels |= chosen.plan.knobs
        total, covered = total + seconds, covered + seconds * bool(key and own.passes)
        distance += apart * seconds
    if not covered or covered < _LEAST_COVERED * total:
        return None
    return Carried(replace(fusion, kernels=kernels), total, distance / covered)


def predicted_seconds(schedule: Schedule, estimator: Estimator) -> float:
    parts = estimator.partition(replace(schedule, kernels={}))
    twins = {group.key: group for group in parts.groups}.items()
    each = {key: estimator.kernels(parts, n, [schedule.kernels])[0].seconds for key, n in twins}
    return sum(each[group.key] * parts.runs(group) for group in parts.groups)


def _variants(
    winner: Winner, key: str, group: Group, own: Likeness, machine: Machine
) -> Iterator[Mapping[str, Knobs]]:
    """As it was tuned; with as many tiles for each thread; and with tiles chosen anew."""
    knobs, old, was = winner.schedule.kernels, winner.kernels[key], winner.machine
    passes = {}
    for before, now in zip(old.passes, own.passes, strict=True):
        each = knobs.get(f"{key}/{before}", Knobs())
        if was.vector_bits != machine.vector_bits:
            each = replace(each, vector_width=None, unroll=None, rows=None, row_loop=None)
        passes[f"{group.key}/{now}"] = each
    tiling = knobs.get(key, Knobs())
    if was.threads == 1 < machine.threads:
        tiling = replace(tiling, parallel=None)
    yield {group.key: tiling, **passes}

    if (
        tiling.tile_sizes
        and tiling.interchange
        and (loop := tiling.interchange[0]) < len(own.extents)
    ):
        sizes, growth = list(tiling.tile_sizes), own.extents[loop] / max(old.extents[loop], 1)
        step = math.gcd(sizes[loop], 16)
        sizes[loop] = step * math.ceil(sizes[loop] * growth * was.threads / machine.threads / step)
        yield {group.key: replace(tiling, tile_sizes=sizes), **passes}
    unset = dict.fromkeys(("tile_sizes", "interchange", "parallel", "split_reduction"))
    yield {group.key: replace(tiling, **unset), **passes}
    yield {group.key: replace(tiling, **unset, stream_stores=None, prefetch=None), **passes}


def _fusion(winner: Winner, program: Program) -> Schedule:
    source = _source(program, winner.schedule)
    ids = [op.id for op in source.ops if op.bounds]
    names = {"*": "*"} | {
        old: str(ids[place] if place >= 0 else source.next_id + ~place)
        for old, place in winner.places.items()
        if place < len(ids)
    }
    ends = ((edge.split("->"), placement) for edge, placement in winner.schedule.edges.items())
    edges = {"->".join(map(names.__getitem__, e)): at for e, at in ends if names.keys() >= {*e}}
    return replace(winner.schedule, edges=edges, kernels={})


def _places(program: Program, schedule: Schedule) -> Callable[[int], int | None]:
    """An op that the compiler adds has a place from -1 down."""
    source = _source(program, schedule)
    own, first = (
        {op.id: n for n, op in enumerate(op for op in source.ops if op.bounds)},
        source.next_id,
    )
    return lambda number: own.get(number) if number < first else ~(number - first)


def _source(program: Program, schedule: Schedule) -> Program:
    """That whose ops the edges name."""
    return (
        pipeline.outline_of(program, schedule.steps_at_once).flat if program.has_flow else program
    )


def _likeness(group: Group, parts: Partition) -> Likeness:
    program, passes = parts.program, [n for n, op in enumerate(group.ops) if op.bounds]
    strides, ops = dict(program.arguments), [group.ops[n] for n in passes]

    def walk(op: Generic) -> object:
        """The loops that move each array along its last axis in memory."""
        found = set()
        for value, indices in (*op.inputs, *(Operand(*each[:2]) for each in op.outputs)):
            steps = [abs(program.estimate(n)) or math.inf for n in strides.get(value) or ()]
            if indices:
                last = indices[steps.index(min(steps)) if steps else -1]
                found.add((*sorted(ix.variables(last) & op.ranges.keys()),))
        return op.reductions, sorted(found)

    extents = [program.estimate(bound) for bound in group.root.bounds]
    return Likeness(_digest([*map(_work, ops)]), _digest([*map(walk, ops)]), extents, passes)


def _work(op: Generic) -> object:
    names = {each.op for each in op.body.instructions} - _INCIDENTAL
    results = [(str(value.dtype), combiner) for value, _, combiner in op.outputs]
    return len(op.bounds), len(op.reductions), results, sorted(names)


def _digest(data: object) -> str:
    return hashlib.sha256(repr(data).encode()).hexdigest()[:12]
