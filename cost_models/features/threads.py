"""How the thread pool shares the tiles of parallel loops."""

import math
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import dropwhile, product, takewhile
from typing import NamedTuple

from fusetune.cost_models.features.tiles import TileLoop

_MANY_TASKS = 48  # from here on, the threads finish at about the same time


class Sharing(NamedTuple):
    loops: tuple[TileLoop, ...] = ()  # those whose tiles are the tasks
    tasks: int = 1
    threads: float = 1  # that are busy on average
    pool_starts: float = 0


def sharing_of(loops: Sequence[TileLoop], threads: int) -> Sharing:
    """For what runs inside all of these loops."""
    inner = dropwhile(lambda each: not each.loop.parallel, loops)
    parallel = list(takewhile(lambda each: each.loop.parallel, inner))
    if not parallel:
        return Sharing()
    # A loop whose remainder has code of its own joins no outer loop's tasks.
    first, *others = parallel
    shared = first, *takewhile(lambda each: not _peeled(each), others)
    sizes = [
        (each.loop.step, each.extent // each.loop.step, *each.remainders * (not _peeled(each)))
        for each in shared
    ]
    tasks = math.prod(whole + len(rest) for _, whole, *rest in sizes)
    # Each remainder of the first loop comes afterwards, and starts the pool anew if it can.
    late, after = sum(_peeled(first)) / max(first.extent, 1), sharing_of(others, threads)
    elapsed = late / after.threads + (1 - late) * _longest_share(tuple(sizes), tasks, threads)
    starts = (min(tasks, threads) > 1) + len(_peeled(first)) * after.pool_starts
    return Sharing(shared, tasks, max(1 / elapsed, 1), starts)


def _peeled(loop: TileLoop) -> list[int]:
    return [] if loop.has_short_tile else loop.remainders


@lru_cache(1024)
def _longest_share(loops: tuple[tuple[int, ...], ...], tasks: int, threads: int) -> float:
    """The busiest thread's share of the work. A loop is its step, its whole tiles and the rest."""
    if not 1 < tasks < _MANY_TASKS:
        return math.ceil(tasks / threads) / tasks if tasks else 1
    tiles = ([step] * whole + rest for step, whole, *rest in loops)
    work, threads = [*map(math.prod, product(*tiles))], min(threads, tasks)
    queues = [
        deque(work[n * tasks // threads : (n + 1) * tasks // threads]) for n in range(threads)
    ]
    clocks = [0] * threads
    for _ in work:
        idle = clocks.index(min(clocks))
        clocks[idle] += next(filter(None, queues[idle:] + queues[:idle])).popleft()
    return max(clocks) / sum(work)
