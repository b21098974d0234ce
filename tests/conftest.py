import zlib
from itertools import groupby
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.shell import cli  # noqa: E402, F401


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")
    parser.addoption("--sample", type=int, metavar="N", help="run one in N of each test's cases")


def by_test(items):
    """The cases of each test, in an order that is the same on every machine."""
    for _, cases in groupby(items, lambda item: item.nodeid.partition("[")[0]):
        yield sorted(cases, key=lambda item: zlib.crc32(item.nodeid.encode()))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for cases in by_test(items):
        for mark in cases[0].iter_markers("one_in"):
            for item in set(cases) - set(cases[:: mark.args[0]]):
                item.add_marker("exhaustive")
    yield
    if (step := config.getoption("--sample")) is None:
        return
    chosen = {item for cases in by_test(items) for item in cases[::step]}
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


@pytest.fixture(autouse=True, scope="session")
def _away_from_the_users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSETUNE_CACHE", str(folder / "cache"))
        patch.setenv("XDG_DATA_HOME", str(folder))
        for name in ("DB", "LOCKFILE", "RECORD", "COST_MODEL", "REQUIRE_TUNED"):
            patch.delenv(f"FUSETUNE_{name}", raising=False)
        patch.setenv("FUSETUNE_LOCK", str(folder / "lock"))
        yield


@pytest.fixture
def golden(request):
    """Compares a text with golden/<module>/<test>.txt, beside the test's file."""
    module, test = request.path.stem.removeprefix("test_"), request.node.name.removeprefix("test_")
    name = test.replace("[", "-").removesuffix("]")
    path = Path(request.path.parent, "golden", module, f"{name}.txt")

    def compare(text):
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n", "utf-8")
        assert f"{text}\n" == path.read_text("utf-8"), "if this is meant, run with --update-golden"

    return compare
