"""The learned fusion callback: a small decision tree over what a Linalg op shows.

`templates/mlir` reads the same features in C++, so a change here needs one there.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from fusetune.compiler.backend.linalg.scalars import legalised
from fusetune.compiler.fusion.control import (
    ConsumerOperand,
    Producer,
    frugal,
    fused_input_count,
)
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ops import DIVISION, ELEMENTARY, FREE, OPS, SIMPLE
from fusetune.compiler.ir.scalar import Body
from fusetune.compiler.ir.structured import Generic

DYNAMIC_SIZE = 1024  # what a dimension counts as, if it is known only at run time
EDGE_FEATURES = {
    "work": "instructions in the producer's body, weighted as in WORK",
    "repeats": "how often the consumer reads each element of the value",
    "other_uses": "operands and results outside the consumer that are this value",
    "repeated_work": "work x (repeats beyond the first, plus 1 if there are other uses)",
    "producer_inputs": "distinct inputs of the producer",
    "fused_inputs": "distinct inputs that the fused op would have",
    "bytes": "the size of the value",
    "added_bytes_ratio": "the size of the inputs that fusing adds to the consumer / bytes",
    "reduces": "1 if the consumer has a reduction loop",
}
# By the start of an MLIR op's name; the first match counts. Constants, casts and indices are free.
_CONVERSIONS = "constant bitcast index_cast ext trunc sitofp uitofp fpto"
WORK = {
    **{name.split()[0]: op.cost.mlir_work for op in OPS.values() for name in op.mlir.values()},
    # The ops that no instruction is printed as:
    **{f"arith.{name}": FREE.mlir_work for name in _CONVERSIONS.split()},
    "math.rsqrt": DIVISION.mlir_work,
    **dict.fromkeys(["math.round", "arith."], SIMPLE.mlir_work),
    "math.": ELEMENTARY.mlir_work,
}


class Split(NamedTuple):
    feature: str
    threshold: float
    below: "DecisionTree"
    otherwise: "DecisionTree"


DecisionTree: TypeAlias = Split | bool  # a leaf says whether to fuse


@dataclass(frozen=True)
class FusionCallback:
    """A control for `fusetune.fuse` and `fusetune.compile`. It decides what is inlined."""

    tree: DecisionTree

    def __call__(self, producer: Producer, operand: ConsumerOperand) -> bool:
        if not isinstance(producer, Generic) or operand.placement == "tile":
            return bool(frugal(producer, operand))
        return self.accepts(edge_features(producer, operand))

    def accepts(self, edge: Mapping[str, float]) -> bool:
        node = self.tree
        while isinstance(node, Split):
            node = node.below if edge[node.feature] < node.threshold else node.otherwise
        return node

    @staticmethod
    def from_data(data: Any) -> "FusionCallback":
        """The inverse of a tree's trip through JSON. Raises ValueError if it is none."""

        def read(node: Any) -> DecisionTree:
            if isinstance(node, bool):
                return node
            feature, threshold, below, otherwise = node
            if feature not in EDGE_FEATURES or not math.isfinite(threshold):
                raise ValueError("the fusion callback has an unknown feature or threshold")
            return Split(feature, float(threshold), read(below), read(otherwise))

        return FusionCallback(read(data))


def edge_features(producer: Generic, operand: ConsumerOperand) -> dict[str, float]:
    consumer, value, work = operand.owner, operand.value, _work(producer.body)
    reads = consumer.reads.count(value)
    repeats = reads * _count(consumer.bounds) / _count(value.shape)
    other_uses = max(operand.uses - reads, 0)
    added = set(producer.reads) - set(operand.consumer_inputs)
    return {
        "work": work,
        "repeats": repeats,
        "other_uses": other_uses,
        "repeated_work": work * (max(repeats - 1, 0) + (other_uses > 0)),
        "producer_inputs": len(set(producer.reads)),
        "fused_inputs": fused_input_count(producer, operand),
        "bytes": _bytes(value),
        "added_bytes_ratio": sum(map(_bytes, added)) / _bytes(value),
        "reduces": float(bool(consumer.reductions)),
    }


@lru_cache(1024)
def _work(body: Body) -> int:
    return sum(
        OPS[each.op].cost.mlir_work for each in legalised(body).instructions if OPS[each.op].mlir
    )


def _count(sizes: Iterable[Index]) -> int:
    return math.prod(max(size, 1) if isinstance(size, int) else DYNAMIC_SIZE for size in sizes)


def _bytes(value: Value) -> int:
    return _count(value.shape) * value.dtype.itemsize
