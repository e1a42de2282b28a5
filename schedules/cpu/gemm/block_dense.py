"""Floats times a weight of a few bits, which stays that small in memory.

A single row, as in each step of a decoder, multiplies the codes as it unpacks them. More rows share a slice of real
weights in the first cache.
"""

import math
from collections.abc import Callable, Iterator

from tvm import tirx

from relay_ops.schedules.cpu.gemm.microkernel import Run, Tile, multiply
from relay_ops.schedules.cpu.lines import LINE_BYTES, clear, prefetch
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, add_up, broadcast, ceil_divide, constant, convert, index, product

_WORD_BYTES = 4
# The bits of the float32 2^23. With a code as its low bits, it is that much greater.
_CARRIER = 0x4B000000
_HEIGHTS = (6, 2, 1)
_SLICE_BYTES = 16 * 1024
_SUMS_IN_FLIGHT = 8
_AHEAD_BYTES = 2048


def _knobs(work: Work) -> Knobs | None:
    in_words = int(work.inputs[1].shape[2]) % _WORD_BYTES == 0
    return {"rows": (192, 48, 96)} if in_words and work.constants >= {1, 2, 3} else None


class _BlockDense:
    """Codes, scales and zero points are each packed as `[panel][place along the depth][unit]`."""

    def __init__(self, builder: Builder, work: Work) -> None:
        self.builder, self.work, self.bits = builder, work, work.parameters["bits"]
        self.units, self.blocks, size = map(int, work.inputs[1].shape)
        self.lanes, self.vectors = work.isa.lanes("float32"), work.isa.registers // 8
        self.width = self.lanes * self.vectors
        self.panels = math.ceil(self.units / self.width)
        self.words, self.per_word = size // _WORD_BYTES, 32 // self.bits  # `words` are those of a block
        self.depth = self.blocks * self.words * self.per_word

        def word(source: Pointer, at: Expr) -> Expr:
            return tirx.reinterpret("int32", source.load(at * _WORD_BYTES, _WORD_BYTES))

        self.codes = self._packed(1, "int32", self.blocks * self.words, word)
        self.scales = self._packed(2, "float32", self.blocks, Pointer.load)
        self.zeros = self._packed(3, "uint8", self.blocks, Pointer.load)

    def _packed(self, position: int, dtype: str, length: int, read: Callable[[Pointer, Expr], Expr]) -> Pointer:
        width, size = index(self.width), index(self.panels * length * self.width)

        def packing(builder: Builder, source: Pointer, target: Pointer) -> None:
            clear(target, size)
            with builder.loop(self.units) as unit, rolled(builder, 0, length) as place:
                at = (tirx.truncdiv(unit, width) * length + place) * width + tirx.truncmod(unit, width)
                target[at] = read(source, unit * length + place)

        packed = self.work.prepack(position, dtype, size, packing)
        assert packed, "it is a constant"
        return packed

    def _vectors(self, packed: Pointer, line: Expr) -> list[Expr]:
        """One line of a panel. The hardware's prefetcher stops at the end of each page."""
        own = packed + line * self.width
        prefetch(own, index(_AHEAD_BYTES // _WORD_BYTES), self.width)
        return [self.builder.bind(own.load(vector * self.lanes, self.lanes)) for vector in range(self.vectors)]

    def _carried(self, codes: Expr) -> Expr:
        return tirx.reinterpret(f"float32x{self.lanes}", codes | constant(_CARRIER, "int32", self.lanes))

    def _steps(self, block: Expr, first: Expr, count: int) -> Iterator[tuple[Expr, int, list[Expr]]]:
        """For a Python `for`, over words of a block: each word's number, a place in it, and codes less zero points."""
        builder, mask = self.builder, constant(2**self.bits - 1, "int32", self.lanes)
        zeros = [builder.bind(self._carried(convert(zero, "int32"))) for zero in self._vectors(self.zeros, block)]
        with rolled(builder, 0, count) as number:
            words = self._vectors(self.codes, block * self.words + first + number)
            for place in range(self.per_word):
                codes = [(word >> constant(place * self.bits, "int32", self.lanes)) & mask for word in words]
                yield number, place, [self._carried(code) - zero for code, zero in zip(codes, zeros, strict=True)]

    def sum_row(self, data: Pointer, panel: Expr, sums: Pointer) -> None:
        builder, zero = self.builder, constant(0, "float32", self.lanes)
        totals = [builder.cell(zero) for _ in range(self.vectors)]
        with rolled(builder, 0, self.blocks) as block:
            chains = [[builder.cell(zero) for _ in totals] for _ in range(_SUMS_IN_FLIGHT // self.vectors)]
            for number, place, steps in self._steps(panel * self.blocks + block, index(0), self.words):
                value = builder.bind(broadcast(data[(block * self.words + number) * self.per_word + place], self.lanes))
                for cell, step in zip(chains[place % len(chains)], steps, strict=True):
                    cell.set(value * step + cell.get())
            scales = self._vectors(self.scales, panel * self.blocks + block)
            for total, scale, *cells in zip(totals, scales, *chains, strict=True):
                total.set(add_up(cell.get() for cell in cells) * scale + total.get())
        for vector, total in enumerate(totals):
            sums.store(vector * self.lanes, total.get())

    def sum_rows(self, data: Pointer, rows: Expr, panel: Expr, sums: Pointer, weights: Pointer) -> None:
        builder, most = self.builder, _SLICE_BYTES // (_WORD_BYTES * self.width * self.per_word)
        part, words = math.gcd(self.words, most), self.blocks * self.words
        clear(sums, rows * self.width)
        with rolled(builder, 0, math.ceil(words / most)) as piece:
            count = builder.let(tirx.min(words - piece * most, most))
            with rolled(builder, 0, tirx.truncdiv(count, index(part))) as own:
                word = builder.let(piece * most + own * part)
                block = builder.let(panel * self.blocks + tirx.truncdiv(word, index(self.words)))
                scales = self._vectors(self.scales, block)
                for number, place, steps in self._steps(block, tirx.truncmod(word, index(self.words)), part):
                    line = weights + ((own * part + number) * self.per_word + place) * self.width
                    for vector, (step, scale) in enumerate(zip(steps, scales, strict=True)):
                        line.store(vector * self.lanes, step * scale)
            length = most * self.per_word
            self._add_products(data + piece * length, rows, weights, count * self.per_word, sums, ahead=length)

    def _add_products(
        self, data: Pointer, rows: Expr, weights: Pointer, length: Expr, sums: Pointer, *, ahead: int
    ) -> None:
        builder, done = self.builder, index(0)
        for height in _HEIGHTS:
            tile, count = Tile(self.work.isa, "float32", height, self.vectors, 1), (rows - done) // height
            with rolled(builder, 0, count) as number:
                top = builder.let(done + number * height)
                own, totals = data + top * self.depth, sums + top * self.width
                for row in range(height):
                    prefetch(own, index(row * self.depth + ahead), max(ahead, LINE_BYTES // _WORD_BYTES))
                for place, vector in enumerate(multiply(builder, tile, [Run(own, weights, length)], self.depth)):
                    totals.store(place * self.lanes, totals.load(place * self.lanes, self.lanes) + vector)
            done = builder.let(done + count * height)

    def store(self, top: Expr, rows: Expr, panel: Expr, sums: Pointer) -> None:
        builder, left = self.builder, self.builder.let(panel * self.width)
        width = self.width if self.units % self.width == 0 else tirx.min(self.units - left, self.width)
        with rolled(builder, 0, rows) as row:
            for at, count in builder.strips(width, self.lanes, spills=self.units % self.lanes == 0):
                indices = [top + row, left + at][-len(self.work.output.shape) :]
                self.work.store(indices, builder.let(sums.load(row * self.width + at, self.lanes)), count)


def _emit(builder: Builder, work: Work, config: Config) -> None:
    layer, data, band = _BlockDense(builder, work), work.inputs[0], config["rows"]
    rows = builder.let(product(data.shape[:-1]))
    with builder.parallel(ceil_divide(rows, band) * layer.panels, cost=rows * layer.depth * layer.units) as items:
        sums, weights = builder.scratch("float32", band * layer.width), builder.scratch("float32", _SLICE_BYTES // 4)
        with builder.runs(*items, layer.panels) as (number, first, last), builder.loop(first, last) as panel:
            top = builder.let(number * band)
            height, own = builder.let(tirx.min(rows - top, band)), data.pointer + top * layer.depth
            for is_single in builder.choose((height < 2, True), (True, False)):
                if is_single:
                    layer.sum_row(own, panel, sums)
                else:
                    layer.sum_rows(own, height, panel, sums, weights)
            layer.store(top, height, panel, sums)


BLOCK_DENSE = Template("block_dense", _knobs, _emit)
