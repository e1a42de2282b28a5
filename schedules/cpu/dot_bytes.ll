; AVX-512 VNNI, which most CPUs with AVX-512 have. One library serves them all, so a kernel asks as it runs, and the
; instruction is written in assembly, where LLVM's own would need a target of its own.

; -1 until it is known. Asking takes microseconds in a virtual machine.
@relay_ops_vnni = internal global i32 -1

define i32 @relay_ops_has_dot_bytes() {
  %known = load atomic i32, ptr @relay_ops_vnni monotonic, align 4
  %is_unknown = icmp slt i32 %known, 0
  br i1 %is_unknown, label %ask, label %answer
answer:
  ret i32 %known
ask:
  %leaf = call { i32, i32, i32, i32 } asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 7, i32 0)
  %features = extractvalue { i32, i32, i32, i32 } %leaf, 2
  %has = and i32 %features, 2048
  store atomic i32 %has, ptr @relay_ops_vnni monotonic, align 4
  ret i32 %has
}

; To each lane of %total, adds the products of its four unsigned %values and its four signed %weights.
define <16 x i32> @relay_ops_dot_bytes(<16 x i32> %total, <16 x i32> %values, <16 x i32> %weights) #0 {
  %sum = call <16 x i32> asm "vpdpbusd $3, $2, $0", "=v,0,v,v"(<16 x i32> %total, <16 x i32> %values, <16 x i32> %weights) #1
  ret <16 x i32> %sum
}

attributes #0 = { nounwind "target-features"="+avx512f" "min-legal-vector-width"="512" }
attributes #1 = { nounwind memory(none) }
