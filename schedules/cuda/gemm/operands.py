"""The operands of a tiled product, and how a block fetches a slice of one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tvm import tirx

from relay_ops.dtypes import SIGNED
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.schedules.loops.builder import Array, Pointer
from relay_ops.topi.arithmetic import Expr, static

# The rows and columns of a block's tile, and then of a thread's.
Tile: TypeAlias = tuple[int, int, int, int]
# A thread's columns come in runs of this many.
VECTOR = 4
WORD_BYTES = 4


@dataclass(frozen=True)
class Operand:
    """A matrix of `lines`, which are the result's rows or its columns, by the terms of the sums."""

    array: Array
    lines: Expr
    # From the indices of the batch, a line and a term: the offset of that element, and whether it exists.
    place: Callable[[Thread, Sequence[Expr], Expr, Expr], tuple[Expr, Expr]]
    # Whether neighbours in memory are terms of a line, or else lines; and of how many a whole, aligned run is made.
    by_terms: bool
    run: int
    zero_point: Expr = 0

    @property
    def integer_word(self) -> str:
        """The dtype of a word of its terms, whose sign tells an instruction that of the bytes."""
        return "int32" if self.array.dtype in SIGNED else "uint32"


class Side(ABC):
    """One operand's way from memory, through registers and shared memory, to the `own` lines of each thread.

    A slice has `size` lines of `depth` words, each of which holds `packed` terms. A thread fetches pieces of it, of
    `piece` lines and terms, in loads of `vector` elements.
    """

    def __init__(self, gpu: Thread, operand: Operand, terms: Expr, axis: int, tile: Tile, depth: int) -> None:
        self.gpu, self.operand, self.size, self.own, self.depth = gpu, operand, tile[axis], tile[2 + axis], depth
        self.lines, self.terms = gpu.on_host(operand.lines), gpu.on_host(terms)
        self.first = gpu.let(gpu.block[axis - 2] * self.size)
        self.packed, self.vector = self._widths()
        self.piece = (1, max(self.vector, self.packed)) if operand.by_terms else (self.vector, self.packed)
        self.piece_size = self.piece[0] * self.piece[1]
        self.pieces = self.size * depth * self.packed // self.piece_size
        self.turns = -(-self.pieces // gpu.count)
        self.fetched = gpu.registers(operand.array.dtype, self.turns * self.piece_size)

    @abstractmethod
    def _widths(self) -> tuple[int, int]:
        """`packed` and `vector`."""

    @abstractmethod
    def _share_piece(self, source: Pointer, line: Expr, word: Expr) -> None: ...

    @abstractmethod
    def line(self, i: Expr) -> Expr:
        """The operand's line that is number `i` of the thread's own."""

    @abstractmethod
    def multiply(self, right: Any, sums: Pointer) -> None:
        """Add the product of the slices in shared memory, this and another of its kind, to the thread's tile."""

    @abstractmethod
    def total(self, i: Expr) -> Expr:
        """The sum of the bytes of `line(i)`, unless the other operand's zero point is known to be 0."""

    def _place_of_piece(self, turn: Expr) -> tuple[Expr, Expr, Expr]:
        """The line and the term within the slice at which a piece starts, and whether there is such a piece."""
        gpu, (lines, terms) = self.gpu, self.piece
        number = gpu.let(turn * gpu.count + gpu.number)
        # Where it can, the thread stays on its line or term from turn to turn, and so does the work of finding that.
        fast = self.depth * self.packed // terms if self.operand.by_terms else self.size // lines
        slow, quick = gpu.divide(gpu.number if gpu.count % fast == 0 else number, fast)
        slow = slow + turn * (gpu.count // fast) if gpu.count % fast == 0 else slow
        line, term = (slow, quick) if self.operand.by_terms else (quick, slow)
        return gpu.let(line * lines), gpu.let(term * terms), self.pieces % gpu.count == 0 or number < self.pieces

    def fetch(self, start: Expr) -> None:
        gpu, operand = self.gpu, self.operand
        whole_slices = (static(self.terms) or 1) % (self.depth * self.packed) == 0
        with gpu.unrolled(self.turns) as turn:
            line, term, is_piece = self._place_of_piece(turn)
            line = gpu.let(tirx.min(self.first + line, gpu.index(self.lines) - self.piece[0]))
            with gpu.unrolled(self.piece_size // self.vector) as part:
                at = gpu.let(start + term + part * (self.vector if operand.by_terms else 1))
                offset, exists = operand.place(gpu, gpu.block[:-2], line, at)
                wanted = tirx.all(True, is_piece, exists, whole_slices or at < gpu.index(self.terms))
                to = self.fetched + (turn * self.piece_size + part * self.vector)
                gpu.read(to, operand.array, offset, self.vector, exists=wanted, fill=operand.zero_point)

    def share(self) -> None:
        gpu = self.gpu
        with gpu.unrolled(self.turns) as turn:
            line, term, is_piece = self._place_of_piece(turn)
            with gpu.builder.when(is_piece):
                self._share_piece(self.fetched + turn * self.piece_size, line, gpu.divide(term, self.packed)[0])
