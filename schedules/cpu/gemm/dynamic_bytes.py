"""The matrix product of a dynamically quantised layer: uint8 rows, by constant int8 weights with no zero point."""

from tvm import tirx

from relay_ops.schedules.cpu.gemm.panels import VECTORS, BytePanels
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, index, product, static

# The rows that pass over a panel while it is in the first cache.
_BLOCK = 64


def applies(work: Work) -> bool:
    """Only VNNI makes it faster than the tiles of other products."""
    (a, b), options = work.inputs, work.parameters
    data_zero, weight_zero = map(static, options.get("zero_points", (0, 0)))
    if (a.dtype, b.dtype, data_zero, weight_zero) != ("uint8", "int8", None, 0) or 1 not in work.constants:
        return False
    is_matrix = len(b.shape) == 2 and len(a.shape) >= 2 and not options["transpose_a"]
    return work.isa.vectors.may_dot_bytes and is_matrix and int(b.shape[options["transpose_b"]]) % 4 == 0


def emit(builder: Builder, work: Work) -> None:
    (a, b), across = work.inputs, work.parameters["transpose_b"]
    depth, columns = int(b.shape[across]), int(b.shape[not across])
    panels, rows = BytePanels(work.isa, depth), builder.let(product(a.shape[:-1]))
    count, lanes = panels.count(columns), panels.lanes

    def pack(builder: Builder, source: Pointer, target: Pointer) -> None:
        def read(place: Expr, column: Expr) -> Expr:
            return source[column * depth + place if across else place * columns + column]

        panels.pack(builder, target, columns, read)

    packed = work.prepack(1, panels.dtype, index(count * panels.size), pack)
    assert packed, "the weight is a constant"
    with builder.parallel(ceil_divide(rows, _BLOCK) * count, cost=rows * (depth * columns // 8)) as (start, stop):
        sums = builder.stack("int32", _BLOCK * panels.width)
        with builder.runs(start, stop, count) as (block, first, last), builder.loop(first, last) as panel:
            top, left = builder.let(block * _BLOCK), builder.let(panel * panels.width)
            height = builder.let(tirx.min(rows - top, _BLOCK))
            for row, tile in panels.tiles(builder, height):
                data, zero_point = a.pointer + (top + row) * depth, work.parameters["zero_points"][0]
                found = panels.multiply(packed + panel * panels.size, data, depth, tile, zero_point)
                for place, vector in enumerate(found):
                    sums.store((row * VECTORS + place) * lanes, vector)
            width = panels.width if columns % panels.width == 0 else tirx.min(columns - left, panels.width)
            with rolled(builder, 0, height) as row:
                for at, part in builder.strips(width, lanes, spills=columns % lanes == 0):
                    work.store([top + row, left + at], builder.let(sums.load(row * panels.width + at, lanes)), part)
