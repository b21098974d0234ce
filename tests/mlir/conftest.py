import numpy as np
import pytest

import fusetune
from fusetune.compiler.oracle.interpreter import interpret


@pytest.fixture
def load(tmp_path):
    """Reads MLIR text as the file f.mlir."""

    def read(text, function=None):
        path = tmp_path / "f.mlir"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return fusetune.load_mlir(path, function)

    return read


@pytest.fixture
def build(load):
    """Compiles MLIR text. Each call of the kernel is compared with the interpreter."""

    def compiled(text):
        program = load(text)
        kernel = fusetune.compile(program)

        def call(*args):
            arrays = list(map(np.asarray, args))
            for got, want in zip(kernel.run(arrays), interpret(program, arrays), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)
            return kernel(*args)

        call.program = program
        return call

    return compiled
