"""The templates, which take all text as text."""

import statistics
from pathlib import Path

import jinja2

from fusetune.autotune.reporting.html import plots
from fusetune.autotune.words import counted, duration, factor


def load_templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "duration": lambda seconds: duration(seconds) if seconds else "",
        "times": lambda ratio: factor(ratio) if ratio else "",
        "when": lambda moment: f"{moment.astimezone():%Y-%m-%d %H:%M}",
        "counted": counted,
        "mean": lambda ratios: statistics.geometric_mean(ratios) if ratios else None,
    }
    templates.globals["frame"] = plots
    return templates
