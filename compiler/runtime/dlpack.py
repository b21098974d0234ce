"""NumPy's view of an argument that comes from another library."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.ir.dtypes import Array


def from_dlpack(leaf: Any) -> Any:
    """An array over a tensor's own memory. Any other leaf stays as it is."""
    if isinstance(leaf, np.ndarray | np.generic) or not hasattr(type(leaf), "__dlpack__"):
        return leaf
    name = type(leaf).__name__
    if getattr(leaf, "requires_grad", False):
        raise ArgumentError(f"a {name} requires gradients, which would be lost: call .detach()")
    try:
        array = np.from_dlpack(leaf)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        place = f" on {leaf.device}" if hasattr(leaf, "device") else ""
        raise ArgumentError(f"NumPy cannot read a {name}{place} through DLPack: {error}") from error
    if array.size and not _is_stored(leaf, array):
        raise ArgumentError(f"a {name} has no memory that holds its elements: pass a plain tensor")
    if hasattr(leaf, "is_neg") and leaf.is_neg():
        # PyTorch keeps this sign beside the memory, and DLPack drops it.
        array = np.negative(array, out=np.empty_like(array))
        array.flags.writeable = False  # a write to the copy would be lost
    return array


def _is_stored(tensor: Any, array: Array) -> bool:
    """PyTorch also exports fake, wrapped, freed and all-zero tensors, with a pointer to nothing."""
    if not hasattr(tensor, "untyped_storage"):
        return not array.flags.owndata  # for a null pointer, NumPy allocates
    try:
        storage = tensor.untyped_storage()
        start: int = storage.data_ptr()
    except RuntimeError:
        return False
    low, high = byte_bounds(array)
    return 0 < start <= low and high <= start + storage.nbytes()
