"""A path means what it meant where the command was typed."""

import os
from pathlib import Path

import numpy as np
import pytest

from fusetune.db.store import Store

MOVES_ON_IMPORT = """
import os
import numpy as np
os.chdir(os.path.dirname(__file__))
def f(x):
    return x * np.load("gain.npy")
"""
MOVES_IN_THE_FUNCTION = """
import os
import numpy as np
def f(x):
    os.chdir(os.path.dirname(__file__))
    return x * np.load("gain.npy")
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture
def project(cli):
    Path("proj").mkdir()
    for name, value in {"x": 1.0, "proj/x": 10.0, "proj/y": 20.0, "proj/gain": 3.0}.items():
        np.save(name, np.full(4, value))
    Path("proj/s.json").write_text('{"unroll": 3}')
    Path("s.json").write_text('{"unroll": 2}')
    Path("proj/early.py").write_text(MOVES_ON_IMPORT)
    Path("proj/late.py").write_text(MOVES_IN_THE_FUNCTION)
    folder, before = os.getcwd(), contents("proj")
    yield
    assert os.getcwd() == folder
    assert contents("proj") == before


@pytest.mark.parametrize("source", ["proj/early.py:f", "proj/late.py:f"])
def test_a_source_that_changes_folder_moves_only_its_own_paths(cli, project, source):
    facts = cli.json(f"run {source} x.npy --schedule s.json --out y.npy")
    assert facts["schedule"]["unroll"] == 2
    np.testing.assert_array_equal(np.load("y.npy"), np.full(4, 3.0))


def test_nor_does_it_move_databases_and_variables(cli, project, monkeypatch):
    monkeypatch.setenv("FUSETUNE_DB", "own.db")
    monkeypatch.setenv("FUSETUNE_LOCK", "own.lock")
    program = "proj/early.py:f --arg x.npy"
    assert cli.json(f"tune {program} --trials 0")["seconds"]["numpy"] > 0
    cli.out(f"db export part.db {program}")
    assert cli.json(f"best {program} --db part.db") == cli.json(f"best {program}")
    assert {"own.db", "own.lock", "part.db"} <= {*os.listdir()}


def test_the_next_source_starts_in_our_folder(cli, project):
    cli.out("show proj/early.py:f --arg x.npy --emit ir")
    Path("here.py").write_text("assert 'proj' in __import__('os').listdir()\nf = lambda x: -x")
    cli.out("show here.py:f --arg x.npy --emit ir")


def test_a_source_may_end_in_a_folder_that_is_gone(cli, project):
    Path("gone.py").write_text(
        "import os, tempfile\n"
        "with tempfile.TemporaryDirectory() as folder: os.chdir(folder)\n"
        "f = lambda x: -x"
    )
    cli.out("run gone.py:f x.npy --out y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.full(4, -1.0))


@pytest.fixture
def home(cli, monkeypatch):
    (folder := Path("home").absolute()).mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


def test_a_tilde_is_the_home_folder(cli, home):
    np.save(home / "x.npy", np.ones(3))
    Path("k.py").rename(home / "k.py")
    (home / "s.json").write_text("{}")
    Store.open(home / "old.db").close()
    cli.out("run ~/k.py:softmax --input=~/x.npy --schedule=~/s.json --out=~/y.npy")
    cli.out("export --out=~/plugin")
    cli.out("db export ~/new.db --db=~/old.db")
    cli.out("report --db=~/new.db --out=~/page.html")
    assert {"y.npy", "plugin", "new.db", "page.html"} <= {*os.listdir(home)}
    assert os.listdir() == ["home"]


@pytest.mark.parametrize(
    "line",
    [
        *("nightly ~/none", "rollback ~/none", "report ~/none", "export ~/none --out d"),
        *("replay --suite=~/none --workload w", "db merge ~/none", "train --db=~/none"),
    ],
)
def test_every_command_looks_in_the_home_folder(cli, home, line):
    assert str(home / "none") in cli.error(line)


def test_a_folder_named_tilde_can_still_be_named(cli, home):
    Path("~").mkdir()
    cli.out("run k.py:softmax --arg f32[3] --out ./~/y.npy")
    assert (os.listdir("~"), os.listdir(home)) == (["y.npy"], [])
