"""A flag for each knob of Schedule, derived from the knob's name and type."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from typer import Option

from fusetune.compiler.errors import ScheduleError
from fusetune.compiler.schedule import Schedule


def with_knob_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `knobs` by the flags. It gets the values of those that are given."""
    hints = get_type_hints(Schedule)
    kinds = {knob.name: _without_none(hints[knob.name]) for knob in fields(Schedule)}

    @functools.wraps(command)
    def with_flags(**options: Any) -> None:
        given = {name: text for name in kinds if (text := options.pop(name)) is not None}
        command(**options, knobs={n: _parse(n, kinds[n], text) for n, text in given.items()})

    own = (each for each in inspect.signature(command).parameters.values() if each.name != "knobs")
    flags = (_flag(k.name, kinds[k.name], k.metadata.get("help")) for k in fields(Schedule))
    with_flags.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    return with_flags


def _without_none(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint


def _flag_name(knob: str, kind: Any) -> str:
    """A mapping's flag gives one entry, so its name is singular."""
    return (knob.removesuffix("s") if get_origin(kind) is Mapping else knob).replace("_", "-")


def _flag(knob: str, kind: Any, help: str | None) -> inspect.Parameter:
    name = _flag_name(knob, kind)
    if kind is bool:
        given: Any = bool | None
        option = Option(f"--{name}/--no-{name}", help=help)
    else:
        given = list[str] | None if get_origin(kind) is Mapping else str | None
        option = Option(f"--{name}", metavar=_form(kind), help=help)
    return inspect.Parameter(
        knob, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[given, option]
    )


def _form(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Mapping:
        return f"KEY={_form(parts[1])}"
    if origin is Sequence:
        return f"{_form(parts[0])},..."
    return (
        "|".join(map(str, parts))
        if origin is Literal
        else {int: "N", bool: "0|1"}.get(kind, "JSON")
    )


def _parse(knob: str, kind: Any, given: Any) -> Any:
    """Only the form is read here. Schedule checks the values."""
    if get_origin(kind) is Mapping:
        entries = [text.partition("=") for text in given]
        if not all(equals for _, equals, _ in entries):
            raise ScheduleError(f"--{_flag_name(knob, kind)} takes {_form(kind)}")
        return {key.strip(): _value(value) for key, _, value in entries}
    if get_origin(kind) is Sequence:
        items = given.strip("[]() ").removesuffix(",")
        return [_value(item) for item in items.split(",")] if items else []
    return given if kind is bool else _value(given)


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text.strip()
