"""Taking the sums of a tile from its registers, through the fused operators, to the output."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import tvm_ffi
from tvm import ir, tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu.gemm.microkernel import Tile, typical
from relay_ops.schedules.cpu.gemm.packing import aligned_pieces
from relay_ops.schedules.cpu.lines import LINE_BYTES
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, convert, index, lanes_of, static

_PREFETCH_BYTES = 1536
# Storing from registers repeats the fused operators for each piece. Past this many operations in all, that takes
# long to compile, and a loop over the sums in memory costs little beside the operators themselves.
_MOST_UNROLLED = 1200
_WIDEST = 32
_COUNTED = (tirx.For, tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max, tirx.Select, tirx.Cast, ir.Call)


def lead(span: Expr, dtype: str) -> Expr:
    """How many elements ahead to prefetch, if a tile has `span` of them."""
    return span * math.ceil(_PREFETCH_BYTES / (typical(span) * item_bytes(dtype)))


@dataclass(frozen=True)
class Sums:
    """`vectors` hold `[pixel][filter]`."""

    builder: Builder
    tile: Tile
    vectors: Sequence[Expr]
    # Whether storing asks for the lines of later tiles.
    prefetches: bool = True

    def piece(self, pixel: int, at: int, lanes: int) -> Expr:
        first, start = divmod(pixel * self.tile.filters + at, self.tile.lanes)
        vectors = self.vectors[first : first + math.ceil((start + lanes) / self.tile.lanes)]
        whole = len(vectors) == 1 and lanes == lanes_of(vectors[0])
        return vectors[0] if whole else tirx.Shuffle(vectors, list(range(start, start + lanes)))

    def pieces(self, count: int, widest: int, *, overlap: bool = True) -> Iterator[tuple[int, int]]:
        """The starts and lanes of few vectors that cover `count` filters. The last may overlap the one before it."""
        at = 0
        while rest := count - at:
            lanes = min(widest, 1 << (rest.bit_length() - 1))
            if overlap and lanes < rest < 2 * lanes <= min(widest, count, self.tile.lanes):
                at, lanes = count - 2 * lanes, 2 * lanes
            yield at, lanes
            at += lanes

    def in_memory(self) -> Pointer:
        memory = self.builder.stack(self.tile.sum_dtype, self.tile.pixels * self.tile.filters)
        for number, vector in enumerate(self.vectors):
            memory.store(number * self.tile.lanes, vector)
        return memory

    def store(
        self,
        work: Work,
        filters: Expr,
        together: int,
        exists: Callable[[Expr], Expr],
        indices: Callable[[Expr, Expr], Sequence[Expr]],
    ) -> None:
        """Store the first `filters` of each pixel that `exists`. `indices` are the output's for (pixel, filter).

        `together` is as `Axis.together`, for the output's channels.
        """
        builder, tile, result = self.builder, self.tile, work.epilogue.result

        def put(pixel: Expr, at: Expr, value: Expr, count: Expr = None) -> None:
            where = indices(pixel, at)
            for array in [result, *work.epilogue.large_operands] if result.shape and not work.epilogue.reduces else ():
                pointer, size = array.pointer, item_bytes(array.pointer.dtype)
                if self.prefetches and (static(at) or 0) * size % LINE_BYTES == 0:
                    ahead = work.epilogue.offset(where) + lead(tile.pixels * result.shape[-1], pointer.dtype)
                    for line in range(0, lanes_of(value), LINE_BYTES // size):
                        pointer.prefetch(ahead + line)
            work.store(where, convert(value, work.output.dtype), count)

        widest = math.gcd(together, tile.filters if together else 0, _WIDEST)
        pieces = list(self.pieces(static(filters) or 0, widest))
        if pieces:
            with builder.block() as trial:
                put(index(0), index(0), self.piece(0, *pieces[0]))
            if _operations(trial[0]) * len(pieces) * tile.pixels <= _MOST_UNROLLED:
                for pixel in range(tile.pixels):
                    with builder.when(exists(index(pixel))):
                        for at, lanes in pieces:
                            put(index(pixel), index(at), self.piece(pixel, at, lanes))
                return
        memory = self.in_memory()
        with rolled(builder, 0, tile.pixels) as pixel, builder.when(exists(pixel)):
            for at, lanes, count in aligned_pieces(builder, tile, filters, together, masks=tile.lanes > 8):
                put(pixel, at, memory.load(pixel * tile.filters + at, lanes, count), count)


def _operations(statement: tirx.Stmt) -> int:
    """Roughly, of those on data. A loop counts as many."""
    nodes: list[Expr] = []
    tvm_ffi.structural_walk(statement, (_COUNTED, nodes.append))
    loops = sum(isinstance(node, tirx.For) for node in nodes)
    on_data = sum(not isinstance(node, tirx.For) and str(getattr(node.ty, "dtype", "")) != "int64" for node in nodes)
    return 10 + on_data + loops * (_MOST_UNROLLED // 8)
