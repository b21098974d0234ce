"""Sets the calling thread's floating-point mode, as `torch.set_flush_denormal` and C code do."""

import ctypes
import platform
from contextlib import contextmanager

# The word of fenv_t that holds MXCSR or FPCR, and each mode's bits in it.
_WORD, MODES = {
    "x86_64": (7, {"flush": 0x8040, "flush results": 0x8000, "up": 0x4000, "down": 0x2000}),
    "aarch64": (0, {"flush": 1 << 24, "up": 1 << 22, "down": 2 << 22}),
}[platform.machine()]
_LIBM = ctypes.CDLL("libm.so.6")


@contextmanager
def float_mode(name):
    before, during = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    _LIBM.fegetenv(before)
    during[:] = before
    during[_WORD] |= MODES[name]
    _LIBM.fesetenv(during)
    try:
        yield
    finally:
        _LIBM.fesetenv(before)
