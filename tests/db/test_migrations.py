import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from fusetune.db import tables
from fusetune.db.location import locate
from fusetune.db.store import Store


def assert_current(db):
    engine = create_engine(locate(db).url)
    with engine.connect() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": tables.VERSION_TABLE}
        )
        assert context.get_current_revision() == tables.SCHEMA_VERSION
        assert compare_metadata(context, tables.metadata) == []
    engine.dispose()


def test_the_migrations_make_the_tables(db, store):
    assert_current(db)


@pytest.mark.parametrize("version", range(1, int(tables.SCHEMA_VERSION) + 1))
def test_a_database_of_each_version_still_serves(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((Path(__file__).parent / f"schemas/{version}.sql").read_text())
    with Store.open(tmp_path / "old.db") as store:
        crash, winner = stored = store.measurements()
        assert (crash.status, crash.message) == ("crash", "SIGSEGV")
        assert (winner.seconds, winner.schedule.tile_sizes) == (0.5, (2, 8))
        assert store.best(winner.program, winner.target, 1) == winner
        assert store.measurements_of_kernels(["k"], winner.target, 1) == [winner]
        assert list(store.nights("suite")) == ["{}"] * (version > 1)
        program = store.program(winner.program)
        assert (program.name, program.hash) == ("double", winner.program)
        store.add(program, winner)
        assert store.measurements() == stored  # its key is still derived in the same way
    assert_current(tmp_path / "old.db")


def test_an_interrupted_migration_leaves_nothing_half_made(db, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("alembic.op.create_index", interrupted)
        Store.open(db)
    Store.open(db).close()
    assert_current(db)
