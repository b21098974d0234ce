"""A flag for each knob of Schedule, derived from the knob's name and type."""

import difflib
import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from typer import Option

from fusetune.compiler.errors import ScheduleError
from fusetune.compiler.schedule import Schedule

_MOST_VALUES = 128


def with_knob_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `knobs` by the flags. It gets the values of those that are given."""
    kinds = _kinds()

    @functools.wraps(command)
    def with_flags(**options: Any) -> None:
        given = {name: text for name in kinds if (text := options.pop(name)) is not None}
        command(**options, knobs={n: _parse(n, kinds[n], text) for n, text in given.items()})

    own = (each for each in inspect.signature(command).parameters.values() if each.name != "knobs")
    flags = (_flag(k.name, kinds[k.name], k.metadata.get("help")) for k in fields(Schedule))
    with_flags.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    return with_flags


def parse_values(text: str) -> tuple[str, dict[str, Any]]:
    """`operand-limit=2..4,8` or `tile-sizes=8x64,16x64`: the knob, and each value by its text."""
    flag, _, given = (each.strip() for each in text.partition("="))
    knob, kinds = flag.lstrip("-").replace("-", "_"), _kinds()
    if knob not in (offered := [n for n, kind in kinds.items() if get_origin(kind) is not Mapping]):
        near = difflib.get_close_matches(knob, offered) or offered
        raise ScheduleError(
            f"--over has no knob {flag!r}: write {', '.join(near).replace('_', '-')}"
        )
    words: list[str] = []
    for item in filter(None, map(str.strip, given.split(","))):
        ends = re.fullmatch(r"([0-9]{1,13})\s*\.\.\s*([0-9]{1,13})", item)
        words += (
            map(str, range(int(ends[1]), int(ends[2]) + 1)[: _MOST_VALUES + 1]) if ends else [item]
        )
    if not 2 <= len(set(words)) <= _MOST_VALUES:
        raise ScheduleError(
            f"--over {flag} takes 2 to {_MOST_VALUES} values, as in tail=peel,mask or rows=1..4"
        )

    def value(word: str) -> Any:
        if word == "default":
            return getattr(Schedule(), knob)
        is_list = get_origin(kinds[knob]) is Sequence
        return [*map(_value, re.split("[x×]", word))] if is_list else _value(word.lower())

    values = {word: value(word) for word in words}
    return knob, {word: getattr(Schedule(**{knob: each}), knob) for word, each in values.items()}


def _kinds() -> dict[str, Any]:
    hints = get_type_hints(Schedule)
    return {knob.name: _without_none(hints[knob.name]) for knob in fields(Schedule)}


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
