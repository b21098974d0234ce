"""Where candidates are measured: on this machine, unless a cluster is named."""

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
