"""`fusetune nightly`."""

import sys
import time
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from fusetune.autotune.words import counted, duration, factor, printable
from fusetune.cli import output
from fusetune.cli.options import Accepted, Json, Out, Scheduler, SuiteFile

if TYPE_CHECKING:
    from fusetune.autotune.reporting.summary import Night


def nightly(
    suite: SuiteFile,
    names: Accepted = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Such as 45m, in place of the suite's.")
    ] = None,
    db: Annotated[
        str | None, Option(metavar="PATH|URL", help="The database, in place of the suite's.")
    ] = None,
    out: Out = None,
    scheduler: Scheduler = None,
    accept: Annotated[
        bool,
        Option(
            "--accept",
            help="Take tonight's times as the baselines of the workloads that follow, or of all.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Tune a suite within its budget, look for regressions, retrain, and write a report.

    The exit status is 0 if all is fine, 2 for a bad configuration, 3 for a regression, and 4 for
    a failed workload.
    """
    start = time.monotonic()
    from fusetune.autotune.nightly.outputs import void_verdict
    from fusetune.autotune.nightly.settings import ConfigurationError
    from fusetune.autotune.nightly.suite import load_suite, out_folder

    folder = out_folder(suite, out)
    void_verdict(suite, folder, "the night is still running, or was killed")
    try:
        loaded = load_suite(suite, db, out, budget=budget, scheduler=scheduler)

        from fusetune.autotune.nightly.night import run_night

        night = run_night(loaded, start, _log, loaded.accepted(accept, names))
    except ConfigurationError as error:
        void_verdict(suite, folder, "the night could not start: its log has the cause")
        output.print_error(str(error))
        raise Exit(output.BAD_CONFIGURATION) from None
    if as_json:
        print(night.to_json(2))
    else:
        _print_table(night)
        ending: str = night.status
        if count := sum(not each.compared for each in night.workloads):
            ending = f"{ending}, with {counted(count, 'workload')} not compared"
        print(f"The night ended as {ending}. Its report and summary are in {loaded.out}.")
    if night.status == "error":
        output.print_error(night.message)
    raise Exit(output.EXITS[night.status])


def _log(text: str) -> None:
    print(time.strftime("%Y-%m-%d %H:%M:%S"), printable(text), file=sys.stderr, flush=True)


def _print_table(night: "Night") -> None:
    rows = [("workload", "machine", "status", "time", "speed-up", "trials", "against baseline", "")]
    rows += [
        (
            each.name,
            f"{each.target.cpu}×{each.target.threads}",
            each.status,
            duration(each.seconds) if each.seconds else "",
            each.shown("speedup"),
            str(each.trials),
            factor(each.slowdown) if each.slowdown else "not compared",
            each.message,
        )
        for each in night.workloads
    ]
    output.print_rows(rows)
