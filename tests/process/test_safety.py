"""Kernels in a real process: among threads, after a fork, in pools, at rest and at exit."""

import ctypes.util
import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusetune

PRELUDE = """
import multiprocessing, os, threading, time
import numpy as np
from fusetune import Schedule, compile

X = np.arange(60_000).reshape(600, 100)
PARALLEL = Schedule(tile_sizes=(8,), parallel=True)

def shifted(number, threads=3):
    return compile(lambda x: x + number, X, schedule=PARALLEL, threads=threads)

def compiles_and_runs(number):
    return np.array_equal(shifted(number)(X), X + number)

def forever(work):
    def loop():
        while True:
            work()
    threading.Thread(target=loop, daemon=True).start()

def native_threads():
    return set(os.listdir("/proc/self/task"))
"""

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def output_of(tmp_path):
    """Runs a script in a new process, which has to end well and without a word of complaint."""

    def run(body, **environment):
        script = tmp_path / "script.py"
        script.write_text(PRELUDE + textwrap.dedent(body))
        command = [sys.executable, "-W", "ignore::DeprecationWarning", script]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        env = {**os.environ, **environment}
        with subprocess.Popen(command, start_new_session=True, env=env, **pipes) as process:
            try:
                output, errors = process.communicate(timeout=20)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        assert (process.returncode, errors) == (0, "")
        return output.split()

    return run


def test_threads_compile_call_and_drop_kernels_at_once():
    """Results and scratch are large enough to come from the shared pool of memory."""

    def centre(x):
        return x - x.max(0) - x.min(1, keepdims=True)

    x = np.random.default_rng(0).integers(99, size=(300, 100))
    shared, barrier = fusetune.compile(centre, x, threads=3), threading.Barrier(6)

    def is_right(number):
        barrier.wait()
        own = fusetune.compile(lambda x: x * number, x, threads=2)
        results = [shared(own(x)) for _ in range(30)]
        return all(np.array_equal(each, centre(x * number)) for each in results)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(12)))


def test_forks_while_other_threads_call_and_compile(output_of):
    """The first forks meet the very first compile, with its imports."""
    assert output_of("""
        def child_status(work):
            if not (child := os.fork()):
                os._exit(not work())
            return os.waitpid(child, 0)[1]

        forever(lambda: compile(lambda x: x.sum(0), X)(X))
        for _ in range(2):
            time.sleep(0.02)
            print(child_status(lambda: compile(np.max, X)(X) == X.max()))
        kernel = shifted(1)
        forever(lambda: kernel(X))
        for number in range(4):
            print(child_status(lambda: (kernel(X) == X + 1).all() and compiles_and_runs(number)))
    """) == 6 * ["0"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.one_in(2)
def test_a_multiprocessing_pool(method, output_of):
    assert output_of(f"""
        kernel = shifted(1)
        kernel(X)

        def work(number):
            return np.array_equal(kernel(X * number), X * number + 1) and compiles_and_runs(number)

        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                print(*pool.map(work, range(4)), work(4))
    """) == 5 * ["True"]


def test_exit_while_daemon_threads_are_inside_calls(output_of):
    """The threads hold the only references to their kernels, and a result outlives the script."""
    assert output_of("""
        for number in range(3):
            forever(lambda kernel=shifted(number): kernel(X))
        result = shifted(5)(X)
        time.sleep(0.05)
        print(result[0, 0])
    """) == ["5"]


def test_exit_while_a_daemon_thread_compiles(output_of):
    assert output_of("""
        x = np.ones((50, 50))
        compiles_and_runs(0)
        forever(lambda: compile(lambda x: np.tan(x) ** x, x, schedule=PARALLEL))
        time.sleep(0.2)
        print("done")
    """) == ["done"]


@needs_proc
def test_idle_workers_sleep(output_of):
    """Once all are asleep, none is ever scheduled again."""
    assert output_of("""
        def states():
            lines = (line for n in workers for line in open(f"/proc/self/task/{n}/status"))
            return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

        kernel, before = shifted(1), native_threads()
        kernel(X)
        workers = sorted(native_threads() - before)
        while "".join(asleep := states()).count("sleeping") < len(workers):
            time.sleep(0.01)
        time.sleep(0.2)
        print(len(workers), states() == asleep, (kernel(X) == X + 1).all())
    """) == ["2", "True", "True"]


@needs_proc
def test_the_number_of_workers_follows_affinity_and_the_environment(output_of):
    assert output_of("""
        def report():
            kernel = shifted(1, threads=None)
            kernel(X)
            print(kernel.target.threads, len(native_threads() - before))

        before = native_threads()
        os.environ.pop("FUSETUNE_NUM_THREADS", None)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        report()
        os.environ["FUSETUNE_NUM_THREADS"] = "4"
        report()
    """) == ["1", "0", "4", "3"]


needs_openmp = pytest.mark.skipif(
    sys.platform != "linux"
    or len(os.sched_getaffinity(0)) < 2
    or not ctypes.util.find_library("gomp"),
    reason="needs two cores and GCC's OpenMP runtime",
)
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
LOAD_OPENMP = "import ctypes; ctypes.CDLL('libgomp.so.1')"


@needs_openmp
@pytest.mark.parametrize(
    "load",
    [LOAD_OPENMP, pytest.param("import torch", marks=[needs_torch, pytest.mark.exhaustive])],
    ids=["libgomp", "torch"],
)
def test_the_pool_has_every_core_after_openmp_has_bound_its_caller(load, output_of):
    assert output_of(
        f"""
        def report():
            before = native_threads()
            kernel = shifted(1, threads=None)
            kernel(X)
            shifted(1, threads=2)(X)
            workers = native_threads() - before
            while any(os.sched_getaffinity(int(each)) != cores for each in workers):
                time.sleep(0.01)
            print(kernel.target.threads == threads, bool(workers), flush=True)

        cores, threads = os.sched_getaffinity(0), shifted(1, threads=None).target.threads
        {load}
        report()
        if not os.fork():
            report()
            os._exit(0)
        os.wait()
        print(len(os.sched_getaffinity(0)) == 1)
        """,
        OMP_PROC_BIND="true",
        OMP_PLACES="threads",
        FUSETUNE_NUM_THREADS="",
    ) == 5 * ["True"]


@needs_openmp
@pytest.mark.parametrize("steps", [("narrow", "load"), ("load", "narrow")], ids=" then ".join)
@pytest.mark.one_in(2)
def test_openmp_does_not_undo_the_users_own_affinity(steps, output_of):
    """Before OpenMP is loaded it is as under `taskset`. Afterwards the place is all the cores."""
    code = {"narrow": "os.sched_setaffinity(0, core)", "load": LOAD_OPENMP}
    every_core = ",".join(map(str, os.sched_getaffinity(0)))
    assert output_of(
        f"""
        core = {{min(os.sched_getaffinity(0))}}
        {"; ".join(code[step] for step in steps)}
        before = native_threads()
        shifted(1, threads=2)(X)
        time.sleep(0.05)
        (worker,) = native_threads() - before
        print(shifted(1, threads=None).target.threads, os.sched_getaffinity(int(worker)) == core)
        """,
        OMP_PLACES=f"{{{every_core}}}" if steps[0] == "load" else "threads",
        FUSETUNE_NUM_THREADS="",
    ) == ["1", "True"]


@needs_openmp
def test_the_tuners_worker_has_every_core_after_openmp_has_bound_its_parent(output_of):
    assert output_of(
        f"""
        from fusetune.autotune.measuring.child import Child

        cores = os.sched_getaffinity(0)
        {LOAD_OPENMP}
        child = Child(multiprocessing.connection.Connection.recv)
        print(len(os.sched_getaffinity(0)), os.sched_getaffinity(child.process.pid) == cores)
        """,
        OMP_PLACES="threads",
    ) == ["1", "True"]
