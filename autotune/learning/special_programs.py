"""Random programs that give the rarer knobs something to do, and products with weights."""

import math
import types
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from fusetune.autotune.learning.programs import Author, Extents, named, written_by
from fusetune.autotune.tracing import trace
from fusetune.autotune.workload import Workload
from fusetune.compiler.ir.flow import Repeat

# A loop is traced with so many steps that it stays one. It is then given so few that the oracle
# checks them all, and that a timing covers them all.
_TRACED_STEPS, _STEPS = 1000, 8
_LOOP_SHARE = 0.18


def special_name(seed: int, number: int) -> str:
    return f"special_{seed}_{number}"


def special_workload(seed: int, number: int) -> Workload:
    """The same two numbers always give the same program."""
    name, data = special_name(seed, number), np.random.default_rng([seed, number, 1])
    author = _Specialist(f"{name} loop", lambda shape, dtype: data.random(shape).astype(dtype))
    if author.chance.random() >= _LOOP_SHARE:
        return written_by(_Specialist, name, data)
    function, arrays = author.time_steps()
    program = trace(function, *arrays)
    nodes = (replace(n, count=_STEPS) if isinstance(n, Repeat) else n for n in program.nodes)
    return Workload(named(replace(program, nodes=tuple(nodes)), name), None, [arrays])


class _Specialist(Author):
    def results(self) -> tuple[Any, ...]:
        themes = {
            self.stencils: 5,
            self.attention: 3,
            self.long_rows: 3,
            self.large_result: 3,
            self.huge_result: 1,
            self.layers: 3,
            self.many_operands: 2,
        }
        (theme,) = self.chance.choices(list(themes), list(themes.values()))
        return (theme(),)

    def stencils(self) -> Any:
        x = self.new(self._grid(self._size(60_000, 1_500_000)))
        for _ in range(self.chance.randint(2, 5)):
            x = self.stencil(x)
            x = self._cheap(x) if self.chance.random() < 0.4 else x
        return x

    def attention(self) -> Any:
        keys, depth = self._size(512, 8192), self._size(8, 96)
        queries = self._size(8, max(min(30_000_000 // (keys * depth), 800_000 // keys), 8))
        q, k = self.new((queries, depth)), self.new((keys, depth))
        scores = q @ k.T * depth**-0.5
        scores = scores + self.new((keys,)) if self.chance.random() < 0.3 else scores
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        values = self.new((keys, self._size(8, 96)))
        if self.chance.random() < 0.5:
            return weights @ values / weights.sum(-1, keepdims=True)
        return weights / weights.sum(-1, keepdims=True) @ values

    def long_rows(self) -> Any:
        length = self._size(1024, 400_000)
        x = self.new((self._size(2, 1_600_000 // length), length))
        x = self.function(x) if self.chance.random() < 0.4 else x
        match self.chance.randrange(4):
            case 0:
                return x.var(-1)
            case 1:
                return (x - x.mean(-1, keepdims=True)) / (x.std(-1, keepdims=True) + 0.1)
            case 2:
                top = x.max(-1, keepdims=True)
                return np.log(np.exp(x - top).sum(-1)) + top[:, 0]
        weights = np.exp(x - x.max(-1, keepdims=True))
        return (weights / weights.sum(-1, keepdims=True) * self.new((length,))).sum(-1)

    def large_result(self) -> Any:
        """Larger than most L2 caches."""
        x = self.new(self._grid(self._size(3 << 20, 14 << 20) // np.dtype(self.dtype).itemsize))
        return self.chance.choice((self.combine, self.stencil, self.rearrange))(self._cheap(x))

    def huge_result(self) -> Any:
        """Larger than many L3 caches. It takes few steps, as checking each one is slow."""
        shape = self._grid(self._size(36 << 20, 56 << 20) // np.dtype(self.dtype).itemsize)
        first = self.new(shape if self.chance.random() < 0.6 else (*shape[:-1], 1))
        return self.chance.choice((np.add, np.multiply))(first, self.new(shape[-1:]))

    def many_operands(self) -> Any:
        """More streams than a prefetcher follows, or than a cache has ways."""
        count = self._size(10, 64)
        elements = self._size(2 << 20, 64 << 20) // count // np.dtype(self.dtype).itemsize
        if self.chance.random() < 0.3:  # such arrays tend to share the caches' sets
            elements = 1 << elements.bit_length() - 1
        shape = self._grid(elements) if self.chance.random() < 0.4 else (elements,)
        x, factors = self.new(shape), self.chance.choice((1, 2, 3))  # a chain, or a tree
        for _ in range((count - 1) // factors):
            term = reduce(np.multiply, [self.new(shape) for _ in range(factors)])
            x = self.chance.choice((np.add, np.subtract, np.maximum))(x, term)
        return x

    def layers(self) -> Any:
        depth = self._size(16, 1024)
        x = self.new((self._size(1, min(100_000 // depth, 1000)), depth))
        for _ in range(self.chance.choice((1, 1, 2))):
            rows, depth = x.shape
            width = self._size(16, min(80_000_000 // x.size, 1_500_000 // depth, 400_000 // rows))
            numbers = np.random.default_rng(self.chance.getrandbits(32))
            weight = numbers.uniform(-1, 1, (depth + 1, width)).astype(self.dtype) * depth**-0.5
            x = x @ weight[1:] + weight[0]
            x = self.chance.choice((self.function, self.function, self.normalise))(x)
        return x

    def time_steps(self) -> tuple[Callable[..., Any], list[Any]]:
        """A function that steps the inside of a grid, and its arguments."""
        shape = self._grid(self._size(2_600_000, 6_000_000) // np.dtype(self.dtype).itemsize)
        reach = self.chance.choice((1, 1, 1, 2))

        def moved(along: int, step: int) -> tuple[slice, ...]:
            steps = (step * (axis == along) for axis in range(len(shape)))
            return tuple(slice(reach + s, n - reach + s) for s, n in zip(steps, shape, strict=True))

        axes = [0, *(n for n in range(1, len(shape)) if self.chance.random() < 0.85)]
        first, *others = (moved(axis, step) for axis in axes for step in (-reach, reach))
        inside, share = moved(0, 0), 0.6 / (len(others) + 1)
        has_source = self.chance.random() < 0.4

        def steps(u: Any, source: Any) -> Any:
            for _ in range(_TRACED_STEPS):
                around = u[first]
                for each in others:
                    around = around + u[each]
                own = source[inside] if has_source else u[inside]
                u[inside] = share * around + 0.4 * own
            return u

        # The loops of fusetune's own modules are never traced as loops.
        names = {"__name__": "random_program", "_TRACED_STEPS": _TRACED_STEPS}
        function = types.FunctionType(steps.__code__, names, None, (None,), steps.__closure__)
        return function, [self.new(shape) for _ in range(1 + has_source)]

    def _cheap(self, x: Any) -> Any:
        return self.chance.choice(_CHEAP)(x)

    def _grid(self, elements: int) -> Extents:
        """Of two or three dimensions, none of them short."""
        rank = self.chance.choice((2, 2, 2, 3))
        side = round(elements ** (1 / rank))
        inner = [self._size(max(side // (5 - rank), 32), side * (5 - rank)) for _ in range(1, rank)]
        return max(elements // math.prod(inner), 24), *inner


_CHEAP: tuple[Callable[[Any], Any], ...] = (
    lambda x: np.maximum(x, -0.5),
    lambda x: x * 0.6 - 0.1,
    lambda x: np.abs(x) * 0.5,
    lambda x: x / (2 + x * x),
)
