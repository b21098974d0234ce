"""The error function and its complement."""

from fusetune.compiler.backend.math import coefficients
from fusetune.compiler.backend.math.exponential import precise_exp_parts, scale
from fusetune.compiler.backend.math.floats import at_most, fma, polynomial, with_sign_of
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.scalar import Scalar, select

# From here on, erf rounds to 1 and erfc to 0.
ERF_END = {DType.F32: 4.0, DType.F64: 6.0}
ERFC_END = {DType.F32: 10.1, DType.F64: 27.3}


def erf(x: Scalar) -> Scalar:
    """1 - (1 - w)⁸. The eighth root of erfc is gentle enough for one polynomial, with no exp."""
    a = at_most(abs(x), ERF_END[x.dtype])
    value = fma(a, polynomial(a, coefficients.ERF[x.dtype]), a)  # 8w
    # Each step turns w into 1 - (1 - w)², without cancellation and never above 1. Holding
    # 8w, 4w, 2w and then w keeps all the bits of a subnormal.
    for multiple in (8, 4, 2):
        value = fma(value * (-0.5 / multiple), value, value)
    return with_sign_of(x, value)


def erfc(x: Scalar) -> Scalar:
    """exp(-x²) / (1 + 2x), times a factor that stays between 1 and 1.3."""
    a = at_most(abs(x), ERFC_END[x.dtype])
    u = a / (a + 3)
    excess = u * polynomial(u - 0.5, coefficients.ERFC[x.dtype])
    square = a * a
    gauss, rounded = precise_exp_parts(-square, fma(-a, a, square))
    tail = scale(fma(gauss, excess, gauss) / fma(a, 2, 1), rounded)
    return select(x < 0, 2 - tail, tail)
