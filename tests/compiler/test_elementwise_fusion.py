import numpy as np
import pytest
from support.stages import AVX2, SSE2, print_decisions, traced

import fusetune
from fusetune.compiler import pipeline
from fusetune.compiler.errors import ScheduleError
from fusetune.compiler.fusion.control import accept_all, operand_limit, scheduled
from fusetune.compiler.fusion.elementwise import fuse_elementwise
from fusetune.compiler.fusion.fma import allow_fma
from fusetune.compiler.ir.borders import Interface
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.structured import Operand, identity_map
from fusetune.compiler.ir.trees import flat_tuple
from fusetune.compiler.ir.verifier import verify
from fusetune.compiler.oracle.interpreter import interpret
from fusetune.compiler.oracle.samples import sample_arguments
from fusetune.compiler.schedule import Schedule

d0, d1 = identity_map(2)


def built(make, *shapes):
    builder = ProgramBuilder()
    arguments = [builder.argument(DType.F32, shape) for shape in shapes]
    names = tuple("abcdef"[: len(shapes)])
    interface = Interface(make.__name__, names, flat_tuple(len(shapes)), 0)
    return builder.finish([make(builder, *arguments)], interface)


def fusion(program, control=accept_all):
    """The fused program and its decisions as text, once it is seen to compute the same."""
    fused, decisions = fuse_elementwise(program, control)
    verify(fused)
    arrays = sample_arguments(program)
    np.testing.assert_equal(interpret(fused, arrays), interpret(program, arrays))
    return "\n".join([str(fused), *print_decisions(decisions)])


def three_products(builder, *values):
    shape = values[0].shape
    pairs = values[:2], values[2:4], values[4:]
    products = [builder.elementwise(shape, pair, lambda _, x, y: x * y) for pair in pairs]
    return builder.elementwise(shape, products, lambda _, x, y, z: x + y + z)


def two_results(builder, a):
    pair = builder.generic((4,), [Operand(a, (d0,))], [((d0,), None)] * 2, lambda _, x: [-x, x * x])
    return builder.elementwise((4,), pair, lambda _, x, y: x + y)


def sum_of_a_broadcast(builder, a):
    wide = builder.elementwise((4, 6), [a], lambda _, x: -x)
    return builder.reduce("add", wide, [0])


def transposed_indices(builder, a):
    def body(scalars, x):
        return x + scalars.index(10 * d0 + d1).cast(DType.F32)

    (swapped,) = builder.generic((4, 6), [Operand(a, (d0, d1))], [((d1, d0), None)], body)
    read = Operand(swapped, (2 * d0 + 1, 3 - d1))
    return builder.generic((3, 4), [read], [((d0, d1), None)], lambda _, x: -x)[0]


def splats(builder, a):
    twos = builder.constant(np.full((4, 6), 2, "f4"))
    ramp = builder.constant(np.arange(6, dtype="f4"))
    return builder.elementwise((4, 6), [a, twos, ramp], lambda _, x, y, z: x * y + z)


LEGAL = {
    "chain": lambda: traced(lambda a, b: np.exp(a * b) - a, "f32[4,6]", "f32[6]"),
    "diamond": lambda: traced(lambda a: (e := np.exp(a)) * 2 + e / 3, "f32[?=5]"),
    "into_a_reduction": lambda: traced(lambda a, b: (a * b).T.sum(1), "f32[4,6]", "f32[4,6]"),
    "also_a_result": lambda: traced(lambda a: (e := np.exp(a), e + 1), "f32[4]"),
    "stencil": lambda: traced(lambda a: (e := np.exp(a))[1:] - e[:-1], "f32[9]"),
    "indices_are_remapped": lambda: built(transposed_indices, (4, 6)),
    "splat": lambda: built(splats, (4, 6)),
}
ILLEGAL = {
    "reduction": lambda: traced(lambda a: a.sum(1) + 1, "f32[4,6]"),
    "several_results": lambda: built(two_results, (4,)),
    "gathered": lambda: traced(lambda a, i: np.exp(a)[i], "f32[9]", "i64[4]"),
    "loop_loses_its_bound": lambda: built(sum_of_a_broadcast, (6,)),
}


@pytest.mark.parametrize("name", LEGAL)
def test_fused(name, golden):
    golden(fusion(LEGAL[name]()))


@pytest.mark.parametrize("name", ILLEGAL)
def test_illegal(name, golden):
    golden(fusion(ILLEGAL[name]()))


@pytest.mark.parametrize("name", ILLEGAL)
def test_control_is_asked_only_about_legal_edges(name):
    asked = set()

    def control(producer, operand):
        asked.add((producer.id, operand.consumer_id))
        return True

    _, decisions = fuse_elementwise(ILLEGAL[name](), control)
    illegal = {(each.producer, each.consumer) for each in decisions if each.outcome == "illegal"}
    assert illegal
    assert not illegal & asked


@pytest.mark.parametrize("name", LEGAL)
def test_a_control_that_always_refuses_changes_nothing(name):
    program = LEGAL[name]()
    fused, decisions = fuse_elementwise(program, lambda producer, operand: False)
    assert fused == program
    assert {each[3:] for each in decisions} == {("refused", "the control callback said no")}


@pytest.mark.parametrize(
    ("name", "knobs"),
    [("diamond", {"edges": {"1": "materialise"}}), ("also_a_result", {}), ("stencil", {})],
    ids=["by_the_schedule", "needed_elsewhere", "computed_twice"],
)
def test_refused(name, knobs, golden):
    golden(fusion(LEGAL[name](), scheduled(Schedule(**knobs))))


def test_three_products_at_limit_4(golden):
    golden(fusion(built(three_products, *[(4, 6)] * 6), scheduled(Schedule(operand_limit=4))))


@pytest.mark.parametrize(
    ("limit", "counts"), [(3, [2, 2, 2, 3]), (4, [2, 2, 4]), (5, [2, 5]), (6, [6])]
)
def test_operand_limit(limit, counts):
    fused = fusetune.fuse(built(three_products, *[(4, 6)] * 6), control=operand_limit(limit))
    assert [len(op.inputs) for op in fused.ops] == counts


def test_operand_limit_counts_a_shared_input_once():
    program = traced(lambda a, b: a * b + a, "f32[4]", "f32[4]")
    assert len(fusetune.fuse(program, control=operand_limit(2)).ops) == 1


@pytest.mark.parametrize("limit", [-1, 2.5, "4"])
def test_bad_operand_limit(limit):
    with pytest.raises(ScheduleError, match="operand limit"):
        operand_limit(limit)


def test_a_long_chain_fuses_without_recursion():
    def chain(a):
        for _ in range(1200):
            a = a + 1
        return a

    assert len(fusetune.fuse(traced(chain, "i32[4]")).ops) == 1


CONTRACTIONS = {
    "one_use": (lambda a, b, c: (a * b + c, c - a * a, b * b - c), AVX2, "inline"),
    "two_uses": (lambda a, b, c: a * b + c + a * b, AVX2, "inline"),
    "also_a_result": (lambda a, b, c: (a * b, a * b + c), AVX2, "inline"),
    "left_in_memory": (lambda a, b, c: a * b + c, AVX2, "materialise"),
    "no_fma": (lambda a, b, c: a * b + c, SSE2, "inline"),
}


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_contraction(name, golden):
    function, target, placement = CONTRACTIONS[name]
    program = allow_fma(traced(function, *["f32[4]"] * 3))
    golden(pipeline.partition(program, Schedule(edges={"*": placement}), target).program)
