"""Refits the built-in model, and holds it against the current one on programs new to both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fusetune.autotune.learning.dataset import dataset_of
from fusetune.autotune.learning.records import Records
from fusetune.autotune.learning.scoring import Rankings, predictions, rankable
from fusetune.autotune.learning.training import refit, with_own_callback
from fusetune.autotune.ratios import mean_and_reach
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.evaluate import Evaluation, Scores
from fusetune.cost_models.learned import LearnedModel
from fusetune.cost_models.plugins import built_in_model
from fusetune.db.measurement import Measurement
from fusetune.db.store import Store

LEAST_PROGRAMS = 16

_LEAST_HELD_OUT, _HELD_OUT_SHARE = 8, 0.25
_MOST_OF_A_PROGRAM = 128  # measurements, or the most tuned programs would drown the others


class TooLittleDataError(FusetuneError):
    """No model can be trained and judged yet."""


@dataclass(frozen=True)
class Challenge:
    model: LearnedModel
    held_out: tuple[str, ...]  # the programs' hashes
    current: Scores
    new: Scores
    unsure: int  # programs that the new model left to the analytical one
    analytical: Scores
    # Of the new model over the current one, program by program: the mean, and its interval's reach.
    tau_gain: tuple[float, float]
    top_1_gain: tuple[float, float]

    @property
    def is_better(self) -> bool:
        """Clearly so in τ, and not clearly worse in top-1. It must have had a say."""
        return (
            self.unsure < len(self.held_out)
            and self.tau_gain[0] > self.tau_gain[1]
            and self.top_1_gain[0] >= -self.top_1_gain[1]
            and self.new.kendall_tau > self.analytical.kendall_tau
        )

    def __str__(self) -> str:
        new, old = self.new, self.current
        return (
            f"on {len(self.held_out)} held-out programs, top-1 {new.top_1:.3f} against "
            f"{old.top_1:.3f}, and Kendall τ {new.kendall_tau:.3f} against {old.kendall_tau:.3f} "
            f"({self.tau_gain[0]:+.3f} ± {self.tau_gain[1]:.3f}), where the analytical model has "
            f"{self.analytical.kendall_tau:.3f}"
            + f"; it is unsure of {self.unsure} of them"
            * bool(self.unsure)
        )


def challenge(
    store: Store,
    target: Target,
    current: LearnedModel,
    first: Sequence[str],
    most: int,
    distils: bool = True,
) -> Challenge:
    """Reads about `most` measurements: those of the `first` programs, and then of the newest.

    Unless it `distils`, the new model has the built-in one's fusion callback.
    """
    stored: list[Measurement] = []
    for key in dict.fromkeys([*first, *(each.hash for each in reversed(store.programs()))]):
        if len(stored) < most:
            stored += store.measurements(key, target, CODEGEN_VERSION, _MOST_OF_A_PROGRAM)
    every = dataset_of(Records.of(store, stored))
    data, start = every.distinct(), built_in_model()
    programs = sorted(set(data.rows["program"][rankable(data)]))
    unseen = [key for key in programs if not any(n.data.includes(key) for n in (current, start))]
    held_out = unseen[: max(round(_HELD_OUT_SHARE * len(programs)), _LEAST_HELD_OUT)]
    if len(programs) < LEAST_PROGRAMS or len(held_out) < _LEAST_HELD_OUT:
        raise TooLittleDataError(
            f"it takes {LEAST_PROGRAMS} well measured programs, {_LEAST_HELD_OUT} of them new to "
            f"the current model, and there are {len(programs)} and {len(unseen)}"
        )
    model = refit(start, seen := every.only(~every.rows["program"].isin(held_out)))
    test = data.only(data.rows["program"].isin(held_out) & rankable(data))
    (old, _), (new, unsure) = (predictions(test, each) for each in (current, model))
    rankings, analytical = Rankings(test), np.array(AnalyticalModel().predict(test.kernels()))
    scores, pairs = rankings.scores, [*zip(*map(rankings.scores_of_each, (new, old)), strict=True)]
    tau = mean_and_reach([a.kendall_tau - b.kendall_tau for a, b in pairs])
    top_1 = mean_and_reach([a.top_1 - b.top_1 for a, b in pairs])
    both = {"learned": scores(new), "the model before": scores(old)}
    schedules = len(test.rows.groupby(["program", "schedule"]))
    model = replace(model, evaluation=Evaluation("programs", 1, len(held_out), schedules, both))
    model = with_own_callback(model, seen) if distils else model
    return Challenge(
        model, tuple(held_out), scores(old), scores(new), unsure, scores(analytical), tau, top_1
    )
