"""The loop for a network: its kernels are tuned alone, and the winners are confirmed in place."""

import math
from collections.abc import Callable

from fusetune.autotune.measuring.bench import Part
from fusetune.autotune.measuring.worker import Measurer
from fusetune.autotune.runs.run import (
    CONTEST_SECONDS,
    MOST_RECALLED,
    TRIAL_SECONDS,
    OnTrial,
    Outcome,
    Run,
)
from fusetune.autotune.search.kernel_space import Entries
from fusetune.autotune.search.tasks import Task, Tasks
from fusetune.compiler.schedule import UNFUSED, FrozenMap, Schedule
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.cost_models.protocol import CostModel
from fusetune.db.measurement import Measurement
from fusetune.db.store import Store

_TRIALS_FOR_A_TASK = 16  # if neither a count nor a time is given
_FUSION_SHARE = 0.25  # of the budget
_ROUNDS, _MOST_RIVALS = 7, 5  # of a contest, with its yardstick
_CLEAR_GAIN = 0.99  # of a kernel in place


class KernelRun(Run):
    def __init__(self, worker: Measurer, store: Store, model: CostModel, seed: int | None) -> None:
        super().__init__(worker, store, model)
        self._former = next(iter(self.holders()), self.model_choice)
        self.tasks = Tasks(
            self.estimator,
            self._former,
            lambda each: store.measurements(each.hash, self.target, CODEGEN_VERSION, MOST_RECALLED),
            seed,
        )
        self._on_trial: OnTrial = lambda _: None
        self._call_seconds = 0.0
        self._unfused: Measurement | None = None

    def search(self, trials: int | None, seconds: float | None, on_trial: OnTrial) -> None:
        self._on_trial = on_trial
        first = self.measure(self.model_choice, "default")
        self.tasks.weigh(first)
        self.learn_pace()
        self._call_seconds = first.seconds or 0
        before = self.spent
        self._unfused = self.measure(self.explicit(UNFUSED), "repeat")
        begin = self.spent
        # Both contests build their rivals, each about as slowly as that one, and time them.
        closing = 3 * (begin - before + self._contest_seconds(_MOST_RIVALS))
        end = math.inf if seconds is None else max(seconds - closing, (begin + seconds) / 2)
        usual = self._usual_trials() if seconds is None else math.inf
        count = usual if trials is None else trials

        def progress() -> float:
            if not count or end <= begin:
                return 1
            return max(len(self.trials) / count, (self.spent - begin) / (end - begin))

        self._try_fusions(lambda: progress() < _FUSION_SHARE)
        self._try_knobs(lambda: count - len(self.trials) if progress() < 1 else 0)

    def conclude(self, interrupted: bool) -> Outcome:
        unfused, holders = self._unfused, self.holders()
        rivals = [self.model_choice, *holders, *self._challengers()]
        rivals += [unfused.schedule] if unfused and (unfused.share or 1) < 1 else []
        champion, seconds = next(iter(holders), None), self._contest_seconds(len(rivals) + 1)
        return self.contest(rivals, champion, seconds, self.tasks.earlier, interrupted)

    def _challengers(self) -> list[Schedule]:
        return [self._best_in_place()]

    def _usual_trials(self) -> int:
        return _TRIALS_FOR_A_TASK * len(self.tasks.fusion.tasks)

    def _try_fusions(self, has_time: Callable[[], bool]) -> None:
        others = self.tasks.other_fusions(has_time)
        for other in filter(self.tasks.is_promising, others):
            touched = self.tasks.touched_by(other)
            for task in touched if all(each.is_open for each in touched) else ():
                if not task.is_measured and has_time() and (default := task.ask()):
                    self._measure({Part(task.program, default): task})
            self.tasks.offer(other)

    def _try_knobs(self, trials_left: Callable[[], float]) -> None:
        waiting: dict[Part, Task] = {}

        def propose() -> None:
            while len(waiting) < self.worker.width and (task := self.tasks.next_task()):
                if schedule := task.ask():
                    waiting[Part(task.program, schedule)] = task

        while left := trials_left():
            propose()
            if not (batch := dict([*waiting.items()][: int(min(left, len(waiting)))])):
                return
            waiting.clear()
            self._measure(batch, propose)

    def _measure(
        self, batch: dict[Part, Task], meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        tasks = {task.program.hash: task for task in batch.values()}
        for each in self.worker.measure_apart([*batch], TRIAL_SECONDS, self.timeout, meanwhile):
            task = tasks[each.program]
            self.trials.append(self.stored(task.program, each, "trial"))
            task.tell(self.trials[-1])
            self._on_trial(self.trials[-1])
        for task in tasks.values():
            if leader := task.unconfirmed_leader():
                (again,) = self.worker.measure(
                    [Part(task.program, leader)], TRIAL_SECONDS, self.timeout
                )
                task.tell(self.stored(task.program, again, "repeat"))

    def _best_in_place(self) -> Schedule:
        """Alone, a kernel finds its weights in the cache. So its best two run in the network."""
        fusion = self.tasks.fusion

        def ranked(place: int) -> Schedule:
            return fusion.schedule(
                lambda task: (knobs := task.ranked())[min(place, len(knobs) - 1)]
            )

        variants = [*dict.fromkeys([fusion.schedule(lambda t: t.default), ranked(0), ranked(1)])]
        if len(variants) == 1:
            return variants[0]
        seconds = self._contest_seconds(len(variants) + 1)
        timed = self.worker.measure(variants, seconds, self.timeout * len(variants))
        default, *others = (self.stored(self.program, each, "repeat") for each in timed)

        def best(task: Task) -> Entries:
            times = {each.kernel_totals.get(task.key, math.inf): each.schedule for each in others}
            if min(times) >= _CLEAR_GAIN * default.kernel_totals.get(task.key, math.inf):
                return task.default
            return FrozenMap({key: times[min(times)].kernels[key] for key in task.default})

        return fusion.schedule(best)

    def _contest_seconds(self, rivals: int) -> float:
        return max(CONTEST_SECONDS, _ROUNDS * rivals * self._call_seconds)
