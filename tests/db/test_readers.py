"""A reader neither harms nor misses, whoever it is and whichever journal the file has."""

import os
import shutil
import sqlite3
import tempfile
import threading
import traceback
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import fusetune
from fusetune.cli.app import main
from fusetune.compiler.backend.host import host_target
from fusetune.db import journal
from fusetune.db.lookup import best_schedule
from fusetune.db.store import Store, StoreError

OWNER, OTHER = 61001, 61002
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


def start_as(user, step):
    """A fork, as that user may have no right to read this Python."""
    if child := os.fork():
        return child
    try:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
        step()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def run_as(user, step):
    assert os.waitpid(start_as(user, step), 0)[1] == 0


def execute(file, script):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(script)


class Shared:
    def __init__(self, folder, program, winner):
        self.folder, self.file = folder, folder / "t.db"
        self.program, self.winner = program, winner

    def look_up(self):
        winner = self.winner
        assert best_schedule(self.file, winner.program, winner.target, 1) == winner.schedule

    def read(self):
        self.look_up()
        with Store.open(self.file, create=False) as store:
            assert store.best(self.winner.program, self.winner.target, 1) == self.winner

    def write(self, run="another"):
        with Store.open(self.file) as store:
            store.add(self.program, replace(self.winner, role="repeat", run=run))

    def contents(self):
        return {each.name: each.read_bytes() for each in self.folder.iterdir()}


@pytest.fixture(params=["DELETE", "WAL"])
def shared(request, program, measured):
    with tempfile.TemporaryDirectory() as folder:  # other users cannot enter pytest's
        winner = measured(role="winner", schedule=fusetune.Schedule(rows=3), target=host_target(1))
        made = Shared(Path(folder), program, winner)
        with Store.open(made.file) as store:
            store.add(program, winner)
        execute(made.file, f"PRAGMA journal_mode = {request.param}")
        made.folder.chmod(0o777)
        made.file.chmod(0o644)
        if os.geteuid() == 0:
            os.chown(made.file, OWNER, OWNER)
        yield made


only_wal = pytest.mark.parametrize("shared", ["WAL"], indirect=True)


@as_root
def test_another_user_leaves_nothing_behind(shared):
    def read_and_try_to_write():
        shared.read()
        with pytest.raises(StoreError, match=r"cannot write to .* read-?only"):
            shared.write()

    before = shared.contents()
    run_as(OTHER, read_and_try_to_write)
    assert shared.contents() == before
    run_as(OWNER, shared.write)
    assert shared.contents()["t.db"][18:20] == b"\1\1"  # the header's mark of a rollback journal


@as_root
@pytest.mark.parametrize("user", [OWNER, OTHER])
def test_commands_read_a_database_in_a_read_only_folder(shared, user):
    with tempfile.TemporaryDirectory() as out:

        def commands():
            for line in ("history", "best --threads 1", f"db export {out}/{os.getpid()}.db"):
                assert main([*line.split(), "--db", str(shared.file)]) == 0
            assert main(["db", "merge", str(shared.file), "--db", f"{out}/m{os.getpid()}.db"]) == 0
            shared.read()

        os.chmod(out, 0o777)
        before = shared.contents()
        commands()  # which also imports what they need
        shared.folder.chmod(0o555)
        run_as(user, commands)
    assert shared.contents() == before


@as_root
@only_wal
def test_the_owner_is_let_in_after_an_earlier_release_locked_it_out(shared):
    run_as(OTHER, lambda: execute(shared.file, "SELECT * FROM programs"))
    assert Path(f"{shared.file}-wal").stat().st_uid == OTHER
    run_as(OWNER, shared.write)
    assert list(shared.contents()) == ["t.db"]
    run_as(OTHER, shared.read)


@as_root
@only_wal
@pytest.mark.parametrize("user", [OWNER, OTHER])
def test_what_a_killed_writer_left_in_its_log_is_read(shared, user):
    def die():
        connection = sqlite3.connect(shared.file)
        connection.executescript("UPDATE measurements SET run = 'logged'")
        os._exit(0)

    run_as(OWNER, die)
    before, shared.winner = shared.contents(), replace(shared.winner, run="logged")
    run_as(user, shared.read)
    assert shared.contents() | {"t.db-shm": b""} == before | {"t.db-shm": b""}
    run_as(OWNER, shared.write)
    assert list(shared.contents()) == ["t.db"]
    shared.read()


def test_a_lookup_waits_for_a_commit(shared):
    with closing(sqlite3.connect(shared.file, check_same_thread=False)) as writer:
        writer.executescript("BEGIN EXCLUSIVE; UPDATE programs SET name = 'new'")
        (timer := threading.Timer(0.1, writer.commit)).start()
        shared.look_up()
        timer.join()


@only_wal
def test_a_writer_keeps_the_log_that_another_has_open(shared):
    with closing(sqlite3.connect(shared.file)) as other:
        other.execute("SELECT * FROM programs").fetchall()
        shared.write()
        assert other.execute("SELECT count(*) FROM measurements").fetchall() == [(2,)]


@only_wal
def test_a_read_without_a_lock_is_not_trusted_after_a_write(shared):
    os.utime(shared.file, (1, 1))
    with pytest.raises(journal.ChangedError), journal.reading(shared.file, 1):
        shared.write()


@as_root
@pytest.mark.parametrize("lookups", [5, pytest.param(300, marks=pytest.mark.exhaustive)])
def test_sixteen_readers_beside_a_writer_miss_nothing(shared, lookups):
    def read():
        for _ in range(lookups):
            shared.look_up()

    def write():
        for number in range(lookups):  # first as an earlier release would, in the file's own mode
            execute(shared.file, f"UPDATE programs SET name = '{number}'")
        for number in range(lookups):
            shared.write(str(number))

    children = [start_as(user, read) for user in (OWNER, OTHER) * 8] + [start_as(OWNER, write)]
    assert [os.waitpid(each, 0)[1] for each in children] == [0] * 17
    assert {each.stat().st_uid for each in shared.folder.iterdir()} == {OWNER}


def test_an_older_schema_is_upgraded_only_by_a_write(tmp_path, cli):
    execute(old := tmp_path / "old.db", (Path(__file__).parent / "schemas/1.sql").read_text())
    before = Path(shutil.copy(old, "before.db")).read_bytes()
    assert cli.json("db merge old.db")["measurements"] == len(cli.json("history --db old.db")) == 2
    assert old.read_bytes() == before
    assert cli.json("db prune --keep 0 --db old.db")["measurements"] == 1
    assert len(cli.json("history --db old.db")) == 1
