"""Without an exact entry: the nearest one, unless the cost model clearly prefers its own choice."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from fusetune.autotune.shipping.carrying import carry_over, family_of, predicted_seconds, winner_of
from fusetune.autotune.shipping.winners import Winner, rough_distance
from fusetune.autotune.words import factor, printable
from fusetune.compiler.errors import FormatError
from fusetune.compiler.ir.program import Program
from fusetune.compiler.runtime.origin import Origin
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.choice import Estimator, choose_schedule
from fusetune.cost_models.plugins import load_cost_model
from fusetune.cost_models.protocol import CostModel
from fusetune.db.lookup import Namesake

_MOST_TRIED = 3


def nearest_or_chosen(
    program: Program,
    target: Target,
    model: str | os.PathLike[str] | CostModel | None,
    locked: Sequence[Winner],
    stored: Sequence[Namesake],
    places: Sequence[str],
) -> tuple[Schedule, Origin]:
    """`places` name the lock file and the database."""
    estimator = Estimator(program, target, load_cost_model(model))
    own, family = choose_schedule(estimator), family_of(program)
    related = [each for each in locked if family == each.family or program.name == each.name]
    misses = [f"{places[0]} has no entry like it"] * bool(places[0] and not related)

    def distance(pair: tuple[Winner, str]) -> tuple[bool, float, bool]:
        each = pair[0]
        rough = rough_distance(program, target, each.arguments, each.machine, each.sizes)
        return each.family != family, rough, each.program != program.hash

    known = [
        *((each, places[0]) for each in related),
        *((each, places[1]) for each in _winners(stored)),
    ]
    for winner, place in sorted(known, key=distance)[:_MOST_TRIED]:
        if not (differences := winner.differences(program, target)):
            return winner.schedule, Origin("exact", f"tuned for it on this kind of CPU, in {place}")
        entry = printable(f"{winner} in {place}")
        if not (carried := carry_over(winner, estimator)):
            misses.append(f"{entry} has other kernels")
        elif carried.is_clearly_beaten(seconds := predicted_seconds(own, estimator)):
            gain = factor(carried.seconds / seconds)
            misses.append(
                f"{entry} has {differences}, and the model rates its own choice {gain} as fast"
            )
        else:
            words = f"carried over from {entry}, which has {differences}"
            return carried.schedule, Origin("nearest", words, (*misses,))
    words = "chosen by the cost model"
    if estimator.doubt:
        words = f"the analytical model chose, as the cost model is unsure: {estimator.doubt}"
    return own, Origin("model", words, (*misses,))


def _winners(stored: Sequence[Namesake]) -> Iterator[Winner]:
    for definition, target, schedule, sizes in stored:
        with suppress(FormatError):
            program = Program.from_json(definition)
            timed = tuple((name, sizes.get(name, size)) for name, size in program.typical_sizes)
            yield winner_of(replace(program, typical_sizes=timed), schedule, target)
