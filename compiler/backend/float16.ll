; LLVM converts float16 through these two functions on an x86 without F16C. They belong to a C
; compiler's runtime library, which a Python process need not have.

define internal float @__extendhfsf2(half %x) nounwind {
  %narrow = bitcast half %x to i16
  %bits = zext i16 %narrow to i32
  %size = and i32 %bits, u0x7fff
  %moved = shl i32 %size, 13
  %normal = add i32 %moved, u0x38000000   ; the difference of the exponents' biases
  %special = or i32 %moved, u0x7f800000
  %units = sitofp i32 %size to float
  %scaled = fmul float %units, 0x3E70000000000000   ; 2^-24
  %subnormal = bitcast float %scaled to i32
  %is_subnormal = icmp ult i32 %size, u0x0400
  %is_finite = icmp ult i32 %size, u0x7c00
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %magnitude = select i1 %is_finite, i32 %finite, i32 %special
  %low_sign = and i32 %bits, u0x8000
  %sign = shl i32 %low_sign, 16
  %signed = or i32 %magnitude, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

; Rounds to the nearest, and a tie to the even one.
define internal half @__truncsfhf2(float %x) nounwind {
  %bits = bitcast float %x to i32
  %size = and i32 %bits, u0x7fffffff
  %normal = sub i32 %size, u0x38000000
  %fraction = and i32 %size, u0x007fffff
  %significand = or i32 %fraction, u0x00800000
  %exponent = lshr i32 %size, 23
  %distance = sub i32 126, %exponent
  %subnormal_shift = call i32 @llvm.smin.i32(i32 %distance, i32 31)
  %is_subnormal = icmp ult i32 %size, u0x38800000
  %digits = select i1 %is_subnormal, i32 %significand, i32 %normal
  %shift = select i1 %is_subnormal, i32 %subnormal_shift, i32 13
  %kept = lshr i32 %digits, %shift
  %odd = and i32 %kept, 1
  %unused = sub i32 32, %shift
  %almost_half = lshr i32 u0x7fffffff, %unused
  %nudge = add i32 %almost_half, %odd
  %nudged = add i32 %digits, %nudge
  %rounded = lshr i32 %nudged, %shift
  %number = call i32 @llvm.umin.i32(i32 %rounded, i32 u0x7c00)
  %payload = lshr i32 %fraction, 13
  %nan = or i32 %payload, u0x7e00
  %is_nan = icmp ugt i32 %size, u0x7f800000
  %magnitude = select i1 %is_nan, i32 %nan, i32 %number
  %top = lshr i32 %bits, 16
  %sign = and i32 %top, u0x8000
  %signed = or i32 %magnitude, %sign
  %narrow = trunc i32 %signed to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}
