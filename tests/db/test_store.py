from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest
from sqlalchemy import Engine, event

import fusetune
from fusetune.db.lookup import best_schedule
from fusetune.db.measurement import Timing
from fusetune.db.rows import measurement_key
from fusetune.db.store import Store, StoredProgram, StoreError


def add_all(store, program, measurements):
    for each in measurements:
        store.add(program, each)
    return measurements


def count_rows(store, table):
    with store.database.reading() as connection:
        return connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()


def test_a_measurement_comes_back_equal_and_is_committed_at_once(db, store, program, measured):
    rich = measured(
        schedule=fusetune.Schedule(tile_sizes=(8, 0), edges={"1": "tile"}, kernels={"k": {}}),
        timings=(
            Timing((("n0", 3),), (0.1, 1 / 3), (("a", 0.1), ("a", 0.2))),
            Timing((), (2.0,), ()),
        ),
        reference=0.7,
        role="finalist",
        run="night's run",
        time=datetime(2029, 5, 6, 7, 8, 9, 123456, timezone(timedelta(hours=-5))),
    )
    added = add_all(store, program, [rich, measured(None, message="'; DROP TABLE programs; --")])
    with Store.open(db, create=False) as other:
        assert other.measurements() == added
        assert other.program(program.hash) == program
        assert other.programs() == [StoredProgram(program.hash, "double", "f32[4,8]")]
        assert other.targets() == [rich.target]


def test_shared_parts_are_stored_once_and_adding_again_changes_nothing(store, program, measured):
    add_all(store, program, [measured(), measured(reference=1), measured(None, message="\0\udcff")])
    add_all(store, program, store.measurements())
    tables = "programs", "targets", "schedules", "measurements", "timed_kernels"
    assert [count_rows(store, table) for table in tables] == [1, 1, 1, 3, 2]
    assert store.measurements()[-1].message == r"\x00\udcff"


def test_a_renamed_program_is_listed_under_its_new_name(store, program, measured):
    store.add(program, measured())
    store.add(replace(program, interface=replace(program.interface, name="twice")), measured())
    assert [each.name for each in store.programs()] == ["twice"]


def test_measurements_are_filtered_and_come_in_order_of_time(store, program, target, measured):
    other = fusetune.trace(lambda x: x + 1, fusetune.spec("f32[4]"))
    first, elsewhere, newer_code, last = made = [
        measured(),
        measured(target=replace(target, threads=1)),
        measured(codegen_version=2),
        measured(None),
    ]
    add_all(store, program, made[::-1])
    store.add(other, foreign := measured(program=other.hash))
    assert store.measurements() == [*made, foreign]
    assert store.measurements(program.hash) == made
    assert store.measurements(program.hash, target, 1) == [first, last]
    assert store.measurements(target=elsewhere.target) == [elsewhere]
    assert store.measurements(codegen_version=2) == [newer_code]
    assert store.measurements(limit=2) == [last, foreign]
    assert store.measurements("unknown") == []


def test_best_is_the_newest_winner_else_the_fastest(db, store, program, target, measured):
    store.add(program, measured(None))
    store.add(program, measured(0.1, role="winner", target=replace(target, threads=1)))
    store.add(program, measured(0.1, role="winner", codegen_version=2))
    assert store.best(program.hash, target, 1) is None
    trials = add_all(store, program, [measured(3.0), measured(1.0), measured(2.0)])
    assert store.best(program.hash, target, 1) == trials[1]
    winners = add_all(store, program, [measured(each, role="winner") for each in (4.0, 5.0, None)])
    assert store.best(program.hash, target, 1) == winners[1]
    assert store.in_role("winner", program.hash, target, 1) == winners[1::-1]
    store.add(program, last := measured(role="winner", schedule=fusetune.Schedule(rows=3)))
    assert best_schedule(db, program.hash, target, 1) == last.schedule


def test_an_earlier_winner_serves_until_this_version_has_one(db, store, program, target, measured):
    def best_after(unroll, seconds, version, role):
        schedule = fusetune.Schedule(unroll=unroll)
        store.add(program, measured(seconds, schedule=schedule, codegen_version=version, role=role))
        best = store.best(program.hash, target, 3)
        assert best_schedule(db, program.hash, target, 3) == (best and best.schedule)
        return best and (best.schedule.unroll, best.codegen_version)

    assert best_after(1, 0.1, 2, "trial") is best_after(2, 0.1, 4, "winner") is None
    assert best_after(3, 2.0, 1, "winner") == (3, 1)
    assert best_after(4, 3.0, 2, "winner") == (4, 2)
    assert best_after(5, 1.0, 3, "trial") == best_after(6, None, 3, "default") == (4, 2)
    assert best_after(7, 4.0, 3, "winner") == (7, 3)


def test_what_a_report_reads(store, program, target, measured):
    made = [measured(2.0, reference=4), measured(None), *(measured(role="winner") for _ in "ab")]
    add_all(store, program, made)
    assert store.trial_shares(program.hash, target, 1) == [0.5, None]
    assert (store.failures(9), store.failures(9, ["another"])) == ([made[1]], [])
    assert store.last_winners() == made[-1:]
    assert store.measurement(measurement_key(made[1])[:8]) == made[1]
    for suite, each in zip("aba", made, strict=False):
        store.add_night(suite, each.time, str(each.seconds))
    assert ([*store.nights("a")], [*store.nights()]) == (["1.0", "2.0"], ["1.0", "None", "2.0"])


def test_kernels_are_found_across_programs(store, program, target, measured, monkeypatch):
    monkeypatch.setattr("fusetune.db.store._MOST_PARAMETERS", 2)
    other = fusetune.trace(lambda x: x + 1, fusetune.spec("f32[4]"))
    wanted = add_all(store, program, [measured(kernels=keys) for keys in ("a", "ab", "bc")])
    wanted += add_all(store, other, [measured(kernels="a", program=other.hash)])
    store.add(program, measured(kernels="c"))
    store.add(program, measured(None))
    store.add(program, measured(kernels="a", codegen_version=2))
    store.add(program, measured(kernels="a", target=replace(target, threads=1)))
    assert store.measurements_of_kernels(["a", "b"], target, 1) == wanted
    assert store.measurements_of_kernels(["a", "b"], target, 1, limit=3) == wanted[1:]
    assert store.measurements_of_kernels([], target, 1) == []


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_the_queries_of_a_tuning_run_scan_no_table(store, program, target, measured):
    store.add(program, measured())
    plans = []

    def explain(connection, cursor, statement, parameters, context, many):
        steps = cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
        plans.append(" ".join(step[-1] for step in steps))

    event.listen(Engine, "before_cursor_execute", explain)
    try:
        store.best(program.hash, target, 1)
        store.measurements_of_kernels(["k"], target, 1)
        store.measurements(program.hash, target, 1)
    finally:
        event.remove(Engine, "before_cursor_execute", explain)
    assert len(plans) == 8
    assert not any("SCAN" in plan for plan in plans)
    for winners in plans[:2]:  # which alone are sorted
        assert "ix_measurements_schedule" in winners
        assert "role=?" in winners
    assert not any("TEMP B-TREE" in plan for plan in plans[2:5])


def test_wrong_uses_and_damaged_rows_are_errors(store, program, measured):
    with pytest.raises(StoreError, match="no program with the hash abc"):
        store.program("abc")
    with pytest.raises(ValueError, match="not of double"):
        store.add(program, measured(program="abc"))
    store.add(program, measured())
    with store.database.writing() as connection:
        connection.exec_driver_sql("UPDATE measurements SET timings = '[{'")
    with pytest.raises(StoreError, match="cannot be read"):
        store.measurements()
