"""Products of float16 or of bytes in which each warp multiplies together, with `mma.sync`.

One instruction multiplies 16 rows by 8 columns over 8 words of terms, whatever a word holds. A warp's threads form 8
*groups* of 4 *members*. Member `m` of group `g` gives words `m` and `m + 4` of rows `g` and `g + 8` and of column `g`.
It gets the sums of those rows with columns `2m` and `2m + 1`.
"""

from __future__ import annotations

import math

from relay_ops.dtypes import BYTES, item_bytes
from relay_ops.schedules.cuda.builder import VECTOR_BYTES
from relay_ops.schedules.cuda.gemm.operands import VECTOR, WORD_BYTES, Operand, Side, Tile
from relay_ops.schedules.cuda.launch import WARP, Thread
from relay_ops.schedules.loops.builder import Pointer
from relay_ops.schedules.machine import Machine
from relay_ops.topi.arithmetic import Expr, constant, static

GROUPS, MEMBERS, _WORDS = 8, 4, 8
# A warp's tile is `GROUPS` threads' tall and `MEMBERS` threads' wide. Each of these suits CUDA cores too.
# Each has two threads or more for a line, or what a thread fetches element by element could spill.
TILES = (
    (128, 128, 8, 8),
    (128, 64, 4, 8),
    (64, 128, 4, 8),
    (64, 64, 4, 8),
    (128, 32, 4, 4),
    (32, 128, 4, 4),
    (32, 32, 2, 4),
    (128, 16, 2, 4),
    (16, 128, 2, 4),
)
# With fewer, most of what a slice holds is padding.
LEAST_TERMS = 16
_LEAST_ARCH = 80


def can_multiply(machine: Machine, left: Operand, right: Operand, rows: int, columns: int) -> bool:
    """Thinner products are bound by memory, and have narrower tiles on CUDA cores."""
    dtypes = {left.array.dtype, right.array.dtype}
    is_narrow = dtypes == {"float16"} or dtypes <= set(BYTES)
    return is_narrow and machine.cuda_arch >= _LEAST_ARCH and min(rows, columns) > GROUPS


def steps(tall: int, wide: int, fetched: float) -> float:
    """As `cuda_cores.steps`."""
    return tall * wide / 8 + (2 * tall + wide) / 4 + 3 * fetched


class WarpSide(Side):
    """Shared memory has the order of the operand's own, padded so that a warp reads each of its 32 banks once."""

    def __init__(self, gpu: Thread, operand: Operand, terms: Expr, axis: int, tile: Tile, depth: int) -> None:
        super().__init__(gpu, operand, terms, axis, tile, depth)
        self.is_columns = axis == 1
        warp, lane = gpu.divide(gpu.number, WARP)
        self.group, self.member = gpu.divide(lane, MEMBERS)
        self.span = self.own * (MEMBERS if self.is_columns else GROUPS)
        self.corner = gpu.let(gpu.divide(warp, tile[1] // (tile[3] * MEMBERS))[axis] * self.span)
        self.line_stride, self.word_stride = (depth + MEMBERS, 1) if operand.by_terms else (1, self.size + GROUPS)
        self.slice = gpu.shared(operand.integer_word, max(self.size * self.line_stride, depth * self.word_stride))
        # The thread's tile of the product with ones, which has two columns or two rows.
        self.totals = gpu.registers("int32", 2 * self.own, 0)

    def _widths(self) -> tuple[int, int]:
        size = item_bytes(self.operand.array.dtype)
        return WORD_BYTES // size, math.gcd(self.operand.run, VECTOR_BYTES // size if self.operand.by_terms else VECTOR)

    def line(self, i: Expr) -> Expr:
        if not self.is_columns:
            return self.first + (self.corner + i * GROUPS + self.group)
        part, lane = self.gpu.divide(i, VECTOR)
        return self.first + (self.corner + (part * MEMBERS + self.member) * VECTOR + lane)

    def total(self, i: Expr) -> Expr:
        return self.totals[i if self.is_columns else 2 * i]

    def _at(self, slot: Expr, word: Expr) -> Pointer:
        return self.slice + (slot * self.line_stride + word * self.word_stride)

    def _slot(self, line: Expr) -> Expr:
        """Pairs of columns are dealt in turn to two instructions, so that a thread's sums are of four in a row."""
        return (line & ~14) | (line & 2) << 2 | (line & 12) >> 1 if self.is_columns else line

    def _share_piece(self, source: Pointer, line: Expr, word: Expr) -> None:
        gpu, (lines, terms) = self.gpu, self.piece
        if lines > 1:
            fetched, source = source, gpu.registers(source.dtype, self.piece_size)
            with gpu.unrolled(lines) as i, gpu.unrolled(terms) as term:
                source[i * terms + term] = fetched[term * lines + i]
        adjacent = min(lines, 2) if self.is_columns else lines
        with gpu.unrolled(lines // adjacent) as part:
            to = self._at(self._slot(gpu.let(line + part * adjacent)), word)
            gpu.move(to, source + part * adjacent * terms, adjacent * terms)

    def multiply(self, right: WarpSide, sums: Pointer) -> None:
        gpu = self.gpu
        with gpu.unrolled(self.depth // _WORDS) as step:
            a, b = self._read(step), right._read(step)
            self._add_products(sums, a, self.own, b, right.own)
            if static(right.operand.zero_point) != 0:
                self._add_products(self.totals, a, self.own, self._ones(), 2)
            if static(self.operand.zero_point) != 0:
                self._add_products(right.totals, self._ones(), 2, b, right.own)

    def _ones(self) -> Pointer:
        return self.gpu.registers("uint32", 4, constant(0x01010101, "uint32"))

    def _read(self, step: Expr) -> Pointer:
        """The thread's two words of every eighth line."""
        gpu, lines = self.gpu, self.span // GROUPS
        words = gpu.registers(self.slice.dtype, 2 * lines)
        start = self._at(self.corner + self.group, step * _WORDS + self.member)
        with gpu.unrolled(lines) as i, gpu.unrolled(2) as half:
            words[2 * i + half] = start[i * (GROUPS * self.line_stride) + half * (MEMBERS * self.word_stride)]
        return words

    def _add_products(self, sums: Pointer, a: Pointer, tall: int, b: Pointer, wide: int) -> None:
        with self.gpu.unrolled(tall // 2) as i, self.gpu.unrolled(wide // 2) as j:
            rows, column = [a[4 * i + n] for n in (0, 2, 1, 3)], [b[2 * j], b[2 * j + 1]]
            self.gpu.mma(sums + (2 * i * wide + 2 * j), wide, rows, column)
