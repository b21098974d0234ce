"""One random Python function, called several times in a changing world, with and without `jit`."""

from dataclasses import dataclass

import numpy as np

import fusetune
from support.behaviour import assert_alike, module_of, no_fallback, outcome, portrait
from support.random_python import WORLD, random_source

_CHANGES = [
    "pass", "pass", "RATE += 0.25", "TABLE = TABLE * 2", "TABLE[0] = -3", "box.k = 3",
    "pass", "Box.shared = 7.5",
    "box.w = box.w[::-1]", "CONFIG['bias'] = 1.0", "helper = spare", "LOG.clear()",
    "box.items.clear()", "Box.scaled = lambda self, a, by=0: a - by", "np.seterr(divide='raise')",
    "helper.__defaults__ = (3.0, 2)[-len(helper.__defaults__):]", "abs = np.negative",
]  # fmt: skip
_ARRAYS = [
    "fresh()", "fresh()", "fresh()", "fresh()", "x", "np.asfortranarray(fresh())", "fresh()[::-1]",
    "fresh().astype('f4')", "(fresh() * 4).astype(int)", "box.w", "x[::-1]", "fresh()[0]",
    "np.repeat(fresh(), 2, -1)[..., ::2]", "fresh().astype('>f8')", "np.broadcast_to(TABLE, shape)",
]  # fmt: skip
_SHAPES = [(3, 4), (4, 4), (5, 4), (2, 4), (1, 4), (4,), (6, 4)]
_SETTING = """
data = np.random.default_rng(1)
def fresh(): return data.integers(-8, 9, shape) / 4
TABLE, x, y, box, n, s, flag = np.arange(4.0), fresh(), fresh(), Box(fresh()), 1, 0.5, False
function, variables = make(box)
"""


@dataclass(frozen=True)
class PythonCase:
    source: str
    calls: tuple[str, ...]  # each sets the arguments, and may change the world
    compiles_all: bool  # even what NumPy does as fast

    @staticmethod
    def drawn(draw):
        source, calls = random_source(draw), []
        draw.section("calls")
        compiles_all, varies = draw.chance(0.92), draw.chance(0.25)
        x, y = draw.one_of(_ARRAYS), draw.one_of(_ARRAYS)
        for number in range(draw.between(2, 6)):
            if draw.section(f"call {number}") or not number:
                if draw.chance(0.15):
                    x, y = draw.one_of(_ARRAYS), draw.one_of(_ARRAYS)
                shape = draw.one_of(_SHAPES if varies else _SHAPES[:1])
                n, s = draw.one_of([1, 2, 0, 3, -1, 7]), draw.one_of([0.5, 2.0, -1.0, 0.0, 1])
                given = f"x = {x}; y = {y}; n, s, flag = {n}, {s}, {draw.chance(0.3)}"
                resize = "; box.w = fresh()" * varies
                calls.append(f"shape = {shape}{resize}; {given}; {draw.one_of(_CHANGES)}")
        return PythonCase(source, tuple(calls), compiles_all)

    def check(self):
        options = {"schedule": fusetune.Schedule()} if self.compiles_all else {}
        wanted = self._history(lambda function: function)
        with no_fallback():
            got = self._history(fusetune.jit(cache=False, threads=1, **options))
        assert_alike(got, wanted)

    def _history(self, jit):
        names = module_of(f"{WORLD}\n{self.source}{_SETTING}", shape=_SHAPES[0])
        function, lines = jit(names["function"]), []
        with np.errstate():
            for number, call in enumerate(self.calls):
                outcome(exec, call, names)
                args = [names[name] for name in ("x", "y", "n", "s", "box")]
                seen = {"outcome": outcome(function, *args, flag=names["flag"]), "args": args}
                seen |= {n: names[n] for n in ("RATE", "COUNT", "LOG", "CONFIG", "TABLE")}
                seen |= {"variables": names["variables"](), "errors": np.geterr()}
                seen["rng"] = names["rng"].bit_generator.state
                lines += portrait({number: seen})
        return lines

    def __str__(self):
        return "\n".join([self.source, *self.calls, f"compiles all: {self.compiles_all}"])
