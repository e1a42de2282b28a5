"""Cache lines and pages: what the kernels that are bound by memory share."""

from __future__ import annotations

import mmap
from dataclasses import dataclass

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.cpu.shuffles import split
from relay_ops.schedules.loops.builder import Array, Builder, Pointer, pointer_type
from relay_ops.topi.arithmetic import Expr, clamp, constant, index, lanes_of

LINE_BYTES = 64
# A store that misses the cache waits for its line. Asking this far ahead makes large outputs 25 to 45% faster on
# Skylake, where streaming stores are slower than plain ones at every size.
AHEAD_BYTES = 2048
# Rows that are read in whole vectors have this many elements to spare.
PADDING = 256
_HUGE_PAGE = 2 << 20


def prefetch(pointer: Pointer, at: Expr, elements: int) -> None:
    for line in range(0, elements, LINE_BYTES // item_bytes(pointer.dtype)):
        pointer.prefetch(at + line)


def held_within(array: Array, pointer: Pointer, elements: Expr) -> Pointer:
    """For prefetching so many `elements` from `pointer`: the nearest place that has them all in the array.

    Each prefetch from a page that is not mapped walks the page tables, which takes 100 ns in a virtual machine.
    """
    offset = pointer.offset - array.pointer.offset
    if not pointer.buffer.same_as(array.pointer.buffer):
        offset = (address_of(pointer) - address_of(array.pointer)) // item_bytes(pointer.dtype)
    return array.pointer + clamp(offset, 0, array.size - elements)


def copy(destination: Pointer, source: Pointer, count: Expr) -> None:
    size = index(count) * item_bytes(destination.dtype)
    call = tirx.call_extern(pointer_type(source.dtype), "memcpy", destination.address(), source.address(), size)
    destination.builder.emit(call)


def clear(destination: Pointer, count: Expr) -> None:
    """Padding is cleared, though no result comes from it, as arithmetic on stray denormals is very slow."""
    size, zero = index(count) * item_bytes(destination.dtype), constant(0, "int32")
    call = tirx.call_extern(pointer_type(destination.dtype), "memset", destination.address(), zero, size)
    destination.builder.emit(call)


def cleared_scratch(builder: Builder, dtype: str, count: Expr) -> Pointer:
    count = builder.let(index(count) + PADDING)
    memory = builder.scratch(dtype, count)
    clear(memory, count)
    return memory


def store(isa: Isa, destination: Pointer, at: Expr, value: Expr, count: Expr) -> None:
    """`Pointer.store`, in little code on any machine.

    LLVM would store several vectors last one first, which is slower where they straddle cache lines.
    """
    if count is None:
        lanes = min(isa.lanes(destination.dtype), lanes_of(value))
        for number, vector in enumerate(split(destination.builder.let(value), lanes)):
            destination.store(at + number * lanes, vector)
    elif isa.has_masks(destination.dtype):
        destination.store(at, value, count)
    else:
        held = destination.builder.stack(destination.dtype, lanes_of(value))
        held.store(0, value)
        copy(destination + at, held, count)


def address_of(pointer: Pointer, at: Expr = 0) -> Expr:
    return tirx.reinterpret("int64", pointer.address(at))


def pointer_to(builder: Builder, address: Expr, dtype: str) -> Pointer:
    """Only for memory that no TIR store writes: LLVM is told that loads through this pointer miss them all."""
    return builder.pointer(tirx.reinterpret(pointer_type(dtype), address), dtype)


@dataclass(frozen=True)
class PaddedRows:
    """The rows of an input, each followed by `PADDING` readable elements, so that no load needs a mask.

    Most are followed by the next row. The last ones come from a copy.
    """

    data: Pointer
    copied: Pointer
    first_copied: Expr

    @classmethod
    def of(cls, builder: Builder, array: Array, length: Expr) -> PaddedRows:
        count = builder.let(tirx.min(array.size, length + PADDING))
        first, copied = builder.let(array.size - count), builder.scratch(array.pointer.dtype, count + PADDING)
        copy(copied, array.pointer + first, count)
        clear(copied + count, PADDING)
        return cls(array.pointer, copied, first)

    def address(self, offset: Expr) -> Expr:
        offset, size = self.data.builder.let(offset), item_bytes(self.data.dtype)
        moved = address_of(self.copied) - self.first_copied * size
        return tirx.Select(offset < self.first_copied, address_of(self.data), moved) + offset * size


def prefer_huge_pages(builder: Builder, array: Array) -> None:
    """As NumPy does for its own arrays. Outputs of 10 to 40 MB are then written 10 to 40% faster."""
    size = builder.let(array.size * item_bytes(array.pointer.dtype))
    with builder.when(size >= 2 * _HUGE_PAGE):
        address, whole_pages = builder.let(address_of(array.pointer)), index(-_HUGE_PAGE)
        start = builder.let((address + (_HUGE_PAGE - 1)) & whole_pages)
        advice = tirx.const(mmap.MADV_HUGEPAGE, "int32")
        builder.emit(tirx.call_extern("int32", "madvise", start, (address + size - start) & whole_pages, advice))
