"""Attention at any size and on any data. A block of threads takes a few queries of one head.

It walks the keys twice, a tile at a time: first for each query's peak and total, with an online softmax, and then for
the sums of the values. So each weight is the definition's, whatever infinities the data holds.

A warp has its own queries. For the scores each of its threads takes a key, and for the sums some elements of a value.
"""

import math
import operator
from collections.abc import Iterator

from tvm import tirx

from relay_ops.schedules.cuda.gemm.split_floats import is_finite
from relay_ops.schedules.cuda.launch import WARP, Thread, launch
from relay_ops.schedules.cuda.reduce.teams import across_team
from relay_ops.schedules.loops.attention import Attention, Matrix
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, index, static
from relay_ops.topi.nn.attention import guarded, shift_for, weight
from relay_ops.topi.transcendental import exp

# The elements of a query, a key or a value that are in shared memory at once.
_SPAN = 4 * WARP


def _span(length: Expr) -> int:
    known = static(length)
    return _SPAN if known is None else min(max(-(-known // WARP), 1) * WARP, _SPAN)


class _Block:
    """Makes `span` elements of each of its results."""

    def __init__(self, gpu: Thread, call: Attention, config: Config) -> None:
        self._gpu, self._call, self._rows = gpu, call, config["rows"]
        self._queries, self._depth, self._span = config["rows"] * config["warps"], _span(call.depth), _span(call.width)
        number, tile, part = gpu.block
        self._head, self._first, self._left = (
            call.head(number),
            gpu.let(tile * self._queries),
            gpu.let(part * self._span),
        )
        self._own, self._lane = gpu.let(gpu.thread[0] * self._rows), gpu.thread[1]
        # Odd, so that threads which read a key each meet in no bank.
        self._pitch = max(self._depth, self._span) + 1
        self._query_tile = gpu.shared("float32", self._queries * self._pitch)
        self._tile = gpu.shared("float32", WARP * self._pitch)
        self._weights = gpu.shared("float32", self._queries * WARP)

    def _stage(
        self,
        to: Pointer,
        matrix: Matrix,
        corner: tuple[Expr, Expr],
        shape: tuple[int, int],
        limits: tuple[Expr, Expr],
        scale: Expr = None,
    ) -> None:
        """Copy a box of `shape` to shared memory, with zeros past the `limits`."""
        gpu = self._gpu
        with gpu.together(math.prod(shape)) as item:
            row, column = gpu.divide(item, shape[1])
            at, place = (gpu.let(corner[0] + row), gpu.let(corner[1] + column)), gpu.let(row * self._pitch + column)
            for exists in gpu.builder.choose((tirx.all(at[0] < limits[0], at[1] < limits[1]), True), (True, False)):
                value = convert(matrix.element(*at) if exists else 0, "float32")
                to[place] = value * scale if exists and scale is not None else value

    def _each_tile(self) -> Iterator[tuple[Expr, Pointer]]:
        """For a Python `for`: the first key of each tile, and the scores of the thread's own key."""
        gpu, call, head = self._gpu, self._call, self._head
        with gpu.loop(ceil_divide(call.keys, WARP), rolled=True) as tile:
            first_key, scores = gpu.let(tile * WARP), gpu.registers("float32", self._rows, 0)
            with gpu.loop(ceil_divide(call.depth, self._depth), rolled=True) as part:
                left = gpu.let(part * self._depth)
                gpu.barrier()
                with gpu.builder.when(tirx.any(tile < 1, call.depth > self._depth)):
                    box = (self._first, left), (self._queries, self._depth), (call.queries, call.depth)
                    self._stage(self._query_tile, head.query, *box, head.query_scale)
                self._stage(self._tile, head.key, (first_key, left), (WARP, self._depth), (call.keys, call.depth))
                gpu.barrier()
                with gpu.loop(self._depth) as counter:
                    element = convert(counter, "int32")
                    factor = gpu.let(self._tile[self._lane * self._pitch + element])
                    with gpu.unrolled(self._rows) as row:
                        scores[row] = self._query_tile[(self._own + row) * self._pitch + element] * factor + scores[row]
            key = gpu.let(first_key + self._lane)
            with gpu.unrolled(self._rows) as row:
                query = gpu.let(tirx.min(self._first + self._own + row, call.queries - 1))
                score = call.score(head, scores[row], query, gpu.let(tirx.min(key, call.keys - 1)))
                scores[row] = tirx.Select(key < call.keys, score, constant(-math.inf, "float32"))
            yield first_key, scores

    def statistics(self) -> tuple[Pointer, Pointer]:
        """What is taken off the scores of each of the warp's queries, and the total of their exponentials."""
        gpu = self._gpu
        peaks, totals = gpu.registers("float32", self._rows, -math.inf), gpu.registers("float32", self._rows, 0)
        for _, scores in self._each_tile():
            with gpu.unrolled(self._rows) as row:
                peak = gpu.let(tirx.max(peaks[row], scores[row]))
                shift = gpu.let(shift_for(peak))
                totals[row] = totals[row] * exp(gpu.let(peaks[row] - shift)) + exp(gpu.let(scores[row] - shift))
                peaks[row] = peak
        with gpu.unrolled(self._rows) as row:
            shift = gpu.let(shift_for(gpu.across_warp(peaks[row], tirx.max)))
            totals[row] = gpu.across_warp(totals[row] * exp(gpu.let(peaks[row] - shift)), operator.add)
            peaks[row] = shift
        return peaks, totals

    def sum_values(self, shifts: Pointer, totals: Pointer) -> None:
        gpu, call, head, columns = self._gpu, self._call, self._head, self._span // WARP
        sums = gpu.registers("float32", self._rows * columns, 0)
        for first_key, scores in self._each_tile():
            with gpu.unrolled(self._rows) as row:
                power = gpu.let(exp(gpu.let(scores[row] - shifts[row])))
                self._weights[(self._own + row) * WARP + self._lane] = weight(power, totals[row], call.zeros)
            gpu.barrier()
            self._stage(self._tile, head.value, (first_key, self._left), (WARP, self._span), (call.keys, call.width))
            gpu.barrier()
            with gpu.loop(WARP) as counter, gpu.unrolled(columns) as column:
                key = convert(counter, "int32")
                value = gpu.let(self._tile[key * self._pitch + column * WARP + self._lane])
                with gpu.unrolled(self._rows) as row:
                    at = row * columns + column
                    sums[at] = self._weights[(self._own + row) * WARP + key] * value + sums[at]
        for row, column, result in self._each_result():
            result[0] = guarded(sums[row * columns + column], totals[row], call.zeros)

    def _each_result(self) -> Iterator[tuple[Expr, Expr, Pointer]]:
        """For a Python `for`: the thread's own, by their row and column."""
        gpu, call = self._gpu, self._call
        with gpu.unrolled(self._rows) as row, gpu.unrolled(self._span // WARP) as column:
            query, element = gpu.let(self._first + self._own + row), gpu.let(self._left + column * WARP + self._lane)
            with gpu.builder.when(tirx.all(query < call.queries, element < call.width)):
                yield row, column, self._head.result.row(query) + element

    def any_not_finite(self) -> Expr:
        """Of the results that are there already."""
        count = self._gpu.builder.cell(constant(0, "int32"))
        for _, _, result in self._each_result():
            count.set(count.get() + convert(tirx.Not(is_finite(result[0])), "int32"))
        return across_team(self._gpu, count.get(), operator.add, self._gpu.count) > 0


def emit(builder: Builder, call: Attention, config: Config, *, only_mends: Expr) -> None:
    """If it `only_mends`, a block whose results are all finite leaves them."""
    tiles = ceil_divide(call.queries, config["rows"] * config["warps"])
    grid = [call.heads, tiles, ceil_divide(call.width, index(_span(call.width)))]
    with launch(builder, grid, [config["warps"], WARP], narrow=False, roomy=True) as gpu:
        block, works = _Block(gpu, call, config), builder.cell(tirx.const(True, "bool"))
        with builder.when(only_mends):
            works.set(block.any_not_finite())
        with builder.when(works.get()):
            block.sum_values(*block.statistics())
