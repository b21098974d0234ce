import json
from contextlib import chdir, nullcontext
from pathlib import Path

import pytest
from support.invented import InventedMachines

from fusetune.autotune.nightly import job, night
from fusetune.autotune.nightly.loading import workload_of
from fusetune.autotune.tuner import run_tuning


@pytest.fixture
def trials(monkeypatch):
    """Each workload gets one slice of so many trials, and then the night ends early."""
    count = [2]
    monkeypatch.setattr(
        job, "run_tuning", lambda *a, **k: run_tuning(*a, **k | {"trials": count[0], "seed": 0})
    )
    return count


@pytest.fixture
def machines(monkeypatch):
    """With these, a night starts no subprocess."""

    def load_here(entry, folder, timeout):
        with chdir(folder):
            return workload_of(entry, folder), None

    invented = InventedMachines()
    monkeypatch.setattr(night, "open_machines", lambda _: nullcontext(invented))
    monkeypatch.setattr(night, "load_entry", load_here)
    return invented


@pytest.fixture
def suite(cli):
    """Writes suite.toml. A workload is a function of k.py, or all its keys."""

    def write(*workloads, **settings):
        def lines(keys):
            return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())

        usual = {"source": "k.py:softmax", "args": ["f32[20,70]"]}
        tables = ({"source": f"k.py:{w}"} if isinstance(w, str) else w for w in workloads)
        text = lines({"db": "t.db", "budget": "70s"} | settings)
        text += "".join(f"[[workload]]\n{lines(usual | each)}" for each in tables)
        Path("suite.toml").write_text(text, "utf-8")

    return write
