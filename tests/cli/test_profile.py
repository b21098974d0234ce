import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import fusetune
from fusetune.autotune.measuring.roofline import Roofline
from fusetune.autotune.reporting import profiles

SOURCE = """\
import numpy as np
def f(x, w):
    y = x * 2
    z = y + 1
    p = z.reshape(-1, 64) @ w
    return p - 3
def steps(u):
    total = 0.0
    for _ in range(100):
        u[1:-1] = (u[:-2] + u[2:]) / 2
        total = total * 0.5 + u[5, 5]
    return total
"""
LINE = "profile s.py:f --arg f32[50,128] --arg f32[64,32] --edge *=materialise --edge 2=inline"


@pytest.fixture(autouse=True)
def _quickly(cli, monkeypatch):
    levels = {"L1": 4e11, "L2": 2e11, "L3": 1e11, "memory": 3e10}
    monkeypatch.setattr(profiles, "_roofline", lambda target: Roofline(target, 3e10, levels))
    monkeypatch.setattr(profiles, "_SECONDS", 0.01)
    monkeypatch.delenv("FUSETUNE_DB")
    Path("s.py").write_text(SOURCE)


def lines(kernel):
    return [int(each.rpartition(":")[2]) for each in kernel["lines"]]


def test_each_kernel_has_its_lines_bytes_and_operations(cli):
    (program,) = cli.json(LINE)["programs"]
    kernels = program["kernels"]
    assert list(map(lines, kernels)) == [[3, 4], [5], [6]]
    assert [each["bytes"] for each in kernels] == [8 * 6400, 4 * (6400 + 2048 + 3200), 8 * 3200]
    assert [each["operations"] for each in kernels] == [2 * 6400, 2 * 6400 * 32, 3200]
    assert [each["bound_by"] for each in kernels] == ["bandwidth", "arithmetic", "bandwidth"]
    assert all(each["seconds"] > 0 and each["predicted_seconds"] > 0 for each in kernels)
    assert kernels[0]["roofline_share"] * kernels[0]["seconds"] in map(
        pytest.approx, (51200 / 4e11, 51200 / 2e11)
    )


def test_the_lines_of_an_mlir_file(cli):
    path = Path(__file__).parents[2] / "examples/mlir/attention.mlir"
    (program,) = cli.json(f"profile {path} --edge *=materialise")["programs"]
    text = path.read_text().splitlines()
    shown = [text[number - 1] for each in program["kernels"] for number in lines(each)]
    assert sum("linalg.batch_matmul" in each for each in shown) == 2


def test_the_table_and_the_page(cli):
    assert "s.py:3-4" in cli.out(f"{LINE} --html p.html")
    page = Path("p.html").read_text()
    charts = [
        ElementTree.fromstring(f"<svg{each.split('</svg>')[0]}</svg>")
        for each in page.split("<svg")[1:]
    ]
    assert [len(each.findall("circle")) for each in charts] == [3, 3, 0]
    assert len(charts[2].findall("g")) == 3
    assert "not a profile" in cli.error(f"{LINE} --html s.py")


def test_a_loops_kernels_count_their_runs(cli):
    line = "profile s.py:steps --arg f64[200,200] --steps-at-once 1"
    kernels = cli.json(line)["programs"][0]["kernels"]
    assert {each["runs"] for each in kernels if 10 in lines(each)} == {100}
    assert "steps.call" in cli.out(line)


def test_a_jitted_function_shows_names_as_text():
    def f(x):
        y = np.exp(x) * 2 + 1
        return np.sort(y) * 3 + 1

    f.__name__ = "<b>"
    found = fusetune.jit(f).profile(np.ones((300, 300)))
    first = f.__code__.co_firstlineno
    kernels = [each["kernels"] for each in json.loads(found.to_json())["programs"]]
    assert [lines(each) for (each,) in kernels] == [[first + 1], [first + 2]]
    assert "<b>.kernel1" in str(found)
    assert "<b>" not in found.to_html()


def test_perf_is_told_the_names():
    script = """
import os, numpy as np, fusetune, s
apart = fusetune.Schedule(edges={"*": "materialise"})
kernel = fusetune.compile(s.f, np.ones((50, 128)), np.ones((64, 32)), schedule=apart)
print(os.getpid(), *map(kernel._library.address, kernel._code.labels))
"""
    env = os.environ | {"PERF_BUILDID_DIR": "/"}
    pid, *addresses = map(
        int, subprocess.check_output([sys.executable, "-c", script], env=env).split()
    )
    file = Path(f"/tmp/perf-{pid}.map")
    rows = [line.split() for line in file.read_text().splitlines()]
    file.unlink()
    assert [name for *_, name in rows] == ["f.call", *(f"f.kernel{n}" for n in (1, 2, 3, 4))]
    for (start, size, _), address in zip(rows[1:], addresses, strict=True):
        assert 0 <= address - int(start, 16) < int(size, 16)
