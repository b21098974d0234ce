"""Gives a buffer to each tensor that lives in memory, outside the kernels' tiles."""

from collections.abc import Sequence

from fusetune.compiler.ir.loops import Buffer, View
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Constant, Generic, Reshape, Value


def assign_buffers(program: Program, roots: Sequence[Generic]) -> dict[Value, View]:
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
    for value in (constant.result for constant in constants(program)):
        views[value] = View.dense(
            Buffer(next(names), value.dtype, value.size, "constant"), value.shape
        )
    for value in (value for root in roots for value in root.results if value not in views):
        buffer = Buffer(f"temporary{value.id}", value.dtype, value.size, "shared")
        views[value] = View.dense(buffer, value.shape)
    for node in program.nodes:
        if isinstance(node, Reshape):
            views[node.result] = View.dense(views[node.source].buffer, node.result.shape)
    return views


def constants(program: Program) -> list[Constant]:
    return [node for node in program.nodes if isinstance(node, Constant)]


def call_arrays(program: Program) -> list[str]:
    """The buffers that a call hands over, in order."""
    counts = len(program.arguments), len(program.results), len(constants(program))
    kinds = zip(("arg", "result", "constant"), counts, strict=True)
    return [f"{kind}{number}" for kind, count in kinds for number in range(count)]
