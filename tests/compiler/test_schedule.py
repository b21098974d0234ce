import numpy as np
import pytest

from fusetune.compiler.errors import FormatError, ScheduleError
from fusetune.compiler.schedule import Knobs, Schedule


@pytest.mark.parametrize(
    "knobs",
    [
        {"tile_sizes": 8},
        {"tile_sizes": (8, -1)},
        {"tile_sizes": (2.5,)},
        {"tile_sizes": (1 << 70,)},
        {"interchange": (0, 0)},
        {"tail": "skip"},
        {"vector_width": 3},
        {"unroll": 0},
        {"rows": 17},
        {"parallel": "yes"},
        {"operand_limit": -1},
        {"merge_siblings": None},
        {"edges": {"a->b": "inline"}},
        {"edges": {"*": "fuse"}},
        {"kernels": [1]},
    ],
    ids=str,
)
def test_a_bad_value_names_its_knob(knobs):
    with pytest.raises(ScheduleError, match=f"^{next(iter(knobs))} "):
        Schedule(**knobs)


def test_equal_schedules_have_one_form():
    one = Schedule(tile_sizes=[np.int64(8), 0], edges={3: "tile", "*": "inline"}, parallel=1)
    other = Schedule(tile_sizes=(8, 0), edges={"*": "inline", "3": "tile"}, parallel=True)
    assert (one, hash(one), one.to_json()) == (other, hash(other), other.to_json())


@pytest.mark.parametrize(
    "schedule",
    [
        Schedule(),
        Schedule(tile_sizes=(), parallel=False, operand_limit=0, merge_siblings=False),
        Schedule(edges={"1->2": "tile"}, kernels={"ab/0": Knobs(pack_paddings=(True, False))}),
    ],
)
def test_round_trip(schedule):
    assert Schedule.from_json(schedule.to_json()) == schedule


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("{", FormatError, "must be JSON"),
        ('{"version": 99}', FormatError, "newer fusetune"),
        ("[]", ScheduleError, "dict"),
        ('{"tiles": [8]}', ScheduleError, "no knob named tiles"),
        ('{"kernels": {"ab": {"operand_limit": 2}}}', ScheduleError, "no knob named operand_limit"),
    ],
)
def test_bad_json(text, error, cause):
    with pytest.raises(error, match=cause):
        Schedule.from_json(text)


def test_the_most_specific_edge_wins():
    schedule = Schedule(edges={"*": "materialise", "3": "tile", "3->7": "inline"})
    found = [schedule.placement(*edge) for edge in [(3, 7), (3, 8), (4, 7)]]
    assert found == ["inline", "tile", "materialise"]
