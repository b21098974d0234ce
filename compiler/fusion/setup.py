"""The ops that depend only on weights. They run once, before the first call, and never in it."""

from collections.abc import Set

from fusetune.compiler.fusion.control import Advisor, Answer, ConsumerOperand, Producer, Refusal
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import Generic, Node, Reshape, Weight
from fusetune.compiler.ir.work import only_moves

_SMALL = 1 << 20  # elements. A larger result is kept only if it is no larger than what it is from.


def setup_ops(program: Program) -> frozenset[int]:
    """Their ids, with those of the ops that they need."""
    returned = {*program.results}
    returned |= {n.source for n in program.nodes if isinstance(n, Reshape) and n.result in returned}
    fixed: set[Value] = set()
    needed: set[Value] = set()
    for node in program.nodes if program.weights else ():
        if fixed.issuperset(node.reads) and _can_wait(node, returned):
            fixed.update(node.results)
            if isinstance(node, Weight) or not needed.isdisjoint(node.reads):
                needed.update(node.results)
    for node in reversed(program.nodes):
        if not needed.isdisjoint(node.results):
            needed.update(node.reads)
    return frozenset(op.id for op in program.ops if not needed.isdisjoint(op.results))


def fixed_values(program: Program, setup: Set[int]) -> frozenset[Value]:
    """The weights, and what is made of them alone."""
    fixed = {each.result for each in program.weights}
    for node in program.nodes if fixed else ():
        if (node.source in fixed) if isinstance(node, Reshape) else (node.results[0].id in setup):
            fixed.update(node.results)
    return frozenset(fixed)


def sparing(setup: Set[int], control: Advisor) -> Advisor:
    """`control`, for the edges between ops that run in each call."""

    def answer(producer: Producer, operand: ConsumerOperand) -> Answer:
        if producer.id not in setup or operand.consumer_id in setup:
            return control(producer, operand)
        # A transposed weight is read where it lies, or packed once by its reader.
        is_free = operand.placement == "inline" and only_moves(producer)
        return is_free or Refusal("it depends only on weights, and so runs once")

    return answer


def _can_wait(node: Node, returned: Set[Value]) -> bool:
    """Whether its results, if its inputs are the same, can be kept from call to call."""
    if not isinstance(node, Generic):
        return not any(map(ix.variables, node.results[0].shape))
    if node.variables:
        return False
    read, made = (sum(ix.evaluate(v.size, {}) for v in vs) for vs in (node.reads, node.results))
    is_compact = made <= max(2 * read, _SMALL) or only_moves(node)
    return (
        is_compact and returned.isdisjoint(node.results) and not node.body.uses("gather", "check")
    )
