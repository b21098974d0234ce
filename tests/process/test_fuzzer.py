"""The fuzzer, against faults that are planted for it."""

import json
import os
import signal
import time

import pytest
from support.draws import Draw
from support.fuzz import Case
from support.fuzzer import Run, main, replay

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def first_seed(holds):
    return next(seed for seed in range(1000) if holds(Case.drawn(Draw.from_seed(seed))))


def statements(case):
    return case.count("\n    ") - 1


def crash():
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGSEGV)


@pytest.mark.parametrize("seed", range(5))
def test_a_record_gives_its_case_again(seed):
    case = Case.drawn(draw := Draw.from_seed(seed))
    assert str(Case.drawn(Draw.from_record(draw.record))) == str(case)


@pytest.mark.exhaustive
def test_a_crash_shrinks_to_its_cause_and_replays(tmp_path, monkeypatch, capfd):
    def is_faulty(case):
        return ".transpose" in case.written.source and case.schedule.tail is not None

    seed = first_seed(lambda case: is_faulty(case) and statements(str(case)) >= 5)
    monkeypatch.setattr(Case, "check", lambda case: is_faulty(case) and crash())
    assert Run(seed, cases=1, folder=tmp_path).start() == (1, 1)
    (path,) = tmp_path.iterdir()
    assert f"make fuzz REPLAY={path}" in capfd.readouterr().out
    outcome = replay(path)
    assert (outcome.kind, statements(outcome.case)) == ("crash", 1)
    assert "\nSchedule(tail='peel')\n" in outcome.case
    assert main(["--replay", str(path)])
    monkeypatch.undo()
    assert not main(["--replay", str(path)])


def test_the_run_goes_on_after_a_hang_and_an_error(tmp_path, monkeypatch):
    hangs, raises = (Case.drawn(Draw.from_seed(seed)).written for seed in (0, 1))

    def check(case):
        time.sleep(3600 * (case.written == hangs))
        assert case.written != raises

    monkeypatch.setattr(Case, "check", check)
    run = Run(0, cases=6, jobs=2, folder=tmp_path, timeout=1.5, shrink_seconds=0)
    assert run.start() == (6, 2)
    kinds = [json.loads(path.read_text())["kind"] for path in sorted(tmp_path.iterdir())]
    assert kinds == ["hang", "AssertionError"]


def test_a_run_ends_when_its_time_is_up(tmp_path):
    assert Run(0, seconds=0, folder=tmp_path).start() == (0, 0)
