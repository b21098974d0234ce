"""Numbers and lists as people write them."""

import re
import unicodedata
from collections.abc import Sequence

from fusetune.compiler.errors import ArgumentError

_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_UNPRINTABLE = "Cc", "Cn", "Cs", "Zl", "Zp"
_PART = re.compile(r"([0-9]{1,6}(?:\.[0-9]+)?)\s*([a-z]+)\s*")


def seconds_in(text: str) -> float:
    parts = _PART.findall(plain := text.strip().lower())
    if not parts or _PART.sub("", plain) or any(unit not in _UNITS for _, unit in parts):
        raise ArgumentError(f"{text!r} is not a length of time, such as 90s, 45m, 1h30m or 30d")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    number = seconds * scale
    return f"{number:.{2 if number < 10 else 1 if number < 100 else 0}f} {unit}"


def factor(ratio: float) -> str:
    return f"{ratio:.2f}×"


def amount(number: float) -> str:
    """Such as "3.7 M"."""
    power = min((len(f"{number:.0f}") - 1) // 3, 4)
    scaled = number / 1000**power
    return f"{scaled:.{int(power > 0 and scaled < 100)}f} {' kMGT'[power]}".rstrip()


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(words: Sequence[str], most: int = 12, last: str = "and") -> str:
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def printable(text: str) -> str:
    """One line, with escapes for what a terminal would obey or XML cannot hold."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNPRINTABLE else c for c in text)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table with one line for each row, however narrow the terminal, so that grep serves."""
    lines = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines)
