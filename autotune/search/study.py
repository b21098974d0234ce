"""Optuna, as the source of new values for a few options at a time, and as a file format."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from fusetune.compiler.planning.options import Choices, Options, SizeRange

_RANDOM_TRIALS = 6


class Study:
    """One set of options, and the times that choices of them took. The store is its only record."""

    def __init__(self, options: Options, seed: int) -> None:
        self._distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(1, each.most, log=True)
            if isinstance(each, SizeRange)
            else CategoricalDistribution(each)
            for name, each in options.items()
        }
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=False, n_ei_candidates=4
        )
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=sampler)
        optuna.logging.set_verbosity(verbosity)

    def ask(self, names: Sequence[str]) -> Choices:
        """A proposal is changed, and mostly never measured. So its trial ends here, as a failed
        one, which TPE ignores, and `tell` adds what was really tried.
        """
        trial = self._study.ask({name: self._distributions[name] for name in names})
        self._study.tell(trial, state=TrialState.FAIL)
        return trial.params

    def tell(self, choices: Choices, seconds: float) -> None:
        known = {name: self._distributions[name] for name in choices}
        self._study.add_trial(
            optuna.trial.create_trial(params=choices, distributions=known, value=seconds)
        )


class PastTrial(NamedTuple):
    choices: Mapping[str, Any]
    seconds: float | None  # None for a failure
    time: datetime
    notes: Mapping[str, Any]


def write_studies(file: Path, studies: Mapping[str, Sequence[PastTrial]]) -> None:
    """Into a new SQLite file, in Optuna's own schema. An option ranges over the values tried."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = optuna.storages.RDBStorage(f"sqlite:///{file}")
    try:
        for name, trials in studies.items():
            study = optuna.create_study(storage=storage, study_name=name, direction="minimize")
            study.add_trials(_frozen(trials))
    finally:
        storage.engine.dispose()
        optuna.logging.set_verbosity(verbosity)


def _frozen(trials: Sequence[PastTrial]) -> Iterator[optuna.trial.FrozenTrial]:
    tried: dict[str, dict[Any, None]] = {}
    for name, value in (pair for each in trials for pair in each.choices.items()):
        tried.setdefault(name, {})[value] = None
    varied: dict[str, BaseDistribution] = {
        name: IntDistribution(min(values), max(values), log=min(values) > 0)
        if all(type(each) is int for each in values)
        else CategoricalDistribution(sorted(values, key=str))
        for name, values in tried.items()
        if len(values) > 1
    }
    for choices, seconds, time, notes in trials:
        own = {name: value for name, value in choices.items() if name in varied}
        trial = optuna.trial.create_trial(
            state=TrialState.FAIL if seconds is None else TrialState.COMPLETE,
            value=seconds,
            params=own,
            distributions={name: varied[name] for name in own},
            user_attrs=dict(notes),
        )
        trial.datetime_start = trial.datetime_complete = time.astimezone().replace(tzinfo=None)
        yield trial
