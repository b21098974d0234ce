"""How far the cost model replaces the search, on random programs that it was not trained on.

    python benchmarks/guidance.py [--programs 16] [--seeds 3] [--cost-model MODEL]

For each program and seed, three schedules are timed side by side: the model's choice, the winner
of 16 guided trials, and the winner of 128 random ones. Like the tuner, the random search starts
from the default and times its five best again. It prints speeds over the random search's.
"""

import argparse
import statistics
import tempfile

from race import print_row

from fusetune.autotune.learning.candidates import random_candidates
from fusetune.autotune.learning.collecting import relative_times
from fusetune.autotune.learning.programs import random_workload
from fusetune.autotune.measuring.worker import Worker
from fusetune.autotune.tuner import run_tuning
from fusetune.compiler.backend.host import host_target
from fusetune.cost_models.choice import Estimator, choose_schedule
from fusetune.cost_models.plugins import load_cost_model
from fusetune.db.store import Store

PROGRAM_SEED = 3  # the built-in model was trained on seed 0
GUIDED, RANDOM, FINALISTS = 16, 128, 5


def speeds(workload, model, seed):
    program, target = workload.program, host_target()
    with tempfile.TemporaryDirectory() as folder, Store.open(f"{folder}/tuning.db") as store:
        guided = run_tuning(workload, store, target, model, trials=GUIDED, seed=seed).schedule
    chosen = choose_schedule(Estimator(program, target, model))
    with Worker(workload, target) as worker:
        found = relative_times(worker, random_candidates(program, target, RANDOM, str(seed)), 0.016)
        found = relative_times(worker, sorted(found, key=found.get)[:FINALISTS], 0.16)
        drawn = min(found, key=found.get)
        found = relative_times(worker, list(dict.fromkeys([chosen, guided, drawn])), 0.16)
    return found[drawn] / found[chosen], found[drawn] / found[guided]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cost-model")
    options = parser.parse_args()
    model, rows = load_cost_model(options.cost_model), []
    print_row("program", "no trials", f"{GUIDED} guided trials, by seed")
    print_row("---", "---:", "---:")
    for number in range(options.programs):
        workload = random_workload(PROGRAM_SEED, number)
        rows += (own := [speeds(workload, model, seed) for seed in range(options.seeds)])
        chosen, guided = zip(*own, strict=True)
        cells = f"{statistics.geometric_mean(chosen):.2f}", ", ".join(f"{n:.2f}" for n in guided)
        print_row(workload.program.name, *cells)
    print_row(
        "geometric mean", *(f"{statistics.geometric_mean(c):.2f}" for c in zip(*rows, strict=True))
    )


if __name__ == "__main__":
    main()
