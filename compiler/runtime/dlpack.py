"""NumPy's view of an argument that comes from another library."""

from typing import Any

import numpy as np

from fusetune.compiler.errors import ArgumentError

_CPU = 1  # in DLPack's list of devices


def from_dlpack(leaf: Any) -> Any:
    """An array over a tensor's own memory. Any other leaf stays as it is."""
    if isinstance(leaf, np.ndarray | np.generic) or not hasattr(type(leaf), "__dlpack__"):
        return leaf
    name = type(leaf).__name__
    if getattr(leaf, "requires_grad", False):
        raise ArgumentError(f"a {name} requires gradients, which would be lost: call .detach()")
    try:
        if not hasattr(leaf, "__dlpack_device__") or leaf.__dlpack_device__()[0] == _CPU:
            return np.from_dlpack(leaf)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"NumPy cannot read a {name} through DLPack: {error}") from error
    device = getattr(leaf, "device", "another device")
    raise ArgumentError(f"a {name} is on {device}: move it to the CPU")
