import numpy as np
import psutil
import pytest

from fusetune.compiler.runtime.allocator import allocator


def allocate(size):
    return allocator(None)((size,), np.dtype("u1"), None)


def test_a_block_serves_again_once_no_view_of_it_is_left():
    view = allocate(100_000)[:5]
    address = view.ctypes.data
    assert address % 64 == 0
    assert allocate(100_000).ctypes.data != address
    del view
    assert allocate(99_000).ctypes.data == address


def test_live_blocks_keep_their_contents():
    rng, live = np.random.default_rng(0), {}
    for _ in range(3000):
        key, size = int(rng.integers(600)), int(rng.integers(1, 60_000))
        if key in live:
            assert (live[key] == key % 251).all()
        if key in live and size % 3 == 0:
            kept = min(size, len(live[key]))
            live[key].resize(size, refcheck=False)
            assert (live[key][:kept] == key % 251).all()
        else:
            live[key] = allocate(size)
        live[key][...] = key % 251
        if not key:
            live.clear()


def test_idle_memory_is_bounded():
    before = psutil.Process().memory_info().vms
    for megabytes in range(40, 400, 7):
        allocate(megabytes << 20)
    assert psutil.Process().memory_info().vms - before < 300 << 20


def test_too_much_is_a_memory_error():
    with pytest.raises(MemoryError):
        allocate(1 << 60)
