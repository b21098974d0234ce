"""Opens the machines that a user names. Dask is imported only if that is a cluster."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from fusetune.autotune.measuring.machines import THIS_MACHINE, ClusterError, Machines


@contextmanager
def open_machines(scheduler: str | None, seconds: float | None = None) -> Iterator[Machines]:
    """After `seconds`, a cluster that has stopped working is no longer waited for."""
    if scheduler is None:
        yield THIS_MACHINE
        return
    try:
        from fusetune.autotune.measuring.cluster import Cluster
    except ModuleNotFoundError as error:
        raise ClusterError(
            f"a scheduler needs the package {error.name}: install fusetune with the extra `cluster`"
        ) from None
    with closing(Cluster(scheduler, seconds)) as cluster:
        yield cluster
