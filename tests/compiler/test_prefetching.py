"""Prefetches cover the next tile, and change no result."""

from dataclasses import replace

import numpy as np
import pytest
from support.fuzz import assert_right
from support.guards import GuardedKernel
from support.stages import planned, print_tiles, print_vectors, traced

import fusetune
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.oracle.samples import sample_arguments
from fusetune.compiler.schedule import TAILS, Schedule


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def column_sums(x):
    return x.sum(0)


def test_the_heaviest_op_fetches_the_next_rows_of_argument_and_result():
    plan = planned(traced(softmax, "f32[40000,100]"), tile_sizes=(8,))
    _, _, exponentials, _ = print_tiles(plan).split("compute ")[:4]
    assert "prefetches from arg0[100*t0 + 800] on" in exponentials
    assert "prefetches from result0[100*t0 + 800] on" in exponentials
    assert "prefetch arg0[" in print_vectors(plan)


def test_a_sweep_fetches_the_first_row_that_it_has_not_read():
    def twice(x):
        y = x[:-2] + x[1:-1] + x[2:]
        return y[:-2] * y[1:-1] * y[2:]

    plan = planned(traced(twice, "f32[40000,1000]"), sweep=1, tile_sizes=(64,))
    assert "prefetches from arg0[1000*t0 + 1000*u + 3000] on" in print_tiles(plan)


@pytest.mark.parametrize(
    ("function", "spec", "fetches"),
    [
        (column_sums, "f32[40000,100]", True),
        (softmax, "f32[400,100]", False),
        (np.negative, "f32[40000,100]", False),
        (np.exp, "f32[8000,100]", False),
        (np.exp, "f32[40000,100]", True),
    ],
)
def test_only_what_the_cpu_would_miss_is_fetched(function, spec, fetches):
    assert ("prefetch" in print_tiles(planned(traced(function, spec)))) == fetches


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("function", [softmax, column_sums, np.exp])
def test_fetching_past_the_end_of_an_array_is_harmless(function, tail):
    target = replace(host_target(2), caches=(1 << 15, 1 << 19, 1 << 10))
    program = traced(function, "f32[?=45,37]")
    kernel = GuardedKernel(program, Schedule(tile_sizes=(8,), tail=tail), target, "end")
    arrays = sample_arguments(program)
    assert_right(kernel, arrays, [function(*arrays)])


def test_a_part_that_is_written_in_place_has_no_buffer_to_fetch():
    def shifted(x, y):
        x = x + 0
        for _ in range(65):
            x[1:-1] = y[:-2] * 0.25 + y[:-2] * 0.25
        return x

    x, y = np.arange(18, dtype="f4").reshape(2, 9)
    schedule = Schedule(tile_sizes=(), prefetch=True, steps_at_once=2)
    assert np.array_equal(fusetune.compile(shifted, x, y, schedule=schedule)(x, y), shifted(x, y))
