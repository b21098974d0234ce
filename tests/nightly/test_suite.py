import os
import runpy
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.servers import wait_until

from fusetune.autotune.measuring.child import ChildError
from fusetune.autotune.nightly.loading import load_entry, workload_of
from fusetune.autotune.nightly.suite import load_suite
from fusetune.autotune.sources.arguments import load_workload
from fusetune.autotune.words import seconds_in
from fusetune.autotune.workload import program_of
from fusetune.compiler.errors import ArgumentError

HEAD = 'budget = "1h"\n[[workload]]\nsource = "k.py:softmax"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.one_in(2)
def test_a_file_as_people_save_it(cli, encoding):
    (folder := Path("my café")).mkdir()
    Path("k.py").rename(folder / "noyaux réels.py")
    text = (
        '# réglages\ndb = "mes données.db"\nbudget = "1 H 30 min"\n\n[[workload]]\n'
        'source = "noyaux réels.py:both"\nname = "Größe 👩‍🔬"\nweight = "2"\n'
        'args = ["F32[64, 64]", "float32[64,64]", 0.5]\n'
    )
    (folder / "a b.toml").write_text(text, encoding, newline="\r\n")
    suite = load_suite(folder / "a b.toml")
    assert (suite.name, suite.settings.budget) == ("a b", 5400)
    assert suite.db.file == folder.absolute() / "mes données.db"
    assert suite.out == folder.absolute() / "nightly"
    (entry,) = suite.entries
    workload, seconds = load_entry(entry, suite.path.parent, 60)
    assert (entry.name, workload.program.signature) == (
        "Größe 👩‍🔬",
        "f32[64,64], f32[64,64], f64[]",
    )
    assert seconds > 0


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "budget: is missing | workload: is missing"),
        ("budget = 2h", "is not TOML"),
        (HEAD.replace('"1h"', "2"), "budget: '2' is not a length of time"),
        (HEAD.replace("1h", "1s"), "budget: '1s' is not from 5s to 7d"),
        (HEAD.replace("[[workload]]", "[workload]"), "workload: must be one or more tables"),
        (HEAD.replace(":softmax", ""), "workload[1].source: must be FILE.py:FUNCTION"),
        (HEAD + "wieght = 2", "workload[1].wieght: is no key of a suite; write weight"),
        (HEAD + 'db = "x.db"', "workload[1].db: belongs above the first [[workload]]"),
        (HEAD + 'args = ["f32[2]", "f33[2]"]', "workload[1].args[2]: 'f33[2]' does not describe"),
        (HEAD + "args = [true]", "workload[1].args[1]: must be a spec"),
        (HEAD + "weight = nan", "workload[1].weight: must be a finite number"),
        (HEAD + "weight = 0\nthreads = 1.5", "than 0 | workload[1].threads: must be a valid int"),
        (HEAD + "ranges = [[2, 1]]", "workload[1].ranges[1]: must be [least, greatest]"),
        (HEAD + 'args = "f32[2]"\nranges = [[0, 1], []]', "ranges has 2 entries for 1 array"),
        (HEAD + 'name = "a\\nb"', "workload[1].name: must be one line"),
        (
            HEAD + 'name = "a"\n[[workload]]\nsource = "b.mlir"\nname = "a"',
            "[2].name: 'a' is taken",
        ),
        ('db = "mysql://me:secret@localhost/x"\n' + HEAD, "db: the database URL is for mysql"),
        ("a = " + "[" * 100_000 + "]" * 100_000, "nested too deeply"),
        ("a = " + "{a=" * 100_000 + "1" + "}" * 100_000, "nested too deeply"),
        ("[" + "a." * 100_000 + "a]", "nested too deeply"),
        ("'a' . \"b\"." * 50_000 + "c = 1", "nested too deeply"),
        (HEAD + "contract = 1", "workload[1].contract: must be a valid boolean"),
        ("#" * (2 << 20), "too large"),
    ],
    ids=lambda text: text[-24:],
)
def test_each_fault_is_named_before_any_work(cli, text, fault):
    Path("suite.toml").write_text(text)
    assert cli("nightly suite.toml").status == 2
    message = cli.error("nightly suite.toml")
    assert fault in message
    assert "secret" not in message
    assert sorted(os.listdir()) == ["k.py", "suite.toml"]


def test_what_keeps_a_night_from_starting_is_a_bad_configuration(cli, suite):
    assert "cannot read suite.toml" in cli.error("nightly suite.toml")
    Path("suite.toml").write_text(HEAD, "utf-16")
    assert "save it as UTF-8" in cli.error("nightly suite.toml")
    suite("softmax", db="k.py")
    before = Path("k.py").read_bytes()
    assert cli("nightly suite.toml").status == 2
    assert "k.py is not a fusetune database" in cli.error("nightly suite.toml")
    assert Path("k.py").read_bytes() == before


def test_globs_and_names(cli, suite):
    Path("m/deep").mkdir(parents=True)
    for name in ("m/b.mlir", "m/a.mlir", "m/deep/a.mlir", "odd[1].mlir"):
        Path(name).touch()
    sources = ("m/**/*.mlir", "odd[1].mlir", "none/*.mlir")
    named = {"source": "m/*.mlir", "name": "all"}
    suite("softmax", {"args": ["f32[9]"]}, *({"source": s, "args": []} for s in sources), named)
    assert [each.name for each in load_suite(Path("suite.toml")).entries] == [
        *("k.py:softmax(f32[20,70])", "k.py:softmax(f32[9])"),
        *("m/a.mlir()", "b", "m/deep/a.mlir()", "odd[1]", "*", "all/m/a", "all/m/b"),
    ]


def test_a_workload_may_ask_for_contraction(cli, suite):
    plain = {"source": "k.py:products", "args": ["f32[9]"] * 4}
    suite(plain, plain | {"contract": True})
    entries = load_suite(Path("suite.toml")).entries
    function = runpy.run_path("k.py")["products"]
    arrays = [np.ones(9, "f4") for _ in range(4)]
    wanted = [program_of(function, *arrays, contract=each).hash for each in (False, True)]
    assert [workload_of(each, Path.cwd()).program.hash for each in entries] == wanted
    assert wanted[0] != wanted[1]


def test_paths_are_fixed_before_the_source_changes_the_folder(cli, suite, monkeypatch):
    for folder in ("elsewhere", "home"):
        Path(folder).mkdir()
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    Path("home/k.py").write_text("import os\nos.chdir('elsewhere')\ndef f(x, y): return x + y")
    for name, size in {"x.NPY": 3, "elsewhere/x.NPY": 5, "home/y.npy": 1}.items():
        with open(name, "wb") as file:
            np.save(file, np.ones(size))
    suite({"source": "~/k.py:f", "args": ["x.NPY", "~/y.npy"]}, {"source": "m.MLIR", "args": []})
    loaded = load_suite(Path("suite.toml"), out=Path("~/night"))
    assert loaded.out == Path.home() / "night"
    assert workload_of(loaded.entries[0], loaded.path.parent).program.signature == "f64[3], f64[1]"


def test_value_ranges_and_real_inputs(cli):
    specs = ["f32[999]", "i8[999]", "f64[999]", "f64[999]"]
    a, b, c, _ = load_workload("k.py:products", specs, [(10, 11), (-2, 3), None, None]).examples[0]
    assert 10 <= a.min() < 10.1 < 10.9 < a.max() <= 11
    assert set(b) == {-2, -1, 0, 1, 2, 3}
    assert c.min() < 0
    np.save("x.npy", np.arange(999.0))
    real, made, _ = load_workload("k.py:both", ["x.npy", "f64[999]", "2.0"], [(5, 6)]).examples[0]
    assert real[-1] == 998
    assert made.min() >= 5
    with pytest.raises(ArgumentError, match="no value of the type i8"):
        load_workload("k.py:softmax", ["i8[9]"], [(200, 300)])


@pytest.mark.exhaustive
def test_code_that_never_ends_is_given_up_with_all_that_it_started(cli, suite):
    sleeper = "subprocess.Popen(['sleep', '999'])"
    Path("k.py").write_text(
        f"import subprocess\nopen('pid', 'w').write(str((p := {sleeper}).pid))\np.wait()"
    )
    suite("softmax")
    loaded = load_suite(Path("suite.toml"))
    with pytest.raises(ChildError, match="no answer within 3 s"):
        load_entry(loaded.entries[0], loaded.path.parent, 3)
    with suppress(FileNotFoundError, psutil.NoSuchProcess):  # a slow machine may not get so far
        wait_until(lambda: psutil.Process(int(Path("pid").read_text())).status() == "zombie")


def test_lengths_of_time():
    assert [*map(seconds_in, ["90s", "1.5h", "2 Hours", "1h30m", "30d"])] == [
        *(90, 5400, 7200, 5400, 2592000)
    ]
    for text in ("", "h", "1h30", "-1h", "1,5h", "1 fortnight"):
        with pytest.raises(ArgumentError):
            seconds_in(text)
