"""Lays out a picture of the fusion: kernels from top to bottom, and their passes side by side."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from fusetune.autotune.reporting.describing import work_of
from fusetune.compiler.ir.borders import Value
from fusetune.compiler.ir.structured import Reshape
from fusetune.compiler.pipeline import Plan

_MOST_KERNELS, _MOST_PASSES = 24, 5
_ROW, _LINE_LENGTH = 92, 20


class KernelCard(NamedTuple):
    top: int
    title: str
    passes: list[list[str]]  # the lines of text in each


class Picture(NamedTuple):
    height: int
    kernels: list[KernelCard]
    arrows: list[tuple[int, int]]  # the tops of two kernels, between which an array goes by memory
    left_out: int


def draw_groups(planned: Plan, seconds: Sequence[float], most: int = _MOST_KERNELS) -> Picture:
    """`seconds` are those of each kernel."""
    program, total = planned.partition.program, sum(seconds)
    groups = [each.plan.group for each in planned.kernels]
    boxes, arrows, written = [], set(), dict[Value, int]()
    for number, group in enumerate(groups[:most]):
        top, texts = number * _ROW, [", ".join(work_of(op)) or "copy" for op in group.ops]
        if len(texts) > _MOST_PASSES:
            texts[_MOST_PASSES - 2 : -1] = [f"{len(texts) - _MOST_PASSES + 1} more passes"]
        shape = "×".join(str(program.estimate(bound)) for bound in group.root.bounds)
        title = f"Kernel {number + 1}" + f" over {shape}" * bool(shape)
        if seconds[number] and len(groups) > 1:
            title += f", {seconds[number] / total:.0%} of the time"
        passes = [
            textwrap.wrap(each, _LINE_LENGTH, max_lines=3, placeholder=" …") for each in texts
        ]
        boxes.append(KernelCard(top, title, passes))
        own = {value for op in group.ops for value in op.results}
        for value in {value for op in group.ops for value in op.reads} - own:
            while isinstance(producer := program.producers.get(value), Reshape):
                value = producer.source
            if value in written:
                arrows.add((written[value], top))
        written |= dict.fromkeys(group.root.results, top)
    return Picture(len(boxes) * _ROW, boxes, sorted(arrows), len(groups) - len(boxes))
