"""`fusetune evaluate`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from rich.table import Column, Table
from typer import Argument, Option

from fusetune.autotune.words import counted
from fusetune.cli.options import Db, Json
from fusetune.cli.output import console, print_json

if TYPE_CHECKING:
    from fusetune.cost_models.evaluate import Scores


def evaluate(
    model: Annotated[
        str | None, Argument(help="As for --cost-model. By default the built-in learned one.")
    ] = None,
    db: Db = None,
    threads: Annotated[
        int | None, Option(metavar="N", help="Use only this machine's runs with so many threads.")
    ] = None,
    fusion_programs: Annotated[
        int, Option(min=0, metavar="N", help="Time the ways to fuse on up to this many programs.")
    ] = 40,
    as_json: Json = False,
) -> None:
    """Score a cost model on the stored programs that it was not trained on."""
    from fusetune.autotune.learning import scoring
    from fusetune.autotune.learning.fusion_race import race_fusions
    from fusetune.compiler.backend.host import host_target
    from fusetune.cost_models.plugins import load_cost_model
    from fusetune.db.store import Store

    loaded, progress = load_cost_model(model), console(stderr=True)
    with Store.open(db, create=False) as store:
        progress.print("Scoring")
        report = scoring.evaluate(store, loaded, None if threads is None else host_target(threads))
        programs = list(map(store.program, report.programs[:fusion_programs]))
    if programs and report.target != host_target(report.target.threads):
        progress.print("The ways to fuse are not timed, as the data is from another machine.")
        programs = []
    elif programs:
        progress.print(f"Timing the ways to fuse on {counted(len(programs), 'program')}")
    fusion = race_fusions(programs, report.target, loaded)
    if as_json:
        print_json({**asdict(report), "programs": len(report.programs), "fusion": fusion})
        return
    count = counted(len(report.programs), "program")
    print(f"{report.schedules} schedules of {count} that the model never saw, on {report.target}:")
    print_scores(report.scores)
    if report.unsure:
        print(f"It was unsure of {report.unsure}, for which the analytical model chose.")
    _print_column("fusion by", "share of the best speed", fusion)
    _print_column("feature", "Kendall τ lost without it", report.importances)


def print_scores(scores: Mapping[str, "Scores"]) -> None:
    headings = (Column(name, justify="right") for name in ("top-1", "top-5", "Kendall τ"))
    table = Table("choice by", *headings)
    for name, each in scores.items():
        table.add_row(name, *(f"{score:.3f}" for score in asdict(each).values()))
    console().print(table)
    print("Top-k is the best time ÷ the best time among the first k picks. 1 is perfect.")


def _print_column(left: str, right: str, values: Mapping[str, float]) -> None:
    table = Table(left, Column(right, justify="right"))
    for name, value in values.items():
        table.add_row(name, f"{value:.3f}")
    if values:
        console().print(table)
