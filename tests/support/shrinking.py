"""Makes a record of draws as simple as it can be while it still fails."""

import time


def shrink(record, failing, seconds):
    """`failing(record)` gives the draws that the case really made if it fails, and else None."""
    deadline, tried = time.monotonic() + seconds, set()

    def improved(candidates):
        for candidate in candidates:
            if time.monotonic() < deadline and (key := str(candidate)) not in tried:
                tried.add(key)
                if (made := failing(candidate)) is not None and _size(made) < _size(record):
                    return made
        return None

    before = None
    while record != before:
        before = record
        for simplify in (_without_sections, _with_smaller_numbers):
            while (simpler := improved(simplify(record))) is not None:
                record = simpler
    return record


def _size(record):
    lists = record.values()
    return sum(map(len, lists)), sum(map(sum, lists))


def _without_sections(record):
    """Runs of sections go, the longest first."""
    names = list(reversed(record))
    length = len(names)
    while length:
        for start in range(0, len(names), length):
            dropped = names[start : start + length]
            yield {name: numbers for name, numbers in record.items() if name not in dropped}
        length //= 2


def _with_smaller_numbers(record):
    for change in (lambda n: [0], lambda n: [], lambda n: [n // 2], lambda n: [n - 1]):
        for name, numbers in record.items():
            for at, number in enumerate(numbers):
                if number:
                    yield {**record, name: [*numbers[:at], *change(number), *numbers[at + 1 :]]}
