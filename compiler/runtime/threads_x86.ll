; What the thread pool needs of x86-64. The floating-point mode is in MXCSR.

define internal i64 @float_mode() nounwind {
  %place = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %place)
  %register = load i32, ptr %place
  %mode = zext i32 %register to i64
  ret i64 %mode
}

define internal void @set_float_mode(i64 %mode) nounwind {
  %place = alloca i32
  %register = trunc i64 %mode to i32
  store i32 %register, ptr %place
  call void @llvm.x86.sse.ldmxcsr(ptr %place)
  ret void
}

define internal void @pause_briefly() nounwind {
  call void @llvm.x86.sse2.pause()
  ret void
}
