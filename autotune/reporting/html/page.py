"""Renders the report."""

import math
import time
from datetime import UTC, datetime

from fusetune.autotune.reporting.html.details import details_of
from fusetune.autotune.reporting.html.rendering import load_templates
from fusetune.autotune.reporting.html.subjects import MOST_FAILURES, find_failures, find_subjects
from fusetune.autotune.reporting.identity import SuiteIdentity, by_suite
from fusetune.autotune.reporting.summary import latest, stored_nights
from fusetune.compiler.files import OutputKind
from fusetune.cost_models.protocol import CostModel
from fusetune.db.store import Store

REPORT_FILE = OutputKind("a report", rb"<!doctype html>.{0,500}<title>fusetune report[:<]")

_MOST_DETAILED, _MOST_NIGHTS = 100, 14
_MOST_SECONDS, _MARGIN_SECONDS = 20, 0.5


def render_report(
    store: Store, model: CostModel, suite: SuiteIdentity | None = None, deadline: float = math.inf
) -> str:
    """Workloads get charts until the `deadline`, which is on the monotonic clock, draws near."""
    deadline = min(deadline, time.monotonic() + _MOST_SECONDS)
    nights = list(latest(suite.nights_in(store) if suite else stored_nights(store)))
    suites = [nights] if suite else list(by_suite(store, nights))
    subjects = find_subjects(store, suites, with_others=suite is None)
    failures = find_failures(store, subjects, with_others=suite is None)
    templates, sections = load_templates(), []
    section = templates.get_template("workload.html.jinja")
    for number, subject in enumerate(subjects[:_MOST_DETAILED], 1):
        if time.monotonic() < deadline - _MARGIN_SECONDS:
            own = details_of(subject, store, model)
            sections.append(section.render(number=number, subject=subject, own=own))
    return templates.get_template("report.html.jinja").render(
        store=str(store),
        suite=suite and suite.name,
        has_several_suites=len(suites) > 1,
        now=datetime.now(UTC),
        nights=nights[:_MOST_NIGHTS],
        subjects=subjects,
        sections=sections,
        failures=failures,
        most_failures=MOST_FAILURES,
    )
