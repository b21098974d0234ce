"""The time that each kernel takes, for a call that is given a clock.

That is an array with rows of nanoseconds and runs. Kernel n has row n, and all else has row 0.
"""

from fusetune.compiler.backend.writer import LlvmModule, LlvmWriter
from fusetune.compiler.ir import index as ix


def switch_clock(module: LlvmModule, out: LlvmWriter, ended: int, begun: int) -> None:
    """Only the calling thread keeps time."""
    clock, worker = out.index(ix.variable("clock")), out.variables.get("worker", ("0",))[0]
    has_clock, is_caller = out.value(f"icmp ne i64 {clock}, 0"), f"icmp eq i64 {worker}, 0"
    with out.branch(out.value(f"and i1 {has_clock}, {out.value(is_caller)}"), rarely=True):
        out.call("void", "switch_clock", [f"i64 {clock}", f"i64 {ended}", f"i64 {begun}"])
    module.functions["void @switch_clock("] = _SWITCH
    module.declarations.add("declare i32 @clock_gettime(i32, ptr)")


_SWITCH = """
define internal void @switch_clock(i64 %address, i64 %ended, i64 %begun) nounwind noinline {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 4, ptr %time)   ; CLOCK_MONOTONIC_RAW
  %seconds = load i64, ptr %time
  %place = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %place
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %clock = inttoptr i64 %address to ptr
  %stopped = getelementptr [2 x i64], ptr %clock, i64 %ended
  %so_far = load i64, ptr %stopped
  %more = add i64 %so_far, %now
  store i64 %more, ptr %stopped
  %counter = getelementptr i64, ptr %stopped, i64 1
  %runs = load i64, ptr %counter
  %one_more = add i64 %runs, 1
  store i64 %one_more, ptr %counter
  %started = getelementptr [2 x i64], ptr %clock, i64 %begun
  %before = load i64, ptr %started
  %less = sub i64 %before, %now
  store i64 %less, ptr %started
  ret void
}
"""
