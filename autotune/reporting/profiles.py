"""A profile: where a call's time goes, and how far each kernel is from the machine's limits."""

import json
import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache

from fusetune.autotune.measuring.lock import machine_lock
from fusetune.autotune.measuring.roofline import Roofline, Work, bytes_moved
from fusetune.autotune.reporting.describing import work_of
from fusetune.autotune.reporting.html.profile_page import render_profile
from fusetune.autotune.reporting.kernel_profiles import COLUMNS, KernelProfile, ProgramProfile
from fusetune.autotune.reporting.sources_of_kernels import original_ops
from fusetune.autotune.words import aligned, listed
from fusetune.compiler import pipeline
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.sizes import bind_sizes
from fusetune.compiler.oracle.memory import bytes_of
from fusetune.compiler.runtime.kernel import Kernel
from fusetune.cost_models.choice import Estimator
from fusetune.cost_models.features import kernel_features
from fusetune.cost_models.protocol import CostModel

FORMAT_VERSION = 1
_SECONDS, _FEWEST_CALLS, _MOST_CALLS = 0.5, 3, 2000


@dataclass(frozen=True, repr=False)
class Profile:
    """Prints as a table."""

    roofline: Roofline
    programs: list[ProgramProfile]

    @property
    def kernels(self) -> list[KernelProfile]:
        return [kernel for each in self.programs for kernel in each.kernels]

    def __repr__(self) -> str:
        tables = (f"{each.title}.\n{aligned([COLUMNS, *each.rows])}" for each in self.programs)
        return "\n\n".join([*tables, str(self.roofline)])

    def to_json(self) -> str:
        programs = [
            {
                **{name: getattr(each, name) for name in ("name", "signature", "seconds")},
                "schedule": each.planned.schedule.to_dict(),
                "kernels": list(map(asdict, each.kernels)),
            }
            for each in self.programs
        ]
        limits = {"operations": self.roofline.peak, "bytes": self.roofline.bandwidths}
        facts = {"target": asdict(self.roofline.target), "most_in_a_second": limits}
        return json.dumps({"version": FORMAT_VERSION, **facts, "programs": programs}, indent=2)

    def to_html(self) -> str:
        """One page, which loads nothing."""
        return render_profile(self.roofline, self.programs)


def profile_kernels(calls: Sequence[tuple[Kernel, Sequence[Array]]], model: CostModel) -> Profile:
    """Each comes with the arguments to time it on."""
    with machine_lock():
        roofline = _roofline(calls[0][0].target)
        timings = [_timed(*call) for call in calls]
    pairs = zip(calls, timings, strict=True)
    return Profile(
        roofline, [_profile(k, arrays, own, roofline, model) for (k, arrays), own in pairs]
    )


_roofline = cache(Roofline.measure)


def _timed(kernel: Kernel, arrays: Sequence[Array]) -> tuple[float, list[float], list[int]]:
    """The median seconds of a call and of each kernel, and the runs of each."""
    _, runs = kernel.clocked(arrays)
    samples, end = list[list[float]](), time.perf_counter() + _SECONDS
    while len(samples) < _FEWEST_CALLS or (
        time.perf_counter() < end and len(samples) < _MOST_CALLS
    ):
        start = time.perf_counter()
        seconds = kernel.clocked(arrays)[0] if any(runs) else kernel.run(arrays) and []
        samples.append([time.perf_counter() - start, *seconds])
    whole, *own = map(statistics.median, zip(*samples, strict=True))
    if len(runs) == 1 and not kernel.program.has_flow:
        return whole, [whole], [1]
    return whole, own or [0.0] * len(runs), runs


def _profile(
    kernel: Kernel,
    arrays: Sequence[Array],
    timing: tuple[float, list[float], list[int]],
    roofline: Roofline,
    model: CostModel,
) -> ProgramProfile:
    program, target, (whole, seconds, runs) = kernel.program, kernel.target, timing
    planned = pipeline.plan(program, kernel.schedule, target)
    parts, fused = planned.partition, _at_sizes_of(planned.partition.program, program, arrays)
    features = [kernel_features(each, fused, target) for each in planned.kernels]
    predicted = Estimator(program, target, model).model.predict(features) if features else []
    lines, layers = dict(program.interface.lines), dict(program.interface.layers)
    weight_bytes, found = bytes_of([each.result for each in program.weights], {}), []
    for number, (group, ids) in enumerate(
        zip(parts.groups, original_ops(program, parts), strict=True)
    ):
        work, moved = Work.of(group.ops, fused, target), bytes_moved(group.ops, fused)
        total, count = sum(moved.values()), runs[number]
        # All other weights pass through the caches between two reads of one.
        sizes = {value: max(total, weight_bytes * (value in group.fixed)) for value in moved}
        moving = sum(moved[value] / roofline.bandwidth(sizes[value]) for value in moved)
        least, bound = max((moving, "bandwidth"), (roofline.computing_seconds(work), "arithmetic"))
        words = dict.fromkeys(word for op in group.ops for word in work_of(op))
        own = KernelProfile(
            f"{program.name}.kernel{number + 1}",
            group.key,
            listed([*words], 4) or "copy",
            [*dict.fromkeys(filter(None, map(lines.get, ids)))],
            [*dict.fromkeys(filter(None, map(layers.get, ids)))],
        )
        if count:
            own = replace(
                own,
                runs=count,
                seconds=seconds[number],
                predicted_seconds=count * float(predicted[number]),
                bytes=count * total,
                operations=count * work.operations,
                roofline_share=count * least / max(seconds[number], 1e-9),
                bound_by=bound,
            )
        found.append(own)
    return ProgramProfile(program.name, program.signature, whole, found, planned)


def _at_sizes_of(fused: Program, program: Program, arrays: Sequence[Array]) -> Program:
    sizes = dict(fused.typical_sizes) | bind_sizes(program, arrays)
    return replace(fused, typical_sizes=(*sizes.items(),))
