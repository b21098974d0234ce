import itertools
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import fusetune
from fusetune.compiler.backend.host import host_target
from fusetune.db.interrupts import release_locks
from fusetune.db.location import locate
from fusetune.db.measurement import Measurement
from fusetune.db.store import NoStoreError, Store, StoreError


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_default_is_the_variable_else_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("fusetune.db.location.user_data_path", lambda name: tmp_path / "a" / name)
    monkeypatch.setenv("FUSETUNE_DB", "")
    with pytest.raises(NoStoreError):
        Store.open(create=False)
    assert not contents(tmp_path)
    Store.open().close()
    assert (tmp_path / "a/fusetune/tuning.db").exists()
    monkeypatch.setenv("FUSETUNE_DB", f"sqlite:///{tmp_path}/chosen.db")
    Store.open().close()
    assert (tmp_path / "chosen.db").exists()


@pytest.mark.parametrize("name", ["é 100%.db", "what?mode=ro#.db", ":memory:", "me@home.db"])
def test_a_path_is_taken_as_it_is(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Store.open(name).close()
    assert list(contents(tmp_path)) == [name]


def newer(path):
    Store.open(path).close()
    execute(path, "UPDATE fusetune_version SET version_num = '999'")


def truncated(path):
    Store.open(path).close()
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize("create", [True, False])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("\n"), "is not a fusetune database"),
        (lambda path: path.write_text("some notes\n" * 500), "is not a fusetune database"),
        (lambda path: execute(path, "CREATE TABLE programs (x)"), "is not a fusetune database"),
        (lambda path: execute(path, "CREATE TABLE alembic_version (x)"), "is not a fusetune"),
        (newer, "schema version 999.*upgrade fusetune"),
        (truncated, "malformed"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_untouched(tmp_path, make, message, create):
    make(tmp_path / "x.db")
    before = contents(tmp_path)
    with pytest.raises(StoreError, match=message):
        Store.open(tmp_path / "x.db", create)
    assert contents(tmp_path) == before


def test_wrong_places_are_refused_and_nothing_is_made(tmp_path):
    for db, message in [
        (tmp_path, "is a folder"),
        (tmp_path / "missing/x.db", "there is no folder"),
        (tmp_path / ("long" * 100), "cannot open"),
        ("", "not a name"),
        (3, "a path or a URL"),
    ]:
        with pytest.raises(StoreError, match=message):
            Store.open(db)
    assert not contents(tmp_path)


def test_reading_never_creates(tmp_path):
    (tmp_path / "empty.db").touch()
    for db in (tmp_path / "x.db", f"sqlite:///{tmp_path}/x.db", tmp_path / "empty.db"):
        with pytest.raises(NoStoreError, match="there is no database at"):
            Store.open(db, create=False)
    assert contents(tmp_path) == {"empty.db": b""}


@pytest.mark.parametrize(
    "url",
    [
        "nonsense://me:secret@localhost/x",
        "postgresql+nodriver://me:secret@localhost/x",
        "postgresql+nodriver://localhost/x?password=secret",
        "postgresql+nodriver://me:p@secret@localhost/x",
        "postgresql+nodriver://me:secret/x",
        "postgresql:/me:secret@localhost/x",
        "me:secret@localhost/x",
        "sqlite://me:secret@x.db",
    ],
)
def test_a_bad_url_gets_one_line_without_its_password(url):
    with pytest.raises(StoreError) as caught:
        Store.open(url)
    assert "secret" not in str(caught.value)
    assert "\n" not in str(caught.value)
    assert caught.value.__cause__ is None


def test_a_password_is_cut_from_what_a_driver_says():
    location = locate("postgresql://me:one@localhost/x?password=two")
    assert location.without_password("tried one, two") == "tried ***, ***"


def test_a_locked_database_can_be_read_and_a_write_gives_up(
    tmp_path, program, measured, monkeypatch
):
    monkeypatch.setattr("fusetune.db.database.BUSY_SECONDS", 0.01)
    with Store.open(tmp_path / "x.db") as store, closing(sqlite3.connect(str(store))) as other:
        other.execute("BEGIN IMMEDIATE")
        assert store.measurements() == []
        with pytest.raises(StoreError, match=r"cannot write to .* locked"):
            store.add(program, measured())
        other.rollback()
        store.add(program, measured())
        assert len(store.measurements()) == 1


def test_threads_share_a_store(store, program, measured):
    made = [measured() for _ in range(20)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: store.add(program, each), made))
    assert store.measurements() == made


WRITERS = """
import os, sys
from dataclasses import replace
import fusetune.db.migrations
from fusetune.compiler.ir.program import Program
from fusetune.db.measurement import Measurement
from fusetune.db.store import Store

program, measurement = Program.from_json(sys.argv[2]), Measurement.from_json(sys.argv[3])
for writer in range(8):
    if os.fork() == 0:
        with Store.open(sys.argv[1]) as store:
            for number in range(25):
                store.add(program, replace(measurement, run=f"{writer}.{number}"))
        sys.exit()
sys.exit(any([os.wait()[1] for _ in range(8)]))
"""


@pytest.mark.parametrize("looks", [1, 2, 3])
def test_another_process_creates_the_database_between_two_looks(tmp_path, monkeypatch, looks):
    made, file, stat, count = tmp_path / "made.db", tmp_path / "t.db", Path.stat, itertools.count(1)
    Store.open(made).close()

    def look(path, **options):
        try:
            return stat(path, **options)
        finally:
            if path == file and next(count) == looks:
                made.rename(file)

    monkeypatch.setattr(Path, "stat", look)
    Store.open(file).close()
    assert not made.exists()


@pytest.mark.exhaustive
def test_eight_processes_create_and_write_one_database_at_once(db, program, measured):
    arguments = [db, program.to_json(), measured().to_json()]
    subprocess.run([sys.executable, "-c", WRITERS, *arguments], check=True)
    with Store.open(db) as store:
        assert len({each.run for each in store.measurements()}) == 200


def test_opening_a_current_database_does_not_import_alembic(db, store):
    script = (
        "import sys; from fusetune.db.store import Store; Store.open(sys.argv[1]).close();"
        "sys.exit('alembic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, db]).returncode == 0


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_write_works_after_an_interrupt_at_any_point_of_another(tmp_path, monkeypatch):
    monkeypatch.setattr("fusetune.db.database.BUSY_SECONDS", 0.02)
    program, numbers = fusetune.trace(abs, fusetune.spec("f32[3]")), itertools.count()

    def add():
        where = program.hash, fusetune.Schedule(), host_target(1), 1
        store.add(program, Measurement(*where, "crash", message=str(next(numbers))))

    def strike(*_):
        if not next(calls_left):
            raise KeyboardInterrupt

    with Store.open(tmp_path / "t.db") as store:
        add()
        struck = 0
        for point in range(0, 1200, 23):
            calls_left = itertools.count(point, -1)
            sys.settrace(strike)
            try:
                add()
                sys.settrace(None)
            except KeyboardInterrupt as interrupt:
                release_locks(interrupt)
                add()
                struck += 1
        assert len(store.measurements()) > struck > 30
