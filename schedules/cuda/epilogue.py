"""What the templates share: the width of their indices, and storing results through the fused operators."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cuda.builder import VECTOR_BYTES
from relay_ops.schedules.cuda.launch import WARP, Thread, fits_narrow
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, equal, index, static

# About what a large GPU keeps in flight.
ENOUGH_THREADS = 1 << 17


def full_lanes(*dtypes: str) -> int:
    """How many elements of the widest of these make one vector."""
    return VECTOR_BYTES // max(map(item_bytes, dtypes))


def preferring(default: Any, *others: Any) -> tuple[Any, ...]:
    """The values of a knob."""
    return tuple(dict.fromkeys((default, *others)))


def all_narrow(work: Work, *sizes: Expr) -> Expr:
    return fits_narrow(work.output.size, *(array.size for array in work.inputs), *sizes)


def index_widths(builder: Builder, work: Work, *sizes: Expr) -> Iterator[bool]:
    """For a Python `for`: whether the launch is narrow. Where sizes are unknown, there is one of each kind."""
    return builder.choose((all_narrow(work, *sizes), True), (True, False))


def dividing_lanes(builder: Builder, length: Expr, most: int, *, narrow: bool) -> Iterator[int]:
    """For a Python `for`: lanes of a vector that divide `length`. If that is unknown, `most` or else one.

    Launches that are not narrow are too rare to be compiled twice.
    """
    if (known := static(length)) is not None:
        return iter([math.gcd(known, most)])
    return builder.choose((narrow and most > 1 and equal(length & (most - 1), 0), most), (True, 1))


def finish(work: Work, indices: Sequence[Expr], value: Expr) -> Expr:
    """What the fused operators make of the template's element at `indices`."""
    value = convert(value, work.output.dtype)
    return value if work.epilogue.is_empty else work.epilogue.apply(indices, value)


def finish_flat(gpu: Thread, work: Work, at: Expr, value: Expr) -> Expr:
    return finish(work, () if work.epilogue.is_empty else gpu.unravel(at, work.output.shape), value)


def write_within(gpu: Thread, run: Pointer, length: Expr, start: Expr, values: Pointer, lanes: int) -> None:
    """Write those of `values` that fall within a run, from its element `start`, which is aligned to them."""
    for whole in gpu.builder.choose((tirx.all(start >= 0, start + lanes <= length), True), (True, False)):
        if whole:
            gpu.move(run + start, values, lanes)
        else:
            with gpu.unrolled(lanes) as i, gpu.builder.when(tirx.all(start + i >= 0, start + i < length)):
                run[start + i] = values[i]


class RowVectors:
    """Deals rows of `length` elements to threads, a vector to each, so that whole stores are aligned.

    Where `length` is no multiple of `lanes`, each row starts at another place within a vector. A thread still
    computes the same columns of every row, and takes what it must store before them from the thread before it.
    The first thread of each warp then only serves the second.
    """

    def __init__(self, builder: Builder, rows: Expr, length: Expr, lanes: int, *, even: bool) -> None:
        self._length, self._lanes = builder.let(length), lanes
        self._ragged = index(0) if even else builder.let(tirx.min(tirx.truncmod(self._length, index(lanes)), 1))
        self._vectors = builder.let(ceil_divide(self._length + self._ragged * (lanes - 1), lanes))
        self.count = builder.let(rows * self._vectors)

    def blocks(self, threads: int) -> Expr:
        return ceil_divide(self.count, (WARP - self._ragged) * (threads // WARP))

    def deal(self, gpu: Thread, block: Expr) -> tuple[Expr, Expr]:
        """The thread's row and first column. A thread with none repeats another's, as whole warps must store."""
        ragged, count = gpu.index(self._ragged), gpu.index(self.count)
        warp, lane = gpu.divide(gpu.number, WARP)
        item = gpu.let((block * (gpu.count // WARP) + warp) * (WARP - ragged) + lane - ragged)
        self._stores = gpu.let(tirx.all(lane >= ragged, item < count))
        row, vector = gpu.divide(tirx.max(tirx.min(item, count - 1), 0), self._vectors)
        self._column = gpu.let(vector * self._lanes)
        return row, self._column

    def store(self, gpu: Thread, to: Pointer, row_start: Expr, values: Pointer) -> None:
        builder, lanes = gpu.builder, self._lanes
        for ragged in builder.choose((gpu.index(self._ragged) > 0, True), (True, False)):
            if ragged:
                shift = gpu.let(row_start & (lanes - 1))
                shifted = _shifted(gpu, values, lanes, shift)
                with builder.when(self._stores):
                    start = gpu.let(self._column - shift)
                    write_within(gpu, to + row_start, gpu.index(self._length), start, shifted, lanes)
            else:
                with builder.when(self._stores):
                    gpu.move(to + (row_start + self._column), values, lanes)


def _shifted(gpu: Thread, values: Pointer, lanes: int, shift: Expr) -> Pointer:
    """The last `shift` elements of the thread before, and then the first of this one's."""
    size = item_bytes(values.dtype)
    count = lanes * size // 4
    packed, result = gpu.registers("uint32", count), gpu.registers(values.dtype, lanes)
    gpu.move(packed, values, lanes)
    own = [gpu.let(packed[i]) for i in range(count)]
    never_taken = size // 4
    words = own[:never_taken] + [gpu.from_previous(word) for word in own[never_taken:]] + own
    distance = gpu.let(convert(shift, "uint32") * constant(size, "uint32"))
    # Registers cannot be indexed, so words move by each power of two in turn.
    for step in reversed([1 << bit for bit in range(count.bit_length() - 1) if 4 << bit >= size]):
        stays = gpu.let(equal(distance & constant(4 * step, "uint32"), 0))
        words[step:] = [gpu.let(tirx.Select(stays, a, b)) for a, b in zip(words[step:], words, strict=False)]
    bits = convert((distance & constant(3, "uint32")) * constant(8, "uint32"), "uint64")
    for i in range(count):
        low, high = (convert(word, "uint64") for word in words[count + i - 1 : count + i + 1])
        half = constant(32, "uint64")
        packed[i] = words[count + i] if size >= 4 else (((high << half) | low) << bits) >> half
    gpu.move(result, packed, count)
    return result
