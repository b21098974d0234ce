from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from support.executed import executed
from support.stages import AVX2, AVX512, traced, vectorised

from fusetune import Schedule
from fusetune.autotune.learning.candidates import random_candidates
from fusetune.autotune.learning.programs import random_workload
from fusetune.compiler import pipeline
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.features import COUNTS, FEATURES, program_features
from fusetune.cost_models.figures import NOMINAL, Figures

TARGET = replace(AVX2, caches=(2**15, 2**19, 2**25), threads=2)


def described(function, *specs, target=TARGET, **knobs):
    (kernel,) = program_features(traced(function, *specs), Schedule(**knobs), target)
    return kernel


def centred(x):
    return x - x.max(axis=1, keepdims=True)


def test_features_count_what_a_simple_kernel_does():
    kernel = described(np.add, "f32[20000000]", "f32[20000000]", parallel=False)
    assert kernel.keys() == FEATURES.keys()
    assert (kernel["loads"], kernel["stores"], kernel["streams"]) == (5e6, 2.5e6, 3)
    assert kernel["l3_bytes"] == pytest.approx(240e6, rel=0.01)
    assert kernel["l3_written_bytes"] == pytest.approx(80e6, rel=0.01)


@pytest.mark.parametrize("tail", ["peel", "continuous", "mask", "overlap"])
@pytest.mark.parametrize("tile_tail", ["peel", "continuous", "mask", "overlap"])
def test_the_counts_are_those_of_the_lowered_code(tail, tile_tail):
    program = traced(lambda x: x[:, 1:] * 2, "f32[23,118]")
    for tiles, unroll in product([(0, 0), (5, 0), (0, 48), (11, 50)], (1, 3)):
        knobs = {"tile_sizes": tiles, "unroll": unroll, "vector_loop": 1, "rows": 1}
        schedule = Schedule(**knobs, tail=tail, tile_tail=tile_tail)
        (block,) = vectorised(pipeline.plan(program, schedule, TARGET))
        (kernel,), wanted = program_features(program, schedule, TARGET), executed(block, {})
        for name in ("loads", "stores", "masked_loads", "masked_stores"):
            assert kernel[name] == pytest.approx(wanted[name]), (name, knobs)


def test_a_kernel_is_the_sum_of_its_ops():
    kernel = described(centred, "f32[500,64]")
    ops = [dict(zip(FEATURES, row, strict=True)) for row in kernel.ops]
    assert [each["reduces"] for each in ops] == [1, 0]
    assert {name: kernel[name] for name in COUNTS} == {n: sum(op[n] for op in ops) for n in COUNTS}
    assert kernel["calls"] == 1
    model = AnalyticalModel()
    assert model.predict([kernel]) == pytest.approx([sum(model.predict(ops))])


def test_what_an_earlier_op_has_read_stays_in_the_cache_if_the_tile_fits():
    def fetched(rows):
        return described(centred, "f32[8192,1024]", tile_sizes=(rows, 0))["l2_bytes"] / 2**25

    assert (fetched(4), fetched(2048)) == pytest.approx((2, 3), rel=0.02)


def test_going_down_the_columns_fetches_lines_again():
    def fetched(order):
        knobs = {"loop_order": order, "vector_loop": 1, "vector_width": 4, "unroll": 1, "rows": 1}
        kernel = described(np.add, "f32[4000,1040]", "f32[1040]", tile_sizes=(0, 0), **knobs)
        return kernel["l1_bytes"], kernel["tlb1_misses"]

    lines, pages = np.divide(fetched((1, 0)), fetched((0, 1)))
    assert lines == pytest.approx(4, rel=0.05)
    assert pages > 200


@pytest.mark.parametrize(
    ("size", "tail", "threads"),
    [(500, "mask", 2), (700, "mask", 1 / 0.7), (400, "mask", 1 / 0.6), (700, "peel", 1)],
)
def test_threads_wait_for_the_longest_share(size, tail, threads):
    kernel = described(np.exp, "f32[1000]", tile_sizes=(size,), tile_tail=tail, parallel=True)
    assert kernel["threads"] == pytest.approx(threads)
    assert kernel["pool_starts"] == kernel["threaded"] == (threads > 1)


def test_rows_of_an_odd_length_split_wide_loads():
    def split(columns):
        specs = f"f32[100,{columns}]", "f32[100,1]"
        kernel = described(np.add, *specs, target=AVX512, vector_loop=1)
        return kernel["split_stores"] / kernel["stores"]

    assert (split(64), split(65)) == (0, pytest.approx(15 / 16))


def test_a_streamed_store_fetches_no_line_and_leaves_none_in_a_cache():
    def both(size):
        return (described(np.negative, f"f32[{size}]", stream_stores=n) for n in (False, True))

    cached, streamed = both(40_000_000)
    assert cached["l3_filled"] == cached["l3_bytes"] == streamed["l3_bytes"]
    assert (cached["streamed_bytes"], streamed["l3_dirtied"], streamed["stream_stores"]) == (
        0,
        0,
        1,
    )
    assert (streamed["l3_filled"], streamed["streamed_bytes"]) == pytest.approx(
        [160e6] * 2, rel=0.01
    )
    predict = AnalyticalModel().predict
    assert predict([streamed]) < predict([cached])
    cached, streamed = both(1_000_000)
    assert predict([streamed]) > predict([cached])
    cached, streamed = both(5_000_000)  # the argument alone fits L3
    assert streamed["l3_filled"] < cached["l3_filled"] / 5
    narrow = described(np.negative, "f32[40000000]", stream_stores=True, vector_width=2)
    assert narrow["streamed_bytes"] == 0


def test_what_is_streamed_for_a_later_kernel_has_to_come_back():
    schedule = Schedule(edges={"*": "materialise"}, stream_stores=True)
    first, last = program_features(traced(lambda x: -x * x, "f32[500000]"), schedule, TARGET)
    assert (first["evicted_bytes"], last["evicted_bytes"]) == pytest.approx((2e6, 0), rel=0.01)


def test_a_sweep_is_described():
    def blurs(x):
        for _ in range(3):
            x = x[:-2] + x[1:-1] + x[2:]
        return x

    whole, swept = (described(blurs, "f32[100,32]", sweep=n, tile_sizes=(0, 0)) for n in (0, 1))
    names = "sweep_rows", "warm_up", "windows_over_l1"
    assert [whole[name] for name in (*names, "ring_places")] == [0] * 4
    assert [swept[name] for name in names] == pytest.approx([1, 4 / 98, 6 * 128 / 2**15])
    assert swept["ring_places"] > 100


def test_a_machines_figures_set_what_its_counts_cost():
    def seconds(function, threads=1, **figures):
        program, target = traced(function, "f32[90000000]"), replace(TARGET, threads=threads)
        kernels = program_features(program, Schedule(), target, figures=Figures(**figures))
        return sum(AnalyticalModel().predict(kernels))

    assert 2 < seconds(np.sum, memory_bandwidth=NOMINAL.memory_bandwidth / 4) / seconds(np.sum) < 4
    assert 2 < seconds(np.sin, fma_rate=NOMINAL.fma_rate / 4) / seconds(np.sin) < 4
    assert seconds(np.sum, 16, crowding=1) > 5 * seconds(np.sum, 16, crowding=0)


def test_each_piece_of_a_concatenation_counts():
    def joined(x, y):
        return np.concatenate([x * x, np.sqrt(y)])

    kernel = described(joined, "f32[8000]", "f32[8000]", tile_sizes=(400,))
    # A producer computes one point in each of the 20 tiles that lie in the other piece.
    assert (kernel["multiplications"], kernel["divisions"]) == (1020, 1020)


@pytest.mark.parametrize("spec", ["f32[0,5]", "f32[1,1]", "f32[?,5]"])
def test_the_smallest_kernels_take_some_time(spec):
    kernels = program_features(traced(lambda x: x.sum(axis=0) + 1, spec), Schedule(), TARGET)
    assert all(0 < each < 1e-4 for each in AnalyticalModel().predict(kernels))


@pytest.mark.parametrize("number", range(6))
def test_no_feature_is_negative_or_infinite(number):
    program = random_workload(7, number).program
    for schedule in random_candidates(program, AVX512, 8, "seed"):
        for kernel in program_features(program, schedule, AVX512):
            assert ((kernel.ops >= 0) & (kernel.ops < np.inf)).all()


def test_tasks_meet_only_where_the_tile_loops_cut():
    def turned(x):
        return np.concatenate([-x[:, 64:], x[:, :64]], axis=1)

    def edges(function, tiles):
        kernel = described(function, "f32[400,128]", tile_sizes=tiles, parallel=True)
        return kernel["task_edges"], kernel["thread_edges"]

    assert edges(np.negative, (100, 0)) == (4, 1)
    assert edges(np.negative, (0, 32)) == (4 * 400, 400)
    assert edges(turned, (100, 0)) == (2 * 4, 2 * 1)  # each piece counts
