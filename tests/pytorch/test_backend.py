import logging
import subprocess
import sys
from functools import partial

import pytest
from support.pytorch import assert_whole, compiled, logged, torch

import fusetune

nn, F = torch.nn, torch.nn.functional
assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(20, 8), nn.LayerNorm(8)
        self.layers = nn.ModuleList([nn.Linear(8, 24), nn.Linear(8, 8)])

    def forward(self, tokens):
        x = self.words(tokens)
        q, k, v = self.layers[0](x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.norm(x + F.gelu(self.layers[1](mixed.transpose(1, 2).flatten(2))))


@pytest.fixture
def programs(monkeypatch):
    """Those that are compiled."""
    from fusetune.autotune.jit.settings import JitSettings

    seen, kernel = [], JitSettings.kernel
    monkeypatch.setattr(JitSettings, "kernel", lambda s, p, *a: seen.append(p) or kernel(s, p, *a))
    return seen


def test_a_transformer_block_is_one_program_for_all_sizes(programs):
    calls = [(torch.randint(20, shape),) for shape in [(3, 5), (2, 11)]]
    assert_whole(Block(), *calls, dynamic=True)
    (program,) = programs
    assert (program.name, len(program.arguments), len(program.weights)) == ("Block", 1, 7)
    assert {"words", "layers.0", "layers.1", "norm"} == set(dict(program.interface.layers).values())


@pytest.mark.exhaustive
def test_a_convolutional_net_keeps_its_memory_format(programs):
    layers = nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    model, x = nn.Sequential(*layers), torch.randn(2, 4, 9, 9)
    model(x)  # which gives the norm its statistics
    model = model.eval().to(memory_format=torch.channels_last)
    assert_whole(model, (x.to(memory_format=torch.channels_last),))
    assert programs[0].name == "Sequential"


def test_a_batched_product_copies_no_operand(programs):
    a, b = torch.randn(2, 5, 3, 4), torch.randn(2, 6, 3, 4)
    assert_whole(lambda a, b: a.transpose(1, 2) @ b.permute(0, 2, 3, 1), (a, b))
    assert [op.bounds for op in programs[0].ops] == [(2, 3, 5, 6, 4)]


def test_attention_gives_zeros_for_a_row_that_is_all_masked():
    q, mask = torch.randn(1, 2, 3, 4), torch.tensor([[1, 0, 1], [0, 0, 0], [0, 1, 1]]).bool()
    assert_whole(lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask), (q, mask))


def test_strided_inputs_are_read_where_they_lie_and_stay_resizable(programs):
    x = torch.randn(6, 8)
    assert_whole(lambda a, b, c: a * b + c, (x[1::2, 2:6], x[:4, :3].T, x[0, :4].expand(3, 4)))
    assert [each.strides for each in programs[0].arguments] == [(16, 1), (1, 8), (0, 1)]
    assert x.resize_(100).numel() == 100


def test_outputs_alias_what_they_do_in_pytorch():
    def function(x):
        y = x + 1
        return y, y[1:, ::2], x.T, y.clone(), x.clone()

    x = torch.randn(3, 4)
    y, part, turned, twin, copy = got = compiled(function)(x)
    assert_close(got, function(x), check_stride=True)
    owners = [each.untyped_storage().data_ptr() for each in (y, part, x, turned, twin, copy)]
    assert [owners.index(each) for each in owners] == [0, 0, 2, 2, 4, 5]


def test_inputs_and_buffers_are_written_to():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(4))

        def forward(self, x):
            x[1].mul_(2)
            return self.total.add_(x.sum(0)) * 2

    plain, model, x = Counter(), Counter(), torch.randn(3, 4)
    fast, y = compiled(model), x.clone()
    for _ in range(3):
        assert_close((fast(x), x, model.total), (plain(y), y, plain.total))


def test_as_strided_sees_the_memory_around_an_input_that_was_written_to():
    def function(x):
        x[1:].mul_(2)
        return x.as_strided((2, 2), (1, 2), 1) + 1

    x = torch.randn(5, 6)
    assert_close(compiled(function)(x.clone()[1:]), function(x.clone()[1:]))


def test_an_op_with_no_rule_runs_in_pytorch_and_the_log_says_why():
    def function(x):
        return (x * 2).sort().values.cos() + x.bfloat16().sin().float()

    x = torch.randn(3, 4)
    with logged() as log:
        assert_close(compiled(function)(x), function(x))
    assert log.counts == [(2, 4)]
    assert "1 × aten.sort.default: it has no rule" in log.text
    assert "1 × aten.sin.default: fusetune has no torch.bfloat16" in log.text


def test_tensors_of_another_device_stay_in_pytorch():
    with logged() as log:
        assert compiled(lambda x: F.silu(x) + 1)(torch.empty(3, device="meta")).is_meta
    assert log.counts == [(0, 2)]


def test_sizes_may_be_numbers_and_may_come_from_other_tensors():
    def function(x, y, n):
        return (x.flatten().sort().values[: y.shape[0]] * 2).sum() / x.shape[1] + n

    fast = compiled(function, dynamic=True)
    for shape, length, n in [((3, 4), 5, 7), ((5, 6), 9, -3)]:
        args = torch.randn(shape), torch.randn(length), n
        assert_close(fast(*args), function(*args))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, i: F.embedding(i - 9, x), IndexError),
        (lambda x, i: x.gather(0, i[:, None] + 9), RuntimeError),
        (lambda x, i: 7 // i, RuntimeError),
    ],
)
def test_errors_are_pytorchs_own(function, error):
    args = torch.randn(3, 4), torch.tensor([0, 2])
    with pytest.raises(error) as wanted:
        function(*args)
    with pytest.raises(error) as got:
        compiled(function)(*args)
    assert str(got.value) == str(wanted.value)


def assert_same_gradients(model, *calls, dynamic=False):
    fast = compiled(model, dynamic)
    for x in calls:
        results = []
        for function in (fast, model):
            torch.manual_seed(1)
            y = function(x).mul_(2)
            gradients = torch.autograd.grad(y, list(model.parameters()), torch.randn_like(y))
            results.append((y, gradients))
        assert_close(*results, rtol=1e-4, atol=1e-4)


def test_gradients():
    assert_same_gradients(
        nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 3)), torch.randn(2, 5, 4)
    )


@pytest.mark.exhaustive
def test_gradients_of_a_transformer_block_for_all_sizes():
    assert_same_gradients(Block(), *(torch.randint(20, n) for n in [(3, 5), (2, 9)]), dynamic=True)


@pytest.mark.exhaustive
def test_gradients_of_a_convolutional_net_in_training():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()
    assert_same_gradients(nn.Sequential(*layers), torch.randn(2, 3, 9, 9))


@pytest.mark.exhaustive
@pytest.mark.parametrize("settings", [{}, {"norm_first": True, "activation": "gelu"}])
def test_pytorchs_own_transformer_is_one_program(settings):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **settings).eval()
    padding, causal = torch.arange(5) > torch.tensor([[2], [3]]), torch.ones(5, 5).triu(1).bool()

    def function(x):
        attention = partial(layer.self_attn, x, x, x, padding)
        layers = layer(x), layer(x, None, padding), layer(x, causal), layer(x, causal, padding)
        return layers, attention(), attention(need_weights=False)[0]

    assert_whole(function, (torch.randn(2, 5, 8),))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"second": 3}, "no option 'second': it has seconds, trials"),
        ({"seconds": "3"}, "seconds must be a number"),
        ({"threads": 0}, "threads must be from 1"),
        ({"trials": 1, "schedule": fusetune.Schedule()}, "nothing to tune"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        compiled(lambda x: x + 1, **options)(torch.ones(2))


def test_a_graph_that_needs_gradients_says_that_it_is_not_tuned(caplog):
    with caplog.at_level(logging.WARNING, "fusetune.torch"):
        compiled(nn.Linear(2, 2), seconds=100)(torch.ones(2))
    assert "is not tuned: call it under no_grad()" in caplog.text


@pytest.mark.exhaustive
def test_a_later_run_finds_what_was_tuned(tmp_path):
    model, x, db = nn.Linear(16, 16), torch.randn(8, 16), tmp_path / "tuning.db"
    with torch.no_grad():
        assert_close(compiled(model, trials=2, db=db)(x), model(x))
        other = nn.Linear(16, 16)
        assert_close(compiled(other, db=db, require_tuned=True)(x), other(x))
        with pytest.raises(Exception, match="has no tuned schedule"):
            compiled(nn.Tanh(), db=db, require_tuned=True)(x)


@pytest.mark.exhaustive
def test_a_call_from_the_disk_cache_imports_no_compiler():
    code = """if True:
        import sys, torch
        with torch.no_grad():
            torch.compile(torch.nn.Linear(32, 32), backend="fusetune")(torch.ones(4, 32))
        print([name in sys.modules for name in ("fusetune.compiler.pipeline", "optuna")])
    """
    first, second = (subprocess.check_output([sys.executable, "-c", code], text=True) for _ in "12")
    assert (first, second) == ("[True, False]\n", "[False, False]\n")


def test_product_of_int8():
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((9, 37), (37, 20)))
    assert_whole(lambda a, b: torch._int_mm(a, b), (a, b))
