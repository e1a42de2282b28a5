; What kernels write in assembly.

; VNNI, which most CPUs with AVX-512 have, and the later ones with only AVX2. One library serves them all, so a kernel
; asks as it runs, and the instructions are written in assembly, where LLVM's own would need targets of their own.

; Each is -1 until it is known. Asking takes microseconds in a virtual machine.
@relay_ops_vnni_512 = internal global i32 -1
@relay_ops_vnni_256 = internal global i32 -1

define i32 @relay_ops_has_vnni_512() #2 {
  %known = load atomic i32, ptr @relay_ops_vnni_512 monotonic, align 4
  %is_unknown = icmp slt i32 %known, 0
  br i1 %is_unknown, label %ask, label %answer
answer:
  ret i32 %known
ask:
  %leaf = call { i32, i32, i32, i32 } asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 7, i32 0)
  %features = extractvalue { i32, i32, i32, i32 } %leaf, 2
  %has = and i32 %features, 2048
  store atomic i32 %has, ptr @relay_ops_vnni_512 monotonic, align 4
  ret i32 %has
}

; A CPU that lacks this part of leaf 7 answers with zeros.
define i32 @relay_ops_has_vnni_256() #2 {
  %known = load atomic i32, ptr @relay_ops_vnni_256 monotonic, align 4
  %is_unknown = icmp slt i32 %known, 0
  br i1 %is_unknown, label %ask, label %answer
answer:
  ret i32 %known
ask:
  %leaf = call { i32, i32, i32, i32 } asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 7, i32 1)
  %features = extractvalue { i32, i32, i32, i32 } %leaf, 0
  %has = and i32 %features, 16
  store atomic i32 %has, ptr @relay_ops_vnni_256 monotonic, align 4
  ret i32 %has
}

; To each lane of %total, adds the products of its four unsigned %values and its four signed %weights.
define <16 x i32> @relay_ops_add_quads_512(<16 x i32> %total, <16 x i32> %values, <16 x i32> %weights) #0 {
  %sum = call <16 x i32> asm "vpdpbusd $3, $2, $0", "=v,0,v,v"(<16 x i32> %total, <16 x i32> %values, <16 x i32> %weights) #3
  ret <16 x i32> %sum
}

; To each lane of %total, adds the products of its two int16 %values and %weights.
define <8 x i32> @relay_ops_add_pairs_256(<8 x i32> %total, <8 x i32> %values, <8 x i32> %weights) #1 {
  %sum = call <8 x i32> asm "{vex} vpdpwssd $3, $2, $0", "=x,0,x,x"(<8 x i32> %total, <8 x i32> %values, <8 x i32> %weights) #3
  ret <8 x i32> %sum
}

; Each gives %sum as it is, and no later load is moved ahead of it. LLVM would load all the operands of a tile's step
; at once, and keep some of its sums in memory to make room for them.
define <16 x float> @relay_ops_settle_512(<16 x float> %sum) #0 {
  %same = call <16 x float> asm sideeffect "", "=v,0"(<16 x float> %sum) #2
  ret <16 x float> %same
}

define <8 x float> @relay_ops_settle_256(<8 x float> %sum) #1 {
  %same = call <8 x float> asm sideeffect "", "=x,0"(<8 x float> %sum) #2
  ret <8 x float> %same
}

; After each, no vector register holds anything. LLVM would keep the constants of other loops there, and a tile's sums
; in memory.
define void @relay_ops_vacate_512() #0 {
  call void asm sideeffect "", "~{zmm0},~{zmm1},~{zmm2},~{zmm3},~{zmm4},~{zmm5},~{zmm6},~{zmm7},~{zmm8},~{zmm9},~{zmm10},~{zmm11},~{zmm12},~{zmm13},~{zmm14},~{zmm15},~{zmm16},~{zmm17},~{zmm18},~{zmm19},~{zmm20},~{zmm21},~{zmm22},~{zmm23},~{zmm24},~{zmm25},~{zmm26},~{zmm27},~{zmm28},~{zmm29},~{zmm30},~{zmm31}"() #2
  ret void
}

define void @relay_ops_vacate_256() #1 {
  call void asm sideeffect "", "~{ymm0},~{ymm1},~{ymm2},~{ymm3},~{ymm4},~{ymm5},~{ymm6},~{ymm7},~{ymm8},~{ymm9},~{ymm10},~{ymm11},~{ymm12},~{ymm13},~{ymm14},~{ymm15}"() #2
  ret void
}

attributes #0 = { nounwind "target-features"="+avx512f" "min-legal-vector-width"="512" }
attributes #1 = { nounwind "target-features"="+avx2" "min-legal-vector-width"="256" }
attributes #2 = { nounwind }
attributes #3 = { nounwind memory(none) }
