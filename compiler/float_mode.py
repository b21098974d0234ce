"""Constants are worked out in the default floating-point mode, whatever the caller's is.

Programs and their code outlive the mode that they were made in, in memory and on disk.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_C = ctypes.PyDLL(None)
_DEFAULT = getattr(_C, "_FE_DFL_ENV", ctypes.c_void_p(-1))  # FE_DFL_ENV on macOS, and on Linux


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Subnormals are kept, and results round to the nearest."""
    callers = (ctypes.c_uint64 * 8)()  # room for a fenv_t
    _C.fegetenv(callers)
    _C.fesetenv(_DEFAULT)
    try:
        yield
    finally:
        _C.fesetenv(callers)
