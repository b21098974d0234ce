import pickle
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import fusetune
from fusetune.autotune import tuner
from fusetune.autotune.measuring.bench import Bench
from fusetune.autotune.measuring.worker import Worker
from fusetune.autotune.runs.run import winner_of
from fusetune.autotune.search.space import Space
from fusetune.autotune.workload import Workload
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.oracle.reference import Reference
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.choice import Estimator, choose_schedule
from fusetune.db.measurement import Measurement, Timing, drift_factors
from fusetune.db.store import Store

TARGET = host_target(2)
X = np.random.default_rng(0).uniform(-1, 1, (67, 45)).astype("f4")


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def run(store, **options):
    return tuner.run_tuning(Workload.of(softmax, X), store, TARGET, AnalyticalModel(), **options)


def made_up(program, schedule, seconds, **fields):
    keys = [group.key for group in pipeline.partition(program, schedule, TARGET).groups]
    timing = Timing((), (seconds,) * 3, tuple((key, seconds / len(keys)) for key in keys))
    return Measurement(program.hash, schedule, TARGET, 1, "ok", (timing,), **fields)


def test_a_crash_is_recorded_and_a_second_run_goes_on_from_the_first(tmp_path, monkeypatch):
    measure, calls = Worker.measure, []

    def crash_the_third(self, schedule, *limits):
        is_new = schedule not in calls
        calls.extend([schedule] * is_new)
        if is_new and len(calls) == 3:
            self._child.process.send_signal(signal.SIGSEGV)
        return measure(self, schedule, *limits)

    monkeypatch.setattr(Worker, "measure", crash_the_third)
    with Store.open(tmp_path / "tuning.db") as store:
        stored_at_once = []
        first = run(
            store,
            trials=5,
            seed=1,
            on_trial=lambda _: stored_at_once.append(
                sum(each.role == "trial" for each in store.measurements())
            ),
        )
        second = run(store, trials=3, seed=1)
        best = store.best(first.workload.program.hash, TARGET, CODEGEN_VERSION)

    assert stored_at_once == [1, 2, 3, 4, 5]
    assert [each.status for each in first.trials] == ["ok", "ok", "crash", "ok", "ok"]
    assert first.trials[2].seconds is None
    assert (first.earlier, second.earlier) == (0, 5)
    assert len({each.schedule for each in first.trials + second.trials}) == 8
    assert best.schedule == second.schedule
    assert second.tuned_seconds <= second.models_seconds


def test_a_run_of_no_trials_meets_the_winner_of_an_earlier_version(tmp_path):
    program, tuned = Workload.of(softmax, X).program, fusetune.Schedule(unroll=3)
    with Store.open(tmp_path / "tuning.db") as store:
        store.add(program, made_up(program, tuned, 1e-12, role="winner"))
        outcome = run(store, trials=0)
        timed = store.measurements(program.hash, TARGET, CODEGEN_VERSION)
    contest = [each for each in timed if each.role != "check"]
    assert [each.seconds for each in contest if each.schedule == tuned] == [outcome.former_seconds]
    assert 1e-12 < outcome.tuned_seconds <= outcome.former_seconds


@pytest.mark.exhaustive
def test_a_run_tunes_although_its_starting_points_are_stored_as_crashes(tmp_path):
    program, lost = Workload.of(softmax, X).program, "it took down three Dask workers"
    starts = [
        choose_schedule(Estimator(program, TARGET, AnalyticalModel())),
        pipeline.plan(program, fusetune.Schedule(), TARGET).explicit(fusetune.Schedule()),
    ]
    with Store.open(tmp_path / "tuning.db") as store:
        for each in starts:
            crash = Measurement(program.hash, each, TARGET, CODEGEN_VERSION, "crash", message=lost)
            store.add(program, crash)
        trials = run(store, trials=3, seed=0).trials
    assert [each.status for each in trials] == ["ok"] * 3
    assert trials[0].schedule == starts[0]


@pytest.mark.exhaustive
def test_a_winner_stored_meanwhile_is_met_even_if_it_once_timed_out(tmp_path):
    program = Workload.of(softmax, X).program
    tuned = pipeline.plan(program, odd := fusetune.Schedule(unroll=3), TARGET).explicit(odd)
    theirs = made_up(program, tuned, 1e-12, role="winner", reference=1.0)
    with Store.open(tmp_path / "tuning.db") as store:
        store.add(program, Measurement(program.hash, tuned, TARGET, CODEGEN_VERSION, "timeout"))
        theirs = replace(theirs, codegen_version=CODEGEN_VERSION)
        outcome = run(store, trials=1, on_trial=lambda _: store.add(program, theirs))
        assert store.best(program.hash, TARGET, CODEGEN_VERSION).schedule == outcome.schedule
        contest = [each for each in store.measurements() if each.run and each.role != "trial"]
    assert outcome.former_seconds in [each.seconds for each in contest if each.schedule == tuned]
    assert 1e-12 < outcome.tuned_seconds <= outcome.former_seconds


@pytest.mark.exhaustive
def test_a_pause_of_the_whole_machine_is_no_timeout():
    script = """if True:
        import os, signal, subprocess, numpy as np, fusetune
        from fusetune.autotune.measuring.worker import Worker
        from fusetune.autotune.workload import Workload
        from fusetune.compiler.backend.host import host_target

        with Worker(Workload.of(np.exp, np.ones(9)), host_target(1)) as worker:
            worker.measure([fusetune.Schedule()], 0, 60)
            us, child = os.getpid(), worker._child.process.pid
            os.kill(child, signal.SIGSTOP)
            line = f"sleep 0.2; kill -STOP {us}; sleep 2; kill -CONT {us} {child}"
            with subprocess.Popen(line, shell=True):
                print(worker.measure([fusetune.Schedule()], 0, 2)[0].status)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "ok\n"


def test_a_hang_is_a_timeout_and_the_worker_starts_again():
    workload = Workload.of(softmax, X[::2, ::-1])
    with Worker(workload, TARGET) as worker:
        assert worker.measure([fusetune.Schedule()], 0, 60)[0].status == "ok"
        hung = worker._child.process
        hung.send_signal(signal.SIGSTOP)
        assert worker.measure([fusetune.Schedule()], 0, 0.2)[0].status == "timeout"
        assert hung.poll() is not None
        assert worker.measure([fusetune.Schedule()], 0, 60)[0].status == "ok"


def test_a_workload_keeps_its_strides_and_alignment_in_another_process():
    array = X[1::2, ::-1]
    ((sent,),) = pickle.loads(pickle.dumps(Workload.of(softmax, array))).examples
    np.testing.assert_array_equal(sent, array)
    assert (sent.strides, sent.ctypes.data % 4096) == (array.strides, array.ctypes.data % 4096)


def test_a_wrong_result_gets_no_time():
    workload = Workload.of(softmax, X)
    workload.references[0] = Reference.of(workload.program, [X * 1.001])
    (measurement,) = Bench(workload, TARGET).measure([fusetune.Schedule()], 0)
    assert (measurement.status, measurement.seconds) == ("wrong_result", None)
    assert "result 0" in measurement.message


@pytest.mark.exhaustive
def test_tune_works_from_a_script_with_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np, fusetune\n"
        "print('started')\n"
        "kernel = fusetune.tune(lambda x: x * 2 + 1, np.ones(99), trials=2, db='tuning.db')\n"
        "print(kernel(np.ones(99)).sum())\n"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n297.0\n", "")


@pytest.mark.exhaustive
def test_the_search_covers_every_kind_of_knob_and_never_repeats():
    program = fusetune.trace(softmax, np.zeros((30, 197), "f4"))  # threads may or may not pay
    model = AnalyticalModel()
    space = Space(Estimator(program, TARGET, model), lambda keys: [], seed=0)
    noise, schedules = (
        np.random.default_rng(0),
        [choose_schedule(Estimator(program, TARGET, model))],
    )
    for trial in range(80):
        space.tell([made_up(program, schedules[-1], noise.uniform(1, 1.2))])
        schedules.append(space.ask(trial / 80))

    assert len(set(schedules)) == len(schedules)
    assert len({(each.operand_limit, each.edges) for each in schedules}) > 3
    knobs = [knobs for each in schedules for knobs in each.kernels.values()]
    for name in ("tile_sizes", "tail", "vector_width", "unroll", "parallel"):
        assert len({getattr(each, name) for each in knobs} - {None}) > 1, name


def test_what_one_program_measured_serves_the_same_kernel_in_another():
    model, x = AnalyticalModel(), np.zeros((999, 197), "f4")
    teacher = fusetune.trace(softmax, x)
    pupil = fusetune.trace(lambda y, x: (y + 1, softmax(x)), np.zeros(5), x)
    odd = fusetune.Schedule(tile_sizes=(7,), unroll=3, tail="peel")
    taught = made_up(
        teacher, pipeline.plan(teacher, odd, TARGET).explicit(fusetune.Schedule()), 1e-9
    )
    space = Space(Estimator(pupil, TARGET, model), lambda keys: [taught], seed=0)
    default = pipeline.plan(pupil, fusetune.Schedule(), TARGET).explicit(fusetune.Schedule())
    space.tell([made_up(pupil, default, 1.0)])
    assert taught.schedule.kernels.items() <= space.ask(progress=1).kernels.items()


def test_a_lucky_leader_is_timed_again_and_loses_its_place():
    program = fusetune.trace(softmax, X)
    space = Space(Estimator(program, TARGET, AnalyticalModel()), lambda keys: [], seed=0)
    sound, lucky = (fusetune.Schedule(unroll=n) for n in (1, 2))
    space.tell([made_up(program, sound, 1.0)] * 3 + [made_up(program, lucky, 0.5)])
    assert space.unconfirmed_leader() == lucky
    space.tell([made_up(program, lucky, 2.0)])
    assert space.unconfirmed_leader() is None


@pytest.mark.parametrize(("rival", "wins"), [(0.99, False), (0.9, True), (1.2, False)])
def test_the_models_choice_stays_unless_clearly_beaten(rival, wins):
    program = fusetune.trace(softmax, X)
    contest = [made_up(program, fusetune.Schedule(unroll=n), t) for n, t in ((1, 1.0), (2, rival))]
    assert winner_of(contest) is contest[wins]


@pytest.mark.parametrize(
    ("seconds", "winner"), [((1, 0.99, 0.985), 1), ((1, 1.01, 0.99), 0), ((1, 0.9, 0.85), 2)]
)
def test_a_stored_winner_stays_unless_beaten_by_the_models_choice_or_clearly(seconds, winner):
    program = fusetune.trace(softmax, X)
    contest = [made_up(program, fusetune.Schedule(rows=n), s) for n, s in enumerate(seconds, 1)]
    assert winner_of(contest, contest[1].schedule) is contest[winner]


def test_the_reference_corrects_for_a_machine_that_slows_down():
    first = made_up(fusetune.trace(softmax, X), fusetune.Schedule(), 1.0, reference=1.0)
    history = [first] * 9 + [replace(first, reference=2.0)] * 5
    assert drift_factors(history) == [1.0] * 9 + [0.5] * 5


def test_a_measurement_round_trips_through_json():
    measurement = made_up(fusetune.trace(softmax, X), fusetune.Schedule(tail="mask"), 0.25)
    assert Measurement.from_json(measurement.to_json()) == measurement
