import numpy as np
import pytest
from support.stages import AVX2, traced

from fusetune import Schedule
from fusetune.autotune.learning.candidates import random_candidates
from fusetune.autotune.learning.collecting import collect, missing_programs, side_by_side
from fusetune.autotune.learning.programs import random_workload
from fusetune.autotune.learning.special_programs import special_workload
from fusetune.autotune.measuring.machines import (
    THIS_MACHINE,
    for_many_workloads,
    narrowed,
    vector_widths,
)
from fusetune.autotune.workload import Workload
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.backend.jit import to_assembly
from fusetune.db.measurement import Measurement
from fusetune.db.store import Store
from fusetune.db.upkeep import prune


@pytest.mark.parametrize("number", range(8))
def test_a_random_program_is_finite_and_comes_again(number):
    workload = random_workload(7, number)
    assert all(np.isfinite(each).all() for each in workload.function(*workload.examples[0]))
    assert workload.program.hash == random_workload(7, number).program.hash


def test_a_seed_keeps_its_programs():
    hashes = [random_workload(0, number).program.hash[:12] for number in (2, 3)]
    assert hashes == ["a84f793b318b", "29fa8db32de5"]


@pytest.mark.parametrize(
    ("number", "knob"),
    [
        (2, "reduction_block"),
        (4, "sweep"),
        (1, "stream_stores"),
        (16, "operand_limit"),
        pytest.param(23, "steps_at_once", marks=pytest.mark.exhaustive),
    ],
)
def test_special_programs_give_the_rare_knobs_work(number, knob):
    workload = special_workload(0, number)
    assert workload.program.hash == special_workload(0, number).program.hash
    assert workload.steps is None  # a loop is timed whole
    schedules = random_candidates(workload.program, AVX2, 8, "seed")
    knobs = [each for n in schedules for each in (n, *n.kernels.values())]
    assert len({getattr(each, knob, None) for each in knobs} - {None}) > 1


def test_a_narrowed_cpu_keeps_to_its_width():
    program, host = traced(lambda x: x * x + 1, "f32[999]"), host_target(1)
    assert narrowed(host, 8 * host.vector_bytes) == host
    for bits in vector_widths(host):
        target = narrowed(host, bits)
        text = pipeline.emit(pipeline.lower(pipeline.plan(program, Schedule(), target)))
        used = {n for n, name in ((256, "ymm"), (512, "zmm")) if name in to_assembly(text, target)}
        assert 8 * target.vector_bytes == max(used, default=128) == bits


def test_a_process_serves_one_workload_after_another_unless_it_fails():
    def process(size, machines, timeout=60):
        workload = Workload.of(np.negative, np.ones(size))
        with machines.worker(workload, host_target(1)) as worker:
            (found,) = worker.measure([Schedule()], 0, 60)
            assert (found.status, found.program) == ("ok", workload.program.hash)
            own = worker._child.process
            worker.measure([Schedule()], 1000 if timeout < 60 else 0, timeout)
        return own

    with for_many_workloads(THIS_MACHINE) as machines:
        assert process(5, machines) is (late := process(7, machines, timeout=0.001))
        assert late.poll() is not None
        assert not machines.spares


def test_candidates_are_distinct_and_start_with_the_default():
    program = random_workload(0, 2).program
    found = random_candidates(program, AVX2, 20, "seed")
    assert len({pipeline.plan(program, each, AVX2).explicit(Schedule()) for each in found}) == 20
    assert found[0] == pipeline.plan(program, Schedule(), AVX2).explicit(Schedule())


def test_a_crash_in_a_batch_is_blamed_on_its_cause_alone():
    class Fragile:
        def measure(self, schedules, *_):
            status = "crash" if Schedule(unroll=3) in schedules else "illegal"
            return [Measurement("", each, AVX2, 1, status) for each in schedules]

    found = side_by_side(Fragile(), [Schedule(unroll=n) for n in range(1, 8)], "trial")
    assert [each.status == "crash" for each in found] == [n == 3 for n in range(1, 8)]


def test_a_pruned_program_is_collected_again(tmp_path):
    with Store.open(tmp_path / "t.db") as store:
        where = store, host_target(1), 1
        assert len(list(collect(*where, candidates=2, seconds_for_each=0))) == 1
        assert missing_programs(*where, seed=0) == []
        for keep in (2, 0):
            prune(store, keep, None)
            assert missing_programs(*where, seed=0) == [0]
