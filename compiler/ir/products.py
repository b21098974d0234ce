"""Products with a weight: linear layers and convolutions, told by their maps alone."""

from collections.abc import Container
from typing import NamedTuple

from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.structured import Generic, Operand, loop_name
from fusetune.compiler.ir.work import is_contraction


class WeightProduct(NamedTuple):
    """Each parallel loop of more than one step is among one of the three kinds."""

    weight: int  # the input's position
    columns: tuple[int, ...]  # only the weight moves along these: features, or output channels
    rows: tuple[int, ...]  # the weight stays: tokens, or pixels
    batch: tuple[int, ...]  # both move: groups of channels


def weight_product(op: Generic, fixed: Container[Value]) -> WeightProduct | None:
    """`fixed` are the tensors that are the same in every call."""
    if len(op.outputs) > 1 or not any(v in fixed for v in op.reads) or not is_contraction(op):
        return None
    reduced = set(map(loop_name, op.reductions))
    summed = [n for n, each in enumerate(op.inputs) if each.variables & reduced]
    weights = [n for n in summed if op.reads[n] in fixed]
    if not weights or len(weights) == len(summed):
        return None
    weight = max(weights, key=lambda n: len(op.inputs[n].variables))
    others = frozenset().union(*(op.inputs[n].variables for n in summed if n not in weights))
    loops = [n for n in op.parallel_loops if op.bounds[n] != 1]
    own = [n for n in loops if loop_name(n) in op.inputs[weight].variables]
    columns = tuple(n for n in own if loop_name(n) not in others)
    rows, batch = tuple(n for n in loops if n not in own), tuple(n for n in own if n not in columns)
    return WeightProduct(weight, columns, rows, batch) if columns and rows else None


def is_epilogue(op: Generic, product: Generic) -> bool:
    """Whether `op` has the parallel loops of `product`, and reads its result at the same point."""
    count = len(op.bounds)
    same = Operand(product.results[0], product.outputs[0].map)
    return (
        not op.reductions
        and product.parallel_loops == tuple(range(count))
        and product.bounds[:count] == op.bounds
        and [each for each in op.inputs if each.value in product.results] == [same]
    )
