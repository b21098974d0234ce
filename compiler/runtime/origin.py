"""Where a kernel's schedule comes from."""

from typing import Literal, NamedTuple


class Origin(NamedTuple):
    kind: Literal["given", "tuned", "exact", "nearest", "model"]
    words: str
    misses: tuple[str, ...] = ()  # why no stored schedule served as it is

    @property
    def is_tuned(self) -> bool:
        return self.kind in ("tuned", "exact", "nearest")

    def __str__(self) -> str:
        return "; ".join([self.words, *self.misses])


GIVEN, TUNED = Origin("given", "the schedule was given"), Origin("tuned", "tuned in this process")
