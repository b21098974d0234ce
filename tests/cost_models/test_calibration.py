from dataclasses import replace

import numpy as np
import pytest
from support.stages import NEON

import fusetune
from fusetune.autotune.learning import calibration
from fusetune.autotune.learning.promotion import Challenge
from fusetune.autotune.measuring import limits
from fusetune.autotune.measuring.machines import narrowed
from fusetune.autotune.shipping import nearest
from fusetune.compiler.backend.host import host_target
from fusetune.cost_models.evaluate import Scores
from fusetune.cost_models.figures import NOMINAL, Figures, figures_of, keep_figures
from fusetune.cost_models.local import calibrated_file, figures_file
from fusetune.cost_models.plugins import built_in_model, load_cost_model

SLOW = Figures(memory_bandwidth=7.5e9)


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSETUNE_CACHE", str(tmp_path / "cache"))


def marked_model():
    return replace(built_in_model(), data=replace(built_in_model().data, programs=1))


def test_figures_are_measured_once_rounded_and_kept_for_the_cpu(monkeypatch):
    host, found = host_target(), [Figures(6.3e9, 5.6e9, 210e9, 90e9, 8e9, 0.3)]
    key = host.key
    monkeypatch.setattr(limits, "_measured", lambda _: found.pop())
    assert figures_of(host) == NOMINAL
    assert limits.host_figures() == limits.host_figures() == SLOW
    assert figures_of(narrowed(host_target(7), 128)) == SLOW
    assert (figures_of(NEON), host_target().key) == (NOMINAL, key)
    for damage in ("{", "[]", '{"fma_rate": 0}', '{"fma_rate": NaN}', '{"colour": 1}'):
        figures_file(host).write_text(damage)
        assert figures_of(host) == NOMINAL


@pytest.mark.parametrize(
    ("tau", "top_1", "analytical", "is_kept"),
    [
        ((0.1, 0.05), (-0.01, 0.02), 0.5, True),
        ((0.1, 0.15), (0.1, 0.01), 0.5, False),
        ((0.1, 0.05), (-0.03, 0.02), 0.5, False),
        ((0.1, 0.05), (0.1, 0.01), 0.6, False),
    ],
)
def test_only_a_clearly_better_model_is_kept_and_that_can_be_undone(
    cli, monkeypatch, tau, top_1, analytical, is_kept
):
    keep_figures(host_target(), SLOW)
    old, new, formula = (Scores(0.9, 1, each) for each in (0.5, 0.6, analytical))
    found = Challenge(marked_model(), ("a",), old, new, 0, formula, tau, top_1)
    monkeypatch.setattr(calibration, "challenge", lambda *_, **__: found)
    said = cli.out("calibrate --seconds 0")
    assert (str(calibrated_file()) in said, "not clearly better" in said) == (is_kept, not is_kept)
    assert (load_cost_model().data.programs == 1) == is_kept
    assert cli.json("models")[0]["origin"].startswith("calibrated") == is_kept
    assert len(cli.json("calibrate --undo")["removed"]) == 1 + is_kept
    assert (load_cost_model(), figures_of(host_target())) == (built_in_model(), NOMINAL)
    assert "already" in cli.out("calibrate --undo")


def test_what_stands_in_the_way_is_said(cli, monkeypatch):
    keep_figures(host_target(), SLOW)
    assert "more --seconds" in cli("calibrate --seconds 0").err
    monkeypatch.setenv("FUSETUNE_CACHE", "off")
    assert "FUSETUNE_CACHE is off" in cli("calibrate").err


def test_the_code_cache_notices_another_model_or_other_figures(monkeypatch):
    asked = []

    def choose(estimator):
        asked.append(estimator.model.data.programs == 1)
        return fusetune.Schedule()

    def call():
        for _ in range(2):
            fusetune.jit(lambda x: np.exp(x) * x + 1, strict=True)(np.ones(50_000))

    monkeypatch.setattr(nearest, "choose_schedule", choose)
    call()
    marked_model().save(calibrated_file())
    call()
    keep_figures(host_target(), SLOW)
    call()
    calibrated_file().write_text("damaged")
    call()
    assert asked == [False, True, True, False]
