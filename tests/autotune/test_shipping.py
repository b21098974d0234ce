import json
import os
import subprocess
import sys
import warnings
import zipfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.invented import InventedMachines

import fusetune
from fusetune import PerformanceWarning, Schedule
from fusetune.autotune.measuring import opening
from fusetune.autotune.nightly import locking
from fusetune.autotune.nightly.loading import workload_of
from fusetune.autotune.shipping.carrying import winner_of
from fusetune.autotune.shipping.lockfile import lockfile_text, read_lockfile
from fusetune.autotune.shipping.recording import read_recording
from fusetune.autotune.sources.arguments import load_program
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.plugins import built_in_model, load_cost_model
from fusetune.db.measurement import Measurement, Timing
from fusetune.db.store import Store

TARGET = host_target(2)
X = np.random.default_rng(0).random((512, 300), "f4")
MARKED = Schedule(tile_sizes=(24,), unroll=3, tail="peel")  # which no model would choose


def norm(x, eps=1e-5):
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + eps)


def is_marked(kernel):
    return any(each.tail == "peel" for each in kernel.schedule.kernels.values())


def locked(folder, *targets, schedule=MARKED):
    winners = [winner_of(fusetune.trace(norm, X), schedule, each) for each in targets or [TARGET]]
    (file := folder / "schedules.lock").write_text(lockfile_text(winners))
    return file


def stored(db, program, target=TARGET, schedule=MARKED):
    schedule, timing = (
        winner_of(program, schedule, target).schedule,
        Timing(program.typical_sizes, (1.0,), ()),
    )
    with Store.open(db) as store:
        where = program.hash, schedule, target, CODEGEN_VERSION
        store.add(program, Measurement(*where, "ok", (timing,), role="winner"))
    return db


@pytest.fixture(params=["lockfile", "db"])
def place(request, tmp_path):
    def make(target=TARGET):
        if request.param == "lockfile":
            return {"lockfile": locked(tmp_path, target)}
        return {"db": stored(tmp_path / "t.db", fusetune.trace(norm, X), target)}

    return make


@pytest.mark.parametrize(
    ("args", "target", "kind", "words"),
    [
        ((X,), TARGET, "exact", "tuned for it"),
        (
            (X,),
            replace(TARGET, model="another", caches=(*TARGET.caches[:2], 1 << 27)),
            "exact",
            "tuned for it",
        ),
        ((X,), replace(TARGET, threads=3), "nearest", "another count of threads"),
        ((X,), replace(TARGET, cpu="other"), "nearest", "another kind of CPU"),
        ((X[:511],), TARGET, "nearest", "other arguments"),
        ((X, 1e-5), TARGET, "nearest", "other arguments"),
    ],
)
def test_a_near_miss_keeps_its_tuning(place, args, target, kind, words):
    f = fusetune.jit(norm, threads=2, require_tuned=True, **place(target))
    assert_allclose(f(*args), norm(*args), rtol=1e-5)
    (kernel,) = f.kernels
    assert (kernel.origin.kind, is_marked(kernel)) == (kind, True)
    assert words in f.explain(*args)


@pytest.mark.parametrize(("tuned", "called"), [(64, 61), (61, 64)])
def test_layers_keep_their_tuning_across_the_length_at_which_rows_merge(tmp_path, tuned, called):
    w = np.random.default_rng(1).random((48, 48), "f4")

    def layers(x):
        return np.maximum(np.maximum(x @ w, 0) @ w, 0) @ w

    x = np.random.default_rng(0).random((4, 64, 48), "f4")
    winner = winner_of(fusetune.trace(layers, x[:, :tuned].copy()), Schedule(tail="peel"), TARGET)
    (file := tmp_path / "schedules.lock").write_text(lockfile_text([winner]))
    kernel = fusetune.compile(layers, x := x[:, :called].copy(), threads=2, lockfile=file)
    assert (kernel.origin.kind, is_marked(kernel)) == ("nearest", True)
    assert_allclose(kernel(x), layers(x), rtol=1e-5)


def test_the_tuned_shape_after_three_others(place):
    f = fusetune.jit(norm, threads=2, **place())
    for rows in (400, 450, 500, 512):
        f(X[:rows])
    assert [each.origin.kind for each in f.kernels] == ["nearest"] * 3 + ["exact"]


def test_the_model_keeps_its_own_choice_if_that_is_clearly_better(tmp_path):
    file = locked(tmp_path, schedule=Schedule(vector_width=1))
    assert fusetune.compile(norm, X, threads=2, lockfile=file).origin.kind == "exact"
    origin = fusetune.compile(norm, X[:500], threads=2, lockfile=file).origin
    assert origin.kind == "model"
    assert "the model rates its own choice" in str(origin)


def test_another_order_in_memory_is_named(tmp_path):
    f, x = fusetune.jit(norm, threads=2, lockfile=locked(tmp_path)), np.asfortranarray(X)
    assert_allclose(f(x), norm(x), rtol=1e-5)
    assert "norm(f32[512,300])" in str(f.kernels[0].origin)


def test_fusion_follows_the_order_of_ops(tmp_path):
    last = fusetune.trace(norm, X).ops[-2].id
    file = locked(tmp_path, schedule=replace(MARKED, edges={str(last): "materialise"}))
    kernel = fusetune.compile(norm, X, 1e-5, threads=2, lockfile=file)
    assert kernel.schedule.edges == {str(kernel.program.ops[-2].id): "materialise"}
    assert kernel.program.ops[-2].id != last


def test_a_miss_can_be_an_error(tmp_path, monkeypatch):
    f = fusetune.jit(lambda x: np.tanh(x) + 1, lockfile=locked(tmp_path), require_tuned=True)
    for _ in range(2):
        with pytest.raises(fusetune.NotTunedError, match="has no entry like it"):
            f(X)
    monkeypatch.setenv("FUSETUNE_REQUIRE_TUNED", "1")
    with pytest.raises(fusetune.NotTunedError, match="no lock file was named"):
        fusetune.compile(norm, X)


@pytest.mark.parametrize(
    ("variable", "content", "words"),
    [
        ("FUSETUNE_DB", None, "no such file"),
        ("FUSETUNE_DB", "x" * 5000, "not a database"),
        ("FUSETUNE_LOCKFILE", None, "No such file"),
        ("FUSETUNE_LOCKFILE", "<<<<<<< HEAD", "line 1"),
        ("FUSETUNE_LOCKFILE", "fusetune_lock = 2", "a newer fusetune"),
        ("FUSETUNE_LOCKFILE", "fusetune_lock = 1\n[[schedule]]", "damaged"),
        ("FUSETUNE_COST_MODEL", None, "no cost model"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_what_was_named_and_cannot_be_read_warns(tmp_path, monkeypatch, variable, content, words):
    monkeypatch.setenv(variable, str(file := tmp_path / "typo"))
    if content:
        file.write_text(content)
    with pytest.warns(PerformanceWarning, match=words):
        assert fusetune.jit(lambda x: x * 2 + 1)(X)[0, 0] == X[0, 0] * 2 + 1


def test_the_environment_selects_a_model(tmp_path, monkeypatch):
    (model := built_in_model()).save(tmp_path / "model.json")
    monkeypatch.setenv("FUSETUNE_COST_MODEL", str(tmp_path / "model.json"))
    assert load_cost_model().name == str(tmp_path / "model.json")
    assert load_cost_model("learned") is model


def test_a_lock_file_as_package_data_and_as_editors_save_it(tmp_path):
    winners = read_lockfile(file := locked(tmp_path, TARGET, replace(TARGET, cpu="a")))
    assert lockfile_text(winners[::-1]) == file.read_text()
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as package:
        package.writestr("s.lock", "\ufeff" + file.read_text().replace("\n", "\r\n"))
    with warnings.catch_warnings(action="error"):
        kernel = fusetune.compile(
            norm, X, threads=2, lockfile=zipfile.Path(tmp_path / "p.zip", "s.lock")
        )
    assert kernel.origin.kind == "exact"


SERVE = """
import multiprocessing, sys, numpy as np, fusetune
W = np.full((40, 40), 123.456, "f4") + np.eye(40, dtype="f4")

@fusetune.jit
def scores(x, user):
    return np.tanh(x["secret key"] * 3) + 1

def serve(rows):
    for _ in range(5):
        scores({"secret key": np.full((rows, 100), 654.321, "f4")}, "secret name")

if __name__ == "__main__":
    for rows in (50, 60, 70, 71, 9000):
        serve(rows)
    (child := multiprocessing.get_context("fork").Process(target=serve, args=(50,))).start()
    child.join()
    product = fusetune.compile(lambda x: x @ W, W)
    product(W)
    print(*(each.origin.kind for each in (*scores.kernels, product)), "sqlalchemy" in sys.modules)
"""


def test_from_a_recorded_run_to_a_release(cli, monkeypatch):
    def serve(**variables):
        env = {name: value for name, value in os.environ.items() if name != "FUSETUNE_DB"}
        return subprocess.check_output(
            [sys.executable, "serve.py"], env=env | variables, text=True
        ).split()

    Path("serve.py").write_text(SERVE)
    assert serve(FUSETUNE_RECORD="recorded") == ["model"] * 5 + ["False"]
    found = read_recording(Path("recorded"))
    assert sorted(each.calls for each in found) == [1, 5, 5, 10, 10]
    texts = "".join(each.read_text() for each in Path("recorded").iterdir())
    assert not [word for word in ("secret", "654.3", "123.4", str(Path.cwd())) if word in texts]
    assert all(
        json.loads(n.read_text())["weights"] in ([], [None]) for n in Path().glob("*/*.program")
    )

    machines = InventedMachines()
    monkeypatch.setattr(opening, "open_machines", lambda *_: nullcontext(machines))
    results = cli.json("tune recorded --trials 2")
    assert [each["trials"] for each in results] == [2] * 5
    assert sum(each["weight"] for each in results) == pytest.approx(1)
    monkeypatch.setattr(
        locking, "load_unchecked", lambda entry, folder, _: workload_of(entry, folder)
    )
    assert len(cli.json("lock recorded")["added"]) == 5
    kinds = serve(FUSETUNE_LOCKFILE="schedules.lock", FUSETUNE_REQUIRE_TUNED="1")
    assert set(kinds) <= {"exact", "nearest", "False"}


@pytest.mark.exhaustive
def test_locking_merges_kinds_of_cpu_and_drops_what_has_left(cli):
    def suite(*shapes):
        tables = (f'[[workload]]\nsource = "k.py:softmax"\nargs = "{each}"\n' for each in shapes)
        Path("suite.toml").write_text("".join(tables))

    program = load_program("k.py:softmax", ["f32[64,70]"])
    suite("f32[64,70]")
    for db, cpu in (("a.db", "znver3"), ("b.db", "icelake-server")):
        stored(db, program, replace(TARGET, cpu=cpu))
        assert cli(f"lock suite.toml --db {db} --check").status == 1
        cli.out(f"lock suite.toml --db {db}")
    assert [each.machine.cpu for each in read_lockfile("schedules.lock")] == [
        "icelake-server",
        "znver3",
    ]
    before = Path("schedules.lock").read_text().splitlines()
    stored("c.db", program, replace(TARGET, cpu="znver3"), replace(MARKED, tile_sizes=(8,)))
    assert len(cli.json("lock suite.toml --db c.db")["changed"]) == 1
    assert len(set(Path("schedules.lock").read_text().splitlines()) - set(before)) in (1, 2)
    suite("f32[65,70]")
    assert "no tuned schedule of softmax" in cli.error("lock suite.toml --db c.db")
    assert len(read_lockfile("schedules.lock")) == 2
    stored("c.db", load_program("k.py:softmax", ["f32[65,70]"]))
    assert len(cli.json("lock suite.toml --db c.db")["removed"]) == 2
    line = "k.py:softmax --arg f32[66,70] --lockfile"
    assert "carried over from softmax(f32[65,70])" in cli.out(
        f"build {line} schedules.lock --out lib"
    )
    assert "cannot be read" in cli.error(f"show {line} typo.lock")
