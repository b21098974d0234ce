; What this CPU has, as Linux's AT_HWCAP says.
define internal i256 @cpu_bits() nounwind {
  %word = call i64 @getauxval(i64 16)
  %bits = zext i64 %word to i256
  ret i256 %bits
}

declare i64 @getauxval(i64)
