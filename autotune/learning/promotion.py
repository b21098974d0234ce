"""Trains a new model, and holds it against the current one on programs that neither has seen."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusetune.autotune.learning.dataset import dataset_of
from fusetune.autotune.learning.scoring import Rankings, predictions, rankable
from fusetune.autotune.learning.training import train_on
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.evaluate import Scores
from fusetune.cost_models.learned import LearnedModel
from fusetune.db.measurement import Measurement
from fusetune.db.store import Store

LEAST_PROGRAMS = 6

_LEAST_HELD_OUT, _HELD_OUT_SHARE = 3, 0.25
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

    @property
    def is_no_worse(self) -> bool:
        """A model that had no say on any of the programs has shown nothing."""
        return (
            self.unsure < len(self.held_out)
            and self.new.top_1 >= self.current.top_1
            and self.new.kendall_tau >= self.current.kendall_tau
        )


def challenge(
    store: Store, target: Target, current: LearnedModel, first: Sequence[str], most: int
) -> Challenge:
    """Reads about `most` measurements: those of the `first` programs, and then of the newest."""
    stored: list[Measurement] = []
    for key in dict.fromkeys([*first, *(each.hash for each in reversed(store.programs()))]):
        if len(stored) < most:
            stored += store.measurements(key, target, CODEGEN_VERSION, _MOST_OF_A_PROGRAM)
    every = dataset_of(store, stored, target)
    data = every.distinct()
    programs = sorted(set(data.rows["program"][rankable(data)]))
    unseen = [key for key in programs if not current.data.includes(key)]
    held_out = unseen[: max(round(_HELD_OUT_SHARE * len(programs)), _LEAST_HELD_OUT)]
    if len(programs) < LEAST_PROGRAMS or len(held_out) < _LEAST_HELD_OUT:
        raise TooLittleDataError(
            f"it takes {LEAST_PROGRAMS} well measured programs, {_LEAST_HELD_OUT} of them new to "
            f"the current model, and there are {len(programs)} and {len(unseen)}"
        )
    trained = train_on(store, every.only(~every.rows["program"].isin(held_out)))
    if trained.model is None:
        raise TooLittleDataError(trained.shortage)
    test = data.only(data.rows["program"].isin(held_out) & rankable(data))
    (old, _), (new, unsure) = (predictions(store, test, each) for each in (current, trained.model))
    scores = Rankings(test).scores
    return Challenge(trained.model, tuple(held_out), scores(old), scores(new), unsure)
