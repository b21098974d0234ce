"""What the report shows of one workload."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fusetune.autotune.reporting.describing import describe, of_steps
from fusetune.autotune.reporting.effects import clear_effects
from fusetune.autotune.reporting.html.groups import Picture, draw_groups
from fusetune.autotune.reporting.html.plots import (
    Axis,
    Marker,
    Plot,
    Series,
    against_measured,
    plot,
)
from fusetune.autotune.reporting.html.subjects import Subject
from fusetune.autotune.words import duration, factor
from fusetune.compiler import pipeline
from fusetune.compiler.planning.options import (
    fusion_choices,
    kernel_choices,
    kernel_options,
)
from fusetune.cost_models.choice import Estimator
from fusetune.cost_models.features import program_features
from fusetune.cost_models.protocol import CostModel
from fusetune.db.measurement import Measurement, drift_factors
from fusetune.db.store import Store

_MOST_READ, _MOST_DOTS, _PREDICTED_OPS = 128, 150, 400
_FEWEST_TRIALS, _MOST_KNOBS, _MOST_KERNELS = 12, 8, 3
_KNOBS = {
    "tile": "tile size of loop",
    "pack": "packing of input",
    "edge": "placement of op",
}


@dataclass(frozen=True)
class Details:
    speedups: Plot | None
    times: Plot | None
    convergence: Plot | None = None
    importances: Sequence[tuple[str, float]] = ()
    predictions: Plot | None = None
    doubt: str | None = None
    groups: Picture | None = None
    words: Sequence[str] = ()


def details_of(subject: Subject, store: Store, model: CostModel) -> Details:
    if (winner := subject.winner) is None:
        return Details(*_trends(subject))
    program, where = store.program(winner.program), (winner.target, winner.codegen_version)
    estimator = Estimator(program, winner.target, model)
    planned = pipeline.plan(program, winner.schedule, winner.target)
    sizes, seconds = [each.sizes for each in winner.timings], dict(winner.timings[0].kernels)
    recent = store.in_role("trial", winner.program, *where, _MOST_READ)
    trials = [each for each in recent if each.share and [t.sizes for t in each.timings] == sizes]
    return Details(
        *_trends(subject),
        _convergence(store.trial_shares(winner.program, *where)),
        _importances(estimator, planned, winner, trials),
        _predictions(estimator, trials),
        estimator.doubt,
        draw_groups(planned, [seconds.get(each.key, 0) for each in planned.partition.groups]),
        describe(program, winner.schedule, winner.target)
        + [f"Times are{of_steps(winner)}."] * bool(winner.steps),
    )


def _trends(subject: Subject) -> tuple[Plot | None, Plot | None]:
    starts = [when.astimezone() for when, _ in subject.trend]
    form = "%H:%M" if len({each.date() for each in starts}) == 1 else "%b %d"
    nights = Axis("night", lambda number: starts[int(number)].strftime(form))

    def over_nights(field: str, axis: Axis) -> Plot | None:
        points, alarms = [], []
        for number, (when, result) in enumerate(subject.trend):
            if value := getattr(result, field):
                tip = f"{when.astimezone():%Y-%m-%d %H:%M}: {axis.text(value)}, {result.status}"
                points.append(Marker(number, value, tip))
                alarms += points[-1:] * (result.status == "regression")
        return plot(
            nights, axis, Series("line", points), Series("dot", points), Series("alarm", alarms)
        )

    return (
        over_nights("speedup", Axis("over the defaults", factor, is_log=True)),
        over_nights("seconds", Axis("time", duration, is_log=True)),
    )


def _convergence(shares: Sequence[float | None]) -> Plot | None:
    trials = [Marker(number, 1 / share) for number, share in enumerate(shares, 1) if share]
    steps: list[Marker] = []
    for each in trials:
        if not steps or each.y > steps[-1].y:
            steps += [*(Marker(each.x, last.y) for last in steps[-1:]), each]
    steps += [Marker(len(shares), last.y) for last in steps[-1:]]
    return plot(
        Axis("trial", str),
        Axis("over the defaults", factor, is_log=True),
        Series("faint", trials[:: math.ceil(len(trials) / _MOST_DOTS) or 1]),
        Series("line", steps),
    )


def _importances(
    estimator: Estimator, planned: pipeline.Plan, winner: Measurement, trials: Sequence[Measurement]
) -> list[tuple[str, float]]:
    """Of the fusion, and of the knobs of the winner's heaviest kernels."""
    if len(trials) < _FEWEST_TRIALS:
        return []
    fusion = estimator.fusion_options()
    seconds = dict(winner.timings[0].kernels)
    plans = sorted(
        enumerate((each.plan for each in planned.kernels), 1),
        key=lambda pair: -seconds.get(pair[1].group.key, 0),
    )
    kernels = [
        (number, plan.group.key, kernel_options(plan, planned.partition.program, winner.target))
        for number, plan in plans[:_MOST_KERNELS]
    ]
    tried = []
    for trial in trials:
        chosen = fusion_choices(trial.schedule, fusion).items()
        choices = {_knob(name): value for name, value in chosen if value in fusion[name]}
        for number, key, own in kernels:
            if key in trial.schedule.kernels:
                chosen = kernel_choices(key, trial.schedule.kernels, own).items()
                choices |= {_knob(name, number): value for name, value in chosen}
        tried.append(choices)
    effects = clear_effects(tried, [each.share or math.inf for each in trials])
    return list(itertools.islice(effects.items(), _MOST_KNOBS))


def _knob(option: str, kernel: int | None = None) -> str:
    stage, _, knob = option.rpartition("/")
    knob, _, position = knob.partition(".")
    place = f"kernel {kernel}" if kernel else "fusion"
    place += f", pass {int(stage) + 1}" if stage else ""
    return f"{place}: {_KNOBS.get(knob, knob)} {position}".strip()


def _predictions(estimator: Estimator, trials: Sequence[Measurement]) -> Plot | None:
    count = min(max(_PREDICTED_OPS // max(len(estimator.program.ops), 1), 4), 16)
    points = []
    for trial, drift in list(zip(trials, drift_factors(trials), strict=True))[:count]:
        timing = trial.timings[0]
        features = program_features(estimator.program, trial.schedule, trial.target, timing.sizes)
        if features and (predicted := sum(estimator.model.predict(features))) > 0:
            measured = timing.seconds * drift
            tip = f"predicted {duration(predicted)}, measured {duration(measured)}"
            points.append(Marker(measured, predicted, tip))
    return against_measured(points)
