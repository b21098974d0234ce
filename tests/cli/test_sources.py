import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fusetune.autotune.sources.arguments import load_program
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
        ("k.py:softmax --arg f32[1,000,4]", "write 1000, not 1,000"),
        ("sys:exit --arg 0", "sys:exit: the source exits, with SystemExit(0)"),
        ("numpy:sort --arg f32[4]", "error: numpy:sort: cannot compile np.sort"),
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
        (b"raise SystemExit(0)", "bad.py:1: the source exits, with SystemExit(0)"),
        (b"import os\nos._exit(0)", "bad.py:2: the source exits, with SystemExit(0)"),
        (b"import sys\ndef f(x): sys.exit()", "bad.py:2: the source exits"),
        (b"import os\ndef f(x): os._exit(0)", "bad.py:2: the source exits"),
        (b"def __getattr__(name): raise SystemExit", "bad.py:1: the source exits"),
        (b"class Stop(BaseException): pass\nraise Stop", "bad.py:2: Stop"),
        (b"from . import nothing", "bad.py:1: ImportError"),
        (b"def f(x): return {1}", "error: bad.py:f: cannot compile a result of type set"),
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


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def scale_of(cli, source):
    np.save("one.npy", np.ones(1))
    cli.out(f"run {source} one.npy --unroll 1 --out scaled.npy")
    return np.load("scaled.npy").item()


@pytest.mark.parametrize(
    ("package", "has_init"),
    [("own_name", True), ("json", True), ("kernels", True), ("a-b", True), ("v1.2", False)],
)
def test_a_file_in_a_package_imports_relatively(cli, package, has_init):
    write({
        f"src/{package}/{'__init__' if has_init else 'other'}.py": "from .kernels import f",
        f"src/{package}/sizes.py": "SCALE = 3",
        f"src/{package}/late.py": "SCALE = 5",
        f"src/{package}/kernels.py": "from .sizes import SCALE\n"
        "def f(x):\n"
        "    from . import late\n"
        "    return x * SCALE * late.SCALE",
    })  # fmt: skip
    assert scale_of(cli, f"src/{package}/kernels.py:f") == 15


def test_relative_and_absolute_imports_give_the_same_modules(cli):
    write({
        "src/outer_package/__init__.py": "import outer_package.sizes as s\ns.SCALE = 7",
        "src/outer_package/sizes.py": "SCALE = 3",
        "src/outer_package/inner/__init__.py": "",
        "src/outer_package/inner/k.v2.py": "from ..sizes import SCALE\nf = lambda x: x * SCALE",
    })  # fmt: skip
    assert scale_of(cli, "src/outer_package/inner/k.v2.py:f") == 7


def test_a_package_is_not_run_for_a_file_that_does_not_import_it(cli):
    write({"heavy/__init__.py": "import no_such_module", "heavy/k.py": "f = lambda x: x * 2"})
    assert scale_of(cli, "heavy/k.py:f") == 2


def test_a_forked_child_of_the_source_may_exit(cli):
    write({
        "forks.py": "import os\n"
        "if not (child := os.fork()):\n"
        "    os._exit(6)\n"
        "f = lambda x: x * os.waitstatus_to_exitcode(status)\n"
        "_, status = os.waitpid(child, 0)"
    })  # fmt: skip
    assert scale_of(cli, "forks.py:f") == 6


def test_suffixes_in_capitals(cli):
    write({"K.PY": "f = lambda x: x * 2"})
    assert scale_of(cli, "K.PY:f") == 2
    write({"a:K.MLIR": cli.out("show K.PY:f --arg f64[1] --emit mlir")})
    assert scale_of(cli, "a:K.MLIR") == 2


def test_contract_reaches_the_program(cli, monkeypatch):
    line = "k.py:products" + " --arg f32[8]" * 4
    plain, contracted = (
        load_program("k.py:products", ["f32[8]"] * 4, contract=each) for each in (False, True)
    )
    assert plain.hash != contracted.hash
    monkeypatch.setattr("fusetune.cli.show._render", lambda _, program, *__: program.hash)
    assert cli.json(f"show {line}")["text"] == plain.hash
    assert cli.json(f"show {line} --contract")["text"] == contracted.hash
    assert cli.json(f"tune {line} --trials 0 --contract")["program"] == contracted.hash
    assert cli.json(f"run {line} --best --contract")["name"] == "products"
    assert "holds no schedule" in cli.error(f"run {line} --best")
    assert [each["program"] for each in cli.json(f"best {line}")] == [contracted.hash]


@pytest.mark.parametrize("depth", [300, 990, 100_000])
def test_deep_json_gets_one_short_line(cli, depth):
    deep = "[" * depth + "]" * depth
    write(
        {"a.json": deep, "b.json": f'{{"tile_sizes": {deep}}}', "c.json": f'{{"version": {deep}}}'}
    )
    for flags in (
        *(f"--schedule {name}.json" for name in "abc"),
        *(f"--unroll {deep}", f"--kernel a={deep}", f"--edge 1={deep}"),
    ):
        assert len(cli.error(f"show k.py:softmax --arg f32[4] {flags}")) < 200


def test_a_version_in_quotes_is_not_taken_for_a_newer_one(cli):
    write({"s.json": '{"version": "1"}'})
    message = cli.error("show k.py:softmax --arg f32[4] --schedule s.json")
    assert "version must be the number 1 (got '1')" in message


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
@pytest.mark.one_in(2)
def test_a_closed_pipe_is_quiet(cli, stage):
    reading, writing = os.pipe()
    os.close(reading)
    line = f"-m fusetune show k.py:softmax --arg f32[9,70] --unroll 4 --emit {stage}"
    done = subprocess.run([sys.executable, *line.split()], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")
