"""`fusetune tune DIR`: each program of a recorded run gets effort by the time that it took."""

import time
from pathlib import Path
from typing import Any

from typer import Exit

from fusetune.autotune.words import duration, factor
from fusetune.cli.output import FAILED_WORKLOAD, INTERRUPTED, print_json, print_rows
from fusetune.compiler.errors import FusetuneError

_FEWEST_TRIALS = 8


def tune_recording(
    folder: Path,
    trials: int | None,
    seconds: float | None,
    seed: int | None,
    db: str | None,
    threads: int | None,
    cost_model: str | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """The longest gets all the `trials`, and all share the `seconds`."""
    from fusetune.autotune.measuring.machines import ClusterError
    from fusetune.autotune.measuring.opening import open_machines
    from fusetune.autotune.nightly.loading import workload_of
    from fusetune.autotune.nightly.suite import load_workloads
    from fusetune.autotune.runs.whole import USUAL_TRIALS
    from fusetune.autotune.tuner import run_tuning
    from fusetune.cli.progress import TrialProgress
    from fusetune.cost_models.plugins import load_cost_model
    from fusetune.db.store import Store, StoreError

    start, model, results = time.monotonic(), load_cost_model(cost_model), list[dict[str, Any]]()
    entries, status = sorted(load_workloads(folder, db).entries, key=lambda each: each.weight), 0
    most = USUAL_TRIALS if trials is None and seconds is None else trials
    with open_machines(scheduler, seconds) as machines, Store.open(db) as store:
        for number, entry in enumerate(entries):  # what the light ones leave goes to the heavy
            share = entry.weight / sum(each.weight for each in entries[number:])
            time_left = seconds and max(seconds - (time.monotonic() - start), 0) * share
            count = most and max(
                round(most * entry.weight / entries[-1].weight), min(most, _FEWEST_TRIALS)
            )
            results.insert(0, own := {"name": entry.name, "weight": entry.weight})
            try:
                workload = workload_of(entry, Path.cwd())
                target = machines.targets(threads or entry.threads)[0]
                with TrialProgress(entry.name, count) as progress:
                    outcome = run_tuning(
                        workload,
                        store,
                        target,
                        model,
                        trials=10**6 if count is None else count,
                        seconds=time_left,
                        seed=seed,
                        machines=machines,
                        on_trial=progress.advance,
                    )
            except (ClusterError, StoreError):
                raise
            except FusetuneError as error:
                own["error"], status = str(error), FAILED_WORKLOAD
                continue
            own |= {"arguments": workload.program.signature, "trials": len(outcome.trials)}
            own |= {"default": outcome.models_seconds, "tuned": outcome.tuned_seconds}
            if outcome.interrupted:
                status = INTERRUPTED
                break
    if as_json:
        print_json(results)
    else:
        head = "workload", "share", "trials", "time", "over the model's default", ""
        print_rows([head, *map(_row, results)])
        print(f"Stored in {store}.")
    raise Exit(status)


def _row(result: dict[str, Any]) -> list[str]:
    head = [result["name"], f"{result['weight']:.0%}"]
    if "error" in result:
        return [*head, "", "", "", f"failed: {result['error']}"]
    gain = factor(result["default"] / result["tuned"]) if result["default"] else ""
    return [*head, str(result["trials"]), duration(result["tuned"]), gain, result["arguments"]]
