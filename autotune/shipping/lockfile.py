"""The lock file: winners as TOML, in a stable order, with no times and a line for each choice."""

import json
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from fusetune.autotune.shipping.winners import Likeness, Machine, Winner
from fusetune.autotune.words import printable
from fusetune.compiler.errors import FormatError
from fusetune.compiler.files import OutputKind
from fusetune.compiler.schedule import Schedule

FORMAT_VERSION = 1
USUAL_NAME = "schedules.lock"
_HEAD = "# Tuned schedules, written by `fusetune lock`."
LOCK_FILE = OutputKind("a lock file", rb".{0,2000}\bfusetune_lock *= *\d+")


@runtime_checkable
class Readable(Protocol):
    """Such as a Path, or what `importlib.resources` gives for package data."""

    def read_bytes(self) -> bytes: ...


LockfileChoice = str | os.PathLike[str] | Readable | None


def read_lockfile(file: str | os.PathLike[str] | Readable) -> tuple[Winner, ...]:
    try:
        is_path = isinstance(file, str | os.PathLike)
        return _winners((Path(os.path.expanduser(file)) if is_path else file).read_bytes())  # type: ignore[arg-type,union-attr]
    except OSError as error:
        cause = error.strerror or "there is no such file"
    except (FormatError, ValueError) as error:
        cause = str(error)
    except (AttributeError, LookupError, RecursionError, TypeError):
        cause = "it is damaged, or is no lock file"
    raise FormatError(f"the lock file {file} cannot be read: {cause}")


def lockfile_text(winners: Iterable[Winner]) -> str:
    def order(each: Winner) -> object:
        return each.name, each.arguments, each.identity

    entries = ("\n".join(_lines(each)) for each in sorted(winners, key=order))  # type: ignore[arg-type]
    return "\n\n".join([f"{_HEAD}\nfusetune_lock = {FORMAT_VERSION}", *entries]) + "\n"


def _lines(winner: Winner) -> Iterator[str]:
    fusion = winner.schedule.to_dict()
    knobs = fusion.pop("kernels", {})
    head = {
        "name": printable(winner.name),
        "arguments": winner.arguments,
        "sizes": dict(winner.sizes),
        **winner.machine._asdict(),
        "program": winner.program,
        "family": winner.family,
        "fusion": fusion,
        "places": winner.places,
    }
    yield "[[schedule]]"
    yield from (f"{name} = {_toml(value)}" for name, value in head.items() if value != {})
    for key, likeness in winner.kernels.items():
        yield f"[schedule.kernels.{key}]"
        yield f"like = {_toml(likeness._asdict())}"
        yield f"tiles = {_toml(knobs[key])}"
        passes = (knobs[f"{key}/{n}"] for n in range(sum(n.startswith(f"{key}/") for n in knobs)))
        yield from ("passes = [", *(f"  {_toml(each)}," for each in passes), "]")


def _toml(value: Any) -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    if not isinstance(value, Mapping):
        return json.dumps(value, ensure_ascii=False)
    keys = (key if key.isidentifier() else json.dumps(key) for key in value)
    return f"{{{', '.join(map('{} = {}'.format, keys, map(_toml, value.values())))}}}"


@lru_cache(8)
def _winners(content: bytes) -> tuple[Winner, ...]:
    data = tomllib.loads(content.decode("utf-8-sig"))
    if (version := data["fusetune_lock"]) > FORMAT_VERSION:
        raise FormatError(f"it has format {version}, and needs a newer fusetune")
    return tuple(map(_winner, data.get("schedule", ())))


def _winner(entry: Any) -> Winner:
    knobs, kernels = dict[str, Any](), {}
    for key, own in entry.get("kernels", {}).items():
        knobs |= {key: own["tiles"], **{f"{key}/{n}": each for n, each in enumerate(own["passes"])}}
        family, layout, *numbers = Likeness(**own["like"])
        kernels[key] = Likeness(str(family), str(layout), *([*map(int, each)] for each in numbers))
    return Winner(
        str(entry["name"]),
        str(entry["arguments"]),
        tuple((name, int(size)) for name, size in entry.get("sizes", {}).items()),
        Machine(str(entry["cpu"]), int(entry["vector_bits"]), max(int(entry["threads"]), 1)),
        str(entry["program"]),
        str(entry["family"]),
        Schedule.from_json(json.dumps(entry["fusion"] | {"kernels": knobs})),
        {name: int(place) for name, place in entry.get("places", {}).items()},
        kernels,
    )
