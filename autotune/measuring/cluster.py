"""Measures on a Dask cluster. Each Dask worker gets a `Worker` of its own, as a piece of data.

When we drop that data or go away, Dask frees it, and that ends its subprocess.
"""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import methodcaller
from typing import Any

import distributed

from fusetune.autotune.measuring.bench import Yardstick
from fusetune.autotune.measuring.machines import ClusterError, Machines
from fusetune.autotune.measuring.worker import Meanwhile, Measurer, Worker
from fusetune.autotune.workload import Workload
from fusetune.compiler.backend.host import host_target
from fusetune.compiler.schedule import Schedule
from fusetune.compiler.target import Target
from fusetune.compiler.version import CODEGEN_VERSION
from fusetune.db.measurement import Measurement

_CONNECT_SECONDS, _PATIENCE_SECONDS, _POLL_SECONDS = 10, 60, 0.5
_MOST_LOSSES = 3  # of workers under one candidate, which is then taken for the cause
_LOST = CancelledError, distributed.KilledWorker, OSError


def _identity() -> tuple[Target, int]:
    return host_target(), CODEGEN_VERSION


class Cluster(Machines):
    def __init__(self, address: str) -> None:
        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # we say what went wrong
        self._address, self._known = address, dict[str, Target]()
        with self._reporting():
            self.client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False, name="fusetune"
            )

    def close(self) -> None:
        self.client.close()

    def targets(self, threads: int | None = None) -> list[Target]:
        own, kinds = host_target(threads), (self._known[each] for each in self.addresses())
        counts = Counter(replace(each, threads=threads or each.threads) for each in kinds)
        return sorted(counts, key=lambda each: (each != own, -counts[each], each.key))

    def worker(
        self, workload: Workload, target: Target, yardstick: Yardstick | None = None
    ) -> Measurer:
        return _Workers(self, workload, target, yardstick)

    def addresses(self, target: Target | None = None) -> list[str]:
        """Of the living workers with this kind of CPU. If there are none, it waits for one."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := [a for a, own in self._living().items() if self._suits(own, target)]):
            if time.monotonic() > deadline:
                wanted = f" for {target}" if target else ""
                raise ClusterError(f"the scheduler at {self._address} has no worker{wanted}")
            time.sleep(_POLL_SECONDS)
        return found

    def _suits(self, own: Target, wanted: Target | None) -> bool:
        """One with too few cores serves only if no worker of its kind has had enough."""
        if wanted is None:
            return True
        kind = [e for e in self._known.values() if replace(e, threads=wanted.threads) == wanted]
        return own in kind and own.threads >= min(wanted.threads, max(e.threads for e in kind))

    def _living(self) -> dict[str, Target]:
        with self._reporting():
            living = list(self.client.nthreads())
            new = [each for each in living if each not in self._known]
            answers = self.client.run(_identity, workers=new, on_error="return") if new else {}
        for address, answer in answers.items():
            if isinstance(answer, _LOST):
                continue
            if isinstance(answer, Exception) or answer[1] != CODEGEN_VERSION:
                raise ClusterError(f"the worker at {address} needs the same fusetune as this one")
            self._known[address] = answer[0]
        return {each: self._known[each] for each in living if each in self._known}

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask has no base for its errors
            cause = str(error).partition("\n")[0]
            raise ClusterError(f"cannot use the scheduler at {self._address}: {cause}") from None


class _Workers(Measurer):
    def __init__(
        self, cluster: Cluster, workload: Workload, target: Target, yardstick: Yardstick | None
    ) -> None:
        super().__init__(workload, target, yardstick)
        self._cluster = cluster
        self._placed: dict[str, Any] = {}  # for each address, the future of its Worker
        self._news = threading.Event()

    @property
    def width(self) -> int:
        return len(self._cluster.addresses(self.target))

    def stop(self) -> None:
        placed, self._placed = self._placed, {}
        for each in list(placed.values()):
            each.release()

    def measure(
        self, schedules: Sequence[Schedule], seconds: float | None, timeout: float
    ) -> list[Measurement]:
        return list(self._run([tuple(schedules)], seconds, timeout, lambda: None))

    def measure_apart(
        self, schedules: Sequence[Schedule], seconds: float, timeout: float, meanwhile: Meanwhile
    ) -> Iterator[Measurement]:
        return self._run([(each,) for each in schedules], seconds, timeout, meanwhile)

    def _run(
        self,
        batches: list[tuple[Schedule, ...]],
        seconds: float | None,
        timeout: float,
        meanwhile: Meanwhile,
    ) -> Iterator[Measurement]:
        running: dict[str, tuple[tuple[Schedule, ...], Any]] = {}
        losses, placed = Counter[tuple[Schedule, ...]](), self._placed
        try:
            while batches or running:
                living = self._cluster.addresses(self.target)
                # Those that have the workload come first, as they have compiled for it too.
                living.sort(key=lambda each: (each not in self._placed, random.random()))
                for address in [each for each in living if each not in running][: len(batches)]:
                    batch = batches.pop(0)
                    request = methodcaller("measure", batch, seconds, timeout)
                    running[address] = batch, self._submit(address, request)
                meanwhile()
                self._news.wait(_POLL_SECONDS)
                self._news.clear()
                if self._placed is not placed:  # another thread has stopped us
                    return
                for address, (batch, future) in list(running.items()):
                    if future and not future.done() and address in living:
                        continue
                    del running[address]
                    if (measurements := _result(future)) is not None:
                        yield from measurements
                        continue
                    self._placed.pop(address, None)
                    losses[batch] += 1
                    if losses[batch] < _MOST_LOSSES:
                        batches.append(batch)
                    else:
                        yield from self.failed(batch, "crash", "it took down three Dask workers")
        finally:
            if running:  # their Workers may still be busy
                self.stop()

    def _submit(self, address: str, request: object) -> Any:
        """None if the worker is gone."""
        client = self._cluster.client
        with suppress(*_LOST):
            if address not in self._placed:
                worker = Worker(self.workload, self.target, self.yardstick)
                (self._placed[address],) = client.scatter(
                    [worker], workers=[address], hash=False, direct=False, timeout=_POLL_SECONDS
                )
            future = client.submit(request, self._placed[address], workers=[address], pure=False)
            future.add_done_callback(lambda _: self._news.set())
            return future
        return None


def _result(future: Any) -> list[Measurement] | None:
    with suppress(*_LOST):
        if future and future.done():
            return list(future.result(_CONNECT_SECONDS))
    return None
