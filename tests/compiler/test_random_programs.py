from dataclasses import fields

import pytest
from support import EFFORT
from support.draws import Draw
from support.fuzz import Case
from support.random_schedules import KNOBS, PROGRAM_KNOBS
from support.stages import AVX2, AVX512, NEON, SSE2

from fusetune.compiler import pipeline
from fusetune.compiler.backend.jit import to_object_code
from fusetune.compiler.schedule import Knobs, Schedule


def drawn(seed):
    case = Case.drawn(Draw.from_seed(seed))
    print(case)  # pytest shows it after a failure
    return case


def test_every_knob_is_drawn():
    assert set(KNOBS) == {knob.name for knob in fields(Knobs)}
    assert {*KNOBS, *PROGRAM_KNOBS, "edges", "kernels"} == {knob.name for knob in fields(Schedule)}


@pytest.mark.parametrize("seed", range(80 * EFFORT))
@pytest.mark.one_in(2)
def test_agrees_with_numpy(seed):
    drawn(seed).check()


@pytest.mark.parametrize("seed", range(80 * EFFORT))
def test_explicit_schedule_gives_the_same_plan(seed):
    case = drawn(seed)
    plan = pipeline.plan(case.program, case.schedule, AVX2)
    explicit = plan.explicit(case.schedule)
    assert Schedule.from_json(explicit.to_json()) == explicit
    again = pipeline.plan(case.program, explicit, AVX2)
    assert [each.block for each in again.kernels] == [each.block for each in plan.kernels]
    assert again.explicit(explicit) == explicit


@pytest.mark.parametrize("seed", range(3 * EFFORT))
@pytest.mark.parametrize("target", [AVX512, NEON, SSE2], ids=lambda target: target.cpu)
def test_compiles_for_other_targets(target, seed):
    case = drawn(seed)
    text = pipeline.emit(pipeline.lower(pipeline.plan(case.program, case.schedule, target)))
    assert to_object_code(text, target).startswith(b"\x7fELF")
