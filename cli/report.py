"""`fusetune report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusetune.cli.options import CostModelChoice, Db, Json
from fusetune.cli.output import print_json
from fusetune.compiler.errors import ArgumentError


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
    from fusetune.autotune.reporting.html.page import REPORT_FILE, render_report
    from fusetune.compiler.files import full_path
    from fusetune.cost_models.plugins import load_cost_model
    from fusetune.db.store import Store

    REPORT_FILE.check(file := full_path(out))
    if not file.parent.is_dir():
        raise ArgumentError(f"cannot write {out}: there is no folder {out.parent}")
    loaded = load_suite(suite, db) if suite else None
    with Store.open(loaded.db if loaded else db, create=False) as store:
        model = load_cost_model(cost_model or (Models(loaded.out).file if loaded else None))
        REPORT_FILE.write(file, render_report(store, model, loaded.identity if loaded else None))
    if as_json:
        print_json({"report": str(out)})
    else:
        print(f"Wrote {out}.")
