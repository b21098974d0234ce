"""Kills, signals, full disks and full memories."""

import json
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.servers import wait_until

from fusetune import Schedule, spec
from fusetune.autotune.measuring.child import Child
from fusetune.autotune.measuring.lock import machine_lock
from fusetune.autotune.measuring.worker import Worker
from fusetune.autotune.workload import Workload
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.schedule import UNFUSED
from fusetune.db.store import Store

TUNE = "tune k.py:softmax --arg f32[20,70] --trials 9999 --db t.db"
SUITE = 'db = "t.db"\nbudget = "1h"\n[[workload]]\nsource = "k.py:softmax"\nargs = ["f32[20,70]"]'

# Imports once, and forks a run for each line of its input. A run reports every trial.
FORKER = """
import os, sys
import fusetune.autotune.nightly.night, fusetune.cli.progress, fusetune.db.migrations
from fusetune.cli.app import main

fusetune.cli.progress._SECONDS_BETWEEN_LINES = 0
for line in sys.stdin:
    if not os.fork():
        print(os.getpid(), flush=True)
        os.dup2(os.open("log", os.O_WRONLY | os.O_APPEND), 2)
        os._exit(main(line.split()))
    os.wait()
    print("ended", flush=True)
"""


def with_mark(mark):
    """The living processes that have it in their environment."""
    found = []
    for each in psutil.process_iter():
        with suppress(psutil.Error):
            found += [each.pid] * (each.environ().get("FUSETUNE_TEST_MARK") == mark)
    return found


def stored_trials():
    with closing(sqlite3.connect("t.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
    with Store.open("t.db") as store:
        return sum(each.role == "trial" for each in store.measurements())


def start(line, **options):
    command = [sys.executable, "-m", "fusetune", *line.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, **options)


@pytest.mark.exhaustive
def test_twenty_kills_lose_nothing_and_leave_nobody(cli, tmp_path):
    def reported():
        return Path("log").read_text().count("trial ")

    Path("suite.toml").write_text(SUITE)
    chance, mark, stored = random.Random(0), str(tmp_path), 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {**os.environ, "FUSETUNE_TEST_MARK": mark}
    with subprocess.Popen([sys.executable, "-c", FORKER], env=environment, **pipes) as forker:
        for number in range(20):
            Path("log").write_text("")
            print("nightly suite.toml" if number % 4 == 3 else TUNE, file=forker.stdin, flush=True)
            run = int(forker.stdout.readline())
            if number % 2 == 0 < number:  # these get as far as storing, however slow the machine
                wait_until(reported)
            time.sleep(chance.uniform(0, 1.5 if number % 4 == 3 else 0.3))
            os.kill(run, signal.SIGKILL)
            assert forker.stdout.readline() == "ended\n"
            wait_until(lambda: with_mark(mark) == [forker.pid])
            before, stored = stored, stored_trials()
            assert stored - before >= reported()
    assert cli.json(f"{TUNE} --trials 1")["earlier_trials"] == stored >= 9


def test_a_child_in_an_endless_loop_ends_with_its_parent(tmp_path):
    (tmp_path / "spin.py").write_text("def spin(c):\n    c.send(True)\n    sum(iter(int, 1))")
    script = (
        "import os, sys; sys.path.append(sys.argv[1]); import spin\n"
        f"from {Child.__module__} import Child\n"
        "child = Child(spin.spin); child.receive(60); os.kill(os.getpid(), 9)"
    )
    environment = {**os.environ, "FUSETUNE_TEST_MARK": str(tmp_path)}
    assert (
        subprocess.run([sys.executable, "-c", script, tmp_path], env=environment).returncode == -9
    )
    wait_until(lambda: not with_mark(str(tmp_path)))


@pytest.mark.parametrize(
    ("line", "number", "status"),
    [(TUNE, signal.SIGINT, 130), ("nightly suite.toml", signal.SIGTERM, 143)],
    ids=["tune", "nightly"],
)
@pytest.mark.exhaustive
def test_a_signal_stops_cleanly_with_the_best_so_far(cli, line, number, status):
    Path("suite.toml").write_text(SUITE)
    Store.open("t.db").close()
    run = start(f"{line} --json", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    wait_until(stored_trials)
    # systemd signals all processes of a job, and a terminal only the first.
    children = psutil.Process(run.pid).children() if number == signal.SIGTERM else []
    for each in [*children, run]:
        each.send_signal(number)
    out, err = run.communicate()
    assert (run.returncode, "Traceback" in err) == (status, False)
    outcome = json.loads(out)
    assert outcome.get("interrupted") or outcome["status"] == "interrupted"
    assert [each["role"] for each in cli.json("best --db t.db")] == ["winner"]
    assert {each["status"] for each in cli.json("history --db t.db")} == {"ok"}


@pytest.mark.exhaustive
def test_a_full_disk_is_one_error_and_the_next_run_goes_on(cli):
    Store.open("t.db").close()
    run = start(TUNE, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (120_000,) * 2))
    lines = run.communicate()[1].splitlines()
    assert run.returncode == 1
    assert lines[-1].startswith("error: cannot write to the database")
    reported = [int(each.split()[1].partition("/")[0]) for each in lines[1:-1]]
    assert cli.json(f"{TUNE} --trials 1")["earlier_trials"] == stored_trials() - 1 >= reported[-1]


def test_a_candidate_that_exhausts_memory_costs_no_other():
    def distances(x):
        return np.abs(x[:, None] - x).max(1)

    with Worker(Workload.of(distances, spec("f64[2500]")), host_target(1)) as worker:
        assert worker.measure([Schedule()], 0, 60)[0].status == "ok"
        child = psutil.Process(worker._child.process.pid)
        assert Path(f"/proc/{child.pid}/oom_score_adj").read_text() == "1000\n"
        child.rlimit(resource.RLIMIT_AS, (child.memory_info().vms + (40 << 20),) * 2)
        (greedy,) = worker.measure([UNFUSED], 0, 60)
        assert (greedy.status, greedy.message) == ("crash", "out of memory")
        assert worker.measure([Schedule()], 0, 60)[0].status == "ok"


def test_a_measurement_waits_for_the_machine_and_that_is_no_timeout():
    with Worker(Workload.of(np.exp, np.ones(9)), host_target(1)) as worker:
        worker.measure([Schedule()], 0, 60)
        with ThreadPoolExecutor() as pool:
            with machine_lock(alone=False):  # as another job's compile holds it
                waiting = pool.submit(worker.measure, [Schedule()], 0, 1)
                time.sleep(1.5)
                assert not waiting.done()
            assert waiting.result()[0].status == "ok"
