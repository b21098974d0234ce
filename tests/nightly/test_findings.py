"""A night is never green for want of a comparison, unless it says so."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fusetune.autotune.nightly import job, night
from fusetune.autotune.reporting.html import page

CHAIN = "def chain(x):\n    for _ in range({}):\n        x = x * x\n    return x\n"


@pytest.fixture
def run(cli, suite, machines, trials, monkeypatch):
    """A night on `chain`. It gives the exit status, and whether that was compared."""
    trials[0] = 1
    monkeypatch.setattr(page, "_MOST_DETAILED", 0)

    def run(steps=1, shape="2000", flags="", folder="."):
        suite({"source": "k.py:chain", "args": [f"f32[{shape}]"]}, db=str(Path("t.db").absolute()))
        Path(folder).mkdir(exist_ok=True)
        Path("suite.toml").rename(Path(folder, "suite.toml"))
        Path(folder, "k.py").write_text(CHAIN.format(steps))
        done, out = cli(f"nightly {folder}/suite.toml {flags}"), Path(folder, "nightly")
        (result,) = json.loads((out / "summary.json").read_text())["workloads"]
        run.message = result["message"]
        if result["status"] != "failed":
            (case,) = ElementTree.parse(out / "junit.xml").iter("testcase")
            table = re.search('id="speedups".*?</table>', (out / "report.html").read_text(), re.S)
            for text in (done.out, run.message, "".join(case.itertext()), table[0]):
                assert ("not compared" in text) != result["compared"]
        return done.status, result["compared"]

    return run


def upgrade(monkeypatch):
    monkeypatch.setattr(job, "CODEGEN_VERSION", job.CODEGEN_VERSION + 1)


def test_another_project_neither_hides_a_regression_nor_raises_one(run):
    assert [run(1, folder="a"), run(3, folder="b")] == [(0, False)] * 2
    assert 'set name = "suite"' in run.message
    assert run(2, folder="a") == (3, True)


def test_an_open_regression_outlasts_nights_that_skip_or_fail_it(run, monkeypatch):
    assert [run(1), run(2)] == [(0, False), (3, True)]
    assert run("broken")[0] == 4
    with monkeypatch.context() as patch:
        patch.setattr(night._Shift, "_load", lambda *_: None)
        assert run(2) == (3, False)
    assert run(1) == (0, True)


def test_an_edit_is_caught_though_it_comes_with_one_more_row(run):
    assert [run(1), run(12, "2001")] == [(0, False), (3, True)]
    assert "as fast</li>" not in Path("nightly/report.html").read_text()
    assert [run(1, "2001"), run(1, "2001")] == [(0, False), (0, True)]


@pytest.mark.parametrize(("before", "after"), [("2000", "20000"), ("?=2000", "?=20000")])
def test_larger_inputs_may_take_longer(run, machines, before, after):
    run(1, before)
    worker = machines.worker

    def sized(workload, *more):
        machines.slowdown = lambda *_: workload.examples[0][0].size / 2000
        return worker(workload, *more)

    machines.worker = sized
    assert run(1, after) == (0, False)
    assert float(re.search(r"about ([\d.]+)×", run.message)[1]) > 4


def test_other_inputs_do_not_close_a_regression_too_small_for_them_to_show(run):
    assert [run(3), run(4), run(4, "2001")] == [(0, False), (3, True), (3, False)]
    assert run(4, "2001", "--accept") == (0, False)


def test_an_upgrade_still_holds_an_edit_to_the_old_kernel(run, monkeypatch):
    run(1)
    upgrade(monkeypatch)
    assert [run(2), run(1)] == [(3, True), (0, False)]


def test_an_upgrade_leaves_a_regression_open(run, machines, monkeypatch):
    run()
    machines.slowdown = lambda *_: 2
    assert run() == (3, True)
    upgrade(monkeypatch)
    assert [run(), run(), run(flags="--accept")] == [(3, False), (3, False), (0, False)]
