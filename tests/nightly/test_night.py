import json
import re
import shlex
import time
from collections import Counter
from dataclasses import replace
from datetime import datetime
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fusetune.autotune.nightly import clock, job, regression
from fusetune.autotune.reporting.summary import stored_nights
from fusetune.compiler.errors import FormatError
from fusetune.db.store import Store

CHAIN = "\ndef chain(x):\n    for _ in range({}):\n        x = x * x\n    return x\n"


def run(cli, *flags):
    done = cli("nightly suite.toml --json", *flags)
    summary = json.loads(done.out)
    assert summary == json.loads(Path("nightly/summary.json").read_text())
    return done.status, {each["name"]: each for each in summary["workloads"]}


def junit_cases():
    cases = ElementTree.parse("nightly/junit.xml").iter("testcase")
    return {case.get("name"): [child.tag for child in case] for case in cases}


def edit(steps):
    with Path("k.py").open("a") as file:
        file.write(CHAIN.format(steps))


@pytest.mark.exhaustive
def test_two_real_nights_with_broken_workloads(cli, suite, trials):
    Path("crash.py").write_text("import os\nos.abort()")
    suite("typo", {"source": "crash.py:f"}, "softmax", {"source": "gone.mlir", "args": []})
    first = cli("nightly suite.toml")
    assert first.status == 4
    assert "Traceback" not in first.err
    assert "\x1b" not in first.err + first.out
    assert re.search(r"typo .* failed .*k.py:\d+: NameError", first.out)
    assert re.search(r"f .* failed .*Aborted", first.out)
    failed = {name: ["error"] for name in ("typo", "f", "gone")}
    assert junit_cases() == failed | {"softmax": ["skipped"]}  # it has no baseline yet
    commands = re.findall("<code>fusetune (.*)</code>", Path("nightly/report.html").read_text())
    assert "NameError" in cli.error("", *shlex.split(unescape(commands[0])))

    suite("softmax", threshold=10)  # no time may decide a test
    status, results = run(cli)
    assert (status, results["softmax"]["status"], results["softmax"]["trials"]) == (0, "ok", 2)
    assert results["softmax"]["slowdown"] > 0
    assert results["softmax"]["numpy_seconds"] > 0
    roles = Counter(each["role"] for each in cli.json("history --db t.db"))
    assert (roles["trial"], roles["winner"]) == (4, 2)
    assert "Kernel 1" in cli.out(
        "show k.py:softmax --arg f32[9,9] --emit plan --cost-model nightly/plugin"
    )


@pytest.mark.exhaustive
def test_ten_nights_on_a_drifting_machine_raise_no_alarm(cli, suite, machines, trials):
    trials[0] = 1
    suite("softmax")
    assert [run(cli)[0] for _ in range(11)] == [0] * 11


def test_a_slower_kernel_is_flagged_until_it_is_mended_or_accepted(cli, suite, machines, trials):
    suite("softmax", "bump")
    run(cli)
    machines.slowdown = lambda program, _: 1.2 if program.name == "softmax" else 1
    for _ in range(2):
        status, results = run(cli)
        assert (status, results["bump"]["status"]) == (3, "ok")
        assert results["softmax"]["slowdown"] == pytest.approx(1.2, 0.02)
        assert junit_cases() == {"softmax": ["failure"], "bump": []}
    assert [run(cli, "--accept")[0], run(cli)[0]] == [0, 0]


def test_a_disturbance_at_one_end_of_the_night_is_no_alarm(cli, suite, machines, trials):
    suite("softmax")
    run(cli)
    for is_disturbed in (lambda timings: timings <= 2, lambda timings: timings > 2):
        machines.measured = []
        machines.slowdown = lambda *_, now=is_disturbed: 1 + now(len(machines.measured))
        assert run(cli)[0] == 0


@pytest.mark.exhaustive
def test_an_edit_is_timed_against_the_old_kernel_and_small_ones_add_up(
    cli, suite, machines, trials
):
    suite("chain")
    found = []
    for steps in (30, 32, 36, 30, 20, 24):
        edit(steps)
        status, results = run(cli)
        found.append((status, results["chain"]["slowdown"]))
    ratios = [None, *(pytest.approx(n, 0.02) for n in (32 / 30, 1.2, 1, 20 / 30, 1.2))]
    assert found == list(zip([0, 0, 3, 0, 0, 3], ratios, strict=True))


def test_an_edit_is_judged_even_if_that_leaves_no_time_to_tune(
    cli, suite, machines, trials, monkeypatch
):
    suite("chain")
    edit(10)
    run(cli)
    edit(20)
    monkeypatch.setattr(job.Job, "judging_seconds", 1000)
    assert run(cli)[0] == 3


def test_a_first_schedule_comes_before_the_ratios_of_the_report(
    cli, suite, machines, trials, monkeypatch
):
    suite("softmax", "bump")
    monkeypatch.setattr(job.Job, "closing_seconds", 1000)
    assert [each["status"] for each in run(cli)[1].values()] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("timings", "usual", "used", "alarm"),
    [
        ([1.04], [1], 1, False),
        ([1.5, 1, 1], [1], 3, False),
        ([1.3, 1.3, 1, 1.3, 1], [1], 5, False),
        ([1.2, 1.2, 1, 1.2, 1.2], [1], 5, True),
        ([1.2] * 5, [1, 1, 1.25], 5, True),
        ([1.2] * 5, [1, 1, 1, 1.25, 1.25], 5, False),
    ],
)
def test_an_alarm_needs_confirming(timings, usual, used, alarm):
    taken = []
    assert regression.judge(taken, usual, 0.1, iter(timings).__next__).is_regression == alarm
    assert len(taken) == used


@pytest.mark.exhaustive
def test_another_cpu_starts_from_old_winners_but_not_their_times(cli, suite, machines, trials):
    trials[0] = 10
    machines.slowdown = lambda _, schedule: 0.5 if len(machines.measured) > 5 else 1
    suite("softmax")
    run(cli)
    (winner,) = (each for each in cli.json("history --db t.db") if each["role"] == "winner")
    machines.kinds = [replace(machines.kinds[0], model="Another CPU")]
    machines.slowdown, machines.measured, trials[0] = lambda *_: 3, [], 3
    status, results = run(cli)
    assert (status, results["softmax"]["slowdown"]) == (0, None)
    assert winner["schedule"] in [json.loads(s.to_json()) for *_, s in machines.measured[:3]]


def test_a_new_version_starts_a_new_baseline(cli, suite, machines, trials, monkeypatch):
    suite("softmax")
    run(cli)
    machines.slowdown = lambda *_: 1.25
    monkeypatch.setattr(job, "CODEGEN_VERSION", job.CODEGEN_VERSION + 1)
    status, results = run(cli)
    assert (status, results["softmax"]["slowdown"]) == (0, None)
    machines.slowdown = lambda *_: 2.5  # which the fixed loop shows
    monkeypatch.setattr(job, "CODEGEN_VERSION", job.CODEGEN_VERSION + 1)
    assert run(cli)[0] == 3


def test_each_kind_of_cpu_has_its_own_results(cli, suite, machines, trials):
    machines.kinds.append(replace(machines.kinds[0], model="Another CPU"))
    suite("softmax")
    results = cli.json("nightly suite.toml")["workloads"]
    assert [each["target"]["model"] for each in results] == [each.model for each in machines.kinds]
    assert [each["trials"] for each in results] == [2, 2]


@pytest.mark.exhaustive
def test_slices_go_where_they_promise_most(cli, suite, machines, monkeypatch):
    order, tune = [], job.Job.tune

    def counting(self, seconds):
        if len(order) == 6:
            raise KeyboardInterrupt
        order.append(self.entry.name)
        tune(self, seconds)
        self.result.seconds_per_trial, self.result.gain_per_trial = 1, 0

    monkeypatch.setattr(job.Job, "tune", counting)
    for name, value in {"_FEWEST_TRIALS": 4, "_MOST_TRIALS": 4, "_HEAD_START": 1}.items():
        monkeypatch.setattr(job, name, value)
    suite({"name": "light"}, {"name": "heavy", "args": ["f32[30,70]"], "weight": 3})
    status, results = run(cli)
    assert order == ["heavy", "light", "heavy", "heavy", "heavy", "light"]
    assert (status, results["heavy"]["trials"]) == (130, 16)
    assert results["heavy"]["seconds"] > 0
    assert junit_cases()["the night"] == ["error"]


@pytest.mark.exhaustive
def test_the_budget_ends_a_measurement_that_hangs(cli, suite, machines):
    machines.slowdown = lambda *_: time.sleep(3600)
    suite("softmax", "bump", budget="5s")
    status, results = run(cli)
    assert (status, results["softmax"]["status"]) == (1, "skipped")
    assert junit_cases() == {"softmax": ["skipped"], "bump": ["skipped"], "the night": ["error"]}


def test_a_verdict_that_is_cut_off_does_not_pass_for_fine(
    cli, suite, machines, trials, monkeypatch
):
    def cut_off(*_):
        raise clock._OutOfTime

    suite("softmax", "bump")
    monkeypatch.setattr(job.Job, "_time_again", cut_off)
    assert run(cli)[1]["softmax"]["baseline"]["shares"] == [pytest.approx(1, 0.02)]
    machines.slowdown = lambda program, _: 2 if program.name == "softmax" else 1
    results = run(cli)[1]
    assert (results["softmax"]["status"], results["bump"]["status"]) == ("skipped", "ok")
    assert "before it was held to its baseline" in results["softmax"]["message"]


def test_a_step_after_the_deadline_is_not_begun():
    assert clock.run_until(time.monotonic(), pytest.fail) is None
    assert clock.run_until(time.monotonic() + 60, lambda: 7) == 7


@pytest.mark.exhaustive
def test_a_workload_with_no_working_schedule_fails_and_its_candidates_replay(
    cli, suite, machines, trials
):
    machines.slowdown = lambda program, _: None if program.name == "bump" else 1
    suite("bump", "softmax")
    status, results = run(cli)
    assert (status, results["softmax"]["status"]) == (4, "ok")
    assert "no schedule of bump works: Segmentation fault" in results["bump"]["message"]
    commands = re.findall("<code>fusetune (.*)</code>", Path("nightly/report.html").read_text())
    words = shlex.split(unescape(commands[-1]))
    replayed = cli.json("", *words)
    stored = next(each for each in cli.json("history --db t.db") if each["id"].startswith(words[1]))
    assert (replayed["status"], replayed["schedule"]) == ("ok", stored["schedule"])
    assert "has changed since" in cli.error("", *words[:-1], "softmax")
    assert "no measurement whose id" in cli.error("replay xyz --db t.db")


def test_a_stored_night_of_each_format_opens(tmp_path):
    text = Path(__file__).with_name("night_v1.json").read_text()
    with Store.open(tmp_path / "t.db") as store:
        store.add_night("suite", datetime.now(), text)
        (night,) = stored_nights(store)
        wanted = json.loads(text) | {"version": 2, "is_named": False, "repository": ""}
        (result,) = wanted["workloads"]
        wanted |= {"commit": "", "fusetune_version": ""}
        alarm = {"program": result["program"], "slowdown": result["slowdown"], "is_shared": False}
        result |= {"compared": True, "intervals": {}, "origin": ""}
        result |= {"over_unfused": None, "drift": None}
        result["baseline"] |= {"sizes": [{}], "alarm": alarm, "paces": [], "loop_seconds": []}
        assert json.loads(night.to_json()) == wanted
        store.add_night("suite", datetime.now(), "[" * 100_000)
        with pytest.raises(FormatError, match="cannot be read"):
            next(stored_nights(store))
        store.add_night("suite", datetime.now(), '{"version": 99}')
        with pytest.raises(FormatError, match="newer fusetune"):
            next(stored_nights(store))
