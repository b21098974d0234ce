"""The decorator. `docs/evaluator.md` says how its parts work together."""

from fusetune.autotune.jit.function import Jitted, jit

__all__ = ["Jitted", "jit"]
