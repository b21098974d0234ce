import numpy as np
import pytest

import fusetune
from fusetune.compiler import pipeline
from fusetune.compiler.target import Target
from fusetune.cost_models.analytical import AnalyticalModel
from fusetune.cost_models.choice import Estimator, choose_schedule
from fusetune.cost_models.features import program_features

AVX2 = Target(
    "x86_64-unknown-linux-gnu", "znver3", ("avx", "avx2", "fma"), (2**15, 2**19, 2**25), 2
)
X = np.random.default_rng(0).uniform(-1, 1, (33, 21)).astype("f4")


def layer_norm(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


def seconds(program, schedule):
    return sum(AnalyticalModel().predict(program_features(program, schedule, AVX2)))


@pytest.mark.parametrize(
    "control", [lambda *_: False, lambda *_: True, fusetune.operand_limit(1), None]
)
def test_a_kernels_schedule_gives_the_same_code_again(control):
    kernel = fusetune.compile(layer_norm, X, control=control)
    stored = fusetune.Schedule.from_json(kernel.schedule.to_json())
    again = fusetune.compile(layer_norm, X, schedule=stored)
    assert again.keys == kernel.keys
    np.testing.assert_array_equal(again(X), kernel(X))
    np.testing.assert_allclose(kernel(X), layer_norm(X), atol=1e-5)


def test_a_control_that_refuses_leaves_every_op_a_kernel_of_its_own():
    kernel = fusetune.compile(layer_norm, X, control=lambda producer, operand: False)
    assert len(kernel.keys) == len(kernel.program.ops)


def test_the_model_fuses_a_layer_norm_into_one_threaded_pass():
    program = fusetune.trace(layer_norm, fusetune.spec("f32[4001,515]"))
    (kernel,) = pipeline.plan(
        program, choose_schedule(Estimator(program, AVX2, AnalyticalModel())), AVX2
    ).kernels
    assert kernel.plan.parallel_loops == 1
    assert kernel.plan.tile_sizes[1] == 0


def test_the_model_keeps_tiny_work_on_one_thread():
    program = fusetune.trace(layer_norm, X)
    (kernel,) = pipeline.plan(
        program, choose_schedule(Estimator(program, AVX2, AnalyticalModel())), AVX2
    ).kernels
    assert kernel.plan.parallel_loops == 0


@pytest.mark.parametrize(
    "worse", [{"vector_width": 1}, {"parallel": False}, {"edges": {"*": "materialise"}}]
)
def test_the_model_knows_what_is_plainly_slower(worse):
    program = fusetune.trace(layer_norm, fusetune.spec("f32[4001,515]"))
    assert seconds(program, fusetune.Schedule(**worse)) > 1.3 * seconds(
        program, fusetune.Schedule()
    )


def test_a_product_with_long_sums_is_cut_into_slabs():
    program = fusetune.trace(lambda x: x.T @ x, fusetune.spec("f64[40_003,701]"))
    knobs = choose_schedule(Estimator(program, AVX2, AnalyticalModel())).kernels.values()
    ((*_, depth),) = (each.tile_sizes for each in knobs if each.tile_sizes)
    assert 128 <= depth <= 512
