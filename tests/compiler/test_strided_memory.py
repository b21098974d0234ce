"""Strided operands move in wide pieces, and never reach outside their arrays."""

import numpy as np
import pytest
from support.fuzz import assert_right
from support.guards import GuardedKernel
from support.stages import planned, traced, vectorised

import fusetune
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.ir.loops import Let, walk


def check(function, *arrays, **knobs):
    schedule = fusetune.Schedule(pack_paddings=(), **knobs)
    kernel = GuardedKernel(fusetune.trace(function, *arrays), schedule, host_target(1), None)
    assert_right(kernel, list(arrays), [function(*arrays)])


def numbers(dtype, *shape):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8"])
@pytest.mark.parametrize(("vector_loop", "rows"), [(0, 2), (0, 7), (1, 4), (1, 16)])
def test_a_transposition_in_registers(dtype, vector_loop, rows):
    check(lambda x: x.T + 1, numbers(dtype, 37, 43), vector_loop=vector_loop, rows=rows)


@pytest.mark.parametrize(
    ("shape", "order"), [((512, 70), (1, 0)), ((70, 512), (0, 1)), ((512, 512), (0, 1))]
)
def test_a_transpose_goes_along_the_rows_that_crowd_the_cache(shape, order):
    a, b = numbers("f4", *shape), numbers("f4", *shape[::-1])
    (kernel,) = planned(fusetune.trace(lambda a, b: a + b.T, a, b), vector_loop=1).kernels
    assert [stage.nest.order for stage in kernel.plan.stages] == [order]
    check(lambda a, b: a + b.T, a, b, vector_loop=1)


@pytest.mark.parametrize("columns", [2, 3, 4, 5])
@pytest.mark.parametrize("width", [2, 8])
def test_tiny_rows_are_vectorised_across(columns, width):
    x, scale = numbers("f4", 29, columns), numbers("f4", columns)
    check(np.multiply, x, scale, vector_loop=0, rows=columns, vector_width=width)
    check(lambda x: x.sum(1), x, vector_loop=0, vector_width=width)
    check(lambda x: x[::columns] + 1, x.ravel()[: 28 * columns + 1].copy(), vector_width=width)


@pytest.mark.parametrize(
    ("function", "specs"),
    [
        (lambda a, b: a + b.T, ["f32[64,96]", "f32[96,64]"]),
        (lambda x: np.sqrt((x * x).sum(1)), ["f32[800,3]"]),
        (np.multiply, ["f32[800,3]", "f32[800,1]"]),
    ],
)
def test_by_default_no_vector_is_built_lane_by_lane(function, specs):
    (block,) = vectorised(planned(traced(function, *specs)))
    lets = [each for each in walk(block) if isinstance(each, Let)]
    assert not any(each.op == "build" for each in lets)
    assert max(each.lanes for each in lets) == 8


def test_rows_of_a_table_are_read_as_vectors():
    table, ids = numbers("f4", 50, 21), np.array([49, 0, -1, 7])
    check(lambda table, ids: table[ids], table, ids, tail="mask")
    with pytest.raises(fusetune.FusetuneError, match="out of range"):
        fusetune.compile(lambda table, ids: table[ids], table, ids)(table, ids + 1)
