"""`explain`, `tune` and `profile`: each records one call afresh, on copies of its arguments."""

import ast
import copy
import linecache
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fusetune.autotune.jit.kernels import Kernels
from fusetune.autotune.jit.regions import Region, Surroundings
from fusetune.autotune.jit.sites import Site
from fusetune.autotune.words import counted, printable
from fusetune.autotune.workload import Workload, replica
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import TraceError
from fusetune.compiler.frontends.python.recording.segments import Segment
from fusetune.compiler.frontends.python.syntax.world import Place
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.library import after_call, is_handle
from fusetune.compiler.runtime.kernel import Kernel

if TYPE_CHECKING:
    from fusetune.autotune.reporting.profiles import Profile

NewRegion = Callable[[Surroundings], Region]

_MOST_NOTES = 4  # for one line


class _Passage(NamedTuple):
    segment: Segment
    site: Site | None
    kernel: Kernel | None  # also if NumPy was faster
    arrays: list[Array]


def explanation(new_region: NewRegion, kernels: Kernels, args: Any, kwargs: Any) -> str:
    passages, error = _rehearse(new_region, kernels, args, kwargs, keeps_arrays=False)
    notes: dict[Place, dict[str, None]] = {}
    numbers: dict[Kernel, int] = {}
    steps: set[Hashable] = set()
    # What a library does without any kernel is one step.
    useful = {each.segment.blame for each in passages if each.kernel and _is_blamed(each)}
    for number, (segment, site, kernel, _) in enumerate(passages):
        if site and site.compiles and kernel:
            work = f"kernel {numbers.setdefault(kernel, len(numbers) + 1)}"
        else:
            work = f"NumPy: {'it is faster than the kernel' if kernel else 'too little to gain'}"
        for recipe in site.computation.recipes if site else ():
            if recipe.role == "computes" or (kernel and recipe.role == "scalar"):
                notes.setdefault(recipe.shown, {})[work] = None
        if segment.blame and segment.blame not in useful:
            steps.add(segment.blame)
            call = ast.unparse(getattr(segment.blame[-1], "func", segment.blame[-1]))
            notes.setdefault(segment.shown, {})[f"Python: it calls {call}"] = None
        elif segment.reason:
            steps.add(number)
            inside = f", in {segment.place.function}" * (segment.place != segment.shown)
            notes.setdefault(segment.shown, {})[f"Python{inside}: {segment.reason}"] = None
    lines = [f"{counted(len(numbers), 'kernel')}, and {counted(len(steps), 'step')} in Python"]
    for place, said in notes.items():
        lines.append(f"{place}  {linecache.getline(place.file, place.line).strip()}".rstrip())
        shown = sorted(said, key=lambda note: not note.startswith("kernel"))
        most = max(_MOST_NOTES, sum(note.startswith("kernel") for note in shown))
        lines += [f"    {note}" for note in shown[:most]]
        lines += [f"    and {len(shown) - most} more"] * (len(shown) > most)
    for each, number in numbers.items():
        lines.append(f"kernel {number}: {each.program.signature}")
        lines += [f"    {text}" for text in (each.origin.words, *each.origin.misses)]
    lines += [f"The call ends with {error!r}"] * (error is not None)
    return "\n".join(map(printable, lines))


def _is_blamed(passage: _Passage) -> bool:
    """Whether the library that a segment ends in has a share in its array work."""
    recipes = passage.site.computation.recipes if passage.site else ()
    return any(each.role == "computes" and each.place != each.shown for each in recipes)


def tune_kernels(
    new_region: NewRegion,
    kernels: Kernels,
    args: Any,
    kwargs: Any,
    trials: int,
    seconds: float | None,
    seed: int | None,
) -> Kernel:
    from fusetune.autotune.tuner import run_tuning
    from fusetune.cost_models.plugins import load_cost_model
    from fusetune.db.store import Store

    settings, start, tuned = kernels.settings, time.monotonic(), []
    target, model = host_target(settings.threads), load_cost_model(settings.lookup.cost_model)
    with Store.open(settings.lookup.db) as store:  # first, or the lookup would miss the file
        with kernels.not_requiring_tuned():
            distinct = dict(reversed(_calls(new_region, kernels, args, kwargs, "tune")))
        for left, (kernel, arrays) in zip(
            range(len(distinct), 0, -1), distinct.items(), strict=True
        ):
            share = seconds and max(seconds - (time.monotonic() - start), 0) / left
            workload = Workload(kernel.program, None, [arrays])
            outcome = run_tuning(
                workload, store, target, model, trials=trials, seconds=share, seed=seed
            )
            if outcome.interrupted:
                raise KeyboardInterrupt
            tuned.append((outcome.tuned_seconds, kernels.get(kernel.program, outcome.schedule)))
    return max(tuned, key=lambda pair: pair[0])[1]


def profile_of(new_region: NewRegion, kernels: Kernels, args: Any, kwargs: Any) -> "Profile":
    from fusetune.autotune.reporting.profiles import profile_kernels
    from fusetune.cost_models.plugins import load_cost_model

    distinct: dict[Kernel, list[Array]] = {}
    for kernel, arrays in _calls(new_region, kernels, args, kwargs, "profile"):
        distinct.setdefault(kernel, arrays)
    return profile_kernels([*distinct.items()], load_cost_model(kernels.settings.lookup.cost_model))


def _calls(
    new_region: NewRegion, kernels: Kernels, args: Any, kwargs: Any, purpose: str
) -> list[tuple[Kernel, list[Array]]]:
    passages, error = _rehearse(new_region, kernels, args, kwargs, keeps_arrays=True)
    if error:
        raise error
    sound = (each for each in passages if each.site and not each.site.failure)
    if not (calls := [(each.kernel, each.arrays) for each in sound if each.kernel]):
        raise TraceError(f"this call has no kernel to {purpose}: see what .explain() says of it")
    return calls


def _rehearse(
    new_region: NewRegion, kernels: Kernels, args: Any, kwargs: Any, keeps_arrays: bool
) -> tuple[list[_Passage], Exception | None]:
    passages: list[_Passage] = []
    handles: list[Array] = []  # of random generators, which may be globals and so are no copies

    def watch(segment: Segment, site: Site | None, arrays: list[Array]) -> None:
        kernel = site.kernel(arrays) if site and site.has_kernel else None
        handles.extend(filter(is_handle, arrays))
        seeded = (np.zeros_like(each) if is_handle(each) else each for each in arrays)
        kept = list(map(replica, seeded)) if kernel and keeps_arrays else []
        passages.append(_Passage(segment, site, kernel, kept))

    copies: dict[int, Any] = {}

    def copied(value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.kind in "biufc":
            return copies.setdefault(id(value), replica(value))
        with suppress(Exception):  # what cannot be copied, such as a file, serves itself
            return copy.deepcopy(value, copies)
        return value

    region = new_region(Surroundings(kernels, lambda _: None, watch))
    try:
        region(tuple(map(copied, args)), {name: copied(each) for name, each in kwargs.items()})
    except Exception as error:
        return passages, error
    finally:
        after_call(handles[::-1], has_failed=True)  # which takes back the draws
    return passages, None
