"""Looks up best schedules and writes the report, with a million stored measurements.

    python benchmarks/million.py [--measurements 1000000]

The database has 60 random programs and 365 nights. Their schedules are real, their times are made
up, and their rows are copied until there are enough. It takes about 4 GB of scratch space.
"""

import argparse
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fusetune.autotune.learning.candidates import random_candidates
from fusetune.autotune.learning.programs import random_workload
from fusetune.autotune.reporting.summary import Baseline, Night, Result
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.lookup import best_schedule
from fusetune.db.measurement import Measurement, Timing
from fusetune.db.store import Store

PROGRAMS, CANDIDATES, NIGHTS = 60, 40, 365
TARGET, START = host_target(), datetime.now(UTC) - timedelta(NIGHTS)
# A child's `ru_maxrss` would count what its parent held at the fork.
REPORT = (
    "from fusetune.cli.app import main; assert not main(); print(open('/proc/self/status').read())"
)
COPIES = """
CREATE TEMP TABLE copies AS
  WITH RECURSIVE each(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM each WHERE n < {copies})
  SELECT n * {rows} + m.id AS new_id, m.id AS old_id,
    strftime('%Y-%m-%d %H:%M:%f000', m.time, n || ' hours') AS time
  FROM each, measurements m WHERE m.id <= {rows} ORDER BY 1;
INSERT INTO schedules SELECT new_id, lower(hex(randomblob(16))), definition
  FROM copies JOIN measurements m ON m.id = old_id JOIN schedules s ON s.id = schedule_id;
INSERT INTO measurements SELECT new_id, lower(hex(randomblob(16))), program_id, target_id, new_id,
    codegen_version, status, role, run, copies.time, seconds, reference, message, timings
  FROM copies JOIN measurements m ON m.id = old_id;
INSERT INTO timed_kernels SELECT new_id, kernel, target_id, codegen_version, copies.time
  FROM copies JOIN timed_kernels ON measurement_id = old_id;
"""


def made_up(program, schedule, role):
    seconds, keys = random.uniform(1e-4, 3e-4), [key for key in schedule.kernels if "/" not in key]
    samples = tuple(seconds * random.uniform(0.9, 1.1) for _ in range(16))
    timing = Timing((), samples, tuple((key, seconds / len(keys)) for key in keys))
    where = program.hash, schedule, TARGET, CODEGEN_VERSION
    return Measurement(*where, "ok", (timing,), 2e-4, role=role, time=START)


def fill(database, count):
    results, rows = [], 0
    with Store.open(database) as store:
        for number in range(PROGRAMS):
            program = random_workload(5, number).program
            schedules = random_candidates(program, TARGET, CANDIDATES, "")
            roles = [*((each, "trial") for each in schedules), (schedules[0], "unfused")]
            roles += [(schedules[-1], "winner")] * (number % 4 > 0)  # the others have only trials
            store.add(program, *(made_up(program, *each) for each in roles))
            rows += len(roles)
            kernel = {"program": program.hash, "schedule": schedules[0].to_dict()}
            baseline = Baseline(
                **kernel, codegen_version=CODEGEN_VERSION, inputs="", shares=[1] * 15
            )
            facts = {"target": TARGET, "program": program.hash, "seconds": 1e-4, "speedup": 2}
            results.append(
                Result(name=program.name, source="", status="ok", baseline=baseline, **facts)
            )
        for day in range(NIGHTS):
            facts = {"budget": 7200, "codegen_version": CODEGEN_VERSION, "workloads": results}
            night = Night(suite="suite", file="suite.toml", started=START + timedelta(day), **facts)
            store.add_night(night.suite, night.started, night.to_json())
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000;"
            f"{COPIES.format(copies=count // rows, rows=rows)} PRAGMA journal_mode = WAL;"
        )
        (stored,) = connection.execute("SELECT count(*) FROM measurements").fetchone()
    return stored, [each.program for each in results]


def print_lookups(name, find, programs):
    times = []
    for program in programs * 5:
        start = time.perf_counter()
        assert find(program, TARGET, CODEGEN_VERSION)
        times.append(1000 * (time.perf_counter() - start))
    slow = statistics.quantiles(times, n=100)[-1]
    print(f"{name}: {statistics.median(times):.2f} ms in the median, and 99% within {slow:.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--measurements", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        database, page = Path(scratch, "tuning.db"), Path(scratch, "report.html")
        stored, programs = fill(database, parser.parse_args().measurements)
        print(f"{stored:,} measurements in {database.stat().st_size / 2**30:.1f} GiB")
        print_lookups("jit's lookup", lambda *where: best_schedule(database, *where), programs)
        with Store.open(database) as store:
            print_lookups("Store.best", store.best, programs)
        start = time.perf_counter()
        command = [sys.executable, "-c", REPORT, "report", "--db", database, "--out", page]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        peak = int(said.partition("VmHWM:")[2].split()[0]) / 1024
        print(
            f"report: {time.perf_counter() - start:.1f} s and at most {peak:.0f} MiB, "
            f"for a page of {page.stat().st_size / 2**20:.1f} MiB "
            f"with the charts of {page.read_text().count('<section')} workloads"
        )


if __name__ == "__main__":
    main()
