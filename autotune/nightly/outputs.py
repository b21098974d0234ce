"""The files that say how a night went."""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from fusetune.autotune.reporting.junit import JUNIT_FILE, junit
from fusetune.autotune.reporting.summary import SUMMARY_FILE, Night
from fusetune.compiler.files import OutputKind, WriteError, full_path
from fusetune.compiler.version import CODEGEN_VERSION

REPORT_NAME = "report.html"
# What machines read. Each has its name, its kind, and what makes its text.
VERDICT_FILES: tuple[tuple[str, OutputKind, Callable[[Night], str]], ...] = (
    ("summary.json", SUMMARY_FILE, lambda night: night.to_json(2)),
    ("junit.xml", JUNIT_FILE, junit),
)


def void_verdict(suite_file: Path, out: Path, message: str) -> None:
    """Puts an error in place of the last night's verdict, which must not pass for tonight's."""
    file = full_path(suite_file)
    night = Night(
        status="error",
        message=message,
        suite=file.stem,
        file=os.path.normpath(file),
        started=datetime.now(UTC),
        budget=0,
        codegen_version=CODEGEN_VERSION,
    )
    for name, kind, text_of in VERDICT_FILES:
        with suppress(OSError, WriteError):  # the night itself will report a folder it cannot use
            if kind.is_at(out / name):
                kind.write(out / name, text_of(night))
