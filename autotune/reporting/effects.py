"""Which knobs mattered: those that explain more of the times than any does of shuffled ones."""

from collections.abc import Mapping, Sequence

import numpy as np

from fusetune.cost_models.features.table import Floats

_SHUFFLES, _FALSE_ALARMS = 400, 0.01
_MOST_LEVELS = 4  # that the values of a size are sorted into


def clear_effects(
    trials: Sequence[Mapping[str, object]], times: Sequence[float]
) -> dict[str, float]:
    """The share of the variance of the ranks that each explains beyond chance, most first."""
    ordered = np.sort(times)
    ranks = (np.searchsorted(ordered, times) + np.searchsorted(ordered, times, "right")) / 2
    shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (_SHUFFLES, 1)), axis=1)
    tables, scores, shares = np.vstack([ranks, shuffled]), {}, {}
    for name in dict.fromkeys(name for each in trials for name in each):
        having = [number for number, each in enumerate(trials) if name in each]
        explained = _explained(tables[:, having], _levels([trials[n][name] for n in having]))
        if (spread := explained[1:].std()) > 1e-9:
            scores[name] = (explained - (chance := explained[1:].mean())) / spread
            shares[name] = float((explained[0] - chance) / (1 - chance))
    if not scores:
        return {}
    bar = np.quantile(np.max([*scores.values()], axis=0)[1:], 1 - _FALSE_ALARMS)
    clear = sorted((name for name in scores if scores[name][0] > bar), key=lambda n: -shares[n])
    return {name: shares[name] for name in clear}


def _levels(values: Sequence[object]) -> list[object]:
    if len(set(values)) <= _MOST_LEVELS or not all(type(each) is int for each in values):
        return list(values)
    sizes = np.array(values)
    borders = np.quantile(sizes, np.linspace(0, 1, _MOST_LEVELS + 1)[1:-1])
    return list(np.searchsorted(borders, sizes).tolist())


def _explained(tables: Floats, levels: Sequence[object]) -> Floats:
    """For each row: the share of its variance that lies between the levels."""
    members = np.array(
        [[each == level for each in levels] for level in dict.fromkeys(levels)], float
    )
    centred = tables - tables.mean(axis=1, keepdims=True)
    between = ((centred @ members.T) ** 2 / members.sum(axis=1)).sum(axis=1)
    return np.asarray(between / np.maximum((centred**2).sum(axis=1), 1e-12))
