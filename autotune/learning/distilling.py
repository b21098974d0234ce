"""Boils a cost model's answers to "fused or apart?" down to a fusion callback."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from fusetune.compiler import pipeline
from fusetune.compiler.fusion.control import ConsumerOperand, Producer, frugal
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Generic
from fusetune.compiler.ir.work import is_network
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.cost_models.callback import (
    EDGE_FEATURES,
    DecisionTree,
    FusionCallback,
    Split,
    edge_features,
)
from fusetune.cost_models.choice import Estimator
from fusetune.cost_models.features.table import Floats
from fusetune.cost_models.protocol import CostModel

Edge: TypeAlias = tuple[int, int]  # the producer's id and the consumer's

_ROUNDS, _DEPTH = 2, 4
_EDGES, _NETWORK_FACTOR = 6, 4  # of each program in each round
_LARGEST_GAIN, _LEAST_GAIN = 0.5, 0.25  # logarithms: of one edge, and for a split to be made
_TIE = 0.02  # a gain below this is within the model's error, and the frugal rule stands
_FEWEST_IN_A_LEAF = 6
_STANDARD_ERRORS = 3  # by which a split must gain: the best of many always seems to gain a little
FRUGAL = FusionCallback(Split("repeated_work", 0.5, True, False))  # repeats no work


def distil(
    programs: Sequence[Program], target: Target, model: CostModel, seed: int
) -> FusionCallback:
    """An edge's gain depends on the other decisions, so each round starts from the last one's."""
    chance, callback = random.Random(seed), FRUGAL
    rows: list[list[float]] = []
    estimators = []
    for number, program in enumerate(programs):
        # MLIR fuses first to last, and so asks about producers that have already grown.
        grown = pipeline.fuse(program, lambda *edge: bool(frugal(*edge))) if number % 2 else program
        estimators.append(Estimator(grown, target, model))
    for _ in range(_ROUNDS):
        rows += (row for each in estimators for row in _gains(each, callback, chance))
        table = np.array(rows).reshape(-1, len(EDGE_FEATURES) + 1)
        callback = FusionCallback(_grown(table[:, :-1], table[:, -1], _DEPTH))
    return callback


def _gains(
    estimator: Estimator, callback: FusionCallback, chance: random.Random
) -> Iterator[list[float]]:
    """For some edges: their features, and log(the time apart / the time fused)."""

    def seconds(flipped: Edge | None, asked: dict[Edge, dict[str, float]]) -> float:
        def control(producer: Producer, operand: ConsumerOperand) -> bool:
            if not isinstance(producer, Generic) or operand.placement == "tile":
                return callback(producer, operand)
            edge = producer.id, operand.consumer_id
            asked[edge] = edge_features(producer, operand)
            return answers[edge] if edge == flipped else callback.accepts(asked[edge])

        parts = pipeline.partition(estimator.program, Schedule(), estimator.target, control)
        return estimator.total(parts) + 1e-9

    edges: dict[Edge, dict[str, float]] = {}
    usual = seconds(None, edges)
    answers = {edge: not callback.accepts(features) for edge, features in edges.items()}
    # Those that repeat work are the hard ones, so they are drawn more often.
    order = sorted(edges, key=lambda e: chance.random() / (1 + 3 * (edges[e]["repeated_work"] > 0)))
    for edge in order[: _EDGES * (_NETWORK_FACTOR if is_network(estimator.program) else 1)]:
        gain = math.log(seconds(edge, {}) / usual) * (-1 if answers[edge] else 1)
        gain += _TIE if FRUGAL.accepts(edges[edge]) else -_TIE
        yield [*edges[edge].values(), min(max(gain, -_LARGEST_GAIN), _LARGEST_GAIN)]


def _grown(edges: Floats, gains: Floats, depth: int) -> DecisionTree:
    """Splits as in a regression tree, but keeps only the splits that change decisions for good."""
    leaf = bool(gains.sum() >= 0)
    if not depth or len(gains) < 2 * _FEWEST_IN_A_LEAF:
        return leaf
    best = 0.0, 0, 0.0
    counts = np.arange(1, len(gains))
    for column, values in enumerate(edges.T):
        order = np.argsort(values, kind="stable")
        ordered, left = values[order], np.cumsum(gains[order])[:-1]
        merits = left**2 / counts + (gains.sum() - left) ** 2 / counts[::-1]
        merits *= (np.diff(ordered) > 0) & (np.minimum(counts, counts[::-1]) >= _FEWEST_IN_A_LEAF)
        at = int(merits.argmax())
        best = max(best, (float(merits[at]), column, float(ordered[at : at + 2].mean())))
    merit, column, threshold = best
    if not merit:
        return leaf
    below = edges[:, column] < threshold
    sides = (_grown(edges[side], gains[side], depth - 1) for side in (below, ~below))
    split = FusionCallback(Split(list(EDGE_FEATURES)[column], threshold, *sides))
    changed = [split.accepts(dict(zip(EDGE_FEATURES, row, strict=True))) != leaf for row in edges]
    won = gains[changed] * (-1 if leaf else 1)
    by_chance = _STANDARD_ERRORS * float(np.linalg.norm(won))
    return split.tree if won.sum() > max(_LEAST_GAIN, by_chance) else leaf
