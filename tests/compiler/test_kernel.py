import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.guards import SIDES, guarded_empty
from support.stages import traced

from fusetune.autotune.tracing import trace
from fusetune.compiler.backend.host import cgroup_cores, host_target
from fusetune.compiler.errors import ArgumentError, CheckError
from fusetune.compiler.ir.borders import Interface
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.trees import flat_tuple
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.compiler.schedule import Schedule

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def compiled(function, *specs, threads=2, **knobs):
    return Kernel(traced(function, *specs), Schedule(**knobs), host_target(threads))


def exit_code_in_a_child(work):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def centre(x):
    return x - x.max(1, keepdims=True)


@pytest.fixture(scope="module")
def threaded():
    return compiled(centre, "f32[?,100]", threads=3, tile_sizes=(8,), parallel=True)


def rows(count):
    return np.random.default_rng(count).random((count, 100), "f4")


def test_many_python_threads_share_a_kernel(threaded):
    def is_right(count):
        x = rows(count)
        return all(np.array_equal(threaded(x), centre(x)) for _ in range(10))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(0, 1200, 25)))


def test_many_python_threads_compile_at_once():
    def adding(number):
        return compiled(lambda x: x + number, "i64[3]")(np.arange(3)).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(adding, range(12))) == [[n, n + 1, n + 2] for n in range(12)]


def test_a_forked_child_runs_and_compiles(threaded):
    x = rows(500)

    def work():
        kernels = threaded, compiled(centre, "f32[500,100]", tile_sizes=(8,), parallel=True)
        return all(np.array_equal(kernel(x), centre(x)) for kernel in kernels)

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(lambda: [threaded(x) for _ in range(200)][-1])
        assert exit_code_in_a_child(work) == 0
        assert np.array_equal(busy.result(), centre(x))


@pytest.mark.parametrize("side", SIDES)
def test_guard_pages_catch_a_read_that_is_one_element_off(side):
    def work():
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        signal.signal(signal.SIGBUS, signal.SIG_DFL)
        x = guarded_empty((5,), np.dtype("f4"), side)
        edge, step = (x, -4) if side == "start" else (x[-1:], 4)
        return np.lib.stride_tricks.as_strided(edge, (2,), (step,)).tolist()

    assert exit_code_in_a_child(work) in (-signal.SIGSEGV, -signal.SIGBUS)


@pytest.mark.parametrize("size", [5, 50_000])
def test_results_are_fresh(size):
    kernel, x = compiled(lambda x: (x, x[:], x + 1, x + 1), f"f32[{size}]"), np.ones(size, "f4")
    arrays = [x, *kernel(x), *kernel(x)]
    assert all(each.flags.writeable and each.flags.c_contiguous for each in arrays)
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_a_view_keeps_its_result_from_being_used_again():
    kernel, x = compiled(lambda x: x + 1, "f32[50000]"), np.zeros(50_000, "f4")
    views = [kernel(x + n)[10:20][::2] for n in range(4)]
    assert [view.tolist() for view in views] == [[n + 1] * 5 for n in range(4)]


def unaligned(x):
    copy = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    copy[...] = x
    return copy


LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "reversed": np.flip,
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "unaligned": unaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


@pytest.mark.parametrize("example", LAYOUTS)
def test_a_call_may_have_any_layout(example):
    kernel = Kernel(trace(centre, LAYOUTS[example](rows(9))), Schedule(), host_target(1))
    for layout in LAYOUTS.values():
        x = layout(rows(9))
        np.testing.assert_array_equal(kernel(x), centre(x))


def test_a_symbolic_stride_fits_any_layout():
    builder = ProgramBuilder()
    x = builder.argument(DType.F32, (9, 100), (builder.symbol(100), 1))
    negated = builder.elementwise(x.shape, [x], lambda _, element: -element)
    program = builder.finish([negated], Interface("negate", ("x",), flat_tuple(1), 0))
    kernel = Kernel(program, Schedule(), host_target(1))
    for layout in LAYOUTS.values():
        np.testing.assert_array_equal(kernel(layout(rows(9))), -layout(rows(9)))


def test_nested_arguments_scalars_and_updates():
    def step(state, rate):
        state["w"] -= rate * state["g"]
        return {"total": state["w"].sum()}

    state = {"w": np.ones(4, "f4"), "g": np.arange(4, dtype="f4")}
    result = Kernel(trace(step, state, 0.1), Schedule(), host_target(1))(state, 0.5)
    assert state["w"].tolist() == [1, 0.5, 0, -0.5]
    assert result == {"total": 1}
    assert type(result["total"]) is np.float32


ONES = np.ones((2, 3), "f4")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((ONES,), "takes 2 arrays, but got 1"),
        ((ONES, ONES.astype("f8")), "y has dtype float64"),
        ((ONES, ONES[0]), "needs rank 2"),
        ((ONES, ONES[:, :2]), "y has 2 along axis 1"),
        ((ONES, ONES[:1]), "y has 1 along axis 0, but x needs it to be 2"),
        ((ONES, None), "was compiled for"),
        ((ONES, ONES.tolist()), "was compiled for"),
        ((ONES, np.ma.masked_equal(ONES, 1)), "MaskedArray"),
    ],
)
def test_bad_arguments(args, cause):
    with pytest.raises(ArgumentError, match=cause):
        compiled(lambda x, y: x + y, "f32[?,3]", "f32[?,3]")(*args)


def test_a_read_only_argument_is_not_updated():
    def step(x, y):
        x += 1
        y += 1

    x, y = np.broadcast_to(ONES, (2, 3)), ONES.copy()
    with pytest.raises(ArgumentError, match="x is read-only"):
        compiled(step, "f32[2,3]", "f32[2,3]")(x, y)
    assert y.tolist() == ONES.tolist()


def test_an_index_out_of_range_fails_only_its_own_call():
    kernel = compiled(lambda x, i: x[i], "f32[5]", "i64[40]", tile_sizes=(8,), parallel=True)
    x, indices = np.arange(5, dtype="f4"), np.arange(40) % 10 - 5
    with pytest.raises(CheckError, match="out of range"):
        kernel(x, np.where(np.arange(40) == 33, 1 << 40, indices))
    assert kernel(x, indices).tolist() == x[indices].tolist()


SUM_TILINGS = [
    {},
    {"tile_sizes": (0,), "vector_width": 1, "unroll": 1},
    {"tile_sizes": ()},
    {"tile_sizes": (3, 5), "tail": "pad"},
    {"tile_sizes": (7, 100), "interchange": (1, 0), "tail": "continuous"},
    {"tile_sizes": (2, 0), "split_reduction": True, "parallel": True},
    {"tile_sizes": (0, 16), "vector_loop": 0},
]


@pytest.mark.parametrize("knobs", SUM_TILINGS, ids=str)
@pytest.mark.parametrize("spec", ["f32[200000,6]", "f32[?=10,?=6]"])
def test_a_long_sum_stays_accurate(spec, knobs):
    """Added one by one, these are off by more than 10,000 ULP."""
    x = np.full((200_000, 6), 0.1, "f4")
    for axis in (None, 0):
        got = compiled(lambda x, axis=axis: x.sum(axis), spec, **knobs)(x)
        np.testing.assert_allclose(got, x.sum(axis, "f8"), rtol=8 * np.finfo("f4").eps)


@pytest.mark.exhaustive
def test_code_is_the_same_in_every_process():
    script = """if True:
        from fusetune.compiler import pipeline
        from support.draws import Draw
        from support.fuzz import Case
        from support.stages import AVX2
        for seed in range(6):
            case = Case.drawn(Draw.from_seed(seed))
            print(pipeline.emit(pipeline.lower(pipeline.plan(case.program, case.schedule, AVX2))))
    """
    texts = [
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[1],
            env={**os.environ, "PYTHONHASHSEED": seed},
        )
        for seed in "12"
    ]
    assert texts[0].count(b"define i32") == 6
    assert texts[0] == texts[1]


@pytest.mark.parametrize("threads", [0, 257, 1.5, "2"])
def test_bad_thread_count(threads):
    with pytest.raises(ArgumentError, match="threads must be from 1 to 256"):
        host_target(threads)


def test_thread_count_from_the_environment(monkeypatch):
    monkeypatch.setenv("FUSETUNE_NUM_THREADS", "5")
    assert host_target().threads == 5
    monkeypatch.setenv("FUSETUNE_NUM_THREADS", "many")
    with pytest.raises(ArgumentError, match="FUSETUNE_NUM_THREADS"):
        host_target()


def test_the_tightest_cgroup_quota_counts(tmp_path):
    files = {
        "proc/self/cgroup": "0::/outer/inner",
        "sys/fs/cgroup/outer/cpu.max": "250000 100000",
        "sys/fs/cgroup/outer/inner/cpu.max": "max 100000",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_cores(tmp_path) == 3
