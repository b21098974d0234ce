"""Gives a buffer to each tensor that lives in memory, outside the kernels' tiles."""

from collections.abc import Sequence

from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.loops import Buffer, BufferKind, View
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Constant, Generic, Reshape


def assign_buffers(
    program: Program, setup: Sequence[Generic], roots: Sequence[Generic]
) -> dict[Value, View]:
    views: dict[Value, View] = {}
    names = iter(call_arrays(program))
    for value, strides in program.arguments:
        buffer = Buffer(next(names), value.dtype, value.size, "argument")
        views[value] = (
            View.dense(buffer, value.shape) if strides is None else View(buffer, 0, strides)
        )
    for result in program.results:
        node = program.producers[result]
        owner = node.source if isinstance(node, Reshape) else result
        views[owner] = View.dense(
            Buffer(next(names), owner.dtype, owner.size, "result"), owner.shape
        )

    def place(value: Value, name: str, kind: BufferKind) -> None:
        views.setdefault(
            value, View.dense(Buffer(name, value.dtype, value.size, kind), value.shape)
        )

    for constant in constants(program):
        place(constant.result, next(names), "constant")
    for weight in program.weights:
        place(weight.result, next(names), "weight")
    for value in (value for root in setup for value in root.results):
        place(value, f"kept{value.id}", "kept")
    for value in (value for root in roots for value in root.results):
        place(value, f"temporary{value.id}", "shared")
    for node in program.nodes:
        if isinstance(node, Reshape):
            views[node.result] = View.dense(views[node.source].buffer, node.result.shape)
    return views


def constants(program: Program) -> list[Constant]:
    return [node for node in program.nodes if isinstance(node, Constant)]


def call_arrays(program: Program) -> list[str]:
    """The buffers that a call hands over, in order."""
    passed = _numbered("arg", program.arguments) + _numbered("result", program.results)
    return passed + fixed_arrays(program)


def fixed_arrays(program: Program) -> list[str]:
    """Those among them that are the same in every call."""
    return _numbered("constant", constants(program)) + _numbered("weight", program.weights)


def _numbered(kind: str, items: Sequence[object]) -> list[str]:
    return [f"{kind}{number}" for number in range(len(items))]
