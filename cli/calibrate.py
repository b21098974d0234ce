"""`fusetune calibrate`."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fusetune.autotune.words import counted
from fusetune.cli.evaluate import print_scores
from fusetune.cli.options import Json, Threads
from fusetune.cli.output import console, print_json

if TYPE_CHECKING:
    from fusetune.autotune.learning.calibration import Calibration


def calibrate(
    seconds: Annotated[
        float, Option(min=0, max=86400, metavar="S", help="About how long it may take.")
    ] = 300,
    undo: Annotated[
        bool, Option("--undo", help="Go back to the built-in model and nominal figures.")
    ] = False,
    db: Annotated[
        str | None,
        Option(metavar="PATH|URL", help="Keep the measurements here, and learn from all it holds."),
    ] = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Fit the built-in cost model to this machine, and use the result if it is better."""
    from fusetune.autotune.learning import calibration
    from fusetune.compiler.backend.host import host_target
    from fusetune.db.store import Store

    target, progress = host_target(threads), console(stderr=True)
    if undo:
        _say_undone(calibration.undo(target), as_json)
        return
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()), "calibration.db")
        store = stack.enter_context(Store.open(scratch if db is None else db))
        progress.print(f"Calibrating for about {seconds:.0f} s. Keep the machine otherwise idle.")
        status = stack.enter_context(progress.status("Measuring"))
        found = calibration.calibrate(
            store, target, seconds, on_program=lambda n: status.update(counted(n, "program"))
        )
    if not as_json:
        _describe(found)
        return
    scores = {"current": asdict(found.challenge.current), "new": asdict(found.challenge.new)}
    facts = {"programs": found.programs, "held_out_programs": len(found.challenge.held_out)}
    model = found.file and str(found.file)
    print_json({"model": model, **facts, "scores": scores, "figures": asdict(found.figures)})


def _describe(found: "Calibration") -> None:
    trial = found.challenge
    print(f"One core does {found.figures}.")
    print(f"Measured {counted(found.programs, 'program')}. On {len(trial.held_out)} held out:")
    print_scores({"the model in use": trial.current, "the fitted model": trial.new})
    print("Program by program, τ changes by {:+.3f} ± {:.3f}.".format(*trial.tau_gain))
    if found.file:
        print(f"The fitted model is better, and is kept in {found.file}.")
        print("jit, compile and tune now use it. `fusetune calibrate --undo` removes it.")
    else:
        print("The fitted model is not clearly better, so the one in use stays.")
        print("The figures are kept. `fusetune calibrate --undo` removes them.")


def _say_undone(files: list[Path], as_json: bool) -> None:
    if as_json:
        print_json({"removed": list(map(str, files))})
        return
    for each in files:
        print(f"Removed {each}.")
    print(f"The built-in model is {'now' if files else 'already'} in use, with nominal figures.")
