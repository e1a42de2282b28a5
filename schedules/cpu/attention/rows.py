"""One query at a time, step for step as attention is defined, with vectors along the keys' and values' elements."""

import math

from tvm import tirx

from relay_ops.schedules.cpu.vectors import fold, rolled
from relay_ops.schedules.loops.attention import Attention, Head
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, constant, convert, static
from relay_ops.topi.nn.attention import guarded, shift_for, weight
from relay_ops.topi.transcendental import exp

# The vectors of a value that are summed at once.
_SUMS = 4


class Rows:
    """Holds a thread's scratch."""

    def __init__(self, builder: Builder, call: Attention, lanes: int) -> None:
        self._builder, self._call, self._lanes = builder, call, lanes
        self._query = builder.scratch("float32", call.depth + lanes)
        self._scores = builder.scratch("float32", call.keys + lanes)

    def attend(self, head: Head, row: Expr) -> None:
        self._score(head, row)
        self._sum_values(head, row, self._softmax())

    def _filled(self, value: float) -> Expr:
        return constant(value, "float32", self._lanes)

    def _load(self, pointer: Pointer, at: Expr, count: Expr) -> Expr:
        return convert(pointer.load(at, self._lanes, count, zeroed=True), "float32")

    def _score(self, head: Head, row: Expr) -> None:
        builder, call, lanes = self._builder, self._call, self._lanes
        query = head.query.row(row)
        for at, count in builder.strips(call.depth, lanes):
            self._query.store(at, self._load(query, at, count) * broadcast(head.query_scale, lanes))
        with rolled(builder, 0, call.keys) as number:
            key, products = head.key.row(number), builder.cell(self._filled(0))
            for at, count in builder.strips(call.depth, lanes):
                products.set(self._load(key, at, count) * self._load(self._query, at, count) + products.get())
            product = tirx.Shuffle([fold(builder, products.get(), tirx.Add)], [0])
            self._scores[number] = call.score(head, product, row, number)
        self._scores.store(call.keys, self._filled(-math.inf))

    def _softmax(self) -> Expr:
        """Turns the scores into weights, and gives the total of their exponentials."""
        builder, call, lanes, scores = self._builder, self._call, self._lanes, self._scores
        vectors = builder.let(ceil_divide(call.keys, lanes))
        peak, totals = builder.cell(self._filled(-math.inf)), builder.cell(self._filled(0))
        with rolled(builder, 0, vectors) as number:
            peak.set(tirx.max(peak.get(), scores.load(number * lanes, lanes)))
        shift = builder.let(shift_for(fold(builder, peak.get(), tirx.Max)))
        with rolled(builder, 0, vectors) as number:
            power = builder.let(exp(builder.let(scores.load(number * lanes, lanes) - shift)))
            scores.store(number * lanes, power)
            totals.set(totals.get() + power)
        total = fold(builder, totals.get(), tirx.Add)
        with rolled(builder, 0, vectors) as number:
            scores.store(number * lanes, weight(scores.load(number * lanes, lanes), total, call.zeros))
        return total

    def _sum_values(self, head: Head, row: Expr, total: Expr) -> None:
        builder, call, lanes, result = self._builder, self._call, self._lanes, head.result.row(row)
        known = static(call.width)
        vectors = _SUMS if known is None else min(-(-known // lanes), _SUMS)
        for start, rest in builder.strips(call.width, vectors * lanes):
            places = [
                (start + v * lanes, None if rest is None else builder.let(rest - v * lanes)) for v in range(vectors)
            ]
            sums = [builder.cell(self._filled(0)) for _ in places]
            with rolled(builder, 0, call.keys) as number:
                value, share = head.value.row(number), builder.let(broadcast(self._scores[number], lanes))
                for cell, (at, count) in zip(sums, places, strict=True):
                    cell.set(self._load(value, at, count) * share + cell.get())
            for cell, (at, count) in zip(sums, places, strict=True):
                result.store(at, convert(guarded(cell.get(), total, call.zeros), result.dtype), count)
