"""Products in which each thread multiplies its own tile: floats one by one in order, and bytes four at a time."""

from __future__ import annotations

import math

from relay_ops.dtypes import BYTES
from relay_ops.schedules.cuda.gemm.operands import VECTOR, WORD_BYTES, Operand, Side, Tile
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.schedules.loops.builder import Pointer
from relay_ops.topi.arithmetic import Expr, constant, static

TILES = (
    (128, 128, 8, 8),
    (128, 64, 8, 4),
    (64, 128, 4, 8),
    (64, 64, 4, 4),
    (128, 32, 4, 4),
    (32, 128, 4, 4),
    (32, 32, 2, 4),
    (128, 16, 4, 4),
    (16, 128, 4, 4),
    (128, 8, 2, 4),
    (128, 4, 1, 4),
    (4, 256, 2, 4),
)


def steps(tall: int, wide: int, fetched: float) -> float:
    """For each word, a thread multiplies, reads shared memory, and takes its share of filling that."""
    return tall * wide + 2 * (tall + wide) + 8 * fetched


class ThreadSide(Side):
    """A word of shared memory holds one float, or four terms of a line of bytes."""

    def __init__(self, gpu: Thread, operand: Operand, terms: Expr, axis: int, tile: Tile, depth: int) -> None:
        super().__init__(gpu, operand, terms, axis, tile, depth)
        self.thread, self.pitch = gpu.thread[axis], self.size + VECTOR
        self.slice = gpu.shared(operand.integer_word if self.packed > 1 else "float32", depth * self.pitch)
        self.totals = gpu.registers("int32", self.own, 0)

    def _widths(self) -> tuple[int, int]:
        is_bytes = self.operand.array.dtype in BYTES
        vector = math.gcd(self.operand.run, VECTOR) if self.operand.by_terms or not is_bytes else 1
        return WORD_BYTES if is_bytes else 1, vector

    def line(self, i: Expr) -> Expr:
        return self.first + self._within(i)

    def _within(self, i: Expr) -> Expr:
        """A thread's lines come in vectors that lie apart, so that a warp's reads of shared memory are consecutive."""
        lanes = min(self.own, VECTOR)
        part, lane = self.gpu.divide(i, lanes)
        return (part * (self.size // self.own) + self.thread) * lanes + lane

    def total(self, i: Expr) -> Expr:
        return self.totals[i]

    def _share_piece(self, source: Pointer, line: Expr, word: Expr) -> None:
        to, by_terms = self.slice + (word * self.pitch + line), self.operand.by_terms
        if self.packed > 1 or (not by_terms and source.dtype == to.dtype):
            self.gpu.move(to, source, self.piece_size)
        else:
            with self.gpu.unrolled(self.piece_size) as i:
                to[i * (self.pitch if by_terms else 1)] = source[i]

    def multiply(self, right: ThreadSide, sums: Pointer) -> None:
        gpu = self.gpu
        with gpu.unrolled(self.depth) as word:
            a, b = self._read(word, right.operand.zero_point), right._read(word, self.operand.zero_point)
            with gpu.unrolled(self.own) as i, gpu.unrolled(right.own) as j:
                total = sums[i * right.own + j]
                sums[i * right.own + j] = gpu.dot4(a[i], b[j], total) if self.packed > 1 else total + a[i] * b[j]

    def _read(self, word: Expr, other_zero_point: Expr) -> Pointer:
        gpu, lanes = self.gpu, min(self.own, VECTOR)
        values = gpu.registers(self.slice.dtype, self.own)
        with gpu.unrolled(self.own // lanes) as part:
            gpu.move(values + part * lanes, self.slice + (word * self.pitch + self._within(part * lanes)), lanes)
        if static(other_zero_point) != 0:
            with gpu.unrolled(self.own) as i:
                self.totals[i] = gpu.dot4(values[i], constant(0x01010101, values.dtype), self.totals[i])
        return values
