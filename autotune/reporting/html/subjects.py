"""The rows of a report: the workloads of the latest nights, and what was tuned outside them."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from fusetune.autotune.ratios import Ratio
from fusetune.autotune.reporting.summary import Night, Result
from fusetune.compiler.target import Target
from fusetune.db.measurement import Measurement
from fusetune.db.rows import measurement_key
from fusetune.db.store import Store

_URGENCY = "regression", "failed", "skipped", "ok"
_MOST_SUBJECTS, _MOST_CHECKS, _ID_DIGITS = 2000, 16, 12
MOST_FAILURES = 100

Trend = list[tuple[datetime, Result]]  # oldest first


@dataclass(frozen=True)
class Subject:
    result: Result
    signature: str
    night: Night | None
    trend: Trend
    winner: Measurement | None


class Failure(NamedTuple):
    name: str
    time: datetime
    target: Target
    status: str
    message: str
    command: str


def find_subjects(
    store: Store, suites: Sequence[Sequence[Night]], with_others: bool
) -> list[Subject]:
    """Those that need attention come first. Each of the `suites` has its newest night first."""
    programs = {each.hash: each for each in store.programs()}

    def subject(
        result: Result, night: Night | None, trend: Trend, winner: Measurement | None
    ) -> Subject:
        stored = programs.get(result.program or "")
        return Subject(result, stored.signature if stored else "", night, trend, winner)

    found = []
    for nights in suites:
        trends = _trends(nights)
        for night, result in _last_on_each_cpu(nights):
            where = result.program or "", result.target, night.codegen_version
            winner = next(iter(store.in_role("winner", *where, 1)), None)
            found.append(subject(result, night, trends[result.name, result.target], winner))
    known = {(r.program, r.target) for own in suites for night in own for r in night.workloads}
    for winner in store.last_winners()[:_MOST_SUBJECTS] if with_others else ():
        if (winner.program, winner.target) not in known and winner.program in programs:
            result = Result(
                name=programs[winner.program].name,
                source="",
                target=winner.target,
                status="ok",
                program=winner.program,
                seconds=winner.seconds,
                speedup=winner.share and 1 / winner.share,
            )
            _note_ratios(result, winner, store)
            found.append(subject(result, None, [], winner))
    return sorted(found, key=lambda each: _URGENCY.index(each.result.status))


def find_failures(store: Store, subjects: Sequence[Subject], with_others: bool) -> list[Failure]:
    """The failed workloads, and then the newest failed candidates."""
    names = {each.hash: each.name for each in store.programs()}
    by_program = {each.result.program: each for each in reversed(subjects) if each.night}

    def command(subject: Subject | None, *key: str) -> str:
        words = ["fusetune", "replay", *key, "--db", store.database.location.for_commands]
        if subject and subject.night:
            words += ["--suite", subject.night.file, "--workload", subject.result.name]
        return shlex.join(words)

    failures = [
        Failure(r.name, each.night.started, r.target, "failed workload", r.message, command(each))
        for each in subjects
        if each.night and (r := each.result).status == "failed"
    ]
    programs = None if with_others else [each for each in by_program if each]
    for each in store.failures(MOST_FAILURES, programs):
        subject, key = by_program.get(each.program), measurement_key(each)[:_ID_DIGITS]
        name = subject.result.name if subject else names.get(each.program, each.program)
        failures.append(
            Failure(name, each.time, each.target, each.status, each.message, command(subject, key))
        )
    return failures


def _note_ratios(result: Result, winner: Measurement, store: Store) -> None:
    """From the one timing with which its run ended, if that is still stored."""
    where = winner.program, winner.target, winner.codegen_version
    checks, unfused = (
        [each for each in store.in_role(role, *where, _MOST_CHECKS) if each.run == winner.run]
        for role in ("check", "unfused")
    )
    if own := next((each for each in checks if each.schedule == winner.schedule and unfused), None):
        result.note("over_unfused", Ratio.between(unfused[0], own))
        result.note("speedup", Ratio.between(next((n for n in checks if n != own), own), own))


def _trends(nights: Sequence[Night]) -> dict[tuple[str, Target], Trend]:
    trends: dict[tuple[str, Target], Trend] = {}
    for night in reversed(nights):
        for each in night.workloads:
            trends.setdefault((each.name, each.target), []).append((night.started, each))
    return trends


def _last_on_each_cpu(nights: Sequence[Night]) -> Iterator[tuple[Night, Result]]:
    last: dict[Target, Night] = {}
    for night in nights:
        for each in night.workloads:
            if last.setdefault(replace(each.target, threads=1), night) is night:
                yield night, each
