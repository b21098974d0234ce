"""What a recording knows of Python's own functions. A handler gives a value, or PASS."""

# Importing a module enters its handlers in the table.
from fusetune.compiler.frontends.python.handlers import (  # noqa: F401
    attributes,
    containers,
    iteration,
    operators,
    scopes,
)
