"""Fits a cost model to stored measurements, and scores it on those that it did not see."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xgboost

from fusetune.autotune.dataset import Dataset, load_dataset
from fusetune.compiler.pipeline import CODEGEN_VERSION
from fusetune.compiler.target import Target
from fusetune.cost_models.evaluate import Evaluation, HeldOut, score
from fusetune.cost_models.forest import Forest, Tree
from fusetune.cost_models.learned import BASELINE, LearnedModel, TrainingData
from fusetune.db.store import Store

LEAST_SCHEDULES = 20  # in all
LEAST_TO_RANK = 8  # of one program: among fewer, five picks can hardly miss

_FOLDS = 5
_TREES = 150
_CLOCK_TICK = 1e-9  # a kernel may be timed at 0, which has no logarithm
_BOOSTING = {
    "objective": "reg:squarederror",
    "base_score": 0.0,  # with no trees, the model is the analytical one
    "eta": 0.08,
    "max_depth": 5,
    "min_child_weight": 4,  # one disturbed timing gets no leaf of its own
    "subsample": 0.8,
    "colsample_bynode": 0.5,
    "nthread": 1,  # the same model on every machine
}


@dataclass(frozen=True)
class Training:
    target: Target
    left_out: Mapping[str, int]  # measurements, by the reason
    model: LearnedModel | None
    shortage: str = ""  # why there is no model, and what would help


def train(store: Store, target: Target | None = None, seed: int = 0) -> Training:
    """Learn from one target's measurements: by default this machine's, if there are any."""
    data = load_dataset(store, target)
    labels = data.labels
    schedules = labels.groupby("program")["schedule"].nunique()
    if schedules.sum() < LEAST_SCHEDULES or not _rankable(labels).any():
        shortage = (
            f"too little data to train: it takes {LEAST_SCHEDULES} measured schedules, "
            f"{LEAST_TO_RANK} of them of one program, and there are {schedules.sum()} for "
            f"{data.target}, at most {max(schedules, default=0)} of one program. "
            "Run `fusetune tune` with more --trials, or on more programs, into this database"
        )
        return Training(data.target, data.left_out, None, shortage)
    counts = len(schedules), labels["measurement"].nunique(), len(labels)
    model = LearnedModel(
        tuple(data.features.columns),
        to_forest(fit(data.features, labels["seconds"], seed)),
        TrainingData(data.target, CODEGEN_VERSION, *counts),
        _cross_validate(data, seed),
    )
    return Training(data.target, data.left_out, model)


def fit(features: pd.DataFrame, seconds: "pd.Series[float]", seed: int) -> xgboost.Booster:
    errors = np.log(seconds.clip(lower=_CLOCK_TICK) / features[BASELINE].clip(lower=_CLOCK_TICK))
    rows = xgboost.DMatrix(features.to_numpy(), errors, nthread=1)
    return xgboost.train({**_BOOSTING, "seed": seed}, rows, _TREES)


def to_forest(booster: xgboost.Booster) -> Forest:
    trees: list[Tree] = []
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    for tree in model["trees"]:
        parts = "split_conditions", "split_indices", "left_children", "right_children"
        nodes = zip(*(tree[part] for part in parts), strict=True)
        # A leaf has no children, and keeps its value in place of a threshold.
        trees.append([node if node[2] >= 0 else node[:1] for node in nodes])
    return Forest(trees, booster.num_features())


def _rankable(labels: pd.DataFrame) -> "pd.Series[bool]":
    return labels.groupby("case")["schedule"].transform("nunique") >= LEAST_TO_RANK


def _cross_validate(data: Dataset, seed: int) -> Evaluation:
    """Each row is predicted by a model that saw nothing of its program, or else of its schedule."""
    features, labels = data.features, data.labels
    ranked = labels[_rankable(labels)]
    held_out: HeldOut = "programs" if ranked["program"].nunique() > 1 else "schedules"
    units = labels["program" if held_out == "programs" else "schedule"]
    shuffled = np.random.default_rng(seed).permutation(sorted(set(units[ranked.index])))
    folds = np.array_split(shuffled, min(_FOLDS, len(shuffled)))
    learned = features[BASELINE].copy()
    for fold in folds:
        unseen = units.isin(fold)
        forest = to_forest(fit(features[~unseen], labels["seconds"][~unseen], seed))
        learned[unseen] *= np.exp(forest.predict(features[unseen].to_numpy()))

    predictions = pd.DataFrame({"learned": learned, "analytical": features[BASELINE], "random": 0})
    calls = ranked.join(predictions).groupby(["case", "schedule", "measurement"])
    totals = calls.agg({"call_seconds": "first", **dict.fromkeys(predictions.columns, "sum")})
    # A schedule that was timed again is still one candidate.
    cases = [case for _, case in totals.groupby(["case", "schedule"]).median().groupby("case")]
    scores = {
        name: score((case["call_seconds"].to_numpy(), case[name].to_numpy()) for case in cases)
        for name in predictions.columns
    }
    schedules = ranked.groupby("program")["schedule"].nunique()
    return Evaluation(held_out, len(folds), len(schedules), int(schedules.sum()), scores)
