"""A program as C sees it: its names, the parameters of a call, and the statuses."""

import re
import unicodedata
from enum import IntEnum
from typing import Literal, NamedTuple

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Borders, Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.forms import SIZE, UNUSED

_LONGEST_NAME = 48


class Status(IntEnum):
    """Each check of a program has a number of its own, from FIRST_CHECK on."""

    OK = 0
    UNSUPPORTED_CPU = 1
    OUT_OF_MEMORY = 2
    BAD_ARGUMENT = 3
    OVERLAP = 4
    UNREADABLE_WEIGHTS = 5
    WRONG_WEIGHTS = 6
    FIRST_CHECK = 16


class Parameter(NamedTuple):
    name: str
    role: Literal["in", "inout", "out"]
    number: int  # among the program's arguments, or for "out" its results
    value: Value
    strides: Shape | None
    form: str

    @property
    def is_number(self) -> bool:
        """Whether it is passed by value. C has no type for a float16."""
        return self.role == "in" and not self.value.shape and self.value.dtype != DType.F16


def c_name(text: str) -> str:
    """To follow a prefix of ours, which keeps it from being a keyword, a macro or libc's."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[A-Za-z0-9]+", letters))[:_LONGEST_NAME].rstrip("_")


def symbol(library: str, function: str) -> str:
    return f"fusetune_{library}_{function}"


def parameters(program: Borders) -> list[Parameter]:
    """The arrays and numbers of a call. The values of the symbols follow, and then the threads."""
    interface, found = program.interface, dict[str, Parameter]()
    names, forms = dict(enumerate(interface.argument_names)), dict(interface.argument_forms)
    for number, (value, strides) in enumerate(program.arguments):
        if (form := forms.get(number, "")) not in (SIZE, UNUSED):
            role: Literal["in", "inout"] = "inout" if number in program.updated else "in"
            name = f"{role}_{c_name(names.get(number, '')) or number}"
            while name in found:
                name += f"_{number}"
            found[name] = Parameter(name, role, number, value, strides, form)
    forms = dict(interface.result_forms)
    returned = program.results[: len(program.results) - len(program.updated)]
    results = (
        Parameter(f"out_{n}", "out", n, v, None, forms.get(n, "")) for n, v in enumerate(returned)
    )
    return [*found.values(), *results]


def dimensions(program: Borders) -> list[str]:
    """The symbols that are lengths. The others are strides, which may be negative."""
    shapes = (size for value, _ in program.arguments for size in value.shape)
    named = {ix.as_atom(size) for size in shapes}
    return [name for name, _ in program.typical_sizes if name in named]
