"""The taps of an axis, worked out at the start of each call so that one kernel serves every size."""

from collections.abc import Iterator
from dataclasses import dataclass

from tvm import tirx

from relay_ops.schedules.cpu.vectors import rolled, total
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, constant, equal, index
from relay_ops.topi.image import resize_taps
from relay_ops.topi.image.resize_spec import Axis, Method, Resize


@dataclass(frozen=True)
class Table:
    """Entry `i * count + k` is tap `k` of output `i`. Nearest has no weights."""

    count: Expr
    sources: Pointer
    weights: Pointer | None

    def source(self, i: Expr, k: Expr) -> Expr:
        return self.sources[i * self.count + k].astype("int64")

    def weight(self, i: Expr, k: Expr) -> Expr | None:
        return self.weights[i * self.count + k] if self.weights else None

    def held_weights(self, builder: Builder, i: Expr) -> list[Expr | None]:
        """Of all the taps of an output, whose number is known."""
        return [builder.let(self.weight(i, k)) if self.weights else None for k in range(int(self.count))]


def fill_table(
    builder: Builder, spec: Resize, axis: Axis, length: Expr, first: Expr, outputs: Expr, dtype: str
) -> Table:
    """The taps of `outputs` consecutive outputs from number `first`."""
    count = builder.let(resize_taps.tap_count(spec.convention, axis, length))
    sources = builder.scratch("int32", outputs * count)
    weights = None if spec.convention.method is Method.NEAREST else builder.scratch(dtype, outputs * count)
    with builder.loop(outputs) as i:
        taps = resize_taps.taps(spec, axis, length, builder.let(first + i), dtype, builder.let)
        for k in builder.each(count):
            sources[i * count + k] = taps.source(k)
            if weights:
                weights[i * count + k] = taps.weight(k)
        if weights and resize_taps.needs_normalising(spec.convention, axis):
            own = weights + i * count
            whole = total(builder, count, own.load, constant(0, dtype))
            for k in builder.each(count):
                own[k] = resize_taps.normalised(own[k], whole)
    return Table(count, sources, weights)


def weight_bits(builder: Builder, spec: Resize, axis: Axis, real: Table) -> Expr:
    """`resize_taps.weight_bits` of the whole axis, given the float64 taps of `axis`, which may be a part of it."""
    # Floats above zero are in the order of their bits, and LLVM takes the largest of integers in vectors.
    largest = builder.cell(index(0))

    def include(table: Table, outputs: Expr) -> None:
        assert table.weights
        with rolled(builder, 0, outputs * table.count) as entry:
            largest.set(tirx.max(largest.get(), tirx.reinterpret("int64", table.weights[entry])))

    include(real, index(axis.size))
    if axis.part:
        whole, length = axis.whole(None)
        # No weight reaches 2, so one of 1 settles it. An axis that grows has such a weight in its first output.
        with rolled(builder, 0, tirx.Select(index(axis.size) < index(whole.size), index(2), index(0))) as turn:
            is_open = tirx.reinterpret("float64", largest.get()) < constant(1, "float64")
            outputs = builder.let(tirx.Select(tirx.all(turn > 0, is_open), index(whole.size), index(1)))
            include(fill_table(builder, spec, whole, index(length), index(0), outputs, "float64"), outputs)
    return builder.let(resize_taps.weight_bits(builder.let(tirx.reinterpret("float64", largest.get()))))


class Groups:
    """The output rows, one at a time or, with `pairs`, two at a time where they read the same source rows."""

    def __init__(self, builder: Builder, table: Table, height: Expr, *, pairs: bool) -> None:
        self._builder, self._pairs = builder, pairs
        if not pairs:
            return
        self._group_of, self._tops = builder.scratch("int64", height), builder.scratch("int64", height + 1)
        count, top = builder.cell(index(0)), builder.cell(index(-2))
        with rolled(builder, 0, height) as y:
            same = [equal(table.source(y, k), table.source(tirx.max(y - 1, 0), k)) for k in range(int(table.count))]
            with builder.when(tirx.Not(tirx.all(equal(y, top.get() + 1), *same))):
                self._tops[count.get()] = y
                top.set(y)
                count.set(count.get() + 1)
            self._group_of[y] = count.get() - 1
        self._tops[count.get()] = height

    def between(self, top: Expr, bottom: Expr) -> Iterator[tuple[Expr, Expr]]:
        """For a Python `for`, as one loop: each group's first row and its number of rows."""
        builder = self._builder
        if not self._pairs:
            with builder.loop(top, bottom) as y:
                yield y, index(1)
            return
        with builder.loop(self._group_of[top], self._group_of[bottom - 1] + 1) as group:
            y = builder.let(tirx.max(self._tops[group], top))
            yield y, builder.let(tirx.min(self._tops[group + 1], bottom) - y)
