"""Weights are no part of the code, and equal layers cost one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import EFFORT
from support.draws import Draw
from support.random_networks import NetworkCase, Weights, attention, batch_norm, conv, linear
from support.stages import AVX2, AVX512, NEON, planned, traced, vectorised

import fusetune
from fusetune.compiler import pipeline
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.backend.jit import to_object_code
from fusetune.compiler.fusion.isolation import ISOLATED, isolate
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.loops import Prefetch, Write, buffers, walk
from fusetune.compiler.ir.work import is_contraction
from fusetune.compiler.planning.options import edges_in, fusion_options
from fusetune.compiler.runtime import objects, setup
from fusetune.compiler.runtime.cache import DiskCache

X = Weights(9)(2 * 11 * 32).reshape(2, 11, 32)


def layers(count, seed=0):
    def network(x):
        w = Weights(seed)
        for _ in range(count):
            x = x + linear(w, np.maximum(linear(w, x, 64), 0), 32)
        return x

    return network


def block(x):
    w = Weights()
    hidden = np.maximum(batch_norm(w, conv(w, x, 32, 3, 1)), 0)
    return conv(w, np.maximum(conv(w, hidden, 32, 3, 1), 0), 48, 1, 1) + 1


@pytest.mark.parametrize("seed", range(20 * EFFORT))
@pytest.mark.one_in(2)
def test_random_networks_agree_with_numpy(seed):
    print(case := NetworkCase.drawn(Draw.from_seed(seed)))
    case.check()


@pytest.mark.parametrize("target", [AVX512, NEON], ids=lambda target: target.cpu)
def test_networks_compile_for_other_targets(target):
    plan = pipeline.plan(traced(block, "f32[1,16,7,7]"), fusetune.Schedule(), target)
    assert to_object_code(pipeline.emit(pipeline.lower(plan)), target).startswith(b"\x7fELF")


def test_other_weights_share_the_hash_and_the_cached_code_but_not_the_result(tmp_path):
    functions = layers(2, seed=1), layers(2, seed=2)
    programs = [fusetune.trace(each, X) for each in functions]
    assert programs[0].hash == programs[1].hash
    for function, program in zip(functions, programs, strict=True):
        kernel = fusetune.Kernel(program, fusetune.Schedule(), host_target(), DiskCache(tmp_path))
        assert_allclose(kernel(X), function(X), atol=1e-5)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(each.array.tobytes()[:32] in stored for each in programs[0].weights)

    swapped = kernel.with_weights([each.array for each in programs[0].weights])
    assert_allclose(swapped(X), functions[0](X), atol=1e-5)
    assert_allclose(kernel(X), functions[1](X), atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(swapped))(X), functions[0](X), atol=1e-5)


def test_json_holds_the_weights_unless_they_are_left_out():
    program = fusetune.trace(layers(1), X)
    again = fusetune.Program.from_json(program.to_json())
    for old, new in zip(program.weights, again.weights, strict=True):
        assert np.array_equal(old.array, new.array)
    bare = fusetune.Program.from_json(program.without_weights().to_json())
    assert bare.hash == program.hash
    with pytest.raises(fusetune.ArgumentError, match="no numbers for its weights"):
        fusetune.compile(bare)
    arrays = [np.asfortranarray(each.array) for each in program.weights]
    assert_allclose(fusetune.compile(bare.with_weights(arrays))(X), layers(1)(X), atol=1e-5)
    for wrong in (arrays[1:], arrays[::-1], [each.astype("f8") for each in arrays]):
        with pytest.raises(fusetune.ArgumentError, match="weight"):
            bare.with_weights(wrong)


def test_a_mapped_weight_keeps_what_was_written_to_it_when_its_pages_go_back(tmp_path, monkeypatch):
    monkeypatch.setattr(setup, "_WORTH_MAKING_ROOM", 0)
    program, arrays = fusetune.trace(layers(1), X), []
    for number, weight in enumerate(program.weights):
        np.zeros_like(weight.array).tofile(path := tmp_path / str(number))
        arrays.append(np.memmap(path, "f4", "c", shape=weight.array.shape))
        arrays[-1][...] = weight.array
    assert_allclose(fusetune.compile(program.with_weights(arrays))(X), layers(1)(X), atol=1e-5)
    assert all(map(np.array_equal, arrays, (each.array for each in program.weights)))


def test_jit_tells_constants_apart_that_are_weights():
    f = fusetune.jit(
        lambda x, wide: x * (np.linspace(0, 9, 32) if wide else np.linspace(0, 1, 32)) + 1
    )
    for wide in (False, True, False):
        assert_allclose(f(X, wide), f.__wrapped__(X, wide))


def test_equal_layers_are_compiled_once_and_share_their_scratch():
    few, many = (pipeline.lower(planned(fusetune.trace(layers(n), X))) for n in (4, 12))
    assert len(many.call.routines) >= 24
    assert {each.name for each in many.routines} == {each.name for each in few.routines}
    assert many.call.frame.scratch_bytes == few.call.frame.scratch_bytes


def test_a_change_to_one_kernel_builds_only_that(monkeypatch):
    program, built = fusetune.trace(layers(3), X), []
    first = fusetune.compile(program, schedule=fusetune.Schedule())
    emit = objects.emit_routine
    monkeypatch.setattr(objects, "emit_routine", lambda *args: built.append(1) or emit(*args))
    schedule = fusetune.Schedule(kernels={first.keys[2]: fusetune.Knobs(rows=3, tail="peel")})
    assert_allclose(fusetune.compile(program, schedule=schedule)(X), first(X), atol=1e-5)
    assert len(built) == 1


def test_scratch_of_other_sizes_is_shared_too():
    def narrowing(x):
        w = Weights()
        for width in (256, 224, 192, 160, 128, 96):
            x = linear(w, x, width)
        return x

    frame = pipeline.lower(planned(traced(narrowing, "f32[100,64]"))).call.frame
    assert ix.evaluate(frame.scratch_bytes, {"threads": 1}) < 4 * 100 * (256 + 224 + 32)


def test_a_call_reads_only_what_was_made_of_the_weights_before():
    plan = planned(traced(block, "f32[1,16,7,7]"))
    assert any(op.body.uses("sqrt") for group in plan.partition.setup for op in group.ops)
    assert not any(op.body.uses("sqrt") for group in plan.partition.groups for op in group.ops)
    assert "weight" not in {each.kind for kernel in plan.kernels for each in buffers(kernel.block)}


def test_channels_stay_last_between_convolutions():
    program = traced(block, "f32[1,16,7,7]")
    for channels_last, shape in ((True, (1, 49, 32)), (False, (1, 32, 7, 7))):
        ops = planned(program, channels_last=channels_last).partition.program.ops
        assert [op.results[0].shape for op in ops if is_contraction(op)][:2] == [shape] * 2


def test_bias_activation_and_residual_ride_on_the_registers():
    for code in vectorised(planned(traced(layers(1), "f32[100,32]"))):
        assert "private" not in {s.buffer.kind for s in walk(code) if isinstance(s, Write)}
        assert {s.buffer.kind for s in walk(code) if isinstance(s, Prefetch)} == {"kept"}


def test_no_kernel_holds_two_large_products_even_if_the_weights_are_arguments():
    def feed_forward(x, a, b):
        y = x + np.tanh(x @ a) @ b
        return y / y.sum(-1, keepdims=True)

    plan = planned(traced(feed_forward, "f32[19,384]", "f32[384,1536]", "f32[1536,384]"))
    assert max(sum(map(is_contraction, group.ops)) for group in plan.partition.groups) == 1


def test_attention_goes_head_by_head():
    plan = planned(traced(lambda x: attention(Weights(), x), "f32[1,100,64]"))
    (kernel,) = (k.plan for k in plan.kernels if sum(map(is_contraction, k.plan.group.ops)) == 2)
    tiles = [(kernel.group.root.bounds[n], kernel.tile_sizes[n]) for n in kernel.tile_order]
    assert tiles == [(2, 1), (100, 16)]


def test_twin_edges_share_one_option_however_many_they_are():
    program = fusetune.trace(layers(60), X)
    options = fusion_options(program, planned(program).partition.decisions)
    assert len(options) < 16
    assert max(len(edges_in(name)) for name in options) >= 59


@pytest.mark.parametrize("spec", ["f32[1,16,7,7]", "f32[?=2,16,7,7]"])
def test_an_isolated_kernel_is_the_same_kernel(spec):
    parts = planned(traced(block, spec)).partition
    for group in parts.groups:
        alone = fusetune.Program.from_json(isolate(parts.program, group).to_json())
        assert [g.key for g in pipeline.partition(alone, ISOLATED, AVX2).groups] == [group.key]


def test_a_schedule_from_before_weights_still_finds_its_kernels():
    program = traced(block, "f32[1,16,7,7]")
    former = pipeline.partition(program, fusetune.Schedule(), AVX2, minds_weights=False).groups
    plan = planned(program, kernels={each.key: fusetune.Knobs(vector_width=2) for each in former})
    assert [each.key for each in plan.partition.groups] == [each.key for each in former]
    assert {stage.nest.lanes for kernel in plan.kernels for stage in kernel.plan.stages} <= {1, 2}
