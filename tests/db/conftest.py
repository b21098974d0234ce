from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from support.servers import new_postgres_database

import fusetune
from fusetune.compiler.target import Target
from fusetune.db.measurement import Measurement, Timing
from fusetune.db.store import Store


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    is_file = request.param == "sqlite"
    with nullcontext(str(tmp_path / "tuning.db")) if is_file else new_postgres_database() as place:
        yield place


@pytest.fixture
def store(db):
    with Store.open(db) as opened:
        yield opened


@pytest.fixture
def program():
    def double(x):
        return x * 2

    return fusetune.trace(double, fusetune.spec("f32[4,8]"))


@pytest.fixture
def target():
    return Target("x86_64-unknown-linux-gnu", "znver3", ("avx", "avx2"), (1, 2, 3), 2, "A CPU")


@pytest.fixture
def measured(program, target):
    """Makes measurements, each a second after the last. No time means a crash."""
    clock = count()

    def make(seconds=1.0, kernels=("k",), **fields):
        timings = seconds and (Timing((), (seconds,), tuple((key, seconds) for key in kernels)),)
        usual = {
            "program": program.hash,
            "schedule": fusetune.Schedule(),
            "target": target,
            "codegen_version": 1,
            "status": "ok" if seconds else "crash",
            "timings": timings or (),
            "time": datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=next(clock)),
        }
        return Measurement(**usual | fields)

    return make
