from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import optuna
import pytest
from support.invented import InventedMachines

from fusetune.autotune.ratios import Ratio
from fusetune.autotune.runs import comparison

PRODUCTS = "k.py:products" + " --arg f32[100]" * 4


@pytest.fixture
def machines(monkeypatch):
    invented = InventedMachines()
    invented.slowdown = lambda _, schedule: {None: 1, 2: 3}.get(schedule.operand_limit, 1.5)
    monkeypatch.setattr(comparison, "Worker", invented.worker)
    return invented


def test_settings_are_timed_against_the_first_and_stored(cli, machines):
    line = f"sweep {PRODUCTS} --over operand-limit=2..9 --over tail=peel,mask --repeats 3"
    rows = cli.json(f"{line} --plot s.svg")
    assert [each["same_as"] for each in rows[:8]] == [None, None, None, *["4"] * 5]
    speed = rows[2]["speed"]
    assert speed["low"] < speed["value"] < speed["high"]
    assert speed["value"] == pytest.approx(2, rel=0.03)
    assert len(cli.json("history")) == len(machines.measured) == 3 * 5
    assert len(ElementTree.parse("s.svg").findall(".//{*}circle")) == 5
    assert "\n4..9 " in cli.out(line)


def test_a_suite_gets_a_mean_and_a_failure_is_shown(cli, machines):
    tables = (
        f'[[workload]]\nsource = "k.py:{n}"\nargs = "f32[9,9]"\n' for n in ("softmax", "bump")
    )
    Path("s.toml").write_text('budget = "1m"\n' + "".join(tables))
    times = {"softmax": (4, 1, 1), "bump": (1, 1, None)}
    machines.slowdown = lambda program, schedule: times[program.name][schedule.unroll - 1]
    rows = cli.json("sweep s.toml --over unroll=1..3 --vector-width 2")
    assert rows[5]["failure"].startswith("crash")
    assert rows[7]["speed"]["value"] == pytest.approx(2, rel=0.03)
    assert rows[8]["speed"] is None


@pytest.mark.exhaustive
def test_real_times(cli):
    rows = cli.json("sweep k.py:softmax --arg f32[20,70] --over tile-sizes=4x0,default --repeats 2")
    assert [each["seconds"] > 0 for each in rows] == [True, True]


@pytest.mark.parametrize(
    ("over", "words"),
    [
        ("tails=peel,mask", "write tail"),
        ("tail=peel", "2 to 128 values"),
        ("tail=peel,pill", "must be one of"),
        ("rows=1..99999999999", "2 to 128 values"),
        ("rows=1,2 --over rows=3,4", "twice"),
    ],
)
def test_a_bad_setting(cli, over, words):
    assert words in cli.error(f"sweep {PRODUCTS} --over {over}")


@pytest.mark.parametrize("count", [3, 6, 20])
def test_an_interval_holds_the_truth_19_times_in_20(count):
    draws = np.random.default_rng(0).lognormal(0, 0.1, (2000, count)).tolist()
    assert 0.035 < np.mean([Ratio.of_repeats(each).is_clear for each in draws]) < 0.065


def test_history_as_optuna_studies(cli, machines):
    machines.slowdown = lambda _, schedule: {1: 1, 2: 2}.get(schedule.unroll)
    cli.out(f"sweep {PRODUCTS} --over unroll=1..3 --repeats 2")
    for _ in range(2):
        assert "6 trials in 1 study" in cli.out("history --optuna s.db")
    (name,) = optuna.get_all_study_names("sqlite:///s.db")
    study = optuna.load_study(study_name=name, storage="sqlite:///s.db")
    assert name.startswith("products(f32[100]")
    assert study.best_params["unroll"] == 1
    assert [each.state.name for each in study.trials].count("FAIL") == 2
    assert "not a file of studies" in cli.error("history --optuna default.db")
