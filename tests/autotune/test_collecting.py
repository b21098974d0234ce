import numpy as np
import pytest
from support.stages import AVX2

from fusetune import Schedule
from fusetune.autotune.learning.candidates import random_candidates
from fusetune.autotune.learning.collecting import collect, missing_programs, side_by_side
from fusetune.autotune.learning.programs import random_workload
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.db.measurement import Measurement
from fusetune.db.store import Store
from fusetune.db.upkeep import prune


@pytest.mark.parametrize("number", range(8))
def test_a_random_program_is_finite_and_comes_again(number):
    workload = random_workload(7, number)
    assert all(np.isfinite(each).all() for each in workload.function(*workload.examples[0]))
    assert workload.program.hash == random_workload(7, number).program.hash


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
