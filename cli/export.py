"""`fusetune export`."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusetune.cli.options import Json
from fusetune.cli.output import print_json


class Format(StrEnum):
    PYTHON = "python"


def export(
    model: Annotated[Path, Argument(help="A model that `fusetune train` wrote.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or an earlier export.")],
    format: Annotated[Format, Option(help="The kind of plugin.")] = Format.PYTHON,
    name: Annotated[
        str | None, Option(help="Its name once it is installed. By default the folder's.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a learned model as a plugin."""
    from fusetune.cost_models.export import export_python, plugin_name

    name = plugin_name(out, name)
    folder = export_python(model, out, name)
    if as_json:
        print_json({"name": name, "format": format, "folder": str(folder)})
    else:
        # Without "./", pip and --cost-model would both take a folder for a name.
        path = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
        print(f"Wrote the plugin {name}. Use it with --cost-model {path},")
        print(f"or run `pip install {path}` and then use --cost-model {name}.")
