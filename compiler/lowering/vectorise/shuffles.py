"""Moves elements between vectors, so that strided memory is read and written in wide pieces."""

from collections.abc import Sequence

from fusetune.compiler.lowering.vectorise.code import Code, Vector


def picked(code: Code, sources: Sequence[Vector], positions: Sequence[int]) -> Vector:
    """The elements at these positions, counting through all sources. There are as many as lanes."""
    lanes, result = len(positions), sources[0]
    places = [position if position < lanes else 0 for position in positions]
    for number, source in enumerate(sources[1:], 1):
        own = (position - number * lanes for position in positions)
        picks = [lanes + n if 0 <= n < lanes else old for n, old in zip(own, places, strict=True)]
        result, places = code.shuffle([result, source], picks), list(range(lanes))
    return result


def transposed(code: Code, vectors: Sequence[Vector]) -> list[Vector]:
    """Transpose each square that n vectors make with n of their lanes. It is its own inverse."""
    side, lanes = len(vectors), vectors[0].lanes
    half = side // 2

    def zipped(first: int) -> list[int]:
        pairs = (start + first + n for start in range(0, lanes, side) for n in range(half))
        return [position for lane in pairs for position in (lane, lanes + lane)]

    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [code.shuffle(pair, zipped(first)) for pair in pairs for first in (0, half)]
    return list(vectors)


def joined(code: Code, parts: Sequence[Vector]) -> Vector:
    half = len(parts) // 2
    if not half:
        return parts[0]
    sides = [joined(code, parts[:half]), joined(code, parts[half:])]
    return code.shuffle(sides, range(2 * sides[0].lanes))
