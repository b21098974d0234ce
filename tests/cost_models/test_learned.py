import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fusetune import FusetuneError
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.features import FEATURE_VERSION
from fusetune.cost_models.learned import LearnedModel


def test_a_model_of_format_1_corrects_the_analytical_one(model_file, kernels):
    model = LearnedModel.load(model_file)
    wanted = AnalyticalModel().predict(kernels) * np.exp([0.25, 5.25, 3.25, -0.75])
    assert model.predict(kernels) == pytest.approx(wanted)
    assert [model.predict([each])[0] for each in kernels] == pytest.approx(wanted)
    assert model.predict([]) == []


def test_features_are_found_by_name(model_file, kernels):
    model = LearnedModel.load(model_file)
    later = [{"added_since": 7.0, **dict(reversed(each.items()))} for each in kernels]
    assert model.predict(later) == model.predict(kernels)


def test_saving_loses_nothing(model_file, tmp_path):
    copy = tmp_path / "new" / "copy.json"
    LearnedModel.load(model_file).save(copy)
    assert json.loads(copy.read_text()) == json.loads(model_file.read_text())
    assert [*copy.parent.iterdir()] == [copy]


def test_a_full_disk_leaves_the_old_model(model_file, monkeypatch):
    def write_half(path, text, encoding):
        path.write_bytes(text[:40].encode())
        raise OSError(28, "No space left on device")

    before = model_file.read_bytes()
    monkeypatch.setattr(Path, "write_text", write_half)
    with pytest.raises(FusetuneError, match=r"cannot write .* No space left"):
        LearnedModel.load(model_file).save(model_file)
    assert model_file.read_bytes() == before
    assert [*model_file.parent.iterdir()] == [model_file]


def test_saving_replaces_no_other_kind_of_file(model_file, tmp_path):
    (tmp_path / "tuning.db").write_text("SQLite format 3")
    for path in (tmp_path / "tuning.db", tmp_path):
        with pytest.raises(FusetuneError, match="exists and is not a model"):
            LearnedModel.load(model_file).save(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (b"", "not JSON"),
        (b'{"format": "fusetune cost', "not JSON"),
        (b"\x80\x04\x95 a pickle", "not JSON"),
        (b"[1]", "not a cost model"),
        (b'{"learner": {}}', "not a cost model"),
        ({"version": 2}, "newer fusetune"),
        ({"feature_version": FEATURE_VERSION + 1}, "newer fusetune"),
        ({"feature_version": 0}, "meaning has changed: train it again"),
        ({"features": ["threaded", "colour", "stages"]}, r"lacks \(colour\)"),
        ({"version": "1"}, "damaged"),
        ({"data": {}}, "damaged"),
        ({"evaluation": None}, "damaged"),
        ({"trees": [[]]}, "empty"),
        ({"trees": [[[1.0, 0, 0, 1], [0.0]]]}, "leads out"),
        ({"trees": [[[1.0, 0, 1, 2], [0.0]]]}, "leads out"),
        ({"trees": [[[1.0, 0, 0.5, 1], [0.0]]]}, "leads out"),
        ({"trees": [[[1.0, 3, 1, 2], [0.0], [0.0]]]}, "unknown feature"),
        ({"trees": [[[None]]]}, "no number"),
        ({"trees": [[[float("inf")]]]}, "no number"),
        ({"trees": [[["x"]]]}, "damaged"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(model_file, change, cause):
    if isinstance(change, dict):
        change = json.dumps(json.loads(model_file.read_text()) | change).encode()
    model_file.write_bytes(change)
    with pytest.raises(FusetuneError) as caught:
        LearnedModel.load(model_file)
    (line,) = str(caught.value).splitlines()
    assert str(model_file) in line
    caught.match(cause)


def test_a_missing_file(tmp_path):
    with pytest.raises(FusetuneError, match=r"cannot read the model .*gone\.json"):
        LearnedModel.load(tmp_path / "gone.json")


def test_prediction_needs_numpy_alone(model_file, kernels):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["xgboost", "pandas", "scipy", "jinja2", "sqlalchemy", "optuna"]))
from fusetune.cost_models.plugins import load_cost_model
print(load_cost_model(sys.argv[1]).predict({kernels}))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, model_file])
    assert json.loads(printed) == LearnedModel.load(model_file).predict(kernels)
