"""Measures random programs under random schedules, as data to train and to score models on."""

import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from fusetune.autotune.learning.candidates import random_candidates
from fusetune.autotune.learning.programs import program_name, random_workload
from fusetune.autotune.measuring.machines import THIS_MACHINE, Machines
from fusetune.autotune.measuring.worker import Measurer
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.measurement import Measurement, Role
from fusetune.db.store import Store

_MOST_AT_ONCE = 8  # programs that compile side by side
_SECONDS_FOR_EACH = 0.016  # in which a schedule is timed


def collect(
    store: Store,
    target: Target,
    programs: int,
    candidates: int = 48,
    seconds: float | None = None,
    seed: int = 0,
    machines: Machines = THIS_MACHINE,
    seconds_for_each: float = _SECONDS_FOR_EACH,
) -> Iterator[list[Measurement]]:
    """Gives each program's measurements once they are stored, which happens for all or none.

    Programs that the store holds are skipped, and none is begun after `seconds`.
    """
    start, run = time.monotonic(), uuid.uuid4().hex[:12]
    numbers = missing_programs(store, target, programs, seed)
    at_once = min(host_target().threads, _MOST_AT_ONCE)
    for first in range(0, len(numbers), at_once):
        if seconds is not None and time.monotonic() - start >= seconds:
            return
        # The workers end first, so that an interrupt does not wait for their compiles.
        with ThreadPoolExecutor(at_once) as threads, ExitStack() as workers:
            jobs, builds = [], []
            for number in numbers[first : first + at_once]:
                workload = random_workload(seed, number)
                program = workload.program
                schedules = random_candidates(program, target, candidates, program.name)
                worker = workers.enter_context(machines.worker(workload, target))
                builds.append(threads.submit(worker.build, schedules, _timeout(schedules)))
                jobs.append((worker, schedules))
            for each in builds:
                each.result()
            trials = [side_by_side(*job, "trial", seconds_for_each) for job in jobs]
            repeats = [side_by_side(*job, "repeat", seconds_for_each) for job in jobs]
        for (worker, _), *timed in zip(jobs, trials, repeats, strict=True):
            measurements = [replace(each, run=run) for batch in timed for each in batch]
            store.add(worker.workload.program, *measurements)
            yield measurements


def missing_programs(store: Store, target: Target, programs: int, seed: int) -> list[int]:
    """Pruning leaves one measurement of each. Where two trials are left, so are all repeats."""
    done = {
        each.name
        for each in store.programs()
        if len(store.in_role("trial", each.hash, target, CODEGEN_VERSION, limit=2)) == 2
    }
    return [number for number in range(programs) if program_name(seed, number) not in done]


def side_by_side(
    worker: Measurer,
    schedules: Sequence[Schedule],
    role: Role,
    seconds_for_each: float = _SECONDS_FOR_EACH,
) -> list[Measurement]:
    """If the worker dies, halves are tried apart, so that only the culprit is blamed."""
    found = worker.measure(schedules, seconds_for_each * len(schedules), _timeout(schedules))
    if (half := len(schedules) // 2) and found[0].status in ("crash", "timeout"):
        halves = schedules[:half], schedules[half:]
        return [
            each for part in halves for each in side_by_side(worker, part, role, seconds_for_each)
        ]
    return [replace(each, role=role) for each in found]


def relative_times(
    worker: Measurer, schedules: Sequence[Schedule], seconds_for_each: float
) -> dict[Schedule, float]:
    """For each one that works, its time over the yardstick's."""
    timed = side_by_side(worker, schedules, "trial", seconds_for_each)
    return {each.schedule: each.share for each in timed if each.share}


def _timeout(schedules: Sequence[Schedule]) -> float:
    return 10 + 2 * len(schedules)
