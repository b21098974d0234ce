"""float16 is converted as NumPy does it, also by an x86 that has no instruction for that."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.stages import AVX2, NEON, SSE2

import fusetune
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.backend.jit import to_assembly
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.runtime.kernel import Kernel

HOST = host_target(1)
RUNNABLE = [HOST, replace(SSE2, triple=HOST.triple)] if HOST.is_x86 else [HOST]
HALVES = np.arange(1 << 16, dtype="u2").view("f2")
runnable = pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.cpu)


def assert_converts(x, dtype, target):
    got = Kernel(fusetune.trace(lambda x: x.astype(dtype), x), fusetune.Schedule(), target)(x)
    with np.errstate(all="ignore"):
        wanted = x.astype(dtype)
    assert_array_equal(got, wanted)
    assert_array_equal(np.signbit(got), np.signbit(wanted))


@runnable
@pytest.mark.parametrize("dtype", ["f4", "f8", "?"])
def test_every_float16_widens(target, dtype):
    assert_converts(HALVES, dtype, target)


@runnable
def test_float32_rounds_to_the_nearest_or_the_even_float16(target):
    """Every pattern of the bits that can decide a tie, and the floats on both sides of each."""
    ties = np.arange(1 << 20, dtype="u4") << 12
    assert_converts(np.concatenate([ties - 1, ties, ties + 1]).view("f4"), "f2", target)


@runnable
@pytest.mark.parametrize("dtype", ["i4", "u8"])
def test_integers_round_to_float16(target, dtype):
    assert_converts(np.arange(-70_000, 70_000).astype(dtype), "f2", target)


@pytest.mark.parametrize(
    "target",
    [SSE2, replace(AVX2, features=(*AVX2.features, "f16c")), replace(NEON, cpu="generic")],
    ids=lambda target: target.cpu,
)
def test_no_conversion_needs_a_c_compilers_library(target):
    def conversions(half, *others):
        return [half.astype(x.dtype) for x in others], [x.astype("f2") for x in others]

    arrays = [np.ones(17, dtype.numpy) for dtype in (DType.F16, *DType)]
    planned = pipeline.plan(fusetune.trace(conversions, *arrays), fusetune.Schedule(), target)
    text = to_assembly(pipeline.emit(pipeline.lower(planned)), target)
    assert set(re.findall(r"\b__\w+", text)) == set(re.findall(r"^(__\w+):", text, re.M))
