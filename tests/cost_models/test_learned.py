import json
import re
import subprocess
import sys
from dataclasses import replace
from functools import reduce
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support.printable import SUITE
from support.stages import AVX2, AVX512, NEON, SSE2, traced

from fusetune import FusetuneError, Schedule
from fusetune.autotune.learning.programs import random_workload
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.choice import Estimator, choose_schedule
from fusetune.cost_models.learned import LearnedModel, built_in_file


def test_a_model_of_format_1_corrects_its_own_baseline(model_file, kernels):
    model = LearnedModel.load(model_file)
    # The second network also reads the loads for each cycle, and raises the cost of a call.
    small = (101.5 + 4 * (1.5 + 100 * np.e)) / 2
    large = 1e11 + 0.5 + 100 * (1 + np.e) / 2
    wanted = np.array([small, small * (3 / np.exp(0.75)) ** 16, small * 2**4, large]) / 1e9
    assert model.predict(kernels * 9) == pytest.approx([*wanted] * 9, rel=1e-5)
    assert [model.predict([each])[0] for each in kernels] == pytest.approx(wanted, rel=1e-5)
    assert model.predict([]) == []


def test_features_are_found_by_name(model_file, kernels):
    model = LearnedModel.load(model_file)
    later = [{"added_since": 7.0, **dict(reversed(each.items()))} for each in kernels]
    assert model.predict(later) == model.predict(kernels)


@pytest.mark.parametrize(("home", "other"), [(AVX512, AVX2), (AVX2, AVX512), (SSE2, NEON)])
def test_it_is_unsure_of_another_kind_of_cpu(model_file, kernels, home, other):
    model = LearnedModel.load(model_file)
    model = replace(model, data=replace(model.data, target=home))
    assert model.doubt(kernels, replace(home, cpu="another maker's")) is None
    assert "another kind of CPU" in model.doubt(kernels, other)


def test_it_is_unsure_of_what_is_far_from_its_data(model_file, kernels):
    model = LearnedModel.load(model_file)
    home, odd = model.data.target, kernels[0] | {"stages": 500}
    assert model.doubt(kernels, home) is None
    assert "stages is far" in model.doubt([odd], home)
    assert model.doubt([odd, kernels[3]], home) is None  # beside that, the odd one takes no time


def test_the_analytical_model_decides_where_the_learned_one_is_unsure(model_file):
    model, program = LearnedModel.load(model_file), traced(lambda a: a @ a.T, "f32[99,70]")
    model = replace(model, data=replace(model.data, target=AVX2))
    assert Estimator(program, NEON, model).doubt
    assert choose_schedule(Estimator(program, NEON, model)) == choose_schedule(
        Estimator(program, NEON, AnalyticalModel())
    )


def test_a_model_that_has_seen_no_weights_leaves_them_to_the_analytical_one(model_file):
    program = traced(lambda x: x @ np.arange(4096, dtype="f4").reshape(64, 64), "f32[99,64]")
    model = LearnedModel.load(model_file)
    assert (
        Estimator(program, model.data.target, model).doubt == "it has seen no kernel with weights"
    )
    assert Estimator(program, AVX2, LearnedModel.load(built_in_file())).doubt is None


@pytest.mark.parametrize("cpu", [AVX512, AVX2, SSE2, NEON], ids=lambda each: each.cpu)
def test_the_built_in_model_serves_any_machine_and_any_size(cpu):
    model, seconds = LearnedModel.load(built_in_file()), {}
    for size, threads in product((2 * 10**8, 2 * 10**10), (4, 64)):
        program = traced(lambda x: np.sin(np.tanh(x)), f"f32[{size}]")
        estimator = Estimator(program, replace(cpu, threads=threads), model)
        assert estimator.doubt is None
        seconds[size, threads] = estimator.total(estimator.partition(Schedule()))
    few, many, large, _ = seconds.values()
    assert 4 < few / many < 20
    assert 70 < large / few < 140


def test_the_built_in_model_knows_no_benchmark():
    data = LearnedModel.load(built_in_file()).data
    assert data.includes(random_workload(0, 2).program.hash)
    for each in SUITE.values():
        specs = (f"{np.dtype(each.dtype)}[{','.join(map(str, shape))}]" for shape in each.shapes)
        assert not data.includes(traced(each.function, *specs).hash)


def test_a_model_of_format_2_is_written_as_it_was_read():
    text = built_in_file().read_text()
    assert json.loads(text)["version"] == 2
    assert LearnedModel.load(built_in_file()).to_json() == text


def test_saving_loses_nothing(model_file, tmp_path):
    copy = tmp_path / "new" / "copy.json"
    LearnedModel.load(model_file).save(copy)
    assert json.loads(copy.read_text()) == json.loads(model_file.read_text())
    assert [*copy.parent.iterdir()] == [copy]


def test_a_full_disk_leaves_the_old_model(model_file, monkeypatch):
    def write_half(path, text, encoding, errors):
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
    (tmp_path / "keras.json").write_text('{"format": "layers-model"}')
    for path in (tmp_path / "tuning.db", tmp_path / "keras.json", tmp_path):
        with pytest.raises(FusetuneError, match="exists and is not a model"):
            LearnedModel.load(model_file).save(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (b"", "not JSON"),
        (b'{"format": "fusetune cost', "not JSON"),
        (b"\x80\x04\x95 a pickle", "not JSON"),
        pytest.param(b"[" * 100_000 + b"]" * 100_000, "nested too deeply", id="deep"),
        (
            {"callback": reduce(lambda tree, _: ["work", 1, tree, False], range(400), True)},
            "nested too deeply",
        ),
        (b"[1]", "not a cost model"),
        (b'{"learner": {}}', "not a cost model"),
        ({"version": 3}, "newer fusetune"),
        (
            {"inputs": [[name, 0, 1, 1] for name in ("threaded", "colour", "stages")]},
            r"lacks \(colour\)",
        ),
        ({"version": "1"}, "damaged"),
        ({"data": {}}, "damaged"),
        ({"evaluation": None}, "damaged"),
        ({"baseline": {"cycles": {"loads": 1, "stores": 1, "colour": 1}}}, r"lacks \(colour\)"),
        ({"baseline": {"cycles": {"loads": 1, "stores": 1, "calls": "many"}}}, "damaged"),
        ({"baseline": {"cycles": {"loads": 1, "stores": 1, "calls": -1}}}, "negative"),
        ({"callback": ["work); exit(", 1, True, False]}, "unknown feature"),
        ({"callback": ["work", "1); exit(", True, False]}, "damaged"),
        ({"callback": ["work", float("nan"), True, False]}, "threshold"),
        ({"layers": []}, "damaged"),
        ({"layers": [[]]}, "damaged"),
        ({"layers": [[[[0, 0, 0]] * 3]]}, "do not fit"),
        ({"layers": [[[[0, 0]] * 4]]}, "do not fit"),
        ({"layers": [[[[0, 0]] * 4], [[[0, 0, 0]] * 3] * 2]}, "do not fit"),
        ({"layers": [[[[0, 0, 0]] * 3 + [[0]]]]}, "damaged"),
        ({"layers": [[[[0, None, 0]] * 4]]}, "no number"),
        ({"layers": [[[[0, 1e300, 0]] * 4]]}, "huge"),
        ({"inputs": [[name, 0, 1, 0] for name in ("threaded", "loads", "stages")]}, "no proper"),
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


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1e999"])
def test_no_number_of_a_model_may_be_other_than_finite(model_file, number):
    text = model_file.read_text()
    places = list(re.finditer(r"(?<=[\[ ])-?\d[\d.e+-]*(?=[,\]}])", text))
    assert len(places) > 50
    for place in places:
        model_file.write_text(text[: place.start()] + number + text[place.end() :])
        with pytest.raises(FusetuneError, match=r"damaged|newer fusetune"):
            LearnedModel.load(model_file)


def test_a_missing_file(tmp_path):
    with pytest.raises(FusetuneError, match=r"cannot read the model .*gone\.json"):
        LearnedModel.load(tmp_path / "gone.json")


def test_prediction_needs_numpy_alone(model_file, kernels):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["pandas", "scipy", "jinja2", "sqlalchemy", "optuna"]))
from fusetune.cost_models.plugins import load_cost_model
print(load_cost_model(sys.argv[1]).predict({kernels}))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, model_file])
    assert json.loads(printed) == LearnedModel.load(model_file).predict(kernels)


@pytest.mark.parametrize(("share_of_l3", "is_streamed"), [(0.95, False), (4, True)])
def test_a_model_streams_only_what_l3_cannot_hold(share_of_l3, is_streamed):
    size = int(share_of_l3 * AVX2.caches[2] / 8)
    program = traced(np.negative, f"f32[{size}]")
    schedule = choose_schedule(Estimator(program, AVX2, AnalyticalModel()))
    assert any(each.stream_stores for each in schedule.kernels.values()) == is_streamed
