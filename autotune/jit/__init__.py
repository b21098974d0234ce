"""The decorator."""

from fusetune.autotune.jit.function import Jitted, jit

__all__ = ["Jitted", "jit"]
