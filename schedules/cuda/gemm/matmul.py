"""Matrix products."""

from collections.abc import Sequence

from tvm import tirx

from relay_ops.schedules.cuda.gemm.driver import gemm_template
from relay_ops.schedules.cuda.gemm.operands import Operand
from relay_ops.schedules.cuda.gemm.product import Gemm
from relay_ops.schedules.cuda.launch import Thread
from relay_ops.schedules.loops.builder import Array
from relay_ops.schedules.template import Work
from relay_ops.topi.arithmetic import Expr, index, product, static

# With fewer rows or columns there is little to share, and plain loops spread each sum over many threads.
_LEAST_SIDE = 4


def _operand(array: Array, lines: Expr, terms: Expr, zero_point: Expr, *, by_terms: bool) -> Operand:
    def place(gpu: Thread, batch: Sequence[Expr], line: Expr, term: Expr) -> tuple[Expr, bool]:
        dims, matrix = array.shape[:-2] if batch else (), gpu.index(0)
        for dim, i in zip(dims, batch[len(batch) - len(dims) :], strict=True):
            matrix = matrix * gpu.index(dim) + tirx.min(i, gpu.index(dim) - 1)  # A dim of 1 is broadcast.
        height, width = gpu.index(gpu.on_host(lines)), gpu.index(terms)
        return gpu.let(matrix * height * width + (line * width + term if by_terms else term * height + line)), True

    return Operand(array, lines, place, by_terms, static(terms if by_terms else lines) or 1, zero_point)


def _gemm(work: Work) -> Gemm:
    (a, b), options = work.inputs, work.parameters
    *batch, rows, columns = work.output.shape
    a_by_terms, b_by_terms = not options["transpose_a"], options["transpose_b"]
    terms, other = a.shape[-1 if a_by_terms else -2], b.shape[-1 if b_by_terms else -2]
    terms = terms if static(other) is None else other
    zero_points = options.get("zero_points", (0, 0))
    row_axes = [rows]
    if a_by_terms and static(product(b.shape[:-2])) == 1:
        batch, row_axes = [], [*batch, rows]

    def place(gpu: Thread, at: Sequence[Expr], row: Expr, column: Expr) -> tuple[list[Expr], bool]:
        return [*at, *gpu.unravel(row, row_axes), column], True

    left = _operand(a, product(row_axes), terms, zero_points[0], by_terms=a_by_terms)
    right = _operand(b, columns, terms, zero_points[1], by_terms=b_by_terms)
    return Gemm(work, batch, left, right, index(terms), place, consecutive=True)


def _if_worth_tiles(work: Work) -> Gemm | None:
    if any(len(array.shape) < 2 or static(array.size) == 0 for array in work.inputs):
        return None
    gemm = _gemm(work)
    thin = any((static(side.lines) or _LEAST_SIDE) < _LEAST_SIDE for side in (gemm.left, gemm.right))
    return None if thin else gemm


MATMUL = gemm_template("matmul", _if_worth_tiles)
