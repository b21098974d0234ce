"""Compares a traced function with NumPy, and makes the arrays to compare them on."""

import math
import os
import warnings

import numpy as np
import pytest
import scipy.special
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from support.behaviour import assert_alike, module_of, no_fallback, outcome, portrait

import fusetune
from fusetune.autotune.tracing import trace
from fusetune.compiler.errors import CheckError, FusetuneError
from fusetune.compiler.ir import trees
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.verifier import verify
from fusetune.compiler.oracle.interpreter import interpret

# FUSETUNE_TEST_EFFORT=20 runs twenty times as many examples, and compiles every one.
EFFORT = int(os.environ.get("FUSETUNE_TEST_EFFORT", "1"))
COMPILE_ONE_IN = 1 if EFFORT > 1 else 20
DTYPES = [dtype.numpy for dtype in DType]
LAYOUTS = ("C", "F", "reversed", "spaced", "unaligned", "swapped")


def examples(count):
    return settings(
        max_examples=count * EFFORT,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


# Hypothesis starts from the simplest values, which a few examples would never get beyond.
generators = st.integers(0, 2**32).map(np.random.default_rng)


def sample(rng, shape, dtype=None, extremes=False):
    """Without `extremes`, sums and products of the elements are exact in any order."""
    dtype = np.dtype(DTYPES[rng.integers(len(DTYPES))] if dtype is None else dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        pool = [0.0, -0.0, 0.5, 1, -1, 2, -2, 1, -0.5, 2]
        if extremes or rng.random() < 0.2:
            pool += [np.nan, np.inf, -np.inf]
        if extremes:
            pool += [info.max, info.min, info.tiny, info.smallest_subnormal, 2.5, -1.5, 1e4]
            pool += list(rng.normal(0, 3, 8))
    else:
        pool = [0, 1, 2, 3, 1] + [-1, -2] * (dtype.kind == "i")
        if extremes and dtype.kind != "b":
            pool += [np.iinfo(dtype).min, np.iinfo(dtype).max, 7, 64, 100]
    values = np.array(pool, dtype)[rng.integers(len(pool), size=shape), ...]
    return laid_out(values, LAYOUTS[rng.integers(len(LAYOUTS))] if rng.random() < 0.5 else "C")


def laid_out(values, layout):
    if layout in ("C", "F") or not values.ndim:
        return values.copy("F" if layout == "F" else "C")
    if layout == "reversed":
        return np.flip(np.flip(values).copy())
    if layout == "swapped":
        return values.astype(values.dtype.newbyteorder())
    if layout == "spaced":
        return np.repeat(values, 2, -1)[..., ::2]
    records = np.zeros(values.shape, [("gap", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def copy_of(leaf):
    """The same elements, at the same strides, in memory of their own."""
    if not isinstance(leaf, np.ndarray) or not leaf.size:
        return leaf
    low, high = np.lib.array_utils.byte_bounds(leaf)
    offset = leaf.ctypes.data - low
    copy = np.ndarray(leaf.shape, leaf.dtype, bytearray(high - low), offset, leaf.strides)
    copy[...] = leaf
    return copy


def function_of(source):
    """A function of x, y and z, from an expression or from statements that end in one."""
    *statements, result = source.split("; ")
    lines = ["def function(x, y=None, z=None):", *statements, f"return {result}"]
    return module_of("\n    ".join(lines), special=scipy.special, math=math)["function"]


def interpreted(program, args):
    leaves, _ = trees.flatten(args, trees.is_leaf)
    arrays = [np.asarray(leaf) for leaf in leaves]
    results = interpret(program, [a.astype(a.dtype.newbyteorder("=")) for a in arrays])
    for number, result in zip(program.updated[::-1], results[::-1], strict=False):
        leaves[number][...] = result
    return trees.unflatten(program.interface.returns, results)


def check(function, *args, specs=None, zero_signs=True, ulps=4):
    """The results, the arguments afterwards and the errors are NumPy's. False after an error."""
    leaves, tree = trees.flatten(args, trees.is_leaf)

    def results_of(run):
        copies = trees.unflatten(tree, list(map(copy_of, leaves)))
        return trees.flatten((run(copies), copies), is_number)

    def traced():
        program = trace(function, *(specs or args))
        verify(program)
        return program

    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            wanted, structure = results_of(lambda copies: function(*copies))
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        with pytest.raises(FusetuneError) as caught:
            results_of(lambda copies: interpreted(traced(), copies))
        assert specs or isinstance(caught.value, (CheckError, *_kinds(error))), (
            error,
            caught.value,
        )
        return False
    program = traced()
    for run in _runners(program, leaves):
        found, found_structure = results_of(run)
        assert found_structure == structure
        for got, want in zip(found, wanted, strict=True):
            assert_same(np.asarray(got), np.asarray(want), zero_signs, ulps)
    return True


def check_jitted(function, *args, zero_signs):
    """Also the types, layouts and shared memory of the results, and the very errors."""

    def seen(run):
        copies = list(map(copy_of, args))
        return copies, outcome(run, *copies)[0]

    with no_fallback():
        got = seen(fusetune.jit(function, schedule=fusetune.Schedule(), cache=False))
    wanted = seen(function)
    assert_alike(portrait(got, has_values=False), portrait(wanted, has_values=False))
    if not isinstance(wanted[1], Exception):
        for pair in zip(*(trees.flatten(n, is_number)[0] for n in (got, wanted)), strict=True):
            assert_same(*map(np.asarray, pair), zero_signs, 4 if zero_signs else 8)


def is_number(item):
    return trees.is_leaf(item) or isinstance(item, int)


def _kinds(error):
    kinds = (ValueError, TypeError, IndexError, OverflowError)
    return [kind for kind in kinds if isinstance(error, kind)]


def _runners(program, leaves):
    yield lambda args: interpreted(program, args)
    is_native = all(np.asarray(leaf).dtype.isnative for leaf in leaves)  # as a Kernel needs
    if is_native and int(program.hash[:8], 16) % COMPILE_ONE_IN == 0:
        kernel = fusetune.compile(program)
        yield lambda args: kernel(*args)


def assert_same(got, want, zero_signs, ulps):
    assert (got.dtype.name, got.shape) == (want.dtype.name, want.shape)
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want)
    info = np.finfo(want.dtype)
    tolerance = {"rtol": ulps * float(info.eps), "atol": ulps * float(info.smallest_subnormal)}
    np.testing.assert_allclose(got.astype("f8"), want.astype("f8"), **tolerance)
    zeros = (got == 0) & (want == 0) & zero_signs
    return np.testing.assert_array_equal(np.signbit(got) & zeros, np.signbit(want) & zeros)
