"""The commands, and how they end. Each imports what is heavy as it runs, to keep --help quick."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

from typer import Context, Exit, Option, Typer, TyperException
from typer.main import get_command

from fusetune.cli import db
from fusetune.cli.best import best
from fusetune.cli.build import build
from fusetune.cli.calibrate import calibrate
from fusetune.cli.check import check
from fusetune.cli.collect import collect
from fusetune.cli.evaluate import evaluate
from fusetune.cli.export import export
from fusetune.cli.history import history
from fusetune.cli.lock import lock
from fusetune.cli.models import models
from fusetune.cli.nightly import nightly
from fusetune.cli.output import ERROR, INTERRUPTED, TERMINATED, print_error
from fusetune.cli.paths import expand_home_in_paths
from fusetune.cli.profile import profile
from fusetune.cli.replay import replay
from fusetune.cli.report import report
from fusetune.cli.rollback import rollback
from fusetune.cli.run import run
from fusetune.cli.show import show
from fusetune.cli.sweep import sweep
from fusetune.cli.train import train
from fusetune.cli.tune import tune
from fusetune.compiler.errors import FusetuneError, PerformanceWarning

app = Typer(
    add_completion=False,
    rich_markup_mode=None,  # rich's help cuts long flags short
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(tune, run, show, profile, sweep, build, history, best),
    *(calibrate, collect, train, evaluate, export, models),
    *(nightly, lock, check, report, replay, rollback),
):
    app.command()(command)
app.add_typer(db.app, name="db")
expand_home_in_paths(app)


@app.callback(invoke_without_command=True)
def overview(
    context: Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Find by measurement how to fuse, tile and vectorise an array program for this CPU.

    \b
    Start with: fusetune tune kernels.py:softmax --arg 'f32[2364,197]'
    """
    if version:
        from importlib import metadata

        print(f"fusetune {metadata.version('fusetune')}")
        raise Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signals: list[int] = []

    def interrupt(number: int, _: object) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    shown, warnings.showwarning = warnings.showwarning, _show_warning
    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        status = get_command(app).main(arguments, "fusetune", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return ERROR
    except TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except (FusetuneError, OSError) as error:
        return _fail(str(error))
    except MemoryError as error:
        return _fail(f"out of memory. {error}")
    except KeyboardInterrupt:
        status = INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, before)
        warnings.showwarning = shown
    return TERMINATED if signals else status or 0


def _show_warning(message: Warning | str, category: type[Warning], *place: Any, **_: Any) -> None:
    """Ours are about the command line, and not about a line of code."""
    text = warnings.formatwarning(message, category, *place[:2])
    sys.stderr.write(f"warning: {message}\n" if category is PerformanceWarning else text)


def _fail(message: str, status: int = ERROR) -> int:
    print_error(message)
    return status
