import numpy as np
import pytest
from support.stages import AVX2, traced

import fusetune
from fusetune.autotune.learning.distilling import _grown, distil
from fusetune.autotune.search.correction import Correction
from fusetune.cost_models.callback import EDGE_FEATURES
from fusetune.cost_models.features import FEATURES


def scaled(x, row):
    return x * np.exp(np.sin(row)) + 1


def test_the_learned_control_inlines_a_chain_and_does_not_repeat_costly_work():
    x, row = np.ones((300, 400), "f4"), np.ones(400, "f4")
    fused = fusetune.fuse(fusetune.trace(scaled, x, row), fusetune.learned_control())
    assert [op.bounds for op in fused.ops] == [(400,), (300, 400)]
    kernel = fusetune.compile(scaled, x, row, control=fusetune.learned_control())
    np.testing.assert_allclose(kernel(x, row), scaled(x, row), rtol=1e-6)
    with pytest.raises(fusetune.FusetuneError, match="has a fusion callback"):
        fusetune.learned_control("analytical")


@pytest.mark.parametrize(("power", "ops"), [(0, 1), (2, 4)])
def test_the_callback_follows_the_model_that_it_is_distilled_from(power, ops):
    class ByBody:
        def predict(self, kernels):
            return [k["stages"] * (k["arithmetic"] / k["vectors"]) ** power for k in kernels]

    def chain(x):
        return np.exp(np.exp(np.exp(np.exp(x))))

    programs = [traced(chain, f"f32[{n}]") for n in range(1000, 1008)]
    assert len(fusetune.fuse(programs[0], distil(programs, AVX2, ByBody(), 0)).ops) == ops


def test_the_callback_splits_on_a_true_gain_and_not_on_noise():
    chance = np.random.default_rng(0)
    edges, noise = chance.random((2000, len(EDGE_FEATURES))), chance.normal(0, 0.1, 2000)
    tree = _grown(edges, noise + np.where(edges[:, 0] < 0.5, 0.03, -0.03), 4)
    assert tree == ("work", pytest.approx(0.5, abs=0.03), True, False)


def test_a_run_corrects_the_model_for_like_schedules():
    def kernel(value):
        return dict.fromkeys(FEATURES, 1.0) | dict.fromkeys(list(FEATURES)[:20], value)

    correction = Correction()
    correction.add(kernel(1), predicted=1, measured=2)
    correction.add(kernel(10), predicted=1, measured=4)
    errors, spreads = correction.expected([kernel(1.01), kernel(10.1), kernel(0)])
    assert np.exp(errors[:2]) == pytest.approx([2, 4], rel=0.06)
    assert spreads[2] > 2 * spreads[0]
