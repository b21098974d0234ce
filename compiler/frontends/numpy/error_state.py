"""Whether NumPy would do more about a floating-point error than warn of it."""

from typing import Any

import numpy as np
from numpy._core.umath import _extobj_contextvar

QUIET_MODES = "ignore", "warn"

_state = _extobj_contextvar.get
_last_quiet: Any = None


def errors_are_quiet() -> bool:
    """`np.geterr` takes longer than a small kernel, so it is asked once for each `np.errstate`."""
    global _last_quiet
    if (state := _state()) is _last_quiet:
        return True
    if not all(mode in QUIET_MODES for mode in np.geterr().values()):
        return False
    _last_quiet = state
    return True
