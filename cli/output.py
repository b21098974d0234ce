"""How the commands print."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

from rich.console import Console

from fusetune.autotune.words import aligned

# Exit statuses.
ERROR, BAD_CONFIGURATION, REGRESSION, FAILED_WORKLOAD = 1, 2, 3, 4
INTERRUPTED, TERMINATED = 130, 143  # after Ctrl-C, and after SIGTERM
EXITS = {
    "ok": 0,
    "error": ERROR,
    "regression": REGRESSION,
    "failed": FAILED_WORKLOAD,
    "interrupted": INTERRUPTED,
}

_PASSWORD = re.compile(r"(:/+[^\s:/@]*:)\S*(?=@)|(\bpassword=)[^\s&]*")


def console(stderr: bool = False) -> Console:
    """One that takes text as text."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_error(message: str) -> None:
    message = _PASSWORD.sub(r"\1\2***", message)  # of a URL that stands where none is expected
    print("error:", *filter(None, map(str.strip, message.splitlines())), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    print(aligned(rows))
