import numpy as np
import pytest

import fusetune

X = np.arange(12.0).reshape(3, 4)


def ranked(x):
    y = np.exp(x) * 2 + 1
    order = np.argsort(y)
    return order * 2 + 1


def test_explain_goes_by_source_line(jit):
    first = ranked.__code__.co_firstlineno
    lines = [line.strip() for line in jit(ranked).explain(X).splitlines()]
    assert lines[:7] == [
        "2 kernels, and 1 step in Python",
        f"{__file__}:{first + 1}  y = np.exp(x) * 2 + 1",
        "kernel 1",
        f"{__file__}:{first + 2}  order = np.argsort(y)",
        "Python: it calls np.argsort",
        f"{__file__}:{first + 3}  return order * 2 + 1",
        "kernel 2",
    ]


def test_explain_leaves_its_arguments_alone(jit):
    def f(x, log):
        x += 1
        log.append(x * 2)

    x, log = X.copy(), []
    assert "changes a list" in jit(f).explain(x, log)
    assert (x.tolist(), log) == (X.tolist(), [])


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda x: x.argsort(), "argsort"), (eval("lambda x: x * 2 + 1"), "no source")],
)
def test_one_warning_says_that_nothing_was_compiled(jit, function, cause):
    f = jit(function)
    with pytest.warns(
        fusetune.PerformanceWarning, match=f"nothing was compiled.*{cause}"
    ) as caught:
        for _ in range(5):
            assert f(X).tolist() == function(X).tolist()
    assert [each.filename for each in caught] == [__file__]


def test_strict_raises_before_any_effect(jit):
    log = []
    with pytest.raises(fusetune.TraceError, match=rf"{__file__}:\d+: .*changes a list"):
        jit(lambda x: log.append(x * 2), strict=True)(X)
    assert not log
    assert jit(lambda x: x * 2 + 1, strict=True)(X).tolist() == (X * 2 + 1).tolist()
