"""A check as Markdown, for a pull request."""

import re

from fusetune.autotune.reporting.summary import Night
from fusetune.autotune.words import duration, printable
from fusetune.compiler.files import OutputKind

MARKDOWN_FILE = OutputKind("a check's summary", rb"### fusetune check ")


def check_rows(check: Night) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = [
        ("workload", "status", "time", "against the revision", "schedule", "")
    ]
    for each in check.workloads:
        time = duration(each.seconds) if each.seconds else ""
        rows.append(
            (each.name, each.status, time, each.shown("slowdown"), each.origin, each.message)
        )
    return rows


def markdown(check: Night, revision: str) -> str:
    head, *rows = (f"| {' | '.join(map(_text, row))} |" for row in check_rows(check))
    title = f"### fusetune check against {_text(revision)}: {check.status}"
    return "\n".join([title, "", head, "| --- | --- | ---: | ---: | --- | --- |", *rows, ""])


def _text(text: str) -> str:
    """As entities, which no dialect takes for markup, a mention or a link."""
    return re.sub(r"[!#$&*:<>@\[\\\]_`|~]", lambda found: f"&#{ord(found[0])};", printable(text))
