"""Attention on tensor cores, with split floats. A warp takes 16 queries, and walks the keys once.

The softmax is online. A thread's scores are just the terms that it must give to the product with the values, so they
stay in its registers. A result that is not finite may be wrong, and is left for `two_passes` to mend.
"""

import math
import operator
from collections.abc import Iterator

from tvm import tirx

from relay_ops.schedules.cuda.gemm import split_floats
from relay_ops.schedules.cuda.gemm.fragments import Columns, Rows
from relay_ops.schedules.cuda.gemm.operands import Operand
from relay_ops.schedules.cuda.gemm.split_floats import TERMS, TURN, Parts
from relay_ops.schedules.cuda.gemm.tensor_cores import GROUPS, MEMBERS
from relay_ops.schedules.cuda.launch import WARP, Thread, fits_narrow, launch
from relay_ops.schedules.loops.attention import Attention, Matrix
from relay_ops.schedules.loops.builder import Array, Builder, Pointer
from relay_ops.schedules.template import Config, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, equal, index, static
from relay_ops.topi.nn.attention import shift_for
from relay_ops.topi.transcendental import exp

_QUERIES = 2 * GROUPS
# The keys of a tile, and the elements of a value that are summed at once; and of how many of either a thread has sums.
_SPAN, _OWN = 2 * TURN, 2 * TERMS
# Longer queries or values would not fit in registers.
_MAX_LENGTH = 128
_LEAST_QUERIES = 5


def applies(work: Work) -> Expr:
    """Rows must be made of aligned vectors."""
    given = work.parameters
    *_, queries, width = given["shape"]
    lengths = [static(length) for length in (given["depth"], width)]
    if not (split_floats.is_fast(work.machine) and all(n and n <= _MAX_LENGTH and n % TERMS == 0 for n in lengths)):
        return tirx.const(False, "bool")
    views = given["views"][:3]
    steps = [*(view.start for view in views), *(p.stride for view in views for axis in view.axes[:-1] for p in axis)]
    is_narrow = fits_narrow(work.output.size, *(array.size for array in work.inputs[:3]))
    return tirx.all(index(queries) >= _LEAST_QUERIES, is_narrow, *(equal(index(n) & (TERMS - 1), 0) for n in steps))


def emit(builder: Builder, call: Attention, config: Config) -> None:
    warps = config["warps"]
    with launch(
        builder, [call.heads, ceil_divide(call.queries, _QUERIES * warps)], [warps, WARP], narrow=True, roomy=True
    ) as gpu:
        first = gpu.let((gpu.block[1] * warps + gpu.thread[0]) * _QUERIES)
        with builder.when(first < gpu.index(call.queries)):
            _Warp(gpu, call, first).run()


def _operand(matrix: Matrix, lines: Expr, *, by_terms: bool) -> Operand:
    def place(gpu: Thread, batch: object, line: Expr, term: Expr) -> tuple[Expr, bool]:
        row, column = (line, term) if by_terms else (term, line)
        return gpu.let(row * gpu.index(matrix.row_stride) + column), True

    return Operand(Array(matrix.pointer, (), matrix.dtype), lines, place, by_terms, TERMS)


class _Warp:
    """Each thread has two of the queries."""

    def __init__(self, gpu: Thread, call: Attention, first: Expr) -> None:
        self._gpu, self._call, self._head = gpu, call, call.head(gpu.block[0])
        self._rows = Rows(gpu, _operand(self._head.query, call.queries, by_terms=True), call.depth, first, _QUERIES)
        self._turns, self._spans = -(-int(call.depth) // TURN), -(-int(call.width) // _SPAN)
        self._peaks, self._totals = gpu.registers("float32", 2, -math.inf), gpu.registers("float32", 2, 0)
        self._sums = gpu.registers("float32", self._spans * 2 * _OWN, 0)

    def run(self) -> None:
        gpu, queries = self._gpu, self._queries()
        with gpu.loop(gpu.on_host(ceil_divide(self._call.keys, _SPAN)), rolled=True) as tile:
            scores = self._scores(queries, gpu.let(tile * _SPAN))
            self._add_values(self._powers(scores), tile)
        self._store()

    def _queries(self) -> Parts:
        gpu, values = self._gpu, self._gpu.registers("float32", self._turns * 2 * TERMS)
        with gpu.unrolled(self._turns) as turn:
            self._rows.fetch(turn)
            with gpu.unrolled(2 * TERMS) as i:
                values[turn * (2 * TERMS) + i] = convert(self._rows.fetched[i], "float32") * self._head.query_scale
        return split_floats.split(gpu, values, self._turns * 2 * TERMS)

    def _scores(self, queries: Parts, first: Expr) -> Pointer:
        gpu, call, scores = self._gpu, self._call, self._gpu.registers("float32", 2 * _OWN, 0)
        keys = Columns(gpu, _operand(self._head.key, call.keys, by_terms=True), call.depth, first, _SPAN)
        with gpu.unrolled(self._turns) as turn:
            keys.fetch(turn)
            keys.add_products(scores, queries.after(turn * (2 * TERMS)), keys.split())
        with gpu.unrolled(2) as row, gpu.unrolled(_OWN) as i:
            query, key = gpu.let(tirx.min(self._rows.line(row), gpu.index(call.queries) - 1)), gpu.let(keys.line(i))
            score = call.score(self._head, scores[row * _OWN + i], query, tirx.min(key, gpu.index(call.keys) - 1))
            scores[row * _OWN + i] = tirx.Select(key < gpu.index(call.keys), score, constant(-math.inf, "float32"))
        return scores

    def _powers(self, scores: Pointer) -> Parts:
        """By turn and then by row. All that was summed before shrinks as the peak rises."""
        gpu, powers = self._gpu, self._gpu.registers("float32", 2 * _OWN)
        with gpu.unrolled(2) as row:
            highest = gpu.builder.cell(self._peaks[row])
            with gpu.unrolled(_OWN) as i:
                highest.set(tirx.max(highest.get(), scores[row * _OWN + i]))
            peak = gpu.across_warp(highest.get(), tirx.max, MEMBERS)
            shift = gpu.let(shift_for(peak))
            factor = gpu.let(exp(gpu.let(self._peaks[row] - shift)))
            self._peaks[row], self._totals[row] = peak, self._totals[row] * factor
            with gpu.unrolled(self._spans) as span, gpu.unrolled(_OWN) as i:
                at = (2 * span + row) * _OWN + i
                self._sums[at] = self._sums[at] * factor
            with gpu.unrolled(2) as turn, gpu.unrolled(TERMS) as i:
                power = gpu.let(exp(gpu.let(scores[row * _OWN + turn * TERMS + i] - shift)))
                powers[(2 * turn + row) * TERMS + i], self._totals[row] = power, self._totals[row] + power
        return split_floats.split(gpu, powers, 2 * _OWN)

    def _each_span(self) -> Iterator[tuple[Columns, Pointer]]:
        """For a Python `for`: some elements of the values, and the sums of those."""
        call, operand = self._call, _operand(self._head.value, self._call.width, by_terms=False)
        with self._gpu.unrolled(self._spans) as span:
            yield Columns(self._gpu, operand, call.keys, span * _SPAN, _SPAN), self._sums + span * (2 * _OWN)

    def _add_values(self, powers: Parts, tile: Expr) -> None:
        for values, sums in self._each_span():
            with self._gpu.unrolled(2) as turn:
                values.fetch(2 * tile + turn)
                values.add_products(sums, powers.after(turn * (2 * TERMS)), values.split())

    def _store(self) -> None:
        gpu, call, result = self._gpu, self._call, self._head.result
        with gpu.unrolled(2) as row:
            query, total = gpu.let(self._rows.line(row)), gpu.across_warp(self._totals[row], operator.add, MEMBERS)
            if call.zeros:  # A query that sees no key has summed zeros.
                total = gpu.let(tirx.Select(equal(total, 0), constant(1, "float32"), total))
            for columns, sums in self._each_span():
                with gpu.builder.when(query < gpu.index(call.queries)), gpu.unrolled(2) as part:
                    first, values = gpu.let(columns.line(part * TERMS)), gpu.registers(result.dtype, TERMS)
                    with gpu.unrolled(TERMS) as i:
                        values[i] = sums[row * _OWN + part * TERMS + i] / total
                    gpu.write(result.row(query) + first, values, TERMS, valid=gpu.index(call.width) - first)
