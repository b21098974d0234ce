"""Which winner holds the title, and that no upkeep changes it."""

import random
from dataclasses import replace

import pytest

from fusetune import Schedule
from fusetune.db import upkeep
from fusetune.db.lookup import best_schedule
from fusetune.db.store import Store


@pytest.fixture
def contest(program, measured):
    def hold(store, shares):
        """Of schedules by their `unroll`. The first wins."""
        winner, *losers = (
            measured(share, reference=1.0, schedule=Schedule(unroll=unroll), role="finalist")
            for unroll, share in shares.items()
        )
        rows = [*losers, replace(winner, role="winner", time=measured().time)]
        store.add(program, *(replace(each, run=str(winner.time)) for each in rows))

    return hold


@pytest.fixture
def best(program, target):
    def find(store):
        schedule = store.best(program.hash, target, 1).schedule
        place = store.database.location.url.render_as_string(hide_password=False)
        assert best_schedule(place, program.hash, target, 1) == schedule
        assert [each.schedule for each in store.last_winners()] == [schedule]
        return schedule.unroll

    return find


@pytest.fixture
def other(tmp_path):
    with Store.open(tmp_path / "other.db") as opened:
        yield opened


@pytest.mark.parametrize(
    ("ours", "theirs", "holder"),
    [
        ({2: 0.5, 1: 0.9}, {1: 0.9}, 2),  # a run of no trials
        ({2: 0.5, 1: 0.9}, {1: 0.4}, 2),  # with a lucky time, but it has lost to the holder
        ({2: 0.5}, {3: 0.6}, 2),
        ({2: 0.5}, {3: 0.4}, 3),
        ({2: 0.5}, {3: 0.6, 2: 0.7}, 3),  # the holder's first time was lucky
        ({2: 0.5}, {3: 0.6, 2: None}, 3),
    ],
)
def test_being_newer_earns_nothing(store, other, contest, best, ours, theirs, holder):
    contest(store, ours)
    contest(other, theirs)
    upkeep.copy(other, store)
    upkeep.copy(store, other)
    assert best(store) == best(other) == holder


def test_any_number_of_weak_winners_leaves_the_holder(store, contest, best):
    contest(store, {2: 0.5})
    for _ in range(60):
        contest(store, {1: 0.9})
    assert best(store) == 2
    assert upkeep.prune(store, 0, None) == (60, 0)
    assert best(store) == 2


def test_a_schedule_that_gave_a_wrong_result_holds_no_title(
    store, contest, best, program, target, measured
):
    contest(store, {2: 0.5})
    contest(store, {3: 0.6})
    wrong = measured(None, status="wrong_result", role="check", schedule=Schedule(unroll=2))
    store.add(program, replace(wrong, codegen_version=2))
    assert (best(store), store.best(program.hash, target, 2).schedule.unroll) == (2, 3)
    store.add(program, wrong)
    assert best(store) == 3


@pytest.mark.parametrize("seed", range(4))
def test_exporting_and_pruning_keep_the_holder(store, other, contest, best, seed):
    chance = random.Random(seed)
    for _ in range(10):
        contest(store, {n: chance.uniform(0.5, 1) for n in chance.sample(range(1, 8), 2)})
    holder = best(store)
    upkeep.copy(store, other, only_winners=True)
    assert best(other) == holder
    for keep in range(18, -1, -1):
        upkeep.prune(store, keep, None)
        assert best(store) == holder
    assert len(store.measurements()) == 1
