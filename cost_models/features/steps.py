"""How one of an op's loops gets through a tile. It counts what `vectorise/steps.py` builds."""

from typing import NamedTuple

from fusetune.compiler.ir.loops import Compute


class Steps(NamedTuple):
    trips: int  # register tiles
    vectors: int  # or single points, along any loop but the vector loop
    lanes: int  # in all those vectors
    tail: int = 0  # vectors after the last whole one
    masked: int = 0
    loops: int = 0  # that are started
    checks: int = 0  # branches on the size
    blocks: tuple[tuple[int, int], ...] = ()  # of rows: so many register tiles, of so many


def steps_of(compute: Compute, number: int, size: int, is_dynamic: bool) -> Steps:
    nest = compute.nest
    assert nest
    step, lanes = nest.step(number), nest.lanes if number == nest.vector_loop else 1
    tail = "mask" if nest.tail == "pad" else nest.tail
    if tail == "overlap" and compute.resumes and number not in compute.op.reductions:
        tail = "mask"
    whole, rest = divmod(size, step)
    loops = int(whole > 1 or is_dynamic)
    if lanes == 1:
        is_halved = tail == "continuous"
        halves = [(rest >> n & 1, 1 << n) for n in range(rest.bit_length())]
        last_rows = halves if is_halved else [(rest, 1) if is_dynamic else (int(rest > 0), rest)]
        blocks = (whole, step), *last_rows
        checks = is_dynamic * ((step - 1).bit_length() if is_halved else int(step > 1))
        return Steps(sum(n for n, _ in blocks), size, size, 0, 0, loops, checks, blocks)

    single, left = divmod(rest, lanes)
    if tail in ("peel", "continuous"):
        last, done = left if tail == "peel" else left.bit_count(), size
    elif tail == "overlap" and size < lanes and not is_dynamic:
        last = 1 + (left.bit_count() > 1)
        done = last << left.bit_length() - 1
    else:
        last = int(left > 0)
        done = size - left + last * lanes
    masked = last * (tail == "mask" or (tail == "overlap" and is_dynamic and size < lanes))
    is_one_step = tail in ("mask", "overlap") and not is_dynamic
    trips = whole + (rest > 0 if is_one_step else single + last)
    loops += (single > 1 and not is_one_step) + (tail == "peel" and left > 1)
    legs = (nest.unroll > 1) + ((lanes - 1).bit_length() if tail == "continuous" else 1)
    return Steps(trips, size // lanes + last, done, last, masked, loops, is_dynamic * legs)
