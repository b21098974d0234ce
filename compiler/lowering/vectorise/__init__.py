"""Vectorise and unroll: an op on a tile becomes loops of explicit vector instructions."""

from fusetune.compiler.lowering.vectorise.nest import vectorise

__all__ = ["vectorise"]
