"""A program's code for one of a library's targets."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from fusetune.compiler import pipeline
from fusetune.compiler.backend.emit import emit_routine
from fusetune.compiler.backend.frame import MOST_CHECKS
from fusetune.compiler.backend.jit import optimised
from fusetune.compiler.backend.writer import LlvmModule
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.program import Program
from fusetune.compiler.pipeline import Lowered
from fusetune.compiler.planning.buffers import constants
from fusetune.compiler.runtime.standalone.cpus import function_attributes
from fusetune.compiler.runtime.standalone.signature import c_name
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target

_DEFINITION = re.compile(r"^(define .*) \{$", re.MULTILINE)


class Version(NamedTuple):
    target: Target
    prefix: str  # of its symbols
    lowered: Lowered
    modules: list[str]
    constants: list[Array]
    weights: list[int]  # the ids of those that it reads
    messages: dict[str, dict[int, str]]  # of `call` and of `set_up`, by their own statuses


def compile_version(name: str, program: Program, schedule: Schedule, target: Target) -> Version:
    planned = pipeline.plan(program, schedule, target)
    lowered, fused = pipeline.lower(planned), planned.partition.program
    routines, entries = LlvmModule(), LlvmModule()
    checks = {each.name: emit_routine(routines, each) for each in lowered.routines}
    messages = pipeline.emit_entries(entries, lowered, checks)

    prefix = f"fusetune_{name}.{c_name(target.model if target.cpu == 'generic' else target.cpu)}"
    labels = {
        own: label if label.startswith("kernel") else f"{label}{number}"
        for number, (own, label) in enumerate(lowered.labels.items())
    }
    labels |= {lowered.call.name: "call", lowered.setup.name: "set_up"}
    texts = [_finished(each, prefix, labels, target) for each in (entries, routines)]
    return Version(
        target,
        prefix,
        lowered,
        [optimised(texts[0], target) if program.has_flow else texts[0], texts[1]],
        [each.array for each in constants(fused)],
        [each.id for each in (program if program.has_flow else fused).weights],
        dict(zip(("call", "set_up"), map(_by_status, messages), strict=False)),
    )


def _finished(module: LlvmModule, prefix: str, labels: Mapping[str, str], target: Target) -> str:
    """With the names that a profiler shows, and the features that each function may use."""
    text = re.sub(
        r"@(\w+)", lambda m: f"@{prefix}.{labels[m[1]]}" if m[1] in labels else m[0], str(module)
    )
    return _DEFINITION.sub(rf"\1 {function_attributes(target)} {{", text)


def _by_status(messages: list[list[str]]) -> dict[int, str]:
    return {
        routine * MOST_CHECKS + check: text
        for routine, texts in enumerate(messages)
        for check, text in enumerate(texts, 1)
    }
