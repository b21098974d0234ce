"""Fits the polynomials of the elementary functions, and prints the module that holds them.

python benchmarks/fit_polynomials.py > compiler/backend/math/coefficients.py
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from numpy.polynomial.chebyshev import chebval, chebvander
from scipy.optimize import linprog

mp.mp.dps = 70
GRID_POINTS = 300
Function = Callable[[mp.mpf], mp.mpf]


class Fit(NamedTuple):
    """`function(v)` is approximated by `offset(v) + factor(v) * P(v)` on an interval."""

    formula: str
    function: Function
    offset: Function
    factor: Function
    interval: tuple[float, float]
    terms: dict[str, int]  # for each dtype that uses the fit
    # The error in `function` that counts as a relative error of 1. By default, its value.
    unit: Function | None = None


def of_root(function: Function) -> Function:
    """An odd function of x, divided by x, in terms of z = x²."""
    return lambda z: function(mp.sqrt(z)) / mp.sqrt(z)


def one(_: mp.mpf) -> mp.mpf:
    return mp.mpf(1)


def zero(_: mp.mpf) -> mp.mpf:
    return mp.mpf(0)


def same(v: mp.mpf) -> mp.mpf:
    return v


def binade(v: mp.mpf) -> mp.mpf:
    """The power of two above `v`. An error relative to it is proportional to the error in ULP."""
    return mp.ldexp(1, mp.frexp(v)[1])


def sine_unit(z: mp.mpf) -> mp.mpf:
    """Strict around the peak, so that sines reach 1 and do not pass it."""
    x = mp.sqrt(z)
    return binade(mp.sin(x)) / x / (1 + 30 * mp.exp(-((50 * mp.cos(x)) ** 2)))


HALF_LN2 = 0.3466
LOG_RANGE = (0, 0.02944)  # of s², for s = (m - 1) / (m + 1) and m within a factor √2 of 1
twice_arctanh = of_root(lambda s: 2 * mp.atanh(s))

# fmt: off
FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r P(r)", mp.exp, one, same, (-HALF_LN2, HALF_LN2), {"f32": 5, "f64": 10},
        lambda r: binade(mp.exp(r)),
    ),
    "EXP2": Fit(
        "2^r = 1 + r P(r)", lambda r: 2**r, one, same, (-0.5, 0.5), {"f32": 5, "f64": 10},
        lambda r: binade(2**r),
    ),
    "EXPM1": Fit(
        "exp(r) - 1 = r + r² P(r)", mp.expm1, same, lambda r: r * r, (-HALF_LN2, HALF_LN2),
        {"f32": 5, "f64": 11},
    ),
    "COTH": Fit(
        "r coth(r) = 1 + z P(z)", lambda z: 1 / of_root(mp.tanh)(z), one, same,
        (0, HALF_LN2**2 / 4), {"f32": 2, "f64": 5},
    ),
    "LOG": Fit(
        "2 artanh(s) / s = 2 + z P(z)", twice_arctanh, lambda _: 2, same, LOG_RANGE,
        {"f32": 2, "f64": 6},
    ),
    "LOG_PRECISE": Fit(
        "2 artanh(s) / s = 2 + z P(z)", twice_arctanh, lambda _: 2, same, LOG_RANGE,
        {"f32": 3, "f64": 7},
    ),
    "LOG_TAIL": Fit(
        "2 artanh(s) / s = 2 + 2z/3 + z² P(z)", twice_arctanh, lambda z: 2 + 2 * z / 3,
        lambda z: z * z, LOG_RANGE, {"f32": 3, "f64": 7},
    ),
    "CBRT": Fit("cbrt(m) = P(m)", mp.cbrt, zero, one, (0.707, 1.415), {"f32": 5, "f64": 9}),
    "SIN": Fit(
        "sin(r) / r = 1 + z P(z)", of_root(mp.sin), one, same, (0, 1.571**2),
        {"f32": 4, "f64": 7}, sine_unit,
    ),
    "COT": Fit(
        "r cot(r) = 1 + z P(z)", lambda z: 1 / of_root(mp.tan)(z), one, same, (0, 0.79**2),
        {"f32": 4, "f64": 9},
    ),
    "ARCSIN": Fit(
        "arcsin(s) / s = 1 + z P(z)", of_root(mp.asin), one, same, (0, 0.25), {"f32": 5, "f64": 12}
    ),
    "ARCTAN": Fit(
        "arctan(t) / t = 1 + z P(z)", of_root(mp.atan), one, same, (0, 1), {"f32": 8, "f64": 20}
    ),
}
# fmt: on


def minimax(nodes: np.ndarray, targets: np.ndarray, weights: np.ndarray, terms: int) -> np.ndarray:
    """The Chebyshev series with the smallest largest weighted error at the nodes.

    A linear program in doubles solves for what is left over, until that no longer shrinks.
    """
    basis = chebvander(nodes, terms - 1) * weights[:, None]
    q, r = np.linalg.qr(basis.astype(float))
    level = np.ones((len(nodes), 1))
    constraints = np.block([[q, -level], [-q, -level]])
    series, left = np.zeros(terms, object), targets * weights
    while True:
        size = max(abs(left))
        scaled = (left / size).astype(float)
        best = linprog([0] * terms + [1], constraints, [*scaled, *-scaled], bounds=(None, None))
        step = np.linalg.solve(r, best.x[:-1]) * size
        series, left = series + step, left - basis @ step
        if best.fun > 0.01:
            return series


def solve(fit: Fit, dtype: str) -> tuple[list[float], float]:
    """The coefficients, lowest first, and the largest relative error.

    Each is rounded to the dtype before the higher ones are fitted, which then make up for it.
    """
    low, high = map(mp.mpf, fit.interval)
    nodes = np.array([mp.cos(mp.pi * (k + 0.5) / GRID_POINTS) for k in range(GRID_POINTS)])
    grid = (nodes + 1) * (high - low) / 2 + low
    targets = np.array([(fit.function(v) - fit.offset(v)) / fit.factor(v) for v in grid])
    weights = np.array([fit.factor(v) / (fit.unit or fit.function)(v) for v in grid])
    rounded = {"f32": np.float32, "f64": np.float64}[dtype]
    coefficients: list[float] = []
    for terms in range(fit.terms[dtype], 0, -1):
        at_zero = chebval((low + high) / (low - high), minimax(nodes, targets, weights, terms))
        coefficients.append(float(rounded(float(at_zero))))
        targets, weights = (targets - coefficients[-1]) / grid, weights * grid
    return coefficients, float(max(abs(targets * weights)))


def main() -> None:
    print('"""Minimax polynomials, lowest power first. z is the square of the argument.\n')
    print('Written by benchmarks/fit_polynomials.py.\n"""\n')
    print("from fusetune.compiler.ir.dtypes import DType\n\n# fmt: off")
    for name, fit in FITS.items():
        print(f"\n# {fit.formula}\n{name} = {{")
        for dtype in fit.terms:
            coefficients, error = solve(fit, dtype)
            texts = [f"{c:.9g}," if dtype == "f32" else f"{c!r}," for c in coefficients]
            width = 5 if dtype == "f32" else 3
            print(f"    DType.{dtype.upper()}: (  # error {error:.1e}")
            for start in range(0, len(texts), width):
                print(" " * 7, *texts[start : start + width])
            print("    ),")
        print("}")


if __name__ == "__main__":
    main()
