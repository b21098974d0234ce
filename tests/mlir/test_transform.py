import re
import runpy
from pathlib import Path

import pytest
from support.draws import Draw
from support.printable import CASES, ROOT, SAMPLES, make_case, references
from support.random_schedules import random_schedule
from support.stages import AVX2, traced
from support.upstream import mlir_opt, needs_upstream

from fusetune import Schedule
from fusetune.compiler.oracle.interpreter import interpret

pytestmark = needs_upstream
UPSTREAM = runpy.run_path(ROOT / "benchmarks/upstream.py")
scheduled, run_upstream = UPSTREAM["scheduled"], UPSTREAM["run_upstream"]


def agrees(program, text, calls):
    for arrays, reference in references(program, calls):
        results, _ = run_upstream(text, program, arrays, interpret(program, arrays))
        assert reference.mismatch(results) is None


@pytest.mark.one_in(5)
@pytest.mark.parametrize("name", SAMPLES)
def test_the_printed_module_gives_our_results(cli, name):
    program, calls = make_case(f"fused_{name}_mlir")
    path = SAMPLES[name]
    text = cli.out("show --emit transform", str(path), "--input", str(path.with_suffix(".npz")))
    flags = re.match("// Apply it with: mlir-opt (.*)", text)[1].split()
    applied = mlir_opt(text, *flags)
    assert "transform." not in applied
    agrees(program, applied, calls)


@pytest.mark.one_in(30)
@pytest.mark.parametrize("name", CASES)
def test_a_random_schedule_gives_our_results(name):
    program, calls = make_case(name)
    schedule = random_schedule(Draw.from_seed([*CASES].index(name)), program, AVX2)
    agrees(program, scheduled(program, schedule, AVX2), calls)


def steps(text):
    constants = dict(re.findall(r"(%\w+) = arith.constant (\d+) : index", text))
    return [int(constants[each]) for each in re.findall(r"scf\.for .* step (%\w+)", text)]


def centred(x):
    return x - x.max(axis=1, keepdims=True)


def applied(function, *specs, **knobs):
    return scheduled(traced(function, *specs), Schedule(**knobs), AVX2)


def test_producers_move_into_the_tiles():
    text = applied(centred, "f32[64,24]", tile_sizes=(8,), vector_width=1)
    before, inside = text.split("scf.for")
    assert "linalg." not in before
    assert inside.count("linalg.generic") == 2


def test_interchange():
    knobs = {"tile_sizes": (8, 4), "vector_width": 1}
    assert steps(applied(abs, "f32[64,24]", interchange=(1, 0), **knobs)) == [4, 8]
    assert steps(applied(abs, "f32[64,24]", interchange=(0, 1), **knobs)) == [8, 4]


@pytest.mark.parametrize(("tail", "rows"), [("peel", "87"), ("continuous", "8421"), ("pad", "8")])
def test_tails(tail, rows):
    text = applied(abs, "f32[23,24]", tile_sizes=(8,), tile_tail=tail, vector_width=1)
    assert re.findall(r"linalg.generic.* outs\(%\S+ : tensor<(.)x24", text) == list(rows)


def test_a_packed_operand_is_hoisted():
    knobs = {"tile_sizes": (4, 8, 0), "pack_paddings": (False, True), "vector_width": 1}
    texts = [
        applied(lambda a, b: a @ b, "f32[16,5]", "f32[5,24]", hoist_paddings=(0, hoist), **knobs)
        for hoist in (0, 2)
    ]
    assert [steps(each[: each.index("tensor.pad")]) for each in texts] == [[4, 8], [8]]


@pytest.mark.parametrize("tail", ["mask", "continuous"])
def test_vectors(tail):
    text = applied(
        centred, "f32[64,100]", vector_width=8, unroll=2, rows=1, vector_loop=1, tail=tail
    )
    assert "linalg.generic" not in text
    assert re.search(r"arith.maximumf .*vector<(1x)?16xf32>", text)
    assert re.search(r"arith.subf .*vector<(1x)?16xf32>", text)


def test_comments_name_what_is_left_out(cli):
    Path("b.py").write_text("def f(x):\n    y = x.cumsum(1)\n    return y[1:] + y[:-1]")
    flags = "--tile-sizes 8 --parallel --prefetch --tail overlap --sweep 0"
    text = " ".join(cli.out(f"show b.py:f --arg f32[99,64] --emit transform {flags}").split())
    for words in ("threads", "prefetching", "a last tile that overlaps", "one tile, with its halo"):
        assert f"// Not expressed: {words}" in text
