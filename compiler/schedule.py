"""How to compute a program. Any schedule fits any program: a knob applies wherever it can."""

from __future__ import annotations

import json
import operator
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self, TypeAlias, TypeVar, get_args

from fusetune.compiler.errors import FormatError, ScheduleError

FORMAT_VERSION = 1

Tail: TypeAlias = Literal["peel", "continuous", "pad", "mask", "overlap"]
Placement: TypeAlias = Literal["inline", "tile", "materialise"]
ReshapeFolding: TypeAlias = Literal["expansion", "linearisation", "none"]
DotProducts: TypeAlias = Literal["paying", "none", "integers", "all"]
TAILS: tuple[Tail, ...] = get_args(Tail)
PLACEMENTS: tuple[Placement, ...] = get_args(Placement)

T = TypeVar("T")
Check: TypeAlias = Callable[[Any], Any]  # gives the value in its normal form, or raises


class FrozenMap(Mapping[str, T]):
    def __init__(self, items: Mapping[str, T]) -> None:
        self._items = dict(sorted(items.items()))

    def __getitem__(self, key: str) -> T:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(tuple(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def _among(*choices: Any) -> Check:
    def check(value: Any) -> Any:
        if value not in choices:
            raise ValueError(f"must be one of {', '.join(map(str, choices))}")
        return choices[choices.index(value)]

    return check


def _whole(least: int, most: int = 10**12) -> Check:
    def check(value: Any) -> int:
        if not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
            raise ValueError(f"takes whole numbers from {least} to {most:,}")
        return operator.index(value)

    return check


def _each(check: Check, distinct: bool = False) -> Check:
    def check_all(values: Any) -> tuple[Any, ...]:
        if not isinstance(values, tuple | list):
            raise ValueError("must be a tuple or a list")
        checked = tuple(map(check, values))
        if distinct and len(set(checked)) < len(checked):
            raise ValueError("must not name a loop twice")
        return checked

    return check_all


def _edges(edges: Any) -> FrozenMap[Placement]:
    if not isinstance(edges, Mapping) or not all(
        re.fullmatch(r"\*|\d+(->\d+)?", str(key)) for key in edges
    ):
        raise ValueError('must be a dict with keys like "3->7", "3" or "*"')
    return FrozenMap({str(key): _among(*PLACEMENTS)(value) for key, value in edges.items()})


def _kernels(kernels: Any) -> FrozenMap[Knobs]:
    if not isinstance(kernels, Mapping):
        raise ValueError("must be a dict")
    return FrozenMap(
        {str(k): v if isinstance(v, Knobs) else Knobs.from_dict(v) for k, v in kernels.items()}
    )


def _knob(help: str, check: Check, default: Any = None) -> Any:
    return field(default=default, metadata={"check": check, "help": help})


_flag = _among(False, True)


@dataclass(frozen=True, kw_only=True, repr=False)
class Knobs:
    """Choices for a kernel or for one op in it. None leaves the choice to the compiler.

    `docs/schedules.md` says what each one does.
    """

    tile_sizes: Sequence[int] | None = _knob(
        "Tile size of each loop; 0 leaves it whole.", _each(_whole(0))
    )
    interchange: Sequence[int] | None = _knob(
        "Order of the tile loops.", _each(_whole(0), distinct=True)
    )
    parallel: bool | None = _knob("Run outer tile loops on threads.", _flag)
    split_reduction: bool | None = _knob("Let threads share a reduction's tiles.", _flag)
    sweep: int | None = _knob("Rows that stages advance by in turn; 0 for none.", _whole(0, 64))
    stream_stores: bool | None = _knob("Write results past the caches.", _flag)
    prefetch: bool | None = _knob("Fetch the next tile while one is computed.", _flag)
    tail: Tail | None = _knob("What a loop does with its remainder.", _among(*TAILS))
    tile_tail: Tail | None = _knob("The same, for tile loops alone.", _among(*TAILS))
    single_iter: bool | None = _knob("Make continuous tails conditions.", _flag)
    vector_loop: int | None = _knob("The loop that vectors run along.", _whole(0))
    vector_width: int | None = _knob("Lanes in a vector.", _among(1, 2, 4, 8, 16, 32, 64))
    unroll: int | None = _knob("Vectors in one step.", _whole(1, 16))
    row_loop: int | None = _knob("The loop whose steps are the rows.", _whole(0))
    rows: int | None = _knob("Rows in a register tile.", _whole(1, 16))
    loop_order: Sequence[int] | None = _knob(
        "Order of the loops within a tile.", _each(_whole(0), distinct=True)
    )
    pad_inputs_only: bool | None = _knob("Never pad an output.", _flag)
    pack_paddings: Sequence[bool] | None = _knob(
        "For each input: copy even a full tile.", _each(_flag)
    )
    hoist_paddings: Sequence[int] | None = _knob(
        "For each input: loops to lift the copy out of.", _each(_whole(0))
    )

    def __post_init__(self) -> None:
        for knob in fields(self):
            value = getattr(self, knob.name)
            if value is not knob.default:
                try:
                    object.__setattr__(self, knob.name, knob.metadata["check"](value))
                except ValueError as error:
                    got = reprlib.repr(value)
                    raise ScheduleError(f"{knob.name} {error} (got {got})") from None

    def given(self) -> dict[str, Any]:
        """The knobs that differ from their defaults."""
        values = ((knob, getattr(self, knob.name)) for knob in fields(self))
        return {knob.name: value for knob, value in values if value != knob.default}

    def overlaid(self, other: Knobs | None) -> Self:
        """These knobs, with `other`'s in place where it gives them."""
        merged = object.__new__(type(self))  # both are checked, and planning does this very often
        vars(merged).update(vars(self), **(other.given() if other else {}))
        return merged

    @classmethod
    def from_dict(cls, knobs: Any) -> Self:
        if not isinstance(knobs, dict):
            raise ScheduleError(f"knobs must be given as a dict (got {reprlib.repr(knobs)})")
        if unknown := knobs.keys() - {knob.name for knob in fields(cls)}:
            raise ScheduleError(f"there is no knob named {', '.join(sorted(unknown))}")
        return cls(**knobs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.given().items())})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Schedule(Knobs):
    """Program-wide knobs, and choices for single fusion edges and kernels that override them."""

    operand_limit: int | None = _knob("Most distinct inputs of a fused op.", _whole(0))
    recompute: int = _knob("Instructions to spend on computing a value again.", _whole(0), 0)
    reshape_folding: ReshapeFolding = _knob(
        "How reshapes fold into ops.", _among(*get_args(ReshapeFolding)), "expansion"
    )
    fold_unit_dim_reshapes: bool = _knob(
        "Also fold those that only drop unit dimensions.", _flag, False
    )
    merge_siblings: bool = _knob("Run ops that share data as one loop.", _flag, True)
    channels_last: bool = _knob(
        "Lay out the tensors between layers for their weights.", _flag, True
    )
    # From 64 on, the rows that are left over for a last register tile hardly count.
    short_rows: int = _knob("Rows between layers become one loop below this length.", _whole(0), 64)
    reduction_block: int = _knob(
        "Block length for reductions that depend on each other; 0 for none.", _whole(0), 0
    )
    steps_at_once: int = _knob("Steps of a loop that share their tiles.", _whole(1, 16), 1)
    dot_products: DotProducts = _knob(
        "Which narrow products use dot instructions.", _among(*get_args(DotProducts)), "paying"
    )
    edges: Mapping[str, Placement] = _knob("Where a producer is computed.", _edges, FrozenMap({}))
    kernels: Mapping[str, Knobs] = _knob("Knobs for one kernel or op.", _kernels, FrozenMap({}))

    def placement(self, producer: int, consumer: int) -> Placement | None:
        keys = f"{producer}->{consumer}", str(producer), "*"
        return next((self.edges[key] for key in keys if key in self.edges), None)

    def to_dict(self) -> dict[str, Any]:
        given = self.given()
        if self.edges:
            given["edges"] = dict(self.edges)
        if self.kernels:
            given["kernels"] = {key: knobs.given() for key, knobs in self.kernels.items()}
        return {"version": FORMAT_VERSION, **given}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), sort_keys=True)

    @staticmethod
    def from_json(text: str | bytes) -> Schedule:
        try:
            knobs = json.loads(text)
        except ValueError as error:
            raise FormatError(f"a schedule must be JSON: {error}") from None
        except RecursionError:
            raise FormatError("this JSON is nested too deeply to be a schedule") from None
        version = (
            knobs.pop("version", FORMAT_VERSION) if isinstance(knobs, dict) else FORMAT_VERSION
        )
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise FormatError(f"this schedule has format {version}, and needs a newer fusetune")
        if version != FORMAT_VERSION:
            got = reprlib.repr(version)
            raise FormatError(f"version must be the number {FORMAT_VERSION} (got {got})")
        return Schedule.from_dict(knobs)


UNFUSED = Schedule(edges={"*": "materialise"}, merge_siblings=False)
