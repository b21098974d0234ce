"""`fusetune report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusetune.cli.options import CostModelChoice, Db, Json
from fusetune.cli.output import print_json
from fusetune.compiler.errors import ArgumentError

_OUR_START = b"<!doctype html"


def report(
    suite: Annotated[
        Path | None,
        Argument(help="Report on this suite alone, from its database and with its model."),
    ] = None,
    db: Db = None,
    out: Annotated[Path, Option(metavar="FILE", help="The page to write.")] = Path("report.html"),
    cost_model: CostModelChoice = None,
    as_json: Json = False,
) -> None:
    """Write what the database holds as one HTML page, which works offline."""
    from fusetune.autotune.nightly.models import Models
    from fusetune.autotune.nightly.suite import load_suite
    from fusetune.autotune.reporting.html.page import render_report
    from fusetune.compiler.files import write_text
    from fusetune.cost_models.plugins import load_cost_model
    from fusetune.db.store import Store

    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(_OUR_START)).lower() not in (b"", _OUR_START):
                raise ArgumentError(f"{out} exists and is not a page: choose another name")
    loaded = load_suite(suite, db) if suite else None
    model = load_cost_model(cost_model or (Models(loaded.out).file if loaded else None))
    with Store.open(loaded.db if loaded else db, create=False) as store:
        write_text(out, render_report(store, model, loaded.name if loaded else None))
    if as_json:
        print_json({"report": str(out)})
    else:
        print(f"Wrote {out}.")
