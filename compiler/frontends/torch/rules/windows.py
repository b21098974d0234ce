"""Convolutions and pooling: reductions over a window that slides over a padded tensor."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fusetune.compiler.frontends.torch.rules.elementwise import pointwise
from fusetune.compiler.frontends.torch.rules.normalising import by_channel
from fusetune.compiler.frontends.torch.rules.products import contract
from fusetune.compiler.frontends.torch.rules.reductions import each, fold
from fusetune.compiler.frontends.torch.table import Call, UnsupportedError, rule, widened
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir import pieces
from fusetune.compiler.ir.borders import Shape, Value, row_major
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import is_nonnegative, simplify
from fusetune.compiler.ir.scalar import Scalar, apply, select
from fusetune.compiler.ir.structured import Operand, flat_index, identity_map, loop, neutral_element


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: Index
    stride: Index
    padding: Index
    dilation: Index

    def at(self, place: Index, tap: Index) -> Index:
        """The index into the padded tensor."""
        return place * self.stride + (0 if self.size == 1 else tap * self.dilation)


def _slides(rank: int, *settings: Index | Sequence[Index]) -> list[Slide]:
    lists = (list(each) if isinstance(each, Sequence) else [each] for each in settings)
    return list(map(Slide, *(each * (rank // len(each)) for each in lists)))


def _padded(call: Call, x: Value, slides: Sequence[Slide], places: Shape, fill: float) -> Value:
    """`x`, with room for each of `places` along its last axes."""
    lead = len(x.shape) - len(slides)
    low: list[Index] = [0] * lead
    high = low.copy()
    for slide, count, size in zip(slides, places, x.shape[lead:], strict=True):
        beyond = slide.at(count - 1, slide.size - 1) + 1 - slide.padding - size
        fits = is_nonnegative(slide.padding - beyond, {})
        low.append(slide.padding)
        high.append(slide.padding if fits else simplify(ix.maximum(beyond, 0), {}))
    return pieces.pad(call.builder, x, tuple(low), tuple(high), fill) if any(low + high) else x


@rule("convolution")
def convolution(call: Call, x: Value, weight: Value, bias: Value | None, *details: Any) -> Value:
    stride, padding, dilation, transposed, _, groups = details
    slides = _slides(len(x.shape) - 2, weight.shape[2:], stride, padding, dilation)
    if 0 in x.shape:
        raise UnsupportedError("its input is empty")
    result = (_transposed if transposed else _convolved)(call, x, weight, slides, groups)
    return pointwise(call, lambda x, b: x + b, result, by_channel(call, bias)) if bias else result


def _convolved(call: Call, x: Value, weight: Value, slides: list[Slide], groups: int) -> Value:
    """A group of several filters has a loop of its own, so that no map divides."""
    (filters, depth), rank = weight.shape[:2], len(slides)
    outs = (filters,) if groups in (1, filters) else (groups, filters // groups)
    shape = call.shape[0], *outs, *call.shape[2:]
    loops = identity_map(len(shape) + 1 + rank)
    places, (channel, *taps) = loops[1 + len(outs) : len(shape)], loops[len(shape) :]
    out = flat_index(loops[1 : 1 + len(outs)], row_major(outs))
    first = 0 if groups == 1 else loop(1) * depth
    point = loop(0), first + (0 if depth == 1 else channel), *map(Slide.at, slides, places, taps)
    image = Operand(_padded(call, x, slides, call.shape[2:], 0), point)
    result = contract(call, shape, weight.shape[1:], image, Operand(weight, (out, channel, *taps)))
    return call.builder.reshape(result, call.shape)


def _transposed(call: Call, x: Value, weight: Value, slides: list[Slide], groups: int) -> Value:
    """Result `stride * q + r` sums `x[q - j] * weight[stride * j + r]`, so no product is wasted."""
    builder, rank = call.builder, len(slides)
    taps = [ix.ceil_divide(s.at(0, s.size - 1) + 1, s.stride) for s in slides]
    spread = *weight.shape[:2], *(n * s.stride for n, s in zip(taps, slides, strict=True))
    if spread != weight.shape or any(s.dilation != 1 for s in slides):
        steps = 1, 1, *(s.dilation for s in slides)
        zeros = builder.filled(spread, 0, weight.dtype)
        weight = pieces.insert(builder, zeros, weight, (0,) * len(steps), steps)
    sizes = zip(call.shape[2:], slides, strict=True)
    places = tuple(ix.ceil_divide(size + s.padding, s.stride) for size, s in sizes)
    x = _padded(call, x, [Slide(n, 1, n - 1, 1) for n in taps], places, 0)
    loops, depth, filters = identity_map(3 * rank + 3), x.shape[1] // groups, weight.shape[1]
    group, out = (0, loop(1)) if groups == 1 else (loop(1) // filters, loop(1) % filters)
    channel = group * depth + loops[2 * rank + 2]
    qs, rs, js = loops[2 : 2 * rank + 2 : 2], loops[3 : 2 * rank + 2 : 2], loops[2 * rank + 3 :]
    read = (q + n - 1 - j for q, n, j in zip(qs, taps, js, strict=True))
    tapped = (s.stride * j + r for s, j, r in zip(slides, js, rs, strict=True))
    pairs = [(count, s.stride) for count, s in zip(places, slides, strict=True)]
    shape = *call.shape[:2], *(size for pair in pairs for size in pair)
    operands = Operand(x, (loop(0), channel, *read)), Operand(weight, (channel, out, *tapped))
    phases = contract(call, shape, (depth, *taps), *operands)
    whole = builder.reshape(phases, (*shape[:2], *map(ix.product, pairs)))
    cropped = (loop(axis) + s.padding for axis, s in enumerate(slides, 2))
    return builder.view(whole, call.shape, (loop(0), loop(1), *cropped))


def _windows(call: Call, x: Value, slides: list[Slide], fill: float) -> tuple[Value, range]:
    """A view with the axes of the result and then those of a window, and which the latter are."""
    rank, lead = len(x.shape), len(x.shape) - len(slides)
    loops = identity_map(rank + len(slides))
    point = *loops[:lead], *map(Slide.at, slides, loops[lead:], loops[rank:])
    shape = *call.shape, *(slide.size for slide in slides)
    padded = _padded(call, x, slides, call.shape[lead:], fill)
    return call.builder.view(padded, shape, point), range(rank, len(loops))


def _max_pool(
    rank: int,
    call: Call,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Value]:
    """With the place in its plane of the first maximum, or else of the last NaN."""
    slides = _slides(rank, size, stride or size, padding, dilation)
    windows, taps = _windows(call, x, slides, neutral_element("maximum", x.dtype))
    best = fold(call, "maximum", lambda x: x, [windows], taps, keepdim=False)
    at = [
        s.at(loop(tap - rank), loop(tap)) - s.padding for s, tap in zip(slides, taps, strict=True)
    ]
    place = ix.total(i * step for i, step in zip(at, row_major(x.shape[-rank:]), strict=True))

    def rank_of(x: Scalar, best: Scalar) -> Scalar:
        here, matches = x.builder.index(place), x.equals(best)
        for index in at:
            matches &= x.builder.nonnegative(index)
        return select(apply("isnan", x), -here, select(matches, here, np.iinfo(np.int64).max))

    peaks = call.builder.reshape(best, (*best.shape, *[1] * rank))
    first = fold(call, "minimum", rank_of, [windows, peaks], taps, keepdim=False)
    return [best, each(call, abs, first)]


def _average_pool(
    rank: int,
    call: Call,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if not x.dtype.is_float:
        raise UnsupportedError("it averages integers")
    slides, dtype = _slides(rank, size, stride or size, padding, 1), widened(x.dtype)
    windows, taps = _windows(call, x, slides, 0)

    def counted(slide: Slide, axis: int) -> Index:
        if not ceil_mode and (count_include_pad or not slide.padding):
            return slide.size
        start = loop(axis) * slide.stride - slide.padding
        margin = slide.padding if count_include_pad else 0
        return ix.minimum(start + slide.size, x.shape[axis] + margin) - ix.maximum(start, -margin)

    count = divisor_override or ix.product(map(counted, slides, (tap - rank for tap in taps)))
    total = fold(call, "add", lambda x: x.cast(dtype), [windows], taps, keepdim=False)
    return each(call, lambda total: total / total.builder.index(count).cast(dtype), total)


def _adaptive_average_pool(rank: int, call: Call, x: Value, _: Any) -> Value:
    """Window `i` of `m` covers `i * n / m` to `(i + 1) * n / m`, rounded outwards."""
    lead, dtype = len(x.shape) - rank, widened(x.dtype)
    if 0 in call.shape[lead:] or not all(isinstance(m, int) for m in call.shape[lead:]):
        raise UnsupportedError("the size of its result is 0, or is not fixed")
    sizes = list(zip(x.shape[lead:], call.shape[lead:], strict=True))
    if all(ix.modulo(n, m) == 0 for n, m in sizes):
        return _average_pool(rank, call, x, [n // m for n, m in sizes])
    if not all(isinstance(n, int) for n, _ in sizes):
        raise UnsupportedError("its windows vary with the size of its input")
    starts = [loop(a) * n // m for a, (n, m) in enumerate(sizes, lead)]
    ends = [ix.ceil_divide((loop(a) + 1) * n, m) for a, (n, m) in enumerate(sizes, lead)]
    taps = range(len(x.shape), len(x.shape) + rank)
    at = [start + loop(tap) for start, tap in zip(starts, taps, strict=True)]
    point = (
        *identity_map(lead),
        *(ix.minimum(i, n - 1) for i, (n, _) in zip(at, sizes, strict=True)),
    )
    widest = (ix.ceil_divide(n, m) + 1 for n, m in sizes)

    def term(x: Scalar) -> Scalar:
        x = x.cast(dtype)
        for index, end in zip(at, ends, strict=True):
            x = select(x.builder.nonnegative(end - 1 - index), x, 0)
        return x

    windows = call.builder.view(x, (*call.shape, *widest), point)
    total = fold(call, "add", term, [windows], taps, keepdim=False)
    count = ix.product(end - start for start, end in zip(starts, ends, strict=True))
    return each(call, lambda total: total / total.builder.index(count).cast(dtype), total)


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    rule(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_average_pool, _rank))
