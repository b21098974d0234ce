import csv
import io
import json
import os
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

import fusetune
from fusetune.autotune.words import duration
from fusetune.cli.progress import TrialProgress
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.measurement import Measurement, Timing
from fusetune.db.store import Store

SOFTMAX = "k.py:softmax --arg f32[20,70]"


def test_tuning_goes_on_from_what_is_stored_and_its_winner_is_used(cli, monkeypatch):
    with Path("k.py").open("a") as file:
        file.write("def loud(x):\n    print('called')\n    return softmax(x)\n")
    source = "k.py:loud --arg f32[20,70] --db t.db"
    first = cli(f"tune {source} --trials 2 --seed 1")
    assert first.status == 0
    assert re.findall(r"(\w+) +\W +[\d.]+ .?s ", first.out) == [
        "NumPy",
        "unfused",
        "default",
        "tuned",
    ]
    assert "Kernel 1" in first.out
    assert "Ran 2 trials. Stored in" in first.out
    assert "trial 2/2" in first.err
    assert "\x1b" not in first.err
    assert "called" not in first.out

    def interrupt(self, trial):
        raise KeyboardInterrupt

    monkeypatch.setattr(TrialProgress, "advance", interrupt)
    second = cli(f"tune {source} --trials 5 --json")
    assert second.status == 130
    outcome = json.loads(second.out)
    assert (outcome["trials"], outcome["earlier_trials"], outcome["interrupted"]) == (1, 2, True)
    assert min(outcome["seconds"].values()) > 0

    trials = [each for each in cli.json("history --db t.db") if each["role"] == "trial"]
    assert [each["status"] for each in trials] == ["ok"] * 3
    (best,) = cli.json("best loud --db t.db")
    assert best["schedule"] == outcome["schedule"] == cli.json(f"run {source}")["schedule"]


@pytest.fixture
def stored(cli):
    """Softmax at two shapes, and a program with an awkward name that only ever crashed."""
    softmax = runpy.run_path("k.py")["softmax"]
    small, large, odd = (
        fusetune.trace(softmax, fusetune.spec(f"f32[{n},70]")) for n in (20, 30, 5)
    )
    odd = replace(odd, interface=replace(odd.interface, name="[/bold]'%"))
    with Store.open() as store:
        for program, seconds, unroll in [(small, 2e-6, 1), (large, 3e-3, 2), (small, 1e-6, 3)]:
            timings = (Timing((), (seconds,), ()),)
            where = fusetune.Schedule(unroll=unroll), host_target(), CODEGEN_VERSION
            store.add(program, Measurement(program.hash, *where, "ok", timings))
        store.add(odd, Measurement(odd.hash, *where, "crash", message="[red]SIGSEGV\nmore"))
    return small


def test_history_filters(cli, stored):
    def found(line):
        return [
            (each["status"], each["schedule"]["unroll"]) for each in cli.json(f"history {line}")
        ]

    first, second, third = ("ok", 1), ("ok", 2), ("ok", 3)
    assert found("") == [first, second, third, ("crash", 3)]
    assert found("softmax") == found("k.py:softmax") == [first, second, third]
    assert found(SOFTMAX) == found(stored.hash[:6]) == [first, third]
    assert found("softmax --limit 2") == [second, third]
    assert "no program gelu; it holds softmax(f32[20,70])" in cli.error("history gelu")
    assert "with these arguments" in cli.error("history k.py:softmax --arg f32[1]")
    assert "needs a source" in cli.error("history --arg f32[1]")


def test_history_shows_text_as_text_and_no_time_for_a_failure(cli, stored):
    _, first, _, _, crash = cli.out("history").splitlines()
    assert first.split()[-3:] == ["2.00", "µs", "unroll=1"]
    assert "[/bold]'%" in crash
    assert crash.split()[-2:] == ["crash", "[red]SIGSEGV"]


def test_history_as_csv_and_as_a_frame(cli, stored):
    names = ["=1+1", "+A1", " @x", 'a,"b"\nç']
    with Store.open() as store:
        for number, name in enumerate(names):
            program = fusetune.trace(abs, fusetune.spec(f"f32[{number}]"))
            program = replace(program, interface=replace(program.interface, name=name))
            where = program.hash, fusetune.Schedule(), host_target(), 1
            store.add(program, Measurement(*where, "crash", message="-2+3"))
    rows = list(csv.DictReader(io.StringIO(cli.out("history --csv"), newline="")))
    assert [each["name"] for each in rows[4:]] == ["'=1+1", "'+A1", "' @x", names[3]]
    assert [(each["seconds"], each["message"]) for each in rows[::7]] == [
        ("2e-06", ""),
        ("", "'-2+3"),
    ]

    frame = fusetune.history()
    assert list(frame["name"][4:]) == names
    assert list(frame["id"]) == [each["id"] for each in cli.json("history")]
    assert list(fusetune.history("softmax", limit=2)["seconds"]) == [3e-3, 1e-6]
    Store.open("empty.db").close()
    assert fusetune.history(db="empty.db").dtypes.equals(frame.dtypes)


def test_best_is_of_this_machine_only(cli, stored):
    assert [each["schedule"]["unroll"] for each in cli.json("best")] == [3, 2]
    assert "softmax(f32[20,70]): 1.00 µs" in cli.out(f"best {SOFTMAX}")
    assert cli.json(f"show {SOFTMAX} --best")["schedule"]["unroll"] == 3
    assert re.search("1 thread.*measurements from.*2 threads", cli.error("best --threads 1"))
    assert "run `fusetune tune` first" in cli.error(f"run {SOFTMAX} --best --threads 1")


def test_best_leaves_out_what_was_never_tuned(cli, stored):
    with Store.open() as store:
        store.add(stored, replace(store.measurements(stored.hash)[0], role="winner"))
    assert "Left out: 1 program" in cli.out("best")
    assert [len(cli.json(line)) for line in ("best", "best softmax")] == [1, 2]


def test_the_winner_of_an_earlier_version_is_used_and_its_time_is_marked(cli, stored):
    with Store.open() as store:
        old = {"role": "winner", "codegen_version": CODEGEN_VERSION - 1}
        store.add(stored, replace(store.measurements(stored.hash)[0], **old))
    assert "not timed by this version of fusetune (an earlier one: 2.00 µs" in cli.out("best")
    assert [each["earlier_version"] for each in cli.json("best softmax")] == [True, False]
    assert cli.out("history").count("2.00 µs (earlier version)") == 1
    for command in ("run", "show"):
        assert cli.json(f"{command} {SOFTMAX} --best")["schedule"]["unroll"] == 1


@pytest.mark.parametrize("command", ["history", "best", f"show {SOFTMAX}", f"tune {SOFTMAX}"])
def test_a_wrong_database(cli, command):
    assert "k.py is not a fusetune database" in cli.error(f"{command} --db k.py")
    assert "is a folder" in cli.error(f"{command} --db .")
    assert "none" in cli.error(f"{command} --db none/t.db")
    assert "secret" not in cli.error(f"{command} --db nonsense://me:secret@localhost/x")


@pytest.mark.parametrize("command", ["history", "report", "nightly", "db prune", "db export"])
def test_a_url_in_the_wrong_place_keeps_its_password(cli, stored, command):
    for url in ("postgresql://me:secret@localhost/x", "postgresql://localhost/x?password=secret"):
        assert "secret" not in cli.error(command, url)


def test_reading_makes_no_database(cli):
    for command in ("history", "best", f"run {SOFTMAX} --best"):
        assert "there is no database at" in cli.error(command)
    assert os.listdir() == ["k.py"]
    Store.open().close()
    assert cli.json("history") == []


def test_a_terminal_gets_a_bar(capfd, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    timings = (Timing((), (0.25,), ()),)
    with TrialProgress("[/odd]", 4) as progress:
        progress.advance(Measurement("", fusetune.Schedule(), host_target(), 1, "ok", timings))
    out, err = capfd.readouterr()
    assert out == ""
    assert all(part in err for part in ("Tuning [/odd]", "━", "1/4", "best 250 ms"))


def test_durations():
    shown = [duration(each) for each in (4.2e-7, 4.01e-4, 0.0123, 75.0)]
    assert shown == ["0.42 µs", "401 µs", "12.3 ms", "75.0 s"]
