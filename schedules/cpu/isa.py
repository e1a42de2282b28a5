"""The instruction sets that code is generated for. Templates ask a row what it has, never which it is. Needs no TVM."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, replace

from relay_ops.dtypes import item_bytes


@dataclass(frozen=True)
class Vectors:
    """One width of vector, with LLVM's names for its instructions. Templates do without those that are empty."""

    bytes: int
    # In each int32 lane, the sum of the products of two neighbouring int16s.
    multiply_pairs: str = ""
    # Each 32-bit lane from any lane of one vector, or of two.
    permute: str = ""
    permute_two: str = ""
    # In a vector of two 16-byte halves: each byte, or each 32-bit lane, from a place in its own half.
    pick_bytes: str = ""
    pick_words: str = ""
    # Each byte from a place in its own 16 bytes, at any width.
    pick_in_blocks: str = ""
    # In each int16 lane, the product of two over 2^15, rounded half up.
    multiply_fractions: str = ""
    # From float32 to int32, where NaN gives the least. Then, saturating, from two vectors of int32 to one of int16, and
    # from two of those to one of uint8.
    truncate: str = ""
    pack_words: str = ""
    pack_shorts: str = ""
    # Whether `truncate` also takes a mask and a rounding mode.
    truncate_is_masked: bool = False
    # Functions of `assembly.ll`: one that orders the making of a float32 before later loads, one that frees the
    # vector registers, one that asks whether this CPU has VNNI, and those that need it.
    settle: str = ""
    vacate: str = ""
    has_vnni: str = ""
    add_quads: str = ""
    add_pairs: str = ""


@dataclass(frozen=True)
class Isa:
    name: str
    widths: tuple[Vectors, ...]  # the widest first
    registers: int
    # As `platform.machine()` names it. A row with none is the baseline of whichever machine builds it.
    architecture: str = ""
    # Linux's names, in /proc/cpuinfo, for the instructions that it needs.
    cpu_flags: frozenset[str] = frozenset()
    llvm_cpu: str = ""
    llvm_features: tuple[str, ...] = ()
    # LLVM's names for the other CPUs that have it, with spaces between.
    llvm_aliases: str = ""
    # The sizes of the elements that loads and stores can mask. For the others, LLVM writes a branch for each lane.
    masked_bytes: tuple[int, ...] = ()
    # Whether plain loops are written in vectors, and not left to LLVM's vectoriser.
    vectorises_loops: bool = True
    l1_bytes: int = 32 * 1024
    l2_bytes_a_cycle: int = 20
    # What a thread's block of a GEMM may fill of the second cache: the values of a knob, the default first.
    block_kilobytes: tuple[int, ...] = (128, 24, 384)

    @property
    def vectors(self) -> Vectors:
        return self.widths[0]

    @property
    def vector_bytes(self) -> int:
        return self.vectors.bytes

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // item_bytes(dtype)

    def has_masks(self, dtype: str) -> bool:
        return item_bytes(dtype) in self.masked_bytes

    def narrowed(self, vector_bytes: int) -> Isa:
        """The same, kept to vectors of at most this size."""
        return replace(self, widths=tuple(vectors for vectors in self.widths if vectors.bytes <= vector_bytes))


_YMM = Vectors(
    32,
    multiply_pairs="llvm.x86.avx2.pmadd.wd",
    permute="llvm.x86.avx2.permps",
    pick_bytes="llvm.x86.avx2.pshuf.b",
    pick_words="llvm.x86.avx.vpermilvar.ps.256",
    pick_in_blocks="llvm.x86.avx2.pshuf.b",
    multiply_fractions="llvm.x86.avx2.pmul.hr.sw",
    truncate="llvm.x86.avx.cvtt.ps2dq.256",
    pack_words="llvm.x86.avx2.packssdw",
    pack_shorts="llvm.x86.avx2.packuswb",
    settle="relay_ops_settle_256",
    vacate="relay_ops_vacate_256",
    has_vnni="relay_ops_has_vnni_256",
    # Without VNNI, quads take more instructions and registers than pairs, and many CPUs have AVX2 alone.
    add_pairs="relay_ops_add_pairs_256",
)
_ZMM = Vectors(
    64,
    multiply_pairs="llvm.x86.avx512.pmaddw.d.512",
    permute="llvm.x86.avx512.permvar.sf.512",
    permute_two="llvm.x86.avx512.vpermi2var.ps.512",
    pick_in_blocks="llvm.x86.avx512.pshuf.b.512",
    multiply_fractions="llvm.x86.avx512.pmul.hr.sw.512",
    truncate="llvm.x86.avx512.mask.cvttps2dq.512",
    pack_words="llvm.x86.avx512.packssdw.512",
    pack_shorts="llvm.x86.avx512.packuswb.512",
    truncate_is_masked=True,
    settle="relay_ops_settle_512",
    vacate="relay_ops_vacate_512",
    has_vnni="relay_ops_has_vnni_512",
    add_quads="relay_ops_add_quads_512",
)
_X86_LEVEL_2 = frozenset({"cx16", "lahf_lm", "pni", "popcnt", "sse4_1", "sse4_2", "ssse3"})

AVX2 = Isa(
    "x86-avx2",
    widths=(_YMM,),
    registers=16,
    architecture="x86_64",
    cpu_flags=_X86_LEVEL_2 | {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"},
    llvm_cpu="x86-64-v3",
    # Hardware gathers are slower than scalar loads on AMD, and on Intel since the Downfall microcode.
    llvm_features=("+prefer-no-gather",),
    llvm_aliases="core-avx2 haswell broadwell skylake alderlake raptorlake meteorlake arrowlake lunarlake "
    "sierraforest znver1 znver2 znver3",
    masked_bytes=(4, 8),
)
AVX512 = Isa(
    "x86-avx512",
    widths=(_ZMM, _YMM),
    registers=32,
    architecture="x86_64",
    cpu_flags=AVX2.cpu_flags | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    llvm_cpu="x86-64-v4",
    llvm_features=("-prefer-256-bit", "+prefer-no-gather", "+prefer-no-scatter"),
    llvm_aliases="skylake-avx512 skx cascadelake cooperlake cannonlake icelake-client icelake-server tigerlake "
    "rocketlake sapphirerapids emeraldrapids graniterapids znver4 znver5",
    masked_bytes=(1, 2, 4, 8),
    l2_bytes_a_cycle=26,
    block_kilobytes=(384, 24, 128, 768),
)
PORTABLE = Isa("portable", widths=(Vectors(16),), registers=16, vectorises_loops=False)

# The fastest first.
ISAS = {isa.name: isa for isa in (AVX512, AVX2, PORTABLE)}


def runnable_with(cpu_flags: Set[str]) -> list[str]:
    """The names of those that a CPU with these flags can run, the fastest first."""
    return [name for name, isa in ISAS.items() if isa.cpu_flags <= cpu_flags]
