"""Other processes, and what `.ci/with-servers` starts."""

import os
import time
import uuid
from contextlib import contextmanager

import pytest
from sqlalchemy import create_engine, make_url


@contextmanager
def new_postgres_database():
    if not (url := os.environ.get("FUSETUNE_TEST_POSTGRES")):
        pytest.skip("there is no PostgreSQL: run .ci/with-servers make test")
    name, engine = f"test_{uuid.uuid4().hex}", create_engine(url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        yield make_url(url).set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()


@contextmanager
def dask_client():
    """Of a scheduler with two workers, which are started again if they die."""
    import distributed

    address = os.environ.get("FUSETUNE_TEST_SCHEDULER")
    own = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "scheduler_port": 0}
    own |= {"dashboard_address": "127.0.0.1:0"}
    options = {"address": address} if address else own
    with distributed.Client(set_as_default=False, **options) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
