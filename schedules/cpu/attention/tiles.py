"""Many queries at a time, with an online softmax over blocks of keys (Milakov and Gimelshein, 2018; Dao et al., 2022).

Each lane of a vector holds one query. So the peak and the total of a softmax never cross lanes, and both products are
one loop, which broadcasts the elements of keys or of values as they lie. Queries, results and masks are transposed.

Weights are divided by their total only at the end, which may overflow, or meet an infinity otherwise than the
definition does. All such results are not finite, and are reported as in doubt.
"""

import math
from collections.abc import Callable, Iterator

from tvm import tirx

from relay_ops.dtypes import DTYPES, FLOATS, item_bytes
from relay_ops.schedules.cpu.lines import LINE_BYTES, cleared_scratch
from relay_ops.schedules.cpu.shuffles import exchanged
from relay_ops.schedules.cpu.vectors import fold, rolled
from relay_ops.schedules.loops.attention import Attention, Head, Matrix
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config
from relay_ops.topi.arithmetic import (
    Expr,
    add_up,
    broadcast,
    ceil_divide,
    clamp,
    constant,
    convert,
    equal,
    index,
    static,
)
from relay_ops.topi.nn.attention import capped, mask_value, masked
from relay_ops.topi.transcendental import exp, raised_exp

# The keys, or elements of a value, that a single vector takes at once. A whole tile's number divides it.
_LONE_ROWS = 8
# The keys that the softmax takes at once, whose chains of instructions then overlap.
_CHAINS = 4


def _causal_mask(head: Head) -> Matrix | None:
    """One whose hidden keys end with a score of minus infinity, so that whole blocks of them can be skipped."""
    for mask, fill in reversed(head.masks):
        if fill != -math.inf or mask.dtype in FLOATS:
            break
        if mask.dtype == "int64":
            return mask
    return None


class Tiles:
    """Holds a thread's scratch, for a group of at most `group` queries.

    A tile's queries, scores and sums each have a row for every element or key, and a column for every query.
    """

    def __init__(self, builder: Builder, call: Attention, lanes: int, config: Config, group: Expr) -> None:
        self._builder, self._call, self._lanes = builder, call, lanes
        (self._rows, self._vectors), self._block = config["tile"], config["keys"]
        self._tile = self._vectors * lanes
        unit = max(lanes, _LONE_ROWS)
        self._depth, self._width = (builder.let(ceil_divide(size, unit) * unit) for size in (call.depth, call.width))
        self._queries, self._sums = (builder.scratch("float32", group * size) for size in (self._depth, self._width))
        self._peaks, self._totals = (builder.scratch("float32", group) for _ in range(2))
        self._scores, self._decay = (builder.scratch("float32", self._tile * rows) for rows in (self._block, 1))
        # Copies, whose rows cannot compete for one set of the cache as those of a wide tensor do.
        self._keys = builder.scratch("float32", self._block * self._depth)
        self._values = self._padded(self._block * self._width, call.width, self._width)
        # A row for each lane, on its way to or from a transpose.
        self._pitch = builder.let(tirx.max(tirx.max(self._depth, self._width), self._block))
        self._staged = cleared_scratch(builder, "float32", lanes * self._pitch)

    def _padded(self, count: Expr, used: Expr, pitch: Expr) -> Pointer:
        if static(equal(used, pitch)):
            return self._builder.scratch("float32", count)
        return cleared_scratch(self._builder, "float32", count)

    def attend(self, head: Head, first: Expr, count: Expr) -> None:
        """Write the results of `count` queries."""
        builder, call, let, causal = self._builder, self._call, self._builder.let, _causal_mask(head)
        for start, rows in self._each_vector(count):
            self._begin(head, first + start, rows, start)
        with rolled(builder, 0, ceil_divide(call.keys, self._block)) as block:
            first_key = let(block * self._block)
            keys = let(tirx.min(call.keys - first_key, self._block))
            with rolled(builder, 0, ceil_divide(keys, _LONE_ROWS) * _LONE_ROWS) as key:
                source = let(first_key + tirx.min(key, keys - 1))
                self._copy(self._keys + key * self._depth, head.key.row(source), call.depth)
                self._copy(self._values + key * self._width, head.value.row(source), call.width)
            spoilage = None if causal is None else self._spoilage(keys)
            with rolled(builder, 0, ceil_divide(count, self._tile)) as tile:
                start = let(tile * self._tile)
                rows = let(tirx.min(count - start, self._tile))
                self._prefetch(head, first_key + self._block, tile, ceil_divide(count, self._tile))
                is_hidden = causal is not None and self._last_seen(causal, first + start, rows) < first_key
                for skips in builder.choose((is_hidden, True), (True, False)):
                    if not skips:
                        self._update(head, start, let(first + start), rows, first_key, keys)
                        continue
                    for at, _ in self._each_vector(rows):
                        self._totals.store(start + at, self._totals.load(start + at, self._lanes) + spoilage)
        for start, rows in self._each_vector(count):
            self._end(head, first + start, rows, start)

    def _prefetch(self, head: Head, first_key: Expr, tile: Expr, tiles: Expr) -> None:
        """The tiles share out the keys and values of the next block, whose rows may lie far apart."""
        builder, call = self._builder, self._call
        share = builder.let(ceil_divide(self._block, tiles))
        start = builder.let(first_key + tile * share)
        with rolled(builder, start, tirx.min(start + share, call.keys)) as key:
            for matrix, length in ((head.key, call.depth), (head.value, call.width)):
                row, line = matrix.row(key), LINE_BYTES // item_bytes(matrix.dtype)
                for number in builder.each(ceil_divide(length, line)):
                    row.prefetch(number * line, level=2)

    def is_in_doubt(self, row: Expr) -> Expr:
        """After `attend`, of its query number `row`."""
        return tirx.Not(equal(self._totals[row], 0))

    def _filled(self, value: float) -> Expr:
        return constant(value, "float32", self._lanes)

    def _last_seen(self, causal: Matrix, first: Expr, rows: Expr) -> Expr:
        last = self._builder.cell(index(-1))
        with rolled(self._builder, 0, rows) as row:
            last.set(tirx.max(last.get(), causal.element(first + row, index(0))))
        return last.get()

    def _spoilage(self, keys: Expr) -> Expr:
        """What the block's values come to with weights of 0: NaN unless they are all finite."""
        total = self._builder.cell(self._filled(0))
        for at, _ in self._builder.strips(keys * self._width, self._lanes, spills=True):
            values = self._builder.bind(self._values.load(at, self._lanes))
            total.set(total.get() + tirx.Sub(values, values))
        return fold(self._builder, total.get(), tirx.Add)

    def _each_vector(self, count: Expr) -> Iterator[tuple[Expr, Expr]]:
        """For a Python `for`: where each vector of `count` queries starts, and how many it holds."""
        builder = self._builder
        with rolled(builder, 0, ceil_divide(count, self._lanes)) as vector:
            start = builder.let(vector * self._lanes)
            yield start, builder.let(tirx.min(count - start, self._lanes))

    def _column(self, tiles: Pointer, height: Expr, query: Expr) -> Pointer:
        within = tirx.truncmod(query, index(self._tile))
        return tiles + ((query - within) * height + within)

    def _copy(self, to: Pointer, source: Pointer, count: Expr) -> None:
        builder, lanes = self._builder, self._lanes
        whole = builder.let(tirx.truncdiv(count, index(lanes)))
        for vector in builder.each(whole):
            to.store(vector * lanes, convert(source.load(vector * lanes, lanes), to.dtype))
        for _ in builder.choose((whole * lanes < count, None)):
            with builder.loop(whole * lanes, builder.hidden(count)) as at:
                to[at] = source[at]

    def _squares(self, length: Expr, row: Callable[[Expr, int], Expr]) -> Iterator[tuple[Expr, list[Expr]]]:
        """For a Python `for`: where each square of `length` starts, and the transpose of the vectors of its `row`."""
        builder, lanes = self._builder, self._lanes
        with rolled(builder, 0, ceil_divide(length, lanes)) as square:
            at = builder.let(square * lanes)
            rows = [builder.bind(row(at, number)) for number in range(lanes)]
            for bit in range(lanes.bit_length() - 1):
                rows = list(map(builder.bind, exchanged(rows, 1 << bit)))
            yield at, rows

    def _columns(self, matrix: Matrix, first: Expr, rows: Expr, left: Expr, count: Expr) -> Iterator[tuple[Expr, Expr]]:
        """For a Python `for`: `count` columns of so many `rows`, and then some, with their numbers from `left`."""
        builder, lanes = self._builder, self._lanes
        with rolled(builder, 0, lanes) as lane:
            source = matrix.row(first + tirx.min(lane, rows - 1)) + left * matrix.column_stride
            staged = self._staged + lane * self._pitch
            for repeats in builder.choose((equal(matrix.column_stride, 0), True), (True, False)):
                if not repeats:
                    self._copy(staged, source, count)
                    continue
                for at, _ in builder.strips(count, lanes, spills=True):
                    staged.store(at, broadcast(convert(source[0], "float32"), lanes))
        for at, columns in self._squares(count, lambda at, lane: self._staged.load(lane * self._pitch + at, lanes)):
            yield from ((at + number, column) for number, column in enumerate(columns))

    def _begin(self, head: Head, first: Expr, rows: Expr, place: Expr) -> None:
        queries, sums = self._column(self._queries, self._depth, place), self._column(self._sums, self._width, place)
        for element, column in self._columns(head.query, first, rows, index(0), self._call.depth):
            queries.store(element * self._tile, column * broadcast(head.query_scale, self._lanes))
        with rolled(self._builder, 0, self._width) as element:
            sums.store(element * self._tile, self._filled(0))
        # Not minus infinity, which could not be taken off the scores of hidden keys.
        self._peaks.store(place, self._filled(DTYPES["float32"].min))
        self._totals.store(place, self._filled(0))

    def _end(self, head: Head, first: Expr, rows: Expr, place: Expr) -> None:
        """Each total becomes 0, or NaN if the result is in doubt."""
        builder, lanes, sums = self._builder, self._lanes, self._column(self._sums, self._width, place)
        inverse, doubt = builder.let(self._filled(1) / self._totals.load(place, lanes)), builder.cell(self._filled(0))

        def result(at: Expr, number: int) -> Expr:
            value = builder.bind(sums.load((at + number) * self._tile, lanes) * inverse)
            doubt.set(doubt.get() + tirx.Sub(value, value))
            return value

        for at, vectors in self._squares(self._call.width, result):
            for lane, vector in enumerate(vectors):
                self._staged.store(lane * self._pitch + at, vector)
        self._totals.store(place, doubt.get())
        with rolled(builder, 0, rows) as lane:
            self._copy(head.result.row(first + lane), self._staged + lane * self._pitch, self._call.width)

    def _products(
        self, left: Pointer, strides: tuple[Expr, Expr], right: Pointer, sizes: tuple[Expr, Expr, Expr]
    ) -> Iterator[tuple[Expr, Expr, Expr]]:
        """For a Python `for`: the row, the column and the value of each vector of a matrix times a tile.

        `strides` lead to the matrix's next row and next term. `sizes` are the rows, the terms and the tile's columns.
        """
        builder, lanes, (height, terms, columns) = self._builder, self._lanes, sizes
        is_whole = columns > self._tile - lanes
        for rows, vectors in builder.choose((is_whole, (self._rows, self._vectors)), (True, (_LONE_ROWS, 1))):
            with rolled(builder, 0, 1 if vectors == self._vectors else ceil_divide(columns, lanes)) as part:
                with rolled(builder, 0, ceil_divide(height, rows)) as band:
                    top, start = builder.let(band * rows), builder.let(part * lanes)
                    factors, tile = left + top * strides[0], right + start
                    cells = [[builder.cell(self._filled(0)) for _ in range(vectors)] for _ in range(rows)]
                    with rolled(builder, 0, terms) as term:
                        loaded = [builder.bind(tile.load(term * self._tile + v * lanes, lanes)) for v in range(vectors)]
                        for row, own in enumerate(cells):
                            factor = builder.bind(broadcast(factors[term * strides[1] + row * strides[0]], lanes))
                            for cell, vector in zip(own, loaded, strict=True):
                                cell.set(factor * vector + cell.get())
                    for row, own in enumerate(cells):
                        yield from ((top + row, start + v * lanes, cell.get()) for v, cell in enumerate(own))

    def _update(self, head: Head, place: Expr, first: Expr, count: Expr, first_key: Expr, keys: Expr) -> None:
        """Let the `count` queries of a tile see the block of keys."""
        call, lanes, pitch = self._call, self._lanes, self._tile
        queries, sums = self._queries + place * self._depth, self._sums + place * self._width
        for key, column, product in self._products(self._keys, (self._depth, 1), queries, (keys, call.depth, count)):
            self._scores.store(key * pitch + column, product * broadcast(head.scale, lanes))
        for start, rows in self._each_vector(count):
            scores = self._scores + start
            if call.cap is not None:
                with rolled(self._builder, 0, keys) as key:
                    scores.store(key * pitch, capped(self._builder.let(scores.load(key * pitch, lanes)), call.cap))
            for mask, fill in head.masks:
                for key, column in self._mask_columns(mask, first + start, rows, first_key, keys):
                    scores.store(key * pitch, masked(scores.load(key * pitch, lanes), column, mask.dtype, fill))
            self._decay.store(start, self._softmax(scores, keys, place + start))
        for element, column, term in self._products(
            self._values, (1, self._width), self._scores, (call.width, keys, count)
        ):
            at = element * pitch + column
            sums.store(at, sums.load(at, lanes) * self._decay.load(column, lanes) + term)

    def _mask_columns(
        self, mask: Matrix, first: Expr, rows: Expr, first_key: Expr, keys: Expr
    ) -> Iterator[tuple[Expr, Expr]]:
        if mask.dtype == "int64":
            seen = self._builder.stack("float32", self._lanes)
            with self._builder.loop(self._lanes) as lane:
                last = mask.element(first + tirx.min(lane, rows - 1), index(0))
                seen[lane] = clamp(last, first_key - 1, first_key + keys) - first_key + 1
            with rolled(self._builder, 0, keys) as key:
                yield key, seen.load(0, self._lanes) - broadcast(convert(key, "float32"), self._lanes)
            return
        for is_shared in self._builder.choose((equal(mask.row_stride, 0), True), (True, False)):
            if is_shared:
                with rolled(self._builder, 0, keys) as key:
                    yield key, mask_value(mask.element(index(0), first_key + key), first_key + key)
            else:
                yield from self._columns(mask, first, rows, first_key, keys)

    def _softmax(self, scores: Pointer, keys: Expr, place: Expr) -> Expr:
        """Turns a vector's scores into exponentials, and gives the factor by which those of earlier blocks shrink."""
        builder, lanes, pitch = self._builder, self._lanes, self._tile
        turns, before = builder.let(ceil_divide(keys, _CHAINS)), builder.let(self._peaks.load(place, lanes))
        with builder.loop(keys, turns * _CHAINS) as key:
            scores.store(key * pitch, self._filled(-math.inf))
        peaks = [builder.cell(before) for _ in range(_CHAINS)]
        with rolled(builder, 0, turns) as turn:
            for chain, cell in enumerate(peaks):
                cell.set(tirx.max(cell.get(), scores.load((turn * _CHAINS + chain) * pitch, lanes)))
        peak, total = before, builder.cell(self._filled(0))
        for cell in peaks:
            peak = builder.let(tirx.max(peak, cell.get()))
        with rolled(builder, 0, turns) as turn:
            places = [builder.let((turn * _CHAINS + chain) * pitch) for chain in range(_CHAINS)]
            powers = [builder.let(raised_exp(builder.let(scores.load(at, lanes) - peak))) for at in places]
            for at, power in zip(places, powers, strict=True):
                scores.store(at, power)
            total.set(total.get() + add_up(powers))
        decay = builder.let(exp(builder.let(before - peak)))
        self._peaks.store(place, peak)
        self._totals.store(place, self._totals.load(place, lanes) * decay + total.get())
        return decay
