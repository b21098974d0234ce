"""Index expressions and their ranges, against plain arithmetic and brute force."""

import itertools
import operator
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.ranges import Span, image, lower_bound, simplify, upper_bound

seeded = settings(max_examples=80, derandomize=True, database=None, deadline=None)
i, j, n = map(ix.variable, "ijn")

PLAIN = {
    "+": operator.add, "-": operator.sub, "*": operator.mul,
    "//": operator.floordiv, "%": operator.mod, "min": min, "max": max,
}  # fmt: skip
CANONICAL = PLAIN | ix.FUNCTIONS


def random_tree(rng, depth=3):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([*"iijjn", rng.randint(-5, 8), rng.randint(-5, 8)])
    name, left = rng.choice(list(PLAIN)), random_tree(rng, depth - 1)
    if name in ("//", "%"):
        return name, left, rng.choice([1, 2, 3, 4, 6, ("+", "n", 1), ("max", "n", 2), "m"])
    return name, left, random_tree(rng, depth - 1)


def compute(tree, values, functions=PLAIN):
    if isinstance(tree, tuple):
        return functions[tree[0]](*(compute(side, values, functions) for side in tree[1:]))
    return values.get(tree, tree)


def canonical(tree):
    return compute(tree, {name: ix.variable(name) for name in "ijnm"}, CANONICAL)


def points(ranges):
    for size, divisor in itertools.product(range(5), (1, 3)):
        found = [{"n": size, "m": divisor}]
        for name, span in ranges.items():
            found = [
                point | {name: value}
                for point in found
                for value in range(ix.evaluate(span.start, point), ix.evaluate(span.stop, point))
            ]
        yield from found


trees = st.randoms(use_true_random=True).map(random_tree)
outer = st.sampled_from([Span(0, 4), Span(-3, 5), Span(0, n), Span(n, 2), Span(2, 1)])
inner = st.sampled_from([Span(0, 3), Span(-2, 3), Span(0, n), Span(5, 2)])
dependent = st.sampled_from([Span(i, 2), Span(0, ix.minimum(2, n - i)), Span(2 * i, n - i)])
boxes = st.fixed_dictionaries({"i": outer, "j": inner})
nests = st.tuples(outer, inner | dependent).map(lambda spans: {"i": spans[0], "j": spans[1]})


@seeded
@given(trees, boxes)
def test_canonical_form_evaluates_like_plain_arithmetic(tree, ranges):
    index = canonical(tree)
    for point in list(points(ranges))[::3]:
        assert ix.evaluate(index, point) == compute(tree, point)


@seeded
@given(trees)
def test_text_and_pickle_round_trip(tree):
    index = canonical(tree)
    assert ix.parse(str(index)) == index == pickle.loads(pickle.dumps(index))


@seeded
@given(trees, nests)
def test_bounds_hold_at_every_point(tree, ranges):
    low, high = lower_bound(canonical(tree), ranges), upper_bound(canonical(tree), ranges)
    assert all(low <= compute(tree, point) <= high for point in points(ranges))


@seeded
@given(trees, nests)
def test_simplify_keeps_every_value(tree, ranges):
    simpler = simplify(canonical(tree), ranges)
    assert all(ix.evaluate(simpler, point) == compute(tree, point) for point in points(ranges))


@seeded
@given(trees, boxes)
def test_image_holds_every_value(tree, spans):
    span = image(canonical(tree), spans)
    for point in points(spans) if span else ():
        sizes = {name: point[name] for name in "nm"}
        assert (
            ix.evaluate(span.start, sizes) <= compute(tree, point) <= ix.evaluate(span.last, sizes)
        )


def test_common_cases_are_decided():
    ranges = {"i": Span(0, n), "j": Span(0, 4)}
    assert simplify((4 * i + j) // 4, ranges) == i
    assert simplify((4 * i + j) % 4, ranges) == j
    assert simplify(ix.minimum(i, n - 1), ranges) == i
    assert upper_bound(i + j - n, ranges) == 2
    assert image(2 * i - j, ranges) == Span.between(-3, 2 * n - 2)


@pytest.mark.parametrize("text", ["i ** 2", "f(i)", "1.5", "i +", "min(i)", "__import__('os')"])
def test_parse_refuses_other_text(text):
    with pytest.raises(SyntaxError):
        ix.parse(text)
