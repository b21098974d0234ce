"""`fusetune train`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fusetune.autotune.words import counted
from fusetune.cli.evaluate import print_scores
from fusetune.cli.options import Db, Json
from fusetune.cli.output import console, print_json
from fusetune.compiler.errors import FusetuneError

if TYPE_CHECKING:
    from fusetune.cost_models.learned import LearnedModel


def train(
    db: Db = None,
    out: Annotated[Path, Option(metavar="FILE", help="The model to write.")] = Path("model.json"),
    threads: Annotated[
        int | None,
        Option(metavar="N", help="Learn only from this machine's runs with so many threads."),
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32, help="The same seed gives the same model.")] = 0,
    as_json: Json = False,
) -> None:
    """Fit a cost model to the stored measurements, and say how well it ranks schedules."""
    from fusetune.autotune.learning import training
    from fusetune.compiler.backend.host import host_target
    from fusetune.compiler.files import full_path
    from fusetune.cost_models.learned import MODEL_FILE
    from fusetune.db.store import Store

    MODEL_FILE.check(file := full_path(out))
    progress = console(stderr=True)
    target = None if threads is None else host_target(threads)
    with Store.open(db, create=False) as store, progress.status("Training"):
        trained = training.train(store, target, seed)
    if trained.left_out:
        counts = (f"{count} {reason}" for reason, count in trained.left_out.items())
        progress.print(f"Measurements left out: {'; '.join(counts)}.")
    if (model := trained.model) is None:
        raise FusetuneError(trained.shortage)
    model.save(file)
    if as_json:
        data = {name: each for name, each in asdict(model.data).items() if name != "hashes"}
        facts = {"data": data, "evaluation": asdict(model.evaluation)}
        print_json({"model": str(out), **facts, "left_out": trained.left_out})
    else:
        _describe(model)
        print(f"Wrote {out}. Use it with --cost-model, or package it with `fusetune export`.")


def _describe(model: "LearnedModel") -> None:
    data, evaluation, scores = model.data, model.evaluation, model.evaluation.scores
    programs = counted(data.programs, "program")
    print(f"Trained on {data.measurements} measurements of {programs}, on {data.target}.")
    print(
        f"Ranking quality on held-out {evaluation.held_out} "
        f"({evaluation.schedules} schedules, {evaluation.folds} folds):"
    )
    print_scores(scores)
    if evaluation.held_out == "schedules":
        print("This says nothing about other programs: tune a second one to find out.")
    if scores["learned"].top_1 <= max(scores["analytical"].top_1, scores["random"].top_1):
        print("The model's first pick does not beat the others yet: collect more, and train again.")
