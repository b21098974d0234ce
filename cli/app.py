"""The commands, and how they end. Each imports what is heavy as it runs, to keep --help quick."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

from typer import Context, Exit, Option, Typer, TyperException
from typer.main import get_command

from fusetune.cli.best import best
from fusetune.cli.collect import collect
from fusetune.cli.evaluate import evaluate
from fusetune.cli.export import export
from fusetune.cli.history import history
from fusetune.cli.models import models
from fusetune.cli.run import run
from fusetune.cli.show import show
from fusetune.cli.train import train
from fusetune.cli.tune import tune
from fusetune.compiler.errors import FusetuneError

app = Typer(
    add_completion=False,
    rich_markup_mode=None,  # rich's help cuts long flags short
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (tune, run, show, history, best, collect, train, evaluate, export, models):
    app.command()(command)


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
    try:
        status = get_command(app).main(arguments, "fusetune", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 1
    except TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except (FusetuneError, OSError) as error:
        return _fail(str(error))
    except MemoryError as error:
        return _fail(f"out of memory. {error}")
    return status or 0


def _fail(message: str, status: int = 1) -> int:
    print("error:", *filter(None, map(str.strip, message.splitlines())), file=sys.stderr)
    return status
