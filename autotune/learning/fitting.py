"""Fits gradient-boosted trees to a model's errors."""

import json

import numpy as np
import xgboost
from numpy.typing import NDArray

from fusetune.cost_models.forest import Floats, Forest

_TREES = 320
_BOOSTING = {
    "eta": 0.1,
    "max_depth": 6,
    "min_child_weight": 3,  # one disturbed timing gets no leaf of its own
    "subsample": 0.7,
    "colsample_bynode": 0.3,
    "max_bin": 64,
    "nthread": 1,  # the same model on every machine
}
_ROBUST = 0.2  # a larger error pulls no harder than this one
# The machine's speed differs from one program's timing to the next, so a program's mean error
# counts for little beside the differences between its schedules.
_FORGIVEN = 0.9
_LEAF_DIGITS = 5


def fit(
    rows: Floats, errors: Floats, weights: Floats, cases: NDArray[np.intp], seed: int
) -> xgboost.Booster:
    """`cases` numbers the programs that the rows come from, and `weights` how much each matters."""
    weights = weights / weights.mean()
    shares = weights / np.bincount(cases, weights)[cases]

    def objective(predicted: Floats, _: xgboost.DMatrix) -> tuple[Floats, Floats]:
        misses = predicted - errors
        misses -= _FORGIVEN * np.bincount(cases, shares * misses)[cases]
        return weights * misses.clip(-_ROBUST, _ROBUST), weights

    table = xgboost.DMatrix(rows, nthread=1)
    settings = {**_BOOSTING, "seed": seed, "base_score": np.average(errors, weights=weights)}
    return xgboost.train(settings, table, _TREES, obj=objective)


def to_forest(booster: xgboost.Booster) -> Forest:
    learner = json.loads(booster.save_raw("json"))["learner"]
    start = float(learner["learner_model_param"]["base_score"].strip("[]"))
    roots, values, columns, left = [0], [start], [0], [0]  # a tree that is one leaf
    for tree in learner["gradient_booster"]["model"]["trees"]:
        roots.append(root := len(values))
        columns += tree["split_indices"]
        # A leaf has no children, and keeps its value in place of a threshold.
        for value, child in zip(tree["split_conditions"], tree["left_children"], strict=True):
            values.append(value if child > 0 else round(value, _LEAF_DIGITS))
            left.append(root + child if child > 0 else 0)
    return Forest(roots, values, columns, left)
