import json
import re
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.version import Version

import fusetune
from fusetune import FusetuneError
from fusetune.cli.app import main
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.export import export_python
from fusetune.cost_models.learned import LearnedModel
from fusetune.cost_models.plugins import load_cost_model

GROUP = "fusetune.cost_models"
EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


def export(model_file, *where):
    return export_python(LearnedModel.load(model_file), *where)


def predicting(result):
    return f"class Model:\n    def predict(self, kernels):\n        return {result}\n"


def write_plugin(folder, source, module="plugin"):
    folder.mkdir()
    (folder / f"{module}.py").write_text(source)
    entry = f'[project.entry-points."{GROUP}"]\n{folder.name} = "{module}:Model"\n'
    (folder / "pyproject.toml").write_text(entry)
    return folder


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def install(monkeypatch):
    """Leaves what an installer would: the modules on the path, and the entry points beside them."""
    modules = []

    def install(folder):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        ((name, home),) = project["entry-points"][GROUP].items()
        modules.append(module := home.partition(":")[0])
        (info := folder / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[{GROUP}]\n{name} = {home}\n")
        monkeypatch.syspath_prepend(folder)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def test_every_way_to_name_a_model(model_file, tmp_path, kernels, install):
    model = LearnedModel.load(model_file)
    folder = export(model_file, tmp_path / "My model")
    install(folder)
    for choice in (model, model_file, str(model_file), folder, str(folder), "My-model"):
        assert load_cost_model(choice).predict(kernels) == model.predict(kernels)
    assert isinstance(load_cost_model("analytical"), AnalyticalModel)
    assert load_cost_model(None) is load_cost_model("learned")
    with pytest.raises(FusetuneError, match=r"no cost model 'mine'.* analytical, .*My-model"):
        load_cost_model("mine")


def test_a_plugin_decides_fusion_and_knobs(model_file, tmp_path):
    def centred(x):
        return x - x.max(axis=1, keepdims=True)

    def choices(model):
        kernel = fusetune.compile(centred, x, threads=2, cost_model=model)
        np.testing.assert_array_equal(kernel(x), centred(x))
        plan = pipeline.plan(kernel.program, kernel.schedule, host_target(2))
        fused = any(
            d.outcome == "fused" and d.placement == "tile" for d in plan.partition.decisions
        )
        return fused, [each.plan.parallel_loops > 0 for each in plan.kernels]

    x = np.random.default_rng(0).random((2000, 256), np.float32)
    assert choices("analytical") == (True, [True])
    assert choices(export(model_file, tmp_path / "apart")) == (False, [False, False])


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "failed to load.*no_such_module"),
        ("def (", "failed to load.*SyntaxError"),
        ("raise SystemExit(3)", "failed to load.*SystemExit"),
        ("", "failed to load.*Model"),
        ("def Model(needs): ...", "failed to load.*needs"),
        ("class Model: ...", "no method predict"),
        (predicting("1 / 0"), "failed to predict.*ZeroDivisionError"),
        (predicting("['soon'] * 4"), "failed to predict.*soon"),
        (predicting("None"), "one time for each kernel"),
        (predicting("[1.0]"), r"for 4 it gave .*\(1,\)"),
        (predicting("[1, 1, float('nan'), 1]"), "predicted nan"),
        (predicting("[1, 1, float('inf'), 1]"), "predicted inf"),
        (predicting("[1, -2, 1, 1]"), "predicted -2"),
    ],
)
def test_a_broken_plugin_harms_no_other(tmp_path, kernels, install, installed, source, cause):
    choices = []
    for name, text in (("faulty", source), ("sound", predicting("[1, 2, 3, 0]"))):
        folder = write_plugin(tmp_path / name, text, f"{name}_plugin")
        install(folder)
        choices.append(name if installed else folder)
    with pytest.raises(FusetuneError, match=f"^the cost model '.*faulty' .*{cause}.*$"):
        load_cost_model(choices[0]).predict(kernels)
    assert load_cost_model(choices[1]).predict(kernels) == [1, 2, 3, 0]


def test_the_list_of_models_says_which_are_broken(tmp_path, install, capsys):
    install(write_plugin(tmp_path / "faulty", "def (", "faulty_plugin"))
    install(shutil.copytree(EXAMPLE, tmp_path / "example"))
    assert main(["models", "--json"]) == 0
    errors = {each["name"]: each["error"] for each in json.loads(capsys.readouterr().out)}
    assert "SyntaxError" in errors.pop("faulty")
    assert errors == {"learned": None, "analytical": None, "roofline": None}


def test_the_hand_written_example_chooses_a_schedule():
    x = np.ones((700, 500), "f4")
    kernel = fusetune.compile(np.sqrt, x, threads=2, cost_model=EXAMPLE)
    assert kernel.schedule.kernels[kernel.keys[0]].parallel
    np.testing.assert_array_equal(kernel(x), x)


def test_an_object_is_checked_too():
    class Optimist:
        def predict(self, kernels):
            return [-1.0] * len(kernels)

    with pytest.raises(FusetuneError, match="'Optimist' predicted -1"):
        fusetune.compile(lambda x: x + 1, np.ones(8), cost_model=Optimist())
    with pytest.raises(FusetuneError, match="'int' has no method predict"):
        load_cost_model(3)


def test_modules_of_one_name_in_two_folders_stay_apart(tmp_path, kernels):
    folders = [write_plugin(tmp_path / f"p{n}", predicting([n] * 4), "json") for n in (1, 2)]
    assert [load_cost_model(each).predict(kernels)[0] for each in folders] == [1, 2]
    assert sys.modules["json"] is json


def test_two_packages_that_claim_one_name(tmp_path, install):
    for module in ("first_plugin", "second_plugin"):
        (tmp_path / module).mkdir()
        install(write_plugin(tmp_path / module / "twin", predicting([]), module))
    with pytest.raises(FusetuneError, match="first_plugin:Model, second_plugin:Model"):
        load_cost_model("twin")


@pytest.mark.parametrize(
    ("project", "cause"),
    [(None, "no pyproject.toml"), ("[", "damaged pyproject"), ("", "exactly one entry point")],
)
def test_a_folder_that_is_no_plugin(tmp_path, project, cause):
    if project is not None:
        (tmp_path / "pyproject.toml").write_text(project)
    with pytest.raises(FusetuneError, match=cause):
        load_cost_model(tmp_path)


def test_an_export_replaces_only_its_own_files(model_file, tmp_path, kernels):
    folder = export(model_file, tmp_path / "out", "old")
    (folder / "notes.txt").write_text("mine")
    load_cost_model(folder)
    fields = json.loads(model_file.read_text())
    fields["baseline"]["cycles_per_second"] *= 2
    model_file.write_text(json.dumps(fields))
    wanted = LearnedModel.load(model_file).predict(kernels)
    for name in ("old", "new"):
        export(model_file, folder, name)
        assert load_cost_model(folder).predict(kernels) == wanted
    assert {name for name in files_in(folder) if "__pycache__" not in name} == {
        "pyproject.toml", "README.md", "notes.txt",
        "fusetune_model_new/__init__.py", "fusetune_model_new/model.json",
    }  # fmt: skip


def test_each_export_has_a_higher_version(model_file, tmp_path):
    def version_in(folder):
        return tomllib.loads((folder / "pyproject.toml").read_text())["project"]["version"]

    old = shutil.copytree(Path(__file__).parents[1] / "stored/cc6d68f/plugin", tmp_path / "old")
    versions = [version_in(old)]
    versions += [version_in(export(model_file, each)) for each in (old, old, tmp_path / "fresh")]
    project = old / "pyproject.toml"  # as a machine whose clock is ahead would leave it
    project.write_text(project.read_text().replace(version_in(old), "29990101.5"))
    versions += [version_in(old), version_in(export(model_file, old))]
    assert sorted(set(versions), key=Version) == versions


@pytest.mark.parametrize("file", ["README.md", "pyproject.toml"])
def test_an_export_overwrites_no_other_folder(model_file, tmp_path, file):
    (folder := tmp_path / "project").mkdir()
    (folder / file).write_text('[project]\nname = "mine"\n')
    before = files_in(tmp_path)
    with pytest.raises(FusetuneError, match="not an earlier export"):
        export(model_file, folder)
    with pytest.raises(FusetuneError, match="cannot export to"):
        export(model_file, folder / file)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("name", ["", "a b", 'a"b', "../up", "a\n", "analytical"])
def test_a_name_that_cannot_be_used(model_file, tmp_path, name):
    with pytest.raises(FusetuneError, match=r"cannot name a plugin|built-in"):
        export(model_file, tmp_path / "out", name)
    assert not (tmp_path / "out").exists()


def test_text_in_a_model_stays_data(model_file, tmp_path):
    plain = files_in(export(model_file, tmp_path / "plain", "same"))
    fields = json.loads(model_file.read_text())
    fields["data"]["target"]["model"] = text = '"""\n# <b>{{ 6 * 7 }}</b>'
    model_file.write_text(json.dumps(fields))
    odd = files_in(folder := export(model_file, tmp_path / "odd", "same"))
    model = "fusetune_model_same/model.json"
    for files in (plain, odd):
        files["pyproject.toml"] = re.sub(rb'version = "[\d.]+"', b"", files["pyproject.toml"])
    assert {name for name in plain if plain[name] != odd[name]} == {"README.md", model}
    assert odd["README.md"].count(b"\n") == plain["README.md"].count(b"\n")
    assert b"<b>" not in odd["README.md"]
    assert LearnedModel.load(folder / model).data.target.model == text
