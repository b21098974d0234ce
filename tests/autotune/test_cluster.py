import os
import signal
import socket
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np
import psutil
import pytest
from support.servers import dask_client, wait_until

import fusetune
from fusetune import Schedule
from fusetune.autotune.measuring import cluster
from fusetune.autotune.measuring.machines import ClusterError
from fusetune.autotune.workload import Workload
from fusetune.compiler.backend.host import host_target

pytestmark = pytest.mark.xdist_group("cluster")  # one of them kills a worker


@pytest.fixture(scope="module")
def client():
    with dask_client() as connected:
        yield connected


@pytest.fixture
def machines(client):
    client.wait_for_workers(2, timeout=60)
    with closing(cluster.Cluster(client.scheduler.address)) as opened:
        yield opened


def subprocesses(client):
    pids = client.run(os.getpid).values()
    return [child for pid in pids for child in psutil.Process(pid).children()]


@pytest.mark.exhaustive
def test_tuning_on_a_cluster_leaves_no_process_behind(cli, client):
    line = f"tune k.py:softmax --arg f32[20,70] --trials 5 --scheduler {client.scheduler.address}"
    outcome = cli.json(line)
    assert (outcome["statuses"], outcome["seconds"]["numpy"]) == ({"ok": 5}, None)
    wait_until(lambda: not subprocesses(client))


@pytest.mark.exhaustive
def test_the_candidates_of_a_lost_worker_are_run_again(client, machines):
    schedules = [Schedule(unroll=n) for n in (1, 2, 3, 4)]
    victims = list(client.run(os.getpid).values())[:1]

    def kill_one():
        if victims:
            wait_until(lambda: psutil.Process(victims[0]).children())
            os.kill(victims.pop(), signal.SIGKILL)

    with machines.worker(Workload.of(np.exp, np.ones(99)), machines.targets()[0]) as worker:
        assert worker.width == 2
        found = list(worker.measure_apart(schedules, 0, 60, kill_one))
    assert not victims
    assert sorted((each.schedule.unroll, each.status) for each in found) == [
        (n, "ok") for n in (1, 2, 3, 4)
    ]


@contextmanager
def stopped(client, address):
    (pid,) = client.run(os.getpid, workers=[address]).values()
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def short_of_memory(client, address):
    def pause_above(fraction, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    def has_status(status):
        return lambda: client.scheduler_info()["workers"][address]["status"] == status

    client.run(pause_above, 1e-9, workers=[address])
    try:
        wait_until(has_status("paused"))
        yield
    finally:
        client.run(pause_above, 0.8, workers=[address])
        wait_until(has_status("running"))


@pytest.mark.parametrize(
    ("pause", "when"),
    [
        (short_of_memory, "before"),
        pytest.param(short_of_memory, "meanwhile", marks=pytest.mark.exhaustive),
        *(
            pytest.param(stopped, when, marks=pytest.mark.exhaustive)
            for when in ("unmet", "before", "meanwhile")
        ),
    ],
)
@pytest.mark.exhaustive
def test_the_candidates_of_a_paused_worker_go_to_another(client, machines, pause, when):
    schedules, victims = [Schedule(unroll=n) for n in (1, 2, 3)], list(client.nthreads())[:1]
    with ExitStack() as stack:

        def pause_at(now):
            if now == when and victims:
                stack.enter_context(pause(client, victims.pop()))

        pause_at("unmet")
        target = machines.targets()[0]
        pause_at("before")
        with machines.worker(Workload.of(np.exp, np.ones(99)), target) as worker:
            found = list(worker.measure_apart(schedules, 0, 60, lambda: pause_at("meanwhile")))
    assert not victims
    assert sorted((e.schedule.unroll, e.status) for e in found) == [(n, "ok") for n in (1, 2, 3)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("pause", [stopped, short_of_memory])
def test_with_all_workers_paused_a_run_ends_and_blames_no_candidate(
    client, tmp_path, monkeypatch, pause
):
    options = {"db": tmp_path / "t.db", "scheduler": client.scheduler.address}
    submit, addresses = cluster._Workers._submit, list(client.nthreads())
    with ExitStack() as stack, monkeypatch.context() as patch:

        def pause_first(*request):
            while addresses:
                stack.enter_context(pause(client, addresses.pop()))
            return submit(*request)

        patch.setattr(cluster._Workers, "_submit", pause_first)
        patch.setattr(cluster, "_PATIENCE_SECONDS", 1e9)  # so only `seconds` can end it
        with pytest.raises(ClusterError, match="that is not paused"):
            fusetune.tune(np.exp, np.ones(99), seconds=2, **options)
    assert fusetune.history(db=options["db"]).empty
    fusetune.tune(np.exp, np.ones(99), trials=3, **options)
    assert list(fusetune.history(db=options["db"]).query("role == 'trial'").status) == ["ok"] * 3


def test_losing_worker_after_worker_is_no_failure_of_the_candidate(machines, monkeypatch):
    monkeypatch.setattr(cluster, "_result", lambda future: None)
    monkeypatch.setattr(cluster, "_MOST_LOSSES", 1)
    with (
        machines.worker(Workload.of(np.exp, np.ones(9)), machines.targets()[0]) as worker,
        pytest.raises(ClusterError, match="died or paused"),
    ):
        worker.measure([Schedule()], 0, 60)


def test_a_candidate_goes_only_to_its_own_kind_of_cpu(machines, monkeypatch):
    first, second = machines.addresses()
    own, other = host_target(1), replace(host_target(1), model="Another CPU")
    machines._known[second] = other
    assert machines.targets(1) == [own, other]
    assert (machines.addresses(own), machines.addresses(other)) == ([first], [second])
    machines._known[second] = large = replace(own, threads=200)
    assert machines.addresses(large) == [second]
    monkeypatch.setattr(cluster, "_PATIENCE_SECONDS", 0)
    with pytest.raises(ClusterError, match="no worker for A third"):
        machines.addresses(replace(own, model="A third"))


def test_a_worker_with_another_version_is_refused(machines, monkeypatch):
    monkeypatch.setattr(cluster, "CODEGEN_VERSION", -1)
    with pytest.raises(ClusterError, match="needs the same fusetune"):
        machines.targets()


def test_a_scheduler_that_is_not_there(cli, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unused.getsockname()[1]}", "nonsense://"):
            line = f"tune k.py:softmax --arg f32[9] --scheduler {address}"
            assert "cannot use the scheduler" in cli.error(line)
