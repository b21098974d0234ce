"""Turns a source and the texts of its arguments into a program or a workload."""

import inspect
import io
import itertools
import os
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from fusetune.autotune.sources.arrays import SUFFIXES, read_arrays
from fusetune.autotune.sources.functions import load_source
from fusetune.autotune.sources.user_code import running_user_code
from fusetune.autotune.words import counted, listed
from fusetune.autotune.workload import Source, Workload, program_of
from fusetune.compiler.errors import ArgumentError
from fusetune.compiler.frontends.specs import ArraySpec, parse_spec
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.program import Program
from fusetune.compiler.oracle.samples import ValueRanges


def load_program(name: str, texts: Sequence[str] | None) -> Program:
    call = _load_call(name, texts or ())
    with running_user_code():
        return program_of(*call)


def load_workload(name: str, texts: Sequence[str] | None, ranges: ValueRanges = ()) -> Workload:
    call = _load_call(name, texts or ())
    with running_user_code():
        return Workload.of(*call, ranges=ranges)


def numpy_seconds(workload: Workload) -> float | None:
    with running_user_code(), redirect_stdout(io.StringIO()):  # it is called many times
        return workload.numpy_seconds()


def file_in(text: str) -> Path | None:
    """The file that an argument names, if it names one."""
    is_file = text.lower().endswith(SUFFIXES) or ("[" not in text and _number(text) is None)
    return Path(os.path.expanduser(text)) if is_file and Path(text).suffix else None


def number_or_spec(text: str) -> float | ArraySpec:
    number = _number(text)
    return parse_spec(text) if number is None else number


def _load_call(name: str, texts: Sequence[str]) -> tuple[Source, *tuple[Any, ...]]:
    source, arguments = load_source(name), list[Any]()
    signature = _signature(source)
    parameters = (
        source.interface.argument_names
        if isinstance(source, Program)
        else tuple(signature.parameters if signature else ())
    )
    for text in texts:
        if path := file_in(text):
            found = read_arrays(path)
            names = parameters[len(arguments) :]
            arguments += _in_order(path, found, names) if isinstance(found, dict) else [found]
        else:
            arguments.append(number_or_spec(text))
    if signature:
        try:
            signature.bind(*arguments)
        except TypeError as error:
            raise ArgumentError(
                f"{name}({', '.join(signature.parameters)}) got "
                f"{counted(len(arguments), 'argument')} ({error}): "
                "give one --arg, or one entry of a suite's args, for each, such as 'f32[64,197]'"
            ) from None
    return source, *arguments


def _signature(source: Source) -> inspect.Signature | None:
    try:
        return None if isinstance(source, Program) else inspect.signature(source)
    except (TypeError, ValueError):  # some built-in functions have none
        return None


def _number(text: str) -> float | None:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return None


def _in_order(path: Path, arrays: dict[str, Array], parameters: Sequence[str]) -> list[Array]:
    """An archive's arrays as the next arguments: those named after the parameters, or numbered."""
    numbered = (map(pattern.format, itertools.count()) for pattern in ("arg{}", "arr_{}"))
    for names in (parameters, *numbered):
        if chosen := list(itertools.takewhile(arrays.__contains__, names)):
            if arrays.keys() & set(parameters) - set(chosen):  # a gap would drop these unnoticed
                break
            return [arrays[name] for name in chosen]
    if len(arrays) == 1 and arrays.keys().isdisjoint(parameters):
        return [*arrays.values()]
    raise ArgumentError(
        f"{path} holds {listed([*arrays]) or 'no arrays'}: name the arrays after the parameters "
        f"({', '.join(parameters)}) or arg0, arg1 and so on"
    )
