"""Looking up each lane of a vector in a table of 256 bytes, which is held in registers as gathers are slow."""

from collections.abc import Sequence

from tvm import tirx

from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.cpu.shuffles import HALF_BYTES, joined, permute, pick_bytes
from relay_ops.schedules.loops.builder import Pointer
from relay_ops.topi.arithmetic import Expr, constant, convert, index, lanes_of, vector_dtype
from relay_ops.topi.qnn.spec import TABLE_ENTRIES


def look_up(isa: Isa, table: Pointer, places: Expr) -> Expr:
    """`places` are uint8."""
    builder, lanes = table.builder, lanes_of(places)
    places = builder.let(places)
    if isa.vectors.permute_two:
        width, method = isa.lanes("int32"), _by_words
    elif isa.vectors.pick_bytes:
        width, method = isa.vector_bytes, _by_rows
    else:
        return joined(*(builder.let(table[index(tirx.Shuffle([places], [lane]))]) for lane in range(lanes)))
    copies = [places] * -(-width // lanes) * 2  # to fill the last vector
    parts = (tirx.Shuffle(copies, list(range(at, at + width))) for at in range(0, lanes, width))
    found = [builder.let(convert(method(isa, table, builder.let(part)), table.dtype)) for part in parts]
    return tirx.Shuffle(found, list(range(lanes)))


def _by_words(isa: Isa, table: Pointer, places: Expr) -> Expr:
    """Picks the word that holds each entry, and shifts it out."""
    builder, lanes, size = table.builder, lanes_of(places), isa.vector_bytes
    loads = (table.load(at, size) for at in range(0, TABLE_ENTRIES, size))
    vectors = [builder.let(tirx.reinterpret(vector_dtype("float32", lanes), load)) for load in loads]
    wide, (two, three) = builder.let(convert(places, "int32")), (constant(n, "int32", lanes) for n in (2, 3))
    words = tirx.reinterpret(vector_dtype("int32", lanes), permute(isa, vectors, builder.let(wide >> two)))
    return words >> ((wide & three) << three)


def _by_rows(isa: Isa, table: Pointer, places: Expr) -> Expr:
    """Picks from every row of 16 entries by the low bits of a place. Each high bit then drops half of the rows."""
    builder, lanes = table.builder, lanes_of(places)
    column = builder.let(places & constant(HALF_BYTES - 1, "uint8", lanes))

    def among(starts: Sequence[int]) -> Expr:
        if len(starts) == 1:
            row = builder.let(table.load(starts[0], HALF_BYTES))
            return builder.let(pick_bytes(isa, joined(row, row), column))
        half = len(starts) // 2
        # As a sign, which is what a blend of bytes reads.
        bit = convert(places * constant(128 // (half * HALF_BYTES), "uint8", lanes), "int8")
        return builder.let(tirx.Select(bit < constant(0, "int8", lanes), among(starts[half:]), among(starts[:half])))

    return among(range(0, TABLE_ENTRIES, HALF_BYTES))
