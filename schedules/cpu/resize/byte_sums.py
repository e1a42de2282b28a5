"""Weighted sums of bytes in fixed point: their tables, and their arithmetic in vectors.

x86 widens and packs within each 16 bytes of a vector, here a *block*, and the one undoes the other's order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tvm import tirx

from relay_ops.schedules.cpu import shuffles
from relay_ops.schedules.cpu.dots import add_pairs
from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.cpu.resize.tables import Table, fill_table, weight_bits
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, constant, convert, equal, index, lanes_of, static
from relay_ops.topi.image import resize_taps
from relay_ops.topi.image.resize_spec import Axis, Resize

_FRACTION_BITS = 15  # of a factor of `Vectors.multiply_fractions`
# Gives the vector of bytes at a tap's offset.
Load: TypeAlias = Callable[[Expr], Expr]


@dataclass(frozen=True)
class FixedTable(Table):
    """Its weights fit an int16, and have `bits` binary places."""

    weights: Pointer
    bits: Expr

    @staticmethod
    def filled(builder: Builder, spec: Resize, axis: Axis, length: Expr) -> "FixedTable":
        size = builder.let(index(axis.size))
        real = fill_table(builder, spec, axis, length, index(0), size, "float64")
        assert real.weights
        weights, bits = builder.scratch("int32", size * real.count), weight_bits(builder, spec, axis, real)
        with rolled(builder, 0, size * real.count) as entry:
            weights[entry] = resize_taps.fixed_weight(real.weights[entry], bits)
        return FixedTable(real.count, real.sources, weights, bits)

    def from_output(self, first: Expr) -> "FixedTable":
        return replace(self, sources=self.sources + first * self.count, weights=self.weights + first * self.count)

    def weight(self, i: Expr, k: Expr) -> Expr:
        return self.weights[i * self.count + k]

    @property
    def half(self) -> Expr:
        """A sum starts from this, so that shifting it rounds."""
        return constant(1, "int32") << (self.bits - 1)

    def is_fraction(self, i: Expr) -> Expr:
        """Whether the two weights of an output add up to one, which they miss if both were rounded up from a tie."""
        return equal(self.weight(i, 0) + self.weight(i, 1), self.half * 2)

    def fraction(self, i: Expr) -> Expr:
        """What `between` takes. It is negative, as an int16 holds minus one and not one."""
        return convert(0 - (self.weight(i, 1) << (_FRACTION_BITS - self.bits)), "int16")


def between(isa: Isa, first: Expr, second: Expr, fraction: Expr) -> Expr:
    """The rounded sum of two taps whose weights add up to one, in int16s."""
    call = tirx.call_llvm_pure_intrin
    return first + call(str(first.ty.dtype), isa.vectors.multiply_fractions, first - second, fraction)


def rounded_bytes(isa: Isa, sums: Sequence[Expr], bits: Expr) -> Expr:
    """Four vectors of sums as one of bytes. Each block holds those of the four in turn."""
    words = [own >> broadcast(bits, lanes_of(own)) for own in sums]
    return shuffles.packed(isa, shuffles.packed(isa, *words[:2]), shuffles.packed(isa, *words[2:]))


def _widened(vector: Expr) -> list[Expr]:
    zero, lanes = constant(0, "uint8", lanes_of(vector)), lanes_of(vector) // 2
    return [tirx.reinterpret(f"int16x{lanes}", half) for half in shuffles.interleaved(vector, zero)]


class Blend:
    """One output's taps, for vectors of bytes that all share them. `offset(k)` is where tap `k` starts in memory."""

    def __init__(self, builder: Builder, isa: Isa, table: FixedTable) -> None:
        self._builder, self._isa, self._table = builder, isa, table
        self._pairs = builder.let(ceil_divide(table.count, 2))
        self._offsets, self._weights = builder.scratch("int64", 2 * self._pairs), builder.scratch("int32", self._pairs)

    def forms(self, i: Expr, offset: Callable[[Expr], Expr]) -> list[tuple[Expr, Callable[[], Callable]]]:
        """For `Builder.choose`: each readies output `i`, and returns what makes a vector, given a `Load`."""
        has_fractions = static(self._table.count) == 2 and bool(self._isa.vectors.multiply_fractions)
        is_fraction = has_fractions and self._table.is_fraction(i)
        return [(is_fraction, lambda: self._by_fraction(i, offset)), (True, lambda: self._by_pairs(i, offset))]

    def _by_fraction(self, i: Expr, offset: Callable[[Expr], Expr]) -> Callable[[Load], Expr]:
        builder, isa = self._builder, self._isa
        offsets = [builder.let(offset(index(k))) for k in range(2)]
        fraction = builder.let(broadcast(self._table.fraction(i), isa.lanes("int16")))

        def vector(load: Load) -> Expr:
            taps = [map(builder.let, _widened(builder.let(load(at)))) for at in offsets]
            return shuffles.packed(isa, *(between(isa, a, b, fraction) for a, b in zip(*taps, strict=True)))

        return vector

    def _by_pairs(self, i: Expr, offset: Callable[[Expr], Expr]) -> Callable[[Load], Expr]:
        builder, isa, table, lanes = self._builder, self._isa, self._table, self._isa.lanes("int32")
        for pair in builder.each(self._pairs):
            first, second = builder.let(2 * pair), builder.let(tirx.min(2 * pair + 1, table.count - 1))
            self._offsets[first], self._offsets[first + 1] = offset(first), offset(second)
            later = tirx.Select(second > first, table.weight(i, second), constant(0, "int32"))
            self._weights[pair] = (table.weight(i, first) & 0xFFFF) | (later << 16)

        def vector(load: Load) -> Expr:
            sums = [builder.cell(broadcast(table.half, lanes)) for _ in range(4)]
            for pair in builder.each(self._pairs):
                taps = [builder.let(load(self._offsets[2 * pair + k])) for k in range(2)]
                weights = builder.let(broadcast(self._weights[pair], lanes))
                quarters = [own for half in shuffles.interleaved(*taps) for own in _widened(builder.let(half))]
                for cell, quarter in zip(sums, quarters, strict=True):
                    cell.set(add_pairs(isa, cell.get(), tirx.reinterpret(f"int32x{lanes}", quarter), weights))
            return rounded_bytes(isa, [cell.get() for cell in sums], table.bits)

        return vector
