"""Writing device code. It is scalar: a vector is an array in registers, which `unrolled` loops walk.

    with launch(builder, [rows, ceil_divide(width, 512)], [128], narrow=proven_narrow(data.size)) as gpu:
        row, tile = gpu.block
        column = gpu.let(tile * 512 + gpu.number * 4)
        zeros = gpu.registers(data.dtype, 4, 0)
        gpu.write(data.pointer + gpu.offset(data, [row, column]), zeros, 4, valid=gpu.index(width) - column)

The builder's `when`, `choose`, `let` and `cell` serve on both sides. Around a launch they run on the host.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cuda.builder import VECTOR_BYTES, CudaBuilder
from relay_ops.schedules.loops.builder import Array, Builder, Pointer, storage_dtype
from relay_ops.topi.arithmetic import (
    Expr,
    ceil_divide,
    clamp,
    constant,
    convert,
    element_dtype,
    equal,
    index,
    product,
    static,
)

WARP = 32
MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024
# Short of 2^31, so that the threads of a last, partial tile count without overflow too.
NARROW_LIMIT = 2**31 - 2**24


def fits_narrow(*sizes: Any) -> Expr:
    """The condition for 32-bit indices into tensors of these sizes, for `builder.choose` on the host."""
    return tirx.all(True, *(index(size) <= NARROW_LIMIT for size in sizes))


def proven_narrow(*sizes: Any) -> bool:
    return bool(static(fits_narrow(*sizes)))


@contextmanager
def launch(
    builder: Builder, grid: Sequence[Any], threads: Sequence[int], *, narrow: bool, roomy: bool = False
) -> Iterator[Thread]:
    """Run the body in each thread of a box of `threads`, in each block of `grid`. The last axis is the fastest.

    `grid` holds values of the host's, of any number and size. `narrow` promises that the count of blocks and every
    index fit 32 bits. Launches run in order, and an empty grid runs nothing. A `roomy` kernel gets all the registers
    that it can use, where ptxas might spill a few to fit more blocks at once.
    """
    assert isinstance(builder, CudaBuilder)
    count = math.prod(threads)
    assert 0 < count <= MAX_THREADS, f"a block cannot have {count} threads"
    grid = [builder.let(index(extent)) for extent in grid]
    with builder.on_device(builder.let(product(grid)), count, roomy=roomy) as (block, number):
        gpu = Thread(builder, "int32" if narrow else "int64", count, number)
        gpu.block = gpu.unravel(block, grid)
        gpu.thread = [convert(i, "int32") for i in gpu.unravel(number, threads)]
        yield gpu


@contextmanager
def each_item(
    builder: Builder, count: Expr, threads: int = 256, *, narrow: bool = False, roomy: bool = False
) -> Iterator[tuple[Thread, Expr]]:
    """A `launch` with a thread for each of `count` items."""
    count = builder.let(index(count))
    with launch(builder, [ceil_divide(count, threads)], [threads], narrow=narrow, roomy=roomy) as gpu:
        item = gpu.let(gpu.block[0] * threads + gpu.number)
        with builder.when(item < gpu.index(count)):
            yield gpu, item


def leading_zeros(value: Expr) -> Expr:
    """Of an int64 on the host."""
    return tirx.call_llvm_pure_intrin("int64", "llvm.ctlz", value, tirx.const(False, "bool"))


def _word_bytes(size: int) -> int:
    return min(size & -size, VECTOR_BYTES)


class Thread:
    """One thread. `block` and `thread` are its indices, and `number` its place among the block's `count`."""

    def __init__(self, builder: CudaBuilder, dtype: str, count: int, number: Expr) -> None:
        self.builder, self.dtype, self.count, self.number, self.let = builder, dtype, count, number, builder.let
        self.block: list[Expr] = []
        self.thread: list[Expr] = []
        self._shared_bytes = 0
        self._reciprocals: dict[Expr, tuple[Expr, Expr]] = {}

    def index(self, value: Any) -> Expr:
        """As the launch's kind of index. Dims are 64-bit, and would widen all that they touch."""
        return convert(value, self.dtype)

    def offset(self, array: Array, indices: Sequence[Any]) -> Expr:
        """As `array.offset`, in the launch's kind of index."""
        flat = self.index(0)
        for extent, position in zip(array.shape, indices, strict=False):
            flat = flat * self.index(extent) + self.index(position)
        return self.let(flat * self.index(self.on_host(array.stride(len(indices) - 1))))

    def on_host(self, value: Any) -> Expr:
        """Compute an expression of the host's values once, before the launch."""
        with self.builder.on_host():
            return self.builder.let(value)

    def divide(self, value: Expr, divisor: Any) -> tuple[Expr, Expr]:
        """The quotient and remainder of `value` >= 0 by a value of the host's. A GPU has no instruction for it."""
        value, known, unsigned = self.let(self.index(value)), static(divisor), f"u{self.dtype}"
        if known is not None:
            if known <= 1:
                return value, self.index(0)
            quotient = tirx.Div(convert(value, unsigned), constant(known, unsigned))
        else:
            factor, shift = self._reciprocal(divisor)
            quotient = (convert(convert(value, "uint32"), "uint64") * convert(factor, "uint64")) >> shift
            if self.dtype == "int64":
                small = tirx.max(value, index(divisor)) < 2**31
                quotient = tirx.Select(small, index(quotient), tirx.Div(value, tirx.max(index(divisor), 1)))
        quotient = self.let(self.index(quotient))
        return quotient, self.let(value - quotient * self.index(divisor))

    def _reciprocal(self, divisor: Expr) -> tuple[Expr, Expr]:
        """Multiplying and shifting by these divides exactly below 2^31 (Granlund and Montgomery, 1994)."""
        if divisor not in self._reciprocals:
            d = self.on_host(clamp(index(divisor), 1, 2**31))
            shift = self.on_host(index(31 + 64) - leading_zeros(d - 1))
            factor = convert(tirx.Div((index(1) << shift) + d - 1, d), "uint32")
            self._reciprocals[divisor] = self.on_host(factor), self.on_host(convert(shift, "uint64"))
        return self._reciprocals[divisor]

    def unravel(self, flat: Expr, extents: Sequence[Any]) -> list[Expr]:
        """The indices of element number `flat` of a box whose extents are the host's."""
        indices = []
        for extent in reversed(extents[1:]):
            flat, position = self.divide(flat, extent)
            indices.append(position)
        return [self.let(self.index(flat)), *reversed(indices)] if extents else []

    @contextmanager
    def _loop(self, extent: Expr, kind: tirx.ForKind, annotations: dict[str, int] | None = None) -> Iterator[Expr]:
        counter = tirx.Var("i", element_dtype(extent))
        zero, once = constant(0, element_dtype(extent)), static(extent) == 1
        with self.builder.block() as body:
            yield zero if once else counter
        self.builder.emit(body[0] if once else tirx.For(counter, zero, extent, kind, body[0], annotations=annotations))

    def loop(self, count: Any, *, rolled: bool = False) -> AbstractContextManager[Expr]:
        """A loop that nvcc may unroll, unless it is to stay `rolled`, which saves registers and time to compile."""
        return self._loop(self.let(self.index(count)), tirx.ForKind.SERIAL, {"disable_unroll": 1} if rolled else None)

    def unrolled(self, count: int) -> AbstractContextManager[Expr]:
        """The only loop whose counter may index registers. It is written once, so it is cheap to lower."""
        return self._loop(constant(count, "int32"), tirx.ForKind.UNROLLED)

    @contextmanager
    def together(self, count: Any) -> Iterator[Expr]:
        """A loop whose turns are dealt to the block's threads, so that neighbours take neighbouring items."""
        count, known = self.let(self.index(count)), static(count)
        with self.loop(tirx.truncdiv(count + (self.count - 1), self.count)) as turn:
            item = self.let(turn * self.count + self.number)
            with self.builder.when(True if known is not None and known % self.count == 0 else item < count):
                yield item

    def registers(self, dtype: str, count: int, initial: Any = None) -> Pointer:
        array = self.builder.declare(storage_dtype(dtype), count, "local")
        if initial is not None:
            with self.unrolled(count) as i:
                array[i] = initial
        return array

    def shared(self, dtype: str, count: int) -> Pointer:
        array = self.builder.declare(storage_dtype(dtype), count, "shared")
        self._shared_bytes += -(-count * item_bytes(array.dtype) // VECTOR_BYTES) * VECTOR_BYTES
        assert self._shared_bytes <= MAX_SHARED_BYTES, f"a block cannot share {self._shared_bytes} bytes"
        return array

    def barrier(self) -> None:
        """Every thread of the block must reach this very call."""
        self.builder.emit(tirx.call_extern("void", "__syncthreads"))

    def move(self, to: Pointer, source: Pointer, count: int) -> None:
        """Copy the bytes of `count` elements of `source`, between any two kinds of memory, in the widest words.

        Both must be aligned to that word: the largest power of two, up to 16, that divides the bytes.
        """
        size = count * item_bytes(source.dtype)
        name = "store_bytes" if to.buffer.scope() == "global" else "move_bytes"
        ends = to.buffer.data, to.offset, source.buffer.data, source.offset
        self.builder.emit(tirx.call_extern("void", f"{name}<{size}, {_word_bytes(size)}>", *ends))

    def gather(self, to: Pointer, source: Pointer, row: Expr, step: Expr, count: int) -> None:
        """As `move` from `source + row + step` in a narrow launch, with two instructions for each step's address."""
        row, step = (convert(part, "uint32") for part in (row, step))
        self.move(to, source + row + step if item_bytes(source.dtype) == 1 else source + (row + step), count)

    def read(self, to: Pointer, array: Array, offset: Expr, count: int, *, exists: Expr, fill: Expr) -> None:
        """`move` from `offset` of the array where that `exists`, and else `count` times `fill`."""
        for reads in self.builder.choose((exists, True), (True, False)):
            if reads:
                self.move(to, array.pointer + offset, count)
            else:
                with self.unrolled(count) as i:
                    to[i] = fill

    def write(self, to: Pointer, values: Pointer, count: int, *, valid: Expr) -> None:
        """The first `valid` of `count` registers: by `move` where they are whole and aligned, and else one by one."""
        builder, size = self.builder, item_bytes(to.dtype)
        word, valid = _word_bytes(count * size) // size, self.let(self.index(valid))
        whole = word > 1 and tirx.all(valid >= count, equal(to.offset & (word - 1), 0))
        for at_once in builder.choose((whole, True), (True, False)):
            if at_once:
                self.move(to, values, count)
            else:
                with self.unrolled(count) as i, builder.when(static(valid) == count or i < valid):
                    to[i] = values[i]

    def across_warp(self, value: Expr, combine: Callable[[Expr, Expr], Expr], width: int = WARP) -> Expr:
        """Combine the values of each `width` neighbours, a power of two, for all of them. Whole warps must call it."""
        assert self.count % WARP == 0 and WARP % width == 0
        for step in range(width.bit_length() - 1):
            value = self.let(value)
            other = tirx.call_extern(element_dtype(value), "shuffle_xor", value, constant(1 << step, "int32"))
            value = combine(value, self.let(other))
        return self.let(value)

    def from_previous(self, value: Expr) -> Expr:
        """The value of the thread before this one, around its warp. Whole warps must call it."""
        distance = (self.number ^ (self.number - 1)) & (WARP - 1)
        return self.let(tirx.call_extern(element_dtype(value), "shuffle_xor", self.let(value), distance))

    def dot4(self, a: Expr, b: Expr, total: Expr) -> Expr:
        """`total` plus the products of the four bytes of `a` and `b`. An int32 holds int8s, and a uint32 uint8s."""
        return tirx.call_pure_extern("int32", "dot4", self.let(a), self.let(b), total)

    def mma(self, sums: Pointer, pitch: int, a: Sequence[Expr], b: Sequence[Expr]) -> None:
        """`mma.sync` of four words and two, in PTX's order, onto two rows of two `sums`. Whole warps must call it.

        For float32 sums a word is a float32, of which TF32's 19 bits count, or a uint32 that holds two float16s. For
        int32 sums it is as in `dot4`.
        """
        assert self.count % WARP == 0
        rows = sums.offset, (sums + pitch).offset
        self.builder.emit(tirx.call_extern("void", "warp_mma", sums.buffer.data, *rows, *a, *b))
