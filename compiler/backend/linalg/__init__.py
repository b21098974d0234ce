"""Prints a program as MLIR's Linalg on tensors. It needs no MLIR bindings."""

from fusetune.compiler.backend.linalg.function import print_mlir

__all__ = ["print_mlir"]
