"""Random functions of loops, branches and updates, with and without `jit`.

They use only arithmetic that is exact in any order, so all must agree to the bit: values, types,
layouts, errors, and which arrays are the same memory.
"""

from dataclasses import dataclass

import numpy as np

import fusetune
from fusetune.compiler.errors import CheckError
from fusetune.compiler.oracle.interpreter import interpret
from support.behaviour import assert_alike, module_of, no_fallback, outcome, portrait

_HEAD = """
import math
def helper(v, w):
    if v > w:
        return v - w
    for _ in range(5):
        w = w / 2 + v
    return w
def function(x, y, a, p, n, s, rng, log):
    z, b, t, u, i, j, m, kept = x * 2, a + 1, 0.0, s, 0, 1, p[0], []
    size, fuel = len(x), 40
"""
_SETTING = """
data = np.random.default_rng(1)
def numbers(*shape): return data.integers(-8, 9, shape) / 4
"""
_VECTORS, _MATRICES, _FLOATS, _INTS = "xyz", "ab", "tu", "ijm"
_FIRSTS = [
    "numbers(size)", "numbers(size)", "numbers(size)", "numbers(2 * size)[::2]",
    "numbers(size).astype('f4')", "numbers(size)[::-1]",
]  # fmt: skip
_SECONDS = [*_FIRSTS[:3] * 3, "x", "x[::-1]", "np.broadcast_to(0.5, size)"]
_SQUARES = ["numbers(size, size)"] * 3 + ["numbers(size, size).T"]
_SCHEDULES = [
    None, None, None, fusetune.Schedule(), fusetune.Schedule(edges={"*": "materialise"}),
    fusetune.Schedule(tile_sizes=(3, 4), tail="overlap", parallel=True),
    fusetune.Schedule(tile_sizes=(2,), edges={"*": "tile"}, tail="peel"),
    fusetune.Schedule(tile_sizes=(4, 2), tail="pad", vector_width=4),
]  # fmt: skip


class _Writer:
    """Each `$x` in a template is drawn: see `_fill`."""

    def __init__(self, draw):
        self.draw, self.steps, self.depth, self.room = draw, [], 0, 7

    def text(self, choices, room=2):
        template, *parts = self.draw.one_of(choices).split("$")
        return template + "".join(self._fill(part[0], room - 1) + part[1:] for part in parts)

    def _fill(self, letter, room):
        names = {"v": _VECTORS, "m": _MATRICES, "f": _FLOATS, "i": _INTS}
        if letter in names:
            return self.draw.one_of(names[letter])
        if letter == "k":
            return self.draw.one_of([*self.steps[::-1] * 4, "1", "-1", "size - 2"])
        simple, others = _EXPRESSIONS[letter]
        return self.text(simple + others if room > 0 else simple, room)

    def block(self, most):
        self.depth += 1
        lines = [line for _ in range(self.draw.between(1, most)) for line in self.statement()]
        self.depth -= 1
        return [f"    {line}" for line in lines]

    def statement(self):
        kind = self.draw.below(20) if self.depth < 4 and self.room > 0 else 0
        self.room -= 1
        if kind < 13:
            return [self.text(_STATEMENTS, 3)]
        if kind < 16:
            lines = [f"if {self.text(['$C'], 3)}:", *self.block(2)]
            lines += [f"    {self.text(_JUMPS)}"] * (bool(self.steps) and self.draw.chance(0.4))
            return lines + (["else:", *self.block(2)] if self.draw.chance(0.4) else [])
        return self.loop() if len(self.steps) < 3 else [self.text(_STATEMENTS, 3)]

    def loop(self, most=3):
        step = f"k{len(self.steps)}"
        header = self.text(_LOOPS).replace("#", step)
        self.steps.append("fuel % size" if header.startswith("while") else step)
        lines = [header, *["    fuel -= 1"] * header.startswith("while"), *self.block(most)]
        self.steps.pop()
        return lines + (["else:", *self.block(1)] if self.draw.chance(0.06) else [])


_EXPRESSIONS = {
    "K": (["$k"] * 5 + ["$k - 1", "p[$k]"], ["($I) % size", "($k + 1) % size", "$i", "-1 - ($k)"]),
    "I": (
        ["$i", "$k", "2", "p[$k]", "n"],
        ["($I + $I)", "($I - $I)", "($I // 2)", "($I * 3 % 7)", "min($I, $I)", "abs($I)",
         "$v.argmax()", "int($v[$K])", "($I if $C else $I)", "len($v[$K:])", "($V > 0).sum()"],
    ),
    "F": (
        ["$f", "$v[$K]", "$v[$K]", "$m[$K, $K]", "0.5", "s"],
        ["($F + $F)", "($F - $F)", "($F * $F / 4)", "($F / ($F + 0.3))", "max($F, $F)", "abs($F)",
         "($F if $C else $F)", "($F + $I)", "helper($F, $F)", "float($F)", "(0.1 + $V.max())",
         "math.sqrt(abs($F))", "(np.floor($v[$K:$K].clip(-9, 9)).sum() + 0.5)", "$m[$K][$K]",
         "rng.random()", "(($v[p[:$K]] > 0).sum() / 2)"],
    ),
    "V": (
        ["$v", "$v", "$m[$K]", "$m[:, $K]"],
        ["($V + $V)", "($V - $F)", "($V * $V / 4)", "np.roll($V, 1)", "$V[::-1]", "$V[p]",
         "np.where($V > 0, $V, $F)", "$V.copy()", "(0.1 + $M.max(0))", "np.sort($V + 0.1)",
         "np.zeros(size)", "rng.integers(0, 9, size)", "($V if $C else $V)"],
    ),
    "M": (["$m", "$m.T"], ["($M + $V)", "($M / 2 - $M)", "np.outer($V, $V)", "$M.copy()"]),
    "C": (
        ["$F > $F", "$I < $I", "$k % 2 == 0", "$F < 0"],
        ["($C and $C)", "($C or $C)", "not $C", "($V > 1).any()", "0 < $I <= 3", "$I"],
    ),
}  # fmt: skip
_STATEMENTS = [
    "$v[$k] = $F", "$v[$K] = $F", "$v[$K] += $F", "$m[$k, $k] = $F", "$m[$K, $K] -= $F", "$f = $F",
    "$f += $F", "$i = $I", "$i += 1", "$v = $V / 2", "$v = $V", "$v += $V", "$v *= 0.5",
    "$v[:] = $V", "$m[$k] = $V", "$m[$K] -= $V", "$m[:, $K] = $V", "$m = $M / 2", "$m -= $M",
    "$v[1:-1] = $V[2:] - $V[:-2]", "$v[1:] += $V[:-1]", "$v[$K:] = $F", "$v[$K:$K] *= 2",
    "$m[1:-1, 1:] = $M[2:, :-1] + $M[1:-1, 1:]", "$m[$K:, $K:] /= 2", "$v[::2] = $V[::-2]",
    "x, y = y, x", "x, y, z = y, z, x", "z, x = x, z", "a, b = b, a", "t, u = u, t + u",
    "$v[$K], $v[$K] = $v[$K], $v[$K]", "kept.append($F)", "log.append($I)", "kept.append($V + 1)",
    "p[$K] = $I % size", "np.add($V, $V, out=$v)", "$v[$V > 0] = $F", "assert $I < 30", "new = $F",
    "$v[p] = $V", "np.add.at($v, p, $V)", "$v[x > 0] += $F", "$v = $V.astype('f4')",
]  # fmt: skip
_JUMPS = [
    "break", "break", "continue", "continue", "return $F, $v", "raise ValueError($I)",
    "$v = None; break", "del $v; break",
]  # fmt: skip
_LOOPS = [
    "for # in range(size):", "for # in range(size):", "for # in range(n):", "for # in p:",
    "for # in range(1, size - 1):", "for # in range(size - 1, -1, -2):", "for # in range($K):",
    "for # in range($K, size):", "for #, $f in enumerate($v):", "for # in reversed(range(n)):",
    "for #, $f in zip(p, $v[1:]):", "while fuel > 0 and $C:", "while fuel > 33:",
    "for # in (0, 2):",
]  # fmt: skip
_RESULTS = ["x", "y", "z", "z + 1", "a", "b", "t", "u", "i", "j", "m", "kept", "k0", "new"]


@dataclass(frozen=True)
class LoopCase:
    source: str
    calls: tuple[str, ...]
    schedule: fusetune.Schedule | None

    @staticmethod
    def drawn(draw):
        writer, lines = _Writer(draw), []
        for number in range(2):
            if draw.section(f"loop {number}") and (not number or draw.chance(0.25)):
                lines += writer.loop(4) + writer.statement() * draw.chance(0.3)
        draw.section("calls")
        known = [each for each in _RESULTS if each != "new" or "new" in "".join(lines)]
        lines.append(f"return {', '.join(draw.several(lambda: draw.one_of(known), 1, 4))}")
        given = [draw.one_of(each) for each in (_FIRSTS, _SECONDS, _SQUARES)]
        sizes = draw.one_of([[9], [9, 9], [20], [70], [70], [6, 7, 11]])
        calls = tuple(
            f"size = {size}; x = {given[0]}; y = {given[1]}; a = {given[2]}; "
            f"p = data.integers(0, size, size); n = {draw.one_of([5, 6, 0, 1, 7])}; "
            f"s = {draw.one_of([0.5, 0.0, -2.0])}"
            for size in sizes
        )
        source = _HEAD + "".join(f"    {line}\n" for line in lines)
        return LoopCase(source, calls, draw.one_of(_SCHEDULES))

    def check(self):
        """Gives the jitted function."""
        made = []

        def jit(function):
            made.append(fusetune.jit(function, cache=False, schedule=self.schedule))
            return made[0]

        wanted = self._history(lambda function: function)
        with no_fallback():
            got = self._history(jit)
        assert_alike(got, wanted)
        for kernel in made[0].kernels[:1]:
            _check_against_the_oracle(kernel)
        return made[0]

    def _history(self, jit):
        names = module_of(self.source + _SETTING, rng=np.random.default_rng(2), log=[])
        function, lines = jit(names["function"]), []
        for number, call in enumerate(self.calls):
            exec(call, names)
            args = [names[name] for name in ("x", "y", "a", "p", "n", "s", "rng", "log")]
            seen = {"outcome": outcome(function, *args), "args": args[:4], "log": args[-1]}
            lines += portrait({number: seen, "rng": names["rng"].bit_generator.state})
        return lines

    def __str__(self):
        body = self.source.removeprefix(_HEAD)
        return "\n".join([body, *self.calls, f"schedule: {self.schedule}"])


def _check_against_the_oracle(kernel):
    """On other data, and after a trip through JSON."""
    program = fusetune.Program.from_json(kernel.program.to_json())
    if not program.has_flow or any(strides for _, strides in program.arguments):
        return
    if program.estimate(sum(value.size for value, _ in program.arguments)) > 500:
        return
    data = np.random.default_rng(3)
    shapes = ((v.dtype.numpy, [*map(program.estimate, v.shape)]) for v, _ in program.arguments)
    arrays = [np.asarray(data.integers(0, 5, shape), dtype) for dtype, shape in shapes]
    results = [outcome(run, arrays)[0] for run in (kernel.run, lambda a: interpret(program, a))]
    if not all(isinstance(each, CheckError) for each in results):
        assert_alike(*(portrait([each.copy() for each in found]) for found in results))
