import numpy as np
import pytest

import fusetune
from fusetune.compiler.ir.structured import Reshape
from fusetune.compiler.ir.verifier import verify
from fusetune.compiler.oracle.interpreter import interpret


def numbers(*shape):
    return np.arange(np.prod(shape), dtype="f8").reshape(shape) % 11


def folded(function, *args, **knobs):
    """The fused program, which is checked against NumPy in the interpreter and compiled."""
    program = fusetune.trace(function, *args)
    fused = fusetune.fuse(program, **knobs)
    verify(fused)
    np.testing.assert_array_equal(interpret(fused, args)[0], function(*args))
    kernel = fusetune.compile(program, schedule=fusetune.Schedule(**knobs))
    np.testing.assert_array_equal(kernel(*args), function(*args))
    return fused


def ranks(program):
    return [len(op.bounds) for op in program.ops]


def collapse_before(a, c):
    return (a * 2).reshape(6, 4) + c


def expand_after(a, c):
    return (a * 2).reshape(2, 3, 4) + c


def test_a_collapse_before_an_op_gives_it_loops_and_reshapes_its_other_operand():
    fused = folded(collapse_before, numbers(2, 3, 4), numbers(6, 4))
    assert ranks(fused) == [3]
    assert [value.shape for value in fused.ops[0].reads] == [(2, 3, 4)] * 2


def test_an_expansion_after_an_op_gives_it_loops():
    assert ranks(folded(lambda a: (a * 2).reshape(2, 3, 4), numbers(6, 4))) == [3]
    assert ranks(folded(expand_after, numbers(6, 4), numbers(2, 3, 4))) == [3]


def test_a_reduction_loop_splits_into_reduction_loops():
    (op,) = folded(lambda a: (a + 1).reshape(2, 12).sum(axis=1), numbers(2, 3, 4)).ops
    assert op.iterators == ("parallel", "reduction", "reduction")


def test_a_reshape_that_both_collapses_and_expands_folds_into_both_sides():
    assert ranks(folded(lambda a: (a * 2).reshape(2, 12) + 1, numbers(6, 4))) == [3]


def test_only_linearisation_folds_a_reshape_whose_dimensions_straddle():
    def straddle(a):
        return (a * 2).reshape(2, 3) + 1

    assert ranks(folded(straddle, numbers(3, 2))) == [2, 2]
    assert ranks(folded(straddle, numbers(3, 2), reshape_folding="linearisation")) == [2]


def test_linearisation_moves_the_reshape_into_the_map():
    fused = folded(
        collapse_before, numbers(2, 3, 4), numbers(6, 4), reshape_folding="linearisation"
    )
    assert not any(isinstance(node, Reshape) for node in fused.nodes)
    assert [str(operand.map) for operand in fused.ops[0].inputs] == [
        "((d0 // 3), (d0 % 3), d1)",
        "(d0, d1)",
    ]


def test_without_folding_a_reshape_keeps_ops_apart():
    assert ranks(
        folded(collapse_before, numbers(2, 3, 4), numbers(6, 4), reshape_folding="none")
    ) == [3, 2]


@pytest.mark.parametrize(("fold", "rank"), [(False, 3), (True, 6)])
def test_a_reshape_that_only_drops_unit_dimensions_folds_on_request(fold, rank):
    specs = fusetune.spec("f64[1,?,1,2,1,4]"), fusetune.spec("f64[?,2,4]")
    program = fusetune.trace(lambda a, b: a.reshape(a.shape[1], 2, 4) + b, *specs)
    fused = fusetune.fuse(program, fold_unit_dim_reshapes=fold)
    assert ranks(fused) == [rank]
    assert [len(value.shape) for value in fused.ops[0].reads] == [rank, rank]
    a, b = numbers(1, 5, 1, 2, 1, 4), numbers(5, 2, 4)
    kernel = fusetune.compile(program, schedule=fusetune.Schedule(fold_unit_dim_reshapes=fold))
    np.testing.assert_array_equal(kernel(a, b), a.reshape(5, 2, 4) + b)


@pytest.mark.parametrize("method", ["expansion", "linearisation"])
def test_a_strided_argument_is_indexed_and_never_reshaped(method):
    folded(collapse_before, numbers(2, 3, 4), numbers(4, 6).T, reshape_folding=method)
