"""A program with loops is tuned kernel by kernel, and confirmed on a few steps."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fusetune
from fusetune.autotune.learning.dataset import dataset_of
from fusetune.autotune.learning.records import Records
from fusetune.autotune.measuring.bench import Bench
from fusetune.autotune.search.tasks import Tasks
from fusetune.autotune.shortening import shortened, timed_steps, with_limit
from fusetune.autotune.workload import Workload
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.oracle.interpreter import interpret
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.choice import Estimator
from fusetune.db.measurement import Measurement, Timing
from fusetune.db.store import Store

TARGET = host_target()
U = np.random.default_rng(0).uniform(1, 2, (41, 43))
NOISE = np.random.default_rng(3)
SOURCE = """
import numpy as np

def smooth(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] = np.tanh(u[2:] + u[:-2]) + u[1:-1] / 4
    return u

def three_ways(u):
    sums, z = np.zeros(len(u)), u
    for i in range(len(u)):
        sums[i] = u[i].sum()
    for _ in range(100):
        z = z * u + 1
    while sums.max() > 1:
        sums = sums / 2
    return sums, z

def endless(u):
    while u.sum() < u.sum() + 1:
        u = np.sin(u)
    return u
"""


def smooth(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] = np.tanh(u[2:] + u[:-2]) + u[1:-1] / 4
    return u


def eliminate(a):
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k] / a[k, k], a[k, k + 1 :])
    return a


def walk(x, steps):
    for _ in range(steps):
        x = x * np.exp(NOISE.standard_normal(x.shape) / 100)
    return x


def store_winner(db, program, schedule):
    timing = Timing(program.typical_sizes, (1.0,), ())
    where = program.hash, schedule, TARGET, CODEGEN_VERSION
    with Store.open(db) as store:
        store.add(program, Measurement(*where, "ok", (timing,), 1.0, role="winner"))
        assert store.program(program.hash) == program


def test_a_shortened_program_has_the_same_kernels_and_is_checked():
    workload = Workload.of(smooth, U, 10**9)
    program, bench = workload.program, Bench(workload, TARGET)
    assert workload.steps == timed_steps(fusetune.trace(smooth, U, 10**12)) < 10**4
    assert workload.numpy_seconds() is None
    kernel = bench.build(fusetune.Schedule())
    parts = pipeline.partition(program, fusetune.Schedule(), TARGET)
    assert kernel.keys == tuple(group.key for group in parts.groups)
    np.testing.assert_allclose(kernel.run(with_limit([U], 5))[0], smooth(U, 5), 1e-14)
    (reference,) = workload.references
    assert reference.mismatch([smooth(U, 3)]) is None
    assert reference.mismatch([smooth(U, 3) * (1 + 1e-12)])


def test_a_folded_loop_is_cut_to_one_round():
    def counting(x):
        for _ in range(10**6):
            x = x + 1
        return x

    short = shortened(fusetune.trace(counting, np.zeros(3)))
    assert interpret(short, with_limit([np.zeros(3)], 3))[0].tolist() == [64] * 3


def test_kernels_count_by_their_runs_and_stand_alone_with_local_symbols():
    (jitted := fusetune.jit(eliminate))(np.eye(101))
    estimator = Estimator(jitted.kernels[0].program, TARGET, AnalyticalModel())
    tasks = Tasks(estimator, fusetune.Schedule(), lambda _: [], seed=0)
    tasks.weigh(Measurement("", fusetune.Schedule(), TARGET, 1, "crash"))
    first = tasks.next_task()
    assert tasks.fusion.tasks[first] == 100
    assert [size for _, size in first.program.typical_sizes] == [50]
    assert fusetune.Program.from_json(first.program.to_json()) == first.program


def test_jit_finds_a_schedule_for_other_counts_and_from_a_trace(tmp_path):
    def used(steps):
        jitted = fusetune.jit(smooth, db=tmp_path / "t.db")
        np.testing.assert_allclose(jitted(U, steps), smooth(U, steps), 1e-13)
        (kernel,) = jitted.kernels
        return kernel

    traced = fusetune.trace(smooth, U, 100)
    (tanh,) = (op.id for op in traced.ops if op.body.uses("tanh"))
    apart = fusetune.Schedule(edges={str(tanh): "materialise"})
    plan = pipeline.plan(traced, replace(apart, unroll=3), TARGET)
    store_winner(tmp_path / "t.db", traced, plan.explicit(apart))
    kernel = used(70)
    assert kernel.program.hash != traced.hash
    assert kernel.keys == tuple(each.key for each in plan.partition.groups)
    assert kernel.schedule.kernels == plan.explicit(apart).kernels
    store_winner(tmp_path / "t.db", kernel.program, fusetune.Schedule(unroll=1))
    assert used(2000).schedule == fusetune.Schedule(unroll=1)


def test_show_says_how_each_loop_runs(cli):
    Path("loops.py").write_text(SOURCE)
    show = "show loops.py:three_ways --arg f64[70,9] --unroll 1"
    lines = cli.json(f"{show} --emit plan --explain")["explain"]
    fates = [line.split(": ")[1].split(" into")[0] for line in lines if line.startswith("loop")]
    assert fates == ["widened", "folded", "its steps run in order"]
    assert "about 64 times in a call" in cli.out(f"{show} --emit loops")


@pytest.mark.exhaustive
def test_a_kernel_is_pickled_and_takes_any_layout():
    kernel = pickle.loads(pickle.dumps(fusetune.compile(smooth, U.T, 70)))
    for given in (U.T, U.T.copy(), U.T.astype(">f8")):
        np.testing.assert_allclose(kernel.run([given])[0], smooth(U.T, 70), 1e-13)


@pytest.mark.exhaustive
def test_tuning_draws_nothing_from_a_global_generator(tmp_path):
    state = NOISE.bit_generator.state
    kernel = fusetune.jit(walk, db=tmp_path / "t.db").tune(U, 100, trials=3)
    assert kernel.program.has_flow
    assert NOISE.bit_generator.state == state
    assert set(fusetune.history(db=tmp_path / "t.db").status) == {"ok"}


@pytest.mark.exhaustive
def test_every_command_takes_a_program_with_loops(cli):
    Path("loops.py").write_text(SOURCE)
    source = "loops.py:smooth --arg f64[41,43] --arg 1000000000"
    facts = cli.json(f"tune {source} --trials 4 --db t.db")
    assert facts["statuses"] == {"ok": 4}
    assert facts["seconds"]["numpy"] is None
    steps = f"for up to {facts['steps']:,} steps of each loop"
    assert steps in cli.out("best --db t.db")
    assert steps in cli.out(f"replay {cli.json('history smooth --db t.db')[-1]['id']} --db t.db")
    assert f"({facts['steps']} steps)" in cli.out("history smooth --db t.db")
    for stage in ("ir", "schedule", "plan", "fused", "loops", "vector", "llvm", "asm"):
        assert cli.out(f"show {source} --db t.db --emit {stage} --explain")
    assert cli.json(f"collect {source} --candidates 2 --db c.db")["programs"] == 1
    with Store.open("t.db") as store:
        data = dataset_of(Records.of(store))
    assert len(data.rows) >= 4
    assert any("loops" in reason for reason in data.left_out)
    assert len(cli.json("run loops.py:three_ways --arg f64[70,9]")["results"]) == 2


@pytest.mark.exhaustive
def test_run_refuses_random_data_on_which_a_loop_goes_on(cli, monkeypatch):
    monkeypatch.setattr("fusetune.autotune.workload._PATIENCE", 1)
    Path("loops.py").write_text(SOURCE)
    assert "needs example arrays" in cli.error("run loops.py:endless --arg f64[999]")


@pytest.mark.exhaustive
def test_a_night_tunes_and_reports_a_loop(cli):
    Path("loops.py").write_text(SOURCE)
    workload = 'source = "loops.py:smooth"\nargs = ["f64[41,43]", "1000000000"]'
    Path("suite.toml").write_text(f'db = "t.db"\nbudget = "20s"\n[[workload]]\n{workload}\n')
    (result,) = cli.json("nightly suite.toml")["workloads"]
    assert result["trials"]
    assert result["status"] != "failed"
    cli.out("report --db t.db --out page.html")
    assert "steps of each loop" in Path("page.html").read_text()
