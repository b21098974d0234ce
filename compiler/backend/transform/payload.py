"""The program that a script works on. Each kernel has ops of its own, tagged `kernel1.pass1`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import TypeVar

from fusetune.compiler.flow.joining import join_and_rename
from fusetune.compiler.flow.stretches import Outline
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.flow import renamed
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Generic, Node, Operand, Output, Reshape, in_order
from fusetune.compiler.planning.kernels import KernelPlan

_Use = TypeVar("_Use", Operand, Output)


def tag_of(kernel: int, stage: int) -> str:
    return f"kernel{kernel}.pass{stage + 1}"


def payload_of(
    fused: Program, plans: Sequence[KernelPlan], outline: Outline | None
) -> tuple[Program, dict[int, str]]:
    """With the tag of each op, by its id."""
    nodes: list[Node] = [each for each in fused.nodes if not isinstance(each, Generic)]
    taken = {value for plan in plans for value in plan.group.root.results}
    ids, tags = count(fused.next_id), dict[Value, str]()
    for number, plan in enumerate(plans, 1):
        own = [value for op in plan.group.ops[:-1] for value in op.results]
        names = {value: value._replace(id=next(ids)) for value in own if value in taken}
        taken.update(own)
        for stage, op in enumerate(plan.group.ops):
            nodes.append(copy := renamed(op, names))
            tags[copy.results[0]] = tag_of(number, stage)
    nodes, squeezed = _without_unit_axes(nodes, ids)
    tags = {squeezed.get(value, value): tag for value, tag in tags.items()}
    read = {*fused.results, *(value for node in nodes for value in node.reads)}
    nodes += [Reshape(new, old) for old, new in squeezed.items() if old in read]
    program, names = replace(fused, nodes=tuple(in_order(nodes))), dict[Value, Value]()
    if outline:
        program, names = join_and_rename(outline, program)
    return program, {names.get(value, value).id: tag for value, tag in tags.items()}


def _without_unit_axes(
    nodes: Sequence[Node], ids: Iterator[int]
) -> tuple[list[Node], dict[Value, Value]]:
    """Upstream fuses no op that keeps a reduced axis. This also gives the new values."""
    ops = (node for node in nodes if isinstance(node, Generic))
    maps = {each.value: each.map for op in ops for each in op.outputs if 0 in each.map}

    def kept(value: Value, entries: Shape) -> Shape:
        return tuple(each for each, at in zip(entries, maps[value], strict=True) if at != 0)

    new = {value: Value(next(ids), value.dtype, kept(value, value.shape)) for value in maps}

    def squeezed(use: _Use) -> _Use:
        if use.value not in new or use.map is None:
            return use
        return use._replace(value=new[use.value], map=kept(use.value, use.map))

    return [
        replace(n, inputs=(*map(squeezed, n.inputs),), outputs=(*map(squeezed, n.outputs),))
        if isinstance(n, Generic)
        else n
        for n in nodes
    ], new
