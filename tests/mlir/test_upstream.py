"""A second opinion: upstream MLIR runs what we print, and fuses as we do."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.printable import CASES, SAMPLES, SUITE, load, make_case, references, small_workload
from support.stages import traced
from support.upstream import Compiled, mlir_opt, needs_upstream

import fusetune
from fusetune.compiler.backend.linalg import print_mlir
from fusetune.compiler.ir.borders import Requirement
from fusetune.compiler.oracle.interpreter import interpret

pytestmark = needs_upstream


def named(program, name):
    return replace(program, interface=replace(program.interface, name=name))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.exhaustive
def test_upstream_computes_the_same_results(name):
    program, calls = make_case(name)
    compiled = Compiled(print_mlir(named(program, "f")), ["f"])
    for arrays, reference in references(program, calls):
        assert reference.mismatch(compiled.call("f", arrays, interpret(program, arrays))) is None


def test_names_and_messages_stay_data():
    text = 'a"b\\\n) { é %0'
    program = traced(np.negative, "f32[?]")
    program = replace(
        program,
        interface=replace(program.interface, name=text, argument_names=(text,)),
        requirements=(Requirement(program.results[0].size - 1, text),),
    )
    reprinted = mlir_opt(print_mlir(program), "--mlir-print-debuginfo", "--mlir-print-local-scope")
    assert reprinted.count(r'"a\22b\\\0A) { \C3\A9 %0"') == 3


def diamond(x, y):
    shared = np.exp(x + y)
    return shared * x + np.tanh(shared)


def also_a_result(x, y):
    product = x * y
    return product, np.sqrt(product + x)


SQUARE, ROW = "f32[6,6]", "f32[6]"
ELEMENTWISE = {
    "chain": (lambda x: np.exp(-x) + 1, SQUARE),
    "diamond": (diamond, SQUARE, SQUARE),
    "also_a_result": (also_a_result, SQUARE, SQUARE),
    "used_twice_by_one_op": (lambda x, y: (t := x + y) * t, SQUARE, SQUARE),
    "used_through_two_maps": (lambda x, y: (t := x + y) * t.T, SQUARE, SQUARE),
    "broadcast": (lambda x, a, b: x * np.exp(a + b) + (a * 2)[:, None], SQUARE, ROW, ROW),
    "transposes": (lambda x, y: ((x * 2).T + y).T - x, SQUARE, SQUARE),
    "splat": (lambda x, y: x * np.full((6, 6), 2, "f4") + y, SQUARE, SQUARE),
    "indices": (lambda x: np.triu(x + np.arange(6, dtype="f4")).T * 2, SQUARE),
    "into_a_reduction": (lambda x, y: np.exp((x * y).sum(1)), SQUARE, SQUARE),
    "dynamic": (diamond, "f32[?,6]", ROW),
}


def inputs_of_each_op(text):
    """In any order, and with arguments told apart only, as the two number their ops differently."""
    ops = re.findall(r"linalg\.generic \{.*?\}(?: ins\((.*?) :)?", text)
    return sorted(sorted(re.findall(r"%(arg\d+)?", inputs)) for inputs in ops)


def assert_fused_alike(program, text):
    ours = fusetune.fuse(program, control=lambda producer, operand: operand.uses == 1)
    names = {each.value: f"arg{number}" for number, each in enumerate(ours.arguments)}
    inputs = sorted(sorted(names.get(value, "") for value in op.reads) for op in ours.ops)
    assert inputs == inputs_of_each_op(mlir_opt(text, "--linalg-fuse-elementwise-ops"))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_small_programs_fuse_as_upstream(name):
    program = traced(*ELEMENTWISE[name])
    assert_fused_alike(program, print_mlir(program))


@pytest.mark.parametrize("name", [n for n, each in SUITE.items() if each.kind == "elementwise"])
def test_workloads_fuse_as_upstream(name):
    program, _ = small_workload(name)
    assert_fused_alike(program, print_mlir(program))


@pytest.mark.parametrize("name", ["three_products", "bias_gelu"])
def test_samples_fuse_as_upstream(name):
    assert_fused_alike(load(SAMPLES[name]), SAMPLES[name].read_text("utf-8"))
