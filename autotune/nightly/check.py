"""Times a suite's working tree against another revision, in turn. It stores nothing."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from fusetune.autotune.measuring.child import Child, taking_a_turn
from fusetune.autotune.measuring.lock import check_lock
from fusetune.autotune.nightly import regression
from fusetune.autotune.nightly.loading import loading
from fusetune.autotune.nightly.revisions import load_from
from fusetune.autotune.nightly.settings import ConfigurationError, Entry
from fusetune.autotune.nightly.suite import Suite, load_workloads
from fusetune.autotune.ratios import Ratio
from fusetune.autotune.reporting.git import commit_of, copy_revision
from fusetune.autotune.reporting.summary import Night, Result
from fusetune.autotune.shipping.lookup import Lookup
from fusetune.autotune.shortening import shortened, with_limit
from fusetune.autotune.sources.arguments import file_in
from fusetune.autotune.timing import time_in_turn
from fusetune.autotune.workload import Workload
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION

_TIMING_SECONDS, _PATIENCE = 0.3, 600


class _Side(NamedTuple):
    workload: Workload
    schedule: Schedule


def run_check(
    suite: Suite, revision: str, accepted: Container[str], log: Callable[[str], None]
) -> Night:
    start, started = time.monotonic(), datetime.now(UTC)
    check_lock()
    with tempfile.TemporaryDirectory() as scratch:
        working, tree = copy_revision(suite.path.parent, revision, Path(scratch).resolve())
        checker, results = _Checker(suite, revision, working, tree), []
        for entry in suite.entries:
            result = Result(name=entry.name, source=entry.source, target=host_target(entry.threads))
            try:
                checker.check(entry, result)
            except FusetuneError as error:
                result.status, result.message = "failed", str(error)
            if result.status == "regression" and entry.name in accepted:
                result.status, result.message = "ok", f"accepted: {result.message}"
            log(f"{entry.name}: {result.message or 'ok'}")
            results.append(result)
    statuses = {each.status for each in results}
    return Night(
        status="regression"
        if "regression" in statuses
        else "failed"
        if "failed" in statuses
        else "ok",
        suite=suite.name,
        file=str(suite.path),
        commit=commit_of(suite.path.parent),
        started=started,
        seconds=time.monotonic() - start,
        budget=0,
        codegen_version=CODEGEN_VERSION,
        workloads=results,
    )


class _Checker:
    def __init__(self, suite: Suite, revision: str, working: Path, tree: Path) -> None:
        self.suite, self.revision, self.working, self.tree = suite, revision, working, tree
        self.folder = tree / suite.path.parent.resolve().relative_to(working)
        self.sources, lockfile = dict[str, Entry](), self.folder / suite.settings.lockfile
        with suppress(ConfigurationError):
            former = load_workloads(self.folder / suite.path.name)
            self.sources, lockfile = {each.name: each for each in former.entries}, former.lockfile
        self.lookups = list(map(self._lookup, (suite.lockfile, lockfile)))

    def check(self, entry: Entry, result: Result) -> None:
        new, old = self._load(entry)
        workloads = [new] if isinstance(old, str) else [new, old]
        found = [
            n.schedule(w.program, result.target)
            for n, w in zip(self.lookups, workloads, strict=False)
        ]
        sides = [
            _Side(each, schedule) for each, (schedule, _) in zip(workloads, found, strict=True)
        ]
        is_same = len({(each.program.hash, *each.sizes[0].items(), s) for each, s in sides}) < len(
            sides
        )
        samples = _timed(sides[:1] if is_same else sides, result.target)
        result.status, result.program, result.origin = "ok", new.program.hash, found[0][1].kind
        result.seconds, result.compared = statistics.median(samples[0]), not isinstance(old, str)
        if isinstance(old, str):
            result.message = f"not compared: at {self.revision}, {old}"
        elif is_same:
            result.slowdown, result.message = 1, "the same code"
        else:
            self._judge(sides, samples, result)
            if found[1][1].is_tuned and not found[0][1].is_tuned:
                result.message += f"{'; ' * bool(result.message)}it has lost its tuned schedule"

    def _judge(self, sides: Sequence[_Side], samples: list[list[float]], result: Result) -> None:
        def ratio(rounds: list[list[float]]) -> Ratio:
            return Ratio.of_rounds([new / old for new, old in zip(*rounds, strict=True)])

        first, threshold = ratio(samples), self.suite.settings.threshold
        ratios = [first.value]
        verdict = regression.judge(
            ratios, [1], threshold, lambda: ratio(_timed(sides, result.target)).value
        )
        result.note("slowdown", slowdown := Ratio.of_repeats(ratios) if ratios[1:] else first)
        if verdict.is_regression or slowdown.value > 1 + threshold:
            result.status = "regression" if verdict.is_regression else "ok"
            result.message = "perhaps " * (not verdict.is_regression)
            result.message += f"{slowdown.value - 1:.0%} slower than {self.revision}"

    def _load(self, entry: Entry) -> tuple[Workload, Workload | str]:
        """The earlier one gets today's inputs, if it takes as many. A text says why it failed."""
        here, former = self.suite.path.parent, self.sources.get(entry.name, entry)
        if len(former.args) == len(entry.args):
            args = [str(here / os.path.expanduser(n)) if file_in(n) else n for n in entry.args]
            former = former.model_copy(update={"args": args, "ranges": entry.ranges})
        with (
            loading(entry, here, partial(load_from, self.working, self.working)) as new,
            loading(former, self.folder, partial(load_from, self.tree, self.working)) as old,
        ):
            workload = new(_PATIENCE)
            try:
                return workload, old(_PATIENCE)
            except FusetuneError as error:
                return workload, str(error).replace(f"{self.tree}/", "")

    def _lookup(self, lockfile: Path) -> Lookup:
        """A tree's own lock file, as in its release. Without one, the database if there is one."""
        if lockfile.exists():
            return Lookup(lockfile, require_tuned=False)
        db = self.suite.db
        has_db = db.file is None or db.file.exists()
        return Lookup(None, None, False, db.file or db.url.render_as_string(False), has_db)


def _timed(sides: Sequence[_Side], target: Target) -> list[list[float]]:
    """In a fresh process, since where the arrays lie in memory changes times too."""
    child = Child(_serve, OPENBLAS_NUM_THREADS="1")
    try:
        child.send((sides, target))
        return child.receive(_PATIENCE)  # type: ignore[no-any-return]
    finally:
        child.stop()


def _serve(connection: Connection) -> None:
    sides, target = connection.recv()
    first, calls = sides[0].workload, []
    steps = min(filter(None, (each.steps for each, _ in sides)), default=None)
    steps = steps if all(each.steps for each, _ in sides) else None
    for workload, schedule in sides:
        program = workload.program
        examples = (first if program.arguments == first.program.arguments else workload).examples
        if program.has_flow:
            program, examples = shortened(program), [with_limit(each, steps) for each in examples]
        calls.append(partial(_run_all, Kernel(program, schedule, target), examples))
    with taking_a_turn(connection):
        samples = time_in_turn(calls, _TIMING_SECONDS)
    connection.send(samples)


def _run_all(kernel: Kernel, examples: Sequence[Sequence[Array]]) -> None:
    for arrays in examples:
        kernel.run(arrays)
