"""What cannot fit in memory is refused before it is tried."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import fusetune
from fusetune.autotune.workload import Workload
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.oracle import memory
from fusetune.compiler.oracle.interpreter import interpret

X = np.linspace(0, 1, 2000, dtype="f4")


def outer(x):
    return x[:, None] * x


def distances(x):
    return abs(x[:, None] - x).sum(1)


def reshaped(x):
    return (outer(x).reshape(-1, 8) + 1).sum()


@pytest.fixture
def small_machine(cli, monkeypatch):
    """It has 8 MiB, and the outer product of x.npy takes 16 MB."""
    monkeypatch.setattr(memory, "machine_bytes", lambda: 8 << 20)
    np.save("x.npy", X)
    Path("k.py").write_text(Path(__file__).read_text())


@pytest.mark.parametrize("command", ["run", "tune"])
def test_a_result_that_no_machine_holds(cli, command):
    Path("k.py").write_text("def outer(x): return x[:, None] * x")
    message = cli.error(f"{command} k.py:outer --arg f32[10000000]")
    assert "outer has an array f32[10000000,10000000] of 372,529.0 GiB" in message


@pytest.mark.parametrize(
    "line",
    [
        "run k.py:outer x.npy",
        "run k.py:distances x.npy --edge *=materialise",
        "run k.py:distances --arg f32[2000]",
        "run k.py:outer --arg f32[?=2000]",
        "run numpy:sum --arg u8[2000,2000]",  # random numbers are drawn with 8 bytes each
        "tune k.py:outer --arg x.npy",
        "tune k.py:distances --arg x.npy",
        "tune k.py:distances --arg f32[?=8|2000]",
    ],
)
def test_results_temporaries_and_random_data_count(cli, small_machine, line):
    assert "[2000,2000] of" in cli.error(line)
    assert sorted(os.listdir()) == ["k.py", "x.npy"]


def test_a_temporary_that_is_fused_away_does_not(cli, small_machine):
    cli.out("run k.py:distances x.npy --out y.npy")
    np.testing.assert_allclose(np.load("y.npy"), distances(X), rtol=1e-5)


def test_the_oracle_refuses_too(small_machine):
    with pytest.raises(ArgumentError, match="checking the results needs at least"):
        Workload(fusetune.trace(distances, X), None, [[X]]).references  # noqa: B018


@pytest.mark.parametrize("function", [outer, distances, reshaped])
def test_the_estimate_is_what_the_interpreter_takes(function):
    program = fusetune.trace(function, X)
    tracemalloc.start()
    try:
        interpret(program, [X])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.9 * peak <= memory.interpreter_bytes(program, {}) <= peak
