"""A weight that is changed after the first call is seen."""

import gc
import weakref

import numpy as np
import pytest
from support.forking import holds_in_a_child, paused_in
from support.pytorch import compiled, torch

from fusetune.compiler.runtime.kernel import Kernel

nn = torch.nn
X = torch.linspace(1, 2, 40).view(2, 20)


class Derived(nn.Module):
    """What it makes of its weight is computed once, so a change that is missed shows."""

    def __init__(self, is_foreign=False):
        super().__init__()
        numbers = torch.randn(20, 12)
        self.weight = nn.Parameter(torch.from_numpy(numbers.numpy()) if is_foreign else numbers)

    def forward(self, x):
        return x @ self.weight.exp()


@pytest.fixture(autouse=True)
def _inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def setups(monkeypatch):
    """A weak reference to the kernel of each setup."""
    seen, set_up = [], Kernel._set_up
    monkeypatch.setattr(Kernel, "_set_up", lambda k: seen.append(weakref.ref(k)) or set_up(k))
    return seen


def step(model, **settings):
    model.weight.grad = torch.ones_like(model.weight)
    torch.optim.Adam(model.parameters(), 0.1, **settings).step()


CHANGES = [
    lambda model: model.weight[5, 7].add_(1),
    lambda model: model.weight.data.mul_(0.5),
    lambda model: model.weight.data[3].zero_(),
    lambda model: model.weight.data[:, 5].fill_(1),
    lambda model: model.load_state_dict(Derived().state_dict()),
    lambda model: step(model),
    lambda model: step(model, fused=True),
    lambda model: np.negative(*[model.weight.detach().numpy()] * 2),
    lambda model: setattr(model.weight, "data", torch.randn(20, 12)),
    lambda model: model.weight.data[5, 7].add_(1),
    lambda model: model.load_state_dict(Derived().state_dict(), assign=True),
    lambda model: model.share_memory().weight.data.mul_(0.5),
]


@pytest.mark.parametrize("is_foreign", [False, True])
def test_each_change_is_seen_and_costs_one_setup(is_foreign, setups):
    model = Derived(is_foreign)
    fast = compiled(model)
    fast(X)
    for number, change in enumerate(CHANGES, 2):
        change(model)
        want = model(X)
        torch.testing.assert_close([fast(X), fast(X)], [want, want])
        assert len(setups) == number


def test_a_write_through_an_earlier_numpy_view_is_seen():
    model = Derived()
    view, fast = model.weight.detach().numpy(), compiled(model)
    fast(X)
    view[4] = 0
    torch.testing.assert_close(fast(X), model(X))


@pytest.mark.parametrize("is_shared", [False, True])
def test_weights_that_are_mapped_from_a_file(tmp_path, setups, is_shared):
    model = Derived()
    model.weight.numpy().tofile(tmp_path / "weights")
    model.weight.data = torch.from_file(str(tmp_path / "weights"), is_shared, 240).view(20, 12)
    fast = compiled(model)
    for _ in range(2):
        fast(X)
        np.ones(1 << 24, np.uint8)  # page faults elsewhere are no change
    assert len(setups) == 1
    # The first write to a private mapping is seen even if no sample has it.
    for place in [3 if is_shared else (5, 7), 4, 6]:
        model.weight.data[place] += 1
        torch.testing.assert_close(fast(X), model(X))


def test_two_graphs_both_see_a_change():
    model = Derived()
    fast = compiled(model)
    for _ in range(2):
        for x in (X, X[:1]):
            torch.testing.assert_close(fast(x), model(x))
        model.weight.data[1, 2] += 1


def test_a_model_that_was_made_in_inference_mode():
    with torch.inference_mode():
        model = Derived()
        fast = compiled(model)
        fast(X)
        model.weight[1, 2] += 1
        torch.testing.assert_close(fast(X), model(X))


def test_one_graph_serves_many_models_and_keeps_no_dead_one(setups):
    models, fast = [Derived() for _ in range(6)], compiled(lambda model, x: model(x))
    for number in [*range(6)] * 2:
        torch.testing.assert_close(fast(models[number], X), models[number](X))
    assert len(setups) == 6
    del models[1:]
    gc.collect()
    assert [each() is not None for each in setups] == [True] + [False] * 5


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("moment", ["_mark", "_set_up"])
def test_a_fork_while_another_thread_takes_new_weights(moment):
    model = Derived()
    fast = torch.no_grad()(compiled(model))
    fast(X)
    model.weight.mul_(0.5)
    want = model(X)
    with paused_in(moment, fast, X) as pending:
        assert holds_in_a_child(lambda: np.allclose(fast(X), want))
        torch.testing.assert_close(pending.result(), want)
