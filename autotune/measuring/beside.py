"""A winner timed in turn with other schedules, so that each ratio comes from that one timing."""

from collections.abc import Mapping
from typing import NamedTuple

from fusetune.autotune.measuring.worker import Measurer
from fusetune.autotune.ratios import Ratio
from fusetune.compiler.schedule import Schedule
from fusetune.db.measurement import Measurement


class Beside(NamedTuple):
    winner: Measurement
    others: dict[str, Measurement]

    @property
    def speedups(self) -> dict[str, Ratio]:
        """Of the winner, over each of the others that works."""
        working = (pair for pair in self.others.items() if pair[1].timings and self.winner.timings)
        return {name: Ratio.between(each, self.winner) for name, each in working}


def time_beside(
    worker: Measurer,
    winner: Schedule,
    others: Mapping[str, Schedule],
    seconds: float,
    timeout: float,
) -> Beside:
    schedules = [*dict.fromkeys([winner, *others.values()])]
    timed = worker.measure(schedules, seconds, timeout * len(schedules))
    found = dict(zip(schedules, timed, strict=True))
    return Beside(found[winner], {name: found[each] for name, each in others.items()})
