import numpy as np
import pytest
from support.stages import planned

import fusetune
from fusetune.compiler.schedule import TAILS


def add(a, b):
    a += b


def interior(a, b):
    a[1:-1, 2:] *= b[1:-1, 2:]


def centre_rows(a, b):
    a -= a.max(axis=1, keepdims=True)


def two_updates(a, b):
    b += a
    a *= b


def read_first(a, b):
    total = a.sum(axis=0)
    a += total


def shift(a, b):
    a[1:] += a[:-1]


def transpose(a, b):
    a[...] = a.T + b


def neighbours(a, b):
    a[1:] -= (a[:-1] * b[1:]).max(axis=1, keepdims=True)


def read_later(a, b):
    old = a.copy()
    a += 1
    return old.T - a.sum()


def may_fail(a, b):
    a += b[a[0] % 3]


DIRECT = [add, interior, centre_rows, two_updates, read_first]
COPIED = [shift, transpose, read_later, may_fail]


def arguments():
    return list(np.random.default_rng(0).integers(0, 9, (2, 37, 37), "i4"))


@pytest.mark.parametrize("function", DIRECT + COPIED)
def test_an_argument_is_overwritten_only_if_nothing_reads_it_afterwards(function):
    program = fusetune.trace(function, *arguments())
    wanted = program.updated if function in DIRECT else ()
    assert planned(program, tile_sizes=(8,)).in_place == wanted


@pytest.mark.parametrize("function", [*DIRECT, *COPIED, neighbours])
@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.one_in(3)
def test_each_element_is_updated_once(function, tail):
    got, want = arguments(), arguments()
    schedule = fusetune.Schedule(tile_sizes=(8, 24), tail=tail, rows=3, edges={"*": "tile"})
    for knobs in (schedule, fusetune.Schedule(tail=tail, rows=3, parallel=True)):
        result = fusetune.compile(function, *got, schedule=knobs)(*got)
        np.testing.assert_equal([result, *got], [function(*want), *want])
