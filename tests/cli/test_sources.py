import os
import subprocess
import sys
from pathlib import Path

import pytest

from fusetune.cli import app


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nowhere.py:f", "there is no file nowhere.py"),
        ("[red]x[/].py:f", "there is no file [red]x[/].py"),
        ("k.py", "write k.py:FUNCTION; it defines both, branchy"),
        ("k.py:sofmax", "k.py has no function 'sofmax'; it defines both"),
        ("k.py:LIMIT", "is of type int, not a function"),
        ("no.such.module:f", "cannot import no.such.module"),
        ("notes/k.txt:f", "write FILE.py:FUNCTION"),
        ("k.py:softmax", "k.py:softmax(x) got 0 arguments (missing"),
        ("k.py:softmax --arg f32[4] --arg f32[4]", "got 2 arguments (too many"),
        ("k.py:softmax --arg f33[4]", "the dtype 'f33'"),
        ("k.py:softmax --arg f32[4.5]", "'4.5' is not a size"),
        ("k.py:softmax --arg f32", "write a dtype and a shape"),
        ("k.py:softmax --input x.npy", "cannot read x.npy: No such file"),
        ("k.py:both --arg f32[4] --arg f32[5]", "k.py:14: "),
        ("k.py:typo --arg f32[4]", "k.py:24: NameError: name 'y' is not defined"),
        ("k.py:branchy --arg f32[4]", "k.py:27: cannot compile"),
        ("k.py:softmax --arg f32[4] --threads 0", "threads must be from 1"),
        ("k.py:softmax --arg f32[4] --cost-model nonesuch", "nonesuch"),
        ("k.py:softmax --bogus", "No such option: --bogus"),
    ],
)
@pytest.mark.parametrize("command", ["tune", "run", "show"])
def test_a_mistake_gets_one_line_and_makes_no_database(cli, command, line, message):
    assert message in cli.error(f"{command} {line}")
    assert os.listdir() == ["k.py"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"x = 1\nraise ValueError('two\\nlines [/]')", "bad.py:2: ValueError: two lines [/]"),
        (b"def f(x:\n", "bad.py:1: SyntaxError"),
        (b"import no_such_module", "bad.py:1: ModuleNotFoundError"),
        (b"import json\njson.loads('{')", "bad.py:2: JSONDecodeError"),
        (b"raise SystemExit(0)", "bad.py:1: SystemExit: 0"),
        (b"x = '\xe9'", "bad.py:1: SyntaxError"),
        ("x = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_file_that_fails_to_import_gets_one_line(cli, text, message):
    Path("bad.py").write_bytes(text)
    assert message in cli.error("show bad.py:f --arg f32[4]")


def test_files_as_people_write_them(cli):
    Path("mes données").mkdir()
    Path("mes données/neighbour_of_json.py").write_text("SCALE = 3")
    Path("mes données/json.py").write_text(
        "import os, json\n"
        "from neighbour_of_json import SCALE\n"
        "print(json.dumps('noise')); os.write(1, b'more noise')\n"
        "def f(x):\n"
        "    print('traced')\n"
        "    return x * SCALE\n"
        "if __name__ == '__main__':\n"
        "    raise SystemExit\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    shown = cli.json("show --emit ir", "mes données/json.py:f", "--arg", "Float32[2, 3]")
    assert "f32[2,3]" in shown["text"].replace(" ", "")


def test_a_function_in_a_package(cli):
    Path("some_package").mkdir()
    Path("some_package/sizes.py").write_text("AXIS = 0")
    Path("some_package/sums.py").write_text("from .sizes import AXIS\nf = lambda x: x.sum(AXIS)")
    results = cli.json("run some_package.sums:f --arg i64[2,3]")["results"]
    assert results == {"result0": {"dtype": "int64", "shape": [3]}}


def test_help_and_version(cli, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", {"fusetune": "1.2"}.get)
    assert cli.out("--version") == "fusetune 1.2\n"
    assert cli.out("") == cli.out("--help")
    for command in app.app.registered_commands:
        assert "--json" in cli.out(f"{command.callback.__name__} --help")


def test_help_imports_nothing_heavy():
    script = "import sys, fusetune.cli.app as app; app.main(['run', '-h']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "llvmlite", "sqlalchemy", "optuna", "pandas"}.intersection(loaded)


@pytest.mark.parametrize("stage", ["schedule", "llvm"])  # within a buffer's size, and beyond it
def test_a_closed_pipe_is_quiet(cli, stage):
    reading, writing = os.pipe()
    os.close(reading)
    line = f"-m fusetune show k.py:softmax --arg f32[9,70] --unroll 4 --emit {stage}"
    done = subprocess.run([sys.executable, *line.split()], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")
