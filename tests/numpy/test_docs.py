"""Run this file as a script to bring the table in docs/numpy.md up to date."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from fusetune.compiler.frontends.numpy.rules.numbers import MATH_FUNCTIONS
from fusetune.compiler.frontends.numpy.rules.ufuncs import NUMPY_UFUNCS, SCIPY_UFUNCS
from fusetune.compiler.frontends.numpy.tables import RULES

PAGE = Path(__file__).parents[2] / "docs" / "numpy.md"
MARK = "<!-- Generated from the rule tables by tests/numpy/test_docs.py. -->\n"


def table():
    rows = defaultdict(set, {"ufuncs": set(NUMPY_UFUNCS)})
    for function, rule in RULES.items():
        owner, name = getattr(function, "__objclass__", None), function.__name__
        if isinstance(function, np.ufunc):
            rows["ufuncs"].add(name)
        elif owner and name != "__call__":
            rows[f"members of `{owner.__name__}`"].add(name)
        elif not (owner or isinstance(function, type)) and function.__module__.startswith("numpy"):
            kind = getattr(rule.trace, "func", rule.trace).__module__.rpartition(".")[2]
            rows[kind].add(f"{function.__module__}.{name}".removeprefix("numpy."))
    rows = dict(sorted(rows.items(), key=lambda row: (row[0] != "ufuncs", "`" in row[0], row[0])))
    rows |= {"`scipy.special`": SCIPY_UFUNCS, "`math`": (*MATH_FUNCTIONS, "ceil", "floor")}
    lines = [f"| {kind} | `{'`, `'.join(sorted(names))}` |\n" for kind, names in rows.items()]
    return "".join(["| kind | names |\n", "| --- | --- |\n", *lines])


def test_the_table_lists_the_rules():
    assert PAGE.read_text("utf-8").partition(MARK)[2] == table(), __doc__


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(MARK)[0] + MARK + table(), "utf-8")
