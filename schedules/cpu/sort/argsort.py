"""A merge sort of each row, whose runs keep only the elements that are asked for.

For top-k a few times k are sorted at once, and after that only elements that beat the last of the best join them.
"""

from tvm import tirx

from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config, Template, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, index, product
from relay_ops.topi.tensor.sort import precedes

# A row's keys and their positions.
Row = tuple[Pointer, Pointer]
_MAX_PASSES = 41
# For each element that is kept, those that are sorted at once; and those that are checked for a better one at once.
_ROOM, _BLOCK = 4, 32


def _merge(
    builder: Builder, source: Row, merged: Row, first: Expr, width: Expr, length: Expr, kept: Expr, ascending: bool
) -> None:
    """The two runs of `width` from `first` on."""
    middle = builder.let(tirx.min(first + width, length))
    end = builder.let(tirx.min(middle + width, length))
    left, right = builder.cell(first), builder.cell(middle)
    with builder.loop(first, tirx.min(first + kept, end)) as place:
        i, j = left.get(), right.get()
        # A run that is used up is read at a place that holds some key, and the answer is ignored.
        a, b = (builder.let(source[0][tirx.Select(at < stop, at, first)]) for at, stop in ((i, middle), (j, end)))
        from_right = tirx.any(i >= middle, tirx.all(j < end, precedes(b, a, ascending)))
        step = builder.let(tirx.Select(from_right, index(1), index(0)))
        taken = builder.let(i + step * (j - i))
        for old, new in zip(source, merged, strict=True):
            new[place] = old[taken]
        left.set(i + 1 - step)
        right.set(j + step)


class _Sorter:
    """Has `room` for the keys and positions of one row."""

    def __init__(self, builder: Builder, dtype: str, room: Expr, kept: Expr, ascending: bool) -> None:
        self._builder, self._room, self._kept, self._ascending = builder, room, kept, ascending
        self.keys, self.positions = (builder.scratch(each, 2 * room) for each in (dtype, "int64"))
        self._passes = builder.cell(index(0))
        with builder.loop(_MAX_PASSES) as bit:
            self._passes.set(self._passes.get() + tirx.Select((index(1) << bit) < room, index(1), index(0)))

    def _half(self, number: Expr) -> Row:
        offset = tirx.truncmod(number, index(2)) * self._room
        return self.keys + offset, self.positions + offset

    def sort(self, count: Expr) -> None:
        """Of the first `count`, leave those that are kept in order at the start."""
        builder, passes = self._builder, self._passes.get()
        with builder.loop(passes) as number:
            width, halves = builder.let(index(1) << number), (self._half(number), self._half(number + 1))
            with builder.loop(ceil_divide(count, 2 * width)) as pair:
                _merge(builder, *halves, builder.let(pair * 2 * width), width, count, self._kept, self._ascending)
        with builder.loop((passes & 1) * self._kept) as i:
            self.keys[i], self.positions[i] = (part[i] for part in self._half(index(1)))

    def sift(self, line: Pointer, step: Expr, length: Expr) -> None:
        """After the first `room` of a row have been sorted, take in the rest."""
        builder, room, kept = self._builder, self._room, self._kept
        count = builder.cell(index(kept))
        with builder.loop(ceil_divide(length - room, _BLOCK)) as block:
            first, bar = builder.let(room + block * _BLOCK), builder.let(self.keys[kept - 1])
            last, found = builder.let(tirx.min(first + _BLOCK, length)), builder.cell(constant(0, "int32"))
            with builder.loop(first, last) as i:  # LLVM takes this one in vectors.
                found.set(found.get() | convert(precedes(builder.let(line[i * step]), bar, self._ascending), "int32"))
            with builder.when(found.get() > 0), builder.loop(first, last) as i:
                key, place = builder.let(line[i * step]), count.get()
                self.keys[place], self.positions[place] = key, i
                count.set(place + index(precedes(key, bar, self._ascending)))
            with builder.when(tirx.any(count.get() + _BLOCK > room, last >= length)):
                self.sort(count.get())
                count.set(index(kept))


def _emit(builder: Builder, work: Work, config: Config) -> None:
    (data,), output, axis, ascending = work.inputs, work.output, work.parameters["axis"], work.parameters["ascending"]
    length, kept, inner = data.shape[axis], output.shape[axis], builder.let(data.stride(axis))
    room = builder.let(tirx.min(length, kept * _ROOM + _BLOCK))
    with builder.parallel(product(data.shape[:axis]) * inner, cost=data.size * 64) as (start, stop):
        sorter = _Sorter(builder, data.dtype, room, kept, ascending)
        with builder.loop(start, stop) as row:
            outer, column = (builder.let(f(row, tirx.max(inner, 1))) for f in (tirx.truncdiv, tirx.truncmod))
            line = data.pointer + (outer * length * inner + column)
            with builder.loop(room) as i:
                sorter.keys[i], sorter.positions[i] = line[i * inner], i
            sorter.sort(room)
            sorter.sift(line, inner, length)
            with builder.loop(kept) as i:
                output.pointer[(outer * kept + i) * inner + column] = sorter.positions[i]


ARGSORT = Template("argsort", lambda work: {}, _emit)
