"""Whole files from torch-mlir, against the results that PyTorch gave."""

import json
from pathlib import Path

import numpy as np
import pytest

import fusetune
from fusetune.cli.app import main

EXAMPLES = Path(__file__).parents[2] / "examples" / "mlir"
EXPORTS = Path(__file__).parent / "torch"
SOFTMAX = EXAMPLES / "dynamic_softmax.mlir"


def check_stored(kernel, path):
    stored = np.load(path.with_suffix(".npz"))
    results = kernel.run([stored[name] for name in kernel.program.interface.argument_names])
    assert len(results) == sum(name.startswith("result") for name in stored)
    for number, got in enumerate(results):
        want = stored[f"result{number}"]
        assert (got.shape, got.itemsize) == (want.shape, want.itemsize)
        np.testing.assert_allclose(got.view(want.dtype), want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "path", sorted([*EXAMPLES.glob("*.mlir"), *EXPORTS.glob("*.mlir")]), ids=lambda path: path.stem
)
@pytest.mark.one_in(2)
def test_stored_results(path):
    check_stored(fusetune.compile(fusetune.load_mlir(path)), path)


@pytest.mark.exhaustive
def test_stored_results_after_tuning(tmp_path):
    sizes = fusetune.spec("f32[?=8|32,?=21]")
    kernel = fusetune.tune(fusetune.load_mlir(SOFTMAX), sizes, trials=2, db=tmp_path / "db", seed=0)
    assert kernel.program.typical_sizes == (("n0", 32), ("n1", 21))
    check_stored(kernel, SOFTMAX)


def test_three_products_at_limit_four():
    program = fusetune.load_mlir(EXAMPLES / "three_products.mlir")
    fused = fusetune.fuse(program, control=fusetune.operand_limit(4))
    assert [len(op.inputs) for op in fused.ops] == [2, 2, 4]


def test_a_maximum_beside_an_unused_argmax_may_be_reordered():
    assert not any(op.is_ordered for op in fusetune.load_mlir(SOFTMAX).ops)


def test_one_compile_serves_every_size():
    kernel = fusetune.compile(fusetune.load_mlir(SOFTMAX))
    for shape in [(0, 0), (0, 3), (3, 0), (1, 1), (5, 37)]:
        x = np.random.default_rng(0).random(shape, np.float32)
        want = np.exp(x) / np.exp(x).sum(1, keepdims=True)
        np.testing.assert_allclose(kernel(x), want, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    "example", [fusetune.spec("f32[?=2|3,7]"), fusetune.spec("f32[3,7]"), np.ones((3, 7), "f4")]
)
def test_examples_give_the_typical_sizes(example):
    kernel = fusetune.compile(fusetune.load_mlir(SOFTMAX), example)
    assert kernel.program.typical_sizes == (("n0", 3), ("n1", 7))


def test_the_command_line_takes_sizes_and_archives(tmp_path, capfd):
    def output(*words):
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    plans = [
        output("show", SOFTMAX, "--arg", spec, "--threads", 2)["schedule"]
        for spec in ("f32[2,3]", "f32[?=4096,768]")
    ]
    assert plans[0] != plans[1]
    stored, out = SOFTMAX.with_suffix(".npz"), tmp_path / "out.npy"
    output("run", f"{SOFTMAX}:dynamic_softmax", stored, "--out", out)
    np.testing.assert_allclose(np.load(out), np.load(stored)["result0"], rtol=1e-5)


def test_run_saves_what_a_function_writes_into_its_arguments(tmp_path):
    source, out = tmp_path / "fill.mlir", tmp_path / "out.npz"
    source.write_text("""func.func @fill(%x: f32, %m: memref<?xf32>) {
      linalg.fill ins(%x: f32) outs(%m: memref<?xf32>)
      return
    }""")
    assert main(["run", str(source), "--arg", "2.5", "--arg", "f32[3]", "--out", str(out)]) == 0
    assert np.load(out)["arg1"].tolist() == [2.5] * 3
