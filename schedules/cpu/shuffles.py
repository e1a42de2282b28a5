"""Moving elements between the lanes of vectors."""

from collections.abc import Sequence

from tvm import tirx

from relay_ops.dtypes import DTYPES, item_bytes
from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, constant, convert, element_dtype, equal, lanes_of, vector_dtype

HALF_BYTES = 16  # of the vectors that can pick within their halves


def can_permute(isa: Isa, dtype: str) -> bool:
    return bool(isa.vectors.permute) and item_bytes(dtype) <= 4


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


def permute(isa: Isa, windows: Sequence[Expr], indices: Expr) -> Expr:
    """Lane `i` of the result is word `indices[i]` of one, two or four consecutive vectors."""
    lanes, dtype = lanes_of(indices), str(windows[0].ty.dtype)
    if len(windows) == 1:
        return tirx.call_llvm_pure_intrin(dtype, isa.vectors.permute, windows[0], indices)
    if len(windows) == 2 and isa.vectors.permute_two:
        return tirx.call_llvm_pure_intrin(dtype, isa.vectors.permute_two, windows[0], indices, windows[1])
    half = len(windows) // 2
    in_first_half = equal(indices & constant(half * lanes, "int32", lanes), 0)
    return tirx.Select(in_first_half, permute(isa, windows[:half], indices), permute(isa, windows[half:], indices))


def joined(*vectors: Expr) -> Expr:
    return tirx.Shuffle(list(vectors), list(range(sum(map(lanes_of, vectors))))) if len(vectors) > 1 else vectors[0]


def split(vector: Expr, lanes: int) -> list[Expr]:
    if lanes == lanes_of(vector):
        return [vector]
    return [tirx.Shuffle([vector], list(range(first, first + lanes))) for first in range(0, lanes_of(vector), lanes)]


def load_halves(row: Pointer, low: Expr, high: Expr) -> Expr:
    """A vector whose halves start at these elements."""
    return joined(*(row.load(start, HALF_BYTES // item_bytes(row.dtype)) for start in (low, high)))


def pick_bytes(isa: Isa, vector: Expr, places: Expr) -> Expr:
    """Each byte of a vector from a place in its own half, or zero if the place's top bit is set."""
    operands = (tirx.reinterpret("uint8x32", operand) for operand in (vector, places))
    return tirx.call_llvm_pure_intrin("uint8x32", isa.vectors.pick_bytes, *operands)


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
    return places * constant(scale, "int32", 8) | constant(zeros, "int32", 8)


def pick_within_halves(isa: Isa, vector: Expr, places: Expr) -> Expr:
    """Four elements from each half of a vector: words as they are, or bytes as int32."""
    dtype = element_dtype(vector)
    if item_bytes(dtype) > 1:
        words = tirx.call_llvm_pure_intrin("float32x8", isa.vectors.pick_words, to_words(vector), places)
        return from_words(words, dtype)
    words = tirx.reinterpret("int32x8", pick_bytes(isa, vector, places))
    return words >> constant(24, "int32", 8) if dtype == "int8" else words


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


def numbers(values: Sequence[int], dtype: str) -> Expr:
    return joined(*(constant(value, dtype) for value in values))


def pick_in_blocks(isa: Isa, vector: Expr, places: Expr) -> Expr:
    """Each byte from a place in its own *block* of 16, or zero if the place's top bit is set."""
    dtype = f"uint8x{isa.vector_bytes}"
    operands = (tirx.reinterpret(dtype, operand) for operand in (vector, places))
    return tirx.call_llvm_pure_intrin(dtype, isa.vectors.pick_in_blocks, *operands)


def ordered_in_blocks(isa: Isa, vector: Expr, order: Sequence[int]) -> Expr:
    """The bytes of each block in this order."""
    if not isa.vectors.pick_in_blocks:
        return tirx.Shuffle([vector], [at + place for at in range(0, isa.vector_bytes, HALF_BYTES) for place in order])
    return pick_in_blocks(isa, vector, numbers([*order] * (isa.vector_bytes // HALF_BYTES), "uint8"))


def interleaved(a: Expr, b: Expr) -> list[Expr]:
    """The elements of two vectors in turns: those from the first half of each block, and those from the second."""
    lanes, block = lanes_of(a), HALF_BYTES // item_bytes(element_dtype(a))
    picks = [lane - lane % block + lane % block // 2 + lane % 2 * lanes for lane in range(lanes)]
    return [tirx.Shuffle([a, b], [pick + half for pick in picks]) for half in (0, block // 2)]


def transposed_in_blocks(builder: Builder, vectors: Sequence[Expr]) -> list[Expr]:
    """Of four vectors of bytes: word `i` of a block of vector `j` becomes word `j` of that block of vector `i`."""
    size = lanes_of(vectors[0])
    words = [builder.let(tirx.reinterpret(f"int32x{size // 4}", vector)) for vector in vectors]
    for _ in range(2):
        words = [builder.let(own) for first in range(2) for own in interleaved(words[first], words[first + 2])]
    return [builder.let(tirx.reinterpret(f"uint8x{size}", own)) for own in words]


def packed(isa: Isa, a: Expr, b: Expr) -> Expr:
    """From int32 to int16, or from that to uint8, saturating. Each block holds that of `a`, then that of `b`.

    A machine with no instruction for it has vectors of one block.
    """
    lanes, vectors = 2 * lanes_of(a), isa.vectors
    dtype, name = ("int16", vectors.pack_words) if element_dtype(a) == "int32" else ("uint8", vectors.pack_shorts)
    if name:
        return tirx.call_llvm_pure_intrin(vector_dtype(dtype, lanes), name, a, b)
    least, most = (constant(end, element_dtype(a), lanes) for end in (DTYPES[dtype].min, DTYPES[dtype].max))
    return convert(tirx.min(tirx.max(joined(a, b), least), most), dtype)


def saturated_bytes(isa: Isa, vector: Expr) -> Expr:
    """Four vectors of floats below 2^31, truncated and clamped to uint8. NaN gives 0.

    Packing clamps for free, where LLVM's own conversion takes four times the instructions.
    """
    instructions, lanes = isa.vectors, lanes_of(vector) // 4
    options = []
    if instructions.truncate_is_masked:  # Every lane, in the current rounding mode.
        options = [constant(0, "int32", lanes), constant(-1, f"int{lanes}"), constant(4, "int32")]
    call = tirx.call_llvm_pure_intrin
    quarters = [call(f"int32x{lanes}", instructions.truncate, floats, *options) for floats in split(vector, lanes)]
    words = tirx.reinterpret(f"int32x{lanes}", packed(isa, packed(isa, *quarters[:2]), packed(isa, *quarters[2:])))
    # Packing works within each 16 bytes, which so hold one word of every quarter.
    order = [4 * group + quarter for quarter in range(4) for group in range(lanes // 4)]
    return tirx.reinterpret(f"uint8x{4 * lanes}", tirx.Shuffle([words], order))
