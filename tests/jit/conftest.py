from functools import partial

import pytest

import fusetune


@pytest.fixture
def jit():
    """The decorator, without the time that choosing a schedule takes."""
    return partial(fusetune.jit, schedule=fusetune.Schedule(), cache=False)
