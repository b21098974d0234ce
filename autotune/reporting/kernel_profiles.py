"""What a profile holds of a program and of its kernels, and their rows in its table."""

from dataclasses import dataclass, field

from fusetune.autotune.reporting.sources_of_kernels import condensed
from fusetune.autotune.words import amount, duration, listed
from fusetune.compiler import pipeline

COLUMNS = "kernel", "time", "share", "predicted", "bytes", "operations", "roofline", "source"


@dataclass(frozen=True)
class KernelProfile:
    """Its figures are for all its runs in one call. One that is part of a loop's code has none."""

    name: str  # as perf shows it
    key: str
    work: str
    lines: list[str]
    layers: list[str]
    runs: int | None = None
    seconds: float | None = None
    predicted_seconds: float | None = None
    bytes: int | None = None
    operations: int | None = None
    roofline_share: float | None = None
    bound_by: str | None = None

    @property
    def source(self) -> str:
        return " ".join(filter(None, [condensed(self.lines), listed(self.layers, 3)]))


@dataclass(frozen=True)
class ProgramProfile:
    name: str
    signature: str
    seconds: float  # of one call
    kernels: list[KernelProfile]
    planned: pipeline.Plan = field(repr=False)

    @property
    def rows(self) -> list[tuple[str, ...]]:
        rows = [self._row(each) for each in self.kernels if each.seconds is not None]
        if self.planned.partition.outline:
            inline = [each for each in self.kernels if each.seconds is None]
            rest = max(self.seconds - sum(each.seconds or 0 for each in self.kernels), 0)
            source = condensed(line for each in inline for line in each.lines)
            rows.append((f"{self.name}.call", *self._times(rest), "", "", "", "", source))
        return rows

    def _times(self, seconds: float) -> tuple[str, str]:
        return duration(seconds), f"{min(seconds / self.seconds, 1):.0%}"

    def _row(self, kernel: KernelProfile) -> tuple[str, ...]:
        return (
            kernel.name + f" ×{kernel.runs}" * (kernel.runs != 1),
            *self._times(kernel.seconds or 0),
            duration(kernel.predicted_seconds or 0),
            amount(kernel.bytes or 0),
            amount(kernel.operations or 0),
            f"{kernel.roofline_share or 0:.0%} of {kernel.bound_by}",
            kernel.source or kernel.work,
        )

    @property
    def title(self) -> str:
        return f"{self.name}({self.signature}) takes {duration(self.seconds)}"
