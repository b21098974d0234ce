"""What `fusetune.load` has to know of a library: a program's borders, without its ops."""

import json
from typing import Any, NamedTuple

from fusetune.compiler.errors import FormatError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Argument, Borders, Interface, Requirement, Shape, Value
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.trees import read_tree, write_tree

FORMAT_VERSION = 1
SUFFIX = ".fusetune.json"


class Manifest(NamedTuple):
    name: str
    build: str  # a hash, which the library holds too
    has_weights: bool
    program: Borders

    def to_json(self) -> str:
        program, interface = self.program, self.program.interface
        fields = {
            "fusetune_library": FORMAT_VERSION,
            "name": self.name,
            "build": self.build,
            "has_weights": self.has_weights,
            "arguments": [(v.dtype, v.shape, strides) for v, strides in program.arguments],
            "results": [(each.dtype, each.shape) for each in program.results],
            "updated": program.updated,
            "requirements": program.requirements,
            "sizes": program.typical_sizes,
            "argument_names": interface.argument_names,
            "parameters": write_tree(interface.parameters),
            "returns": write_tree(interface.returns),
            "argument_forms": interface.argument_forms,
            "result_forms": interface.result_forms,
        }
        return json.dumps(fields, default=str) + "\n"

    @staticmethod
    def from_json(text: bytes, file: object) -> "Manifest":
        try:
            if (version := (data := json.loads(text))["fusetune_library"]) > FORMAT_VERSION:
                raise FormatError(f"{file} has format {version}, and needs a newer fusetune")
            return Manifest(data["name"], data["build"], data["has_weights"], _program(data))
        except (LookupError, RecursionError, SyntaxError, TypeError, ValueError):
            raise FormatError(f"{file} is damaged: build the library again") from None


def _program(data: Any) -> Borders:
    def indices(texts: list[int | str]) -> Shape:
        return tuple(each if isinstance(each, int) else ix.parse(each) for each in texts)

    def value(dtype: str, shape: list[int | str]) -> Value:
        return Value(0, DType(dtype), indices(shape))

    def pairs(name: str) -> tuple[Any, ...]:
        return tuple(map(tuple, data[name]))

    trees = read_tree(data["parameters"]), read_tree(data["returns"])
    forms = pairs("argument_forms"), pairs("result_forms")
    return Borders(
        tuple(Argument(value(d, shape), n and indices(n)) for d, shape, n in data["arguments"]),
        tuple(value(*each) for each in data["results"]),
        Interface(data["name"], tuple(data["argument_names"]), *trees, (), *forms),
        tuple(data["updated"]),
        tuple(Requirement(indices([each])[0], text) for each, text in data["requirements"]),
        pairs("sizes"),
    )
