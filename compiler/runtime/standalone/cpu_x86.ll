; Six words of what this CPU has: from CPUID, leaf 1's ECX, leaf 7's EBX and ECX, the EAX of its
; subleaf 1 and leaf 0x80000001's ECX; and then XCR0.
define internal i256 @cpu_bits() nounwind {
entry:
  %words = alloca [8 x i32], align 32
  store i256 0, ptr %words
  %last_leaf = call i32 @register(i32 0, i32 0, i64 0)
  %basic = call i32 @register(i32 1, i32 0, i64 2)
  call void @put(ptr %words, i64 0, i32 %basic)
  %extended = call i32 @register(i32 u0x80000001, i32 0, i64 2)
  call void @put(ptr %words, i64 4, i32 %extended)
  %has_seven = icmp uge i32 %last_leaf, 7
  br i1 %has_seven, label %seven, label %system
seven:
  %ebx = call i32 @register(i32 7, i32 0, i64 1)
  call void @put(ptr %words, i64 1, i32 %ebx)
  %ecx = call i32 @register(i32 7, i32 0, i64 2)
  call void @put(ptr %words, i64 2, i32 %ecx)
  %last_subleaf = call i32 @register(i32 7, i32 0, i64 0)
  %has_subleaf = icmp ne i32 %last_subleaf, 0
  br i1 %has_subleaf, label %subleaf, label %system
subleaf:
  %eax = call i32 @register(i32 7, i32 1, i64 0)
  call void @put(ptr %words, i64 3, i32 %eax)
  br label %system
system:
  %osxsave = and i32 %basic, u0x08000000
  %may_ask = icmp ne i32 %osxsave, 0
  br i1 %may_ask, label %ask, label %done
ask:
  %saved = call i32 @xcr0()
  call void @put(ptr %words, i64 5, i32 %saved)
  br label %done
done:
  %bits = load i256, ptr %words
  ret i256 %bits
}

define internal void @put(ptr %words, i64 %position, i32 %word) nounwind {
  %place = getelementptr i32, ptr %words, i64 %position
  store i32 %word, ptr %place
  ret void
}

define internal i32 @register(i32 %leaf, i32 %subleaf, i64 %number) nounwind {
  %registers = alloca [4 x i32]
  call void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers)
  %place = getelementptr i32, ptr %registers, i64 %number
  %word = load i32, ptr %place
  ret i32 %word
}

define internal i32 @xcr0() nounwind "target-features"="+xsave" {
  %wide = call i64 @llvm.x86.xgetbv(i32 0)
  %low = trunc i64 %wide to i32
  ret i32 %low
}

; As bytes, since llvmlite has an assembler only for the machine that it runs on:
;   push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid
;   mov [r8], eax; mov [r8+4], ebx; mov [r8+8], ecx; mov [r8+12], edx; pop rbx; ret
define internal void @cpuid(i32, i32, ptr) naked nounwind prologue [27 x i8]
    c"\53\49\89\D0\89\F8\89\F1\0F\A2\41\89\00\41\89\58\04\41\89\48\08\41\89\50\0C\5B\C3" {
  unreachable
}
