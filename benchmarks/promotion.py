"""Promotion, rejection and rollback of a night's model, on times that are measured now.

    python benchmarks/promotion.py [--seconds 150]

The model in use is first one for a machine that this is not: the built-in one, but with costs that
take no note of arithmetic or of memory. A refit should displace it. It is then rolled back, and a
model that was fitted to shuffled times tries in vain to displace the built-in one.
"""

import argparse
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from fusetune.autotune.learning.collecting import BRISK, measure_all
from fusetune.autotune.learning.families import mixed_workloads
from fusetune.autotune.learning.promotion import challenge
from fusetune.autotune.measuring.machines import THIS_MACHINE
from fusetune.autotune.nightly.models import Models
from fusetune.compiler.backend.host import host_target
from fusetune.cost_models.learned import LearnedModel, built_in_file
from fusetune.cost_models.plugins import built_in_model, load_cost_model
from fusetune.db.store import Store

SEED = 3000


def misfit():
    model = built_in_model()
    baseline = model.predictor.baseline
    cycles = {name: n / 100 if name in baseline.rates else n for name, n in baseline.cycles.items()}
    predictor = replace(model.predictor, baseline=replace(baseline, cycles=cycles))
    return replace(model, predictor=predictor)


def night(what, store, models, out):
    """What a night does once it has collected."""
    found = challenge(store, host_target(), models.current(), (), 10**6)
    if found.is_better:
        models.promote(found.model)
        models.publish()
    verdict = "promoted" if found.is_better else "rejected"
    print(f"{what}: {verdict}: {found}. In use: {in_use(models, out)}")
    return found


def in_use(models, out):
    """Checks that the copy and the plugin are that model too."""
    copies = LearnedModel.load(out / "model.json"), load_cost_model(out / "plugin").model
    assert {each.to_json() for each in copies} == {models.current().to_json()}
    return "the built-in one" if models.file == built_in_file() else models.file.name


def with_shuffled_times(store, spoiled, held_out):
    chance = random.Random(0)
    for each in store.programs():
        found = store.measurements(each.hash)
        if each.hash not in held_out:
            schedules = list(dict.fromkeys(n.schedule for n in found))
            other = dict(zip(schedules, chance.sample(schedules, len(schedules)), strict=True))
            found = [replace(n, schedule=other[n.schedule]) for n in found]
        spoiled.add(store.program(each.hash), *found)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=150, help="of measuring")
    seconds, start = parser.parse_args().seconds, time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        Store.open(Path(folder, "real.db")) as store,
        Store.open(Path(folder, "spoiled.db")) as spoiled,
    ):
        jobs = ((each, host_target()) for each in mixed_workloads(SEED))
        programs = len(list(measure_all(store, jobs, BRISK, seconds, THIS_MACHINE)))
        print(f"Measured {programs} programs in {time.monotonic() - start:.0f} s.")
        models = Models(out := Path(folder, "nightly"))
        models.promote(misfit())
        models.publish()
        found = night("A refit against the misfit", store, models, out)
        while models.file != built_in_file():
            models.roll_back()
            print(f"Rolled back. In use: {in_use(models, out)}")
        with_shuffled_times(store, spoiled, found.held_out)
        night("A refit to shuffled times against the built-in model", spoiled, models, out)
        night("A refit against the built-in model", store, models, out)


if __name__ == "__main__":
    main()
