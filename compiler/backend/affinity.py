"""The cores that this process may run on, which are not always those of the calling thread.

Where the environment asks for it, an OpenMP runtime binds the thread that loads it to one of its
*places*, and new threads and processes inherit that. Its places are what the process had before.
"""

import ctypes
import os
from typing import Any

_BINDING_VARIABLES = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"


def process_cores() -> set[int]:
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    own = os.sched_getaffinity(0)
    if not openmp_may_bind():
        return own
    from threadpoolctl import ThreadpoolController

    runtimes = ThreadpoolController().select(user_api="openmp").lib_controllers
    places = (_places(each.dynlib) for each in runtimes)
    return own.union(*(place for each in places if own in each for place in each))


def share_cores_with(child: int) -> None:
    """A new process has only the cores of the thread that started it."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(child, process_cores())


def openmp_may_bind() -> bool:
    return any(name in os.environ for name in _BINDING_VARIABLES)


def _places(runtime: Any) -> list[set[int]]:
    places = []
    for number in range(runtime.omp_get_num_places()):
        cores = (ctypes.c_int * runtime.omp_get_place_num_procs(number))()
        runtime.omp_get_place_proc_ids(number, cores)
        places.append(set(cores))
    return places
