"""What `fusetune sweep` has found, as tables and as a plot."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fusetune.autotune.ratios import Ratio
from fusetune.autotune.reporting.html.rendering import load_templates
from fusetune.autotune.runs.comparison import Row
from fusetune.autotune.words import aligned, duration, factor, printable
from fusetune.compiler.files import OutputKind

PLOT_FILE = OutputKind("a plot", rb"<svg [^>]*>\s*<title>fusetune sweep<")
_LEFT, _RIGHT, _ROW = 150, 560, 20

Findings = Mapping[str, Mapping[str, Sequence[Row]]]  # by knob, and then by workload


class _Panel(NamedTuple):
    top: int
    title: str
    rows: list[tuple[str, Ratio | None, str]]  # a label, places on the page, and words


def tables(findings: Findings) -> str:
    def cells(label: str, row: Row) -> list[str]:
        figures = [duration(row.seconds) if row.seconds else "", str(row.kernels or "")]
        if (speed := row.speed) is None:
            return [label, *figures, "", row.failure.partition("\n")[0]]
        is_first = speed.low == speed.high
        return [label, *figures, factor(speed.value), "" if is_first else speed.interval]

    return "\n\n".join(
        f"{printable(name)}\n"
        + aligned(
            [
                [knob, "time", "kernels", "speed", "95% interval"],
                *itertools.starmap(cells, _merged(rows)),
            ]
        )
        for knob, workloads in findings.items()
        for name, rows in workloads.items()
    )


def as_data(findings: Findings) -> list[dict[str, Any]]:
    return [
        {
            "knob": knob,
            "workload": name,
            **row._asdict(),
            "speed": row.speed and row.speed._asdict(),
        }
        for knob, workloads in findings.items()
        for name, rows in workloads.items()
        for row in rows
    ]


def plot(findings: Findings) -> str:
    """An SVG file: a dot for each setting's speed over the first, and a line for its interval."""
    every = [row.speed for own in findings.values() for rows in own.values() for row in rows]
    logs = [math.log(each.value) for each in every if each]
    low, high = min([0, *logs]) - 0.12, max([0, *logs]) + 0.12

    def place(speed: float) -> float:
        share = min(max((math.log(speed) - low) / (high - low), 0), 1)
        return round(_LEFT + share * (_RIGHT - _LEFT), 1)

    panels, top = [], 0
    for knob, workloads in findings.items():
        for name, rows in workloads.items():
            drawn = [
                (label, row.speed and Ratio(*map(place, row.speed)), str(row.speed or "failed"))
                for label, row in _merged(rows)
            ]
            panels.append(
                _Panel(top, printable(f"{name}: speed over {knob}={rows[0].value}"), drawn)
            )
            top += _ROW * (len(drawn) + 2)
    template = load_templates().get_template("sweep.svg.jinja")
    return template.render(
        panels=panels, height=top, one=place(1), row=_ROW, left=_LEFT, right=_RIGHT
    )


def _merged(rows: Sequence[Row]) -> Iterator[tuple[str, Row]]:
    """Neighbours that give the same code share a line."""
    for _, run in itertools.groupby(rows, lambda each: each.same_as or each.value):
        first, *others = run
        values = [first.value, *(each.value for each in others)]
        is_range = len(values) > 2 and all(map(str.isdecimal, values))
        is_range = is_range and all(int(b) - int(a) == 1 for a, b in itertools.pairwise(values))
        label = f"{values[0]}..{values[-1]}" if is_range else ", ".join(values)
        yield printable(label + f" (as {first.same_as})" * bool(first.same_as)), first
