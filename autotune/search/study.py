"""Optuna, as the source of new values for a few options at a time."""

import warnings
from collections.abc import Sequence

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

    def importances(self) -> dict[str, float]:
        """How much each option mattered for a time among the best. They add up to 1 at most."""
        with warnings.catch_warnings(action="ignore"):  # of too few trials
            return optuna.importance.get_param_importances(self._study)

    def tell(self, choices: Choices, seconds: float) -> None:
        known = {name: self._distributions[name] for name in choices}
        self._study.add_trial(
            optuna.trial.create_trial(params=choices, distributions=known, value=seconds)
        )
