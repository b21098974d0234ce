"""Elementwise fusion and splat folding: a producer's body moves into its consumer's.

    %2 = a[i, j] * b[i, j]
    %3 = sum over j of %2[j, i]     →     %3 = sum over j of a[j, i] * b[j, i]

Consumers are visited last first and pull their producers in. A body is built once, at the end, so
a chain of n ops costs n steps.
"""

from collections import Counter, deque
from dataclasses import replace
from typing import NamedTuple

from fusetune.compiler.fusion.control import Advisor, ConsumerOperand, Decision, Producer, ask
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.index import Index, call_depth
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.ranges import simplify
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, relocate
from fusetune.compiler.ir.structured import Constant, Generic, Node, Operand, loop_name
from fusetune.compiler.ir.work import points

# Each step of a repeated stencil multiplies the copies of the one before.
_MOST_COPIES = 32
# Each concatenation or write to a slice clamps an index once more, and so multiplies its length.
_DEEPEST_INDEX = 4


def fuse_elementwise(program: Program, *controls: Advisor) -> tuple[Program, list[Decision]]:
    """Fuse to a fixed point under each control in turn. The decisions are about the ops left."""
    absorbed: dict[int, set[int]] = {}
    control, *later = controls
    while True:
        uses = Counter([*program.results, *(v for node in program.nodes for v in node.reads)])
        nodes: list[Node] = []
        refusals: list[Decision] = []
        changed = False
        for node in reversed(program.nodes):
            if not any(uses[value] for value in node.results):
                continue
            if isinstance(node, Generic):
                draft = _Draft(node, program, uses)
                refusals += reversed(draft.pull_producers(control))
                for producer in draft.accepted:
                    absorbed.setdefault(node.id, set()).update(
                        [producer], absorbed.get(producer, ())
                    )
                    changed = True
                nodes.append(draft.build())
            else:
                nodes.append(node)
        program = program.with_nodes(reversed(nodes))
        if not changed and later:
            control, *later = later
        elif not changed:
            pairs = (
                (each, op.id) for op in program.ops for each in sorted(absorbed.get(op.id, ()))
            )
            return program, [Decision(*pair, "inline", "fused") for pair in pairs] + refusals[::-1]


def _why_too_large(operands: list[Operand]) -> str | None:
    if len(operands) > _MOST_COPIES:
        return f"the producer's body would be copied {len(operands)} times"
    if any(call_depth(index) > _DEEPEST_INDEX for each in operands for index in each.map or ()):
        return "its indices are nested too deeply"
    return None


class _Inlined(NamedTuple):
    producer: Producer
    loops: dict[str, Index]  # the producer's loops, in terms of the consumer's
    inputs: tuple[Operand, ...]


class _Draft:
    """A consumer, and the producers that it has taken in so far."""

    def __init__(self, op: Generic, program: Program, uses: Counter[Value]) -> None:
        self.op, self.program, self.uses = op, program, uses
        self.accepted: set[int] = set()
        self.inlined: dict[Operand, _Inlined] = {}
        self.operands: dict[Value, list[Operand]] = {}
        self.mentions: Counter[str] = Counter()  # for each loop, the operands that it indexes
        for operand in op.inputs:
            self._add(operand)

    def pull_producers(self, control: Advisor) -> list[Decision]:
        """Try the operands in order until none fuses. Gives the refusals."""
        waiting = list(self.operands)
        while True:
            refusals: dict[Value, Decision] = {}
            before = len(self.inlined)
            queue = deque(waiting)
            while queue:
                value = queue.popleft()
                producer = self.program.producers.get(value)
                if value not in self.operands or not isinstance(producer, Generic | Constant):
                    continue
                if isinstance(producer, Constant) and not producer.is_splat:
                    continue
                if producer.reads and (reason := _why_too_large(self.operands[value])):
                    refusals[value] = Decision(producer.id, self.op.id, "inline", "refused", reason)
                    continue
                moves = {each: self._moved(producer, each) for each in self.operands[value]}
                decision = self._decide(control, producer, value, moves)
                if decision.outcome == "fused":
                    self._inline(producer, value, moves)
                    queue += producer.reads
                else:
                    refusals[value] = decision
            if len(self.inlined) == before:
                return list(dict.fromkeys(refusals.values()))
            waiting = list(refusals)

    def build(self) -> Generic:
        if not self.inlined:
            return self.op
        builder = BodyBuilder()
        numbers: dict[Operand, int] = {}
        values: dict[Operand, Scalar] = {}

        def place(
            op: Generic, loops: dict[str, Index], inputs: tuple[Operand, ...]
        ) -> list[Scalar]:
            sources = [
                values.get(each) or numbers.setdefault(each, len(numbers)) for each in inputs
            ]
            return builder.inline(op.body, relocate(builder, loops, sources))

        # Depth first, without recursion: each value is made just before its first use.
        stack = [each for each in reversed(self.op.inputs) if each in self.inlined]
        while stack:
            producer, loops, inputs = self.inlined[stack[-1]]
            if missing := [e for e in reversed(inputs) if e in self.inlined and e not in values]:
                stack += missing
            elif (operand := stack.pop()) in values:
                continue
            elif isinstance(producer, Constant):
                bits = int.from_bytes(producer.data, "little")
                values[operand] = builder.emit("constant", operand.value.dtype, attribute=bits)
            else:
                (values[operand],) = place(producer, loops, inputs)
        body = builder.finish(place(self.op, {}, self.op.inputs))
        return replace(self.op, inputs=tuple(numbers), body=body).tidied()

    def _moved(self, producer: Producer, operand: Operand) -> _Inlined:
        if isinstance(producer, Constant) or operand.map is None:
            return _Inlined(producer, {}, ())
        written = producer.outputs[producer.results.index(operand.value)].map
        loops = {str(loop): i for loop, i in zip(written, operand.map, strict=True) if loop != 0}
        ranges = self.op.ranges
        inputs = tuple(
            Operand(value, indices and tuple(simplify(index, ranges) for index in indices))
            for value, indices in (each.substitute(loops) for each in producer.inputs)
        )
        return _Inlined(producer, loops, inputs)

    def _decide(
        self, control: Advisor, producer: Producer, value: Value, moves: dict[Operand, _Inlined]
    ) -> Decision:
        if reason := self._why_illegal(producer, moves):
            return Decision(producer.id, self.op.id, "inline", "illegal", reason)
        if producer.id in self.accepted:
            return Decision(producer.id, self.op.id, "inline", "fused")
        elements = max(self.program.estimate(value.size), 1)
        operand = ConsumerOperand(
            value=value,
            map=next(iter(moves)).map or (),
            placement="inline",
            consumer_id=self.op.id,
            consumer_inputs=self.operands.keys(),
            uses=self.uses[value],
            shared=self.uses[value] > len(moves),
            repeats=len(moves) * points(self.op, self.program) / elements,
            _owner=self.build,
        )
        return ask(control, producer, operand)

    def _why_illegal(self, producer: Producer, moves: dict[Operand, _Inlined]) -> str | None:
        if isinstance(producer, Generic) and producer.reductions:
            return "the producer is a reduction"
        if len(producer.results) > 1:
            return "the producer has several results"
        if any(operand.map is None for operand in moves):
            return "the consumer gathers from it"
        for name in map(loop_name, self.op.reductions):
            lost = sum(name in operand.variables for operand in moves)
            gained = any(name in each.variables for move in moves.values() for each in move.inputs)
            if lost and lost == self.mentions[name] and not gained:
                return f"no operand would be left to bound loop {name}"
        return None

    def _inline(self, producer: Producer, value: Value, moves: dict[Operand, _Inlined]) -> None:
        self.accepted.add(producer.id)
        self.inlined.update(moves)
        del self.operands[value]
        self.uses[value] -= len(moves)
        for operand, move in moves.items():
            self.mentions.subtract(operand.variables)
            self.uses.update(each.value for each in move.inputs if self._add(each))
        if not self.uses[value]:
            self.uses.subtract(producer.reads)

    def _add(self, operand: Operand) -> bool:
        if operand in self.inlined or operand in self.operands.get(operand.value, ()):
            return False
        self.operands.setdefault(operand.value, []).append(operand)
        self.mentions.update(operand.variables)
        return True
