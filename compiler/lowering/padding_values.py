"""Finds values that an op's inputs can be padded with, so that no result changes."""

from collections.abc import Sequence

import numpy as np

from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.ops import evaluate
from fusetune.compiler.ir.structured import Generic, loop, neutral_element


def padding_values(op: Generic, padded_loops: Sequence[int]) -> list[float] | None:
    """A value for each input, or None.

    The extra points of a parallel loop are thrown away, so any value does. Those of a reduction
    must give a neutral term, whatever the inputs that are not padded along it may hold.
    """
    if padded_loops and op.body.uses("gather", "check"):
        return None
    reduced = [number for number in padded_loops if number in op.reductions]
    for combiner in ("add", "multiply", "maximum", "minimum"):
        values = [neutral_element(combiner, value.dtype) for value in op.reads]
        if all(_is_neutral(op, number, values) for number in reduced):
            return values
    return None


def _is_neutral(op: Generic, number: int, values: list[float]) -> bool:
    known: dict[int, Array] = {}
    for position, (name, dtype, args, attribute) in enumerate(op.body.instructions):
        if name == "constant":
            known[position] = np.asarray(dtype.from_bits(attribute))
        elif name == "input" and loop(number) in (op.inputs[attribute].map or ()):
            known[position] = np.asarray(values[attribute], dtype.numpy)
        elif (
            args
            and all(arg in known for arg in args)
            and not (name == "power" and dtype.is_integer)
        ):
            with np.errstate(all="ignore"):
                known[position] = np.asarray(evaluate(name, dtype, [known[arg] for arg in args]))
    for position, (value, _, combiner) in zip(op.body.yields, op.outputs, strict=True):
        neutral = combiner and value.dtype.from_bits(
            value.dtype.to_bits(neutral_element(combiner, value.dtype))
        )
        if combiner and (position not in known or known[position] != neutral):
            return False
    return not op.is_ordered
