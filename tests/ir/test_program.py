"""Printing, verifying, storing and calling a program."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from ir.sketch import build, d0, d1, d2, finish, pointwise, take, uniform

from fusetune.compiler.errors import ArgumentError, FormatError, InvalidProgramError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Interface, Value
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.printer import print_op
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.scalar import Body, Instruction, apply, select
from fusetune.compiler.ir.serialize import structure_key
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.ir.structured import Operand, Output
from fusetune.compiler.ir.trees import flatten
from fusetune.compiler.ir.verifier import verify

F32 = DType.F32


def example():
    b = ProgramBuilder()
    rows, step = b.symbol(4), b.symbol(2)
    x, y = b.argument(F32, (rows, 8)), b.argument(F32, (rows,), (step,))
    b.require(rows - 2, "two rows are needed")
    weights = b.constant(np.arange(7, dtype="f4"))

    def body(scalars, x, weight):
        gap = x - (weight - 1)
        marked = scalars.emit("multiply", F32, gap, gap, attribute=(3, 4))
        return select(scalars.nonnegative(d1 - 2), -marked, (x > 0).cast(F32))

    inputs = [Operand(x, (d0, d1 + 1)), Operand(weights, (d1,))]
    (total,) = b.generic((rows, 7), inputs, [((d0, 0), "add")], body, [1])
    new = b.elementwise((rows,), [y], lambda _, y: apply("exp", y))
    return finish(b, [b.reshape(total, (rows,)), new], updated=[1])


PROGRAM = example()
SUM = PROGRAM.ops[0]


def test_printed_program():
    assert str(PROGRAM).splitlines() == [
        "program f",
        "  %0: f32[n0,8] = argument a",
        "  %1: f32[n0] = argument b, strides [n1]",
        '  require n0 - 2 >= 0, "two rows are needed"',
        "  %2: f32[7] = constant [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0]",
        "  %3: f32[n0,1] = generic d0 < n0, reduce d1 < 7",
        "    t0 = %0[d0, d1 + 1] - (%2[d1] - 1.0)",
        "    %3[d0, 0] add= select(d1 - 2 >= 0, -(t0 * t0), f32(%0[d0, d1 + 1] > 0.0))",
        "  %4: f32[n0] = generic d0 < n0",
        "    %4[d0] = exp(%1[d0])",
        "  %5: f32[n0] = reshape %3",
        "  update %1 = %4",
        "  return %5",
    ]


def test_long_expressions_are_printed_in_parts():
    program = pointwise(lambda x: sum([x] * 2000, x), uniform(3))
    assert max(map(len, print_op(program.ops[0]))) < 100


def reading(*indices, value=SUM.inputs[0].value):
    return {"inputs": (Operand(value, indices), SUM.inputs[1])}


def writing(indices, combiner="add", value=SUM.results[0]):
    return {"outputs": (Output(value, indices, combiner),)}


def ending(*instruction):
    instructions = (*SUM.body.instructions, Instruction(*instruction))
    return {"body": Body(instructions, (len(instructions) - 1,))}


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        (reading(d0, value=PROGRAM.results[1]), "%4 is used before it is defined"),
        (reading(d0, value=Value(0, F32, (3,))), r"but is used as f32\[3\]"),
        (reading(d0), "has rank 2, but its map has 1"),
        (reading(d0, d2), "d2 is not a known"),
        (reading(d0, d1 + 2), "is read at 8 along axis 1"),
        (reading(d0, 5 - d1), "is read at -1 along axis 1"),
        (reading(d0 + 1, d1), "is read at n0 along axis 0"),
        (writing((d0, 0), value=SUM.results[0]._replace(id=0)), "%0 is defined twice"),
        (writing((d0, d0)), "distinct loops"),
        (writing((d0, d1)), "differs from the bounds"),
        (writing((0, 0), value=Value(3, F32, (1, 1))), "every parallel loop"),
        (writing((d0, 0), None), "has no combiner"),
        (writing((d0, 0), "bitwise_or"), "not a combiner for f32"),
        ({"bounds": (ix.variable("n7"), 7)}, "n7 is not a known"),
        ({"reductions": (2,)}, "not distinct loops"),
        (ending("add", F32, (0,)), r"no instruction add\(f32\)"),
        (ending("less", F32, (0, 0)), "that gives f32"),
        (ending("frobnicate", F32, (0,)), "no instruction frobnicate"),
        (ending("bitcast", DType.F64, (0,)), "no instruction bitcast"),
        (ending("exp", F32, (99,)), "before it is defined"),
        (ending("cast", DType.F64, (0,)), "yields f64"),
        (ending("input", F32, (), 2), "no input 2"),
        (ending("gather", F32, (), 0), "has a map"),
        (ending("carried", F32, (), 0), "is not in_order"),
    ],
)
def test_broken_op_is_shown(changes, fault):
    nodes = tuple(replace(SUM, **changes) if node is SUM else node for node in PROGRAM.nodes)
    with pytest.raises(InvalidProgramError, match=f"(?s){fault}.*= generic d0"):
        verify(replace(PROGRAM, nodes=nodes))


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"results": SUM.reads}, "neither an op's result"),
        ({"results": SUM.results + PROGRAM.results}, "shares its memory"),
        ({"updated": (0,)}, "cannot update"),
        ({"updated": (2,)}, "not distinct arguments"),
    ],
)
def test_broken_results(changes, fault):
    with pytest.raises(InvalidProgramError, match=fault):
        verify(replace(PROGRAM, **changes))


def test_json_round_trip():
    _, tree = flatten({"x": [None, True, 1, 1.0, -math.inf, "%s"], 3: ()}, lambda _: False)
    program = replace(PROGRAM, interface=Interface("g", ("x", "y"), tree, 0))
    back = Program.from_json(program.to_json())
    assert (back, back.hash) == (program, program.hash)
    assert repr(back.interface) == repr(program.interface)
    assert "Infinity" not in program.to_json()
    lookup = build(take, uniform(3), np.zeros(2, "i8"))
    assert Program.from_json(lookup.to_json()) == lookup


def test_other_static_values_are_stored_as_text():
    interface = replace(PROGRAM.interface, parameters=flatten(slice(2), lambda _: False)[1])
    back = Program.from_json(replace(PROGRAM, interface=interface).to_json())
    assert back.interface.parameters.value == "slice(None, 2, None)"


def test_damaged_and_newer_json():
    text = PROGRAM.to_json()
    data = json.loads(text)
    texts = ["", "[]", text[:-9], text.replace("d1 + 1", "d1 + 9"), text.replace("f32", "f31")]
    for damaged in texts + [json.dumps(data | {key: None}) for key in data.keys() - {"name"}]:
        with pytest.raises(FormatError, match="damaged"):
            Program.from_json(damaged)
    with pytest.raises(FormatError, match="has format 3"):
        Program.from_json(json.dumps(data | {"version": 3}))


def test_hash_is_of_the_computation():
    renamed = replace(PROGRAM, interface=Interface("g", (), 0, 0), typical_sizes=(("n0", 9),))
    assert renamed.hash == PROGRAM.hash != replace(PROGRAM, updated=()).hash
    zeros = [pointwise(lambda x, zero=zero: x * zero, uniform(2)) for zero in (0.0, -0.0)]
    assert zeros[0].hash != zeros[1].hash


def test_structure_key_ignores_ids_and_symbol_names():
    def key(symbols=(0, 1), spare=0, dtype=F32, rewired=False):
        b = ProgramBuilder()
        sizes = [b.symbol(5) for _ in range(3)]
        shape = tuple(sizes[number] for number in symbols)
        *_, x = [b.argument(dtype, shape) for _ in range(spare + 1)]
        first = b.elementwise(shape, [x], lambda s, x: x + s.index(shape[0] - d0).cast(dtype))
        b.elementwise(shape, [first, x] if rewired else [x, first], lambda _, p, q: p - q)
        return structure_key(b.nodes)

    assert len(key()) == 12
    assert key() == key(symbols=(2, 0), spare=3)
    assert len({key(), key(symbols=(1, 1)), key(dtype=DType.F64), key(rewired=True)}) == 4


def test_sizes_come_from_dimensions_and_strides():
    assert bind_sizes(PROGRAM, [uniform(4, 8), uniform(12)[::3]]) == {"n0": 4, "n1": 3}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([uniform(4, 8)], "f takes 2 arrays, but got 1"),
        ([uniform(4, 8), [1.0]], "b is of type list, but f needs a NumPy array"),
        ([uniform(4, 8), np.ones(4)], "b has dtype float64, but f needs float32"),
        ([uniform(4), uniform(4)], "a has shape (4,), but f needs rank 2"),
        ([uniform(4, 8), uniform(3)], "b has 3 along axis 0, but a needs it to be 4"),
        ([uniform(4, 7), uniform(4)], "a has 7 along axis 1, but f needs it to be 8"),
        ([uniform(1, 8), uniform(1)], "two rows are needed: a has shape (1, 8)"),
        (
            [uniform(4, 8), np.ones(4, "i1,f4")["f1"]],
            "b steps by a part of an element along axis 0",
        ),
    ],
)
def test_arguments_that_do_not_fit(arrays, message):
    with pytest.raises(ArgumentError) as caught:
        bind_sizes(PROGRAM, arrays)
    assert str(caught.value) == message
