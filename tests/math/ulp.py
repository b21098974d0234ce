"""Runs one instruction through the compiler, and measures its error in ULP.

python tests/math/ulp.py          prints the first table in docs/numerics.md
python tests/math/ulp.py special  prints that of the special functions
python tests/math/ulp.py exp      tries one function on every float32
"""

import math
import sys

import mpmath
import numpy as np
import scipy.special

import fusetune
from fusetune.compiler.ir.borders import Interface
from fusetune.compiler.ir.builder import ProgramBuilder
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.ops import OPS
from fusetune.compiler.ir.scalar import apply
from fusetune.compiler.ir.trees import flat_tuple

UNARY = [
    "exp", "exp2", "expm1", "expit", "sinh", "cosh", "tanh",
    "log", "log2", "log10", "log1p", "arcsinh", "arccosh", "arctanh",
    "sin", "cos", "tan", "arcsin", "arccos", "arctan", "deg2rad", "rad2deg", "cbrt", "erf", "erfc",
]  # fmt: skip
BINARY = ["arctan2", "hypot", "power", "logaddexp", "logaddexp2"]

# Each special function, in mpmath.
SPECIAL = {
    "gamma": mpmath.gamma,
    "gammaln": lambda x: mpmath.loggamma(x).real,
    "psi": lambda x: mpmath.psi(0, x) if x > 0 else mpmath.psi(0, 1 - x) - _pi_cot_pi(x),
    "erfcx": lambda x: mpmath.erfc(x) * mpmath.exp(x * x) if x < 1e15 else 1 / (x * _root_pi()),
    "erfinv": mpmath.erfinv,
    "ndtr": mpmath.ncdf,
    "log_ndtr": lambda x: mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else _log_normal_tail(x),
    "ndtri": lambda p: _normal_quantile(p) if p < 0.5 else -_normal_quantile(1 - p),
    "logit": lambda p: mpmath.log(p / (1 - p)),
    "log_expit": lambda x: -mpmath.log1p(mpmath.exp(-x)),
    "exprel": lambda x: mpmath.expm1(x) / x,
    "i0": lambda x: mpmath.besseli(0, x),
    "xlogy": lambda x, y: x * mpmath.log(y),
    "xlog1py": lambda x, y: x * mpmath.log1p(y),
}
WIDER = {"f2": np.float64, "f4": np.float64, "f8": np.longdouble}


def compiled(op, *args):
    """The kernel of one instruction. Arguments that are NumPy scalars become its constants."""
    builder = ProgramBuilder()
    arrays = [arg for arg in args if arg.ndim]
    values = [builder.argument(DType.of(array.dtype), array.shape) for array in arrays]

    def build(body, *inputs):
        rest = iter(inputs)
        scalars = [next(rest) if a.ndim else body.constant(a, DType.of(a.dtype)) for a in args]
        return body.emit(op, DType.U8, *scalars) if op == "bitwise_count" else apply(op, *scalars)

    result = builder.elementwise(arrays[0].shape, values, build)
    interface = Interface(op, tuple("abc"[: len(arrays)]), flat_tuple(len(arrays)), 0)
    return fusetune.compile(builder.finish([result], interface), threads=1)


def compute(op, *args):
    return compiled(op, *args)(*(arg for arg in args if arg.ndim))


def both_signs(values):
    return np.concatenate([values, -values])


def special_values(dtype):
    info = np.finfo(dtype)
    ends = [info.smallest_subnormal, info.tiny, info.eps, 1 / info.eps + 1, info.max]
    return both_signs(np.array([0, 0.1, 0.5, 1, 1.5, 2, 3, 7, np.inf, np.nan, *ends], dtype))


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def random_patterns(rng, dtype, count):
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isnan(values), np.nan, values)  # C treats signalling NaNs differently


def neighbours(values, reach):
    patterns = values.view(f"i{values.itemsize}")
    steps = np.arange(-reach, reach + 1, dtype=patterns.dtype)
    return (patterns[:, None] + steps).ravel().view(values.dtype)


@np.errstate(all="ignore")
def samples(dtype, count, seed=0):
    """About 16 `count` arguments: any bits, ordinary ranges, and the places where rules switch."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    limits = np.array([info.max, info.tiny, info.smallest_subnormal], np.longdouble)
    thresholds = [*abs(np.log(limits)), *abs(np.log2(limits)), np.log(limits[0]) + np.log(2)]
    edges = np.array([*thresholds, 0.5, 1, 2**0.5, 0.5**0.5, info.tiny], dtype)
    quarter_turns = np.r_[1:200, 2 ** rng.uniform(7, 45, count // 3)].round()
    groups = [
        random_patterns(rng, dtype, 2 * count),
        *(rng.uniform(-end, end, count) for end in (0.6, 1, 2, 6, 30, 1.05 * thresholds[5])),
        both_signs(2 ** rng.uniform(-30, 45, count)),
        both_signs(1 + both_signs(2 ** rng.uniform(-info.nmant, 0, count // 4))),
        both_signs(rng.uniform(thresholds[1], thresholds[2], count // 2)),
        both_signs(info.tiny * 2 ** rng.uniform(-info.nmant, 4, count // 2)),
        both_signs(neighbours(edges, 20)),
        both_signs(neighbours((quarter_turns * np.arccos(np.longdouble(0))).astype(dtype), 1)),
    ]
    values = np.concatenate([special_values(dtype), *groups], dtype=dtype)
    return np.where(np.isnan(values), np.nan, values)


@np.errstate(all="ignore")
def sample_pairs(dtype, count):
    rng, x = np.random.default_rng(1), samples(dtype, count)
    largest_log = np.log(np.finfo(dtype).max)
    others = [
        rng.permutation(x),
        x * rng.uniform(-3, 3, len(x)),
        rng.integers(-40, 40, len(x)),
        rng.uniform(-1.2, 1.05, len(x)) * largest_log / np.log(abs(x)),  # powers of every size
    ]
    pairs = [all_pairs(special_values(dtype)), *((x, y) for y in others)]
    return [np.concatenate(side, dtype=dtype) for side in zip(*pairs, strict=True)]


def _precise_error_function(op, x):
    def precise(value):
        if not 0 < abs(value) < 28:
            return getattr(math, op)(value)
        return np.longdouble(str(getattr(mpmath, op)(value)))

    with mpmath.workdps(22):
        return np.array([precise(float(value)) for value in x], np.longdouble)


def _root_pi():
    return mpmath.sqrt(mpmath.pi)


def _pi_cot_pi(x):
    return mpmath.pi * mpmath.cospi(x) / mpmath.sinpi(x)


def _log_normal_tail(x):
    return mpmath.log(mpmath.ncdf(x)) if x > -1e15 else -x * x / 2


def _normal_quantile(p):
    start = scipy.special.ndtri(float(p))
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), (start, start - 1e-9))


@np.errstate(all="ignore")
def in_mpmath(op, *args):
    """A special function. Where the oracle says 0, an infinity or NaN, that stands."""
    values = reference(op, *args)
    rounded = values.astype(np.float64)
    with mpmath.workdps(40):
        for at in np.flatnonzero(np.isfinite(rounded) & (rounded != 0)):
            given = [mpmath.mpf(float(arg[at])) for arg in args]
            values[at] = np.longdouble(str(SPECIAL[op](*given))) if all(given) else values[at]
    return values


@np.errstate(all="ignore")
def special_samples(op, dtype, count):
    """`samples`, and more where this function has its zeros, poles, seams and tails."""
    if OPS[op].arity == 2:
        return sample_pairs(dtype, count // 4)
    rng, info = np.random.default_rng(2), np.finfo(dtype)

    def around(points):
        steps = rng.choice([-1, 1], 2 * count) * 2 ** rng.uniform(-info.nmant, -1, 2 * count)
        return rng.choice(points, 2 * count) + steps

    if op in ("gamma", "gammaln", "psi"):
        zeros = [1, 2, 1.4616321449683622, -0.5040830082644554, -1.5734984731623904]
        zeros += [-2.4570247382208006, -2.7476826467274127, -3.1435808883499800]
        groups = [around(zeros), around(np.arange(-40, 8) / 2), np.arange(-400, 400) / 2]
        ranges = [(0, 4), (-4, 0), (3, 9), (-20, -3), (-190, 175)]
    elif op in ("logit", "ndtri", "erfinv"):
        groups, ranges = [around([-1, 0, 0.5, 1])], [(0, 1), (0, 0.3), (0, 0.003), (0.997, 1)]
    else:
        groups, ranges = [], [(-1, 1), (-3, 3), (-10, 10), (-40, 40), (700, 720)]
    groups += [rng.uniform(*each, count) for each in ranges]
    return [np.concatenate([samples(dtype, count // 2), *groups], dtype=dtype)]


@np.errstate(all="ignore")
def cancelling_term(op, x):
    """At the zeros of gammaln and psi below -1, the error counts in ULP of this."""
    if op not in ("gammaln", "psi") or x.dtype != np.float64:
        return 0
    if op == "gammaln":
        return np.where((x < -2) & np.isfinite(x), 1, 0)
    return np.where((x < -1) & np.isfinite(x), np.fmax(scipy.special.psi(1 - x), 1), 0)


@np.errstate(all="ignore")
def reference(op, *args):
    if op in SPECIAL:  # the oracle's, which is held to mpmath
        return OPS[op].meaning(*args)
    wide = [arg.astype(WIDER[arg.dtype.str[1:]]) for arg in args]
    if op.startswith("erf") and args[0].dtype == np.float64:
        return _precise_error_function(op, *args)
    return (getattr(np, op, None) or getattr(scipy.special, op))(*wide)


@np.errstate(all="ignore")
def ulp_errors(got, want, floor=0):
    """Infinite where NaN, an infinity, a zero or a sign is wrong. `floor` bounds the ULP below."""
    info, rounded = np.finfo(got.dtype), want.astype(got.dtype)
    exponent = np.frexp(np.maximum(np.maximum(abs(want), floor), info.tiny))[1]
    errors = abs(got - want) / np.ldexp(want.dtype.type(1), exponent - 1 - info.nmant)
    must_match = ~np.isfinite(rounded) | (want == 0) & (floor == 0)
    errors = np.where(must_match, np.where(got == rounded, 0, np.inf), errors)
    wrong_sign = (np.signbit(got) != np.signbit(want)) & (floor == 0)
    errors = np.where(np.isnan(errors) | wrong_sign, np.inf, errors)
    return np.where(np.isnan(got) & np.isnan(want), 0, errors)


@np.errstate(all="ignore")
def worst_error(op, *args):
    """The largest error, and the arguments at which it occurs."""
    want, floor = reference(op, *args), cancelling_term(op, args[0])
    if op.startswith("logaddexp"):  # max(a, b) + log1p(…): where these cancel, the larger counts
        floor = np.fmax(abs(np.maximum(*args)), want - np.maximum(*args))
    errors = ulp_errors(compute(op, *args), want, floor)
    worst = errors.argmax()
    return float(errors[worst]), [float(arg[worst] if arg.ndim else arg) for arg in args]


def arguments(op, dtype, count):
    if op in SPECIAL:
        return special_samples(op, dtype, count)
    if op in BINARY:
        return sample_pairs(dtype, count // 4)
    is_slow = op.startswith("erf") and dtype == "f8"
    return [samples(dtype, count // 25 if is_slow else count)]


def sweep(op, chunk=1 << 18):
    """The largest error over every float32."""
    offsets = np.arange(chunk, dtype="u4")
    kernel = compiled(op, offsets.view("f4"))
    chunks = ((offsets + start).view("f4") for start in range(0, 1 << 32, chunk))
    return max(ulp_errors(kernel(x), reference(op, x)).max() for x in chunks)


def print_table():
    print("| function | f32 | f64 |\n| --- | --- | --- |")
    for op in UNARY + BINARY:
        errors = (worst_error(op, *arguments(op, dtype, 250_000))[0] for dtype in ("f4", "f8"))
        print(f"| `{op}` |", *(f"{math.ceil(10 * error) / 10} |" for error in errors), flush=True)


def special_error(op, dtype, count):
    """mpmath is slow, so it judges the arguments at which the oracle finds the largest errors."""
    args = special_samples(op, dtype, count)
    got = compute(op, *args)
    errors = ulp_errors(got, reference(op, *args), cancelling_term(op, args[0]))
    worst = np.argsort(errors)[-200:]
    args = [arg[worst] for arg in args]
    return ulp_errors(got[worst], in_mpmath(op, *args), cancelling_term(op, args[0])).max()


def print_special_table():
    print("| function | f32 | f64 |\n| --- | --- | --- |")
    for op in SPECIAL:
        errors = (special_error(op, dtype, 100_000) for dtype in ("f4", "f8"))
        print(f"| `{op}` |", *(f"{math.ceil(10 * error) / 10} |" for error in errors), flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["special"]:
        print_special_table()
    elif sys.argv[1:]:
        print(sweep(sys.argv[1]))
    else:
        print_table()
