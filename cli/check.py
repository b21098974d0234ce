"""`fusetune check`."""

from typing import Annotated

from typer import Exit, Option

from fusetune.autotune.words import printable
from fusetune.cli import options, output
from fusetune.compiler.errors import FusetuneError


def check(
    suite: options.SuiteFile,
    against: Annotated[str, Option(metavar="REV", help="A revision of git, such as origin/main.")],
    names: options.Accepted = None,
    accept: Annotated[
        bool, Option("--accept", help="Let the workloads that follow be slower, or all.")
    ] = False,
    db: Annotated[
        str | None, Option(metavar="PATH|URL", help="The database, in place of the suite's.")
    ] = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Time the working tree against a revision, and write check.xml and check.md.

    The exit status is 0 if all is fine, 2 for a bad configuration, 3 for a regression, and 4 for
    a failed workload.
    """
    from fusetune.autotune.nightly.check import run_check
    from fusetune.autotune.nightly.suite import load_workloads
    from fusetune.autotune.reporting.junit import JUNIT_FILE, junit
    from fusetune.autotune.reporting.markdown import MARKDOWN_FILE, check_rows, markdown

    progress = output.console(stderr=True)
    try:
        loaded = load_workloads(suite, db, out)
        accepted = loaded.accepted(accept, names)
        files = {JUNIT_FILE: loaded.out / "check.xml", MARKDOWN_FILE: loaded.out / "check.md"}
        for kind, file in files.items():
            kind.check(file)
        for file in files.values():
            file.unlink(missing_ok=True)  # an old verdict must not pass for this one's
        found = run_check(loaded, against, accepted, lambda text: progress.print(printable(text)))
        loaded.out.mkdir(parents=True, exist_ok=True)
    except (FusetuneError, OSError) as error:
        output.print_error(str(error))
        raise Exit(output.BAD_CONFIGURATION) from None
    for (kind, file), text in zip(
        files.items(), (junit(found), markdown(found, against)), strict=True
    ):
        kind.write(file, text)
    if as_json:
        print(found.to_json(2))
    else:
        output.print_rows(check_rows(found))
        print(f"The check ended as {found.status}. check.xml and check.md are in {loaded.out}.")
    raise Exit(output.EXITS[found.status])
