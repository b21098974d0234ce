"""Reads Python functions by evaluating their source. `docs/evaluator.md` says how.

syntax/      walks the tree, and turns each step into a call
frozen.py    makes those calls at once, for `trace`
recording/   notes them as Python that checks what it assumes, and calls kernels
handlers/    what a recording knows of Python's own functions
recorded.py  decides what becomes of each call, for `jit`
"""
