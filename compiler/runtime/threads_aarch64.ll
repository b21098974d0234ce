; What the thread pool needs of AArch64. The floating-point mode is in FPCR.

define internal i64 @float_mode() nounwind {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}

define internal void @set_float_mode(i64 %mode) nounwind {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}

define internal void @pause_briefly() nounwind {
  call void @llvm.aarch64.hint(i32 1)   ; yield
  ret void
}
