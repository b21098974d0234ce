"""A loop that nothing of ours can slow down: no pass, no allocator and no thread pool has a part.

It shows how fast the machine is. So that neighbours disturb it as they do a kernel, it reads about
as much memory, on as many threads. Nights store its times, so it must never change.
"""

import ctypes
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Final

import numpy as np

from fusetune.compiler.backend.jit import Library, to_object_code
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.target import Target

FIXED_LOOP: Final = "fixed loop"  # as a yardstick
_STEP, _MOST_BYTES, _READ_BY_A_THREAD = 256, 64 << 20, 48 << 20

_TEXT = """
define float @fixed_loop(ptr %data, i64 %steps, i64 %total) nounwind {
entry:
  br label %step
step:
  %done = phi i64 [0, %entry], [%one_more, %step]
  %at = phi i64 [0, %entry], [%next, %step]
  %sum = phi <64 x float> [zeroinitializer, %entry], [%new, %step]
  %place = getelementptr <64 x float>, ptr %data, i64 %at
  %x = load <64 x float>, ptr %place, align 64
  %square = fmul <64 x float> %x, %x
  %shifted = fadd <64 x float> %square, %x
  %term = fmul <64 x float> %shifted, %x
  %new = fadd <64 x float> %sum, %term
  %following = add i64 %at, 1
  %is_last = icmp eq i64 %following, %steps
  %next = select i1 %is_last, i64 0, i64 %following
  %one_more = add i64 %done, 1
  %more = icmp slt i64 %one_more, %total
  br i1 %more, label %step, label %end
end:
  %result = call reassoc float @llvm.vector.reduce.fadd.v64f32(float 0.0, <64 x float> %new)
  ret float %result
}
"""


class FixedLoop:
    def __init__(self, size: int, target: Target) -> None:
        """`size` is in bytes."""
        self._library = Library([to_object_code(_TEXT, target)], "fixed_loop")
        kind = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        self._loop = kind(self._library.address("fixed_loop"))
        self._steps = max(min(size, _MOST_BYTES) // target.threads // _STEP, 1)
        self._data = np.ones((target.threads * self._steps + 1) * _STEP // 4, np.float32)
        start = -(-self._data.ctypes.data // _STEP) * _STEP
        self._starts = [start + n * self._steps * _STEP for n in range(target.threads)]
        self._pool = ThreadPoolExecutor(target.threads)

    def run(self, _: Sequence[Array]) -> None:
        own, *others = ((each, self._steps, _READ_BY_A_THREAD // _STEP) for each in self._starts)
        started = [self._pool.submit(self._loop, *each) for each in others]
        self._loop(*own)
        for each in started:
            each.result()
