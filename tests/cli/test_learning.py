from pathlib import Path

import pytest


@pytest.mark.exhaustive
def test_from_an_empty_database_to_scores_and_plugins(cli):
    collect = "collect --candidates 10 --timing 0.01 --seed 13 --db t.db"
    assert cli.json(f"{collect} --seconds 0")["programs"] == 0
    assert cli.json(f"{collect} --programs 2")["statuses"] == {"ok": 40}
    cli.out("train --db t.db --out m.json")
    assert "not trained on" in cli("evaluate m.json --db t.db").err
    assert cli.json(f"{collect} --programs 3")["programs"] == 1

    report = cli.json("evaluate m.json --db t.db")
    assert (report["programs"], report["schedules"]) == (1, 10)
    assert list(report["scores"]) == ["model", "analytical", "random", "a second timing"]
    *ways, limit = report["fusion"]
    assert (ways, limit[:13]) == (["model", "its callback", "fuse everything"], "operand limit")
    assert "30 schedules of 3 programs" in cli.out(
        "evaluate analytical --db t.db --fusion-programs 0"
    )

    cli.out("export m.json --format mlir --out pass")
    assert "shouldFuse" in Path("pass/fusion_model.h").read_text()
    assert "--name" in cli.error("export m.json --format mlir --out pass --name x")
    cli.out("export --out built-in")
    assert "Kernel 1" in cli.out(
        "show k.py:softmax --arg f32[9,70] --emit plan --cost-model built-in"
    )


def test_explain_says_when_the_model_is_unsure(cli):
    Path("k.py").write_text("def f(x):\n    return x + 1\n")
    assert "the analytical model chose" in cli.out("show k.py:f --arg f32[90000000000] --explain")
