"""No FMA where the source has none: `+ - * / sqrt` give NumPy's bits."""

import numpy as np
import pytest

import fusetune
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.backend.linalg import print_mlir
from fusetune.compiler.oracle.reference import Reference

needs_fma = pytest.mark.skipif(not host_target().has_fma, reason="this CPU has no FMA")

EXACT = {
    "difference of squares": lambda a, b: np.sqrt(a * a - b * b),
    "cross": lambda a, b: np.cross(a, b),
    "powers": lambda a, b: a**2 - np.square(b) + a,
    "horner": lambda a, b: (a * 0.3 + b) * a + 0.7,
    "under a maximum": lambda a, b: (a * a - b * b).max(axis=1),
    "under a sum": lambda a, b: (a * a - b * b).sum(axis=0),
    "a scan": lambda a, b: np.cumsum(a * b, axis=0),
    "in place": lambda a, b: np.subtract(a * a, b * b, out=a.copy()),
}


def twins(dtype):
    a = np.random.default_rng(0).standard_normal((101, 3)).astype(dtype)
    return a, a.copy()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("name", EXACT)
def test_arithmetic_gives_numpys_bits(name, dtype):
    a, b = twins(dtype)
    assert fusetune.compile(EXACT[name], a, b)(a, b).tobytes() == EXACT[name](a, b).tobytes()


def difference(a, b):
    return a * a - b * b


@needs_fma
@pytest.mark.parametrize(
    "make",
    [
        lambda a, b: fusetune.compile(difference, a, b, contract=True),
        lambda a, b: fusetune.compile(fusetune.trace(difference, a, b), contract=True),
        lambda a, b: fusetune.compile(fusetune.trace(difference, a, b, contract=True)),
        lambda a, b: fusetune.jit(contract=True)(difference),
    ],
)
def test_contraction_can_be_asked_for(make):
    a, b = twins("f4")
    lost = (a.astype("f8") * a - a * a).astype("f4")
    assert abs(make(a, b)(a, b)).tolist() == abs(lost).tolist()


def test_code_on_disk_is_not_shared_with_a_contracted_twin(tmp_path):
    a, b = twins("f4")
    fusetune.jit(difference, contract=True, cache=tmp_path)(a, b)
    assert not fusetune.jit(difference, cache=tmp_path)(a, b).any()


@needs_fma
def test_the_oracle_admits_an_fma_only_where_it_is_allowed():
    a, b = twins("f4")
    allowed = fusetune.trace(difference, a, b, contract=True)
    contracted = [fusetune.compile(allowed)(a, b)]
    assert Reference.of(allowed, [a, b]).mismatch(contracted) is None
    assert Reference.of(fusetune.trace(difference, a, b), [a, b]).mismatch(contracted)


def test_linalg_says_what_may_contract():
    a, b = twins("f4")
    assert "fastmath" not in print_mlir(fusetune.trace(difference, a, b))
    text = print_mlir(fusetune.trace(difference, a, b, contract=True))
    assert text.count("fastmath<contract>") == 3
