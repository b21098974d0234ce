"""Golden loops. The knobs that show in them are given, so that new defaults change few of them."""

import numpy as np
import pytest
from support.stages import planned, print_collapsed, print_tails, print_tiles, print_vectors, traced

from fusetune.compiler.schedule import TAILS


def plan(function, *specs, **knobs):
    fixed = {"tile_sizes": (0,), "parallel": False, "tail": "overlap", "tile_tail": "mask"}
    nest = {"vector_width": 4, "unroll": 1, "rows": 1, "pack_paddings": ()}
    return planned(traced(function, *specs), **{**fixed, **nest, **knobs})


def centre(x):
    return x - x.max(1, keepdims=True)


def softmax(x):
    e = np.exp(centre(x))
    return e / e.sum(1, keepdims=True)


def blur(x):
    rows = x[:, 1:] + x[:, :-1]
    return rows[2:] + rows[:-2]


def total(x):
    return x.sum()


TILE = {"*": "tile"}
TILINGS = {
    "sequential": lambda: plan(centre, "f32[24,16]", tile_sizes=(8,)),
    "parallel": lambda: plan(centre, "f32[?=23,16]", tile_sizes=(8,), parallel=True),
    "producer_outside_inner_loop": lambda: plan(centre, "f32[24,16]", tile_sizes=(8, 4)),
    "interchange": lambda: plan(np.negative, "f32[24,16]", tile_sizes=(8, 4), interchange=(1, 0)),
    "halo": lambda: plan(blur, "f32[26,17]", tile_sizes=(8, 4), edges=TILE),
    "empty_list": lambda: plan(centre, "f32[24,16]", tile_sizes=()),
    "too_many_sizes": lambda: plan(np.negative, "f32[24]", tile_sizes=(8, 4, 2)),
    "refused": lambda: plan(centre, "f32[24,16]", tile_sizes=(8,), edges={"*": "materialise"}),
    "gathered": lambda: plan(lambda x, i: (-x)[i], "f32[9]", "i64[16]", tile_sizes=(8,)),
    "reduction_in_place": lambda: plan(total, "f32[64]", tile_sizes=(16,)),
    "long_reduction_in_place": lambda: plan(total, "f32[6400]", tile_sizes=(16,)),
    "split_reduction": lambda: plan(
        total, "f32[64]", tile_sizes=(16,), split_reduction=True, parallel=True
    ),
    "scan_stays_whole": lambda: plan(lambda x: x.cumsum(1), "f32[24,16]", tile_sizes=(8, 4)),
}


@pytest.mark.parametrize("name", TILINGS)
def test_tile_and_fuse(name, golden):
    golden(print_tiles(TILINGS[name]()))


MERGES = {
    "roots": lambda: plan(lambda x: (x.sum(1), x.max(1)), "f32[24,16]"),
    "stages": lambda: plan(softmax, "f32[24,16]", tile_sizes=(8,)),
    "off": lambda: plan(lambda x: (x.sum(1), x.max(1)), "f32[24,16]", merge_siblings=False),
    "other_axes": lambda: plan(lambda x: (x.sum(0), x.max(1)), "f32[24,16]"),
    "nothing_shared": lambda: plan(lambda x, y: (-x, -y), "f32[16]", "f32[16]"),
    "needs_the_whole_result": lambda: plan(lambda x: (x.max(1), centre(x)), "f32[24,16]"),
}


@pytest.mark.parametrize("name", MERGES)
def test_sibling_merge(name, golden):
    golden(print_tiles(MERGES[name]()))


@pytest.mark.parametrize("size", ["23", "?"], ids=["static", "dynamic"])
@pytest.mark.parametrize("tail", TAILS)
def test_tile_tail(tail, size, golden):
    golden(print_tails(plan(np.negative, f"f32[{size}]", tile_sizes=(8,), tile_tail=tail)))


def test_single_iter(golden):
    knobs = {"tile_sizes": (8,), "tile_tail": "continuous", "single_iter": True}
    golden(print_tails(plan(np.negative, "f32[?]", **knobs)))


def test_a_sum_peels_as_it_cannot_overlap(golden):
    golden(print_tails(plan(total, "f32[23]", tile_sizes=(8,), tile_tail="overlap")))


PIECES = {
    "concatenate": lambda: plan(lambda x, y: np.concatenate([x, y]), "f32[8]", "f32[12]"),
    "pad": lambda: plan(lambda x: np.pad(x, (2, 3)), "f32[8]"),
    "in_tiles": lambda: plan(lambda x: np.concatenate([x, x]), "f32[12]", tile_sizes=(8,)),
    "reduced": lambda: plan(lambda x, y: np.concatenate([x, y]).max(), "f32[8]", "f32[12]"),
}


@pytest.mark.parametrize("name", PIECES)
def test_pieces(name, golden):
    golden(print_tails(PIECES[name]()))


COLLAPSES = {
    "dense": lambda: plan(np.negative, "f32[3,5,7]", vector_loop=2),
    "reduction": lambda: plan(lambda x: x.sum((1, 2)), "f32[3,5,7]", vector_loop=2),
    "not_a_slice": lambda: plan(lambda x: -x[:, 1:], "f32[5,7]", vector_loop=1),
    "not_a_broadcast": lambda: plan(np.add, "f32[5,7]", "f32[7]", vector_loop=1),
}


@pytest.mark.parametrize("name", COLLAPSES)
def test_collapse(name, golden):
    golden(print_collapsed(COLLAPSES[name]()))


@pytest.mark.parametrize("tail", ["peel", "continuous", "mask", "overlap"])
def test_vector_tail(tail, golden):
    golden(print_vectors(plan(np.negative, "f32[?]", tail=tail)))


VECTORS = {
    "two_accumulators": lambda: plan(total, "i64[67]", unroll=2),
    "compensated_sum": lambda: plan(total, "f32[40000]"),
    "strided": lambda: plan(lambda x: x[::2] + x[:31:-1], "f32[64]"),
    "gather": lambda: plan(lambda x, i: x[i], "f32[9]", "i64[32]"),
    "register_tile": lambda: plan(
        np.matmul, "f32[12,20]", "f32[20,8]", vector_loop=1, unroll=2, row_loop=0, rows=2
    ),
}


@pytest.mark.parametrize("name", VECTORS)
def test_vectorise(name, golden):
    golden(print_vectors(VECTORS[name]()))


def test_a_deep_product_with_few_results_goes_through_its_large_operand_once():
    (kernel,) = planned(traced(np.matmul, "f64[3,12,9000]", "f64[9000,300]")).kernels
    batch, rows, _, depth = kernel.plan.tile_sizes
    assert (batch, rows) == (0, 0)
    assert 0 < depth <= 256
