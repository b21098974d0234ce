"""`fusetune.compile`."""

from typing import Any

from fusetune.compiler.backend.host import host_target
from fusetune.compiler.frontends.numpy import trace
from fusetune.compiler.ir.structured import Program
from fusetune.compiler.kernel import Kernel
from fusetune.compiler.schedule import Schedule


def compile(
    source: Any, *example_args: Any, schedule: Schedule | None = None, threads: int | None = None
) -> Kernel:
    program = source if isinstance(source, Program) else trace(source, *example_args)
    return Kernel(program, schedule or Schedule(), host_target(threads))
