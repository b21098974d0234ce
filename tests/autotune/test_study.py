from fusetune.autotune.search.study import Study
from fusetune.compiler.planning.options import SizeRange


def test_proposals_gather_where_times_were_low():
    study = Study({"unroll": tuple(range(8)), "tile": SizeRange(4096)}, seed=0)
    for _ in range(60):
        choices = study.ask(["unroll", "tile"])
        study.tell(choices, 1 + (choices["unroll"] != 5))
    assert sum(study.ask(["unroll"])["unroll"] == 5 for _ in range(100)) > 40
