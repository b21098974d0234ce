from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusetune
from fusetune.compiler.errors import ArgumentError, TraceError

X = np.arange(6, dtype="f4").reshape(2, 3)
Pair = namedtuple("Pair", "low high")


@dataclass(frozen=True, slots=True)
class Affine:
    scale: float
    shift: np.ndarray


@fusetune.jit
def scaled(x, y=2.0, *, axis=None):
    """Scales and sums."""
    return (x * y).sum(axis)


class Layer:
    def __init__(self):
        self.w, self.lr, self.name = np.ones(3, "f4"), 0.5, "layer"

    @fusetune.jit
    def forward(self, x):
        return np.asarray(x) * self.w * self.lr

    @fusetune.jit
    def learn(self, x):
        self.w -= self.lr * self.forward(x).sum(0)


def test_it_looks_like_the_function():
    assert (scaled.__name__, scaled.__doc__) == ("scaled", "Scales and sums.")
    assert Layer().forward.__name__ == "forward"
    assert scaled.__reduce__() == "scaled"


def test_keywords_and_defaults(jit):
    f = jit(scaled)
    assert f(X, X) == f(X, y=X) == f(y=X, x=X) == 55
    assert len(f.kernels) == 1
    assert (f(X), f(y=3.0, x=X), f(y=4.0, x=X)) == (30, 45, 60)
    assert [f(X, axis=axis).tolist() for axis in (0, 1, 0)] == [[6, 10, 14], [6, 24], [6, 10, 14]]
    with pytest.raises(TypeError, match="nothing"):
        f(X, nothing=1)


def test_the_program_is_that_of_trace_and_of_the_command_line(jit):
    f, spec = jit(scaled), fusetune.spec("f32[2,3]")
    f(y=X, x=X)
    programs = [fusetune.trace(each, spec, spec) for each in (f, f.__wrapped__)]
    assert {each.hash for each in programs} == {f.kernels[0].program.hash}
    assert programs[0].interface == programs[1].interface
    assert fusetune.compile(f, X)(X) == 30


def test_containers_keep_their_types(jit):
    @jit
    def f(pair, affine, rest):
        y = pair.low * affine.scale + affine.shift
        return Pair(y, [rest["a"].b]), Affine(affine.scale * 2, y), OrderedDict(n=3)

    for scale in (2.0, 3.0):
        pair, affine, rest = f(Pair(X, None), Affine(scale, X), {"a": SimpleNamespace(b=X)})
        assert (type(pair), type(affine), type(rest)) == (Pair, Affine, OrderedDict)
        assert_array_equal(pair.low, X * scale + X)
        assert_array_equal(pair.high[0], X)
        assert (type(affine.scale), affine.scale, rest["n"]) == (float, 2 * scale, 3)
    assert len(f.kernels) == 1


def test_a_method_sees_changes_to_self():
    layer, other = Layer(), Layer()
    assert_array_equal(layer.forward(X), X / 2)
    layer.w, layer.lr = np.full(3, 2, "f4"), 4.0
    assert_array_equal(layer.forward(X), X * 8)
    other.learn(X)
    assert_allclose(other.w, 1 - X.sum(0) / 4)
    assert len(Layer.forward.kernels) == 1


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (lambda s: setattr(s, "w", s.w + 1), r"s\.w"),
        (lambda s: setattr(s, "count", s.count + 1), r"s\.count"),
        (lambda s: setattr(s, "last", s.w), r"s\.last"),
        (lambda s: s.log.append(s.w), r"s\.log\[0\]"),
        (lambda s: delattr(s, "count"), "s"),
    ],
)
def test_a_kernel_cannot_change_a_container(change, place):
    state = SimpleNamespace(w=X, count=0, log=[])
    with pytest.raises(TraceError, match=f"a change to {place}"):
        fusetune.compile(change, state)
    assert vars(state) == {"w": X, "count": 0, "log": []}


def test_a_kernel_cannot_draw_from_a_generator():
    with pytest.raises(TraceError, match="a draw from rng"):
        fusetune.compile(lambda x, rng: x + rng.random(3), X, np.random.default_rng(0))


def test_a_kernels_bad_arguments():
    kernel, cycle = fusetune.compile(lambda x, extra: x + 1, X, None), []
    cycle.append(cycle)
    for extra, cause in [
        ({"a": {1}}, r"argument 1\['a'\] is a set"),
        (cycle, "a list contains itself"),
        (np.ma.array(X), "MaskedArray"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            kernel(X, extra)


@pytest.mark.parametrize("options", [{"schedule": 3}, {"db": 3}, {"threads": 0}, {"cache": 3}])
def test_bad_options(options):
    with pytest.raises(fusetune.FusetuneError, match=next(iter(options))):
        fusetune.jit(**options)(scaled)(X)


def test_a_jitted_function_is_inlined_into_another(jit):
    inner = jit(lambda x, n: x * n)
    outer = jit(lambda x: inner(x, 2) + inner(np.ones(3, "f4"), n=3))
    assert_array_equal(outer(X), X * 2 + 3)
    assert not inner.kernels
