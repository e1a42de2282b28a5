"""A warp's lines of split floats, which each thread reads from memory as the instructions take them."""

from __future__ import annotations

import math

from tvm import tirx

from relay_ops.schedules.cuda.gemm import split_floats
from relay_ops.schedules.cuda.gemm.operands import VECTOR, Operand
from relay_ops.schedules.cuda.gemm.split_floats import TERMS, TURN, Parts
from relay_ops.schedules.cuda.gemm.tensor_cores import GROUPS, MEMBERS
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.schedules.loops.builder import Pointer
from relay_ops.topi.arithmetic import Expr, static


class Rows:
    """A warp's `span` lines of one operand. Each thread reads `count` of them, `vector` side by side."""

    def __init__(self, gpu: Thread, operand: Operand, terms: Expr, first: Expr, span: int) -> None:
        self.gpu, self.operand, self.first = gpu, operand, gpu.let(first)
        self.lines, self.terms = gpu.on_host(operand.lines), gpu.on_host(terms)
        self.group, self.member = gpu.divide(gpu.thread[-1], MEMBERS)
        self.count = self.own = span // GROUPS
        self.vector = 1
        self.fetched = gpu.registers(operand.array.dtype, self.count * TERMS)

    def line(self, i: Expr) -> Expr:
        return self._read_line(i)

    def _read_line(self, part: Expr) -> Expr:
        return self.first + (part * GROUPS + self.group)

    def read(self, to: Pointer, line: Expr, term: Expr, count: int = 1, *, along_lines: bool = False) -> None:
        """Lines past the last repeat it, and terms past the last are 0."""
        gpu = self.gpu
        line = gpu.let(tirx.min(line, gpu.index(self.lines) - (count if along_lines else 1)))
        offset, exists = self.operand.place(gpu, gpu.block[:-2], line, term := gpu.let(term))
        wanted = tirx.all(True, exists, (static(self.terms) or 1) % TURN == 0 or term < gpu.index(self.terms))
        gpu.read(to, self.operand.array, offset, count, exists=wanted, fill=0)

    def fetch(self, turn: Expr) -> None:
        gpu, vector, start = self.gpu, self.vector, self.gpu.let(turn * TURN + self.member * TERMS)
        with gpu.unrolled(self.count // vector) as part:
            line, to = gpu.let(self._read_line(part)), self.fetched + part * (vector * TERMS)
            if self.operand.by_terms:
                count = math.gcd(self.operand.run, TERMS)
                with gpu.unrolled(vector) as i, gpu.unrolled(TERMS // count) as step:
                    self.read(to + (i * TERMS + step * count), line + i, start + step * count, count)
            else:
                count = math.gcd(self.operand.run, vector)
                with gpu.unrolled(TERMS) as term, gpu.unrolled(vector // count) as step:
                    values = gpu.registers(to.dtype, count)
                    self.read(values, line + step * count, start + term, count, along_lines=True)
                    with gpu.unrolled(count) as i:
                        to[(step * count + i) * TERMS + term] = values[i]


class Columns(Rows):
    """Columns are dealt to instructions so that a thread reads a vector of them, and a group stores whole sectors."""

    def __init__(self, gpu: Thread, operand: Operand, terms: Expr, first: Expr, span: int) -> None:
        super().__init__(gpu, operand, terms, first, span)
        self.own, self.vector = 2 * self.count, math.gcd(self.count, VECTOR)

    def _start(self, part: Expr, member: Expr, column: Expr) -> Expr:
        place = member + column * MEMBERS if self.vector == VECTOR else 2 * member + column
        return self.first + (part * GROUPS + place) * self.vector

    def _read_line(self, part: Expr) -> Expr:
        return self._start(part, *self.gpu.divide(self.group, 2))

    def line(self, i: Expr) -> Expr:
        pair, lane = self.gpu.divide(i, self.vector)
        part, column = self.gpu.divide(pair, 2)
        return self._start(part, self.member, column) + lane

    def split(self) -> Parts:
        return split_floats.split(self.gpu, self.fetched, self.count * TERMS)

    def add_products(self, sums: Pointer, rows: Parts, columns: Parts) -> None:
        """Of a turn of two of the thread's rows, to their sums with its own columns."""
        gpu, found = self.gpu, split_floats.multiply(self.gpu, rows, columns, self.count)
        with gpu.unrolled(self.count) as instruction, gpu.unrolled(2) as row, gpu.unrolled(2) as column:
            part, lane = gpu.divide(instruction, self.vector)
            at = gpu.let(row * self.own + (2 * part + column) * self.vector + lane)
            sums[at] = sums[at] + found[4 * instruction + 2 * row + column]
