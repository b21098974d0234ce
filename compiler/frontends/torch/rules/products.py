"""Matrix products and attention. Each product is one op, with a loop for each batch axis."""

import math
from typing import Any

from fusetune.compiler.frontends.torch.rules.elementwise import pointwise, scalar
from fusetune.compiler.frontends.torch.rules.normalising import divided, exponentials
from fusetune.compiler.frontends.torch.rules.reductions import each
from fusetune.compiler.frontends.torch.table import Call, UnsupportedError, rule, widened
from fusetune.compiler.ir.borders import Shape, Value
from fusetune.compiler.ir.scalar import BodyBuilder, Scalar, apply, select
from fusetune.compiler.ir.structured import Operand, identity_map, loop


def contract(call: Call, shape: Shape, summed: Shape, left: Operand, right: Operand) -> Value:
    """A sum of products. The loops are those of the result, and then those of the sum."""
    bounds, dtype = (*shape, *summed), widened(call.dtype)

    def product(_: BodyBuilder, a: Scalar, b: Scalar) -> Scalar:
        return a.cast(dtype) * b.cast(dtype)

    output, reductions = (identity_map(len(shape)), "add"), range(len(shape), len(bounds))
    return call.builder.generic(bounds, [left, right], [output], product, reductions)[0]


def _matmul(call: Call, a: Value, b: Value) -> Value:
    """`b` has the batch axes of `a`, or none."""
    *rows, column, inner = identity_map(len(a.shape) + 1)
    left, right = Operand(a, (*rows, inner)), Operand(b, (*rows[: len(b.shape) - 2], inner, column))
    return contract(call, (*a.shape[:-1], b.shape[-1]), a.shape[-1:], left, right)


def _unflattened(call: Call, x: Value, kept: int) -> Value:
    """`x`, as it was before all but its last `kept` axes were made into one."""
    for earlier in call.builder.earlier_shapes(x)[1:]:
        if len(earlier.shape) <= kept or earlier.shape[-kept:] != x.shape[-kept:]:
            break
        if len(earlier.shape) > len(x.shape):
            return earlier
    return x


@rule("mm.default _int_mm.default")
def mm(call: Call, a: Value, b: Value) -> Value:
    product = _matmul(call, _unflattened(call, a, 1), b)
    return call.builder.reshape(call.builder.cast(product, call.dtype), call.shape)


@rule("addmm.default")
def addmm(call: Call, bias: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    def formula(product: Scalar, bias: Scalar, a: Scalar, b: Scalar) -> Scalar:
        product = product if alpha == 1 else a * product
        return product if beta == 0 else product + (bias if beta == 1 else b * bias)

    product = _matmul(call, _unflattened(call, a, 1) if len(bias.shape) < 2 else a, b)
    total = pointwise(call._replace(shapes=[product.shape]), formula, product, bias, alpha, beta)
    return call.builder.reshape(total, call.shape)


@rule("bmm.default")
def bmm(call: Call, a: Value, b: Value) -> Value:
    builder = call.builder
    batch = max((_unflattened(call, x, 2).shape[:-2] for x in (a, b)), key=len)
    product = _matmul(call, *(builder.reshape(x, (*batch, *x.shape[1:])) for x in (a, b)))
    return builder.reshape(builder.cast(product, call.dtype), call.shape)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    """With the logarithm of each row's sum, which the gradient needs."""
    if dropout_p:
        raise UnsupportedError("it draws random numbers")
    builder, (_, heads, _, depth) = call.builder, query.shape

    def shared(x: Value) -> Value:
        """Several heads of the query may have one of these."""
        head = loop(1) // (heads // x.shape[1])
        shape = query.shape[0], heads, *x.shape[2:]
        return builder.view(x, shape, (loop(0), head, loop(2), loop(3)))

    def masked(body: BodyBuilder, score: Scalar, *mask: Scalar) -> Scalar:
        if scale is not None or isinstance(depth, int):
            score *= 1 / math.sqrt(builder.estimate(depth)) if scale is None else scale
        else:
            score /= apply("sqrt", scalar(body, depth, score.dtype))
        if is_causal:
            score = select(body.nonnegative(loop(2) - loop(3)), score, -math.inf)
        return score + mask[0].cast(score.dtype) if mask else score

    scores = _matmul(call, query, builder.permute(shared(key), (0, 1, 3, 2)))
    scores = builder.elementwise(scores.shape, [scores, *filter(None, [attn_mask])], masked)
    peak, powers, total = exponentials(call, scores, [3], spares_masked=bool(attn_mask))
    log = each(call, lambda peak, total: peak + apply("log", total), peak, total)
    result = divided(call, _matmul(call, powers, shared(value)), total)
    return [result, builder.reshape(log, log.shape[:3])]
