import numpy as np
from support.stages import AVX2, traced

from fusetune.compiler import pipeline
from fusetune.compiler.explain import explain_plan
from fusetune.compiler.schedule import Schedule


def explained(function, *specs, **knobs):
    schedule = Schedule(**knobs)
    return "\n".join(explain_plan(pipeline.plan(traced(function, *specs), schedule, AVX2)))


def test_each_edge_is_fused_illegal_or_refused(golden):
    def function(a, b, c):
        total = (a * b + c).sum(1, keepdims=True)
        return np.exp(total) * a

    golden(explained(function, *["f32[64,20]"] * 3, operand_limit=2))


def test_a_reshape_that_stays_says_why():
    text = explained(lambda x: (-x).reshape(5) + 1, "f32[1,5]")
    assert "is not folded: it only drops unit dimensions" in text


def test_a_knob_that_was_cut_says_where_and_why():
    text = explained(lambda x: x.cumsum(1), "f32[3,40]", tile_sizes=(0, 8), vector_loop=1)
    assert "tile_sizes is (0, 0), not (0, 8): " in text
    assert "vector_loop is 0, not 1 for %1: " in text


def test_knobs_that_were_applied_need_no_word():
    assert explained(np.negative, "f32[64,64]", tile_sizes=(8, 32, 4), unroll=2, tail="peel") == ""


def test_an_entry_that_matches_nothing_is_named():
    program = traced(lambda x: x * 2 + 1, "f32[64]")
    (group,) = pipeline.partition(program, Schedule(), AVX2).groups
    entries = {key: {} for key in (group.key, f"{group.key}/0", f"{group.key}/5", "0123456789ab")}
    lines = explain_plan(
        pipeline.plan(program, Schedule(kernels=entries, edges={"77": "tile"}), AVX2)
    )
    assert {line for line in lines if "matches" in line} == {
        "the schedule's entry 0123456789ab matches no kernel",
        f"the schedule's entry {group.key}/5 matches no kernel or op",
        "the schedule's entry 77 matches no edge",
    }
