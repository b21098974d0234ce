"""Renders a profile."""

from collections.abc import Sequence

from fusetune.autotune.measuring.roofline import Roofline
from fusetune.autotune.reporting.html.groups import draw_groups
from fusetune.autotune.reporting.html.plots import (
    Axis,
    Marker,
    Plot,
    Series,
    against_measured,
    plot,
)
from fusetune.autotune.reporting.html.rendering import load_templates
from fusetune.autotune.reporting.kernel_profiles import COLUMNS, KernelProfile, ProgramProfile
from fusetune.autotune.words import amount
from fusetune.compiler.files import OutputKind

PROFILE_FILE = OutputKind("a profile", rb"<!doctype html>.{0,500}<title>fusetune profile:")
_MOST_KERNELS = 500


def render_profile(limits: Roofline, programs: Sequence[ProgramProfile]) -> str:
    timed = [kernel for each in programs for kernel in each.kernels if kernel.seconds]
    pictures = [
        draw_groups(each.planned, [kernel.seconds or 0 for kernel in each.kernels], _MOST_KERNELS)
        for each in programs
    ]
    template = load_templates().get_template("profile.html.jinja")
    return template.render(
        limits=limits,
        programs=programs,
        columns=COLUMNS,
        pictures=pictures,
        roofline=_roofline(limits, timed),
        predictions=_predictions(timed),
    )


def _roofline(limits: Roofline, kernels: Sequence[KernelProfile]) -> Plot | None:
    dots = [
        Marker(
            each.operations / each.bytes,
            each.operations / each.seconds,
            f"{each.name} {each.source}",
        )
        for each in kernels
        if each.operations and each.bytes and each.seconds
    ]
    ridges = {level: limits.peak / rate for level, rate in limits.bandwidths.items()}
    across = [*(each.x for each in dots), *ridges.values()]
    left, right = min(across) / 2, max(across) * 2
    starts = [Marker(left, left * rate, level) for level, rate in limits.bandwidths.items()]
    roofs = (
        Series("guide", [start, Marker(ridges[start.tip], limits.peak), Marker(right, limits.peak)])
        for start in starts
    )
    return plot(
        Axis(
            "operations for each byte", lambda x: amount(x) if x >= 10 else f"{x:.2g}", is_log=True
        ),
        Axis("operations a second", amount, is_log=True),
        *roofs,
        Series("label", starts),
        Series("dot", dots),
    )


def _predictions(kernels: Sequence[KernelProfile]) -> Plot | None:
    return against_measured(
        [
            Marker(n.seconds, n.predicted_seconds, n.name)
            for n in kernels
            if n.seconds and n.predicted_seconds
        ]
    )
