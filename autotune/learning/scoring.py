"""Scores any cost model on stored programs that it never saw."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusetune.autotune.learning.dataset import Dataset
from fusetune.autotune.learning.records import Records
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.target import Target
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.choice import Estimator
from fusetune.cost_models.evaluate import Scores, score
from fusetune.cost_models.features import FEATURES
from fusetune.cost_models.features.table import Floats, KernelFeatures, Ops
from fusetune.cost_models.learned import LearnedModel
from fusetune.cost_models.plugins import learned_in
from fusetune.cost_models.protocol import CostModel

LEAST_TO_RANK = 8  # schedules of one program: among fewer, five picks can hardly miss

_MOST_CASES_SHUFFLED, _FEATURES_NAMED = 40, 10


@dataclass(frozen=True)
class Report:
    target: Target  # the one that counts most
    programs: tuple[str, ...]  # their hashes
    schedules: int
    unsure: int  # programs for which the model left the choice to the analytical one
    scores: Mapping[str, Scores]  # by the way to choose
    by_target: Mapping[str, Scores]  # the model's
    importances: Mapping[str, float]  # the Kendall τ that is lost without a feature


class Rankings:
    """The measured times of each case's schedules, to hold predictions of kernels against."""

    def __init__(self, data: Dataset) -> None:
        calls = data.rows.groupby(["case", "schedule"])
        self._calls, measured = calls.ngroup().to_numpy(), calls["call_seconds"].first()
        self._measured = measured.to_numpy()
        self._cases = list(measured.groupby(level="case").indices.values())

    def scores(self, kernel_seconds: Floats) -> Scores:
        return score(self._pairs(kernel_seconds))

    def scores_of_each(self, kernel_seconds: Floats) -> list[Scores]:
        return [score([pair]) for pair in self._pairs(kernel_seconds)]

    def _pairs(self, kernel_seconds: Floats) -> list[tuple[Floats, Floats]]:
        predicted = np.bincount(self._calls, kernel_seconds).astype(np.float64)
        return [(self._measured[case], predicted[case]) for case in self._cases]


def rankable(data: Dataset) -> "pd.Series[bool]":
    return data.rows.groupby("case")["schedule"].transform("nunique") >= LEAST_TO_RANK


def predictions(data: Dataset, model: CostModel) -> tuple[Floats, int]:
    """Each kernel's seconds as the compiler takes them, and how many programs were in doubt."""
    kernels, places = (
        data.kernels(),
        list(zip(data.rows["program"], data.rows["target"], strict=True)),
    )
    unsure = {(k, t) for k, t in set(places) if Estimator(data.records.program(k), t, model).doubt}
    is_unsure, analytical = [each in unsure for each in places], AnalyticalModel().predict(kernels)
    return np.where(is_unsure, analytical, model.predict(kernels)), len({key for key, _ in unsure})


def unseen_by(model: CostModel, records: Records) -> Records:
    learned = learned_in(model)
    return records.only(lambda each: not (learned and learned.data.includes(each.program)))


def evaluate(every: Dataset, model: CostModel, explains: bool = True) -> Report:
    """If it `explains`, it also finds the features that matter most."""
    every = every.only(rankable(every))
    if every.rows.empty:
        raise FusetuneError(
            f"there is no program with {LEAST_TO_RANK} measured schedules that the model was "
            "not trained on: run `fusetune collect --programs 40` with a new --seed"
        )
    # The first timing is the truth, so that the second one can show how far any model could get.
    turn = every.rows.groupby(["case", "schedule", "kernel"]).cumcount()
    data = every.only(turn == 0)
    programs, rankings = tuple(data.rows["program"].unique()), Rankings(data)
    predicted, unsure = predictions(data, model)
    analytical = np.array(AnalyticalModel().predict(data.kernels()))
    choices = {"model": predicted, "analytical": analytical, "random": 0 * analytical}
    scores = {name: rankings.scores(each) for name, each in choices.items()}
    scores |= _ceiling(data, every.only(turn == 1))
    schedules = len(data.rows.groupby(["program", "schedule"]))
    by_target = {}
    for target in data.targets:
        is_own = data.rows["target"] == target
        by_target[str(target)] = Rankings(data.only(is_own)).scores(predicted[is_own])
    importances = _importances(data, model) if explains else {}
    return Report(data.targets[0], programs, schedules, unsure, scores, by_target, importances)


def on_other_kind(every: Dataset, model: LearnedModel) -> dict[str, Report]:
    """For targets that it was not trained on. It may know their programs from other targets."""
    is_known = every.rows["program"].map(model.data.includes).astype(bool)
    parts = {"never seen": every.only(~is_known), "seen on other targets": every.only(is_known)}
    return {name: evaluate(n, model, False) for name, n in parts.items() if rankable(n).any()}


def _ceiling(first: Dataset, second: Dataset) -> dict[str, Scores]:
    """The scores of a second timing, taken as a prediction of the first."""
    times = (
        each.rows.groupby(["case", "schedule"])["call_seconds"].first() for each in (first, second)
    )
    cases = (case.to_numpy().T for _, case in pd.concat(times, axis=1).groupby(level="case"))
    # A tuning run repeats only its best, and those alone would be far harder to rank.
    pairs = [(case[0], case[1]) for case in cases if not np.isnan(case).any()]
    return {"a second timing": score(pairs)} if pairs else {}


def _importances(data: Dataset, model: CostModel) -> dict[str, float]:
    """Each feature in turn is shuffled among the ops of each program."""
    cases = data.rows["case"]
    data = data.only(cases.isin(cases.unique()[:_MOST_CASES_SHUFFLED]))
    ops, rankings = Ops.of(data.kernels()), Rankings(data)
    case_of_op, chance = pd.factorize(data.rows["case"])[0][ops.kernels], np.random.default_rng(0)
    others = np.arange(len(ops.rows))
    for own in (np.flatnonzero(case_of_op == case) for case in np.unique(case_of_op)):
        others[own] = chance.permutation(own)

    def tau(shuffled: str | None) -> float:
        rows = np.where([name == shuffled for name in FEATURES], ops.rows[others], ops.rows)
        kernels = map(KernelFeatures, np.split(rows, np.flatnonzero(np.diff(ops.kernels)) + 1))
        return rankings.scores(np.array(model.predict([*kernels]))).kendall_tau

    whole = tau(None)
    ranked = sorted(((whole - tau(name), name) for name in FEATURES), reverse=True)
    return {name: loss for loss, name in ranked[:_FEATURES_NAMED] if loss > 0}
