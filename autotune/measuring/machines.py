"""Where candidates are measured: on this machine, unless a cluster is named."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from fusetune.autotune.measuring.bench import Yardstick
from fusetune.autotune.measuring.worker import Measurer, Worker
from fusetune.autotune.workload import Workload
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.errors import FusetuneError
from fusetune.compiler.target import Target


class ClusterError(FusetuneError):
    """A cluster cannot be reached, or has no worker that can do the job."""


class Machines:
    def targets(self, threads: int | None = None) -> list[Target]:
        """One for each kind of CPU: this machine's first, and then the most common."""
        return [host_target(threads)]

    def worker(
        self, workload: Workload, target: Target, yardstick: Yardstick | None = None
    ) -> Measurer:
        return Worker(workload, target, yardstick)


THIS_MACHINE = Machines()


@contextmanager
def open_machines(scheduler: str | None) -> Iterator[Machines]:
    if scheduler is None:
        yield THIS_MACHINE
        return
    try:
        from fusetune.autotune.measuring.cluster import Cluster
    except ModuleNotFoundError as error:
        raise ClusterError(
            f"a scheduler needs the package {error.name}: install fusetune with the extra `cluster`"
        ) from None
    with closing(Cluster(scheduler)) as cluster:
        yield cluster
