import numpy as np
import pytest
from support.guards import SIDES, GuardedKernel
from support.stages import traced

from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import ScheduleError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.ranges import Span
from fusetune.compiler.lowering.tails import segments
from fusetune.compiler.schedule import TAILS, Schedule

n = ix.variable("n")
LENGTHS = range(71)
VARIANTS = [*((tail, False) for tail in TAILS), ("continuous", True)]
every_tail = pytest.mark.parametrize(("tail", "single_iter"), VARIANTS)


def steps(found, length):
    """The start and size of each step that runs, when n is `length`."""

    def value(index):
        return ix.evaluate(index, {"n": length})

    taken = []
    for segment in found:
        start, stop, size = map(value, segment[:3])
        if not segment.once:
            taken += [(first, size) for first in range(start, stop, size)]
        elif all(value(condition) >= 0 for condition in segment.conditions):
            taken.append((start, size))
    return taken


@pytest.mark.parametrize(("step", "sizes"), [(8, [8, 4, 2, 1]), (12, [12, 8, 4, 2, 1]), (1, [1])])
@pytest.mark.parametrize("single_iter", [False, True])
def test_continuous_steps_fall_by_powers_of_two(step, sizes, single_iter):
    found = segments(Span(0, n), step, "continuous", single_iter, {})
    assert [segment.size for segment in found] == sizes
    assert [segment.once for segment in found] == [False] + [single_iter] * (len(sizes) - 1)


def test_peel_splits_at_the_last_full_step():
    main, rest = segments(Span(3, n), 8, "peel", False, {})
    assert main[:3] == (3, 3 + n - n % 8, 8)
    assert rest[:4] == (3 + n - n % 8, 3 + n, n % 8, True)


@every_tail
@pytest.mark.parametrize(("size", "step"), [(24, 8), (16 * n, 8), (n, 1)], ids=str)
def test_no_split_when_the_step_divides(size, step, tail, single_iter):
    found = segments(Span(0, size), step, tail, single_iter, {})
    assert [segment[:4] for segment in found] == [(0, size, step, False)]


@every_tail
@pytest.mark.parametrize("size", [0, -3, -8])
def test_an_empty_range_runs_nothing(size, tail, single_iter):
    assert segments(Span(5, size), 8, tail, single_iter, {}) == []
    assert steps(segments(Span(5, n - 10), 8, tail, single_iter, {}), size + 10) == []


@pytest.mark.parametrize("step", [0, -4, n], ids=str)
def test_bad_step(step):
    with pytest.raises(ScheduleError, match="positive constant"):
        segments(Span(0, 23), step, "continuous", False, {})


@every_tail
@pytest.mark.parametrize("step", [3, 8, 12])
def test_segments_cover_the_range(step, tail, single_iter):
    dynamic = segments(Span(2, n), step, tail, single_iter, {})
    for length in LENGTHS:
        taken = steps(dynamic, length)
        assert taken == steps(segments(Span(2, length), step, tail, single_iter, {}), length)
        visited = [start + offset for start, size in taken for offset in range(size)]
        visited = sorted(set(visited)) if tail == "overlap" else visited
        assert visited == list(range(2, 2 + length))


def elementwise(x):
    return (x * 2 + 1,)


def total(x):
    return (x.sum(),)


def largest(x):
    return (x.max(initial=-np.inf),)


def all_three(x):
    return *elementwise(x), *total(x), *largest(x)


LOOPS = {
    "vectors": {"tile_sizes": (0,), "vector_width": 8, "unroll": 1},
    "unrolled_vectors": {"tile_sizes": (0,), "vector_width": 4, "unroll": 3},
    "tiles": {"tile_sizes": (12,), "vector_width": 4, "unroll": 1},
    "threaded_tiles": {"tile_sizes": (8,), "parallel": True, "split_reduction": True},
}


def check_lengths(function, size, lengths, **knobs):
    program = traced(function, f"f32[{size}]")
    kernel = GuardedKernel(program, Schedule(**knobs), host_target(2), apart="end")
    for length in lengths:
        # Sums of these are exact, and a padding of 0 would be the largest.
        rising = np.arange(-length, 0, dtype="f4")
        for x, side in zip((rising, rising[::-1].copy()), SIDES, strict=True):
            for got, wanted in zip(kernel.run([x], side), function(x), strict=True):
                assert got.tolist() == wanted.tolist(), f"at length {length}"


@every_tail
@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("function", [elementwise, total, largest])
@pytest.mark.one_in(2)
def test_every_dynamic_length(function, loop, tail, single_iter):
    check_lengths(function, "?", LENGTHS, tail=tail, single_iter=single_iter, **LOOPS[loop])


@every_tail
@pytest.mark.parametrize("loop", ["unrolled_vectors", "tiles"])
@pytest.mark.exhaustive
def test_every_static_length(loop, tail, single_iter):
    knobs = {"tail": tail, "single_iter": single_iter, **LOOPS[loop]}
    for length in LENGTHS:
        check_lengths(all_three, length, [length], **knobs)
