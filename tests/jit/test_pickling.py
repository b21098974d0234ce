import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import fusetune

X = np.arange(6, dtype="f4").reshape(2, 3)


def plain(x):
    return x * 2 + 1


@fusetune.jit
def decorated(x):
    return x * 2 + 1


class Model:
    gain = 2

    @fusetune.jit
    def apply(self, x):
        return x * self.gain + 1


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
@pytest.mark.parametrize(
    "make",
    [
        lambda: decorated,
        lambda: fusetune.jit(plain),
        lambda: Model().apply,
        lambda: fusetune.compile(plain, X, schedule=fusetune.Schedule()),
    ],
)
def test_functions_and_kernels_pickle(pickler, make):
    f = make()
    f(X)
    assert pickle.loads(pickler.dumps(f))(X).tolist() == plain(X).tolist()


def test_a_closure_keeps_its_options_and_is_compiled_again(jit):
    def scaled(x):
        return x * gain

    gain = 2
    copy = pickle.loads(cloudpickle.dumps(jit(lambda x: scaled(x) + 1, strict=True, threads=1)))
    assert copy(X).tolist() == plain(X).tolist()
    assert [each.target.threads for each in copy.kernels] == [1]


@pytest.mark.exhaustive
def test_a_scripts_function_reaches_other_processes(tmp_path):
    (script := tmp_path / "script.py").write_text("""\
import multiprocessing, fusetune, joblib, numpy as np

@fusetune.jit(strict=True)
def f(x):
    return (x * 2 + 1).sum()

if __name__ == "__main__":
    arrays = [np.ones(3), np.ones(4)]
    print(*joblib.Parallel(2)(map(joblib.delayed(f), arrays)))
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.map(f, arrays))
""")
    assert subprocess.check_output([sys.executable, script], text=True) == "9.0 12.0\n" * 3


def test_a_kernel_shows_its_dtypes_and_shapes():
    kernel = fusetune.compile(lambda x: x.sum(1), X, schedule=fusetune.Schedule())
    assert "(f32[2,3]) -> f32[2]" in repr(kernel)
