from dataclasses import replace
from datetime import UTC, datetime

import pytest

import fusetune
from fusetune.autotune.reporting.summary import Baseline, Night, Result
from fusetune.db import upkeep
from fusetune.db.store import Store

OTHER = fusetune.trace(lambda x: x + 1, fusetune.spec("f32[4]"))


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "_BATCH", 2)
    with Store.open(tmp_path / "other.db") as opened:
        yield opened


def test_merging_twice_or_back_changes_nothing(store, file, program, target, measured):
    shared, there = measured(), replace(target, model="Another CPU")
    store.add(OTHER, ours := measured(program=OTHER.hash, schedule=fusetune.Schedule(rows=2)))
    store.add(program, shared)
    theirs = [measured(target=there, kernels="ab"), measured(None), measured(role="winner")]
    file.add(program, shared, *theirs)
    file.add_night("suite", shared.time, "{}")
    assert [upkeep.copy(file, store) for _ in range(2)] == [(3, 1), (0, 0)]
    assert [upkeep.copy(store, file), upkeep.copy(store, store)] == [(1, 0), (0, 0)]
    for each in (store, file):
        assert each.measurements() == [shared, ours, *theirs]
        assert each.measurements_of_kernels("b", there, 1) == theirs[:1]
        assert (each.program(OTHER.hash), list(each.nights())) == (OTHER, ["{}"])


def test_a_part_is_copied(store, file, program, measured):
    made = [measured(role="winner"), measured(), measured(role="winner")]
    store.add(program, *made)
    store.add(OTHER, measured(program=OTHER.hash, role="winner"))
    upkeep.copy(store, file, [program.hash], made[1].time, only_winners=True)
    assert file.measurements() == made[2:]
    assert [each.hash for each in file.programs()] == [program.hash]


def test_recent_nights_come_with_the_programs_that_they_may_name(store, file, program, measured):
    store.add(program, old := measured())
    store.add_night("suite", (since := measured().time), "{}")
    assert upkeep.copy(store, file, since=since) == (0, 1)
    assert file.program(old.program) == program


def test_pruning_keeps_the_newest_and_every_best(store, program, target, measured, monkeypatch):
    monkeypatch.setattr(upkeep, "_BATCH", 2)
    made = [
        measured(0.1, role="winner"),
        winner := measured(role="winner"),
        measured(2.0, codegen_version=0),
        fastest := measured(1.0, codegen_version=0),
        *(measured(0.5, schedule=fusetune.Schedule(unroll=n)) for n in (1, 2, 3)),
        measured(None),
    ]
    store.add(program, *made)
    for each in (winner, fastest):
        store.add_night("suite", each.time, str(each.time))
    assert upkeep.prune(store, 2, None, dry_run=True) == (4, 0)
    assert store.measurements() == made
    assert upkeep.prune(store, 2, None) == (4, 0)
    assert store.measurements() == [winner, fastest, *made[-2:]]
    assert upkeep.prune(store, None, datetime(2099, 1, 1, tzinfo=UTC)) == (2, 1)
    assert [store.best(program.hash, target, n) for n in (1, 0)] == [winner, fastest]
    assert store.measurements_of_kernels("k", target, 1) == [winner]


@pytest.mark.parametrize("by_age", [True, False], ids=["age", "cap"])
def test_the_last_night_of_each_project_and_target_stays_with_its_winners(
    store, program, target, measured, monkeypatch, by_age
):
    def night(file, *targets):
        kernel = {"program": program.hash, "schedule": held.schedule.to_dict()}
        baseline = Baseline(**kernel, codegen_version=1, inputs="", shares=[1])
        results = [Result(name="w", source="", target=t, baseline=baseline) for t in targets]
        facts = {"budget": 1, "codegen_version": 1, "workloads": results}
        made = Night(suite="suite", file=file, started=measured().time, **facts)
        store.add_night(made.suite, made.started, made.to_json())
        return made.to_json()

    beaten, held, best = (
        measured(role="winner", schedule=fusetune.Schedule(rows=n)) for n in (1, 2, 3)
    )
    store.add(program, beaten, held, best)
    one_thread, other_cpu = replace(target, threads=1), replace(target, model="Another CPU")
    night("a.toml", one_thread)
    kept = [
        night("b.toml", target),
        night("a.toml", one_thread),
        night("a.toml", other_cpu, target),
    ]
    night("a.toml", target)
    kept += [night("a.toml", target), night("a.toml")]
    monkeypatch.setattr(upkeep, "NIGHTS_KEPT", 400 if by_age else 1)
    assert upkeep.prune(store, 0, datetime(2099, 1, 1, tzinfo=UTC) if by_age else None) == (1, 2)
    assert (list(store.nights()), store.measurements()) == (kept[::-1], [held, best])


def test_the_commands_and_that_the_file_shrinks(cli, tmp_path, program, measured):
    schedules = (fusetune.Schedule(tile_sizes=[n] * 400) for n in range(300))
    with Store.open() as store:
        store.add(program, *(measured(schedule=each) for each in schedules))
    assert cli.json("db export all.db")["measurements"] == 300
    assert "all.db exists" in cli.error("db export all.db")
    assert "say what to delete" in cli.error("db prune")
    assert "minutes or months" in cli.error("db prune --older-than 6M")
    assert "not a length of time" in cli.error("db prune --older-than 3")
    assert "Deleted 289 measurements" in cli.out("db prune --keep 10")
    assert (tmp_path / "default.db").stat().st_size < (tmp_path / "all.db").stat().st_size / 4
    assert "k.py is not a fusetune database" in cli.error("db merge all.db k.py")
    assert [cli.json("db merge all.db")["measurements"] for _ in range(2)] == [289, 0]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["all.db", "default.db", "k.py"]
