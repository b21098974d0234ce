"""`fusetune models`."""

from fusetune.cli.options import Json
from fusetune.cli.output import console, print_json


def models(as_json: Json = False) -> None:
    """List the built-in and installed cost models. It loads each, to see whether it works."""
    from rich.table import Table

    from fusetune.cost_models.plugins import available_models

    found = available_models()
    if as_json:
        print_json([each._asdict() for each in found])
        return
    table = Table("name", "from", "state")
    for name, origin, error in found:
        table.add_row(name, origin, error or "works")
    console().print(table)
