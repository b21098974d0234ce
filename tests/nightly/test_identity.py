"""Which stored nights are a suite's."""

import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support.stages import AVX2

from fusetune.autotune.nightly.suite import load_suite
from fusetune.autotune.reporting.identity import by_suite, repository_of
from fusetune.autotune.reporting.summary import Night, Result, last_results, stored_nights
from fusetune.db.store import Store

STORED = Path(__file__).parents[1] / "stored" / "cc6d68f"
START = datetime(2026, 1, 1, tzinfo=UTC)


def project(folder, remote=None, head="", source="k.py:f"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    text = f'{head}\nbudget = "1h"\n[[workload]]\nsource = "{source}"'
    Path(folder, "suite.toml").write_text(text)
    if remote:
        for words in (["init", "-q"], ["config", "remote.origin.url", remote]):
            subprocess.run(["git", "-C", folder, *words], check=True)
    return folder


def night(folder):
    """Stores one, and gives the numbers of the earlier ones that count as its suite's."""
    suite = load_suite(Path(folder, "suite.toml"))
    with Store.open(suite.db) as store:
        earlier = [(each.started - START).days for each in suite.identity.nights_in(store)]
        new = Night(
            suite=suite.name,
            file=str(suite.path),
            is_named=suite.identity.is_named,
            repository=suite.identity.repository,
            started=START + timedelta(len(list(store.nights()))),
            budget=1,
            codegen_version=1,
            workloads=[Result(name=e.name, source=e.source, target=AVX2) for e in suite.entries],
        )
        store.add_night(new.suite, new.started, new.to_json())
    return earlier


def test_two_projects_with_one_file_name_stay_apart(cli):
    a, b = project("a"), project("b")
    assert [night(each) for each in (a, b, a, b, a)] == [[], [], [0], [1], [2, 0]]
    with Store.open() as store:
        parted = by_suite(store, list(stored_nights(store)))
        assert [[(n.started - START).days for n in own] for own in parted] == [[4, 2, 0], [3, 1]]


def test_checkouts_that_come_and_go_keep_their_nights(cli):
    found = []
    for build in "123":
        folders = [project(f"{build}/a"), project(f"{build}/b"), project(build, source="g.py:g")]
        found.append(list(map(night, folders)))
        shutil.rmtree(build)
    assert found == [[[], [], []], [[0], [1], [2]], [[3, 0], [4, 1], [5, 2]]]


def test_git_tells_checkouts_that_stay_and_projects_in_one_folder(cli):
    remotes = (
        "https://job:secret@example.org/team/a.git",
        "git@example.org:team/a",
        "ssh://git@example.org/team/a.git/",
    )
    assert [night(project(f"build{n}", r)) for n, r in enumerate(remotes)] == [[], [0], [1, 0]]
    assert repository_of(Path("build0/suite.toml")) == "example.org/team/a:suite.toml"
    assert night(project("build0/part")) == []
    assert night(project("build0", "https://example.org/team/b")) == []


def test_a_night_with_no_repository_on_record_is_known_by_its_checkout(cli):
    night(project("old"))
    project("old", "https://example.org/a")
    assert night(project("other", "https://example.org/b")) == []
    assert night(project("new", "https://example.org/a")) == [0]


def test_a_name_or_a_database_that_comes_along_is_enough(cli):
    assert [night(project(each, head='name = "x"')) for each in "ab"] == [[], [0]]
    night(project("c", head='db = "own.db"'))
    assert night(shutil.copytree("c", "d")) == [0]


def test_the_nights_of_the_last_release_are_found(cli):
    suite = load_suite(shutil.copytree(STORED, Path("moved")) / "suite.toml")
    stored = json.loads((STORED / "nightly/summary.json").read_text())["workloads"][0]
    with Store.open(suite.db) as store:
        wanted = {("softmax", *store.targets())}
        (result,) = last_results(suite.identity.nights_in(store), wanted).values()
    assert result.baseline.shares == stored["baseline"]["shares"]


@pytest.mark.parametrize("status", ["skipped", "failed"])
def test_a_regression_of_version_1_is_found_behind_any_number_of_nights(status):
    fields = json.loads(Path(__file__).with_name("night_v1.json").read_text())
    red = Night.model_validate(fields)
    fields["workloads"][0] |= {"status": status, "slowdown": None}
    nights = [*[red.model_copy(update={"workloads": []})] * 500, Night.model_validate(fields), red]
    (wanted,) = red.workloads
    (found,) = last_results(nights, {(wanted.name, wanted.target)}).values()
    assert (found.status, found.alarm.slowdown) == (status, wanted.slowdown)
