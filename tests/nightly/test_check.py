import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fusetune.autotune.nightly import check

SLOW = "def step(x):\n    import numpy as np\n    return np.tanh(np.exp(np.sin(x)))\n"


def git(*words):
    return subprocess.check_output(
        ["git", "-c", "user.name=a", "-c", "user.email=a@a", *words], text=True
    )


@pytest.fixture
def project(suite):
    Path("src/helpers").mkdir(parents=True)
    Path("src/helpers/__init__.py").write_text("def step(x):\n    return x + 1\n")
    Path("f.py").write_text("from helpers import step\ndef f(x):\n    return step(x)\n")
    suite({"source": "f.py:f", "name": "a|*b*"})
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        git(*words)
    Path("src/helpers/__init__.py").write_text(SLOW)
    return suite


def test_a_slower_helper_is_a_regression_until_it_is_accepted(cli, project, monkeypatch):
    def timed(sides, _):
        return [[len(each.workload.program.ops) * 1e-5] * 9 for each in sides]

    monkeypatch.setattr(check, "_timed", timed)
    before = git("status", "--porcelain", "-uno"), git("for-each-ref"), git("worktree", "list")
    assert cli("check suite.toml --against HEAD").status == 3
    (case,) = ElementTree.parse("nightly/check.xml").iter("testcase")
    assert (float(case.get("time")), case[0].get("message")) == (3e-5, "200% slower than HEAD")
    assert (
        "| a&#124;&#42;b&#42; | regression | 30.0 µs | 3.00×"
        in Path("nightly/check.md").read_text()
    )
    (result,) = cli.json("check suite.toml --against HEAD --accept", "a|*b*")["workloads"]
    assert result["message"] == "accepted: 200% slower than HEAD"
    assert before == (
        git("status", "--porcelain", "-uno"),
        git("for-each-ref"),
        git("worktree", "list"),
    )
    assert not list(Path().glob("*.db"))


@pytest.mark.exhaustive
def test_real_times_and_new_and_broken_workloads(cli, project):
    Path("new.py").write_text("def g(x):\n    return -x\n")
    project({"source": "f.py:f", "args": ["f32[99999]"]}, "softmax", {"source": "new.py:g"}, "typo")
    done = cli("check suite.toml --against HEAD --json")
    slower, same, new, broken = json.loads(done.out)["workloads"]
    assert (done.status, slower["status"], broken["status"]) == (3, "regression", "failed")
    assert (same["message"], same["seconds"] > 0) == ("the same code", True)
    assert new["message"] == "not compared: at HEAD, cannot load it: there is no file new.py"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--against nowhere", "has no revision 'nowhere'"),
        ("--against=--help", "has no revision"),
        ("--against HEAD --accept ab", "has no workload 'ab'"),
        ("--against HEAD softmax", "named after --accept"),
    ],
)
def test_a_bad_command(cli, project, words, cause):
    assert cause in cli.error(f"check suite.toml {words}")
