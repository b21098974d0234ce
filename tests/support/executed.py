"""Counts the instructions that lowered code runs, by going through its loops."""

from collections import Counter

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.loops import Let, Loop, When, Write


def executed(block, values):
    counts = Counter()
    for each in block:
        if isinstance(each, Loop):
            start, stop = ix.evaluate(each.start, values), ix.evaluate(each.stop, values)
            steps = range(start, stop, each.step)
            is_innermost = not any(isinstance(inner, Loop | When) for inner in each.body)
            for at in steps[:1] if is_innermost else steps:
                inside = values | {each.variable: at, each.size: min(each.step, stop - at)}
                for name, count in executed(each.body, inside).items():
                    counts[name] += count * (len(steps) if is_innermost else 1)
        elif isinstance(each, When):
            if all(ix.evaluate(condition, values) >= 0 for condition in each.conditions):
                counts += executed(
                    each.body, values | {each.variable: ix.evaluate(each.value, values)}
                )
        elif isinstance(each, Write):
            counts.update(stores=1, masked_stores=bool(each.mask))
        elif isinstance(each, Let) and each.op == "load":
            counts.update(loads=1, masked_loads=bool(each.args))
        elif isinstance(each, Let):
            counts[each.op] += 1
    return counts
