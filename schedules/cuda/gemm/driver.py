"""A batch of matrix products in tiles, whose operands need not exist as matrices: the core of convolution and matmul.

A block keeps a slice of each operand in shared memory, and each thread a small tile of sums in registers. The next
slices are on their way from memory while these are multiplied. Floats are summed in float32, in the same order with
any knobs. Bytes are multiplied four at a time, and their zero points taken off afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from relay_ops.dtypes import BYTES, SHORT_FLOATS, SIGNED
from relay_ops.schedules.cuda.epilogue import ENOUGH_THREADS, finish, index_widths, preferring
from relay_ops.schedules.cuda.launch import Thread, launch
from relay_ops.schedules.loops.builder import Array, Builder, Pointer
from relay_ops.schedules.template import Config, Knobs, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, index, product, static

# The rows and columns of a block's tile, and then of a thread's.
_TILES = (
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
_VECTOR = 4
# What a side of unknown length is taken for: the pixels of a modest image.
_LIKELY_LENGTH = 1 << 16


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


@dataclass(frozen=True)
class Gemm:
    work: Work
    batch: Sequence[Expr]
    left: Operand
    right: Operand
    terms: Expr
    # From the indices of the batch, a row and a column: the indices in the output, and whether they exist.
    place: Callable[[Thread, Sequence[Expr], Expr, Expr], tuple[Sequence[Expr], Expr]]
    # Whether the columns are consecutive in the output.
    consecutive: bool
    # A bound on the indices that `place` works out beyond the tensors, as in their padding.
    reach: Expr = 0

    @property
    def is_bytes(self) -> bool:
        return self.left.array.dtype in BYTES

    def knobs(self) -> Knobs | None:
        if not self.is_bytes and not {self.left.array.dtype, self.work.output.dtype} <= set(SHORT_FLOATS):
            return None
        rows, columns = (static(operand.lines) or _LIKELY_LENGTH for operand in (self.left, self.right))
        batch, terms = static(product(self.batch)) or 1, static(self.terms) or _LIKELY_LENGTH

        def cost(tile: tuple[int, ...]) -> float:
            """For each term, a thread multiplies, reads shared memory, and takes its share of filling that."""
            height, width, tall, wide = tile
            threads, blocks = height * width // (tall * wide), batch * -(-rows // height) * -(-columns // width)
            steps = tall * wide + 2 * (tall + wide) + 8 * (height + width) / threads
            return max(blocks * threads, ENOUGH_THREADS // 2) * steps

        tiles, words = sorted(_TILES, key=cost), terms // _VECTOR if self.is_bytes else terms
        light = tiles[0][2] * tiles[0][3] <= 32 and min(tiles[0][:2]) >= 32
        return {"tile": tiles[:6], "slice": preferring(16 if light and words >= 128 else 8, 8, 16)}

    def emit(self, builder: Builder, config: Config) -> None:
        height, width, tall, wide = config["tile"]
        grid = [*self.batch, ceil_divide(self.left.lines, height), ceil_divide(self.right.lines, width)]
        for narrow in index_widths(builder, self.work, self.left.lines, self.right.lines, self.reach):
            with launch(builder, grid, [height // tall, width // wide], narrow=narrow, roomy=True) as gpu:
                self._multiply(gpu, config)

    def _multiply(self, gpu: Thread, config: Config) -> None:
        (height, width, tall, wide), depth = config["tile"], config["slice"]
        left = _Side(gpu, self, self.left, 0, height, tall, depth)
        right = _Side(gpu, self, self.right, 1, width, wide, depth)
        sums = gpu.registers("int32" if self.is_bytes else "float32", tall * wide, 0)
        step = depth * left.packed
        turns = gpu.index(gpu.on_host(ceil_divide(self.terms, step)))
        # Turn -1 only fetches, so that the code for it is there once.
        with gpu.loop(turns + 1, rolled=True) as turn:
            with gpu.builder.when(turn < turns):
                for side in (left, right):
                    side.fetch(gpu.let(turn * step))
            with gpu.builder.when(turn > 0), gpu.unrolled(depth) as term:
                a, b = left.read(term, self.right.zero_point), right.read(term, self.left.zero_point)
                with gpu.unrolled(tall) as i, gpu.unrolled(wide) as j:
                    total = sums[i * wide + j]
                    sums[i * wide + j] = gpu.dot4(a[i], b[j], total) if self.is_bytes else total + a[i] * b[j]
            with gpu.builder.when(turn < turns):
                gpu.barrier()
                left.share()
                right.share()
                gpu.barrier()
        if self.is_bytes:
            # Elements that do not exist were taken as their zero point. The sum wraps, as it does on x86.
            a, b = (convert(gpu.builder.bind(index(side.zero_point)), "uint32") for side in (self.left, self.right))
            with gpu.unrolled(tall) as i, gpu.unrolled(wide) as j:
                taken = b * convert(left.totals[i], "uint32") + a * convert(right.totals[j], "uint32")
                total = convert(sums[i * wide + j], "uint32")
                sums[i * wide + j] = total - taken + a * b * convert(turns * step, "uint32")
        self._store(gpu, sums, left, right)

    def _store(self, gpu: Thread, sums: Pointer, left: _Side, right: _Side) -> None:
        builder, work, result, batch = gpu.builder, self.work, self.work.epilogue.result, gpu.block[:-2]
        rows, columns = gpu.index(left.lines), gpu.index(right.lines)
        # Rows go through a loop, since the fused operators would take long to compile for each. They take turns in
        # the first registers, as a loop cannot index those.
        with gpu.loop(left.own, rolled=True) as i:
            row = gpu.let(left.line(i))
            with builder.when(row < rows), gpu.unrolled(right.own // _VECTOR) as part:
                first, values = gpu.let(right.line(part * _VECTOR)), gpu.registers(result.dtype, _VECTOR)
                with gpu.unrolled(_VECTOR) as j:
                    indices, exists = self.place(gpu, batch, row, gpu.let(tirx.min(first + j, columns - 1)))
                    with builder.when(exists):
                        values[j] = finish(work, indices, sums[part * _VECTOR + j])
                        if not self.consecutive:
                            with builder.when(first + j < columns):
                                result.pointer[gpu.offset(work.output, indices)] = values[j]
                if self.consecutive:
                    indices, exists = self.place(gpu, batch, row, first)
                    with builder.when(exists):
                        to = result.pointer + gpu.offset(work.output, indices)
                        gpu.write(to, values, _VECTOR, valid=columns - first)
            if left.own > 1:
                with gpu.unrolled((left.own - 1) * right.own) as n:
                    sums[n] = sums[n + right.own]


class _Side:
    """One operand's way from memory, through registers and shared memory, to the `own` lines of each thread."""

    def __init__(self, gpu: Thread, gemm: Gemm, operand: Operand, axis: int, size: int, own: int, depth: int) -> None:
        self.gpu, self.operand, self.size, self.own, self.depth = gpu, operand, size, own, depth
        self.lines, self.terms = gpu.on_host(operand.lines), gpu.on_host(gemm.terms)
        self.first, self.thread = gpu.let(gpu.block[axis - 2] * size), gpu.thread[axis]
        dtype = operand.array.dtype
        # A word of shared memory holds one float, or four terms of a line of bytes.
        self.packed, word = 1, "float32"
        if gemm.is_bytes:
            self.packed, word = _VECTOR, "int32" if dtype in SIGNED else "uint32"
        self.along_terms = operand.by_terms or gemm.is_bytes
        self.vector = math.gcd(operand.run, _VECTOR) if self.along_terms == operand.by_terms else 1
        self.piece = max(self.vector, self.packed)
        self.pieces = size * depth * self.packed // self.piece
        self.turns = -(-self.pieces // gpu.count)
        self.pitch = size + _VECTOR
        self.slice, self.fetched = gpu.shared(word, depth * self.pitch), gpu.registers(dtype, self.turns * self.piece)
        self.totals = gpu.registers("int32", own, 0)

    def line(self, i: Expr) -> Expr:
        """A thread's lines come in vectors that lie apart, so that a warp's reads of shared memory are consecutive."""
        return self.first + self._within(i)

    def _within(self, i: Expr) -> Expr:
        lanes = min(self.own, _VECTOR)
        part, lane = self.gpu.divide(i, lanes)
        return (part * (self.size // self.own) + self.thread) * lanes + lane

    def _piece(self, turn: Expr) -> tuple[Expr, Expr, Expr]:
        """The line and the term within the slice at which a piece starts, and whether there is such a piece."""
        gpu = self.gpu
        number = gpu.let(turn * gpu.count + gpu.number)
        lines, terms = (1, self.piece) if self.along_terms else (self.piece, 1)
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
            line, term, is_piece = self._piece(turn)
            last = gpu.index(self.lines) - (1 if self.along_terms else self.vector)
            line = gpu.let(tirx.min(self.first + line, last))
            with gpu.unrolled(self.piece // self.vector) as part:
                at = gpu.let(start + term + part * self.vector)
                offset, exists = operand.place(gpu, gpu.block[:-2], line, at)
                wanted = tirx.all(True, is_piece, exists, whole_slices or at < gpu.index(self.terms))
                to = self.fetched + (turn * self.piece + part * self.vector)
                gpu.read(to, operand.array, offset, self.vector, exists=wanted, fill=operand.zero_point)

    def share(self) -> None:
        gpu = self.gpu
        with gpu.unrolled(self.turns) as turn:
            line, term, is_piece = self._piece(turn)
            source = self.fetched + turn * self.piece
            to = self.slice + (gpu.divide(term, self.packed)[0] * self.pitch + line)
            with gpu.builder.when(is_piece):
                if self.packed > 1 or (not self.along_terms and source.dtype == to.dtype):
                    gpu.move(to, source, self.piece)
                else:
                    with gpu.unrolled(self.piece) as i:
                        to[i * (self.pitch if self.along_terms else 1)] = source[i]

    def read(self, term: Expr, other_zero_point: Expr) -> Pointer:
        gpu, lanes = self.gpu, min(self.own, _VECTOR)
        values = gpu.registers(self.slice.dtype, self.own)
        with gpu.unrolled(self.own // lanes) as part:
            gpu.move(values + part * lanes, self.slice + (term * self.pitch + self._within(part * lanes)), lanes)
        if static(other_zero_point) != 0:
            with gpu.unrolled(self.own) as i:
                self.totals[i] = gpu.dot4(values[i], constant(0x01010101, values.dtype), self.totals[i])
        return values
