"""`fusetune sweep`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fusetune.cli import options
from fusetune.cli.knobs import parse_values, with_knob_flags
from fusetune.cli.output import console, print_json
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.schedule import Schedule

if TYPE_CHECKING:
    from fusetune.autotune.workload import Workload

_LOADING_SECONDS = 600


@with_knob_flags
def sweep(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="As for `tune`, or a suite's TOML file.")
    ],
    over: Annotated[
        list[str],
        Option(
            metavar="KNOB=VALUES", help="Such as operand-limit=2..32 or tail=peel,mask. Repeat it."
        ),
    ],
    args: options.Args = None,
    plot: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw the speeds.")] = None,
    repeats: Annotated[
        int, Option(min=2, max=100, metavar="N", help="Fresh processes, for the intervals.")
    ] = 5,
    contract: options.Contract = False,
    best: Annotated[bool, Option("--best", help="Start from the stored best schedule.")] = False,
    db: options.Db = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    *,
    knobs: dict[str, Any],
) -> None:
    """Time each value of a knob against its first, one knob at a time.

    The other knobs have the compiler's defaults, or what the flags after --json say.
    """
    from fusetune.autotune.reporting import sweeps
    from fusetune.autotune.runs.comparison import Row, compare_settings, together
    from fusetune.cli.scheduling import overridden, stored_best
    from fusetune.compiler.backend.host import host_target
    from fusetune.db.store import Store

    if len(values := dict(map(parse_values, over))) < len(over):
        raise ArgumentError("--over names a knob twice: give all its values at once")
    if plot:
        sweeps.PLOT_FILE.check(plot)
    findings: dict[str, dict[str, list[Row]]] = {n.replace("_", "-"): {} for n in values}
    weights = []
    for name, workload, weight, own_threads in _workloads(source, args, contract):
        console(stderr=True).print(f"Sweeping {name}")
        target = host_target(threads or own_threads)
        base = overridden(stored_best(workload.program, target, db) if best else Schedule(), knobs)
        settings = {
            flag: {word: overridden(base, {knob: value}) for word, value in own.items()}
            for flag, (knob, own) in zip(findings, values.items(), strict=True)
        }
        with Store.open(db) as store:
            for flag, rows in compare_settings(workload, target, settings, store, repeats).items():
                findings[flag][name] = rows
        weights.append(weight)
    for own in findings.values() if len(weights) > 1 else ():
        own[f"geometric mean of {len(weights)} workloads"] = together([*own.values()], weights)
    if plot:
        sweeps.PLOT_FILE.write(plot, sweeps.plot(findings))
    if as_json:
        print_json(sweeps.as_data(findings))
    else:
        print(sweeps.tables(findings))


def _workloads(
    source: str, args: list[str] | None, contract: bool
) -> Iterator[tuple[str, "Workload", float, int | None]]:
    """Each with its name, its weight and its threads."""
    from fusetune.autotune.nightly.loading import load_entry
    from fusetune.autotune.nightly.suite import load_workloads
    from fusetune.autotune.sources.arguments import load_workload

    if not (source.lower().endswith(".toml") or Path(source).is_dir()):
        workload = load_workload(source, args, contract=contract)
        yield workload.program.name, workload, 1, None
        return
    if args or contract:
        raise ArgumentError("a suite has its own args and contract: drop --arg and --contract")
    suite = load_workloads(Path(source))
    for entry in suite.entries:
        workload, _ = load_entry(entry, suite.path.parent, _LOADING_SECONDS)
        yield entry.name, workload, entry.weight, entry.threads
