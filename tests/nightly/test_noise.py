import json
import subprocess
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from fusetune.autotune.measuring.fixed_loop import FixedLoop
from fusetune.autotune.nightly import clock, job
from fusetune.autotune.ratios import Ratio
from fusetune.autotune.reporting.effects import clear_effects
from fusetune.compiler.backend.host import host_target


def searched(rng, count=64):
    """As a search leaves them: a size with many values, and knobs that seldom change."""
    rare = {f"knob {n}": rng.choice(3, count, p=[0.8, 0.15, 0.05]).tolist() for n in range(12)}
    columns = rare | {"tile": (2 ** rng.uniform(0, 9, count)).astype(int).tolist()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def test_no_knob_matters_to_shuffled_times():
    rng = np.random.default_rng(0)
    assert sum(bool(clear_effects(searched(rng), rng.lognormal(0, 1, 64))) for _ in range(70)) <= 3


def test_a_knob_that_matters_is_found_alone():
    trials = searched(rng := np.random.default_rng(0))
    times = np.array([1 + 0.3 * bool(each["knob 3"]) for each in trials]) * rng.lognormal(
        0, 0.1, 64
    )
    assert list(clear_effects(trials, times)) == ["knob 3"]
    assert clear_effects(trials, rng.permutation(times)) == {}


@pytest.mark.parametrize("rounds", [4, 6, 9, 100])
def test_an_interval_of_rounds_holds_the_truth(rounds):
    draws = np.random.default_rng(0).lognormal(0, 0.1, (1000, rounds)).tolist()
    assert 0.015 < np.mean([Ratio.of_rounds(each).is_clear for each in draws]) < 0.07


def night(cli, words="", status=0):
    done = cli(f"nightly suite.toml --json {words}")
    assert done.status == status, done.err
    return json.loads(done.out)


def test_a_nights_ratios_agree_and_its_commit_is_shown(cli, suite, machines, trials):
    suite("softmax")
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@a commit -qm a"):
        subprocess.run(["git", *words.split()], check=True)
    trials[0], times = 8, {}
    machines.slowdown = lambda _, schedule: (
        6 if schedule.edges.get("*") == "materialise" and not schedule.merge_siblings
        else 2 if not schedule.kernels
        else times.setdefault(schedule, 1 if times else 1.5)
    )  # fmt: skip
    summary = night(cli)
    (result,) = summary["workloads"]
    for name, ratio in {"gain": 1.5, "speedup": 2, "over_unfused": 6}.items():
        low, high = result["intervals"][name]
        assert low < result[name] < high
        assert result[name] == pytest.approx(ratio, rel=0.02)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert (summary["commit"], summary["fusetune_version"]) == (
        commit,
        metadata.version("fusetune"),
    )
    assert f">{commit[:12]}<" in Path("nightly/report.html").read_text()


def test_a_slowdown_of_kernel_and_reference_is_not_drift(cli, suite, machines, trials):
    def statuses(*words, status=0):
        return [each["status"] for each in night(cli, *words, status=status)["workloads"]]

    suite("softmax", "bump")
    assert statuses() == statuses() == ["ok", "ok"]  # while the machine's speed moves by up to 2
    machines.shared = 1.8
    assert statuses(status=3) == ["regression"] * 2
    assert "no drift" in Path("nightly/junit.xml").read_text()
    assert statuses("--accept bump", status=3) == ["regression", "ok"]
    machines.shared = 1
    assert statuses() == ["ok", "ok"]


def test_a_slow_pace_that_there_was_no_time_to_confirm_does_not_pass_for_fine(
    cli, suite, machines, trials, monkeypatch
):
    def cut_off(self):
        if self.entry.name == "softmax":
            raise clock._OutOfTime
        machines.shared = 1  # so for this one, it was a passing disturbance
        judge(self)

    suite("softmax", "bump")
    night(cli)
    judge, machines.shared = job.Job.judge, 3
    monkeypatch.setattr(job.Job, "judge", cut_off)
    softmax, bump = night(cli)["workloads"]
    assert (softmax["status"], softmax["compared"]) == ("skipped", False)
    assert (bump["status"], bump["compared"]) == ("ok", True)


def test_the_fixed_loop_reads_all_that_it_should():
    loop = FixedLoop(4096, host_target(2))
    loop.run([])
    assert loop._loop(loop._starts[1], loop._steps, 100) == 100 * 64 * 2
