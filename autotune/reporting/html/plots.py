"""Puts points on the page: the scales and ticks of a chart, which the template draws."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fusetune.autotune.words import duration

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 360, 200, 62, 340, 10, 164


class Marker(NamedTuple):
    x: float
    y: float
    tip: str = ""


class Series(NamedTuple):
    style: Literal["line", "guide", "dot", "faint", "alarm", "label"]
    points: Sequence[Marker]


@dataclass(frozen=True)
class Axis:
    label: str
    text: Callable[[float], str]
    is_log: bool = False


@dataclass(frozen=True)
class Plot:
    """In the page's coordinates."""

    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[Series]


def plot(x: Axis, y: Axis, *series: Series) -> Plot | None:
    if not (points := [point for each in series for point in each.points]):
        return None
    across, x_ticks = _scale(x, [each.x for each in points], LEFT + 8, RIGHT - 8)
    up, y_ticks = _scale(y, [each.y for each in points], BOTTOM - 6, TOP + 6)
    placed = [
        Series(style, [Marker(across(p.x), up(p.y), p.tip) for p in own]) for style, own in series
    ]
    return Plot(x.label, y.label, x_ticks, y_ticks, placed)


def against_measured(points: Sequence[Marker]) -> Plot | None:
    """Of predicted seconds."""
    ends = sorted(value for each in points for value in (each.x, each.y))
    return plot(
        Axis("measured", duration, is_log=True),
        Axis("predicted", duration, is_log=True),
        Series("guide", [Marker(each, each) for each in ends[:1] + ends[-1:]]),
        Series("dot", points),
    )


def _scale(
    axis: Axis, values: list[float], start: float, end: float
) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    forth: Callable[[float], float] = math.log if axis.is_log else float
    back: Callable[[float], float] = math.exp if axis.is_log else float
    low, high = forth(min(values)), forth(max(values))
    # Stretched over the whole axis, noise would look like news.
    margin = max(math.log(1.5) - (high - low), 0) / 2 if axis.is_log else 0
    low, high = low - margin, high + margin

    def place(value: float) -> float:
        share = (forth(value) - low) / (high - low) if high > low else 0.5
        return round(start + share * (end - start), 1)

    steps = (back(low + (high - low) * n / 3) for n in range(4))
    ticks = (
        {axis.text(at): place(at) for at in steps}
        if axis.is_log
        else {axis.text(round(at)): place(round(at)) for at in steps}
    )
    return place, [(position, text) for text, position in ticks.items()]
