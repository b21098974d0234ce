import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.stages import AVX2
from support.training_data import HOST, SCHEDULES, fill

from fusetune.autotune.learning import promotion, training
from fusetune.autotune.nightly import retraining as retraining
from fusetune.cost_models.learned import LearnedModel, built_in_file
from fusetune.db.store import Store


def in_use():
    texts = {path.read_text() for path in Path("nightly").rglob("model.json")}
    (text,) = texts  # the plugin holds the same
    return json.loads(text)["data"]


@pytest.mark.exhaustive
def test_a_model_is_promoted_only_if_clearly_better_and_can_be_rolled_back(
    cli, suite, machines, trials, monkeypatch
):
    monkeypatch.setattr(training, "_MOST_DISTILLED", 1)
    machines.kinds = [AVX2]  # the same model wherever the tests run
    built_in = json.loads(built_in_file().read_text())["data"]
    suite("softmax", budget="1h", random_programs=0)
    assert "it takes 16 programs" in cli.json("nightly suite.toml")["model"]["message"]
    assert in_use() == built_in

    with Store.open("t.db") as store:
        for size in range(500, 1300, 50):
            fill(store, size, SCHEDULES[::2], machines.kinds[0])
    found = []
    monkeypatch.setattr(
        retraining, "challenge", lambda *a: found.append(promotion.challenge(*a)) or found[-1]
    )
    change = cli.json("nightly suite.toml")["model"]
    assert (change["outcome"], change["held_out_programs"]) == ("promoted", 8)
    assert change["scores"]["new"]["kendall_tau"] > change["scores"]["current"]["kendall_tau"]
    first = in_use()
    assert first != built_in
    assert not any(map(LearnedModel.load("nightly/model.json").data.includes, found[0].held_out))

    other = replace(found[0].model, data=replace(found[0].model.data, programs=99))
    for tau_gain, unsure, outcome in [
        ((0.1, 0.2), 0, "rejected"),
        ((0.1, 0.05), 8, "rejected"),
        ((0.1, 0.05), 0, "promoted"),
    ]:
        assert in_use() == first
        invented = replace(found[0], model=other, unsure=unsure, tau_gain=tau_gain)
        monkeypatch.setattr(retraining, "challenge", lambda *_, invented=invented: invented)
        assert cli.json("nightly suite.toml")["model"]["outcome"] == outcome
    assert in_use()["programs"] == 99

    for expected in (first, built_in):
        cli.out("rollback suite.toml")
        assert in_use() == expected
    assert "no model has been promoted" in cli.error("rollback suite.toml")
    assert len(list(Path("nightly/models").iterdir())) == 2


def test_programs_that_the_current_model_knows_are_never_held_out(tmp_path):
    with Store.open(tmp_path / "t.db") as store:
        for size in range(5000, 6600, 100):
            fill(store, size, SCHEDULES[::3])
        model = LearnedModel.load(built_in_file())
        known = tuple(each.hash for each in store.programs()[2:])
        model = replace(model, data=replace(model.data, hashes=known))
        with pytest.raises(promotion.TooLittleDataError, match="there are 16 and 2"):
            promotion.challenge(store, HOST, model, [], 1000)


def test_a_first_night_trains_if_it_can_measure_enough_programs(
    cli, suite, machines, trials, monkeypatch
):
    monkeypatch.setattr(retraining, "collect", lambda *_, **__: iter(()))
    suite("softmax", budget="1h")
    assert "well measured programs" in cli.json("nightly suite.toml")["model"]["message"]


def test_a_night_measures_random_programs_to_learn_from(cli, suite, machines, trials, monkeypatch):
    monkeypatch.setattr(
        retraining, "collect", lambda *a, c=retraining.collect, **k: c(*a, candidates=2, **k)
    )
    suite("softmax", budget="1h", random_programs=1)
    assert "measured 1 random program" in cli("nightly suite.toml").err
    assert "random program" not in cli("nightly suite.toml").err
