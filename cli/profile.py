"""`fusetune profile`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fusetune.cli import options
from fusetune.cli.knobs import with_knob_flags


@with_knob_flags
def profile(
    source: options.SourceName,
    args: options.Args = None,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write a page with the fusion and a roofline plot."),
    ] = None,
    contract: options.Contract = False,
    schedule: options.ScheduleFile = None,
    best: options.UseBest = False,
    db: options.Db = None,
    lockfile: options.Lockfile = None,
    threads: options.Threads = None,
    cost_model: options.CostModelChoice = None,
    as_json: options.Json = False,
    *,
    knobs: dict[str, Any],
) -> None:
    """Time each kernel, and set it against its roofline and its predicted time.

    The flags after --json are the knobs of a schedule. With none, the cost model chooses.
    """
    from fusetune.autotune.reporting.html.profile_page import PROFILE_FILE
    from fusetune.autotune.reporting.profiles import profile_kernels
    from fusetune.autotune.sources.arguments import load_example
    from fusetune.cli.scheduling import pick_schedule
    from fusetune.compiler.backend.host import host_target
    from fusetune.compiler.runtime.kernel import Kernel
    from fusetune.cost_models.plugins import load_cost_model

    if html:
        PROFILE_FILE.check(html)
    model, target = load_cost_model(cost_model), host_target(threads)
    program, arrays = load_example(source, args, contract=contract)
    chooser = None if schedule or best or db or knobs else cost_model
    chosen, _ = pick_schedule(
        program,
        target,
        knobs,
        file=schedule,
        best=best,
        db=db,
        lockfile=lockfile,
        cost_model=chooser,
    )
    found = profile_kernels([(Kernel(program, chosen, target), arrays)], model)
    if html:
        PROFILE_FILE.write(html, found.to_html())
    print(found.to_json() if as_json else found)
