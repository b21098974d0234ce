"""Random Python functions, with state, effects, branches, loops and errors.

They compute only what `jit` must get right to the bit.
"""

import re

WORLD = """\
import math
RATE, COUNT, LOG, CONFIG = 0.5, 0, [], {"gain": 2.0, "n": 2}
rng = np.random.default_rng(0)

class Box:
    shared = 1.5
    def __init__(self, w):
        self.w, self.n, self.k, self.items = w, 1, 0.25, []
    def __repr__(self):
        return repr(self.k)
    @property
    def loud(self):
        LOG.append("loud")
        return self.k * 2
    @property
    def twice(self):
        return self.w + self.w
    def scaled(self, a, by=3):
        self.n += 1
        return a * self.k + by

class Watch:
    def __init__(self, swallows):
        self.swallows = swallows
    def __enter__(self):
        LOG.append("enter")
        return 2
    def __exit__(self, kind, error, _):
        LOG.append(kind)
        return self.swallows

def numbers(n):
    for number in range(n):
        LOG.append(number)
        yield number

def meddle(a):
    "It has no source to follow, and changes what it can reach."
    exec("global RATE; RATE = -RATE; a += 1; TABLE[0] += 1", globals(), {"a": a})

def spare(a, s=1.0, *rest, n=1, **more):
    return a - s
"""

# {A} is an array, {F} a float, {I} an int, {C} a condition, {L} a list of arrays and {X} anything.
# In lower case they are variables. The first choices need nothing else.
_LEAVES = {
    "A": "a ; b ; c ; z ; x ; y ; box.w ; TABLE ; kept ; box.twice",
    "F": "u ; v ; s ; 0.5 ; 2.0 ; -1.25 ; 0.0 ; RATE ; box.k ; total ; CONFIG['gain'] ; box.shared",
    "I": "i ; j ; n ; 0 ; 1 ; 2 ; -1 ; 3 ; COUNT ; box.n ; CONFIG['n'] ; len(x) ; x.ndim",
    "C": "flag ; True ; s > 0 ; n == 2 ; l ; a is x ; LOG ; y is None",
    "L": "l ; box.items ; [a, b] ; [x] ; []",
    "X": "a ; u ; i ; l ; d ; None ; box ; x",
    "a": "a ; b ; c",
    "f": "u ; v",
    "i": "i ; j",
    "w": "a ; b ; c ; z ; x ; y ; box.w ; kept ; TABLE",
    "o": "+ ; - ; * ; /",
    "k": "0 ; -1 ; 1: ; :-1 ; ::-1 ; ... ; ::2 ; n ; i ; :n ; (..., 0) ; (..., j) ; None",
    "e": "ValueError ; IndexError ; ZeroDivisionError ; (KeyError, TypeError) ; Exception",
}
_EXPRESSIONS = {
    "A": """({A} {o} {A}) ; ({A} {o} {A}) ; ({A} {o} {F}) ; ({F} {o} {A}) ; ({A} {o} {I}) ; (-{A})
        ({A} * {F} + {A}) ; abs({A}) ; np.sqrt(abs({A})) ; ({A} ** 2) ; np.floor({A}) ; ({A} // 2)
        np.where({A} > {F}, {A}, {F}) ; np.where({A} < {A}, {F}, {A}) ; (np.maximum({A}, {F}) + 0)
        {A}[::-1] ; {A}[...] ; {A}.T.T ; {A}.copy() ; np.asarray({A}) ; np.array({A}) ; {A}[{k}]
        {A}.astype('f4') ; {A}.astype(float, copy=False) ; ({A} > {F}).astype(int) ; {A}.T
        (np.arange(4.0)[::-1] {o} {F})
        np.zeros_like({A}) ; np.ones(x.shape) ; np.full(x.shape, {F}) ; np.arange(x.shape[-1])
        ({A}.max(axis=0) + 0) ; ({A}.min(-1, keepdims=True) + 0) ; {A}.reshape(x.shape)
        {A}.ravel().reshape(x.shape) ; {A}[np.arange(len(x)) + {I}] ; {A}[{A} > {F}] ; np.sort({A})
        np.add({A}, {F}, out={w}) ; np.roll({A}, {I}) ; np.stack({L})[0] ; rng.random(x.shape)
        helper({A}) ; helper({A}, {F}) ; helper({A}, n={I}) ; helper(*[{A}, {F}], **dict(n=2))
        box.scaled({A}) ; box.scaled(by={I}, a={A}) ; (lambda t, m={F}: t * m + u)({A})
        ({A} if {C} else {A}) ; {L}[0] ; {L}[-1] ; d['p'] ; d.get('q', {A}) ; sum({L}, {A})
        sum(t * {F} for t in {L}) ; ({a} := {A}) ; np.broadcast_to({A}, x.shape) ; (+{A})
        np.concatenate([{A}[1:], {A}[:1]]) ; np.ascontiguousarray({A}) ; getattr(box, 'z', {A})""",
    "F": """({F} {o} {F}) ; ({F} {o} {I}) ; ({I} / {I}) ; (-{F}) ; abs({F}) ; max({F}, {F})
        ({A}.max() + 0) ; (np.min({A}) + 0) ; float({A}.ravel()[0]) ; ({A} > {F}).mean() ; box.loud
        {A}.flat[{I}] ; math.sqrt({F}) ; ({F} if {C} else {F}) ; ({F} or {F}) ; round({F}, 1)
        CONFIG.get('bias', {F}) ; rng.random() ; np.float32({F}) ; (float({F}) ** 2)
        float({I})""",
    "I": """({I} + {I}) ; ({I} - {I}) ; ({I} * {I} % 9) ; ({I} // {I}) ; ({I} % {I}) ; len({L})
        ({A} > {F}).sum() ; int({F}) ; {A}.shape[0] ; {A}.size ; len({A}) ; min({I}, {I})
        ({I} * 2 ** 70 // 2 ** 69) ; int({C} and 1 or 0) ; np.count_nonzero({A}) ; len(LOG)""",
    "C": """({F} < {F}) ; ({I} == {I}) ; ({I} < {I} <= {I}) ; (not {C}) ; ({C} and {C})
        ({C} or {C}) ; np.any({A} < {F}) ; ({A} > {F}).all() ; ({A} is {A}) ; (type({X}) is int)
        isinstance({X}, (float, np.ndarray)) ; hasattr({X}, 'shape') ; ('q' in d) ; ({I} in (0, 2))
        ({A}.dtype == 'f8') ; {A}.flags.c_contiguous ; all(t.ndim == 2 for t in {L})
        np.shares_memory({A}, {A}) ; ({A} is None) ; np.isscalar({X})""",
    "L": """[{A}, {A}] ; [t {o} {F} for t in {L}] ; [{A} * m for m in range({I} % 4) if m != {I}]
        ({L} + {L}) ; ([{A}] * 6)
        {L}[::-1] ; list({L}) ; [*{L}, {A}] ; list(d.values()) ; list({A}[:2])
        [t + m for m, t in enumerate({L})] ; [p - q for p, q in zip({L}, {L})]""",
    "X": """{A} ; {A} ; {A} ; {F} ; {I} ; {L} ; ({X}, {X}) ; dict(p={X}, q={X}) ; bool({C})
        f'[{F}] [{I}]' ; type({X}) ; {A}.shape ; {A}.dtype ; str({F})""",
}
_STATEMENTS = """{a} = {A} ; {a} = {A} ; {a} = {A} ; {a} = {A} {o} {A} ; {f} = {F} ; {i} = {I}
    {a}, {a} = {A}, {A} ; {a} = {a} = {A} ; {a}, *l = {L}[:8] ; l = {L}[:8]
    {f} += {F} ; {i} += {I}
    {w} {o}= {A} ; {w} {o}= {F} ; {w}[{k}] = {F} ; {w}[{k}] {o}= {F} ; {w}[...] = {A}
    {w}[{A} > {F}] = {F} ; {w}[1:] = {A}[:-1] ; {w}[{k}] = {A}[{k}] ; {w}[[0, n]] += 1
    LOG.append({X}) ; LOG.append({X}) ; print({X}) ; l.append({A}) ; box.items.append({A}) ; l.pop()
    box.w = {A} ; box.k = {F} ; box.n += 1 ; box.z = {A} ; RATE = {F} ; COUNT += 1 ; TABLE = {A}
    total += {F} ; kept = {A} ; d['q'] = {A} ; d = dict(d, p={A}) ; CONFIG['gain'] = {F}
    meddle({w}) ; del {a} ; assert {C}, {F} ; {X} ; box.items = l ; l += {L}[:2]
    np.copyto({w}, {A}) ; if {C}: raise ValueError({I}) ; if {C}: return {X} ; import math as m"""
_BLOCKS = [
    ["if {C}:"], ["if {C}:", "else:"], ["if {C}:", "elif {C}:", "else:"],
    ["for {i} in range({I} % 5):"], ["for {i} in range(3):", "else:"],
    ["for {a} in ({L} * 4)[:7]:"],
    ["for {i}, ({a}, _) in enumerate(zip(reversed([x, y] * 4), {L} * 6)):"],
    ["for _ in dict(d):"],
    ["for {i} in numbers(2):"], ["for _ in range(70 * flag):"], ["for {a} in x:"],
    ["while (fuel := fuel - 1) > 0 and {C}:"],
    ["try:", "except {e}:"], ["try:", "finally:"], ["try:", "except {e} as error:", "else:"],
    ["try:", "except {e}:", "except Exception:", "finally:"],
    ["with Watch({C}) as {i}:"], ["with np.errstate(all='ignore'):"],
    ["with np.errstate(divide='raise', invalid='raise'):"],
    ["match {I}:\n case 1 | 2:", " case _:"],
]  # fmt: skip
_START = """\
global RATE, COUNT, TABLE
nonlocal total, kept
a, b, c, z, u, v, i, j = x, x * 2, y, np.ones((3, 4)), s, 1.5, n, 0
l, d, fuel = [y], {'p': x}, 4"""


def random_source(draw):
    """A module. `make()` gives the function, and one that shows the variables around it."""
    draw.section("helper")
    helper = _Writer(draw, "helper", can_help=False).body(0, 2)
    main = _Writer(draw, "main", can_help=True).body(1, 7)
    lines = [
        "def make(box):",
        " global helper",
        " total, kept = 0.0, box.w * 3",
        " def helper(x, s=2.0, n=1):",
        "  y, flag = x + 1, n > 1",
        *(f"  {line}" for line in helper),
        " def function(x, y, n, s, box, flag=False):",
        *(f"  {line}" for line in main),
        " return function, lambda: (total, kept)",
    ]
    return "\n".join([*lines, ""])


class _Writer:
    def __init__(self, draw, name, can_help):
        self._draw, self._name, self._can_help, self._count = draw, name, can_help, 0

    def body(self, least, most):
        self._draw.section(self._name)
        lines = self._block(self._draw.between(least, most), depth=0, jumps=[])
        self._draw.section(f"{self._name} result")
        result = self._filled("{X}, {A}" if self._can_help else "{A}", 2)
        return [*_START.splitlines(), *lines, f"return {result}"]

    def _block(self, count, depth, jumps):
        lines = []
        for _ in range(count):
            self._count += 1
            if self._draw.section(f"{self._name} {self._count}"):
                lines += self._statement(depth, jumps)
        return lines or ["pass"]

    def _statement(self, depth, jumps):
        draw = self._draw
        if jumps and draw.chance(0.15):
            return [self._filled(f"if {{C}}: {draw.one_of(jumps)}", 1)]
        if depth > 1 or not draw.chance(0.3):
            return [self._filled(draw.one_of(_choices(_STATEMENTS)), draw.below(3))]
        clauses = [(self._filled(n, 1), draw.between(1, 2)) for n in draw.one_of(_BLOCKS)]
        lines = []
        for header, count in clauses:
            inner = ["break", "continue"] * header.startswith(("for", "while"))
            inner += ["raise", "raise KeyError(1) from None"] * header.startswith("except")
            body = self._block(count, depth + 1, [*jumps, *inner])
            lines += [*header.splitlines(), *(f"  {line}" for line in body)]
        return lines

    def _filled(self, template, depth):
        is_text = template.startswith("f'")

        def part(found):
            kind = found[1]
            is_leaf = is_text or kind.islower() or not depth or self._draw.chance(0.3)
            choices = _choices((_LEAVES if is_leaf else _EXPRESSIONS)[kind])
            choices = [n for n in choices if self._can_help or "helper" not in n]
            chosen = self._draw.one_of([n for n in choices if not (is_text and "'" in n)])
            return f"{{{chosen}}}" if is_text else self._filled(chosen, depth - 1)

        return re.sub(r"\{(\w)\}", part, template)


def _choices(text):
    return [each.strip() for each in re.split(r" ; |\n", text)]
