import json
import os
import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.c_programs import ARM, CPP, C, call_from_c, compile_c, needs_qemu
from support.printable import CASES, make_case, references
from support.stages import traced

import fusetune
from fusetune.compiler.errors import FormatError
from fusetune.compiler.oracle.interpreter import interpret
from fusetune.compiler.runtime.standalone.signature import Status

RNG = np.random.default_rng(0)
W, TABLE = RNG.random((70, 40), "f4"), RNG.random((9, 70), "f4")
X, IDS = RNG.random((301, 70), "f4"), RNG.integers(9, size=301)
ROOT = Path(__file__).parents[2]


def layer(x, ids, scale):
    y = np.tanh((x + TABLE[ids]) @ (W * 0.05)) * scale
    return y, y.sum(axis=1)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def saved(function, folder, *examples, **options):
    kernel = fusetune.compile(function, *examples, threads=2)
    kernel.save(folder, **options)
    return kernel


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, specs = tmp_path_factory.mktemp("layer"), ("f32[?=301,70]", "i64[?=301]")
    return folder, saved(layer, folder, *map(fusetune.spec, specs), np.float32(2), shared=True)


@pytest.mark.parametrize(("compiler", "rows", "threads"), [(C, 301, 3), (CPP, 5, 0), (C, 0, 1)])
def test_c_gets_the_kernels_bits(built, compiler, rows, threads):
    folder, kernel = built
    arrays = [X[:rows], IDS[:rows], np.array(2, "f4")]
    want = kernel.run(arrays)
    got = call_from_c(folder, "layer", kernel.program, arrays, want, compiler, threads=threads)
    for one, other in zip(got, want, strict=True):
        assert_array_equal(one, other)


def test_a_failed_check_gives_a_status_and_a_message(built):
    folder, kernel = built
    like = kernel.run([X, IDS, np.array(2, "f4")])
    with pytest.raises(subprocess.CalledProcessError) as failure:
        call_from_c(folder, "layer", kernel.program, [X, IDS + 1, np.array(2, "f4")], like)
    assert failure.value.returncode >= Status.FIRST_CHECK
    assert b"out of range" in failure.value.stderr
    with pytest.raises(fusetune.CheckError, match="out of range"):
        fusetune.load(folder)(X, IDS + 1, np.float32(2))


def test_it_needs_only_the_c_library(built):
    needed = subprocess.check_output(["nm", "-u", "-j", built[0] / "layer.o"], text=True).split()
    assert "pthread_create" in needed
    assert not [name for name in needed if name.startswith(("Py", "_"))]


TWO_LIBRARIES = """
#define _DEFAULT_SOURCE 1
#include <assert.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "layer.h"
#include "softmax.h"

static fusetune_layer_weights *weights;
static float x[301 * 70], first[301 * 70];
static int64_t ids[301];

static void *calls(void *result) {
    float y[301 * 40], sums[301];
    for (int n = 0; n < 50; n++) {
        assert(!fusetune_softmax_run(x, result, 2) && !memcmp(result, first, sizeof first));
        assert(!fusetune_layer_run(weights, x, ids, 2, y, sums, 1 + 6 * n, 2) && sums[0] > 0);
    }
    return 0;
}

int main(void) {
    static float results[4][301 * 70];
    pthread_t threads[4];
    int status;
    for (int n = 0; n < 301 * 70; n++) x[n] = n % 13;
    assert(fusetune_layer_open(&weights, "none", 0) == FUSETUNE_UNREADABLE_WEIGHTS && !weights);
    assert(fusetune_layer_open(&weights, "layer.h", 0) == FUSETUNE_WRONG_WEIGHTS);
    assert(!fusetune_layer_open(&weights, "layer.weights", 0));
    assert(fusetune_softmax_run(x, x + 9, 0) == FUSETUNE_OVERLAP);
    assert(fusetune_softmax_run(x, 0, 0) == FUSETUNE_BAD_ARGUMENT);
    assert(fusetune_softmax_run(x, first, -1) == FUSETUNE_BAD_ARGUMENT);
    assert(fusetune_layer_run(weights, x, ids, 2, first, *results, -1, 0) == FUSETUNE_BAD_ARGUMENT);
    assert(!fusetune_softmax_run(x, first, 1000));
    for (int n = 0; n < 4; n++) pthread_create(threads + n, 0, calls, results[n]);
    for (int n = 0; n < 4; n++) pthread_join(threads[n], 0);
    if (!fork()) calls(results[0]), _exit(0);
    wait(&status);
    fusetune_layer_close(weights);
    return status != 0;
}
"""


def test_two_libraries_serve_many_threads_and_a_fork(built):
    folder = built[0]
    saved(softmax, folder, X)
    main = compile_c(folder, TWO_LIBRARIES, "layer.o", "softmax.o")
    subprocess.run(main, cwd=folder, check=True, timeout=60)


def test_loading_needs_no_llvm(built):
    script = f"""
import sys, numpy as np, fusetune
layer = fusetune.load({str(built[0])!r}, "layer")
y, _ = layer(np.ones((3, 70), "f4"), np.arange(3), np.float32(1))
print(y.shape, any(each in sys.modules for each in ("llvmlite", "fusetune.compiler.ir.ops")))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(3, 40) False\n"


def test_a_loaded_function_is_called_as_its_kernel_is(tmp_path):
    def step(state, z, rate, axis):
        state["u"][1:] += rate * state["u"][:-1]
        return {"norm": np.abs(z).sum(axis), "z": z * z, "first": state["u"][0, 0]}

    def arguments():
        return {"u": np.asfortranarray(X[:9, :5])}, X[:4, :6].view("c8").T, 0.5, 1

    kernel, ours, theirs = (
        saved(step, tmp_path, *arguments(), shared=True),
        arguments(),
        arguments(),
    )
    loaded, copied = fusetune.load(tmp_path), ours[1].copy()
    for z in (ours[1], copied):
        got, want = loaded(ours[0], z, 0.5, 1), kernel(*theirs)
        assert list(map(type, got.values())) == list(map(type, want.values()))
        assert_array_equal(ours[0]["u"], theirs[0]["u"])
        for key in want:
            assert_array_equal(got[key], want[key], strict=True)
    with pytest.raises(fusetune.ArgumentError, match="was compiled for"):
        loaded(ours[0], copied, 0.5, 0)
    with pytest.raises(fusetune.ArgumentError, match="along axis 0"):
        loaded(ours[0], copied[1:], 0.5, 1)


def test_a_new_build_takes_the_place_of_a_loaded_one(tmp_path):
    for number in (2, 3):
        saved(lambda x, n=number: x * n, tmp_path, IDS, shared=True, name="times")
        assert_array_equal(fusetune.load(tmp_path)(IDS), IDS * number)
    saved(np.negative, tmp_path, IDS, name="times")
    assert sorted(os.listdir(tmp_path)) == ["times.h", "times.o"]
    with pytest.raises(fusetune.ArgumentError, match="build with --shared"):
        fusetune.load(tmp_path)


def test_damaged_and_newer_files_are_errors(built, tmp_path):
    for each in built[0].glob("*layer*"):
        (tmp_path / each.name).write_bytes(each.read_bytes())
    os.truncate(tmp_path / "layer.weights", 100)
    with pytest.raises(FormatError, match="cut short"):
        fusetune.load(tmp_path)
    manifest = tmp_path / "layer.fusetune.json"
    fields = json.loads(manifest.read_text())
    for change, words in [
        ({"build": "0"}, "one build"),
        ({"fusetune_library": 2}, "newer"),
        ({"results": 1}, "damaged"),
    ]:
        manifest.write_text(json.dumps(fields | change))
        with pytest.raises(FormatError, match=words):
            fusetune.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "safe"), [("int", "int"), ('*/ "é\n#error __x', "e_error_x"), ("熊", "program")]
)
def test_names_stay_harmless(tmp_path, name, safe):
    program = traced(lambda a, b, c, d: a + b + c + d, *["f32[?]"] * 4)
    interface = replace(program.interface, name=name, argument_names=(name, name, "errno", "class"))
    kernel, arrays = saved(replace(program, interface=interface), tmp_path), [X[0]] * 4
    (got,) = call_from_c(tmp_path, safe, program, arrays, kernel.run(arrays), CPP)
    assert_array_equal(got, kernel(*arrays))


@needs_qemu
def test_a_cpu_gets_the_best_version_that_it_can_run(tmp_path):
    x, lines = X[:33], {}
    kernel = saved(softmax, tmp_path, x, targets="x86-64-v3, x86-64-v4")

    def on(cpu):
        return call_from_c(
            tmp_path, "softmax", kernel.program, [x], [x], emulator=f"qemu-x86_64 -cpu {cpu}"
        )

    assert_allclose(on("Haswell")[0], softmax(x), rtol=1e-5)
    for cpu in ("Nehalem", "Haswell,-xsave"):
        with pytest.raises(subprocess.CalledProcessError) as failure:
            on(cpu)
        assert failure.value.returncode == Status.UNSUPPORTED_CPU
        assert b"lacks one of avx, avx2" in failure.value.stderr
    text = subprocess.check_output(["objdump", "-d", tmp_path / "softmax.o"], text=True)
    for function in text.split("\n\n"):
        lines["x86_64_v4" in function.partition("\n")[0], "zmm" in function] = function
    assert (True, True) in lines
    assert (False, True) not in lines


@needs_qemu
def test_aarch64(built, tmp_path):
    kernel, arrays = built[1], [X[:45], IDS[:45], np.array(2, "f4")]
    kernel.save(tmp_path, targets=["aarch64", "aarch64+dotprod"])
    want = kernel.run(arrays)
    got = call_from_c(
        tmp_path, "layer", kernel.program, arrays, want, ARM, "qemu-aarch64 -cpu cortex-a53"
    )
    assert_allclose(got[0], want[0], rtol=1e-5)


@pytest.mark.one_in(24)
@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_program(name, tmp_path):
    program, calls = make_case(name)
    program, is_x86 = program.in_row_major(), platform.machine() == "x86_64"
    fusetune.compile(program).save(
        tmp_path, name="f", targets="native,x86-64" if is_x86 else "native"
    )
    for arrays, reference in references(program, calls):
        got = call_from_c(tmp_path, "f", program, arrays, interpret(program, arrays))
        assert reference.mismatch(got) is None


def test_the_command(cli):
    line = "build k.py:softmax --arg f32[20,70] --out lib"
    assert "chosen by the cost model" in cli.out(f"{line} --shared")
    assert_allclose(fusetune.load("lib")(X[:20]), softmax(X[:20]), rtol=1e-5)
    assert "write native, x86-64" in cli.error(f"{line} --target avx2")
    assert "both x86-64 and AArch64" in cli.error(f"{line} --target x86-64,aarch64")
    assert "no name for a library" in cli.error(f"{line} --name ../up")
    Path("lib/softmax.h").write_text("/* mine */")
    assert "is not a header that fusetune wrote" in cli.error(line)
    Path("s.py").write_text(
        "import numpy as np\ndef f(x):\n    for _ in x:\n        x = np.sort(-x)\n    return x"
    )
    assert "calls numpy.sort" in cli.error("build s.py:f --arg f32[?] --out lib")


@pytest.mark.exhaustive
def test_minilm_from_c(tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    from onnx.reference import ReferenceEvaluator

    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script, env = ROOT / "examples/minilm/run.sh", os.environ | {"PATH": path}
    got = np.array(subprocess.check_output(["sh", script], cwd=tmp_path, env=env).split(), "f4")
    model = ReferenceEvaluator(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ids = np.array([[101, 7592, 2088, 102]])
    given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    want = model.run(None, given)[0][0].sum(0)
    assert_allclose(got, want / np.linalg.norm(want), atol=1e-5)
