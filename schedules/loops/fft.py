"""A fast Fourier transform of any length, for every target. The length may be known only at run time.

A length whose prime factors are small takes Stockham's passes, which need no reordering. Any other becomes a
convolution of such a length (Bluestein, 1970). Several rows are transformed together, interleaved, so that the
neighbouring lanes or threads of a pass share their twiddles.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import reduce

from tvm import tirx

from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, broadcast, constant, convert, element_dtype, equal, index, lanes_of, static
from relay_ops.topi.tensor.fourier import Complex, root, times

_PRIMES = (2, 3, 5, 7)
# No length reaches 2 to this power, even when padded for a convolution.
_BITS = 32
# Planes a power of two apart would compete for the same sets of the cache.
_PLANE_GAP = 80

# Runs its body for each pair of indices below two counts.
Grid = Callable[[Expr, Expr], AbstractContextManager[tuple[Expr, Expr]]]


@dataclass(frozen=True)
class Loops:
    """How a target walks a grid: element by element, or with the second index in vectors of `lanes`.

    If that count is below `lanes`, a vector spills past it, and the first index must rise so that later ones mend that.
    """

    elements: Grid
    vectors: Grid
    lanes: int


@dataclass(frozen=True)
class _Planes:
    """Complex numbers, with all the real parts before all the imaginary."""

    start: Pointer
    gap: Expr

    def load(self, at: Expr, lanes: int = 1) -> Complex:
        let = self.start.builder.let
        at = let(index(at))
        return let(self.start.load(at, lanes)), let(self.start.load(at + self.gap, lanes))

    def store(self, at: Expr, value: Complex) -> None:
        at = self.start.builder.let(index(at))
        self.start.store(at, convert(value[0], self.start.dtype))
        self.start.store(at + self.gap, convert(value[1], self.start.dtype))


def _planes(builder: Builder, dtype: str, count: Expr) -> _Planes:
    return _Planes(builder.scratch(dtype, 2 * count), builder.let(count))


def _factored(builder: Builder, length: Expr) -> tuple[dict[int, Expr], Expr]:
    """How often each of `_PRIMES` divides a length, and what is left. They are known if the length is."""
    counts = dict.fromkeys(_PRIMES, index(0))
    for prime in _PRIMES:
        for power in (16, 8, 4, 2, 1):
            divides = builder.let(index(equal(tirx.truncmod(length, index(prime**power)), 0)))
            counts[prime] = builder.let(counts[prime] + divides * power)
            length = builder.let(tirx.if_then_else(divides > 0, tirx.truncdiv(length, index(prime**power)), length))
    return counts, length


def _bits_below(builder: Builder, value: Expr) -> Expr:
    """The least power of 2 that reaches `value`."""
    return builder.let(sum(index(value > index(2**bit)) for bit in range(_BITS)))


def _butterfly(builder: Builder, x: Sequence[Complex]) -> list[Complex]:
    """The transform of 2, 4 or an odd count of numbers."""

    def each(operation: Callable[..., Expr], *numbers: Complex) -> Complex:
        real, imaginary = (builder.let(reduce(operation, parts)) for parts in zip(*numbers, strict=True))
        return real, imaginary

    def crossed(a: Complex, b: Complex) -> list[Complex]:
        """`a - ib` and `a + ib`."""
        return [(a[0] + b[1], a[1] - b[0]), (a[0] - b[1], a[1] + b[0])]

    def scaled(a: Complex, factor: float) -> Complex:
        weight = broadcast(constant(factor, element_dtype(a[0])), lanes_of(a[0]))
        return a[0] * weight, a[1] * weight

    radix = len(x)
    if radix == 2:
        return [each(operator.add, *x), each(operator.sub, *x)]
    if radix == 4:
        even, odd = _butterfly(builder, x[::2]), _butterfly(builder, x[1::2])
        (first, third), (second, fourth) = _butterfly(builder, [even[0], odd[0]]), crossed(even[1], odd[1])
        return [first, second, third, fourth]
    half = range(1, radix // 2 + 1)
    sums, differences = ({j: each(sign, x[j], x[-j]) for j in half} for sign in (operator.add, operator.sub))
    y = [each(operator.add, x[0], *sums.values())] * radix
    for k in half:
        angles = {j: 2 * math.pi * math.remainder(j * k, radix) / radix for j in half}
        cosines = each(operator.add, x[0], *(scaled(sums[j], math.cos(angles[j])) for j in half))
        sines = each(operator.add, *(scaled(differences[j], math.sin(angles[j])) for j in half))
        y[k], y[-k] = crossed(cosines, sines)
    return y


class Transform:
    """The tables of one call, which every row shares. `size` is the length that the passes work at."""

    def __init__(self, builder: Builder, work: Work, loops: Loops) -> None:
        self._builder, self._work, self._loops = builder, work, loops
        self._dtype, length = work.output.dtype, builder.let(work.inputs[0].shape[-2])
        self._length, self._is_padded = length, builder.let(_factored(builder, length)[1] > 1)
        # The least of 2, 3 or 5 times a power of 2 that holds the convolution.
        least = builder.let(2 * length - 1)
        sizes = (odd << _bits_below(builder, tirx.truncdiv(least + odd - 1, odd)) for odd in map(index, (1, 3, 5)))
        self.size = builder.let(tirx.if_then_else(self._is_padded, reduce(tirx.min, sizes), length))
        counts, _ = _factored(builder, self.size)
        twos = counts.pop(2)
        self._passes = {4: builder.let(twos >> 1), 2: builder.let(twos & 1), **counts}
        self._twiddles = _planes(builder, self._dtype, self.size)
        self._write_roots(self._twiddles, self.size, self.size, lambda k: k)
        padded = index(self._is_padded)
        self._chirp, self._filter = (_planes(builder, self._dtype, n * padded) for n in (length, self.size))
        for _ in builder.choose((self._is_padded, None)):
            self._write_roots(self._chirp, length, 2 * length, lambda k: tirx.truncmod(k * k, 2 * length))
            self._write_filter()

    def _write_roots(self, table: _Planes, count: Expr, period: Expr, power_of: Callable[[Expr], Expr]) -> None:
        """Each is the product of a coarse and a fine root in float64, so that few sines are needed."""
        builder = self._builder
        shift = builder.let((_bits_below(builder, period) + 1) >> 1)
        fine = builder.let(index(1) << shift)
        factors = _planes(builder, "float64", 2 * fine)
        with self._loops.elements(index(2), fine) as (is_coarse, k):
            factors.store(is_coarse * fine + k, root(builder.let(k << (is_coarse * shift)), period))
        with self._loops.elements(index(1), count) as (_, k):
            power = builder.let(power_of(k))
            table.store(k, times(factors.load(fine + (power >> shift)), factors.load(power & (fine - 1))))

    def _write_filter(self) -> None:
        """The transform of the chirp's conjugate, mirrored, over `size`."""
        builder, space = self._builder, self.space(index(1))
        with self._loops.elements(index(1), self.size) as (_, k):
            distance = builder.let(tirx.min(k, self.size - k))
            real, imaginary = self._chirp.load(tirx.min(distance, self._length - 1))
            weight = builder.let(convert(distance < self._length, self._dtype) / convert(self.size, self._dtype))
            space.first.store(k, (real * weight, imaginary * weight * constant(-1, self._dtype)))
        result = self._run_passes(space, index(1))
        with self._loops.elements(index(1), self.size) as (_, k):
            self._filter.store(k, result.load(k))

    def _run_passes(self, space: Space, width: Expr) -> _Planes:
        """Transform the `width` interleaved rows in the first half of `space`. Returns the half that they end in."""
        builder, lanes = self._builder, self._loops.lanes
        made, finished = builder.cell(index(0)), builder.cell(index(1))
        for radix, count in self._passes.items():
            if static(count) == 0:
                continue
            with builder.loop(builder.hidden(count)):
                number, done = made.get(), finished.get()
                source, target = space.half(number), space.half(number + 1)
                groups, run = builder.let(tirx.truncdiv(self.size, done * radix)), builder.let(done * width)
                with self._loops.vectors(groups, run) as (group, at):
                    x = [source.load((group + j * groups) * run + at, lanes) for j in range(radix)]
                    for k, y in enumerate(_butterfly(builder, x)):
                        if k:
                            real, imaginary = self._twiddles.load(group * done * k)
                            twiddle = broadcast(real, lanes), broadcast(imaginary, lanes)
                            y = times((builder.let(y[0]), builder.let(y[1])), twiddle)
                        target.store((group * radix + k) * run + at, y)
                made.set(number + 1)
                finished.set(done * radix)
        return space.half(made.get())

    def rows(self, space: Space, first: Expr, width: Expr) -> None:
        """Transform `width` rows of the data, from number `first` on."""
        builder, (data,), output = self._builder, self._work.inputs, self._work.output
        length, kept, parts = self._length, output.shape[-2], static(data.shape[-1])
        inverse, zero = self._work.parameters["inverse"], constant(0, self._dtype)
        # An inverse transform is a forward one between two exchanges of the real and imaginary parts.
        order = -1 if inverse else 1
        for is_padded in builder.choose((self._is_padded, True), (True, False)):
            with self._loops.elements(width, length) as (row, k):
                at = builder.let(((first + row) * length + k) * parts)
                x = (data.pointer[at], data.pointer[at + 1] if parts == 2 else zero)[::order]
                space.first.store(k * width + row, times(x, self._chirp.load(k)) if is_padded else x)
            if is_padded:
                with self._loops.elements(index(1), (self.size - length) * width) as (_, k):
                    space.first.store(length * width + k, (zero, zero))
        with builder.loop(builder.hidden(1 + index(self._is_padded))) as turn:
            result = self._run_passes(space, width)
            is_halfway = static(self._is_padded) != 0 and tirx.all(self._is_padded, equal(turn, 0))
            for ending in builder.choose((is_halfway, "filter"), (self._is_padded, "chirp"), (True, "plain")):
                if ending == "filter":
                    with self._loops.elements(self.size, width) as (k, row):
                        product = times(result.load(k * width + row), self._filter.load(k))
                        space.first.store(k * width + row, product[::-1])
                    continue
                with self._loops.elements(width, kept) as (row, k):
                    y, at = result.load(k * width + row), builder.let(((first + row) * kept + k) * 2)
                    y = times(y[::-1], self._chirp.load(k)) if ending == "chirp" else y
                    for part, value in enumerate(y[::order]):
                        output.pointer[at + part] = value / convert(length, self._dtype) if inverse else value

    def space(self, width: Expr) -> Space:
        """Scratch for up to `width` rows at a time."""
        builder, used = self._builder, self._builder.let(self.size * width)
        gap = builder.let((used + 15) // 16 * 16 + _PLANE_GAP)
        return Space(builder.scratch(self._dtype, 4 * gap), gap)


@dataclass(frozen=True)
class Space:
    """Two halves, which the passes take turns to write."""

    start: Pointer
    gap: Expr

    @property
    def first(self) -> _Planes:
        return _Planes(self.start, self.gap)

    def half(self, number: Expr) -> _Planes:
        return _Planes(self.start + (number & 1) * 2 * self.gap, self.gap)
