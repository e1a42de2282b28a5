"""Moving elements between the lanes of vectors."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import tirx

from relay_ops.schedules.cpu.vectors import broadcast, item_bytes
from relay_ops.schedules.loops.builder import Pointer
from relay_ops.schedules.machine import Machine
from relay_ops.topi.arithmetic import Expr, constant, convert, element_dtype, equal, lanes_of, vector_dtype

HALF_BYTES = 16  # of an AVX2 vector


def can_permute(machine: Machine, dtype: str) -> bool:
    return machine.vector_bytes >= 32 and item_bytes(dtype) <= 4


def to_words(vector: Expr) -> Expr:
    """Each element's bits in the low end of a 32-bit lane."""
    lanes, bits = lanes_of(vector), 8 * item_bytes(element_dtype(vector))
    if bits < 32:
        vector = convert(tirx.reinterpret(vector_dtype(f"uint{bits}", lanes), vector), "uint32")
    return tirx.reinterpret(vector_dtype("float32", lanes), vector)


def from_words(words: Expr, dtype: str) -> Expr:
    lanes, bits = lanes_of(words), 8 * item_bytes(dtype)
    if bits < 32:
        words = convert(tirx.reinterpret(vector_dtype("uint32", lanes), words), f"uint{bits}")
    return tirx.reinterpret(vector_dtype(dtype, lanes), words)


def permute(windows: Sequence[Expr], indices: Expr) -> Expr:
    """Lane `i` of the result is word `indices[i]` of one, two or four consecutive vectors."""
    lanes, dtype = lanes_of(indices), str(windows[0].ty.dtype)
    if len(windows) == 1:
        name = "llvm.x86.avx512.permvar.sf.512" if lanes == 16 else "llvm.x86.avx2.permps"
        return tirx.call_llvm_pure_intrin(dtype, name, windows[0], indices)
    if len(windows) == 2 and lanes == 16:
        return tirx.call_llvm_pure_intrin(dtype, "llvm.x86.avx512.vpermi2var.ps.512", windows[0], indices, windows[1])
    half = len(windows) // 2
    in_first_half = equal(indices & broadcast(constant(half * lanes, "int32"), lanes), 0)
    return tirx.Select(in_first_half, permute(windows[:half], indices), permute(windows[half:], indices))


def joined(*vectors: Expr) -> Expr:
    return tirx.Shuffle(list(vectors), list(range(sum(map(lanes_of, vectors))))) if len(vectors) > 1 else vectors[0]


def split(vector: Expr, lanes: int) -> list[Expr]:
    if lanes == lanes_of(vector):
        return [vector]
    return [tirx.Shuffle([vector], list(range(first, first + lanes))) for first in range(0, lanes_of(vector), lanes)]


def load_halves(row: Pointer, low: Expr, high: Expr) -> Expr:
    """An AVX2 vector whose halves start at these elements."""
    return joined(*(row.load(start, HALF_BYTES // item_bytes(row.dtype)) for start in (low, high)))


def pick_bytes(vector: Expr, places: Expr) -> Expr:
    """Each byte of an AVX2 vector from a place in its own half, or zero if the place's top bit is set."""
    operands = (tirx.reinterpret("uint8x32", operand) for operand in (vector, places))
    return tirx.call_llvm_pure_intrin("uint8x32", "llvm.x86.avx2.pshuf.b", *operands)


def as_bytes(places: Expr) -> Expr:
    """What `pick_bytes` takes to pick these elements, which are as wide as their places."""
    dtype, lanes = element_dtype(places), lanes_of(places)
    size = item_bytes(dtype)
    first, later = (constant(int.from_bytes(bytes(each), "little"), dtype) for each in ([size] * size, range(size)))
    return places * broadcast(first, lanes) + broadcast(later, lanes)


def places_within_halves(places: Expr, dtype: str) -> Expr:
    """What `pick_within_halves` takes for these elements of `dtype`. A signed byte goes to the top of its word."""
    if item_bytes(dtype) > 1:
        return places
    scale, zeros = (1 << 24, 0x808080) if dtype == "int8" else (1, 0x80808000 - (1 << 32))
    return places * broadcast(constant(scale, "int32"), 8) | broadcast(constant(zeros, "int32"), 8)


def pick_within_halves(vector: Expr, places: Expr) -> Expr:
    """Four elements from each half of an AVX2 vector: words as they are, or bytes as int32."""
    dtype = element_dtype(vector)
    if item_bytes(dtype) > 1:
        words = tirx.call_llvm_pure_intrin("float32x8", "llvm.x86.avx.vpermilvar.ps.256", to_words(vector), places)
        return from_words(words, dtype)
    words = tirx.reinterpret("int32x8", pick_bytes(vector, places))
    return words >> broadcast(constant(24, "int32"), 8) if dtype == "int8" else words


def load_pairs(row: Pointer, starts: Sequence[Expr]) -> list[Expr]:
    """A vector of the words at `starts`, and one of the words after them. Scalar loads beat most cores' gathers."""
    lanes, builder = len(starts), row.builder
    pairs = [builder.let(tirx.reinterpret("float64", row.load(start, 2))) for start in starts]
    # In this order, the words are then sorted without leaving their 16 bytes.
    vectors = [joined(*(pair for i, pair in enumerate(pairs) if i & 2 == side)) for side in (0, 2)]
    words = [builder.let(tirx.reinterpret(vector_dtype(row.dtype, lanes), builder.let(vector))) for vector in vectors]
    picks = [(i & ~3) + 2 * (i & 1) + (lanes if i & 2 else 0) for i in range(lanes)]
    return [builder.let(tirx.Shuffle(words, [pick + word for pick in picks])) for word in (0, 1)]


def exchanged(rows: Sequence[Expr], distance: int) -> list[Expr]:
    """One step of transposing a square: this bit of each element's row and of its lane change places."""
    lanes = range(len(rows))

    def row(i: int) -> Expr:
        picks = [(j & ~distance | i & distance) + (len(rows) if j & distance else 0) for j in lanes]
        return tirx.Shuffle([rows[i & ~distance], rows[i | distance]], picks)

    return [row(i) for i in lanes]


def saturated_bytes(vector: Expr) -> Expr:
    """Four AVX2 or AVX-512 vectors of floats below 2^31, truncated and clamped to uint8. NaN gives 0.

    Packing clamps for free, where LLVM's own conversion takes four times the instructions.
    """
    lanes = lanes_of(vector) // 4
    prefix, suffix = ("avx512", ".512") if lanes == 16 else ("avx2", "")

    def truncated(quarter: int) -> Expr:
        floats = tirx.Shuffle([vector], list(range(quarter * lanes, (quarter + 1) * lanes)))
        if lanes == 8:
            return tirx.call_llvm_pure_intrin("int32x8", "llvm.x86.avx.cvtt.ps2dq.256", floats)
        options = broadcast(constant(0, "int32"), 16), constant(-1, "int16"), constant(4, "int32")  # no mask or mode
        return tirx.call_llvm_pure_intrin("int32x16", "llvm.x86.avx512.mask.cvttps2dq.512", floats, *options)

    def packed(name: str, dtype: str, *halves: Expr) -> Expr:
        return tirx.call_llvm_pure_intrin(dtype, f"llvm.x86.{prefix}.{name}{suffix}", *halves)

    shorts = [packed("packssdw", f"int16x{2 * lanes}", truncated(first), truncated(first + 1)) for first in (0, 2)]
    words = tirx.reinterpret(f"int32x{lanes}", packed("packuswb", f"uint8x{4 * lanes}", *shorts))
    # Packing works within each 16 bytes, which so hold one word of every quarter.
    order = [4 * group + quarter for quarter in range(4) for group in range(lanes // 4)]
    return tirx.reinterpret(f"uint8x{4 * lanes}", tirx.Shuffle([words], order))
