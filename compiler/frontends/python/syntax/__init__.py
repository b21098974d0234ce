"""Walks a function's syntax tree. What its values mean is up to a `World`."""
