"""Products of split floats, in which each warp reads its operands straight from memory into registers.

Three instructions for each product leave the first cache time enough, so there is no shared memory to fill and no
barrier to wait at. Where tiles are too few to fill the GPU, the warps of a block take *shares* of one tile's terms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from tvm import tirx

from relay_ops.schedules.cuda.epilogue import all_narrow
from relay_ops.schedules.cuda.gemm import split_floats
from relay_ops.schedules.cuda.gemm.fragments import Columns, Rows
from relay_ops.schedules.cuda.gemm.operands import VECTOR
from relay_ops.schedules.cuda.gemm.product import Gemm
from relay_ops.schedules.cuda.gemm.split_floats import TERMS, TURN
from relay_ops.schedules.cuda.launch import WARP, Thread, launch
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, ceil_divide, equal, product, static

# The rows and the columns of a warp, and the warps that share its terms.
Form: TypeAlias = tuple[int, int, int]

TILES = [(64, 32), (32, 64), (32, 48), (64, 24), (32, 32), (32, 24), (64, 16), (32, 16), (16, 32), (64, 8), (32, 8)]
TILES += [(16, 16), (16, 8)]
_SHARES, _WARPS = (1, 2, 4, 8), 4
# Of a tile whose shares meet in shared memory.
_MOST_SHARED_SUMS = 1024
_OFFERED = 10
# A kernel for any size has a second form, which suits this many lines, and a third with 64-bit indices.
_FEW_LINES, _WIDE_FORM = 1024, (32, 16, 1)
# A large GPU's tensor cores, and the cycles that a warp waits for a load.
_UNITS, _LATENCY = 528, 500


def forms(gemm: Gemm) -> list[Form]:
    """Those worth trying, the likeliest first. There are none where it does not apply."""
    dtypes = {gemm.left.array.dtype, gemm.right.array.dtype, gemm.work.output.dtype}
    return _ranked(gemm.likely_sizes()) if dtypes == {"float32"} and split_floats.is_fast(gemm.work.machine) else []


def _ranked(sizes: Sequence[int]) -> list[Form]:
    batch, rows, columns, terms = sizes

    def cycles(form: Form) -> float:
        """The longer of all the warps' work and of one warp's waits."""
        tall, wide, shares = form
        warps, turns = batch * -(-rows // tall) * -(-columns // wide) * shares, -(-terms // (TURN * shares))
        turn, ending = tall * wide / 4 + 3 * (tall + wide) + 30, tall * wide / 3 + 100
        return max(warps / _UNITS * (turns * turn + ending), turns * max(turn, _LATENCY) + 2 * ending + 30 * shares)

    possible = [(*tile, n) for tile in TILES for n in _SHARES if n == 1 or math.prod(tile) <= _MOST_SHARED_SUMS]
    return sorted(possible, key=cycles)[:_OFFERED]


def emit(builder: Builder, gemm: Gemm, usual: Form) -> None:
    small, sides = _ranked(gemm.likely_sizes(_FEW_LINES))[0], (gemm.left.lines, gemm.right.lines)
    tiles = product([*gemm.batch, *map(ceil_divide, sides, usual)])
    are_few = static(tiles) is None and small != usual and tiles < _UNITS
    is_wide = tirx.Not(all_narrow(gemm.work, *sides, gemm.reach))
    for form in builder.choose((is_wide, None), (are_few, small), (True, usual)):
        _launch(builder, gemm, form or _WIDE_FORM, narrow=form is not None)


def _launch(builder: Builder, gemm: Gemm, form: Form, *, narrow: bool) -> None:
    (tall, wide, shares), (_, rows, columns, _) = form, gemm.likely_sizes()
    warps = _WARPS if shares == 1 else 1
    across = min(2 if columns > wide else 1, warps) if rows > tall else warps
    down = warps // across
    grid = [*gemm.batch, ceil_divide(gemm.left.lines, tall * down), ceil_divide(gemm.right.lines, wide * across)]
    with launch(builder, grid, [shares, down, across, WARP], narrow=narrow, roomy=True) as gpu:
        left = Rows(gpu, gemm.left, gemm.terms, (gpu.block[-2] * down + gpu.thread[1]) * tall, tall)
        right = Columns(gpu, gemm.right, gemm.terms, (gpu.block[-1] * across + gpu.thread[2]) * wide, wide)
        with builder.when(warps == 1 or tirx.all(*(side.first < gpu.index(side.lines) for side in (left, right)))):
            sums = _sums(gpu, left, right, shares)
            if shares > 1:
                _join_shares(gpu, sums, left.own * right.own, shares)
            with builder.when(shares == 1 or equal(gpu.thread[0], 0)):
                run = min(2 * right.vector, VECTOR)
                gemm.store(gpu, sums, left, right, run, lambda row: _mend(gpu, sums, row, left, right))


def _sums(gpu: Thread, left: Rows, right: Columns, shares: int) -> Pointer:
    """The next turn is on its way from memory while one is multiplied."""
    sums, first = gpu.registers("float32", left.own * right.own, 0), gpu.index(gpu.thread[0])
    turns = gpu.index(gpu.on_host(ceil_divide(left.terms, TURN)))

    def fetch(turn: Expr) -> None:
        with gpu.builder.when(turn < turns):
            left.fetch(turn)
            right.fetch(turn)

    fetch(first)
    with gpu.loop(gpu.divide(turns - first + (shares - 1), shares)[0], rolled=True) as n:
        rows, columns = gpu.registers("float32", left.count * TERMS), right.split()
        with gpu.unrolled(left.count * TERMS) as i:
            rows[i] = left.fetched[i]
        fetch(gpu.let((n + 1) * shares + first))
        with gpu.unrolled(left.count // 2) as pair:
            parts = split_floats.split(gpu, rows + pair * (2 * TERMS), 2 * TERMS)
            right.add_products(sums + pair * (2 * right.own), parts, columns)
    return sums


def _join_shares(gpu: Thread, sums: Pointer, count: int, shares: int) -> None:
    """The first warp gets the totals."""
    share, lane, others = gpu.thread[0], gpu.thread[-1], gpu.shared("float32", (shares - 1) * count * WARP)
    with gpu.builder.when(share > 0), gpu.unrolled(count) as i:
        others[((share - 1) * count + i) * WARP + lane] = sums[i]
    gpu.barrier()
    with gpu.builder.when(equal(share, 0)), gpu.unrolled(shares - 1) as other, gpu.unrolled(count) as i:
        sums[i] = sums[i] + others[(other * count + i) * WARP + lane]


def _mend(gpu: Thread, sums: Pointer, row: Expr, left: Rows, right: Columns) -> None:
    """Splitting makes NaN of an infinity, so sums that are not finite are taken again, with whole factors."""
    are_finite = tirx.all(*(split_floats.is_finite(sums[j]) for j in range(right.own)))
    with gpu.builder.when(tirx.Not(are_finite)), gpu.loop(right.own, rolled=True) as j:
        factors, total = gpu.registers("float32", 2), gpu.registers("float32", 1, 0)
        with gpu.loop(left.terms, rolled=True) as term:
            left.read(factors, row, term)
            right.read(factors + 1, right.line(j), term)
            total[0] = total[0] + factors[0] * factors[1]
        with gpu.unrolled(right.own) as i:
            sums[i] = tirx.Select(equal(gpu.index(i), j), total[0], sums[i])
