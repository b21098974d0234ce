"""Expands `~` in every path of every command. A shell leaves it in `--out=~/d`."""

import os
from pathlib import Path
from typing import get_args, get_type_hints

from typer import Typer
from typer.models import ParameterInfo


def expand_home_in_paths(app: Typer) -> None:
    """For each parameter of the type Path. Whatever reads a path from a text expands it itself."""
    for command in app.registered_commands:
        for hint in get_type_hints(command.callback, include_extras=True).values():
            match get_args(hint):
                case kind, ParameterInfo() as parameter if Path in (kind, *get_args(kind)):
                    parameter.parser = _expanded
    for group in app.registered_groups:
        if group.typer_instance:
            expand_home_in_paths(group.typer_instance)


def _expanded(text: str) -> Path:
    """It needs the text, as a Path cannot tell `./~` from `~`."""
    return Path(os.path.expanduser(text))
