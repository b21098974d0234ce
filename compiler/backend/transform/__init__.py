"""Prints a schedule for upstream MLIR: a Linalg payload, and a script in the transform dialect."""

from fusetune.compiler.backend.transform.module import LOWERING, SCHEDULING, print_transform

__all__ = ["LOWERING", "SCHEDULING", "print_transform"]
