"""`np.piecewise`. Each piece is computed for all elements, and then one is chosen."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fusetune.compiler.frontends.numpy.operands import array, pointwise, weak_type
from fusetune.compiler.frontends.numpy.recording import builder, refuse
from fusetune.compiler.frontends.numpy.rules.elementwise import laid_out
from fusetune.compiler.frontends.numpy.rules.limits import has_fallback
from fusetune.compiler.frontends.numpy.rules.views import flatten, reshape
from fusetune.compiler.frontends.numpy.sizes import equate
from fusetune.compiler.frontends.numpy.tables import arranges
from fusetune.compiler.frontends.numpy.tracer import Tracer, fresh
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.scalar import READS_LOOPS, Scalar, select
from fusetune.compiler.ir.structured import Constant, Generic, Node, Operand, loop

_ADVICE = "Write it with np.select"


@arranges(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Tracer:
    x = array(x)
    is_one = np.isscalar(condlist) or (x.ndim and not isinstance(condlist[0], list | np.ndarray))
    conditions = [array(each) for each in ([condlist] if is_one else condlist)]
    count = len(conditions)
    if len(funclist) not in (count, count + 1):
        raise ValueError(
            f"with {count} condition(s), {count} or {count + 1} functions are expected"
        )
    for each in conditions:
        if each.ndim != x.ndim:
            refuse("np.piecewise with a condition of another rank than x", _ADVICE)
        for have, want in zip(each.dims, x.dims, strict=True):
            equate(have, want, "a condition does not have the shape of x", IndexError)
    pieces = [
        _on_all(each, x, *args, **kw) if callable(each) else _number(each, x.dtype)
        for each in [*funclist, 0][: count + 1]
    ]

    def build(*elements: Scalar) -> Scalar:
        chosen = elements[-1]
        for holds, piece in zip(elements[:count], elements[count:-1], strict=True):
            chosen = select(holds, piece, chosen)
        return chosen

    types = [bool] * count + [x.dtype] * (count + 1)
    return laid_out(pointwise(build, [*conditions, *pieces], types), "K", x)


def _number(piece: Any, dtype: np.dtype[Any]) -> Any:
    if not weak_type(piece):
        if array(piece).ndim:
            refuse("np.piecewise with an array for a piece", _ADVICE)
        if dtype.kind in "iu" and not np.can_cast(array(piece).dtype, dtype):
            refuse(f"np.piecewise with a NumPy scalar that may not fit {dtype}", _ADVICE)
    return piece


def _on_all(function: Callable[..., Any], x: Tracer, /, *args: Any, **kw: Any) -> Any:
    """NumPy gives the function only some elements, so it must treat each by itself.

    It gets a size of its own here, and each op that has to do with that size is looked at.
    """
    if has_fallback():
        refuse("np.piecewise with a function", _ADVICE)
    program, count = builder(), ix.product(x.dims)
    size = program.symbol(program.estimate(count))
    flat = program.view(flatten(x).value, (size,), (loop(0),))
    elements = program.elementwise((size,), [flat], lambda _, element: element)
    first, derived = len(program.nodes), {elements}
    result = function(fresh(elements), *args, **kw)
    value = array(result).value
    is_elementwise = all(_is_elementwise(node, size, derived) for node in program.nodes[first:])
    is_number = not value.shape and program.through_view(Operand(value, ())).value not in derived
    if not (is_elementwise and program.resolve(size) == size and (is_number or value in derived)):
        refuse("np.piecewise with a function that is not elementwise", _ADVICE)
    equate(size, count, "")
    return _number(result, x.dtype) if is_number else reshape(array(result), x.dims, copy=True)


def _is_elementwise(node: Node, size: Index, derived: set[Value]) -> bool:
    """Whether it only combines numbers and single elements. Adds its results to those of `size`."""
    if not isinstance(node, Generic):
        return isinstance(node, Constant)
    if node.reductions or node.body.uses("gather", "check", *READS_LOOPS):
        return False
    if node.bounds != (size,):
        return not node.bounds and derived.isdisjoint(node.reads)
    derived.update(node.results)
    return all(
        at == (loop(0),) if value in derived else not any(map(ix.variables, at or ()))
        for value, at in node.inputs
    )
