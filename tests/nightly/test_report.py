"""The report, as Chromium shows it."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from support.servers import new_postgres_database

ODD = """<img src=x onerror="document.title='run'"> & '$(ls)' {{ 7 * 7 }}"""
TWO_KERNELS = "\ndef centred(x):\n    return x - x.mean()\n"
OUTSIDE = """
return [...document.querySelectorAll('svg text, svg circle, svg rect')].filter(each => {
    const own = each.getBoundingClientRect(), all = each.closest('svg').getBoundingClientRect();
    return !own.width || own.left < all.left - 2 || own.right > all.right + 2
        || own.top < all.top - 2 || own.bottom > all.bottom + 2;
}).map(each => each.outerHTML);
"""


@pytest.fixture
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver) and not os.environ.get("FUSETUNE_TEST_UPSTREAM"):
        pytest.skip("Chromium is missing: install Debian's chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic disable-background-networking disable-sync "
    flags += "disable-component-update disable-dev-shm-usage no-first-run"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.mark.exhaustive
def test_the_page_shows_everything_offline_and_names_as_text(
    cli, suite, machines, trials, browser, monkeypatch
):
    # So few trials prove nothing of a knob, and the table is to be seen.
    monkeypatch.setattr("fusetune.autotune.reporting.effects._FALSE_ALARMS", 1)

    def texts(selector):
        return [each.text for each in browser.find_elements("css selector", selector)]

    def slowdown(program, schedule):
        is_one_kernel = sum("/" not in key for key in schedule.kernels) == 1
        is_unrolled = any((each.unroll or 1) > 1 for each in schedule.kernels.values())
        return None if len(machines.measured) == 4 else factor * (1 + is_one_kernel + is_unrolled)

    Path("k.py").write_text(Path("k.py").read_text() + TWO_KERNELS)
    centred = {"source": "k.py:centred", "name": ODD, "args": ["f32[300,700]"]}
    suite(centred, {"source": "k.py:gone", "name": f"{ODD}!"})
    machines.slowdown = slowdown
    for factor, trials[0], status in [(1, 24, 4), (2, 1, 3)]:  # noqa: B007
        assert cli("nightly suite.toml").status == status
    browser.get(Path("nightly/report.html").absolute().as_uri())

    assert browser.title == "fusetune report: suite"
    assert texts("img, script, link, iframe") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
    assert texts("#status") == ["regression"]
    assert texts("#speedups a") == [ODD, f"{ODD}!"]
    assert len(texts("#nights tr")) == 3
    assert [len(texts(f"#w1 .trend circle.{kind}")) for kind in ("dot", "alarm")] == [4, 2]
    assert len(texts("#w1 .convergence circle")) == 24
    assert len(texts("#w1 .predictions circle")) == 16
    assert any("kernel" in each for each in texts("#w1 .importances tr"))
    assert len(texts("#w1 .groups .flow")) + 1 >= len(texts("#w1 .groups .kernel")) > 1
    commands = [shlex.split(each) for each in texts("#failures code")]
    assert [each[-2:] for each in commands] == [["--workload", f"{ODD}!"], ["--workload", ODD]]
    for width in (1300, 500):
        browser.set_window_size(width, 900)
        assert browser.execute_script(OUTSIDE) == []
        assert browser.execute_script("return document.body.scrollWidth <= window.innerWidth")


def test_a_report_of_tuning_alone_and_of_nothing(cli):
    assert "there is no database" in cli.error("report")
    cli.out("tune k.py:softmax --arg f32[20,70] --trials 1")
    assert "is not a report" in cli.error("report --out k.py")
    cli.out("report")
    page = Path("report.html").read_text()
    assert all(part in page for part in ("softmax", "Search convergence", "Kernel 1 over 20×70"))
    cli.out("db export empty.db --since 0s")
    cli.out("report --db empty.db")
    assert "Nothing has been tuned yet" in Path("report.html").read_text()


def test_a_night_on_postgres_shows_its_password_nowhere(cli, suite, machines, trials):
    with new_postgres_database() as url:
        password = url.split(":")[2].partition("@")[0]
        suite("softmax", "typo", db=url)
        said = [
            cli("nightly suite.toml"),
            cli("nightly suite.toml --json"),
            cli("report suite.toml"),
        ]
        said += [cli("history --db", url), cli("db prune --keep 1 --db", url)]
        said.append(cli("nightly suite.toml --db", url.replace(password, f"{password}x")))
    assert [each.status for each in said] == [4, 4, 0, 0, 0, 2]
    assert "password authentication failed" in said[-1].err
    files = [each for each in Path().rglob("*") if each.is_file() and each.name != "suite.toml"]
    assert "fusetune replay --db postgresql+psycopg://tests@" in Path("report.html").read_text()
    assert password not in str([said, [each.read_bytes() for each in files]])
