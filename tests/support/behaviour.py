"""What a person could see of a function, so that it can be compared with and without `jit`."""

import contextlib
import io
import linecache
import logging
import types
import warnings
import zlib

import numpy as np


def module_of(source, **names):
    """The names that `source` defines. Its functions have a source, as those of a file do."""
    file = f"<example {zlib.crc32(source.encode())}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = {"__name__": "example", "np": np, **names}
    exec(compile(source, file, "exec"), names)
    return names


@contextlib.contextmanager
def no_fallback():
    """After a fault of its own, `jit` runs the plain function. That would hide the fault."""

    class Raising(logging.Handler):
        def emit(self, record):
            faults.append(record.exc_info[1])

    faults, log = [], logging.getLogger("fusetune")
    log.addHandler(handler := Raising())
    try:
        yield
    finally:
        log.removeHandler(handler)
    if faults:
        raise faults[0]


def outcome(function, /, *args, **kwargs):
    """The result or the error, and what was printed."""
    with contextlib.redirect_stdout(io.StringIO()) as out, warnings.catch_warnings(action="ignore"):
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            result = error
    return result, out.getvalue()


def portrait(value, has_values=True):
    """Lines that give all values to the bit, and which objects are the same or share memory."""
    lines, seen, arrays = [], {}, []

    def draw(path, item):
        kind = type(item).__name__
        is_mutable = isinstance(item, np.ndarray | list | dict) or hasattr(item, "__dict__")
        if is_mutable and seen.setdefault(id(item), (path, item))[0] != path:
            lines.append(f"{path} is {seen[id(item)][0]}")
        elif isinstance(item, np.ndarray):
            steps = [
                s * (n > 1 and item.size > 0) for s, n in zip(item.strides, item.shape, strict=True)
            ]
            shared = [other for other, array in arrays if np.shares_memory(array, item)]
            facts = item.dtype.str, item.shape, steps, item.flags.writeable, shared
            lines.append(f"{path}: {kind} {facts} {item.tolist() if has_values else ''}")
            arrays.append((path, item))
        elif isinstance(item, types.FunctionType | type):
            lines.append(f"{path}: {item.__qualname__}")
        elif (parts := _parts(item)) is not None:
            lines.append(f"{path}: {kind}")
            for key, part in parts:
                draw(f"{path}[{key!r}]", part)
        else:
            lines.append(f"{path}: {kind} {repr(item) * has_values}")

    draw("", value)
    return lines


def assert_alike(got, wanted):
    for one, other in zip([*got, "the end"], [*wanted, "the end"], strict=False):
        assert one == other, f"\nwith jit {one}\nwithout  {other}"


def _parts(item):
    if isinstance(item, BaseException):
        return [("text", str(item)), ("cause", item.__cause__), ("context", item.__context__)]
    if isinstance(item, dict):
        return item.items()
    if isinstance(item, tuple | list):
        return enumerate(item)
    return vars(item).items() if hasattr(item, "__dict__") else None
