import os
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.forking import holds_in_a_child, paused_in

import fusetune
from fusetune import Schedule
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.backend.jit import llvm_binding
from fusetune.compiler.runtime.cache import DiskCache, open_cache, source_digest
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.lookup import best_schedule
from fusetune.db.measurement import Measurement, Timing
from fusetune.db.store import Store

X = np.arange(12, dtype="f4").reshape(3, 4)
TARGET = host_target()


def centre(x):
    return x - x.max(1, keepdims=True)


def add(db, unroll, seconds, role="trial", day=1):
    program = fusetune.trace(centre, X)
    outcome = ("ok", (Timing((), (seconds,), ()),)) if seconds else ("crash",)
    where = program.hash, Schedule(unroll=unroll), TARGET, CODEGEN_VERSION
    with Store.open(db) as store:
        time = datetime(2026, 1, day, tzinfo=UTC)
        store.add(program, Measurement(*where, *outcome, role=role, time=time))
        best = store.best(program.hash, TARGET, CODEGEN_VERSION)
    return program.hash, best and best.schedule


def schedule_from(db):
    f = fusetune.jit(centre, db=db)
    assert_array_equal(f(X), centre(X))
    return f.kernels[0].schedule


def test_the_quick_lookup_agrees_with_the_store(tmp_path):
    db = tmp_path / "a #b.db"
    rows = [(None, "winner"), (3.0,), (2.0,), (2.0,), (5.0, "winner", 2), (4.0, "winner", 1)]
    for unroll, row in enumerate([*rows, (6.0, "winner", 2), (1.0,)], 1):
        program, best = add(db, unroll, *row)
        for name in (db, str(db), f"sqlite:///{db}", f"sqlite+pysqlite:///{db}"):
            assert best_schedule(name, program, TARGET, CODEGEN_VERSION) == best
    assert schedule_from(db) == best == Schedule(unroll=7)
    assert best_schedule(db, program, TARGET, CODEGEN_VERSION + 1) == best
    assert best_schedule(db, program, TARGET, CODEGEN_VERSION - 1) is None
    assert best_schedule(db, program, host_target(TARGET.threads + 1), CODEGEN_VERSION) is None
    assert os.listdir(tmp_path) == [db.name]


@pytest.mark.filterwarnings("ignore:the database")
def test_no_database_stops_a_call(tmp_path, monkeypatch):
    monkeypatch.setattr("fusetune.db.lookup._PATIENCE_SECONDS", 0.05)
    default = schedule_from(tmp_path / "missing.db")
    assert not os.listdir(tmp_path)
    (tmp_path / "damaged.db").write_bytes(b"x" * 5000)
    add(locked := tmp_path / "locked.db", 3, 1.0)
    with closing(sqlite3.connect(locked)) as other:
        other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        for db in (locked, tmp_path / "damaged.db", tmp_path, "sqlite://", "nonsense://"):
            assert schedule_from(db) == default


@pytest.mark.filterwarnings("ignore:the database")
def test_tuning_stores_and_takes_effect(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSETUNE_CACHE", str(tmp_path / "unused"))

    @dataclass
    class Model:
        w: np.ndarray

        @fusetune.jit(db=tmp_path / "tuning.db", cache=False, threads=2)
        def forward(self, x):
            return x * self.w

    model = Model(X)
    model.forward(X)
    kernel = model.forward.tune(X, trials=1)
    assert_array_equal(model.forward(X + 1), (X + 1) * X)
    assert model.forward.kernels[-1] is kernel
    stored = best_schedule(
        tmp_path / "tuning.db", kernel.program.hash, kernel.target, CODEGEN_VERSION
    )
    assert stored == kernel.schedule
    assert not (tmp_path / "unused").exists()


@pytest.mark.exhaustive
def test_each_kernel_of_a_call_is_tuned_and_found_again(tmp_path):
    def ranked(x):
        return (x * 2 + 1).argsort() * 3 - 1

    db, x = tmp_path / "tuning.db", X.T
    (f := fusetune.jit(ranked, db=db)).tune(x, trials=2)
    assert_array_equal((later := fusetune.jit(ranked, db=db))(x), ranked(x))
    winners = [best_schedule(db, k.program.hash, TARGET, CODEGEN_VERSION) for k in f.kernels]
    assert len(winners) == 2
    assert [each.schedule for each in later.kernels] == winners


def test_a_hit_needs_no_planning_and_damage_is_a_miss(tmp_path, monkeypatch):
    def lookup(x, ids):
        return centre(x * np.arange(4.0))[ids]

    def check():
        f = fusetune.jit(lookup, cache=tmp_path)
        assert_array_equal(f(X, np.array([2, 0])), lookup(X, [2, 0]))
        with pytest.raises(IndexError, match="out of bounds"):
            f(X, np.array([2, 9]))

    check()
    entries = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with monkeypatch.context() as patch:
        patch.delattr(pipeline, "partition")
        check()
    for damage in (lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])):
        for path, data in entries.items():
            path.write_bytes(damage(data))
        check()
        assert entries == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_hit_imports_no_compiler(tmp_path):
    script = """if True:
        import sys, numpy as np, fusetune
        x = np.ones((2000, 500))
        assert fusetune.jit(lambda x: np.exp(x).sum(1), threads=2)(x).shape == (2000,)
        print(sorted({"fusetune.compiler.pipeline", "sqlalchemy"} & sys.modules.keys()))
    """
    add(tmp_path / "tuning.db", 3, 1.0)
    env = {"FUSETUNE_CACHE": str(tmp_path / "cache"), "FUSETUNE_DB": str(tmp_path / "tuning.db")}
    command = [sys.executable, "-c", script]
    runs = [subprocess.check_output(command, env=os.environ | env, text=True) for _ in range(2)]
    assert runs == ["['fusetune.compiler.pipeline']\n", "[]\n"]


def test_a_cache_that_cannot_be_written_is_a_miss(tmp_path):
    (tmp_path / "file").touch()
    assert_array_equal(fusetune.jit(centre, cache=tmp_path / "file" / "cache")(X), centre(X))


@pytest.mark.parametrize("limit", [{"most_entries": 3}, {"most_bytes": 3500}])
def test_the_least_recently_used_entry_goes(tmp_path, limit):
    cache = DiskCache(tmp_path, **limit)
    (tmp_path / "notes.txt").write_text("not ours")
    for key in "abc":
        cache.put(bytes(1000), key)
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    assert cache.get("a") == cache.get("c") == bytes(1000)
    cache.put(bytes(1000), "d")
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]
    assert (tmp_path / "notes.txt").exists()


def test_the_environment_moves_or_disables_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSETUNE_CACHE", str(tmp_path))
    assert open_cache().folder == tmp_path
    monkeypatch.setenv("FUSETUNE_CACHE", "off")
    assert open_cache() is None


def test_an_edit_changes_the_digest(tmp_path):
    (tmp_path / "emit.py").write_text("a")
    before = source_digest.__wrapped__(tmp_path)
    (tmp_path / "emit.py").write_text("b")
    assert source_digest.__wrapped__(tmp_path) != before


def test_many_first_calls_compile_once(jit):
    f, start = jit(centre), threading.Barrier(6)

    def call(_):
        start.wait()
        return f(X).tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, range(6))) == [centre(X).tolist()] * 6
    assert len(f.kernels) == 1


def a_forked_child_compiles(f):
    return holds_in_a_child(lambda: all((f(x) == centre(x)).all() for x in (X, X[:2])))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_frees_code(jit):
    llvm, reached = llvm_binding(), threading.Event()
    context = llvm.create_context()

    def pause():
        if not reached.is_set():
            reached.set()
            time.sleep(0.2)

    llvm.ffi.register_lock_callback(pause, int)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(context.close)
            assert reached.wait(20)
            assert a_forked_child_compiles(jit(centre))
    finally:
        llvm.ffi.unregister_lock_callback(pause, int)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("moment", ["block", "hash", "to_object_code"])
def test_a_fork_during_a_compile(jit, moment):
    f = jit(centre)
    with paused_in(moment, f, X) as pending:
        assert a_forked_child_compiles(f)
        assert_array_equal(pending.result(), centre(X))
