"""Fits a cost model to stored measurements, and scores it on those that it did not see."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusetune.autotune.learning.dataset import Dataset, load_dataset
from fusetune.autotune.learning.distilling import FRUGAL, distil
from fusetune.autotune.learning.fitting import fit, to_forest
from fusetune.autotune.learning.scoring import LEAST_TO_RANK, Rankings, rankable
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.evaluate import Evaluation, HeldOut
from fusetune.cost_models.features import COUNTS, FEATURES
from fusetune.cost_models.forest import Floats, Forest
from fusetune.cost_models.learned import BASELINE, LearnedModel, TrainingData, table_of
from fusetune.db.store import Store

LEAST_SCHEDULES = 20  # in all

# Counts go in for each cycle, which makes them alike in programs of any size.
_INPUTS = (*(name for name in FEATURES if name not in COUNTS), BASELINE)
_FOLDS = 5
_MOST_DISTILLED = 300  # programs
_CLOCK_TICK = 1e-9  # a kernel may be timed at 0, which has no logarithm
_HASH_DIGITS = 12


@dataclass(frozen=True)
class Training:
    target: Target
    left_out: Mapping[str, int]  # measurements, by the reason
    model: LearnedModel | None
    shortage: str = ""  # why there is no model, and what would help


def train(store: Store, target: Target | None = None, seed: int = 0) -> Training:
    """Learn from one target's measurements: by default this machine's, if there are any."""
    return train_on(store, load_dataset(store, target), seed)


def train_on(store: Store, every: Dataset, seed: int = 0) -> Training:
    data, schedules = every.distinct(), every.labels.groupby("program")["schedule"].nunique()
    if schedules.sum() < LEAST_SCHEDULES or not rankable(data).any():
        shortage = (
            f"too little data to train: it takes {LEAST_SCHEDULES} measured schedules, "
            f"{LEAST_TO_RANK} of them of one program, and there are {schedules.sum()} for "
            f"{data.target}, at most {max(schedules, default=0)} of one program. "
            "Run `fusetune collect`, or `fusetune tune` with more --trials, into this database"
        )
        return Training(data.target, data.left_out, None, shortage)
    hashes, examples = list(map(str, schedules.index)), _Examples(data)
    counts = len(hashes), every.labels["measurement"].nunique(), len(every.labels)
    starts = tuple(each[:_HASH_DIGITS] for each in hashes)
    facts = TrainingData(data.target, CODEGEN_VERSION, *counts, starts)
    forest = examples.fitted(np.full(len(data.labels), True), seed)
    limits = zip(
        examples.rows.min(axis=0).tolist(), examples.rows.max(axis=0).tolist(), strict=True
    )
    features = dict(zip(_INPUTS, limits, strict=True))
    evaluation = _cross_validate(data, examples, seed)
    model = LearnedModel(AnalyticalModel(), features, forest, FRUGAL, facts, evaluation)
    callback = distil([*map(store.program, hashes[:_MOST_DISTILLED])], data.target, model, seed)
    return Training(data.target, data.left_out, replace(model, callback=callback))


class _Examples:
    def __init__(self, data: Dataset) -> None:
        kernels, labels = data.kernels(), data.labels
        self.baseline: Floats = np.array(AnalyticalModel().predict(kernels))
        self.rows = table_of(kernels, self.baseline, _INPUTS)
        seconds, calls = (
            labels[name].clip(lower=_CLOCK_TICK) for name in ("seconds", "call_seconds")
        )
        self.errors = np.log(seconds.to_numpy() / self.baseline)
        # A kernel matters as much as its share of a call, and a fast call more than a slow one.
        fastest = calls.groupby(labels["case"]).transform("min")
        self.weights = (seconds / calls * (fastest / calls) ** 0.5).to_numpy() + 0.01
        self.cases = pd.factorize(labels["case"])[0]

    def fitted(self, seen: NDArray[np.bool_], seed: int) -> Forest:
        columns = self.rows[seen], self.errors[seen], self.weights[seen], self.cases[seen]
        return to_forest(fit(*columns, seed))


def _cross_validate(data: Dataset, examples: _Examples, seed: int) -> Evaluation:
    """Each row is predicted by a model that saw nothing of its program, or else of its schedule."""
    is_ranked = rankable(data)
    ranked = data.labels[is_ranked]
    held_out: HeldOut = "programs" if ranked["program"].nunique() > 1 else "schedules"
    units = data.labels["program" if held_out == "programs" else "schedule"]
    shuffled = np.random.default_rng(seed).permutation(sorted(set(units[is_ranked])))
    folds = np.array_split(shuffled, min(_FOLDS, len(shuffled)))
    learned = examples.baseline.copy()
    for fold in folds:
        unseen = units.isin(fold).to_numpy()
        learned[unseen] *= np.exp(examples.fitted(~unseen, seed).predict(examples.rows[unseen]))
    predictions = {"learned": learned, "analytical": examples.baseline, "random": 0 * learned}
    rankings = Rankings(data.only(is_ranked))
    scores = {name: rankings.scores(each[is_ranked]) for name, each in predictions.items()}
    schedules = ranked.groupby("program")["schedule"].nunique()
    return Evaluation(held_out, len(folds), len(schedules), int(schedules.sum()), scores)
