"""The fusion control callback: it is asked about each legal fusion, and can only refuse."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from fusetune.compiler.errors import ScheduleError
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.structured import Constant, Generic
from fusetune.compiler.ir.work import body_work, only_moves
from fusetune.compiler.schedule import Schedule

Producer: TypeAlias = Generic | Constant


@dataclass(frozen=True)
class ConsumerOperand:
    """The operand through which a consumer reads the producer."""

    value: Value
    map: Shape
    placement: Literal["inline", "tile"]  # into the consumer's body, or into its tile loops
    consumer_id: int
    consumer_inputs: Collection[Value]  # distinct, as the consumer stands now
    uses: int  # operands and results, in the whole program, that are this value
    shared: bool  # whether the producer would still have to run elsewhere
    repeats: float  # about how often this consumer would compute each element
    _owner: Callable[[], Generic] = field(repr=False)
    objection: str = ""  # why the default would keep two layers apart

    @property
    def owner(self) -> Generic:
        """The consumer, with everything that has been fused into it so far."""
        return self._owner()


Control: TypeAlias = Callable[[Producer, ConsumerOperand], bool]


class Decision(NamedTuple):
    """What became of one edge."""

    producer: int
    consumer: int
    placement: Literal["inline", "tile"]
    outcome: Literal["fused", "illegal", "refused"]
    reason: str = ""


@dataclass(frozen=True)
class Refusal:
    """A false answer from a control, with the reason to record."""

    reason: str

    def __bool__(self) -> bool:
        return False


Answer: TypeAlias = bool | Refusal
Advisor: TypeAlias = Callable[[Producer, ConsumerOperand], Answer]


def ask(control: Advisor, producer: Producer, operand: ConsumerOperand) -> Decision:
    answer = control(producer, operand)
    edge = producer.id, operand.consumer_id, operand.placement
    if answer:
        return Decision(*edge, "fused")
    return Decision(*edge, "refused", getattr(answer, "reason", "the control callback said no"))


def accept_all(producer: Producer, operand: ConsumerOperand) -> bool:
    return True


def fused_input_count(producer: Producer, operand: ConsumerOperand) -> int:
    added = {value for value in producer.reads if value not in operand.consumer_inputs}
    return len(operand.consumer_inputs) - 1 + len(added)


def operand_limit(limit: int) -> Control:
    """A control that accepts while the fused op would have at most `limit` distinct inputs."""
    if not isinstance(limit, int) or limit < 0:
        raise ScheduleError(f"an operand limit takes whole numbers from 0 up (got {limit!r})")
    return lambda producer, operand: fused_input_count(producer, operand) <= limit


def frugal(producer: Producer, operand: ConsumerOperand, recompute: int = 0) -> Answer:
    """Accepts what computes nothing twice, and inlines what costs at most `recompute` in all."""
    if isinstance(producer, Constant):
        return True
    if (
        operand.placement == "inline"
        and only_moves(producer)
        and (operand.repeats < 4 or not producer.inputs)
    ):
        return True
    spent = max(body_work(producer.body), 1) * max(operand.uses, round(operand.repeats, 0))
    if operand.placement == "inline" and spent <= recompute:
        return True
    if operand.shared:
        return Refusal("the producer is needed elsewhere too")
    if operand.objection:
        return Refusal(operand.objection)
    if operand.repeats > 1.25:
        return Refusal(f"each element would be computed about {operand.repeats:.3g} times")
    return True


def scheduled(schedule: Schedule) -> Advisor:
    """The control that a schedule stands for."""

    def control(producer: Producer, operand: ConsumerOperand) -> Answer:
        chosen = schedule.placement(producer.id, operand.consumer_id)
        if chosen == "materialise" or (chosen == "tile" and operand.placement == "inline"):
            return Refusal(f"the schedule says {chosen}")
        if chosen:
            return True
        if schedule.operand_limit is None or operand.placement == "tile":
            return frugal(producer, operand, schedule.recompute)
        count = fused_input_count(producer, operand)
        return count <= schedule.operand_limit or Refusal(
            f"{count} operands are over the limit of {schedule.operand_limit}"
        )

    return control
