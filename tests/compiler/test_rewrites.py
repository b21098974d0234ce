"""The rewrites that change the algorithm: blocks of reductions, sweeps, time tiles, streaming."""

import re

import numpy as np
import pytest
from support import EFFORT
from support.draws import Draw
from support.random_rewrites import RewriteCase
from support.stages import AVX2, planned, traced

import fusetune
from fusetune.compiler import pipeline
from fusetune.compiler.explain import explain_loops, explain_plan
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.loops import Compute, buffers, walk
from fusetune.compiler.schedule import Schedule
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.choice import Estimator, choose_fusion


def attention(q, k, v):
    scores = q @ k.T
    e = np.exp(scores - scores.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True) @ v


def blurs(x):
    for _ in range(3):
        x = x[:-2] + x[1:-1] + x[2:]
    return x


def diffuse(u):
    for _ in range(100):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
    return u


def scratch_bytes(program, **knobs):
    return ix.evaluate(pipeline.lower(planned(program, **knobs)).call.scratch_bytes, {"threads": 2})


@pytest.mark.parametrize("seed", range(15 * EFFORT))
def test_agrees_with_numpy(seed):
    print(case := RewriteCase.drawn(Draw.from_seed(seed)))
    case.check()


@pytest.mark.parametrize("block", [0, 512])
def test_attention_needs_memory_linear_in_its_length(block):
    programs = (traced(attention, *[f"f32[{n},64]"] * 3) for n in (1100, 4400, 17600))
    short, middle, long = (scratch_bytes(each, reduction_block=block) for each in programs)
    assert max(short / 1100, middle / 4400, long / 17600) < 4 * 3 * 64 * 4  # times its arguments


def test_blocks_keep_what_numpy_makes_of_infinities():
    def weighted(x, v):
        e = np.exp(x - x.max(-1, keepdims=True))
        return (e / e.sum(-1, keepdims=True) * v).sum(-1), x.var(-1)

    x = np.tile(np.linspace(-3, 3, 21), (7, 1))
    x[0, :9], x[1], x[2, 20], x[3, 5] = -np.inf, -np.inf, np.inf, np.nan
    x[4, :8], x[5], x[6] = np.finfo(float).min / 1e160, 0.1, x[6] * 1e-3 + 1e9
    v = np.arange(21.0)
    kernel = fusetune.compile(weighted, x, v, schedule=Schedule(reduction_block=4))
    notes = explain_plan(pipeline.plan(kernel.program, kernel.schedule, kernel.target))
    assert sum("run in one pass" in each for each in notes) == 2
    with np.errstate(all="ignore"):
        mean, variance = weighted(x, v)
    np.testing.assert_allclose(kernel(x, v)[0], mean, rtol=1e-13)
    # Two means that round differently move a variance by the square of their distance.
    for got, wanted, row in zip(kernel(x, v)[1], variance, x, strict=True):
        margin = np.nan_to_num(4 * np.spacing(np.median(row))) ** 2
        np.testing.assert_allclose(got, wanted, rtol=1e-13, atol=margin)


def test_a_divisor_that_may_be_zero_is_not_put_off():
    def scaled(x):
        e = np.exp(x - x.max(-1, keepdims=True))
        return (e / x.max(-1, keepdims=True)).sum(-1)

    notes = explain_plan(planned(traced(scaled, "f32[4,64]"), reduction_block=8))
    assert any("reduction_block does nothing" in each for each in notes)


def test_a_sweep_keeps_a_few_rows_and_computes_none_twice():
    (kernel,) = planned(traced(blurs, "f32[100,32]"), sweep=1, tile_sizes=(0, 0)).kernels
    assert [each.size for each in buffers(kernel.block) if each.kind == "shared"] == [3 * 32] * 2
    (steps,) = kernel.block
    for compute in steps.body:
        spans = (compute.box[0].substitute({"u": u}) for u in range(steps.stop))
        rows = [row for span in spans for row in range(span.start, span.stop)]
        assert rows == list(range(compute.op.bounds[0]))


def test_steps_share_their_tiles_in_one_kernel_with_a_narrow_halo():
    program = traced(diffuse, "f64[4000,4000]")
    plan = planned(program, steps_at_once=8)
    assert explain_loops(program, plan) == ["loop k0: 8 steps at a time share their tiles"]
    longest = max(plan.kernels, key=lambda each: len(each.plan.stages)).plan
    assert (len(longest.stages), longest.sweep.warm_up) == (8, 14)
    assert "steps_at_once" in Estimator(program, AVX2, AnalyticalModel()).fusion_options()


@pytest.mark.parametrize(
    ("shape", "kernels"), [((45, 46, 47), 3), ((30, 30, 30), 1), ((300, 300), 1)]
)
def test_a_long_chain_is_cut_only_over_a_large_volume(shape, kernels):
    def smoothed(u):
        for _ in range(9):
            u = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] * u[1:-1, :-2]
            u = u / (1 + u)
        return u

    grid = np.random.default_rng(0).random(shape)
    program = fusetune.trace(smoothed, grid)
    assert len(planned(program).kernels) == kernels
    assert np.array_equal(fusetune.compile(program, schedule=Schedule())(grid), smoothed(grid))


def test_a_grid_beyond_l3_shares_its_tiles_though_a_model_sees_no_gain():
    class ByStage:
        def predict(self, kernels):
            return [each["stages"] ** 2 for each in kernels]

    def steps_at_once(spec):
        return choose_fusion(Estimator(traced(diffuse, spec), AVX2, ByStage()))[0].steps_at_once

    assert steps_at_once("f64[4000,4000]") > 1 == steps_at_once("f64[500,500]")


@pytest.mark.parametrize(("length", "streams"), [(13, False), (32, True), (131, True)])
def test_short_rows_that_end_within_a_line_never_stream(length, streams):
    program = traced(np.multiply, f"f32[9000,{length}]", f"f32[{length}]")
    plan = planned(program, stream_stores=True, vector_loop=1)
    assert plan.kernels[0].plan.stream_stores == streams


@pytest.mark.parametrize(("length", "streams"), [(528, True), (531, False)])
def test_several_rows_at_once_stream_only_if_all_start_a_line(length, streams):
    program = traced(np.multiply, f"f32[9000,{length}]", f"f32[{length}]")
    plan = planned(program, stream_stores=True, vector_loop=1, row_loop=0, rows=4)
    assert plan.kernels[0].plan.stream_stores == streams


@pytest.mark.parametrize(("width", "unroll"), [(4, 1), (8, 1), (8, 3), (16, 1)])
def test_only_whole_lines_are_streamed(width, unroll):
    def both(x):
        return x + 1, x.astype("f8") * 2

    knobs = {"stream_stores": True, "vector_width": width, "unroll": unroll}
    x = np.arange(7 * 1003, dtype="f4").reshape(7, 1003)[:, :1001]
    kernel = fusetune.compile(both, x, schedule=Schedule(**knobs))
    for ours, theirs in zip(kernel(x), both(x), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    text = pipeline.emit(pipeline.lower(planned(kernel.program, **knobs)))
    stores = re.findall(r"store <(\d+) x (float|double)>.*!nontemporal", text)
    assert {kind for _, kind in stores} == {"float", "double"}
    assert all(int(lanes) * {"float": 4, "double": 8}[kind] % 64 == 0 for lanes, kind in stores)


def test_a_large_result_starts_with_a_page():
    x = np.ones(1 << 16, "f4")
    assert fusetune.compile(np.negative, x)(x).ctypes.data % 4096 == 0


def test_strips_of_a_volume_keep_their_rows_and_are_many_halos_wide():
    def steps(u):
        for _ in range(100):
            u[1:-1, 1:-1, 1:-1] = u[2:, 1:-1, 1:-1] + u[:-2, 2:, :-2] + u[1:-1, :-2, 2:]

    (kernel,) = planned(traced(steps, "f64[400,400,400]"), steps_at_once=4).kernels
    _, across, along_rows = kernel.plan.tile_sizes
    assert across >= 8 * kernel.plan.sweep.warm_up > 0
    assert along_rows == 0


@pytest.mark.parametrize(("rows", "streams"), [(100, False), (4000, True)])
def test_only_results_beyond_the_caches_are_streamed(rows, streams):
    plan = planned(traced(np.negative, f"f32[{rows},1001]"))
    assert [n.streams for n in walk(plan.kernels[0].block) if isinstance(n, Compute)] == [streams]
    assert ("!nontemporal" in pipeline.emit(pipeline.lower(plan))) == streams


@pytest.mark.parametrize(("length", "rows"), [(100, 1), (50_000, 4)])
def test_rows_share_the_loads_of_a_table_that_outgrows_l1(length, rows):
    program = traced(np.multiply, f"f32[12,{length}]", f"f32[{length}]")
    assert planned(program).kernels[0].plan.stages[0].nest.rows == rows
