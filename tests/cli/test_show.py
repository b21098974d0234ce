import re
import runpy
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from fusetune import Knobs, Schedule

SOFTMAX = "show k.py:softmax --arg f32[20,70]"
PRODUCTS = "show k.py:products" + " --arg f32[100]" * 4
EXAMPLES = Path(__file__).parents[2] / "examples/kernels.py"


def schedule_of(cli, line):
    return Schedule.from_json(cli.out(f"{line} --emit schedule"))


@pytest.mark.parametrize(
    ("stage", "sign"),
    [
        ("ir", "exp"),
        ("fused", "exp"),
        ("mlir", "math.exp"),
        ("plan", "in tiles of 8×64"),
        ("loops", "for t0 in range(0, 16, 8)"),
        ("vector", "divide(v"),
        ("llvm", "<4 x float>"),
        ("asm", ".globl"),
    ],
)
def test_each_stage_is_printed(cli, stage, sign):
    assert sign in cli.out(
        f"{SOFTMAX} --tile-sizes 8,64 --tail peel --vector-width 4 --emit {stage}"
    )


def test_every_knob_is_a_flag(cli):
    for command in ("show", "run"):
        help = cli.out(f"{command} --help")
        for knob in fields(Schedule):
            assert "--" + knob.name.replace("_", "-").removesuffix("s") in help


def test_flags_make_the_schedule(cli):
    flags = (
        "--tile-sizes 8,64 --tail continuous --single-iter --no-parallel --operand-limit 4 "
        "--edge 3=tile --edge 1->2=inline --pack-paddings 1,false --no-merge-siblings "
        '--kernel abc/0={"unroll":2}'
    )
    assert schedule_of(cli, f"{SOFTMAX} {flags}") == Schedule(
        tile_sizes=(8, 64),
        tail="continuous",
        single_iter=True,
        parallel=False,
        operand_limit=4,
        edges={"3": "tile", "1->2": "inline"},
        pack_paddings=(True, False),
        merge_siblings=False,
        kernels={"abc/0": Knobs(unroll=2)},
    )
    assert schedule_of(cli, f"{SOFTMAX} --tile-sizes=") == Schedule(tile_sizes=())


def test_the_cost_model_chooses_only_without_knobs(cli):
    assert schedule_of(cli, PRODUCTS).kernels
    assert schedule_of(cli, f"{PRODUCTS} --merge-siblings") == Schedule()


def test_a_flag_outranks_all_of_a_schedule_file(cli):
    Path("s.json").write_text(cli.out(f"{PRODUCTS} --emit schedule"), encoding="utf-8-sig")
    assert schedule_of(cli, f"{PRODUCTS} --schedule s.json") == schedule_of(cli, PRODUCTS)
    plan = cli.out(f"{PRODUCTS} --schedule s.json --vector-width 2 --unroll 3 --emit plan")
    assert "vectors of 2 lanes, 3 at a time" in plan
    limited = cli.out(f"{PRODUCTS} --schedule s.json --operand-limit 2")
    assert limited == cli.out(f"{PRODUCTS} --operand-limit 2") != cli.out(PRODUCTS)


def test_the_plan_in_words(cli):
    flags = "--tile-sizes 4 --parallel --vector-width 4 --unroll 2 --rows 2 --tail mask --emit plan"
    first, second, third, *rest = cli.out(f"{SOFTMAX} {flags}").splitlines()
    assert first == "The program has 5 ops in 1 kernel."
    assert second == "Kernel 1 fuses max, subtract, exp, sum and divide over 20×70."
    assert re.fullmatch(
        r"  It runs in tiles of 4×70, with \d passes over each, on 2 threads.", third
    )
    assert rest == [
        "  It uses vectors of 4 lanes, 2 at a time in each of 2 rows.",
        "  A vector loop's tail is masked.",
    ]
    assert "in 5 kernels" in cli.out(f"{SOFTMAX} --edge *=materialise --emit plan")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tail trim", "tail must be one of peel, continuous"),
        ("--tile-sizes 8,x", "tile_sizes takes whole numbers"),
        ("--unroll 1.5", "unroll takes whole numbers"),
        ("--edge 3", "--edge takes KEY=inline|tile|materialise"),
        ("--edge x=tile", "edges must be"),
        ("--kernel a=3", "knobs must be given as a dict"),
        ("--emit c", "'c' is not one of"),
        ("--schedule none.json", "cannot read none.json"),
        ("--schedule k.py", "k.py: a schedule must be JSON"),
        ("--schedule k.py --best", "does not go with"),
        ("--unroll 2 --cost-model analytical", "--cost-model has no say"),
        ("--best", "there is no database at"),
    ],
)
def test_wrong_flags(cli, flags, message):
    assert message in cli.error(f"{SOFTMAX} {flags}")


def test_the_examples_take_the_arguments_that_they_state(cli):
    functions = [f for f in runpy.run_path(EXAMPLES).values() if hasattr(f, "__code__")]
    assert functions
    for function in functions:
        arguments = f"{EXAMPLES}:{function.__name__}", *shlex.split(function.__doc__)
        assert function.__name__ in cli.out("show --emit ir --unroll 1", *arguments)
